"""The daemon as a process: its command line, its socket, and how it ends."""

import os
import re
import resource
import select
import signal
import stat

from harness import ALICE, BOB, Connection, TestCase, program, wait_until

GET_INFO = "org.varlink.service.GetInfo"

# Listens on argv[1], and starts the rest with that socket as LISTEN_FDS passes it, after a line of input.
STARTER = """
import os, socket, sys
listener = socket.socket(socket.AF_UNIX)
listener.bind(sys.argv[1])
os.chmod(sys.argv[1], 0o666)
listener.listen()
if os.fork() == 0:
    os.dup2(listener.fileno(), 3)
    os.set_inheritable(3, True)
    print(os.getpid(), flush=True)
    input()
    os.execve(sys.argv[2], sys.argv[2:], os.environ | {"LISTEN_FDS": "1", "LISTEN_PID": str(os.getpid())})
listener.close()
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def product_at(path, uid=None):
    with Connection(path, uid) as connection:
        return connection.call(GET_INFO)["product"]


def is_listening(path):
    try:
        return product_at(path) == "perfmond"
    except (FileNotFoundError, ConnectionRefusedError):
        return False


class CommandLine(TestCase):
    def test_help_and_version(self):
        self.assertIn("--socket PATH", self.run_program(program("perfmond"), "--help").stdout)
        version = self.start_daemon().call(GET_INFO)["version"]
        self.assertEqual(self.run_program(program("perfmond"), "--version").stdout, f"perfmond {version}\n")

    def test_wrong_calls(self):
        for word, cause in (("--sock3t", "unknown option --sock3t"), ("--socket", "--socket needs a value"),
                            ("start", 'unexpected argument "start"')):
            result = self.run_program(program("perfmond"), word, status=2)
            self.assertIn(cause, result.stderr)
            self.assertEqual(result.stdout, "")

    def test_text_in_the_log_stays_text(self):
        result = self.run_program(program("perfmond"), "caf\u00e9\n\x1b[2J\u009b".encode() + b"\xff", status=2)
        self.assertIn("caf\u00e9" + r"\x0a\x1b[2J\xc2\x9b\xff", result.stderr)
        self.assertEqual(result.stderr.count("\n"), 1)


class Socket(TestCase):
    def refusal(self, path):
        return self.run_program(program("perfmond"), "--socket", path, status=1).stderr

    def test_it_is_open_to_all_and_removed_at_the_end(self):
        for number in (signal.SIGTERM, signal.SIGINT):
            path = self.new_path(".sock")
            daemon = self.start("sh", "-c", 'umask 077; exec "$@"', "-", program("perfmond"), "--socket", path)
            wait_until(lambda: is_listening(path), "the daemon")
            self.assertEqual(stat.S_IMODE(path.stat().st_mode), 0o666)
            with Connection(path, ALICE) as connection:
                connection.call(GET_INFO)
                daemon.send_signal(number)
                self.assertEqual(daemon.wait(), 0)
                self.assertIsNone(connection.receive())
            self.assertFalse(path.exists())

    def test_the_default_one(self):
        self.start(program("perfmond"))
        wait_until(lambda: is_listening("/run/perfmond/perfmond.sock"), "the daemon")
        self.assertEqual(product_at("/run/perfmond/perfmond.sock", ALICE), "perfmond")

    def test_an_abstract_one(self):
        daemon = self.start(program("perfmond"), "--socket", f"@{self.folder}")
        wait_until(lambda: "listening" in daemon.log, "the daemon")
        self.assertEqual(product_at(f"\0{self.folder}"), "perfmond")
        self.assertIn("already listening", self.refusal(f"@{self.folder}"))

    def test_a_live_one_is_refused(self):
        self.assertIn("already listening", self.refusal(self.start_daemon().socket))
        self.assertTrue(is_listening(self.daemon.socket))

    def test_a_stale_one_is_replaced(self):
        self.start_daemon().kill()
        self.assertTrue(self.daemon.socket.is_socket())
        self.assertTrue(is_listening(self.start_daemon(socket=self.daemon.socket).socket))

    def test_a_successors_is_not_removed(self):
        first = self.start_daemon()
        first.socket.unlink()
        second = self.start_daemon(socket=first.socket)
        first.stop()
        self.assertTrue(is_listening(second.socket))

    def test_other_files_are_left_alone(self):
        path = self.new_path(".txt")
        path.write_text("precious")
        self.assertIn("is not a socket", self.refusal(path))
        self.assertEqual(path.read_text(), "precious")

    def test_impossible_names(self):
        self.assertIn("No such file or directory", self.refusal(self.folder / "missing" / "a.sock"))
        self.assertIn("too long", self.refusal(self.folder / ("x" * 120)))
        self.assertIn("empty", self.refusal(""))

    def test_a_client_that_does_not_read_cannot_delay_the_end(self):
        self.start_daemon()
        connection = self.connect()
        while select.select([], [connection.socket], [], 0.2)[1]:
            connection.socket.sendall(100 * b'{"method":"org.varlink.service.GetInfo"}\0')
        self.daemon.stop()
        self.assertEqual(self.daemon.popen.returncode, 0)


class Descriptors(TestCase):
    def test_the_soft_limit_is_raised(self):
        self.start_daemon(wrapper=["prlimit", "--nofile=100:900"])
        self.assertEqual(resource.prlimit(self.daemon.pid, resource.RLIMIT_NOFILE), (900, 900))

    def test_running_out_is_explained_and_passes(self):
        # A connection takes two descriptors, and either may be the one that is missing.
        for limit in (200, 201):
            self.start_daemon(wrapper=["prlimit", f"--nofile={limit}"])
            connections = [self.connect() for _ in range(150)]
            refusal = connections[-1].receive()
            self.assertEqual(refusal["error"], "io.perfmond.profiler.LimitExceeded")
            self.assertIn("out of file descriptors", refusal["parameters"]["cause"])
            self.assertEqual(connections[0].call(GET_INFO)["product"], "perfmond")

            for connection in connections:
                connection.close()
            wait_until(lambda: len(self.daemon.descriptors()) < limit - 10, "descriptors to be closed")
            self.assertTrue(is_listening(self.daemon.socket))
            self.assertEqual(len(re.findall("turning clients away", self.daemon.log)), 1)


class Inherited(TestCase):
    def start_starter(self, *options, uid=None):
        """Its child becomes the daemon at the next step."""
        self.path = self.new_path(".sock")
        starter = self.start("/usr/bin/python3", "-c", STARTER, self.path,
                             program("perfmond", uid), *options, uid=uid)
        self.pidfd = os.pidfd_open(starter.read_json())
        self.addCleanup(os.close, self.pidfd)
        return starter

    def test_an_inherited_socket_is_served_and_left_in_place(self):
        starter = self.start_starter()
        starter.proceed()
        self.assertEqual(product_at(self.path, ALICE), "perfmond")
        signal.pidfd_send_signal(self.pidfd, signal.SIGTERM)
        self.assertEqual(starter.wait(), 0)
        self.assertTrue(self.path.is_socket())

    def test_a_private_daemon_serves_its_own_user_and_ends_with_its_parent(self):
        starter = self.start_starter("--private", uid=ALICE)
        starter.proceed()
        self.assertEqual(product_at(self.path, ALICE), "perfmond")
        for uid in (BOB, None):
            with Connection(self.path, uid) as connection:
                self.assertEqual(connection.receive()["error"], "org.varlink.service.PermissionDenied")
        starter.kill()
        self.assertIsNone(starter.read_line(), "the daemon still has its standard output")
        self.assertEqual(starter.log, "")

    def test_a_private_daemon_whose_parent_died_first(self):
        starter = self.start_starter("--private")
        starter.kill()
        starter.proceed()
        self.assertIsNone(starter.read_line(), "the daemon still has its standard output")
        self.assertEqual(starter.log, "")

    def test_a_private_daemon_never_takes_the_default_socket(self):
        self.assertIn("socket of its own", self.run_program(program("perfmond"), "--private", status=1).stderr)
