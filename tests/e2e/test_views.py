"""Filters, functions, trees and diff, on recordings with known answers."""

import json
from xml.etree import ElementTree

from test_recording import BLOCKED, FIXTURE, MS, RUNNING, UNSAMPLED, RecordingCase, body, frame, header

KINDS = ("wall", "cpu", "event")


class ViewCase(RecordingCase):
    def json(self, *arguments):
        return json.loads(self.client(*arguments, "--json").stdout)

    def busy(self, counts, kind="cpu", seconds=1, functions=("a", "b", "c")):
        """10 ms for each sample. The stacks are main;a, main;b and main;a;c;a."""
        chunk = body(["t"], functions, samples=[(0, at) for at, count in enumerate(counts) for _ in range(count)])
        chunk["stacks"] = {"parent": [-1, 0, 0, 1, 3], "frame": [0, 1, 2, 3, 1]}
        chunk["samples"]["stack"] = [4 if stack == 3 else stack for stack in chunk["samples"]["stack"]]
        return self.write(frame(header(kind=kind)) + frame(chunk | {"elapsedNs": seconds * 1000 * MS}))


class Filters(ViewCase):
    def test_report_and_export_agree_with_the_known_answer(self):
        """`one` runs in a for 300 ms and in b for 100, then blocks in c. `two` is blocked in a."""
        chunk = body(["one", "two"], samples=[(0, 0)] * 30 + [(0, 1)] * 10,
                     spans=[(0, 0, RUNNING, UNSAMPLED), (0, 400, BLOCKED, 2), (1, 0, BLOCKED, 0)],
                     times=[(0, 0, 0, 0), (0, 1000, 400, 0), (1, 0, 0, 0)])
        chunk["samples"]["timeNs"] = [(5 + 10 * at) * MS for at in range(40)]
        path = self.write(frame(header()) + frame(chunk))
        for options, expected in (
                ("-t two", {"two;a": 1000}), ("-t 10,12 --state blocked", {"one;c": 600}),
                ("-p a* --function a", {"one;a": 300, "two;a": 1000}), ("-p 11", {}),
                ("--function b --function c", {"one;b": 100, "one;c": 600}),
                ("--from 200ms --to 0.5", {"one;a": 100, "one;b": 100, "one;c": 100, "two;a": 300}),
                ("--from 5s", {})):
            with self.subTest(options):
                result = self.client("export", path, "--format", "folded", *options.split())
                rows = (line[len("app;"):].replace("main;", "").split() for line in result.stdout.splitlines())
                self.assertEqual({stack: int(weight) / 1000 for stack, weight in rows}, expected)
                self.assertEqual("nothing matches" in result.stderr, not expected)
                threads = self.json("report", path, *options.split())["threads"]
                self.assertAlmostEqual(sum(sum(row["seconds"].values()) for row in threads), sum(expected.values()) / 1000)

    def test_perf_data_is_written_and_read_through_them(self):
        path = self.new_path(".data")
        self.client("export", self.busy((5, 3, 2)), "--format", "perf-data", "--function", "b", "-o", path)
        self.assertAlmostEqual(self.json("report", path, "--functions")["total"], 0.03)

    def test_wrong_calls(self):
        for options in ("--state asleep", "--from x", "--to 0", "--from 2 --to 1", "-n 0", "--sort x",
                        "--tree --functions", "-t x " * 33):
            self.client("report", FIXTURE, *options.split(), status=2)


class Functions(ViewCase):
    def test_self_and_total_with_recursion(self):
        for kind in KINDS:
            rows = self.json("report", self.busy((5, 3, 2), kind), "--functions")["functions"]
            self.assertEqual([(row["function"], row["self"], row["total"]) for row in rows],
                             [("a", 0.07, 0.07), ("b", 0.03, 0.03), ("main", 0, 0.1), ("c", 0, 0.02)])

    def test_waiting_is_not_the_kernels_own_time(self):
        rows = self.json("report", FIXTURE, "--functions", "--state", "blocked")["functions"]
        self.assertEqual([row["self"] for row in rows if row["kernel"]], [0])
        self.assertAlmostEqual(sum(row["self"] for row in rows), max(row["total"] for row in rows))

    def test_trees(self):
        path = self.busy((5, 3, 2))
        for options, expected in (
                ("--tree -n 3", [(0, "main", 0.1), (1, "a", 0.07), (1, "b", 0.03)]),
                ("--callees a", [(0, "a", 0.07), (1, "c", 0.02), (2, "a", 0.02)]),
                ("--callers c", [(0, "c", 0.02), (1, "a", 0.02), (2, "main", 0.02)])):
            rows = self.json("report", path, *options.split())["tree"]
            self.assertEqual([(row["depth"], row["function"], row["total"]) for row in rows], expected)
        self.assertIn("no function matches", self.client("report", path, "--callers", "x", status=1).stderr)

    def test_names_stay_text_and_fit(self):
        names = ("<b>\"';\n\x1b[2J" * 30, "\x9b\u202e", "]]>&")
        one, other = self.busy((5, 3, 2), functions=names), self.busy((1, 9, 2), functions=names)
        for call in (["report", one, "--functions"], ["report", one, "--tree"], ["diff", one, other]):
            self.assertRegex(self.client(*call).stdout, r"\A([ -~]{0,100}\n)+\Z")
        ElementTree.fromstring(self.client("diff", one, other, "--svg").stdout)


class Diff(ViewCase):
    def test_it_is_normalised_for_duration(self):
        for kind in KINDS:
            before, after = self.busy((50, 30, 0), kind), self.busy((100, 20, 10), kind, seconds=2)
            for options, expected in (([], {"b": -0.4, "a": 0.1}), (["--absolute"], {"a": 0.6, "b": -0.1})):
                rows = self.json("diff", before, after, *options)["functions"]
                self.assertEqual({row["function"]: row["self"]["change"] for row in rows[:2]}, expected)
            self.assertRegex(self.client("diff", before, after).stdout,
                             r"what grew\n +\+100 ms +1.00 s +1.10 s .* a\n\n.*what shrank\n +-400 ms +600 ms +200 ms .* b\n")

    def test_like_is_compared_with_like(self):
        wall, cpu = self.busy((5,), "wall"), self.busy((5,), "cpu")
        self.assertIn("measures wall time", self.client("diff", wall, cpu, status=1).stderr)
        self.assertIn("No function changed", self.client("diff", wall, cpu, "--state", "running").stdout)
        self.client("diff", wall, status=2)
