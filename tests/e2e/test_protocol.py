"""Varlink's rules and bad input. After each, the daemon must carry on."""

import array
import json
import os
import random
import resource
import select
import socket
import threading

from harness import ALICE, BOB, SOURCE, TestCase, wait_until

GET_INFO = "org.varlink.service.GetInfo"
DESCRIBE = "org.varlink.service.GetInterfaceDescription"
MAX_MESSAGE_BYTES = 256 * 1024
MAX_DEPTH = 32


def message(method, **members):
    return json.dumps({"method": method, **members}).encode() + b"\0"


class ProtocolCase(TestCase):
    def setUp(self):
        super().setUp()
        self.start_daemon()
        self.bystander = self.connect()
        self.assertServed(self.bystander)

    def tearDown(self):
        self.assertCarriesOn()

    def assertServed(self, connection):
        self.assertEqual(connection.call(GET_INFO)["product"], "perfmond")

    def assertCarriesOn(self):
        self.assertServed(self.bystander)
        with self.connect() as connection:
            self.assertServed(connection)

    def send(self, data):
        connection = self.connect()
        connection.socket.sendall(data)
        return connection


class Rules(ProtocolCase):
    def test_each_interface_is_described_by_its_file(self):
        interfaces = self.daemon.call(GET_INFO)["interfaces"]
        self.assertIn("org.varlink.service", interfaces)
        for name in interfaces:
            self.assertEqual(self.daemon.call(DESCRIBE, interface=name)["description"],
                             (SOURCE / "proto" / f"{name}.varlink").read_text())

    def test_ways_to_write_the_same_call(self):
        expected = {"parameters": self.daemon.call(GET_INFO)}
        for members in ({}, {"parameters": None}, {"parameters": {}}, {"parameters": {"later": None}},
                        {"more": True}, {"more": False, "oneway": False, "upgrade": None}, {"com.example.trace": 1}):
            with self.subTest(members):
                self.assertEqual(self.send(message(GET_INFO, **members)).receive(), expected)

    def test_pipelined_calls_are_answered_in_order(self):
        names = [f"com.example.n{number}" for number in range(5000)]
        connection = self.connect()
        calls = b"".join(message(DESCRIBE, parameters={"interface": name}) for name in names)
        writer = threading.Thread(target=connection.socket.sendall, args=[calls])
        writer.start()
        self.assertEqual([connection.receive()["parameters"]["interface"] for _ in names], names)
        writer.join()

    def test_a_call_may_arrive_in_pieces(self):
        connection = self.connect()
        for byte in message(GET_INFO):
            connection.socket.send(bytes([byte]))
            self.assertServed(self.bystander)
        self.assertEqual(connection.receive()["parameters"]["product"], "perfmond")

    def test_oneway_gets_neither_reply_nor_error(self):
        silent = message(GET_INFO, oneway=True) + message("com.example.Missing", oneway=True)
        connection = self.send(100 * silent + message(DESCRIBE, parameters={"interface": "org.varlink.service"}))
        self.assertIn("description", connection.receive()["parameters"])

    def test_calls_before_a_half_close_are_all_answered(self):
        for ending in (b"\0", b"", b"\n", b"\0\n"):
            with self.subTest(ending):
                connection = self.send(1999 * message(GET_INFO) + message(GET_INFO)[:-1] + ending)
                connection.socket.shutdown(socket.SHUT_WR)
                replies = list(iter(connection.receive, None))
                self.assertEqual(len(replies), 2000)
                self.assertNotIn("error", replies[-1])

    def test_the_largest_message_is_served(self):
        call = message(GET_INFO)[:-1].ljust(MAX_MESSAGE_BYTES) + b"\0"
        self.assertNotIn("error", self.send(call).receive())

    def test_brackets_in_strings_are_not_depth(self):
        with self.assertRefused("InterfaceNotFound"):
            self.bystander.call(DESCRIBE, interface='"' + 100 * "[")


