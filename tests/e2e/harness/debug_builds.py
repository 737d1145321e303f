"""Builds of fixtures/inlining.c, with their debug data kept in each of the usual ways."""

import re
import shutil
from pathlib import Path

from .case import TestCase
from .paths import SOURCE
from .process import wait_until

FIXTURE = SOURCE / "tests/e2e/fixtures/inlining.c"
CHAIN = ("main", "true_outer", "true_middle", "true_inner", "true_leaf")
WITHOUT_INLINES = ("main", "true_outer", "true_leaf")


def line_of(function):
    lines = FIXTURE.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if f"/* in {function.removeprefix('true_')} */" in line)


class DebugCase(TestCase):
    def setUp(self):
        super().setUp()
        self.need_programs("gcc", "objcopy", "readelf")

    def build(self, name, *flags, prefix="true", compiler="gcc"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        packed = ["-fno-toplevel-reorder", "-fno-reorder-functions", "-falign-functions=1"] * (compiler == "gcc")
        self.run_program(compiler, "-O2", "-g", "-w", *packed,
                         f"-DPREFIX={prefix}", "-Wl,--build-id", *flags, FIXTURE, "-o", path)
        return path

    def split(self, program, debug=None, link=True):
        """Strips the program, and returns its debug file."""
        debug = Path(debug or f"{program}.debug")
        debug.parent.mkdir(parents=True, exist_ok=True)
        self.run_program("objcopy", "--only-keep-debug", program, debug)
        self.run_program("objcopy", "--strip-all", *[f"--add-gnu-debuglink={debug}"] * link, program)
        return debug

    def build_id(self, path):
        return re.search(r"Build ID: (\w+)", self.run_program("readelf", "-n", path).stdout)[1]

    def by_build_id(self, directory, program):
        build_id = self.build_id(program)
        path = directory / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def forged_debug_file(self, program, path):
        """Has the program's build id and code, but other names."""
        forged = self.build("forged", f"-Wl,--build-id=0x{self.build_id(program)}", prefix="fake")
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(self.split(forged), path)

    def start_waiting(self, *command, uid=None):
        process = self.start(*command, uid=uid)
        process.read_json()
        wait_until(lambda: "pipe" in Path(f"/proc/{process.pid}/wchan").read_text(), "it to read its input")
        return process

    def own_frames(self, process, **options):
        """Those in the program's own file, from main to the leaf."""
        (thread,) = self.stacks("-p", process.pid, **options)["threads"]
        self.assertFalse(thread["truncated"], thread)
        frames = thread["frames"][::-1]
        return [frame for frame in frames[1:] if frame["module"] == frames[0]["module"]]

    def assertChain(self, process, chain=CHAIN, **options):
        frames = self.own_frames(process, **options)
        self.assertEqual(tuple(frame["function"] for frame in frames), chain)
        if chain == CHAIN:
            self.assertEqual([(frame["file"], frame["line"], frame.get("inlined", False)) for frame in frames],
                             [(str(FIXTURE), line_of(name), name not in WITHOUT_INLINES) for name in chain])

    def assertUnnamed(self, process, **options):
        frames = self.own_frames(process, **options)
        self.assertEqual(len(frames), len(WITHOUT_INLINES), frames)
        for frame in frames:
            self.assertRegex(frame["function"], rf"^{Path(frame['module']).name}\+0x[0-9a-f]+$")
            self.assertNotIn("line", frame)
