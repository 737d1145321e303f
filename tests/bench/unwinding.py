"""Warm unwinding of one stack, by our unwinder and by libdw's. unwinding.c does the timing."""

import os
import subprocess

from measuring import Row

TARGET = 15


def measure(_case):
    program = os.path.join(os.environ["PERFMOND_BUILD"], "tests/bench/unwinding")
    ours, peer = map(float, subprocess.check_output([program], text=True).split())
    return [Row("a frame, warm", f"{ours:.1f} ns", f"{peer:.0f} ns (dwfl_getthread_frames)",
                f"{peer / ours:.1f}x faster", f"{TARGET}x", peer / ours >= TARGET)]
