"""--debug-dir and DEBUGINFOD_URLS, on recordings of stripped programs."""

import json
import os
import shutil

from harness import Folded, program, wait_until
from harness.debug_builds import CHAIN, DebugCase


class NamingLater(DebugCase):
    def setUp(self):
        super().setUp()
        self.start_daemon()
        self.program = self.build("program", "-no-pie", "-fno-omit-frame-pointer")
        self.store = self.folder / "store"
        self.debug = self.split(self.program, self.store / "deep/down/any name", link=False)

    def recording(self):
        profile = self.record("-F", 499, "--", self.program, 150)
        self.assertUnknown(profile.folded)
        return profile

    def perf_data(self):
        self.need_programs("perf")
        self.run_program("perf", "record", "-N", "--buildid-all", "-g", "-e", "cpu-clock:u", "-o", "perf.data",
                         self.program, 150)
        return self.folder / "perf.data"

    def folded(self, path, *options, **settings):
        return Folded.parse(self.client("export", path, "--format", "folded", *options, **settings).stdout)

    def assertUnknown(self, folded):
        self.assertNotRegex(" ".join(frame for line in folded.lines for frame in line.frames), "true_|fake_")

    def assertNamed(self, folded):
        own = folded.where(lambda line: any(frame.startswith(("true_", "program+")) for frame in line.frames))
        self.assertMostly(own.under(*CHAIN), own, least=0.9)

    def test_a_directory_names_frames_and_keeps_every_weight(self):
        profile = self.recording()
        named = self.folded(profile.path, "--debug-dir", self.store)
        self.assertNamed(named)
        self.assertAlmostEqual(named.weight, profile.folded.weight, delta=len(profile.folded.lines))

        self.assertIn("true_leaf", self.client("report", profile.path, "--debug-dir", "store").stdout)
        report = json.loads(self.client("report", profile.path, "--json", "--debug-dir", "store").stdout)
        self.assertLess(report["quality"]["unknownFrames"], profile.quality["unknownFrames"])
        self.assertEqual(report["threads"], profile.threads)

    def test_only_a_file_with_the_same_build_id_is_used(self):
        path = self.recording().path
        wrong = self.folder / "wrong"
        self.split(self.build("other", "-no-pie", prefix="fake"), self.by_build_id(wrong, self.program))
        os.mkfifo(wrong / "program.debug")
        (wrong / "loop").symlink_to(wrong)
        self.assertUnknown(self.folded(path, "--debug-dir", wrong))
        self.assertNamed(self.folded(path, "--debug-dir", wrong, "--debug-dir", self.store))

    def test_a_missing_directory_is_a_wrong_call(self):
        self.assertIn("No such file", self.client("report", "x", "--debug-dir", "nowhere", status=2).stderr)

    def test_a_perf_data_with_and_without_its_program(self):
        path = self.perf_data()
        self.assertUnknown(self.folded(path))
        self.assertNamed(self.folded(path, "--debug-dir", self.store))

        # Only the program itself tells which addresses perf's file offsets stand for.
        elsewhere = self.program.rename(self.folder / "elsewhere")
        self.assertUnknown(self.folded(path, "--debug-dir", self.store))
        shutil.copy(elsewhere, self.store)
        self.assertNamed(self.folded(path, "--debug-dir", self.store))

    def test_a_debuginfod_server(self):
        self.need_programs("debuginfod", "unshare", "nsenter", "ip")
        recording, perf_data = self.recording().path, self.perf_data()
        self.program.rename(self.store / "program")

        # It listens on every address, so it gets a network that has only loopback.
        server = self.start("unshare", "--net", "sh", "-c",
                            f"ip link set lo up && echo && exec debuginfod -d :memory: -p 8002 -F {self.store}")
        server.read_line()

        def export(path, port=8002):
            environment = {"DEBUGINFOD_URLS": f"http://127.0.0.1:{port}", "DEBUGINFOD_CACHE_PATH": self.new_path("")}
            return self.run_program("nsenter", "--net", "--target", server.pid, program("perfmon-client"), "export",
                                    path, "--format", "folded", env=environment | {"no_proxy": "*"})

        for path in (recording, perf_data):
            wait_until(lambda path=path: "true_leaf" in export(path).stdout, "the server to index its files")
            self.assertNamed(Folded.parse(export(path).stdout))

        server_gone = export(recording, port=8003)
        self.assertUnknown(Folded.parse(server_gone.stdout))
        self.assertEqual(server_gone.stderr.count("DEBUGINFOD_URLS failed"), 1, server_gone.stderr)

    def test_neither_program_links_a_network_library(self):
        for name in ("perfmond", "perfmon-client"):
            self.assertNotRegex(self.run_program("ldd", program(name)).stdout, "debuginfod|curl")
