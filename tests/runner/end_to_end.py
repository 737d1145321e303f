"""Finds the tests of tests/e2e, and runs each class in a sandbox of its own."""

import functools
import subprocess

import classes
from outcome import SKIPPED, Outcome

SANDBOX = classes.HERE.parent / "sandbox"


@functools.cache
def why_no_sandbox():
    result = subprocess.run([SANDBOX, "true"], capture_output=True, text=True, check=False)
    return result.returncode != 0 and f"needs root, for private namespaces ({result.stderr.strip()})"


def run(case_class, names):
    if reason := why_no_sandbox():
        return [Outcome(f"e2e.{name}", SKIPPED, reason) for name in names]

    sandbox = [SANDBOX] if getattr(case_class, "private_pids", True) else [SANDBOX, "--shared-pids"]
    return classes.run("e2e", case_class, names, sandbox)


def jobs(filters):
    return classes.jobs("e2e", run, filters)
