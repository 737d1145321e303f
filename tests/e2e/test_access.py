"""Who may see what: a user sees only the processes that they could ptrace."""

import json
import os
import re
import shutil

from harness import ALICE, BOB, VarlinkError, workload_program
from harness.known_answers import KnownAnswers


class WithDaemon(KnownAnswers):
    def setUp(self):
        super().setUp()
        self.start_daemon()

    def assertNeverSent(self, profile, *words):
        for word in words:
            self.assertFalse(word in json.dumps(profile.chunks), f"{word} was sent:{profile.folded}")


class TwoUsers(WithDaemon):
    def setUp(self):
        super().setUp()
        self.own = self.start_workload("alpha", uid=ALICE)
        self.foreign = self.start_workload("omega", uid=BOB)

    def test_own_process_is_complete(self):
        profile = self.record("-p", self.own.pid, "-F", 499, "-d", "0.5s", uid=ALICE)
        self.assertTwin(profile.folded, "alpha")
        self.assertGreater(profile.folded.in_kernel().weight, 0)

    def test_foreign_process_is_refused(self):
        foreign, own = self.foreign.pid, self.own.pid
        for target in {"pids": [foreign]}, {"pids": [own, foreign]}, {"tids": [foreign]}, {"pids": [os.getpid()]}:
            for method in "Stacks", "CreateSession":
                with self.subTest(method=method, target=target), self.assertRefused("AccessDenied"):
                    self.daemon.call(method, uid=ALICE, target=target)
        result = self.client("record", "-p", foreign, "-d", "1s", "-o", "refused.perfmon", uid=ALICE, status=1)
        self.assertIn(str(foreign), result.stderr)
        self.assertFalse((self.folder / "refused.perfmon").exists())

    def test_foreign_user_shows_nothing(self):
        try:
            self.assertEqual(self.daemon.call("Stacks", uid=ALICE, target={"uid": BOB})["threads"], [])
        except VarlinkError as refusal:
            self.assertTrue(refusal.name.endswith(".AccessDenied"), refusal)

    def test_all_means_all_of_ones_own(self):
        everything = self.start_recording(target={"all": True}, frequency=499)
        recording = self.start_recording(ALICE, target={"all": True}, frequency=499)
        self.run_program(workload_program("omega", BOB), 100, "bobs-password", uid=BOB)
        recording.wait_for_passes(150)
        profile = recording.stop()

        self.assertEqual(profile.pids, {self.own.pid})
        self.assertTwin(profile.folded, "alpha")
        self.assertNeverSent(profile, "omega", "bobs-password", "python")
        self.assertIn("bobs-password", json.dumps(everything.stop().chunks))
        threads = self.daemon.call("Stacks", uid=ALICE, target={"all": True})["threads"]
        self.assertEqual({row["pid"] for row in threads}, {self.own.pid})

    def test_kernel_frames_are_names_without_addresses(self):
        profile = self.profile_briefly({"pids": [self.own.pid]}, passes=150, uid=ALICE, frequency=499)
        stacks = self.daemon.call("Stacks", uid=ALICE, target={"pids": [self.own.pid]})
        self.assertGreater(profile.folded.under("hrtimer_nanosleep_[k]").weight, 0)
        self.assertTrue(any(frame["kernel"] for row in stacks["threads"] for frame in row["frames"]))
        in_hex_or_decimal = r"\b(?:0x)?ff[0-9a-f]{14}\b|(?<![.\d])\b18\d{18}\b|-\d{7,}"
        self.assertEqual(re.findall(in_hex_or_decimal, json.dumps([profile.chunks[1:], stacks])), [])

    def test_others_sessions_are_out_of_reach(self):
        recording = self.start_recording(ALICE, target={"pids": [self.own.pid]})
        self.assertEqual(self.daemon.call("ListSessions", uid=BOB)["sessions"], [])
        self.assertEqual([row["uid"] for row in self.daemon.call("ListSessions")["sessions"]], [ALICE])
        for method, more in (("StopSession", {}), ("StartSession", {}), ("SampleNow", {}), ("StreamSession", {}),
                             ("SetPeriod", {"periodNs": 10**9})):
            with self.subTest(method), self.assertRaisesRegex(VarlinkError, "NoSuchSession|AccessDenied"):
                next(self.connect(BOB).stream(method, session=recording.session, **more))
        recording.wait_for_passes(5)
        self.assertEqual(recording.stop().latest("end"), "stopped")


class ChangingRights(WithDaemon):
    """Root records alongside, to show that there was something to hide."""

    def test_setuid_exec_leaves_the_profile(self):
        if os.statvfs(self.folder).f_flag & os.ST_NOSUID:
            self.skipTest(f"{self.folder.parent} is mounted nosuid")
        setuid = shutil.copy(workload_program("omega"), self.folder / "setuid")
        os.chown(setuid, BOB, BOB)
        os.chmod(setuid, 0o4755)
        shell = self.start("sh", "-c", 'echo {}; read -r _; exec "$@"', "sh",
                           workload_program("alpha", ALICE), 300, "then", setuid, 300, uid=ALICE)
        shell.read_json()
        by_root = self.start_recording(target={"pids": [shell.pid]})
        by_pid = self.start_recording(ALICE, target={"pids": [shell.pid]})
        by_all = self.start_recording(ALICE, target={"all": True})
        shell.finish()

        self.assertGreater(by_root.wait().folded.under("omega_work").seconds, 0.2)
        for profile in by_pid.wait(), by_all.stop():
            self.assertGreater(profile.folded.under("alpha_work").seconds, 0.2)
            self.assertNeverSent(profile, "omega_work")
            self.assertNotIn("setuid", [row["name"] for row in profile.rows("processes")])

    def test_non_dumpable_process_is_hidden(self):
        workload = self.start_workload("secretive", uid=ALICE)
        target = {"pids": [workload.pid]}
        by_root, by_owner = self.start_recording(target=target), self.start_recording(ALICE, target=target)
        workload.step()
        by_root.wait_for_passes(5)
        with self.assertRefused("AccessDenied"):
            self.daemon.call("Stacks", uid=ALICE, target=target)
        self.assertEqual(self.daemon.call("Stacks", uid=ALICE, target={"all": True})["threads"], [])
        workload.finish()

        self.assertGreater(by_root.wait().folded.under("secret_work").seconds, 0.2)
        profile = by_owner.wait()
        self.assertGreater(profile.folded.under("public_work").seconds, 0.2)
        self.assertNeverSent(profile, "secret_work", "secret_wait")
