"""What the end-to-end tests are written on. Start with `TestCase` in case.py."""

from .case import TestCase
from .daemon import Daemon
from .paths import ALICE, BOB, BUILD, SOURCE, program, workload_program
from .process import Process, wait_until
from .profile import Folded, Profile
from .varlink import INTERFACE, Connection, VarlinkError

__all__ = [
    "ALICE", "BOB", "BUILD", "INTERFACE", "SOURCE", "Connection", "Daemon", "Folded", "Process", "Profile",
    "TestCase", "VarlinkError", "program", "wait_until", "workload_program",
]
