"""Searches dirty histories end to end, and counts the answers that are right, unsure and wrong."""

import argparse
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from harness import heading, row, workplace

# isort: split
# The harness has put the tests first on the path, so this is tests/dirty.py.
from dirty import CHANCES, RIGHT, UNSURE, WRONG, describe, draw, search


def show(seed):
    """Search one history, leave it on disk, and print all that happened."""
    history = draw(seed)
    folder = tempfile.mkdtemp(prefix=f"dirty-{seed}-")
    verdict = search(history, folder)
    print(describe(history), verdict.transcript, f"{verdict.grade}: {verdict.reason}", sep="\n\n")
    print(f"The history is in {folder}. To meet the same flakes again, empty world/runs there.")
    return verdict.grade == WRONG


def search_one(seed):
    """Search one history in a folder of its own, and return it with the verdict."""
    history = draw(seed)
    with workplace() as folder:
        verdict = search(history, folder)
    print(f"{summary(history, verdict)} [{verdict.runs} runs]", file=sys.stderr)
    return history, verdict


def summary(history, verdict):
    return f"Seed {history.seed} is {verdict.grade}: {verdict.reason} ({'; '.join(sorted(history.kinds))})"


def measure(seeds, jobs):
    """Search each history, print the table, and return whether any answer was wrong."""
    grades = {kind: Counter() for kind in [*CHANCES, "all"]}
    complaints = []
    with ThreadPoolExecutor(jobs) as threads:
        for history, verdict in threads.map(search_one, seeds):
            for kind in [*history.kinds, "all"]:
                grades[kind][verdict.grade] += 1
            if verdict.grade != RIGHT:
                complaints.append(summary(history, verdict))

    heading("Dirt", "Histories", "Right", "Unsure", "Wrong", "Share right")
    for kind, counts in grades.items():
        if total := counts.total():
            row(kind, total, counts[RIGHT], counts[UNSURE], counts[WRONG], f"{counts[RIGHT] / total:.0%}")
    print("\nThe goal is 90% right, and none wrong beyond the stated confidence.", *complaints, sep="\n")
    return grades["all"][WRONG] > 0


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--histories", type=int, default=300, metavar="N", help="how many to search (300)")
parser.add_argument("--seed", type=int, default=0, metavar="S", help="the first seed; the others follow it (0)")
parser.add_argument("--jobs", type=int, default=1, metavar="N", help="how many to search at once (1)")
parser.add_argument("--show", type=int, metavar="SEED", help="search this one, keep it, and print its output")
options = parser.parse_args()
if options.show is None:
    any_wrong = measure(range(options.seed, options.seed + options.histories), options.jobs)
else:
    any_wrong = show(options.show)
sys.exit(int(any_wrong))
