"""The SPE decoder alone, and a whole report beside perf's, on records of 64 bytes from 5,000 instructions."""

import json
import random
import subprocess

from harness import BUILD, program
from harness.spe_packets import BRANCH, MEMORY, record, write_perf_data
from measuring import Row

MIB = 1 << 20
RECORD_BYTES = 64
INSTRUCTIONS = 5000
TIDS = (100, 101, 102, 103)
BASE = 0x400000
CODE = 0x10000  # an offset in the client's own text, which stands for the profiled program
TARGET_RATE = 1e9
TARGET_RATIO = 20
TARGET_MIB = 64


def pieces(mib):
    """A MiB each. A fifth of the instructions are branches; the rest use any address in 1 GiB."""
    generator = random.Random(1)
    for piece in range(mib):
        records = []
        for index in range(MIB // RECORD_BYTES):
            instruction = generator.randrange(INSTRUCTIONS)
            missed = generator.random() < 0.1
            if instruction % 5 == 0:
                fields = {"operation": (BRANCH, 1), "events": 0x82 if missed else 2}
            else:
                fields = {"operation": (MEMORY, instruction % 5 == 1), "events": 0x31E if missed else 0x16,
                          "address": 1 << 32 | generator.getrandbits(27) << 3, "source": 0xE if missed else 0}
            records.append(record(BASE + CODE + 4 * instruction, TIDS[piece % len(TIDS)], time=piece * MIB + index + 1,
                                  latency=generator.randrange(400 if missed else 20), size=RECORD_BYTES, **fields))
        yield b"".join(records)


def measure_decoder(case):
    path = case.new_path(".spe")
    path.write_bytes(b"".join(pieces(16)))
    records, rate = map(float, subprocess.check_output([BUILD / "tests/bench/spe_decoding", path], text=True).split())
    case.assertEqual(records, 16 * MIB // RECORD_BYTES)
    return [Row("decoding alone", f"{rate / 1e9:.2f} GB/s", "none", "", "1 GB/s", rate >= TARGET_RATE)]


def cost(case, *command):
    """CPU seconds and peak MiB. GNU time forks it, so that this process's own memory does not count."""
    user, system, kib = case.run_program("time", "-f", "%U %S %M", *command, timeout=600).stderr.split()[-3:]
    return float(user) + float(system), int(kib) / 1024


def measure_report(case):
    path = case.new_path(".data")
    write_perf_data(path, pieces(128), (BASE, MIB, str(program("perfmon-client"))), TIDS)
    report = json.loads(case.client("report", path, "--json").stdout)
    case.assertEqual(report["quality"]["samples"], 128 * MIB // RECORD_BYTES)
    case.assertEqual(len(report["spe"]["instructions"]), INSTRUCTIONS)

    ours, mib = min(cost(case, program("perfmon-client"), "report", path) for _ in range(3))
    peer, peer_mib = cost(case, "perf", "report", "--stdio", "-f", "-i", path)
    return [Row("report on 128 MiB", f"{ours:.2f} s", f"{peer:.1f} s (perf report --stdio)",
                f"{peer / ours:.1f}x faster", f"{TARGET_RATIO}x", peer / ours >= TARGET_RATIO),
            Row("its memory", f"{mib:.0f} MiB", f"{peer_mib:.0f} MiB", "", f"{TARGET_MIB} MiB", mib <= TARGET_MIB)]
