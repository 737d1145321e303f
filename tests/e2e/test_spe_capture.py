"""`record --spe` where there is no SPE, and its wrong calls. Capture itself is tested in the arm64 guest."""

import json

from harness import ALICE, TestCase
from harness.varlink import Connection


class WithoutSpe(TestCase):
    def setUp(self):
        super().setUp()
        (self.folder / "sys/bus/event_source/devices").mkdir(parents=True)
        self.start_daemon("--sysfs-root", self.folder / "sys")

    def test_the_error_gives_the_cause_that_doctor_does(self):
        checks = json.loads(self.client("doctor", "--json", status=None).stdout)["checks"]
        [check] = [check for check in checks if check["name"] == "armSpe"]
        path = self.new_path(".perfmon")
        result = self.client("record", "--spe", "-o", path, "--", "echo", "ran", status=1)
        self.assertIn(f"there is no Arm SPE: {check['detail']}", result.stderr)
        self.assertIn(check["remedy"], result.stderr)
        self.assertEqual((result.stdout, path.exists()), ("", False))

    def test_wrong_options(self):
        for options in (("--physical",), ("--spe", "--cpu"), ("--spe", "-F", 99), ("--spe", "--operations", "load,"),
                        ("--spe", "--buffer-size", "4G"), ("--spe", "--event-filter", "-1")):
            with self.subTest(options):
                self.client("record", *options, "-a", status=2)

    def test_wrong_settings_are_named(self):
        with Connection(self.daemon.socket) as connection:
            for name, value in (("bufferBytes", 100000), ("bufferBytes", 4096), ("interval", 0), ("cpus", "1-"),
                                ("eventFilter", "8 "), ("operations", ["jump"]), ("mode", "fast")):
                with self.subTest(name), self.assertRefused("InvalidParameter") as caught:
                    connection.call("CreateSession", target={"all": True}, spe={name: value})
                self.assertEqual(caught.exception.parameters["parameter"], f"spe.{name}")

    def test_raw_bytes_need_privilege_and_a_raw_session(self):
        with Connection(self.daemon.socket, ALICE) as connection:
            for spe in {"mode": "raw"}, {"mode": "snapshot"}, {"physicalAddresses": True}, {"timestamps": False}:
                with self.subTest(spe), self.assertRefused("AccessDenied"):
                    connection.call("CreateSession", target={"all": True}, spe=spe)
            session = connection.call("CreateSession", target={"all": True})["session"]
            with self.assertRefused("WrongState"):
                connection.call("TakeAux", session=session)
