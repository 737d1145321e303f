"""The verdict that leads a report: on recordings with known answers, and on a real convoy."""

import json

from harness import TestCase, wait_until
from test_recording import BLOCKED, MS, RUNNABLE, RUNNING, UNSAMPLED, RecordingCase, body, columns, frame, header

FUNCTIONS = ("lookup", "slow_backend", "compress", "rest", "read_config", "await_work")
LOOKUP, SLOW, COMPRESS, REST, READ, AWAIT = range(6)
MUTEX, SLEEP, PIPE, CONDITION = range(4)
NO_WAIT = -1


def by_name(rows, key="name"):
    sums = {}
    for row in rows:
        name = row[key][0] if key == "stack" else row.get(key, row["tid"])
        sums[name] = round(sums.get(name, 0) + row["seconds"], 6)
    return sums


class KnownAnswers(RecordingCase):
    def convoy(self, lock="cache_lock", holder="first", **changes):
        """Two workers wait from 200 ms on. `holder` has the lock until 600, `second` until 900, then a stranger."""
        spans = [
            *((worker, 0, RUNNABLE, LOOKUP, NO_WAIT) for worker in (0, 1)),
            *((worker, 200, BLOCKED, LOOKUP, MUTEX) for worker in (0, 1)),
            (2, 0, BLOCKED, SLOW, SLEEP), (2, 600, BLOCKED, REST, SLEEP),
            (3, 0, BLOCKED, REST, SLEEP), (3, 600, RUNNING, UNSAMPLED, NO_WAIT), (3, 900, BLOCKED, REST, SLEEP),
            (4, 0, BLOCKED, READ, PIPE), (5, 0, BLOCKED, AWAIT, CONDITION), (6, 0, BLOCKED, AWAIT, CONDITION)]
        chunk = body(
            ["worker", "worker", holder, "second", "loader", "pool", "pool"], FUNCTIONS, samples=[(3, COMPRESS)] * 30,
            spans=[span[:4] for span in spans],
            times=[*((thread, 0, 0, 0) for thread in range(7)), (0, 200, 0, 200), (1, 200, 0, 200), (3, 900, 300, 0)])
        chunk["samples"]["timeNs"] = [(600 + 10 * at) * MS for at in range(30)]
        chunk["spans"]["wait"] = [span[4] for span in spans]
        chunk["waits"] = [
            {"process": 0, "kind": "mutex", "syscall": "futex", "object": lock}, {"process": 0, "kind": "sleep"},
            {"process": 0, "kind": "pipe", "syscall": "read", "object": "pipe:[7]"}, {"process": 0, "kind": "condition"}]
        chunk["owners"] = columns(
            "wait startNs thread tid", [(MUTEX, 0, 2, 12), (MUTEX, 600 * MS, 3, 13), (MUTEX, 900 * MS, -1, 99)])
        return self.write(frame(header()) + frame(chunk | changes))

    def verdict(self, path, *options):
        return json.loads(self.client("report", path, "--json", *options).stdout)["verdict"]

    def test_lost_time_goes_to_each_owner_and_its_stack(self):
        verdict = self.verdict(self.convoy())
        (lock,) = verdict["locks"]
        self.assertEqual((lock["object"], lock["seconds"], lock["unownedSeconds"]), ("cache_lock", 1.6, 0))
        self.assertEqual(by_name(lock["owners"]), {"first": 0.8, "second": 0.6, 99: 0.2})
        self.assertEqual(by_name(lock["meanwhile"], "stack"), {"slow_backend": 0.8, "compress": 0.6})
        self.assertEqual(verdict["cpuWaitSeconds"], 0.4)
        self.assertEqual({wait["kind"]: wait["seconds"] for wait in verdict["waits"]},
                         {"mutex": 1.6, "sleep": 1.7, "pipe": 1.0, "condition": 2.0})

    def test_the_text_leads_with_it(self):
        lines = self.client("report", self.convoy()).stdout.splitlines()
        self.assertEqual(lines[2:8], [
            "  1.60 s lost on mutex cache_lock",
            "         by worker x2 (80% of their time) in main > lookup",
            "     50% held by first, blocked in main > slow_backend > [sleep]",
            "     38% held by second, running in main > compress",
            "     12% held by thread 99, which is not in the recording",
            "  400 ms lost waiting for a CPU by worker x2 (20% of their time)"])
        self.assertIn("   80% blocked  main > lookup > [mutex cache_lock]", lines)
        self.assertIn("  100% blocked  main > read_config > [read pipe:[7]] (since before the recording)", lines)
        self.assertEqual([line.split()[1:3] for line in lines if line.startswith("idle:")], [["pool", "x2"]])
        self.assertLess(len(lines), 24)

    def test_filters_choose_waiters_and_keep_owners(self):
        (lock,) = self.verdict(self.convoy(), "-t", "10", "--from", "500ms", "--to", "800ms")["locks"]
        self.assertEqual(by_name(lock["meanwhile"], "stack"), {"slow_backend": 0.1, "compress": 0.2})

    def test_no_owner_is_invented(self):
        path = self.convoy(owners=None)
        (lock,) = self.verdict(path)["locks"]
        self.assertEqual((lock["owners"], lock["meanwhile"], lock["unownedSeconds"]), ([], [], 1.6))
        self.assertIn("100% with no known owner", self.client("report", path).stdout)

    def test_names_stay_text(self):
        path = self.convoy(lock="<a>\n\x1b[2J" * 40, holder="\x9b\";\n")
        for options in ([], ["--json"]):
            self.assertRegex(self.client("report", path, *options).stdout, r"\A[ -~\n]+\Z")
        self.assertLessEqual(max(map(len, self.client("report", path).stdout.splitlines())), 100)

    def test_bad_tables_are_refused(self):
        for change, message in (
                ({"waits": []}, "wait 0 is out of range"),
                ({"waits": [{"process": 1, "kind": "mutex"}]}, "process 1 is out of range"),
                ({"waits": [{"process": 0}]}, "a kind is missing"),
                ({"owners": columns("wait startNs thread tid", [(0, 0, 7, 1)])}, "thread 7 is out of range")):
            self.assertIn(message, self.client("report", self.convoy(**change), status=1).stderr)


