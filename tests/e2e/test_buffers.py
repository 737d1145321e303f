"""Per-CPU buffers: from the real daemon, and through libperfmon's reader from a server that sends bad ones."""

import collections
import fcntl
import json
import mmap
import os
import re
import socket
import struct
import threading
from pathlib import Path

from harness import ALICE, BOB, BUILD, TestCase, wait_until

HEADER = struct.Struct("=8s6I6Q")
Header = collections.namedtuple(
    "Header", "magic version header_bytes cpu cpu_count flags reserved start capacity data records dropped overwritten")
RECORD = struct.Struct("=IIQII16s")
SAMPLE = struct.Struct("=QQIHH")
SEALS = fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
EXAMPLE = BUILD / "examples/example-buffers"
CPU = max(os.sched_getaffinity(0))


def decode(data):
    """The header, and the records as ReadBuffer gives them."""
    header = Header(*HEADER.unpack_from(data))
    records, offset = [], header.header_bytes
    while offset < len(data):
        size, kind, time, pid, tid, name = RECORD.unpack_from(data, offset)
        record = {"type": [None, "sample", "threadStart", "threadExit"][kind], "timeNs": time, "pid": pid, "tid": tid,
                  "threadName": name.rstrip(b"\0").decode()}
        if kind == 1:
            weight, address, cpu, event, count = SAMPLE.unpack_from(data, offset + RECORD.size)
            values = struct.unpack_from(f"={count}Q", data, offset + RECORD.size + SAMPLE.size)
            record["sample"] = {"cpu": cpu, "event": event, "weight": weight, "userAddress": hex(address),
                                "values": [str(value) for value in values]}
        records.append(record)
        offset += size
    return header, records


