"""Cache occupancy and memory traffic: the real daemon, on a FUSE model of resctrl."""

import contextlib
import fcntl
import importlib.util
import json
import os
import signal
import sys
from pathlib import Path

from harness import ALICE, SOURCE, TestCase, wait_until
from harness.process import thread_status

BOTH = "llc_occupancy,mbm_total_bytes"


def values(result):
    return {(row["event"], row["domain"]): row["value"] for row in result["counters"] if row["value"] != 0}


class OnResctrl(TestCase):
    def setUp(self):
        super().setUp()
        if not importlib.util.find_spec("fusepy") or not os.access("/dev/fuse", os.R_OK | os.W_OK):
            self.skipTest("needs python3-fusepy and /dev/fuse")
        self.sysfs = self.folder / "sys"
        self.root = self.sysfs / "fs/resctrl"
        self.root.mkdir(parents=True)
        (self.sysfs / "bus/event_source/devices").mkdir(parents=True)
        self.server = self.start(sys.executable, "-I", SOURCE / "tests/e2e/harness/resctrl_model.py", self.root)
        self.server.read_json()
        self.addCleanup(self.run_program, "umount", "--lazy", self.root)
        self.launch()

    def launch(self):
        return self.start_daemon("--no-bpf", "--sysfs-root", self.sysfs)

    def model(self, *call):
        self.server.popen.stdin.write(json.dumps(call).encode() + b"\n")
        return self.server.read_json()

    def groups(self):
        folders = [self.root / "mon_groups", *self.root.glob("*/mon_groups")]
        return sorted(str((folder / name).relative_to(self.root)) for folder in folders for name in os.listdir(folder))

    def tasks(self, group):
        return {int(word) for word in (self.root / group / "tasks").read_text().split()}

    def make_group(self, group, *tids):
        (self.root / group).mkdir()
        for tid in tids:
            (self.root / group / "tasks").write_text(f"{tid}\n")

    def idler(self):
        process = self.start("sh", "-c", "echo; read x")
        process.read_line()
        return process.pid

    def begin(self, events, *target):
        """Returns once the start has read every event in three domains of up to two groups."""
        enough = self.model("count_readings") + 2 * 3 * len(events.split(",")) + 1
        client = self.start_client("stat", "--json", "-e", events, *target)
        wait_until(lambda: self.model("count_readings") >= enough or not client.alive, "counting to begin")
        self.assertTrue(client.alive, client.log)
        return client

    def end(self, client):
        client.send_signal(signal.SIGINT)
        return json.loads("\n".join(iter(client.read_line, None)))

    def refusal(self, *arguments, events="llc_occupancy"):
        return self.client("stat", "-e", events, "-d", "0.05s", *arguments, status=1).stderr

    def wait_for_groups(self, expected):
        wait_until(lambda: self.groups() == expected, f"the groups to be {expected}")

    @contextlib.contextmanager
    def locked(self, operation):
        fd = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.flock(fd, operation)
            yield
        finally:
            os.close(fd)


class Measuring(OnResctrl):
    def test_a_process_is_measured_in_each_domain_and_under_its_own_control_groups(self):
        pid, neighbour = self.start_workload("sleepers").pid, self.idler()
        tids = set(thread_status(pid))
        self.make_group("gold", max(tids))
        client = self.begin(BOTH + ",mbm_local_bytes", "-p", pid)
        self.assertEqual([self.tasks(group) for group in self.groups()], [{max(tids)}, tids - {max(tids)}])
        self.assertEqual(self.tasks("gold"), {max(tids)})

        for use in ((pid, 0, 1000, 5 << 32), (max(tids), 0, 24, 0), (max(tids), 11, 77, 10), (neighbour, 2, 9, 9)):
            self.model("use", *use)
        result = self.end(client)
        self.assertEqual(values(result), {
            ("llc_occupancy", 0): 1024, ("llc_occupancy", 11): 77, ("mbm_total_bytes", 0): 5 << 32,
            ("mbm_total_bytes", 11): 10, ("mbm_local_bytes", 0): 5 << 31, ("mbm_local_bytes", 11): 5})
        self.assertEqual([(row["domain"], row["unit"].lower()) for row in result["counters"]],
                         [(0, "bytes"), (2, "bytes"), (11, "bytes")] * 3)
        self.assertEqual(result["quality"]["missing"], [])
        self.wait_for_groups([])

    def test_the_machine_is_the_sum_of_its_control_groups_and_moves_nobody(self):
        plain, gold, watched = self.idler(), self.idler(), self.idler()
        self.make_group("gold", gold)
        self.make_group("mon_groups/theirs", watched)
        self.model("use", plain, 2, 1, 1000)
        client = self.begin(BOTH, "-a")
        self.assertEqual(self.groups(), ["mon_groups/theirs"])
        self.model("use", gold, 2, 20, 300)
        self.model("use", watched, 2, 400, 50)
        self.assertEqual(values(self.end(client)), {("llc_occupancy", 2): 421, ("mbm_total_bytes", 2): 350})

    def test_a_cgroup_is_followed_as_threads_come_and_go(self):
        mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
        top = next((Path(mount[1]) for mount in mounts if mount[2] == "cgroup2"), None)
        if not top or not os.access(top, os.W_OK):
            self.skipTest("needs a writable cgroup2 hierarchy")
        own = Path("/proc/self/cgroup").read_text().partition("0::")[2].strip().lstrip("/")
        cgroup = top / own / self.folder.name
        cgroup.mkdir()
        self.addCleanup(cgroup.rmdir)
        first, second, watched = self.idler(), self.idler(), self.idler()
        self.make_group("mon_groups/theirs", watched)

        (cgroup / "cgroup.procs").write_text(str(first))
        client = self.begin("llc_occupancy", "--cgroup", f"/{cgroup.relative_to(top)}")
        ours = self.groups()[0]
        self.assertEqual(self.tasks(ours), {first})
        for pid, place in ((watched, cgroup), (second, cgroup), (first, cgroup.parent)):
            (place / "cgroup.procs").write_text(str(pid))
        wait_until(lambda: self.tasks(ours) == {second}, "the group to follow the cgroup")
        self.model("use", second, 0, 64, 0)
        result = self.end(client)
        self.assertEqual(values(result), {("llc_occupancy", 0): 64})
        self.assertEqual(self.tasks("mon_groups/theirs"), {watched})
        self.assertIn("mon_groups/theirs", result["quality"]["missing"][0])

    def test_a_word_in_place_of_a_number_is_null_and_explained(self):
        words = {"0 llc_occupancy": "Error", "2 mbm_total_bytes": "Unavailable", "11 mbm_total_bytes": "Unassigned"}
        self.model("configure", {"words": words})
        result = json.loads(self.client("stat", "--json", "-e", BOTH, "--", "true").stdout)
        self.assertEqual(values(result), {(key.split()[1], int(key.split()[0])): None for key in words})
        for word in words.values():
            self.assertIn(word, " ".join(result["quality"]["missing"]))


