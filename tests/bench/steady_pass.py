"""A steady pass over 10,000 threads of which 10 are active, against one sweep over their /proc stat files."""

import json
import statistics
import time

from harness import workload_program
from harness.process import thread_status
from measuring import Row, cpu_ns

THREADS = 10000
ACTIVE = 10
FREQUENCY = 99
ROUNDS = 5
ROUND_SECONDS = 2
TARGET = 200


def pass_cpu_ns(case, recording):
    """All that the daemon and its worker do in a while, on-CPU samples and streaming included, per pass."""
    pids = [case.daemon.pid, *case.daemon.workers()]
    case.assertGreater(len(pids), 1, "no worker was found")
    passes, used_ns = recording.passes()["count"], cpu_ns(pids)
    time.sleep(ROUND_SECONDS)
    return (cpu_ns(pids) - used_ns) / (recording.passes()["count"] - passes)


def sweep_cpu_ns(case, pid):
    sweep = json.loads(case.run_program(workload_program("sweep"), pid).stdout)
    case.assertEqual(sweep["threads"], THREADS + 1)
    return sweep["cpuNs"]


def measure_on_one_mutex(case):
    return measure(case, queue=1)


def measure(case, queue=0):
    case.start_daemon()
    workload = case.start_workload("crowd", THREADS, ACTIVE, queue)
    tids = set(thread_status(workload.pid))
    recording = case.start_recording(target={"pids": [workload.pid]}, frequency=FREQUENCY)
    # The first walk, and the unwinding of it, are not steady.
    recording.wait_for_passes(2 * FREQUENCY)

    rounds = [(pass_cpu_ns(case, recording), sweep_cpu_ns(case, workload.pid)) for _ in range(ROUNDS)]
    ours, peer = map(statistics.median, zip(*rounds))
    profile = recording.stop()
    least_seconds = 0.97 * profile.report["durationSeconds"]
    seen = tids & {row["tid"] for row in profile.threads if sum(row["seconds"].values()) >= least_seconds}
    whole = profile.folded.whole().weight / profile.folded.weight
    return [
        Row("CPU of a pass / of a /proc sweep", f"{ours / 1e3:.0f} us", f"{peer / 1e3:.0f} us",
            f"1/{peer / ours:.0f}", f"<= 1/{TARGET}", ours * TARGET <= peer),
        Row("threads present throughout", str(len(seen)), str(len(tids)), "", "all", seen == tids),
        Row("weight in whole stacks", f"{whole:.2%}", "", "", ">= 99%", whole >= 0.99),
    ]
