"""io.perfmond.sources, and the commands sources, events and doctor: on this machine and on models of others."""

import json
import os
import platform
import re
import shutil
from pathlib import Path

from harness import ALICE, TestCase, wait_until
from harness.sysfs import Sysfs, halves_of_cpus

DEVICES = Path("/sys/bus/event_source/devices")
PERF_TYPE_RAW = 4


class SourcesCase(TestCase):
    def model(self):
        return Sysfs(self.new_path(".sys"))

    def serve(self, sysfs, **settings):
        self.start_daemon("--no-bpf", "--sysfs-root", sysfs.root, **settings)

    def ask(self, method, **parameters):
        return self.daemon.call(f"io.perfmond.sources.{method}", **parameters)

    def encode(self, text, *fields):
        events = self.ask("EncodeEvents", events=text)["events"]
        return [tuple(event[field] for field in fields) for event in events] if fields else events

    def assertMistake(self, text, error, words=""):
        with self.subTest(text=text[:80]):
            with self.assertRefused(error) as caught:
                self.encode(text)
            self.assertIn(words, "{cause}; {remedy}".format(**caught.exception.parameters))

    def checks(self, **options):
        return {check["name"]: check for check in json.loads(self.client("doctor", "--json", **options).stdout)["checks"]}


class ThisMachine(SourcesCase):
    def test_the_sources_are_those_of_sysfs(self):
        sources = json.loads(self.client("sources", "--json").stdout)["sources"]
        self.assertEqual({source["name"]: source["type"] for source in sources if source["kind"] != "resctrl"},
                         {folder.name: int((folder / "type").read_text()) for folder in DEVICES.iterdir()})
        software = json.loads(self.client("sources", "SOFTWARE", "--json").stdout)
        self.assertEqual(software["source"]["layout"], {
            "counters": None, "fixedCounters": None, "unitKind": "cpu", "units": os.cpu_count(),
            "registers": len(software["registers"]), "attributes": 0})
        self.assertIn("did you mean software?", self.client("sources", "sofware", status=1).stderr)

    def test_tracepoints_are_found_without_leaving_a_mount(self):
        self.start_daemon("--no-bpf")
        mounts = Path("/proc/self/mounts").read_text()
        before = len(self.daemon.descriptors()) + 1  # it keeps its private mount
        self.assertRegex(self.client("events", "SCHED_SWITCH").stdout, r"(?m)^  sched:sched_switch$")
        self.assertRegex(self.client("events").stdout, r"and \d+ more: perfmon-client events tracepoint")
        self.assertMistake("sched:sched_swich", "UnknownEvent", "did you mean sched:sched_switch")
        self.assertMistake("sched_switch", "UnknownEvent", "sched:sched_switch")
        self.assertMistake("sched:..", "UnknownEvent")
        self.assertEqual(Path("/proc/self/mounts").read_text(), mounts)
        wait_until(lambda: len(self.daemon.descriptors()) <= before, "the daemon to close what it opened")

    def perf_attr(self, event):
        """What perf asks the kernel for first. It mounts tracefs, so it gets a mount namespace."""
        text = self.run_program("unshare", "--mount", "perf", "stat", "-vv", "-e", event, "true", status=None).stderr
        self.assertIn("perf_event_attr:", text)
        block = text.split("perf_event_attr:")[1].split("-----")[0]
        fields = re.findall(r"(?m)^ +(?:\{ \w+, )?(\w+)(?: \})? +(0x[0-9a-f]+|\d+)\b", block)
        return {name: int(value, 0) for name, value in fields}

    def test_encodings_agree_with_perf(self):
        self.need_programs("perf")
        if len(list(DEVICES.glob("*/cpus"))) > 1:
            self.skipTest("perf encodes generic events differently on a hybrid CPU")
        self.serve(self.model().core())
        for text in ("cycles:u", "instructions:kpp", "branch-misses:h", "ref-cycles:uk", "stalled-cycles-backend:I",
                     "L1-dcache-load-misses", "LLC-stores", "dTLB-prefetch-misses", "iTLB-loads", "node-store-misses",
                     "branch-load-misses", "r1a8:u", "cs", "major-faults:G", "task-clock", "software/config=3/k",
                     "sched:sched_switch", "mem:0x1000/8:w", "mem:0x2000:x", "mem:0x3000:rw:u"):
            with self.subTest(text):
                theirs, (ours,) = self.perf_attr(text), self.encode(text)
                for word in ("config", "config1", "config2"):
                    self.assertEqual(int(ours[word], 16), theirs.get(word, 0), word)
                self.assertEqual((ours["type"], ours["precision"]), (theirs.get("type", 0), theirs.get("precise_ip", 0)))
                flags = {"user": "user", "kernel": "kernel", "hypervisor": "hv", "idle": "idle", "host": "host"}
                self.assertEqual(set(ours["excludes"]), {name for name in flags if theirs.get(f"exclude_{flags[name]}")})

    def test_doctor_says_why_and_how(self):
        checks = self.checks()
        self.assertFalse(checks["systemDaemon"]["available"])
        self.assertTrue(checks["perfEvents"]["available"] and checks["tracepoints"]["available"])
        self.assertEqual(checks["btf"]["available"], Path("/sys/kernel/btf/vmlinux").exists())
        self.assertEqual(checks["cgroups"]["available"], " cgroup2 " in Path("/proc/mounts").read_text())

        reduced = self.checks(uid=ALICE)
        self.assertFalse(reduced["bpf"]["available"] or reduced["tracepoints"]["available"])
        for check in [*checks.values(), *reduced.values()]:
            self.assertTrue(check["detail"], check)
            self.assertEqual(bool(check["remedy"]), not check["available"], check)

        Path("/run/perfmond").mkdir(exist_ok=True)
        self.start_daemon("--no-bpf", socket="/run/perfmond/perfmond.sock")
        text = self.client("doctor").stdout
        self.assertRegex(text, r"system daemon +yes")
        self.assertRegex(text, r"BPF +no +perfmond runs with --no-bpf\n +to get it: ")


