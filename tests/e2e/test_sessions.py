"""io.perfmond.profiler's methods: their parameters, and a session's life."""

import fcntl
import socket
import struct
import termios
from concurrent.futures import ThreadPoolExecutor

from harness import ALICE, BOB, Connection, TestCase, wait_until

# With this period, the only passes are the first and those that a test asks for.
MINUTE_NS = 60_000_000_000
CONTROLS = {"StartSession": {}, "StopSession": {}, "SampleNow": {}, "SetPeriod": {"periodNs": 10_000_000},
            "StreamSession": {}}


def unread_bytes(connection):
    return struct.unpack("i", fcntl.ioctl(connection.socket, termios.FIONREAD, bytes(4)))[0]


class SessionCase(TestCase):
    def setUp(self):
        super().setUp()
        self.start_daemon()
        self.crowd = self.start_workload("crowd", 4, 1)
        self.target = {"pids": [self.crowd.pid]}
        self.owner = self.connect()

    def create(self, **settings):
        return self.owner.call("CreateSession", target=self.target, **settings)["session"]

    def create_running(self, **settings):
        session = self.create(**settings)
        self.owner.call("StartSession", session=session)
        return session

    def sessions(self, uid=None):
        return {row["id"]: row for row in self.daemon.call("ListSessions", uid=uid)["sessions"]}

    def wait_for_no_session(self):
        wait_until(lambda: not self.sessions(), "the sessions to end")

    def assertWhole(self, replies, end):
        """A stream with one header, all five threads, and one end."""
        chunks = [reply["chunk"] for reply in replies]
        self.assertEqual(["header" in chunk for chunk in chunks], [True] + [False] * (len(chunks) - 1))
        self.assertEqual([chunk.get("end") for chunk in chunks], [None] * (len(chunks) - 1) + [end])
        self.assertEqual(len({thread["tid"] for chunk in chunks for thread in chunk.get("threads", [])}), 5)


class Parameters(SessionCase):
    def assertInvalid(self, method, parameters, *names):
        with self.subTest(method=method, parameters=str(parameters)[:200]):
            with self.assertRefused("InvalidParameter") as caught:
                next(self.owner.stream(method, **parameters))
            self.assertIn(caught.exception.parameters["parameter"], names)
            self.assertTrue(caught.exception.parameters["cause"])

    def test_wrong_targets(self):
        pid = self.crowd.pid
        cases = [(target, "target") for target in (None, 7, [], {}, {"pids": [pid], "all": True})]
        cases += [({"all": False}, "target", "target.all"), ({"all": 1}, "target.all"), ({"pid": pid}, "target.pid")]
        cases += [({"uid": uid}, "target.uid") for uid in (-1, 2**32, "root")]
        cases += [({"all": True, "afterExec": True}, "target", "target.afterExec")]
        for name in ("pids", "tids"):
            wrong = (pid, [], [0], [-1], [str(pid)], [None], [1.5], [2**32 + pid], [2**64], 4097 * [pid])
            cases += [({name: ids}, f"target.{name}") for ids in wrong]

        for method in ("Record", "CreateSession", "Stacks"):
            for target, *names in cases:
                self.assertInvalid(method, {"target": target}, *names)
        self.assertEqual(self.sessions(), {})

    def test_wrong_settings(self):
        wrong = {
            "kind": ["heap", 0],
            "frequency": [0, -99, 10_001, 99.5, "99", 2**63, 1e300],
            "periodNs": [0, 99_999, MINUTE_NS + 1, True],
            "durationSeconds": [0, -1, 0.0009, 2_592_001, "1s"],
            "contents": ["state", ["heap"], [1]],
            "suspend": ["yes", 1],
            "duration": [1],
        }
        for method in ("Record", "CreateSession", "Stacks"):
            for name, values in wrong.items():
                for value in values:
                    self.assertInvalid(method, {"target": self.target, name: value}, name)
            self.assertInvalid(method, {"target": self.target, "frequency": 99, "periodNs": 10**7},
                               "frequency", "periodNs")
        self.assertEqual(self.sessions(), {})

    def test_the_ends_of_each_range_are_accepted(self):
        for settings, period_ns in (({"frequency": 1}, 10**9), ({"frequency": 10_000.0}, 100_000),
                                    ({"periodNs": 100_000, "durationSeconds": 0.001}, 100_000),
                                    ({"periodNs": MINUTE_NS, "durationSeconds": 2_592_000}, MINUTE_NS)):
            session = self.create(**settings)
            self.assertEqual(self.sessions()[session]["periodNs"], period_ns)

    def test_wrong_sessions(self):
        session = self.create_running()
        for method, rest in CONTROLS.items():
            for value in (None, "1", -1, 1.5, 2**64):
                self.assertInvalid(method, {"session": value, **rest}, "session")
            with self.assertRefused("NoSuchSession"):
                next(self.owner.stream(method, session=session + 1, **rest))
        for value in (None, 0, 99_999, MINUTE_NS + 1):
            self.assertInvalid("SetPeriod", {"session": session, "periodNs": value}, "periodNs")
        self.assertEqual(self.sessions()[session]["state"], "running")

    def test_a_missing_process(self):
        gone = self.start("true")
        gone.wait()
        for method in ("Record", "CreateSession", "Stacks"):
            for target in ({"pids": [self.crowd.pid, gone.pid]}, {"tids": [gone.pid]}):
                with self.assertRefused("NoSuchProcess") as caught:
                    next(self.owner.stream(method, target=target))
                self.assertIn(str(gone.pid), caught.exception.parameters["cause"])
        self.wait_for_no_session()

    def test_streams_need_more(self):
        with self.assertRefused("ExpectedMore"):
            self.owner.call("Record", target=self.target)
        with self.assertRefused("ExpectedMore"):
            self.owner.call("StreamSession", session=self.create())


