"""A client that stops reading loses rows past the daemon's limits, and is told so."""

import json

from harness import TestCase

# A control character takes six bytes in JSON, so each child adds 24 kB of command line to the stream.
SPAWN = """
import subprocess, sys
for _ in sys.stdin:
    for _ in range(500):
        subprocess.run(["/bin/true", 4000 * "\\x01"])
    print("{}", flush=True)
"""


class SlowClient(TestCase):
    def test_what_it_misses_is_counted_and_the_rest_opens(self):
        daemon = self.start_daemon()
        spawner = self.start("python3", "-I", "-S", "-c", SPAWN)
        replies = self.connect().stream("Record", target={"pids": [spawner.pid]})
        first = next(replies)

        # A step makes 12 MB. One fills the connection, one the session's 8 MiB, and five the worker's 48 MiB.
        for _ in range(7):
            spawner.proceed()
            spawner.read_json()
            daemon.call("SampleNow", session=first["session"])
        daemon.call("StopSession", session=first["session"])
        chunks = [reply["chunk"] for reply in (first, *replies)]

        self.assertEqual(chunks[-1]["end"], "stopped")
        quality = chunks[-1]["quality"]
        self.assertGreater(quality["lostByReason"].get("slowClient", 0), 0, quality)
        lines = "".join(json.dumps(chunk) + "\n" for chunk in chunks)
        report = json.loads(self.client("report", "-", "--json", input=lines).stdout)
        self.assertEqual(report["quality"]["lost"], sum(quality["lostByReason"].values()))