class Refusals(OnResctrl):
    def test_a_thread_is_never_taken_from_another_group(self):
        pid = self.start_workload("sleepers").pid
        tid = max(thread_status(pid))
        self.make_group("mon_groups/theirs", tid)
        self.assertIn(f"thread {tid} is in the resctrl group mon_groups/theirs", self.refusal("-p", pid))
        self.assertEqual((self.groups(), self.tasks("mon_groups/theirs")), (["mon_groups/theirs"], {tid}))

    def test_the_kernels_refusals_are_explained_and_leave_nothing(self):
        pids = [self.idler(), self.idler()]
        self.make_group("gold", pids[0])
        for settings, words in (({"ids": 3}, "all 3 monitoring ids are in use.*Out of RMIDs"),
                                ({"ids": 8, "busy": 1000}, "still have lines in the cache"),
                                ({"busy": 0, "refuse_moves": True}, "Can't move task to different control group")):
            self.model("configure", settings)
            self.assertRegex(self.refusal("-p", f"{pids[0]},{pids[1]}"), words)
            self.wait_for_groups([])

    def test_draining_ids_are_waited_for(self):
        self.model("configure", {"busy": 2})
        text = self.client("stat", "-e", "llc_occupancy", "--", "true").stdout
        self.assertRegex(text, r"0 bytes +llc_occupancy +\(cache domain 11\)")

    def test_another_tools_lock_stops_changes_but_not_the_daemon(self):
        with self.locked(fcntl.LOCK_SH):
            client = self.start_client("stat", "-e", "llc_occupancy", "-p", self.idler())
            wait_until(lambda: str(self.root) in self.daemon.descriptors(), "the daemon to want the lock")
            self.assertEqual(values(json.loads(self.client("stat", "--json", "-e", BOTH, "-a", "-d", "0.01s").stdout)), {})
            self.assertEqual(client.wait(), 1)
            self.assertIn("another tool keeps resctrl locked", client.log)
            self.assertEqual(self.groups(), [])

    def test_what_it_cannot_do_is_refused_by_name(self):
        pid = self.idler()
        self.assertRegex(self.refusal("-p", pid, "--per-cpu"), "llc_occupancy.*cache domain")
        with self.assertRefused("EventDenied"):
            next(self.connect(ALICE).stream("io.perfmond.counters.Count", target={"all": True}, events="llc_occupancy"))
        with self.assertRefused("CannotExclude"):
            next(self.connect().stream("io.perfmond.counters.Count", target={"pids": [pid]}, events="llc_occupancy:u"))
        with self.assertRefused("CannotSample"):
            next(self.connect().stream("Record", target={"pids": [pid]}, kind="event", events="llc_occupancy"))
        self.assertEqual(self.groups(), [])


class CleaningUp(OnResctrl):
    def test_groups_go_with_their_client_and_with_the_daemon(self):
        pid = self.idler()
        self.begin("llc_occupancy", "-p", pid).kill()
        self.wait_for_groups([])
        self.begin("llc_occupancy", "-p", pid)
        self.daemon.stop()
        self.assertEqual(self.groups(), [])

    def test_a_start_removes_only_the_groups_of_dead_daemons(self):
        self.make_group("mon_groups/perfmond-notes")
        self.begin("llc_occupancy", "-p", self.idler())
        living = self.groups()

        doomed, pid = self.launch(), self.idler()
        self.make_group("gold", pid)
        self.begin("llc_occupancy", "-p", pid)
        doomed.kill()
        self.assertEqual(len(self.groups()), 3)
        self.launch()
        self.assertEqual(self.groups(), living)
