"""`record -- true` with a private daemon, from start to finish, against perf."""

from measuring import Row, Spread, milliseconds, run_timed


def measure(case):
    def ours():
        path = case.new_path(".perfmon")
        run = run_timed(case, *case.client_command("record", "-o", path, "--", "true"))
        case.assertIn("true", [row["name"] for row in case.load(path).threads])
        return run.wall_ns

    def perf():
        return run_timed(case, "perf", "record", "-N", "--no-bpf-event", "-o", case.new_path(".data"), "--", "true").wall_ns

    our_ns, perf_ns = case.alternate(ours, perf, rounds=9)
    ratio = Spread.of_ratios(our_ns, perf_ns)
    return [Row("record -- true / perf's", milliseconds(our_ns), milliseconds(perf_ns), f"{ratio:.2f}", "<= 1",
                ratio.median <= 1)]
