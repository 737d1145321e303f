"""Python workloads with known answers. Each prints a line of JSON when it is ready, and runs to its end once its
input ends."""

import json
import os
import sys
import threading
import time


def say(**fields):
    print(json.dumps(fields), flush=True)


def heavy():
    for _ in range(9000):
        pass


def light():
    for _ in range(3000):
        pass


def alternate(seconds):
    spent = {heavy: 0, light: 0}
    say(pid=os.getpid())
    sys.stdin.read()
    while sum(spent.values()) < float(seconds):
        for function in spent:
            start = time.thread_time()
            function()
            spent[function] += time.thread_time() - start
    say(heavy=spent[heavy] / sum(spent.values()))


class Größe:
    def 待つ(self):
        yield say(pid=os.getpid(), line=sys._getframe().f_lineno) or sys.stdin.read()


def key(_):
    return next(Größe().待つ())


def descend(depth):
    return descend(depth - 1) if depth else sorted([0], key=key)


def block(depth):
    sys.setrecursionlimit(10000)
    thread = threading.Thread(target=descend, args=(int(depth),))
    thread.start()
    thread.join()


def even(function):
    function()


def odd(function):
    function()


def churn(seconds):
    """Each function is freed before the next is made, most often at the same address."""
    while time.thread_time() < float(seconds):
        for caller in even, odd:
            names = {}
            exec(f"def in_{caller.__name__}():\n for _ in range(20000): pass", names)
            caller(names.pop(f"in_{caller.__name__}"))


globals()[sys.argv[1]](*sys.argv[2:])
