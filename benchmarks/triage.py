"""Hangs and bystanders on 8 slots against the ideal schedule, and reading a log of 1 GB."""

import os
import shutil
import subprocess
import sys
import time

from harness import heading, row, timed, workplace
from kit import DATA, Bisect, write

CAP, SLOTS, HANGS, BYSTANDERS = 30, 8, 18, 40
WANTED = sys.argv[1:] or ["schedule", "log"]
TESTS = f"""
    import time, pytest
    @pytest.mark.parametrize("n", range({HANGS + BYSTANDERS}))
    def test_n(n): time.sleep(600 if n % 3 == 1 and n < {3 * HANGS} else 0.5)
"""


def schedule(bisect):
    write(bisect.cwd, {"test_a.py": TESTS})
    options = ("--timeout", CAP, "-j", SLOTS, "--with", "pytest")
    alone = timed(lambda: bisect("triage", "test_a.py::test_n[0]", *options))[0].json["tests"][0]["seconds"]
    result, seconds = timed(lambda: bisect("triage", "test_a.py", *options))
    assert list(result.by_id("tests", "verdict").values()).count("hang") == HANGS
    # Each test once, and the longest first.
    ideal = max(-(-HANGS // SLOTS) * CAP, (HANGS * CAP + BYSTANDERS * alone) / SLOTS)
    row(f"18 hangs and 40 bystanders, cap {CAP} s", f"{ideal:.0f} s", f"{seconds:.0f} s", f"{seconds / ideal:.2f}", 1.2)


def read(bisect, megabytes):
    """A real log, with the verbose output of passing tests and their chatter in the middle."""
    head, banner, tail = (DATA / "triage/logs/xdist-verbose.log").read_text().partition("=" * 20 + " FAILURES")
    head, start, _ = head.rpartition("\n")
    with open(bisect.folder / "big.log", "w") as log:
        log.write(head + start)
        for n in range(megabytes * 10**6 // 300):
            id = f"tests/test_generated.py::TestOps::test_op_{n}[float32]"
            log.write(f"{id} \n[gw{n % 8}] [ 50%] PASSED {id} \n{f'INFO step {n}: loss 0.25 ':-<150}\n")
        log.write("=" + banner + tail)
    started = time.monotonic()
    process = bisect.start("triage", "--list", bisect.folder / "big.log", stderr=subprocess.DEVNULL)
    assert len(process.stdout.read().splitlines()) == 28
    usage = os.wait4(process.pid, 0)[2]
    return time.monotonic() - started, usage.ru_maxrss / 1024


def log(bisect):
    shutil.copytree(DATA / "triage/suite", bisect.cwd, dirs_exist_ok=True)
    (small, _), (large, memory) = read(bisect, 100), read(bisect, 1000)
    row("A log of 1 GB: peak memory", "", f"{memory:.0f} MB", "", "200 MB")
    row("A log of 1 GB against 100 MB", f"{small:.1f} s", f"{large:.1f} s", f"{large / small:.1f}", 10)


heading("Work", "Peer", "Ours", "Ratio", "Goal")
for name in WANTED:
    with workplace() as folder:
        {"schedule": schedule, "log": log}[name](Bisect(folder))
