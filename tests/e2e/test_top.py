"""`top`, on a real terminal: tmux's."""

import re
import shlex
import time

from harness import TestCase
from harness.process import wait_until

ODD_NAME = "<b>\x1b[2J;\n'"


class Top(TestCase):
    def setUp(self):
        super().setUp()
        self.need_programs("tmux")
        self.start_daemon()

    def tmux(self, *arguments, **options):
        return self.run_program("tmux", "-u", "-f", "/dev/null", "-S", self.folder / "tmux", *arguments,
                                env={"LC_ALL": "C.UTF-8", "SHELL": "/bin/sh"}, **options).stdout

    def start_top(self, *arguments):
        command = shlex.join(map(str, self.client_command("top", "-I", "500ms", *arguments)))
        self.tmux("new-session", "-d", "-x", 140, "-y", 40, f"{command}; echo status $?; read line")
        self.addCleanup(self.tmux, "kill-server", status=None)

    def look(self):
        time.sleep(0.1)
        return self.tmux("capture-pane", "-p")

    def see(self, pattern):
        try:
            return wait_until(lambda: re.search(pattern, self.look(), re.M), pattern)
        except AssertionError as failure:
            raise AssertionError(f"{failure}:\n{self.look()}") from None

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def test_from_a_process_to_its_threads_to_their_stacks_and_back(self):
        alpha = self.start_workload("alpha")
        sleepers = self.start_workload("sleepers")
        self.start_top("-p", f"{alpha.pid},{sleepers.pid}")
        self.see(rf"^> *{alpha.pid} alpha +2 .*alpha_work")
        self.see(rf"^ +{sleepers.pid} sleepers +\d+ +- +- +- +100%")

        self.press("Enter")
        self.see(rf"threads of {alpha.pid}")
        self.press("Enter")
        self.see(r"\d+% running +.*alpha_work")
        self.see(r"(?s)FRAMES.*\d alpha_w\w+  alpha\n.* 0 \S")
        self.press("Left", "Left", "Down", "Enter")
        self.see(rf"threads of {sleepers.pid}")
        self.press("q")
        self.see("^status 0")

    def test_a_resize_a_restart_and_the_targets_exit(self):
        alpha = self.start_workload("alpha")
        self.start_top("-p", alpha.pid)
        self.see("alpha_work")
        for columns, rows in (5, 2), (70, 10):
            self.tmux("resize-window", "-x", columns, "-y", rows)
        self.see(r"\A(.*\n){9}arrows move")
        self.tmux("resize-window", "-x", 120, "-y", 20)

        socket = self.daemon.socket
        self.daemon.stop()
        self.see("^reconnecting: ")
        self.start_daemon(socket=socket)
        self.see(r"^quality: .*\n.*\n.*alpha_work")
        alpha.finish()
        self.see("the target has exited\nstatus 0")

    def test_an_odd_name_stays_text(self):
        self.start("/usr/bin/python3", "-c", f"open('/proc/self/comm', 'w').write({ODD_NAME!r}); input()")
        self.start_top()
        self.see(re.escape(r"<b>\x1b[2J;"))

    def test_a_lock_and_its_owner(self):
        convoy = self.start_workload("convoy")
        self.start_top("-p", convoy.pid)
        self.press("t")
        refresher = self.see(r"(\d+) refresher ")[1]
        self.tmux("resize-window", "-x", 160, "-y", 20)
        self.see(rf"worker .* mutex cache_lock, held by {refresher}: .*lookup > \w+ *$")
        self.tmux("resize-window", "-x", 110, "-y", 20)
        self.see(rf"worker .* mutex cache_lock, held by {refresher} *$")

    def test_without_a_terminal(self):
        self.assertIn("needs a terminal", self.client("top", status=2).stderr)
