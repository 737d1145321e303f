#!/usr/bin/env python3
"""Talks to perfmond with only the standard library: lists its interfaces, then streams a profile.

usage: client.py PID [SECONDS]      ($PERFMON_SOCKET names another socket)
"""

import json
import os
import socket
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]


def call(method: str, parameters: Json, more: bool = False) -> Iterator[Json]:
    """Yields each reply. A message is one JSON object, then a NUL."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ.get("PERFMON_SOCKET", "/run/perfmond/perfmond.sock"))
        connection.sendall(json.dumps({"method": method, "parameters": parameters, "more": more}).encode() + b"\0")
        unread = b""
        while data := connection.recv(1 << 20):
            *messages, unread = (unread + data).split(b"\0")
            for reply in map(json.loads, messages):
                if "error" in reply:
                    raise OSError(f"{reply['error']}: {reply.get('parameters')}")
                yield reply["parameters"]
                if not reply.get("continues"):
                    return
        raise ConnectionError("the daemon closed the connection")


class Profile:
    """The tables of a stream. Each chunk continues them."""

    def __init__(self) -> None:
        self.strings: list[str] = []
        self.frames: list[Json] = []
        self.node_frames: list[int] = []
        self.names: dict[int, str] = {}
        self.running_ns: Counter[int] = Counter()
        self.leaves: Counter[tuple[int, str]] = Counter()

    def add(self, chunk: Json) -> None:
        self.strings += chunk.get("strings", [])
        self.frames += chunk.get("frames", [])
        self.node_frames += chunk.get("stacks", {}).get("frame", [])
        self.names.update((thread["id"], thread["name"]) for thread in chunk.get("threads", []))
        if times := chunk.get("times"):
            for thread, running_ns in zip(times["thread"], times["runningNs"]):
                self.running_ns[thread] = running_ns
        if samples := chunk.get("samples"):
            self.leaves.update(zip(samples["thread"], map(self.leaf, samples["stack"])))

    def leaf(self, stack: int) -> str:
        frame = self.frames[self.node_frames[stack]] if stack >= 0 else {}
        return self.strings[frame["function"]] if "function" in frame else "[unknown]"


def main(pid: int, seconds: float) -> None:
    for info in call("org.varlink.service.GetInfo", {}):
        print("interfaces:", *info["interfaces"])

    profile = Profile()
    settings = {"target": {"pids": [pid]}, "durationSeconds": seconds}
    for reply in call("io.perfmond.profiler.Record", settings, more=True):
        profile.add(reply["chunk"])

    # Names come from other programs; !r keeps them from steering the terminal.
    for thread, name in profile.names.items():
        print(f"thread {name!r} ran for {profile.running_ns[thread] / 1e9:.3f} s")
    for (thread, function), count in profile.leaves.most_common(10):
        print(f"{count:6} samples of {profile.names[thread]!r} in {function!r}")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    try:
        main(int(sys.argv[1]), float(sys.argv[2]) if len(sys.argv) == 3 else 2)
    except (OSError, ValueError) as error:
        sys.exit(f"client.py: {error}")