class BadInput(ProtocolCase):
    def assertClosedWith(self, connection, error, cause):
        reply = connection.receive()
        self.assertEqual(reply["error"], f"io.perfmond.profiler.{error}")
        self.assertIn(cause, reply["parameters"]["cause"])
        self.assertTrue(reply["parameters"]["remedy"])
        self.assertIsNone(connection.receive())
        self.assertCarriesOn()

    def test_a_broken_envelope_is_explained_and_ends_the_connection(self):
        cases = [
            (b"\0", "not valid JSON"),
            (b"hello\0", "not valid JSON"),
            (b'{"method":\0', "not valid JSON"),
            (b'{"method":"a.B"} {}\0', "not valid JSON"),
            (b'{"method":"\xff\xfe"}\0', "not valid JSON"),
            (b'{"method":"a.B\\u0000"}\0', "not valid JSON"),
            (b'{"method":"a.B","method":"a.C"}\0', "duplicate"),
            (b"[]\0", "not a JSON object"),
            (b"7\0", "not a JSON object"),
            (b"{}\0", 'no "method"'),
            (message(7), '"method" must be a string'),
            (message(GET_INFO, parameters=[]), '"parameters" must be an object'),
            (message(GET_INFO, more="yes"), '"more" must be true or false'),
            (message(GET_INFO, more=True, oneway=True), "only one of"),
            (message(GET_INFO, params={}), 'unknown key "params"'),
        ]
        for data, cause in cases:
            with self.subTest(data):
                connection = self.send(message(GET_INFO) + data + message(GET_INFO))
                self.assertNotIn("error", connection.receive())
                self.assertClosedWith(connection, "InvalidMessage", cause)

    def test_a_call_cut_off_by_a_half_close(self):
        connection = self.send(message(GET_INFO)[:20])
        connection.socket.shutdown(socket.SHUT_WR)
        self.assertClosedWith(connection, "InvalidMessage", "not valid JSON")

    def test_an_oversized_message(self):
        for data in (message(GET_INFO)[:-1].ljust(MAX_MESSAGE_BYTES + 1) + b"\0", b"x" * (8 << 20)):
            self.assertClosedWith(self.send(data), "LimitExceeded", str(MAX_MESSAGE_BYTES))

    def test_a_deep_message(self):
        def nested(depth):
            arrays = depth - 2
            return b'{"method":"%s","parameters":{"interface":%s%s}}\0' % (
                DESCRIBE.encode(), b"[" * arrays, b"]" * arrays)

        self.assertEqual(self.send(nested(MAX_DEPTH)).receive()["parameters"]["parameter"], "interface")
        for depth in (MAX_DEPTH + 1, 100_000):
            self.assertClosedWith(self.send(nested(depth)), "LimitExceeded", f"{MAX_DEPTH} deep")

    def test_unknown_names_get_the_nearest(self):
        cases = [
            ("org.varlink.service.GetInof", "MethodNotFound", {"method": "org.varlink.service.GetInof"}, GET_INFO),
            ("GetInfo", "MethodNotFound", {"method": "GetInfo"}, GET_INFO),
            ("", "MethodNotFound", {"method": ""}, "lists the methods"),
            ("org.varlink.servise.GetInfo", "InterfaceNotFound", {"interface": "org.varlink.servise"},
             "did you mean org.varlink.service?"),
            ("\u00e9" * 9000 + ".X", "InterfaceNotFound", {}, "lists the interfaces"),
        ]
        for method, error, fields, remedy in cases:
            with self.subTest(method[:40]):
                self.bystander.socket.sendall(message(method))
                reply = self.bystander.receive()
                self.assertEqual(reply["error"], f"org.varlink.service.{error}")
                self.assertLessEqual(fields.items(), reply["parameters"].items())
                self.assertIn(remedy, reply["parameters"]["remedy"])

    def test_wrong_parameters_are_named(self):
        cases = [
            ({}, "interface", "is required"),
            ({"interface": 7}, "interface", "must be a string, not 7"),
            ({"interface": 2**70}, "interface", "must be a string"),
            ({"interface": "x" * 256}, "interface", "at most 255 bytes"),
            ({"interfcae": "x"}, "interfcae", 'did you mean "interface"?'),
            ({"colour": "x"}, "colour", "the known ones are interface"),
        ]
        for parameters, name, cause in cases:
            with self.subTest(cause):
                with self.assertRefused("org.varlink.service.InvalidParameter") as caught:
                    self.bystander.call(DESCRIBE, **parameters)
                self.assertEqual(caught.exception.parameters["parameter"], name)
                self.assertIn(cause, caught.exception.parameters["cause"])

    def test_upgrade_is_refused(self):
        self.bystander.send(GET_INFO, upgrade=True)
        self.assertEqual(self.bystander.receive()["parameters"]["parameter"], "upgrade")

    def test_damaged_calls_each_get_one_reply(self):
        generator = random.Random(1)
        for _ in range(500):
            data = bytearray(message(DESCRIBE, parameters={"interface": "org.varlink.service"})[:-1])
            for _ in range(generator.randint(1, 3)):
                start = generator.randrange(len(data))
                data[start:start + generator.randint(0, 4)] = [generator.choice(b'{}[]",:\\0e-. \xc3\xff')]
            with self.send(data + b"\0") as connection:
                connection.socket.shutdown(socket.SHUT_WR)
                self.assertEqual(len(list(iter(connection.receive, None))), 1, data)


