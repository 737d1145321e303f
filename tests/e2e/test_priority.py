"""The scheduling priority of the daemon's parts."""

import os

from harness import TestCase
from harness.process import children_of


class Priority(TestCase):
    def test_the_loop_is_prompt_and_its_workers_are_not(self):
        if os.nice(0) != 0:
            self.skipTest("the tests have a priority of their own, which the daemon keeps")
        daemon = self.start_daemon()
        self.stacks("-p", self.start_workload("alpha").pid)
        self.assertEqual(os.getpriority(os.PRIO_PROCESS, daemon.pid), -15)
        self.assertEqual({os.getpriority(os.PRIO_PROCESS, pid) for pid in children_of(daemon.pid)}, {0})
