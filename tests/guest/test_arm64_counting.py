"""Counting on the emulated PMU, against a loop of known length."""

import json

from harness import ALICE
from rig.case import GuestCase
from rig.machine import CPU_1, Machine

COUNTERS = 7
# The program's start and exit take well under 0.1% more.
LOOP = 200_000_000


def instructions(count):
    return ",".join(f"armv8_pmuv3/event=0x8,name=copy{index}/u" for index in range(count))


class Counting(GuestCase):
    def stat(self, *arguments, **options):
        return json.loads(self.client("stat", "--json", *arguments, **options).stdout)["counters"]


class OneCpu(Counting):
    machine = Machine(cpus=1)

    def setUp(self):
        super().setUp()
        self.start_daemon()

    def assertCountsTheLoop(self, events, **options):
        counters = self.stat("-e", events, "--", "known_loop", LOOP, **options)
        for row in counters:
            self.assertAlmostEqual(row["value"], LOOP, delta=0.001 * LOOP, msg=row)
            self.assertEqual(row["runningSeconds"], row["enabledSeconds"], row)
        return counters

    def test_instructions_by_every_kind_of_name(self):
        names = ["instructions:u", "r8:u", "armv8_pmuv3/inst_retired/u", "arm_n1::INST_RETIRED:u", "Inst_Retired:u"]
        self.assertEqual(len(self.assertCountsTheLoop(",".join(names))), len(names))

    def test_ordinary_user_counts_through_the_daemon(self):
        self.assertEqual(len(self.assertCountsTheLoop("instructions:u", uid=ALICE)), 1)

    def test_libpfm4_knows_the_core(self):
        sources = json.loads(self.client("sources", "--json").stdout)["sources"]
        [core] = [row for row in sources if row["kind"] == "core"]
        self.assertEqual((core["name"], core["layout"]["counters"]), ("armv8_pmuv3", COUNTERS - 1))
        self.assertIn("N1", core["model"])
        self.assertIn("INST_RETIRED", self.client("events", "retired").stdout)

    def test_multiplexed_counts_are_scaled(self):
        counters = self.stat("-e", instructions(12), "--", "known_loop", LOOP)
        self.assertEqual(len(counters), 12)
        for row in counters:
            # The seventh counter takes only cycles.
            self.assertAlmostEqual(row["runningSeconds"] / row["enabledSeconds"], 0.5, delta=0.05, msg=row)
            self.assertAlmostEqual(row["value"], LOOP, delta=0.03 * LOOP, msg=row)

    def test_group_fits_the_counters_or_is_refused_by_name(self):
        group = f"{{cycles,{instructions(COUNTERS)}}}"
        self.assertIn("too few counters", self.client("stat", "-e", group, "--", "known_loop", status=1).stderr)
        request = json.dumps({"target": {"all": True}, "events": group, "durationSeconds": 0.1})
        refusal = self.client("call", "io.perfmond.counters.Count", request, status=1)
        self.assertIn("io.perfmond.sources.GroupTooLarge", refusal.stdout + refusal.stderr)

        counters = self.stat("-e", f"{{cycles,{instructions(COUNTERS - 1)}}}", "--", "known_loop", LOOP)
        self.assertEqual(len(counters), COUNTERS)
        for row in counters[1:]:
            self.assertAlmostEqual(row["value"], LOOP, delta=0.001 * LOOP, msg=row)


class Hotplug(Counting):
    LOOP = 50_000_000
    WORK = f"echo 0 >{CPU_1}; echo 1 >{CPU_1}; sleep 0.5; taskset -c 1 known_loop {LOOP}"

    def assertFollows(self, count):
        self.start_daemon()
        for name, at_start in ("offline at the start", 0), ("offline and back", 1):
            with self.subTest(name):
                self.shell(f"echo {at_start} >{CPU_1}")
                [row] = count()
                # Some of what the other CPU runs meanwhile is counted too.
                self.assertTrue(self.LOOP < row["value"] < 1.5 * self.LOOP, row)

    def count_machine(self):
        client = self.start_client("stat", "--json", "-a", "-e", "instructions:u")
        self.shell(f"until ls -l /proc/{self.daemon.pid}/fd | grep -q perf_event; do sleep 0.05; done; sleep 0.3")
        self.shell(self.WORK)
        client.send_signal("INT")
        self.assertEqual(client.wait(), 0, client.log)
        return json.loads(client.output[0])["counters"]

    def test_command(self):
        self.assertFollows(lambda: self.stat("-e", "instructions:u", "--", "sh", "-ec", self.WORK))

    def test_machine(self):
        self.assertFollows(self.count_machine)
