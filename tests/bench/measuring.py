"""What the benchmark's entries share."""

import dataclasses
import time


@dataclasses.dataclass
class Row:
    measure: str
    ours: str
    peer: str
    ratio: str
    target: str
    met: bool


def cpu_ns(pids):
    """The CPU time of these processes so far, ended threads included. The id is clock_getcpuclockid's."""
    return sum(time.clock_gettime_ns(~pid << 3 | 2) for pid in pids)