class Convoy(TestCase):
    def check(self, holders):
        self.start_daemon()
        workload = self.start_workload("convoy", len(holders), 1200)
        wait_until(lambda: sum(
            thread["name"] in ("loader", "pool") and thread["state"] == "blocked"
            for thread in self.stacks("-p", workload.pid)["threads"]) == 4, "the idle threads to block")
        profile = self.record("-p", workload.pid, "-F", "199", "-d", "4s")
        verdict = profile.report["verdict"]
        lock = verdict["locks"][0]
        self.assertEqual((lock["kind"], lock["object"]), ("mutex", "cache_lock"))

        right = [place for place in lock["meanwhile"] if place["name"] in holders and "slow_backend" in place["stack"]]
        self.assertGreater(lock["seconds"], 2)
        self.assertGreaterEqual(lock["seconds"], 0.95 * verdict["lockSeconds"])
        self.assertGreaterEqual(sum(place["seconds"] for place in right), 0.95 * lock["seconds"], lock)
        self.assertEqual({place["name"] for place in right}, holders)
        text = self.client("report", profile.path).stdout
        self.assertRegex(text, r"% held by refresher2?, blocked in .*slow_backend > usleep")
        self.assertRegex(self.client("report", profile.path, "-t", "loader").stdout, r"read_config > .*\(since before the recording\)")
        self.assertEqual([thread["name"] for thread in profile.threads if thread["idle"]], ["pool"] * 3)

    def test_one_holder(self):
        self.check({"refresher"})

    def test_two_take_turns(self):
        self.check({"refresher", "refresher2"})