class LifeCycle(SessionCase):
    def test_step_by_step_from_other_connections(self):
        session = self.create()
        self.assertEqual(self.sessions()[session]["state"], "created")
        self.assertEqual(self.sessions()[session]["passes"]["count"], 0)
        self.daemon.call("StartSession", session=session)
        self.assertEqual(self.sessions()[session]["state"], "running")
        self.daemon.call("SampleNow", session=session)
        self.daemon.call("StopSession", session=session)
        self.assertEqual(self.sessions()[session]["state"], "stopped")
        self.assertWhole(self.connect().stream("StreamSession", session=session), "stopped")
        self.wait_for_no_session()

    def test_a_stream_may_wait_for_the_start(self):
        session = self.create(durationSeconds=0.3)
        replies = self.connect().stream("StreamSession", session=session)
        self.owner.call("StartSession", session=session)
        self.assertWhole(replies, "duration")

    def test_wrong_states(self):
        def assertWrongState(method):
            with self.assertRefused("WrongState"):
                next(self.owner.stream(method, session=session, **CONTROLS[method]))

        session = self.create()
        assertWrongState("SampleNow")
        self.owner.call("StartSession", session=session)
        assertWrongState("StartSession")
        self.owner.call("StopSession", session=session)
        for method in ("StartSession", "SampleNow", "SetPeriod"):
            assertWrongState(method)

        session = self.start_recording(target=self.target).session
        assertWrongState("StreamSession")

    def test_sample_now_makes_one_pass(self):
        session = self.create_running(periodNs=MINUTE_NS)
        counts = [self.owner.call("SampleNow", session=session)["passes"]["count"] for _ in range(5)]
        self.assertEqual(counts, list(range(counts[0], counts[0] + 5)))

    def test_a_new_period_takes_effect_without_waiting_out_the_old(self):
        session = self.create_running(periodNs=MINUTE_NS)
        self.owner.call("SetPeriod", session=session, periodNs=5_000_000)
        wait_until(lambda: self.sessions()[session]["passes"]["count"] >= 20, "20 passes")
        self.assertEqual(self.sessions()[session]["periodNs"], 5_000_000)

    def test_a_session_ends_with_the_connection_that_created_it(self):
        self.create()
        replies = self.connect().stream("StreamSession", session=self.create_running())
        next(replies)
        self.owner.close()
        with self.assertRefused("NoSuchSession"):
            list(replies)
        self.wait_for_no_session()

    def test_a_half_close_is_not_a_close(self):
        session = self.create_running()
        self.owner.socket.shutdown(socket.SHUT_WR)
        for _ in range(5):
            self.daemon.call("SampleNow", session=session)
        self.owner.close()
        self.wait_for_no_session()

    def test_a_close_is_noticed_in_a_half_closed_stream(self):
        replies = self.owner.stream("Record", target=self.target, periodNs=MINUTE_NS)
        self.owner.socket.shutdown(socket.SHUT_WR)
        self.assertIn(next(replies)["session"], self.sessions())
        self.owner.close()
        self.wait_for_no_session()

    def test_a_call_behind_a_stream_waits_for_it(self):
        replies = self.owner.stream("Record", target=self.target, durationSeconds=0.2)
        self.owner.send("org.varlink.service.GetInfo")
        self.assertWhole(replies, "duration")
        self.assertEqual(self.owner.receive()["parameters"]["product"], "perfmond")

    def test_a_oneway_stop_from_a_client_that_leaves_at_once(self):
        replies = self.owner.stream("Record", target=self.target)
        session = next(replies)["session"]
        with self.connect() as other:
            other.send("StopSession", {"session": session}, oneway=True)
        self.assertEqual(list(replies)[-1]["chunk"]["end"], "stopped")

    def test_the_targets_exit_ends_the_stream(self):
        replies = self.owner.stream("Record", target=self.target)
        next(replies)
        self.crowd.kill()
        self.assertEqual(list(replies)[-1]["chunk"]["end"], "targetExited")

    def test_the_daemons_end_finishes_the_stream(self):
        replies = self.owner.stream("Record", target=self.target)
        first = next(replies)
        self.daemon.call("SampleNow", session=first["session"])
        with ThreadPoolExecutor(1) as pool:
            rest = pool.submit(list, replies)
            self.daemon.stop()
        self.assertWhole([first, *rest.result()], "shutdown")

    def test_other_users_cannot_reach_a_session(self):
        target = {"pids": [self.start_workload("crowd", 1, uid=ALICE).pid]}
        session = self.connect(ALICE).call("CreateSession", target=target)["session"]
        for method, rest in CONTROLS.items():
            with self.assertRefused("NoSuchSession"):
                next(self.connect(BOB).stream(method, session=session, **rest))
        self.assertEqual(self.sessions(BOB), {})
        self.assertEqual(self.sessions(ALICE)[session]["state"], "created")
        self.assertEqual(self.sessions()[session]["uid"], ALICE)


