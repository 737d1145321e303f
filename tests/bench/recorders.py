"""Profilers that run in the background for as long as a `with` block, and then check what they recorded."""

import contextlib
import re
import signal
from pathlib import Path

from harness import wait_until
from measuring import attached_hooks


class Ours:
    """`perfmon-client record`. Its `profile` is there after the block."""

    def __init__(self, case, *options):
        self.case, self.options, self.path = case, options, case.new_path(".perfmon")
        self.client = self.profile = None

    def __enter__(self):
        others = {row["id"] for row in self._sessions()}
        self.client = self.case.start_client("record", "-o", self.path, *self.options)
        self.session = wait_until(lambda: {row["id"] for row in self._sessions()} - others, "the session").pop()
        wait_until(self.passes, "the first pass")
        self.pid = self.client.pid
        return self

    def __exit__(self, failure, *_):
        if not failure:
            self.stop()
            self.profile = self.case.load(self.path)

    def stop(self):
        if self.client.alive:
            self.client.send_signal(signal.SIGINT)
        self.case.assertEqual(self.client.wait(), 0, self.client.log)

    def written_bytes(self):
        return int(re.search(r"wchar: (\d+)", Path(f"/proc/{self.pid}/io").read_text())[1])

    def _sessions(self):
        return self.case.daemon.call("ListSessions")["sessions"]

    def passes(self):
        return next((row.get("passes") or {}).get("count", 0) for row in self._sessions() if row["id"] == self.session)


def perf_record(path, frequency, call_graph):
    """Without the build-id pass and the BPF side band, which would only add to perf's cost."""
    return ["perf", "record", "-q", "-N", "-B", "--no-bpf-event", "-e", "cpu-clock", "-F", frequency,
            "--call-graph", call_graph, "-o", path]


@contextlib.contextmanager
def perf(case, pid, frequency, call_graph):
    path = case.new_path(".data")
    process = case.start(*perf_record(path, frequency, call_graph), "-p", pid, "--control", "fd:0,1")
    # It answers only once it is recording.
    process.popen.stdin.write(b"ping\n")
    case.assertEqual(process.read_line(), "ack", process.log)
    yield process
    process.send_signal(signal.SIGINT)
    process.wait()
    case.assertIn(str(pid), case.run_program("perf", "script", "-i", path, "-G", "-F", "pid").stdout.split())
    path.unlink()


@contextlib.contextmanager
def offcputime(case, pid):
    """Its hook sees every context switch, but records only `pid`, which it reads in the machine's PID namespace."""
    process = case.start("/usr/sbin/offcputime", "-p", pid)
    wait_until(lambda: not process.alive or attached_hooks(process.pid), "offcputime to attach")
    case.assertTrue(process.alive, process.log)
    yield process
    process.send_signal(signal.SIGINT)
    case.assertIn(f"({pid})", "\n".join(iter(process.read_line, None)), process.log)
    process.wait()
