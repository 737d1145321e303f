"""Recordings by a new daemon that are large in one way each. They have no peer: --tenfold compares each with itself."""

from harness import wait_until, workload_program
from harness.languages import WORKLOADS, compile_c
from harness.process import children_of
from measuring import MIB, Row, Usage, check_whole, count_bpf_time, run_client

PROCESSES = 200
STACKS = 500
BINARY_MIB = 10
# With its symbol and its unwind rules, each takes about 256 bytes of the file.
FILLER = r"""
.macro filler
.type filler_\@, %function
filler_\@: .cfi_startproc
.skip 192
.cfi_endproc
.size filler_\@, 192
.endm
.text
.rept {count}
filler
.endr
.section .note.GNU-stack, "", %progbits
"""


def record(case, amount, unit, *options):
    """Returns the profile and the rows."""
    count_bpf_time(case)
    case.start_daemon()
    path = case.new_path(".perfmon")
    run, cost = run_client(case, "record", "-o", path, *options)
    profile = case.load(path)
    if "--" in options:
        # A command is the client's child, so its time came with the client's.
        cost.clients -= sum(row["seconds"]["running"] for row in profile.threads) * 1e9
    case.usage = Usage(amount, unit, cost.total, run.peak_bytes)
    return profile, [
        Row(f"CPU and peak memory, {amount} {unit}", f"{cost.total / 1e6:.0f} ms, {run.peak_bytes / MIB:.0f} MiB"),
        cost.row("ms", 1e6)]


def measure_processes(case):
    count = PROCESSES * case.scale
    # Each cat ends with the shell's input.
    shell = case.start("sh", "-c", f"exec 3<&0; for _ in $(seq {count}); do cat <&3 & done; wait")
    wait_until(lambda: len(children_of(shell.pid)) == count, "the processes")
    profile, rows = record(case, count, "processes", "-a", "-d", "1s")
    case.assertEqual(len({row["pid"] for row in profile.threads if row["name"] == "cat"}), count)
    # cat is stripped, so its root has no name.
    stacks = profile.folded.process("cat")
    case.assertMostly(stacks.where(lambda line: not line.truncated).under("__libc_start_main"), stacks)
    shell.finish()
    return rows


def measure_stacks(case):
    count = STACKS * case.scale
    profile, rows = record(case, count, "stacks", "--cpu", "-F", 1999, "--", workload_program("maze"), count)
    check_whole(case, profile, "arrive", least=0.97)
    paths = {line.frames[:line.frames.index("arrive")] for line in profile.folded.under("arrive").lines}
    case.assertGreaterEqual(len(paths), 0.97 * count)
    return rows


def measure_binary(case):
    mib, source = BINARY_MIB * case.scale, case.new_path(".s")
    source.write_text(FILLER.format(count=mib * MIB // 256))
    program = compile_c(case, WORKLOADS / "maze.c", source)
    case.assertGreaterEqual(program.stat().st_size, 0.95 * mib * MIB)
    profile, rows = record(case, mib, "MiB of binary", "--cpu", "-F", 999, "--", program, 250)
    check_whole(case, profile, "arrive", least=0.97)
    return rows
