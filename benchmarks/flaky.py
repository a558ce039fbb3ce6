"""Runs needed for steady and flaky failures, in simulated histories, beside git-bayesect."""

import random
import sys
import warnings
from statistics import fmean

from git_bayesect import Bisector

import harness
from worlds import flaky, line, solve

TRIALS = int(sys.argv[1]) if sys.argv[1:] else 300


def ours(commits, rate, good_rate=0.0, **options):
    """For each trial: whether it was right, whether it blamed another commit, and its runs."""
    for seed in range(TRIALS):
        rng = random.Random(seed)
        culprit = rng.randint(1, commits)
        answer, seen, _ = solve(line(commits, **options), flaky(rng, culprit, rate, good_rate))
        found = answer.status == "found"
        right = answer.status == "no-culprit" if rate == good_rate else found and answer.nodes == (culprit,)
        yield right, found and not right, len(seen)


def theirs(commits, rate, good_rate=0.0):
    """As `git bayesect run` does it. Its index 0 is the newest commit."""
    for seed in range(TRIALS):
        rng = random.Random(seed)
        culprit = rng.randint(1, commits)
        observe, runs = flaky(rng, culprit, rate, good_rate), 0
        bisector = Bisector([1.0] * (commits + 1))
        while not (blames := bool(bisector.distribution.max() >= 0.95)) and runs < 500:
            index, runs = bisector.select(), runs + 1
            bisector.record(index, observe(commits - index) == "bad")
        right = blames and rate != good_rate and commits - int(bisector.distribution.argmax()) == culprit
        yield right, blames and not right, runs


def summary(trials):
    right, wrong, runs = map(fmean, zip(*trials, strict=True))
    return runs, f"{runs:.1f} runs, {right:.1%} right, {wrong:.1%} wrong"


warnings.simplefilter("ignore", RuntimeWarning)  # git-bayesect takes logarithms of zero
harness.heading("History", "git-bayesect (95%)", "`--confidence 0.95`", "Ratio", "Default (0.99)", "Ratio")
WORK = [(128, 1, 0), (128, 0.9, 0), (128, 0.5, 0), (128, 0.2, 0), (128, 0.9, 0.1), (128, 0.3, 0.3), (1024, 1, 0)]
for commits, rate, good_rate in WORK:
    peer, text = summary(theirs(commits, rate, good_rate))
    cells = [f"{commits:,} commits, rate {rate}" + (f", and {good_rate} before" if good_rate else ""), text]
    for confidence in (0.95, 0.99):
        runs, text = summary(ours(commits, rate, good_rate, confidence=confidence))
        cells += [text, f"{runs / peer:.2f}"]
    harness.row(*cells)
print("\n1,024 commits with --deterministic: at most", max(r for *_, r in ours(1024, 1, deterministic=True)), "probes")
