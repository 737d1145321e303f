"""Finds the tests of tests/guest, and runs each class in a process of its own."""

import os
import pwd

import classes

SUITE = "guest"


def _unprivileged():
    """The guest needs no root, and so leaves no file of root's in the cache or the build of whoever used sudo."""
    if os.geteuid() != 0 or "SUDO_UID" not in os.environ:
        return {}
    user = pwd.getpwuid(os.stat(os.environ["PERFMOND_BUILD"]).st_uid)
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": os.getgrouplist(user.pw_name, user.pw_gid),
            "env": os.environ | {"HOME": user.pw_dir}}


def run(case_class, names):
    return classes.run(SUITE, case_class, names, **_unprivileged())


def jobs(filters):
    return classes.jobs(SUITE, run, filters)
