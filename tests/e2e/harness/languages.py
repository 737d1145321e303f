"""Builds the programs of tests/workloads/languages into a test's folder."""

import os
import shutil

from .paths import BUILD, SOURCE

WORKLOADS = SOURCE / "tests/workloads"
LANGUAGES = WORKLOADS / "languages"
# The distribution's compilers, not those of a version manager.
_PATH = "/usr/bin:/bin"


def compile_with(case, compiler, *arguments, name="program"):
    """Returns the program's path. The test is skipped without the compiler."""
    if not shutil.which(compiler, path=_PATH):
        case.skipTest(f"{compiler} is not installed")
    output = case.folder / name
    verb = ["build"] if compiler == "go" else []
    cache = BUILD / "go-cache" if os.access(BUILD, os.W_OK) else case.folder / "go-cache"
    case.run_program(compiler, *verb, "-o", output, *arguments, timeout=180,
                     env={"PATH": _PATH, "GOCACHE": cache, "GOPATH": case.folder / "go", "GOPROXY": "off"})
    return output


def compile_c(case, source, *flags, name="program"):
    return compile_with(case, "gcc", "-O2", "-D_GNU_SOURCE", "-fomit-frame-pointer", "-fno-optimize-sibling-calls",
                        "-pthread", *flags, source, name=name)
