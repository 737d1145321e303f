"""A FUSE model of resctrl, after the kernel's documentation.

usage: resctrl_model.py MOUNT_POINT

It prints a line once mounted, then answers each JSON line [METHOD, ARGUMENTS...] with one of its own.
"""

import collections
import errno
import functools
import json
import os
import stat
import sys
import threading
from pathlib import Path

import fusepy

DOMAINS = (0, 2, 11)
EVENTS = ("llc_occupancy", "mbm_total_bytes", "mbm_local_bytes")


def control_group_of(group):
    return group.partition("/mon_groups/")[0]


class Resctrl(fusepy.Operations):
    """Groups go by their paths; "" is the default one."""

    use_ns = True

    def __init__(self):
        self.groups = {"": collections.Counter()}
        self.group_of = {}
        self.settings = {"ids": 8, "busy": 0, "words": {}, "refuse_moves": False}
        self.status = "ok"
        self.readings = 0
        self.opened = {}
        self.mutex = threading.Lock()

    def __call__(self, operation, *arguments):
        with self.mutex:
            return super().__call__(operation, *arguments)

    # For tests

    def configure(self, settings):
        self.settings |= settings

    def use(self, tid, domain, occupancy, traffic):
        """As on the hardware, it is charged to the group that the thread is in just then."""
        for event, amount in zip(EVENTS, (occupancy, traffic, traffic // 2)):
            self.groups[self.threads()[tid]][domain, event] += amount

    def count_readings(self):
        return self.readings

    # The model

    def threads(self):
        """Each live thread's group. A new one inherits its creator's."""
        live = {}
        for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdigit()):
            try:
                parent = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
                for tid in map(int, os.listdir(f"/proc/{pid}/task")):
                    live[tid] = self.group_of.get(tid, live.get(parent if tid == pid else pid, ""))
            except (FileNotFoundError, ProcessLookupError):
                continue
        self.group_of = live
        return live

    def tasks(self, group):
        return "".join(f"{tid}\n" for tid, own in self.threads().items() if group in (own, control_group_of(own)))

    def reading(self, group, domain, event):
        self.readings += 1
        total = sum(used[domain, event] for own, used in self.groups.items() if group in (own, control_group_of(own)))
        return f"{self.settings['words'].get(f'{domain} {event}', total)}\n"

    @functools.cached_property
    def files(self):
        files = {"/info/last_cmd_status": lambda: self.status + "\n",
                 "/info/L3_MON/num_rmids": lambda: f"{self.settings['ids']}\n",
                 "/info/L3_MON/mon_features": lambda: "\n".join(EVENTS) + "\n"}
        for group in self.groups:
            files[f"{group}/tasks"] = functools.partial(self.tasks, group)
            for domain in DOMAINS:
                for folder in (f"mon_L3_{domain:02}", f"mon_L3_{domain:02}/mon_sub_L3_{domain * 2:02}"):
                    for event in EVENTS:
                        files[f"{group}/mon_data/{folder}/{event}"] = functools.partial(self.reading, group, domain, event)
        return files

    def fail(self, number, status):
        self.status = status
        raise fusepy.FuseOSError(number)

    # The file system

    def init(self, path):
        print("{}", flush=True)

    def getattr(self, path, fh=None):
        if path in self.files:
            return {"st_mode": stat.S_IFREG | 0o644, "st_nlink": 1}
        if self.readdir(path, None):
            return {"st_mode": stat.S_IFDIR | 0o755, "st_nlink": 2}
        raise fusepy.FuseOSError(errno.ENOENT)

    def readdir(self, path, fh):
        prefix = path.rstrip("/") + "/"
        paths = [*self.files, *(f"{control_group_of(group)}/mon_groups/." for group in self.groups)]
        return sorted({other.removeprefix(prefix).split("/")[0] for other in paths if other.startswith(prefix)})

    def mkdir(self, path, mode):
        parent = path.rpartition("/")[0]
        if parent and not parent.endswith("/mon_groups"):
            raise fusepy.FuseOSError(errno.EPERM)
        if len(self.groups) >= self.settings["ids"]:
            self.fail(errno.ENOSPC, "Out of RMIDs")
        if self.settings["busy"]:
            self.settings["busy"] -= 1
            self.fail(errno.EBUSY, "Out of RMIDs")
        self.groups[path] = collections.Counter()
        self.status = "ok"
        del self.files

    def rmdir(self, path):
        self.group_of = {tid: control_group_of(own) if own == path else own for tid, own in self.threads().items()}
        del self.groups[path], self.files

    def open(self, path, flags):
        handle = max(self.opened, default=0) + 1
        self.opened[handle] = self.files[path]().encode()
        return handle

    def release(self, path, fh):
        del self.opened[fh]

    def read(self, path, size, offset, fh):
        return self.opened[fh][offset:offset + size]

    def truncate(self, path, length, fh=None):
        return 0

    def write(self, path, data, offset, fh):
        group = path.removesuffix("/tasks")
        if group not in self.groups or not data.strip().isdigit():
            self.fail(errno.EINVAL, "Task list parsing error")
        tid = int(data)
        if tid not in self.threads():
            self.fail(errno.ESRCH, f"No task {tid}")
        if self.settings["refuse_moves"] or (
                "/mon_groups/" in group and control_group_of(group) != control_group_of(self.group_of[tid])):
            self.fail(errno.EINVAL, "Can't move task to different control group")
        self.group_of[tid] = group
        self.status = "ok"
        return len(data)


def obey(model):
    for line in sys.stdin:
        print(json.dumps(model(*json.loads(line))), flush=True)
    os._exit(0)


if __name__ == "__main__":
    resctrl = Resctrl()
    threading.Thread(target=obey, args=(resctrl,), daemon=True).start()
    fusepy.FUSE(resctrl, sys.argv[1], foreground=True, nothreads=True, direct_io=True, attr_timeout=0, entry_timeout=0)
