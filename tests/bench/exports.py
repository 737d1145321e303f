"""Each export of a million samples beside `report` on the same recording."""

import json
import random
import re
import subprocess

from measuring import Row, ended_children_ns

SAMPLES = 1_000_000
CHUNK_SAMPLES = 10_000
THREADS = 64
POOLS = 8
STACKS = 100_000
FUNCTIONS = 5000
PERIOD_NS = 10_000_000
ROUNDS = 3
TARGET_RATIO = 2


def call_tree(dice):
    """Parents, and STACKS leaves. A new stack branches off an old one near its leaf, and is 20 to 30 deep."""
    parents, paths = [], [[]]
    for _ in range(STACKS):
        path = dice.choice(paths)[:dice.randrange(16, 28)]
        depth = max(len(path) + 1, dice.randrange(20, 31))
        while len(path) < depth:
            parents.append(path[-1] if path else -1)
            path.append(len(parents) - 1)
        paths.append(path)
    return parents, [path[-1] for path in paths[1:]]


def chunks():
    """Threads work in pools that share their stacks, a few of which are hot."""
    dice = random.Random(1)
    parents, leaves = call_tree(dice)
    step_ns = PERIOD_NS // THREADS
    yield {"header": {"format": "perfmon", "version": 1, "kind": "cpu", "periodNs": PERIOD_NS, "target": "pid 10",
                      "contents": ["state", "kernelStack", "userStack"],
                      "events": [{"name": "cpu-clock", "unit": "nanoseconds"}]}}
    yield {"strings": [f"subsystem_function_{at}" for at in range(FUNCTIONS)],
           "modules": [{"path": "/usr/bin/server", "buildId": "ab" * 20}],
           "frames": [{"function": at // 4, "module": 0, "offset": hex(0x1000 + 64 * at)} for at in range(4 * FUNCTIONS)],
           "stacks": {"parent": parents, "frame": [dice.randrange(4 * FUNCTIONS) for _ in parents]},
           "processes": [{"id": 0, "pid": 10, "name": "server"}],
           "threads": [{"id": at, "process": 0, "tid": 10 + at, "name": f"{'abcdefgh'[at % POOLS]}-worker"}
                       for at in range(THREADS)]}
    for first in range(0, SAMPLES, CHUNK_SAMPLES):
        numbers = range(first, first + CHUNK_SAMPLES)
        yield {"samples": {
            "thread": [at % THREADS for at in numbers], "cpu": [at % THREADS for at in numbers],
            "timeNs": [at * step_ns + dice.randrange(PERIOD_NS) for at in numbers], "weight": [PERIOD_NS] * CHUNK_SAMPLES,
            "stack": [leaves[int(STACKS // POOLS * dice.random() ** 4) * POOLS + at % POOLS] for at in numbers]}}
    yield {"elapsedNs": SAMPLES * step_ns + PERIOD_NS, "end": "duration"}


def cpu_seconds(case, arguments):
    before = ended_children_ns()
    case.client(*arguments, stdout=subprocess.DEVNULL, timeout=600)
    return (ended_children_ns() - before) / 1e9


def measure(case):
    path = case.new_path(".perfmon")
    text = "".join(json.dumps(chunk, separators=(",", ":")) + "\n" for chunk in chunks())
    subprocess.run(["zstd", "-q", "--check", "-o", path], input=text.encode(), check=True)
    case.assertEqual(json.loads(case.client("report", path, "--json").stdout)["events"][0]["samples"], SAMPLES)

    listed = re.findall(r"(?m)^  (\S+)", case.client("export", "--help").stdout.partition("Formats:")[2])
    commands = {name: ("export", path, "--format", name) for name in listed if name != "spe-records"}
    commands["report"] = ("report", path)
    rounds = [{name: cpu_seconds(case, command) for name, command in commands.items()}
              for _ in range(case.rounds or ROUNDS)]
    best = {name: min(times[name] for times in rounds) for name in commands}
    report = best.pop("report")
    return [Row(f"{name}, a million samples", f"{seconds:.2f} s", f"{report:.2f} s (report)",
                f"{seconds / report:.2f}", f"<= {TARGET_RATIO}", seconds <= TARGET_RATIO * report)
            for name, seconds in best.items()]
