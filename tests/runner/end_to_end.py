"""Finds the tests of tests/e2e, and runs each class in a sandbox of its own."""

import functools
import importlib
import json
import subprocess
import sys
import tempfile
import traceback
import unittest
from pathlib import Path

from outcome import FAILED, SKIPPED, Outcome, is_selected

HERE = Path(__file__).resolve().parent
SOURCES = HERE.parent / "e2e"
SANDBOX = HERE.parent / "sandbox"


@functools.cache
def why_no_sandbox():
    result = subprocess.run([SANDBOX, "true"], capture_output=True, text=True, check=False)
    return result.returncode != 0 and f"needs root, for private namespaces ({result.stderr.strip()})"


def run(case_class, names):
    if reason := why_no_sandbox():
        return [Outcome(f"e2e.{name}", SKIPPED, reason) for name in names]

    sandbox = [SANDBOX] if getattr(case_class, "private_pids", True) else [SANDBOX, "--shared-pids"]
    timeout = getattr(case_class, "timeout_seconds", 90)
    with tempfile.TemporaryFile("w+") as results, tempfile.TemporaryFile("w+", errors="replace") as output:
        command = [*sandbox, sys.executable, "-B", HERE / "in_sandbox.py", str(results.fileno()), str(timeout)]
        try:
            # Each test times itself out. This is for one that cannot even do that.
            subprocess.run(command + names, stdin=subprocess.DEVNULL, stdout=output, stderr=output, check=False,
                           pass_fds=[results.fileno()], timeout=timeout * (len(names) + 1))
        except subprocess.TimeoutExpired:
            pass
        results.seek(0)
        output.seek(0)
        outcomes = [Outcome(**json.loads(line)) for line in results]
        stray_output = output.read()

    heard_of = {outcome.name for outcome in outcomes}
    return outcomes + [Outcome(f"e2e.{name}", FAILED, f"its class ended without it\n{stray_output}")
                       for name in names if f"e2e.{name}" not in heard_of]


def module_jobs(module, filters):
    for suite in unittest.defaultTestLoader.loadTestsFromModule(module):
        cases = [case for case in suite if is_selected(f"e2e.{case.id()}", filters)]
        if cases:
            yield functools.partial(run, type(cases[0]), [case.id() for case in cases])


def jobs(filters):
    sys.path.insert(0, str(SOURCES))
    found = []
    for source in sorted(SOURCES.glob("test_*.py")):
        try:
            found += module_jobs(importlib.import_module(source.stem), filters)
        except Exception:  # A module that does not load is one failed test.
            found.append(functools.partial(list, [Outcome(f"e2e.{source.stem}", FAILED, traceback.format_exc())]))
    return found
