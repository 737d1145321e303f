"""What became of one test."""

import dataclasses

PASSED = "passed"
FAILED = "failed"
SKIPPED = "skipped"


@dataclasses.dataclass
class Outcome:
    name: str
    verdict: str
    detail: str = ""  # Why it failed or was skipped.
    seconds: float = 0.0


def is_selected(name, filters):
    return not filters or any(word in name for word in filters)