class Names(SourcesCase):
    def test_each_mistake_has_its_name(self):
        self.serve(self.model().core().two_package_uncore().pmu(
            "odd", 30, {"core": "config:0-3", "later": "config3:0-7"}, {"per_core": "core=?"}))
        many = [f"cs/name=n{i}/" for i in range(257)]
        for text, error, words in (
                ("cylces", "UnknownEvent", "did you mean cycles"),
                ("page-fault:u", "UnknownEvent", "page-faults"),
                ("cpu/mem-lods/", "UnknownEvent", "did you mean mem-loads?"),
                ("cpuu/event=1/", "UnknownSource", "did you mean cpu?"),
                ("cpu/umsak=1/", "UnknownAttribute", "did you mean umask"),
                ("cycles:z", "UnknownAttribute", "the modifiers are"),
                ("odd/per_core/", "MissingAttribute", "core"),
                ("odd/later=1/", "EventUnavailable", "config3"),
                ("cpu/event=0x100/", "ValueTooWide", "at most 0xff"),
                ("cpu/config=0x10000000000000000/", "ValueTooWide", ""),
                ("r10000000000000000", "ValueTooWide", ""),
                ("cycles:pppp", "ValueTooWide", ""),
                ("cpu/event=1,EVENT=2/", "DuplicateAttribute", ""),
                ("cs/period=1,freq=2/", "DuplicateAttribute", ""),
                ("cycles,cs,CYCLES", "DuplicateEvent", ""),
                ("{cs,cs}", "DuplicateEvent", ""),
                ("{cycles,power/energy-pkg/}", "InvalidGroup", ""),
                ("{cs,imc/clockticks/}", "InvalidGroup", ""),
                ("{%s}" % ",".join(many[:33]), "GroupTooLarge", "32"),
                (",".join(many), "TooManyEvents", "256"),
                ("power/energy-pkg/u", "CannotExclude", "power"),
                ("power/energy-pkg,period=9/", "CannotSample", "power"),
                *((text, "InvalidEvent", "") for text in (
                    "", "cs faults", "cs;faults", "cs,",
                    ",cs", "{}", "{cs", "cs}", "{{cs}}", "{cs}faults", "cpu/event=1", "/x/", "cpu/event=-1/",
                    "cpu/event=/", "cpu/=1/", "cs/period=0/", "cs/name=/", "x" * 256, "mem:", "mem:1/9", "mem:1:wx",
                    "cpu/cpu-cycles,mem-loads/"))):
            self.assertMistake(text, error, words)
        self.assertEqual(len(self.encode(",".join(many[:256]))), 256)
        self.assertEqual(self.encode("odd/per_core,core=3/", "config"), [("0x3",)])

    def test_every_listed_generic_event_can_be_counted(self):
        self.serve(self.model().core())
        listed = [event["name"] for event in self.daemon.call("io.perfmond.sources.ListEvents", source="cpu")["events"]]
        self.assertIn("cpu/mem-loads/", listed)
        for name in "cycles", "bus-cycles", "L1-dcache-loads", "node-prefetch-misses":
            counted = self.client("stat", "-e", name, "--", "true", status=None).returncode == 0
            self.assertEqual(name in listed, counted, name)

    def test_a_new_tracepoint_is_found_and_no_name_leaves_tracefs(self):
        model = self.model().write("kernel/tracing/events/old/one/id", "7").write("kernel/tracing/outside/id", "9")
        self.serve(model)
        self.assertEqual(self.encode("OLD:One", "config"), [("0x7",)])
        model.write("kernel/tracing/events/new/Two/id", "8")
        self.assertEqual(self.encode("new:Two", "config"), [("0x8",)])
        self.assertMistake("..:outside", "UnknownEvent")

    def test_terms_groups_and_spacing(self):
        self.serve(self.model().core())
        self.assertEqual(
            self.encode("CPU/Cmask=2, mem-loads ,umask=0X10,inv,name=mine/U", "name", "config", "config1", "excludes"),
            [("mine", "0x28010cd", "0x3", ["kernel", "hypervisor"])])
        self.assertEqual(
            self.encode(" cs , { cycles:k , faults }:u,\r\n{cycles,instructions}\n", "name", "leader", "excludes"),
            [("cs", 0, []), ("cycles:ku", 1, ["hypervisor"]), ("faults:u", 1, ["kernel", "hypervisor"]),
             ("cycles", 3, []), ("instructions", 3, [])])
        self.assertEqual(self.encode("cs/period=7/,cycles/freq=99/", "period", "frequency"), [("7", None), (None, 99)])

    def test_only_generic_events_are_for_everyone(self):
        self.serve(self.model().core().two_package_uncore().resctrl_info())
        for text in ("cycles:u", "LLC-loads", "cs", "faults/period=5,name=x/", "PERF_COUNT_SW_TASK_CLOCK"):
            self.assertEqual(self.encode(text, "privileged"), [(False,)], text)
        for text in ("r3c", "cpu/event=0x3c/", "cycles/config=9/", "cs/config1=1/", "cycles:p", "cycles:G", "mem-loads",
                     "software/config=10/", "sched:sched_switch", "mem:0x1000", "energy-pkg", "llc_occupancy"):
            self.assertEqual(self.encode(text, "privileged"), [(True,)], text)

    def test_libpfm4_names(self):
        if platform.machine() != "x86_64":
            self.skipTest("libpfm4 has Skylake's tables only on x86-64")
        self.serve(self.model().core(), env={"LIBPFM_FORCE_PMU": "skl"})
        # The codes are those of Intel's manual.
        self.assertEqual(
            self.encode("inst_retired:any_p:c=2:u,skl::L2_RQSTS.MISS", "source", "type", "config", "excludes"),
            [("cpu", PERF_TYPE_RAW, "0x20000c0", ["kernel"]), ("cpu", PERF_TYPE_RAW, "0x3f24", [])])
        self.assertMistake("INST_RETIRD", "UnknownEvent", "INST_RETIRED")
        self.assertMistake("L2_RQSTS:MISZ", "UnknownAttribute", "did you mean MISS")
        self.assertMistake("L2_RQSTS:MISS:c=256", "ValueTooWide")
        self.assertMistake("CYCLE_ACTIVITY", "MissingAttribute")
        self.assertIn("L2_RQSTS:MISS ", self.client("events", "l2_rqsts").stdout)
        source = self.ask("GetSource", source="cpu")["source"]
        self.assertEqual((source["model"], source["layout"]["fixedCounters"]), ("Intel Skylake", 3))


