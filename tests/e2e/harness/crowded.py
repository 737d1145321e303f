"""Seeded recordings of any size, with every irregularity that accounting has a rule for."""

import json
import random

MS = 1_000_000
ENDED, TRUNCATED, UNSAMPLED = 3, -2, -3


def columns(names, rows):
    return {name: [row[at] for row in rows] for at, name in enumerate(names.split())}


def write_crowded(path, threads, stacks, samples, seed=1, kind="wall", names=(), seconds=10):
    """Stacks differ in their names, and each is sampled if there are enough samples. `names` go to the first
    functions and threads. An event recording has two events."""
    chance = random.Random(seed)
    end = seconds * 1000 * MS
    functions = [*names, *(f"function_{at}" for at in range(max(8, stacks // 20)))]
    nodes = {(-1, 0): 0, (TRUNCATED, 1): 1}
    while len(nodes) < stacks:
        parent = chance.randrange(len(nodes) * 3 // 5, len(nodes)) if len(nodes) > 2 else 0
        nodes.setdefault((parent, len(nodes) if len(nodes) < len(names) else chance.randrange(len(functions))), len(nodes))

    lives, spans, times = [], [], []
    for thread in range(threads):
        born = chance.choice([0, 0, chance.randrange(end // 2)])
        gone = chance.choice([end, end, born + chance.randrange(1, 30 * MS), chance.randrange(born + 1, end)])
        lives.append((born, gone))
        for start in [born, *sorted(chance.randrange(born, gone) for _ in range(chance.randrange(8)))]:
            stack = chance.choice([UNSAMPLED, TRUNCATED, -1, *chance.choices(range(stacks), k=9)])
            spans.append((thread, start, chance.choice([0, 0, 1, 2, 2, 2, 2, ENDED]), stack))
        spans += [(thread, gone, ENDED, UNSAMPLED)] * (gone < end)
        running = runnable = 0
        moments = [born, *sorted(chance.randrange(born, gone) for _ in range(3)), gone - chance.randrange(gone - born) // 4]
        for before, moment in zip([born, *sorted(moments)], sorted(moments)) if thread % 7 != 6 else ():
            running += int((moment - before) * chance.random() * 0.6)
            runnable += int((moment - before) * chance.random() * 0.2)
            times.append((thread, moment, running, runnable))

    sampled = [thread for thread in range(threads) if thread % 5 != 4]
    rows = [(chance.randrange(*lives[thread]), thread, at % stacks, 10 * MS, 0, 0)
            for at, thread in enumerate(chance.choices(sampled, k=samples))]
    events = [{"name": "cpu-clock", "unit": "nanoseconds"}]
    if kind == "event":
        events = [{"name": name, "unit": "count"} for name in ("page-faults", "context-switches")]
        rows = [(*row[:3], chance.randrange(1, 50), 0, chance.randrange(2)) for row in rows]
    rows.sort()

    thread_names = [*names, *(f"{('worker', 'io', 'timer')[at % 3]}-{at // 9}" for at in range(threads))]
    chunks = [{
        "header": {"format": "perfmon", "version": 1, "kind": kind, "periodNs": 10 * MS, "events": events,
                   "target": " ".join(names) or "pid 10", "contents": ["state", "kernelStack", "userStack"]},
    }, {
        "strings": functions,
        "frames": [{"function": at} for at in range(len(functions))],
        "stacks": columns("parent frame", list(nodes)),
        "processes": [{"id": 0, "pid": 10, "name": "app"}],
        "threads": [{"id": at, "process": 0, "tid": 10 + at, "name": thread_names[at]} for at in range(threads)],
        "spans": columns("thread startNs state stack", spans if kind == "wall" else []),
        "times": columns("thread timeNs runningNs runnableNs", times),
    }, {
        "samples": columns("timeNs thread stack weight cpu event", rows),
        "quality": {"samples": samples, "lost": 0, "missing": list(names)},
        "elapsedNs": end,
        "end": "duration",
    }]
    path.write_text("".join(json.dumps(chunk, separators=(",", ":")) + "\n" for chunk in chunks))
    return path
