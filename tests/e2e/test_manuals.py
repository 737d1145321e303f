"""The manual pages and the completion, against the tables that the client parses its arguments by."""

import re

from harness import BUILD, SOURCE, TestCase, program

CLI = "".join(path.read_text() for path in (SOURCE / "libperfmon/cli").glob("*.[ch]"))
COMMANDS = set(re.findall(r'struct subcommand \w+ = \{\s*\.name = "([^"]+)"', CLI))
OPTIONS = {f"--{name}" for name in re.findall(r'\{[\s\\]*"([\w-]+)",[\s\\]*(?:no|required|optional)_argument', CLI)}


class Manuals(TestCase):
    def page(self, name):
        self.need_programs("groff")
        result = self.run_program("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=120n", BUILD / "docs/man" / name)
        self.assertEqual(result.stderr, "")
        return result.stdout

    def complete(self, *words, name="perfmon-client"):
        script = '. "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _perfmon "$1" "${@: -1}" "${@: -2:1}"'
        return set(self.run_program("bash", "-c", script + '; echo "${COMPREPLY[@]}"',
                                    SOURCE / "systemd/packaging/completion.bash", program(name), *words).stdout.split())

    def test_the_clients_page_has_every_command_and_option(self):
        page = self.page("perfmon-client.1")
        self.assertEqual(set(re.findall(r"(?m)^COMMAND: (\S+)", page)), COMMANDS)
        self.assertIn("--frequency", OPTIONS)
        self.assertEqual(OPTIONS - set(re.findall(r"--[\w-]+", page)), set(), "missing from --help")

    def test_the_daemons_page_has_all_of_its_help(self):
        words = self.run_program(program("perfmond"), "--help").stdout.split()
        page = set(self.page("perfmond.8").split())
        self.assertEqual({word for word in words if not word.endswith(":")} - page, set())

    def test_the_configurations_page_has_every_setting(self):
        settings = re.findall(r"(?m)^#?(\w+=\S*)", (SOURCE / "systemd/perfmond.conf").read_text())
        self.assertTrue(settings)
        self.assertEqual(set(settings) - set(self.page("perfmond.conf.5").split()), set())

    def test_the_librarys_page_has_every_function(self):
        exported = re.findall(r"perfmon_\w+", (SOURCE / "libperfmon/client/libperfmon.map").read_text())
        self.assertEqual(set(exported) - set(re.findall(r"(\w+)\(", self.page("libperfmon.3"))), set())

    def test_completion_has_every_command_and_option(self):
        self.assertEqual(self.complete(""), COMMANDS)
        offered = self.complete("-").union(*(self.complete(command, "-") for command in COMMANDS))
        self.assertEqual(OPTIONS - offered, set(), "no entry of its own in --help")

    def test_completion_follows_the_command_line(self):
        self.assertEqual(self.complete("--socket", "path", "record", "--freq"), {"--frequency"})
        self.assertEqual(self.complete("report", "--freq"), set())
        self.assertEqual(self.complete("export", "file", "-f", "fol"), {"folded"})
        self.assertIn("root", self.complete("record", "--user", "ro"))
        self.assertEqual(self.complete("record", "--", "make", "--freq"), set())
        self.assertEqual(self.complete("--no-b", name="perfmond"), {"--no-bpf"})