class OtherMachines(SourcesCase):
    def setUp(self):
        super().setUp()
        self.halves = halves_of_cpus()
        if not self.halves[1]:
            self.skipTest("the models need two CPUs")

    def test_a_hybrid_cpu_counts_on_each_kind_of_core(self):
        self.serve(self.model().hybrid())
        self.assertEqual(
            self.encode("{instructions,faults},r1a8,slots,cpu_core/cycles/", "source", "type", "config", "leader"),
            [("cpu_atom", 0, "0xa00000001", 0), ("software", 1, "0x2", 0),
             ("cpu_core", 0, "0x400000001", 2), ("software", 1, "0x2", 2),
             ("cpu_atom", 10, "0x1a8", 4), ("cpu_core", 4, "0x1a8", 5),
             ("cpu_core", 4, "0x400", 6), ("cpu_core", 0, "0x400000000", 7)])
        self.assertMistake("{cycles,slots}", "InvalidGroup")
        self.assertEqual(self.ask("GetSource", source="cpu_atom")["source"]["cpus"], self.halves[1])
        self.assertEqual(self.checks()["hardwarePmu"]["detail"], "counted by cpu_atom, cpu_core")

    def test_uncore_units_share_a_name(self):
        self.serve(self.model().two_package_uncore())
        for text in ("uncore_imc/cas_count_read/", "IMC/cas_count_read/", "cas_count_read"):
            self.assertEqual(self.encode(text, "source", "config", "scale", "unit", "excludes"),
                             [(f"uncore_imc_{unit}", "0x304", 64 / 2**20, "MiB", []) for unit in range(2)])
        self.assertEqual(self.encode("{clockticks,cas_count_read}", "type", "leader"),
                         [(20, 0), (20, 0), (21, 2), (21, 2)])
        source = self.ask("GetSource", source="uncore_imc_1")["source"]
        self.assertEqual((source["kind"], source["followsTasks"], source["cpus"]),
                         ("uncore", False, [cpus[0] for cpus in self.halves]))
        self.assertEqual((source["layout"]["unitKind"], source["layout"]["units"]), ("package", 2))
        self.assertIn({"name": "umask", "bits": "config:8-15", "width": 8, "maximum": "0xff"},
                      self.ask("ListAttributes", source="uncore_imc_0")["attributes"])
        self.assertMistake("cycles", "EventUnavailable", "needs a hardware PMU")

    def test_cache_occupancy_comes_from_whatever_the_machine_has(self):
        sysfs = self.model()
        self.serve(sysfs)
        self.assertMistake("llc_occupancy", "EventUnavailable", "neither resctrl nor")
        (sysfs.root / "fs/resctrl").mkdir(parents=True)
        self.assertMistake("llc_occupancy", "EventUnavailable", "mount -t resctrl")

        fields = ("source", "config", "unit", "scale", "snapshot", "perPackage")
        sysfs.resctrl_info(["llc_occupancy", "mbm_total_bytes", "mbm_local_bytes_config"])
        self.assertEqual(self.encode("LLC_OCCUPANCY,mbm_total_bytes", *fields),
                         [("resctrl", "0x1", "bytes", 1, True, False), ("resctrl", "0x2", "bytes", 1, False, False)])
        self.assertMistake("mbm_local_bytes", "EventUnavailable", "does not monitor")
        self.assertMistake("{cs,llc_occupancy}", "InvalidGroup")

        sysfs.intel_cmt()
        self.assertEqual(self.encode("llc_occupancy", *fields), [("intel_cmt", "0x1", "Bytes", 65536, True, True)])
        for source in ("resctrl", "intel_cmt"):
            self.assertMistake(f"{source}/llc_occupancy/u", "CannotExclude", source)
            self.assertMistake(f"{source}/llc_occupancy,period=1000/", "CannotSample", source)

    def test_every_listed_event_can_be_named(self):
        self.serve(self.model().hybrid().two_package_uncore().intel_cmt().resctrl_info())
        events = self.ask("ListEvents")["events"]
        tracepoints = [event for event in events if event["source"] == "tracepoint"]
        for event in [event for event in events if event["source"] != "tracepoint"][:300] + tracepoints[::100]:
            self.assertIn((event["source"], event["privileged"]),
                          self.encode(event["name"].swapcase(), "source", "privileged"))

    def test_nonsense_in_sysfs_is_passed_over_and_names_stay_text(self):
        sysfs = self.model().pmu("typeless", "x").pmu(
            "odd\x1b[31m", 30, {"good": "config:0-3", "wide": "config:60-64", "empty": ""},
            {"fine": "good=1", "bad": "good=2", "bad.scale": "nan"}, cpumask="banana")
        self.serve(sysfs)
        text = self.client("sources").stdout + self.client("events", "odd").stdout
        self.assertIn("odd\\x1b[31m/fine/", text)
        self.assertNotRegex(text, "\x1b|typeless|/bad/")
        self.assertEqual([field["name"] for field in self.ask("ListAttributes", source="odd\x1b[31m")["attributes"]],
                         ["good"])
        shutil.rmtree(sysfs.root)
        self.assertEqual(self.encode("fine", "config"), [("0x1",)])