class Buffers(TestCase):
    def setUp(self):
        super().setUp()
        self.start_daemon()
        self.connection = self.connect()

    def spinner(self, uid=None):
        process = self.start("taskset", "-c", CPU, "sh", "-c", "echo; while :; do :; done", uid=uid)
        process.read_line()
        return process

    def begin(self, target, size, when_full="stop", **settings):
        self.session = self.connection.call("CreateSession", target=target, kind="cpu", **({"frequency": 4000} | settings),
                                            buffer={"sizeBytes": size, "whenFull": when_full})["session"]
        self.call("StartSession")

    def call(self, method, **parameters):
        return self.connection.call(method, session=self.session, **parameters)

    def state(self):
        return self.call("ReadBuffer", cpu=CPU, **{"from": 1 << 62})["buffer"]

    def records(self, cpu=CPU):
        records, position = [], 0
        while (page := self.call("ReadBuffer", cpu=cpu, **{"from": position}))["records"]:
            records += page["records"]
            position = page["next"]
        return records

    def descriptor(self):
        self.connection.send("OpenBuffer", {"session": self.session, "cpu": CPU})
        text, fds, _, _ = socket.recv_fds(self.connection.socket, 4096, 4)
        self.assertNotIn("error", json.loads(text[:-1]))
        self.assertEqual((json.loads(text[:-1])["parameters"]["descriptor"], len(fds)), (0, 1))
        return self.enterContext(open(fds[0], "rb"))

    def recorded_times(self):
        """Of the stream's samples on the CPU. The stream ends, and the buffers must outlive it."""
        chunks = [reply["chunk"] for reply in self.connection.stream("StreamSession", session=self.session)]
        return [time for chunk in chunks if "samples" in chunk
                for time, cpu in zip(chunk["samples"]["timeNs"], chunk["samples"]["cpu"]) if cpu == CPU]

    def test_the_descriptor_the_json_and_the_recording_agree(self):
        spinner = self.spinner()
        self.begin({"pids": [spinner.pid]}, 16 << 20)
        self.assertFalse(wait_until(lambda: (s := self.state())["records"] > 1100 and s, "two pages")["final"])
        self.call("StopSession")
        times = self.recorded_times()

        header, records = decode(self.descriptor().read())
        self.assertEqual(records, self.records())
        self.assertEqual([record["timeNs"] for record in records], times)
        self.assertEqual((header.magic, header.version, header.flags, header.records), (b"PERFMBUF", 1, 8, len(times)))
        self.assertEqual({(r["pid"], r["tid"], r["threadName"], r["sample"]["cpu"]) for r in records},
                         {(spinner.pid, spinner.pid, "sh", CPU)})
        maps = Path(f"/proc/{spinner.pid}/maps").read_text()
        code = [range(int(a, 16), int(b, 16)) for a, b in re.findall(r"(?m)^(\w+)-(\w+) ..x", maps)]
        for record in records:
            self.assertTrue(any(int(record["sample"]["userAddress"], 16) in part for part in code), record)

    def fill(self, when_full, cost):
        self.begin({"pids": [self.spinner().pid]}, 4096, when_full)
        wait_until(lambda: self.state()[cost] > 100, "the buffer to fill")
        self.call("StopSession")
        times, state = self.recorded_times(), self.state()
        self.assertEqual((state["records"], state[cost], state["final"]), (64, len(times) - 64, True))
        self.assertEqual(decode(self.descriptor().read())[1], self.records())
        return times, [record["timeNs"] for record in self.records()], (state["filled"], state["overwrote"])

    def test_a_full_buffer_keeps_the_oldest(self):
        times, kept, verdict = self.fill("stop", "dropped")
        self.assertEqual((kept, verdict), (times[:64], (True, False)))

    def test_an_overwriting_buffer_keeps_the_newest(self):
        times, kept, verdict = self.fill("overwrite", "overwritten")
        self.assertEqual((kept, verdict), (times[-64:], (False, True)))

    def test_it_holds_starts_and_exits(self):
        shell = self.start("taskset", "-c", CPU, "sh", "-c", "echo; read x; (:) & echo $!; wait; read x")
        shell.read_line()
        self.begin({"pids": [shell.pid]}, 1 << 20, frequency=1)
        child = shell.step()
        wait_until(lambda: [r["type"] for r in self.records() if r["pid"] == child and "sample" not in r]
                   == ["threadStart", "threadExit"], "the child's start and exit")

    def test_a_sample_names_its_event_and_holds_its_groups_values(self):
        pages, calls = 400, 400
        workload = self.start_workload("causes", pages, calls)
        os.sched_setaffinity(workload.pid, {CPU})
        self.session = self.connection.call(
            "CreateSession", target={"pids": [workload.pid]}, periodCount=1, buffer={"sizeBytes": 1 << 20},
            events="minor-faults,{syscalls:sys_enter_getppid,page-faults}")["session"]
        self.call("StartSession")
        workload.finish()
        self.recorded_times()

        records = decode(self.descriptor().read())[1]
        self.assertEqual(records, self.records())
        alone, grouped = ([r["sample"]["values"] for r in records if "sample" in r and r["sample"]["event"] == event]
                          for event in (0, 1))
        self.assertEqual(({len(values) for values in alone}, len(grouped)), ({0}, 2 * calls))
        self.assertGreaterEqual(len(alone), 2 * pages)
        self.assertTrue(0.98 * 2 * pages <= sum(int(faults) for faults, in grouped) <= len(alone), grouped)

    def test_a_user_gets_only_their_own_records(self):
        own, other = self.spinner(ALICE), self.spinner(BOB)
        self.begin({"all": True}, 1 << 20)
        roots = (self.connection, self.session)
        self.connection = self.connect(ALICE)
        self.begin({"all": True}, 1 << 20)
        wait_until(lambda: self.state()["records"] > 300, "samples")
        self.call("StopSession")

        records = [record for cpu in range(self.state()["cpuCount"]) for record in self.records(cpu)]
        self.assertEqual({record["pid"] for record in records}, {own.pid})
        self.assertLess(max(int(record["sample"]["userAddress"], 16) for record in records), 1 << 63)
        for method in ("ReadBuffer", "OpenBuffer"):
            with self.assertRefused("NoSuchSession"):
                self.daemon.call(method, uid=BOB, session=self.session, cpu=CPU)
        self.connection, self.session = roots
        wait_until(lambda: other.pid in {record["pid"] for record in self.records()}, "root to see the other")

    def test_descriptors_are_sealed_and_bounded(self):
        self.begin({"pids": [self.spinner().pid]}, 4096)
        files = [self.descriptor() for _ in range(16)]
        self.assertEqual(fcntl.fcntl(files[0], fcntl.F_GET_SEALS) & SEALS, SEALS)
        self.assertEqual(fcntl.fcntl(files[0], fcntl.F_GETFL) & os.O_ACCMODE, os.O_RDONLY)

        with mmap.mmap(files[0].fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ):
            files[0].close()
            with self.assertRefused("LimitExceeded"):
                self.call("OpenBuffer", cpu=CPU)
        self.descriptor()

    def test_sizes_have_limits_and_closing_refunds(self):
        alice = self.connect(ALICE)

        def create(size):
            return alice.call("CreateSession", target={"all": True}, buffer={"sizeBytes": size})["session"]

        for size in (4095, (16 << 20) + 1):
            with self.assertRefused("InvalidParameter"):
                create(size)
        size = min(16 << 20, (256 << 20) // os.sysconf("SC_NPROCESSORS_CONF"))
        sessions = [create(size) for _ in range((256 << 20) // (size * os.sysconf("SC_NPROCESSORS_CONF")))]
        with self.assertRefused("LimitExceeded"):
            create(size)
        alice.call("CloseSession", session=sessions[0])
        with self.assertRefused("InvalidParameter"):
            alice.call("ReadBuffer", session=create(size), cpu=1 << 20)
        with self.assertRefused("WrongState"):
            alice.call("ReadBuffer", session=alice.call("CreateSession", target={"all": True})["session"], cpu=0)

    def test_the_example_reads_every_cpu(self):
        spinner = self.spinner()
        for mode, words in (("stop", "then filled and dropped"), ("overwrite", "after overwriting")):
            text = self.run_program(EXAMPLE, spinner.pid, mode, env={"PERFMON_SOCKET": self.daemon.socket}).stdout
            self.assertEqual(len(text.splitlines()), os.sysconf("SC_NPROCESSORS_CONF"))
            self.assertRegex(text, rf"CPU {CPU}: 64 samples, {words} \d+; newest: thread {spinner.pid} at 0x")


def sample(size=64, kind=1, name=b"x", values=0):
    return RECORD.pack(size, kind, 1, 7, 7, name) + SAMPLE.pack(1, 0x1000, 0, 0, values)


def image(body=sample(), **changes):
    header = Header(b"PERFMBUF", 1, HEADER.size, 0, 1, 0, 0, 0, 4096, len(body), 1, 0, 0)
    return HEADER.pack(*header._replace(**changes)) + body


class Reader(TestCase):
    def read(self, images, seals=SEALS, status=1):
        """Runs the example against a server that gives these buffers, None as no descriptor, and then hangs up."""
        listener = self.enterContext(socket.socket(socket.AF_UNIX))
        path = self.new_path(".sock")
        listener.bind(str(path))
        listener.listen()
        self.mapped_at_calls = []

        def give(connection, data):
            pid = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
            self.mapped_at_calls.append(Path(f"/proc/{pid}/maps").read_text().count("memfd:mock"))
            with open(os.memfd_create("mock", os.MFD_ALLOW_SEALING), "wb", buffering=0) as file:
                file.write(data or b"")
                fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
                socket.send_fds(connection, [b'{"parameters":{"descriptor":0}}\0'], [] if data is None else [file.fileno()])

        def serve(connection):
            with connection:
                while call := connection.recv(4096):
                    if b"OpenBuffer" not in call:
                        connection.sendall(b'{"parameters":{"session":1,"chunk":{}}}\0')
                    elif images:
                        give(connection, images.pop(0))
                    else:
                        return

        def accept():
            # The session's, the reader's, and the one that closes the session.
            for _ in range(3):
                threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return self.run_program(EXAMPLE, 1, env={"PERFMON_SOCKET": path}, status=status)

    def test_it_unmaps_each_before_the_next_and_steps_over_what_is_new(self):
        longer_header = image(bytes(8) + sample(), cpu=1, cpu_count=2, header_bytes=HEADER.size + 8, data=64)
        result = self.read([image(sample(kind=99) + sample(), records=2, cpu_count=2), longer_header], status=0)
        self.assertRegex(result.stdout, r"^CPU 0: 1 samples; newest: thread 7 at 0x1000.*\nCPU 1: 1 samples")
        self.assertEqual(self.mapped_at_calls, [0, 0])

    def test_it_says_what_is_malformed(self):
        for data, words in (
                (None, "without its descriptor"), (b"PERFMBUF", "shorter than a header"),
                (image(magic=b"PERFILE2"), "does not start with"), (image(version=2), "version"),
                (image(header_bytes=8), "sizes in its header"), (image(header_bytes=1 << 31), "sizes in its header"),
                (image()[:-8], "sizes in its header"), (image(cpu=1, cpu_count=2), "wrong CPU"),
                (image(cpu_count=0), "wrong CPU"), (image(records=2), "miscounts"),
                (image(sample(size=0)), "impossible size"), (image(sample(size=60)), "impossible size"),
                (image(sample(size=72)), "impossible size"), (image(sample() + bytes(2)), "impossible size"),
                (image(sample(size=40)[:40]), "too short"), (image(sample(values=1)), "too short"),
                (image(sample(name=b"x" * 16)), "no end")):
            with self.subTest(words):
                self.assertRegex(self.read([data]).stderr, f"MalformedBuffer: the buffer of CPU 0 .*{words}")

    def test_it_insists_on_each_seal(self):
        for seal in (fcntl.F_SEAL_WRITE, fcntl.F_SEAL_SHRINK, fcntl.F_SEAL_GROW):
            self.assertIn("not sealed", self.read([image()], seals=SEALS & ~seal).stderr)

    def test_it_says_when_the_daemon_has_gone(self):
        result = self.read([image(cpu_count=2)])
        self.assertIn("CPU 0: 1 samples", result.stdout)
        self.assertRegex(result.stderr, "Disconnected: the daemon at .* closed the connection")
