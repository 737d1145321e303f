"""500 connections and 32 sessions, among clients that stall, flood or are killed, against the same daemon idle."""

import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

from harness import ALICE, BOB, wait_until
from harness.process import thread_status
from measuring import Row

SECONDS = float(os.environ.get("PERFMOND_LOAD_SECONDS", 300))
CONNECTIONS = 500
SESSIONS = 32
RUDE_USERS = range(BOB, BOB + 4)
IDLE_SECONDS = 5
PAUSE_SECONDS = 0.002
TARGET = 10
MEMORY_SLACK_KIB = 8 << 10
# Workers and open files are kept for half a minute.
SETTLING_SECONDS = 75


def p99_us(connection, seconds):
    """Of GetInfo, one call at a time with a pause between. A call that gets no answer raises."""
    times, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(PAUSE_SECONDS)
        start_ns = time.perf_counter_ns()
        connection.call("org.varlink.service.GetInfo")
        times.append((time.perf_counter_ns() - start_ns) / 1e3)
    return sorted(times)[len(times) * 99 // 100], max(times)


def memory_kib(daemon):
    return int(thread_status(daemon.pid)[daemon.pid]["RssAnon"].split()[0])


def kill_clients(case, done, killed):
    """Each is killed at some moment of its start or its recording."""
    moments, uid = random.Random(1), RUDE_USERS[-1] + 1
    case.start_workload("alpha", uid=uid)
    while not done.is_set():
        client = case.start_client(*moments.choice([("record", "-a", "-o", "killed.perfmon"), ("stat", "-u", uid)]),
                                   uid=uid)
        done.wait(moments.uniform(0, 1))
        client.kill()
        killed.append(client.popen.returncode == -signal.SIGKILL)


def settle(daemon, descriptors, memory):
    end = time.monotonic() + SETTLING_SECONDS
    while time.monotonic() < end and (len(daemon.descriptors()) > descriptors or memory_kib(daemon) > memory):
        time.sleep(0.5)


def measure(case):
    daemon = case.start_daemon()
    own = case.start_workload("alpha", uid=ALICE)
    for uid in RUDE_USERS:
        case.start_workload("sleepers", uid=uid)
    probe = case.connect(ALICE)
    idle_us, _ = p99_us(probe, IDLE_SECONDS)

    # What the first use sets up for good is part of the beginning.
    with case.connect() as first:
        first.call("io.perfmond.sources.ListEvents")
        session = first.call("CreateSession", target={"all": True}, buffer={"sizeBytes": 4096})["session"]
        first.call("OpenBuffer", session=session, cpu=0)
    watcher = case.connect()
    wait_until(lambda: not watcher.call("ListSessions")["sessions"], "the first session to go")
    descriptors, memory = len(daemon.descriptors()), memory_kib(daemon)

    path = case.new_path(".perfmon")
    polite = case.start_client("record", "-p", own.pid, "-o", path, uid=ALICE)
    rude = case.start(sys.executable, "-B", Path(__file__).with_name("rude_clients.py"), daemon.socket,
                      CONNECTIONS - 2, SESSIONS - 1, *RUDE_USERS)
    connections = rude.read_json()["connections"] + 2
    # Snapshots, whose clock is faster, come and go.
    sessions = sum(row["periodNs"] > 10**6 for row in watcher.call("ListSessions")["sessions"])
    done, killed = threading.Event(), []
    killer = threading.Thread(target=kill_clients, args=(case, done, killed))
    killer.start()
    try:
        loaded_us, longest_us = p99_us(probe, SECONDS)
    finally:
        done.set()
        killer.join()

    polite.send_signal(signal.SIGINT)
    case.assertEqual(polite.wait(), 0, polite.log)
    [flood] = rude.finish()
    report = case.load(path).report
    lost = report["quality"]["lost"] + len(report["quality"]["missing"])
    settle(daemon, descriptors, memory + MEMORY_SLACK_KIB)
    descriptors_after, memory_after = len(daemon.descriptors()), memory_kib(daemon)
    return [
        Row("connections, sessions", f"{connections}, {sessions}", "", "", f">= {CONNECTIONS}, {SESSIONS}",
            connections >= CONNECTIONS and sessions >= SESSIONS),
        Row("replies to floods, clients killed", f"{flood['replies']}, {sum(killed)}", "", "", "some",
            flood["replies"] > 0 and any(killed)),
        Row("p99 of a call (longest) / idle", f"{loaded_us:.0f} us ({longest_us / 1e3:.0f} ms)", f"{idle_us:.0f} us",
            f"{loaded_us / idle_us:.1f}", f"< {TARGET}", loaded_us < TARGET * idle_us),
        Row(f"lost or missing in {report['durationSeconds']:.0f} s of recording", str(lost), "", "", "0",
            lost == 0 and report["durationSeconds"] >= SECONDS),
        Row("descriptors after / before", str(descriptors_after), str(descriptors), "", "no more",
            descriptors_after <= descriptors),
        Row("anonymous memory after / before", f"{memory_after} KiB", f"{memory} KiB", "",
            f"<= +{MEMORY_SLACK_KIB} KiB", memory_after <= memory + MEMORY_SLACK_KIB),
    ]
