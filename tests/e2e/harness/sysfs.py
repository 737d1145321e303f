"""Models of other machines' /sys, for the daemon's --sysfs-root.

With `counting=True` a model's PMUs carry the software PMU's type, so their events truly open and count: a
config of 0 is cpu-clock, 1 task-clock, 2 page-faults and 3 context-switches.
"""

import os
from pathlib import Path

SOFTWARE_TYPE = 1

CORE_FORMAT = {
    "event": "config:0-7", "umask": "config:8-15", "edge": "config:18", "inv": "config:23",
    "cmask": "config:24-31", "offcore_rsp": "config1:0-63",
}


def halves_of_cpus():
    """This machine's CPUs as two lists. With one CPU, the second is empty."""
    cpus = sorted(os.sched_getaffinity(0))
    middle = (len(cpus) + 1) // 2
    return cpus[:middle], cpus[middle:]


def cpu_list(cpus):
    return ",".join(map(str, cpus))


class Sysfs:
    """Starts with the kernel's own three PMUs. Each method adds to it, and returns it."""

    def __init__(self, root):
        self.root = Path(root)
        for name, number in (("software", SOFTWARE_TYPE), ("tracepoint", 2), ("breakpoint", 5)):
            self.pmu(name, number)
        self.topology([sum(halves_of_cpus(), [])])

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
        return self

    def pmu(self, name, number, formats=None, events=None, **files):
        """`events` may hold "name.scale" and the like; `files` are such as cpumask."""
        files["type"] = number
        files |= {f"format/{field}": bits for field, bits in (formats or {}).items()}
        files |= {f"events/{event}": terms for event, terms in (events or {}).items()}
        for path, text in files.items():
            self.write(f"bus/event_source/devices/{name}/{path}", text)
        return self

    def topology(self, packages):
        """`packages` holds each package's CPUs."""
        self.packages = [cpus for cpus in packages if cpus]
        for package, cpus in enumerate(self.packages):
            for cpu in cpus:
                self.write(f"devices/system/cpu/cpu{cpu}/topology/physical_package_id", package)
                self.write(f"devices/system/cpu/cpu{cpu}/cache/index3/id", package)
        return self.write("devices/system/cpu/online", cpu_list(sum(self.packages, [])))

    def core(self):
        """One kind of core, as on most x86 machines."""
        events = {"cpu-cycles": "event=0x3c", "mem-loads": "event=0xcd,umask=0x1,offcore_rsp=3"}
        return self.pmu("cpu", 4, CORE_FORMAT, events)

    def hybrid(self, counting=False):
        """Two kinds of core, which share this machine's CPUs. Only cpu_core has "slots"."""
        big, small = halves_of_cpus()
        both = {"mem-stores": "event=0x02" if counting else "event=0xd0,umask=0x82"}
        slots = {"slots": "event=0x00" if counting else "event=0x00,umask=0x4"}
        self.pmu("cpu_core", SOFTWARE_TYPE if counting else 4, CORE_FORMAT, both | slots, cpus=cpu_list(big))
        return self.pmu("cpu_atom", SOFTWARE_TYPE if counting else 10, CORE_FORMAT, both, cpus=cpu_list(small))

    def two_package_uncore(self, counting=False):
        """Two memory controllers and an energy meter, each opened on the first CPU of both packages."""
        self.topology(halves_of_cpus())
        mask = cpu_list(cpus[0] for cpus in self.packages)
        reads = {
            "clockticks": "event=0x00,umask=0x00",
            "cas_count_read": "event=0x02" if counting else "event=0x04,umask=0x03",
            "cas_count_read.scale": "6.103515625e-5", "cas_count_read.unit": "MiB",
        }
        for unit in range(2):
            self.pmu(f"uncore_imc_{unit}", SOFTWARE_TYPE if counting else 20 + unit,
                     {"event": "config:0-7", "umask": "config:8-15", "thresh": "config:24-31"}, reads, cpumask=mask)
        energy = {
            "energy-pkg": "event=0x00" if counting else "event=0x02",
            "energy-pkg.scale": "2.3283064365386962890625e-10", "energy-pkg.unit": "Joules",
        }
        return self.pmu("power", SOFTWARE_TYPE if counting else 22, {"event": "config:0-7"}, energy, cpumask=mask)

    def intel_cmt(self, counting=False, name="intel_cmt"):
        """The PMU that came before resctrl. Counting, its event is task-clock."""
        self.topology(halves_of_cpus())
        events = {
            "llc_occupancy": "event=0x01", "llc_occupancy.unit": "Bytes", "llc_occupancy.scale": "65536",
            "llc_occupancy.per-pkg": "1", "llc_occupancy.snapshot": "1",
        }
        return self.pmu(name, SOFTWARE_TYPE if counting else 23, {"event": "config:0-7"}, events)

    def resctrl_info(self, features=("llc_occupancy", "mbm_total_bytes", "mbm_local_bytes")):
        """Enough for resctrl's events to be named, though not to be read."""
        self.write("fs/resctrl/info/L3_MON/num_rmids", 128)
        return self.write("fs/resctrl/info/L3_MON/mon_features", "\n".join(features))
