"""Raw SPE files through report and export: against real fragments, perf's dump, and planted answers."""

import json
import random
import re

from harness import SOURCE, TestCase
from harness.spe_packets import (AMPERE_ONE, BRANCH, END, MEMORY, NEOVERSE_N1, packet, random_record, record,
                                 write_perf_data)

FRAGMENTS = SOURCE.parent / "shared/data/spe"
ADDRESSES = {"PC": "pc", "TGT": "target", "VA": "virtualAddress", "PA": "physicalAddress", "PBT": "previousTarget"}
COUNTERS = {"TOT": "totalLatency", "ISSUE": "issueLatency", "XLAT": "translationLatency"}
OPERATIONS = {"LD": "load", "ST": "store", "B": "branch", "OTHER": "other", "SVE-OTHER": "other"}
# Our names and perf's, of what every version of it knows.
EVENTS = {"exception": "EXCEPTION-GEN", "retired": "RETIRED", "l1d-access": "L1D-ACCESS", "l1d-refill": "L1D-REFILL",
          "tlb-access": "TLB-ACCESS", "tlb-walk": "TLB-REFILL", "not-taken": "NOT-TAKEN", "mispredicted": "MISPRED",
          "llc-access": "LLC-ACCESS", "llc-miss": "LLC-REFILL", "remote-access": "REMOTE-ACCESS",
          "misaligned": "ALIGNMENT", "partial-predicate": "SVE-PARTIAL-PRED", "empty-predicate": "SVE-EMPTY-PRED"}
DETAILS = {"general": "GP-REG", "simd": "SIMD-FP", "atomic": "AT", "exclusive": "EXCL", "acquire-release": "AR",
           "predicated": "PRED", "gather-scatter": "SG", "floating-point": "FP", "indirect": "IND",
           "conditional": "COND", "unspecified": "UNSPEC-REG", "system-register": "NV-SYSREG"}
LOAD, STORE = (MEMORY, 0), (MEMORY, 1)


def parse_dump(text):
    """The whole records of `perf report -D`, in the form of comparable()."""
    records, fields = [], {}
    for name, rest in re.findall(r"^\.  [0-9a-f]{8}:  (?:[0-9a-f]{2} )+ *([A-Z][-A-Z]*)(.*)$", text, re.MULTILINE):
        words = rest.replace("COND-SELECT", "COND").split()
        if name in ADDRESSES:
            address = int(words[0], 16) % (1 << 56)
            fields[ADDRESSES[name]] = hex(address | (0xFF << 56 if address >> 55 and name != "PA" else 0))
            if name == "PC":
                fields["el"] = int(words[1][2])
        elif name == "LAT" and words[-1] in COUNTERS:
            fields[COUNTERS[words[-1]]] = int(words[0])
        elif name in OPERATIONS:
            fields["operation"] = OPERATIONS[name]
            fields["operationDetails"] = set(words) & set(DETAILS.values()) | set(re.findall(r"EVLEN (\d+)", rest))
        elif name == "EV":
            fields["events"] = set(words) & set(EVENTS.values())
        elif name in ("CONTEXT", "DATA-SOURCE"):
            fields["context" if name == "CONTEXT" else "dataSource"] = int(words[0], 0)
        elif name in ("TS", "END"):
            records.append(fields | ({"timestamp": words[0]} if words else {}))
            fields = {}
    return records


def comparable(ours):
    fields = {name: value for name, value in ours.items() if name != "operationSubclass"}
    if "events" in ours:
        fields["events"] = {EVENTS[name] for name in ours["events"] if name in EVENTS}
    if "operation" in ours:
        details = ours["operationDetails"]
        fields["operationDetails"] = ({DETAILS[word] for word in details.split() if word in DETAILS}
                                      | set(re.findall(r"vl(\d+)", details)))
    return fields


