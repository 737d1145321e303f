"""The test runner's own verdicts."""

import json
import sys

from harness import SOURCE, TestCase

SUBJECT = """import signal, unittest
class Subject(unittest.TestCase):
    def test_whole(self):
        pass
    def test_interrupted(self):
        signal.raise_signal(signal.SIGINT)
"""


class Runner(TestCase):
    def test_an_interrupted_test_has_failed(self):
        (self.folder / "subject.py").write_text(SUBJECT)
        result = self.run_program(sys.executable, "-B", SOURCE / "tests/runner/one_class.py", self.folder, 1, 60,
                                  "subject.Subject.test_whole", "subject.Subject.test_interrupted", status=None)
        self.assertEqual([json.loads(line)["verdict"] for line in result.stdout.splitlines()], ["passed", "failed"])