class RudeClients(ProtocolCase):
    def test_silent_and_stalled_clients_hold_up_nobody(self):
        for _ in range(100):
            self.connect()
        stalled = [self.send(message(GET_INFO)[:10]) for _ in range(100)]
        self.assertCarriesOn()
        for connection in stalled:
            connection.socket.sendall(message(GET_INFO)[10:])
            self.assertNotIn("error", connection.receive())

    def test_a_client_that_does_not_read_is_paused_and_loses_nothing(self):
        call = message(GET_INFO)
        connection = self.connect()
        sent = 0
        while select.select([], [connection.socket], [], 0.5)[1]:
            connection.socket.sendall(100 * call)
            sent += 100
            self.assertLess(sent, 200_000, "the daemon queues without limit")
        self.assertCarriesOn()
        connection.socket.shutdown(socket.SHUT_WR)
        self.assertEqual(sum(1 for _ in iter(connection.receive, None)), sent)

    def test_a_flood_holds_up_nobody(self):
        calls = 2000 * message(GET_INFO, oneway=True)
        connection = self.send(calls)
        done = threading.Event()

        def flood():
            while not done.is_set():
                connection.socket.sendall(calls)

        flooder = threading.Thread(target=flood)
        flooder.start()
        self.addCleanup(flooder.join)
        self.addCleanup(done.set)
        for _ in range(50):
            self.assertCarriesOn()
        self.assertTrue(flooder.is_alive())

    def test_vanished_clients_leave_no_descriptor(self):
        before = len(self.daemon.descriptors())
        call = message(GET_INFO)
        for data in 20 * [b"", call[:10], call, 2000 * call, b"broken\0", b" " * (MAX_MESSAGE_BYTES + 1)]:
            self.send(data).close()
        self.assertCarriesOn()
        wait_until(lambda: len(self.daemon.descriptors()) <= before, "the descriptors to be closed")

    def test_a_refused_client_that_stays_is_dropped(self):
        before = len(self.daemon.descriptors())
        self.assertIn("error", self.send(b"broken\0").receive())
        wait_until(lambda: len(self.daemon.descriptors()) <= before, "the connection to be dropped")

    def test_passed_descriptors_are_not_kept(self):
        reader, writer = os.pipe()
        self.addCleanup(os.close, reader)
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [writer]))
        self.bystander.socket.sendmsg([message(GET_INFO)], [rights])
        os.close(writer)
        self.assertNotIn("error", self.bystander.receive())
        self.assertTrue(select.select([reader], [], [], 30)[0], "the pipe's other end is still open")

    def test_one_user_cannot_take_every_connection(self):
        self.need_descriptors(16384)
        held = [self.connect(ALICE) for _ in range(1024)]
        self.assertServed(held[-1])
        refusal = self.connect(ALICE).receive()
        self.assertEqual(refusal["error"], "io.perfmond.profiler.LimitExceeded")
        self.assertIn("1024 connections", refusal["parameters"]["cause"])
        self.assertServed(self.connect(BOB))

    def need_descriptors(self, count):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if hard < count:
            self.skipTest(f"needs a hard RLIMIT_NOFILE of {count}")
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        self.addCleanup(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
