"""The example clients, and the shared library that one of them links."""

import re

from harness import BUILD, SOURCE, TestCase

EXAMPLES = SOURCE / "examples"


class Quickstart(TestCase):
    def quickstart(self, *command, status=0):
        return self.run_program(EXAMPLES / "quickstart", *command, status=status, env={"PERFMOND_BUILD": BUILD}).stdout

    def test_it_profiles_the_demo_service(self):
        text = self.quickstart()
        self.assertRegex(text, r"(?m)^worker x4 ")
        self.assertRegex(text, r"lost on mutex table_lock\n")
        self.assertRegex(text, r"% held by journal, blocked in .*wait_for_storage")
        self.assertRegex(text, r"(?m)^quality: ")

    def test_it_profiles_a_command_and_keeps_its_status(self):
        self.assertRegex(self.quickstart("sh", "-c", "sleep 0.2; exit 3", status=3), r"\(sleep\) > nanosleep")


class Examples(TestCase):
    def setUp(self):
        super().setUp()
        self.env = {"PERFMON_SOCKET": self.start_daemon().socket}

    def test_python_lists_the_interfaces_and_streams_a_profile(self):
        spinner = self.start("sh", "-c", "while :; do :; done")
        text = self.run_program("python3", "-I", "-S", EXAMPLES / "client.py", spinner.pid, 0.5, env=self.env).stdout
        self.assertRegex(text, r"interfaces:.* io\.perfmond\.profiler")
        self.assertGreater(float(re.search(r"thread 'sh' ran for (\S+) s", text)[1]), 0)
        self.assertRegex(text, r"\d+ samples of 'sh' in ")

    def test_shell_prints_stacks(self):
        self.need_programs("socat", "jq")
        sleepers = self.start_workload("sleepers")
        text = self.run_program(EXAMPLES / "client.sh", sleepers.pid, env=self.env).stdout
        self.assertRegex(text, rf"(?m)^{sleepers.pid}\tsleepers\tblocked\t.*main > g > f > ")

    def test_c_records_and_reads_back(self):
        sleepers = self.start_workload("sleepers")
        text = self.run_program(BUILD / "examples/example-client", sleepers.pid, "out.perfmon", env=self.env).stdout
        blocked = self.load(self.folder / "out.perfmon").thread("sleepers")["seconds"]["blocked"]
        self.assertGreater(blocked, 0.9)
        self.assertIn(f"{sleepers.pid} sleepers: 0.000 s running, 0.000 s runnable, {blocked:.3f} s blocked", text)
        self.assertRegex(text, r"heaviest: \S+ in \S+")

    def test_c_profiles_itself(self):
        text = self.run_program(BUILD / "examples/example-self", "self.perfmon", env=self.env).stdout
        seconds = {name: float(value) for value, name in re.findall(r"(\S+) s in (\w+)", text)}
        # It computes for 0.2 s of CPU time, and rests for 0.4 s. A busy machine only adds to both.
        self.assertGreater(seconds["compute"], 0.1)
        self.assertGreater(seconds["rest"], 0.2)

    def test_each_reports_a_refusal(self):
        self.need_programs("socat", "jq")
        gone = self.start("true")
        gone.wait()
        for command in ([EXAMPLES / "client.py", gone.pid], [EXAMPLES / "client.sh", gone.pid],
                        [BUILD / "examples/example-client", gone.pid, "out.perfmon"]):
            self.assertIn("NoSuchProcess", self.run_program(*command, env=self.env, status=1).stderr)


class SharedLibrary(TestCase):
    library = BUILD / "lib/libperfmon.so"

    def symbols(self, which):
        lines = self.run_program("nm", "-D", which, self.library).stdout.splitlines()
        return {line.split()[-1].partition("@")[0] for line in lines}

    def test_it_exports_its_headers_and_nothing_else(self):
        headers = "".join(path.read_text() for path in (SOURCE / "libperfmon/include/libperfmon").iterdir())
        declared = set(re.findall(r"(?m)^PERFMON_API [^(]*?(\w+)\(", headers))
        self.assertEqual({name for name in self.symbols("--defined-only") if "LIBPERFMON_" not in name}, declared)

    def test_it_links_only_libc_jansson_and_zstd(self):
        needed = set(re.findall(r"NEEDED.*\[(lib\w+)", self.run_program("readelf", "-d", self.library).stdout))
        self.assertEqual(needed - {"libasan", "libubsan", "libtsan"}, {"libc", "libjansson", "libzstd"})

    def test_it_never_prints_or_exits(self):
        self.assertFalse(self.symbols("--undefined-only") & {"stdout", "stderr", "printf", "puts", "exit", "abort"})
