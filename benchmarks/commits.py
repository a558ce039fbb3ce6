"""Searches over real commits, beside `git bisect run`."""

import os
import subprocess
import sys
import time
from statistics import fmean

from harness import heading, make_history, row, timed, workplace
from kit import Bisect, Repo
from matrix_bisect.store.history import History

CULPRITS = (150, 420, 700, 950)
WANTED = sys.argv[1:] or ["hang", "parallel", "overhead", "large"]


def ours(bisect, ids, culprit, script, *options):
    arguments = ("run", "--good", ids[0], "--bad", ids[-1], "--fresh", *options)
    result, seconds = timed(lambda: bisect(*arguments, "--", "sh", "-c", script))
    assert result.culprits()[0][2] == ids[culprit]
    return result.json, seconds


def seconds_of_runs(result):
    """Return the time of each run of a search, with the one that undoes the culprit."""
    with History(bisect.home) as history:
        records = history.probes(result["id"]).values()
    return [record.outcome.seconds for record in records if record.outcome.ran and record.origin == "run"]


def gits(repo, ids, culprit, *command):
    repo.git("bisect", "start", ids[-1], ids[0])
    said, seconds = timed(lambda: repo.git("bisect", "run", *command))
    repo.git("bisect", "reset")
    assert f"{ids[culprit]} is the first bad commit" in said
    return seconds


def compare(name, goal, script, options, prefix=()):
    """Print our time against git's: trusting single runs as git does, and with the default options."""
    peer = fmean(gits(repo, ids, at, *prefix, "sh", "-c", script % at) for at in CULPRITS)
    for manner, trust in ((", `--deterministic`", ["--deterministic"]), (", default options", [])):
        mine = fmean(ours(bisect, ids, at, script % at, *options, *trust)[1] for at in CULPRITS)
        row(name + manner, f"{peer:.1f} s", f"{mine:.1f} s", f"{mine / peer:.2f}", goal)


def first_probe(folder, size):
    """Seconds until the first probe starts, seconds in all, and the peak memory in MB."""
    bisect = Bisect(folder / str(size))
    ids, culprit = make_history(Repo(bisect.cwd), size, merge_every=10), size * 7 // 10 + 1
    script = f"test -e {folder}/began{size} || touch {folder}/began{size}; test $(cat n) -lt {culprit}"
    started = time.time()
    arguments = ("run", "--good", ids[0], "--deterministic", "--", "sh", "-c", script)
    process = bisect.start(*arguments, stderr=subprocess.DEVNULL)
    assert ids[culprit] in process.stdout.read()
    usage = os.wait4(process.pid, 0)[2]
    return (folder / f"began{size}").stat().st_mtime - started, time.time() - started, usage.ru_maxrss / 1024


heading("Work", "Peer", "Ours", "Ratio", "Goal")
with workplace() as folder:
    bisect = Bisect(folder)
    repo = Repo(bisect.cwd)
    ids = make_history(repo, 1024)
    if "hang" in WANTED:
        script = "if test $(cat n) -lt %d; then sleep 0.1; else sleep 600; fi"
        compare("A hang, cap 20 s", 0.4, script, ("--timeout", "20"), ("timeout", "20"))
    if "parallel" in WANTED:
        compare("A test that waits 2 s, `-j 8`", 0.5, "sleep 2; test $(cat n) -lt %d", ("-j", "8"))
    if "overhead" in WANTED:
        ours(bisect, ids, 1, "test $(cat n) -lt 1", "--deterministic")
        result, seconds = ours(bisect, ids, 700, "sleep 1; test $(cat n) -lt 700", "--deterministic")
        tests = seconds_of_runs(result)
        short, brief = ours(bisect, ids[699:701], 1, "sleep 1; test $(cat n) -lt 700", "--deterministic")
        few = seconds_of_runs(short)
        own, fixed = seconds - sum(tests), brief - sum(few)
        further, shared = (own - fixed) / (len(tests) - len(few)), own / len(tests)
        row("Our own time for each further probe", "", f"{further * 1000:.0f} ms", "", "50 ms")
        row(f"The same, with the start-up shared among all {len(tests)}", "", f"{shared * 1000:.0f} ms", "", "50 ms")
    if "large" in WANTED:
        (_, small, _), (wait, large, memory) = first_probe(folder, 10_000), first_probe(folder, 100_000)
        row("100,000 commits: the first probe starts", "", f"{wait:.1f} s", "", "3 s")
        row("100,000 commits: peak memory", "", f"{memory:.0f} MB", "", "300 MB")
        row("100,000 commits against 10,000", f"{small:.1f} s", f"{large:.1f} s", f"{large / small:.1f}", 10)