class Crowds(SessionCase):
    def test_many_sessions_at_once(self):
        streams = [self.connect().stream("Record", target=self.target, frequency=20 + 10 * (number % 4))
                   for number in range(16)]
        firsts = [next(replies) for replies in streams]
        self.assertEqual(set(self.sessions()), {first["session"] for first in firsts})
        self.assertEqual(len(self.sessions()), 16)
        for first, replies in zip(firsts, streams):
            self.owner.call("SampleNow", session=first["session"])
            self.owner.call("StopSession", session=first["session"])
            self.assertWhole([first, *replies], "stopped")

    def test_many_clients_at_once(self):
        def count_threads(_):
            return len(self.daemon.call("Stacks", target=self.target)["threads"])

        with ThreadPoolExecutor(8) as pool:
            self.assertEqual(list(pool.map(count_threads, range(40))), 40 * [5])

    def test_a_client_that_does_not_read_holds_up_nobody(self):
        busy = {"pids": [self.start_workload("crowd", 3000, 20).pid]}
        stalled = self.connect()
        replies = stalled.stream("Record", target=busy, frequency=999)
        session = next(replies)["session"]

        unread = [-1, 0]
        while unread[-1] != unread[-2] or unread[-1] == 0:
            self.assertWhole(self.owner.stream("Record", target=self.target, durationSeconds=1.2), "duration")
            unread.append(unread_bytes(stalled))

        self.owner.call("StopSession", session=session)
        self.assertEqual(list(replies)[-1]["chunk"]["end"], "stopped")

    def test_clients_that_vanish_at_any_step_leave_nothing(self):
        self.daemon.call("Stacks", target=self.target)
        self.assertWhole(self.owner.stream("Record", target=self.target, durationSeconds=0.1), "duration")
        self.wait_for_no_session()
        before = len(self.daemon.descriptors())

        for method in 5 * ["Record", "Stacks", "CreateSession"]:
            for waits in (False, True):
                with Connection(self.daemon.socket) as connection:
                    replies = connection.stream(method, target=self.target)
                    if waits:
                        next(replies)
        self.wait_for_no_session()
        wait_until(lambda: len(self.daemon.descriptors()) <= before, "the descriptors to be closed")