class RawFiles(TestCase):
    def write(self, *pieces):
        path = self.new_path(".spe")
        path.write_bytes(b"".join(pieces))
        return path

    def records(self, path):
        return [json.loads(line) for line in self.client("export", path, "-f", "spe-records").stdout.splitlines()]

    def report(self, path, midr=NEOVERSE_N1):
        return json.loads(self.client("report", path, "--json", "--midr", hex(midr)).stdout)

    def test_real_fragments(self):
        if not FRAGMENTS.is_dir():
            self.skipTest(f"{FRAGMENTS} is absent")
        paths = sorted(FRAGMENTS.glob("*.spe"))
        self.assertTrue(paths)
        for path in paths:
            expected = parse_dump(path.with_suffix(".txt").read_text())
            self.assertTrue(expected, path)
            self.assertEqual(list(map(comparable, self.records(path))), expected, path)

    def test_random_streams_agree_with_perf(self):
        self.need_programs("perf")
        generator = random.Random(1)
        stream = b"".join(random_record(generator) for _ in range(4000))
        write_perf_data(self.folder / "perf.data", [stream + bytes(-len(stream) % 8)])
        expected = parse_dump(self.run_program("perf", "report", "-D", "-f", "-i", "perf.data", status=None).stdout)
        seen = self.records(self.write(stream))
        self.assertEqual((len(seen), len(expected)), (4000, 4000))
        knows_previous_target = any("previousTarget" in theirs for theirs in expected)
        for ours, theirs in zip(seen, expected):
            if not knows_previous_target:
                ours.pop("previousTarget", None)
            self.assertEqual(comparable(ours), theirs, ours)

    def test_damage_costs_only_its_own_record(self):
        good = [record(0x1000 + 4 * i, time=0) for i in range(6)]
        unknown = packet(0x9F, 7) + packet(0xB6, 7) + packet(0x5C, 7)
        path = self.write(good[0], b"\xff" * 7, good[1], good[2][:16], good[3], unknown, good[4], END, good[5][:-1])
        self.assertEqual([each["pc"] for each in self.records(path)], ["0x1000", "0x1004", "0x100c", "0x1010"])
        quality = self.report(path)["quality"]
        self.assertEqual((quality["samples"], quality["unknownPackets"], quality["resynchronisations"]), (4, 3, 3))
        self.assertIn("damaged", self.client("report", path).stderr)

    def test_what_is_not_spe(self):
        self.assertIn("no whole SPE record", self.client("report", self.write(b"some text\n"), status=1).stderr)
        self.assertEqual(self.report(self.write())["quality"]["samples"], 0)
        other = SOURCE / "tests/e2e/fixtures/version-1.perfmon"
        self.assertIn("no SPE records", self.client("export", other, "-f", "spe-records", status=1).stderr)

    def test_figures(self):
        loads = [record(0x1000, latency=10 * i + 10, events=0x33E if i < 25 else 0x16, source=0xE if i < 25 else 8)
                 for i in range(100)]
        branches = [record(0x2000, tid=7, operation=(BRANCH, 1), events=0x82 if i < 3 else 2) for i in range(10)]
        path = self.write(*loads, *branches)
        load, branch = self.report(path)["spe"]["instructions"]
        expected = {"pc": "0x1000", "loads": 100, "l1Accesses": 100, "l1Misses": 25, "llcAccesses": 25, "llcMisses": 25,
                    "tlbAccesses": 100, "tlbMisses": 25, "fromDram": 25, "fromL2": 75, "totalLatency": 50500}
        self.assertEqual({name: load[name] for name in expected}, expected)
        for percent in (50, 90, 99):
            self.assertAlmostEqual(load["latency"][f"p{percent}"], 10 * percent, delta=10 * percent / 16)
        self.assertEqual((branch["branches"], branch["mispredicted"]), (10, 3))
        self.assertEqual(self.report(path, AMPERE_ONE)["spe"]["total"]["fromL1"], 75)
        self.assertEqual(self.report(path, 0)["spe"]["total"]["fromUnknown"], 100)
        self.assertCountEqual(self.client("export", path, "-f", "folded").stdout.splitlines(),
                              ["[unknown];100;[unknown] 100", "[unknown];7;[unknown] 10"])

    def test_filters_functions_and_diff(self):
        path = self.write(*[record(0x1000, 1, LOAD)] * 30, *[record(0x2000, 2, LOAD)] * 10)
        self.assertIn("10 in all", self.client("report", path, "-t", "2").stdout)
        self.assertEqual(len(self.client("export", path, "-f", "spe-records", "-t", "2").stdout.splitlines()), 10)
        self.assertIn("40 in all", self.client("report", path, "--functions").stdout)
        self.assertIn("+30", self.client("diff", self.write(*[record(0x2000, 2, LOAD)] * 10), path).stdout)
        self.assertIn("do not apply", self.client("report", path, "--from", "1s", status=1).stderr)

    def test_false_and_true_sharing(self):
        turn = [record(0x1000, 1, STORE, address=0xA000, latency=300), record(0x1004, 2, STORE, address=0xA008),
                record(0x2000, 1, STORE, address=0xB010), record(0x2004, 2, LOAD, address=0xB010),
                record(0x3000, 1, LOAD, address=0xC000), record(0x3000, 2, LOAD, address=0xC000),
                record(0x4000, 1, STORE, address=0xD000), record(0x4000, 2, STORE, address=0xD040)]
        path = self.write(record(0x5000, 1, STORE, address=0xC000), *turn * 50)
        lines = self.report(path)["spe"]["contendedLines"]
        self.assertEqual([(line["address"], line["sharing"]) for line in lines], [("0xa000", "false"), ("0xb000", "true")])
        self.assertEqual([(each["offset"], each["tid"], each["pc"], each["writes"]) for each in lines[0]["accesses"]],
                         [(0, 1, "0x1000", 50), (8, 2, "0x1004", 50)])
        self.assertIn("false sharing of line 0xa000: 2 threads", self.client("report", path).stdout)
