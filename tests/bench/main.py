"""Runs the entries whose names contain an argument, and prints their table. tests/bench/run starts this."""

import sys

import history
import load
import page
import roots
import spe
import steady_pass
import unwinding
from harness import TestCase

# An entry takes a harness.TestCase, to start things with, and returns its Rows.
ENTRIES = {
    "page": page.measure,
    "roots": roots.measure,
    "spe-decoder": spe.measure_decoder,
    "spe-report": spe.measure_report,
    "steady-pass": steady_pass.measure,
    "steady-pass-mutex": steady_pass.measure_on_one_mutex,
    "unwinding": unwinding.measure,
    "history-cost": history.measure_cost,
    "history-memory": history.measure_memory,
    "load": load.measure,
}


def run(entry):
    case = TestCase()
    case.setUp()
    try:
        return entry(case)
    finally:
        if not case.doCleanups():
            sys.exit("Something that the entry started died, or would not stop.")


def main():
    names = [name for name in ENTRIES if not sys.argv[1:] or any(word in name for word in sys.argv[1:])]
    if not names:
        print(f"No entry has such a name. There are: {', '.join(ENTRIES)}", file=sys.stderr)
        return 2

    rows = [(name, row) for name in names for row in run(ENTRIES[name])]
    table = [("entry", "measure", "perfmond", "peer", "ratio", "target", "")]
    table += [(name, row.measure, row.ours, row.peer, row.ratio, row.target, "met" if row.met else "MISSED")
              for name, row in rows]
    widths = [max(map(len, column)) for column in zip(*table)]
    for cells in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(cells, widths)).rstrip())
    return 0 if all(row.met for _, row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
