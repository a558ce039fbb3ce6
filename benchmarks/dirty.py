"""Searches dirty histories end to end, and counts the answers that are right, unsure and wrong."""

import argparse
import sys
import tempfile
from collections import Counter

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


def measure(seeds):
    """Search each history, print the table, and return whether any answer was wrong."""
    grades = {kind: Counter() for kind in [*CHANCES, "all"]}
    complaints = []
    for seed in seeds:
        history = draw(seed)
        with workplace() as folder:
            verdict = search(history, folder)
        for kind in [*history.kinds, "all"]:
            grades[kind][verdict.grade] += 1
        line = f"Seed {seed} is {verdict.grade}: {verdict.reason} ({'; '.join(sorted(history.kinds))})"
        print(f"{line} [{verdict.runs} runs]", file=sys.stderr)
        if verdict.grade != RIGHT:
            complaints.append(line)

    heading("Dirt", "Histories", "Right", "Unsure", "Wrong", "Share right")
    for kind, counts in grades.items():
        if total := counts.total():
            row(kind, total, counts[RIGHT], counts[UNSURE], counts[WRONG], f"{counts[RIGHT] / total:.0%}")
    print("\nThe goal is 90% right, and none wrong beyond the stated confidence.", *complaints, sep="\n")
    return grades["all"][WRONG] > 0


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--histories", type=int, default=300, metavar="N", help="how many to search (300)")
parser.add_argument("--seed", type=int, default=0, metavar="S", help="the first seed; the others follow it (0)")
parser.add_argument("--show", type=int, metavar="SEED", help="search this one, keep it, and print its output")
options = parser.parse_args()
if options.show is None:
    any_wrong = measure(range(options.seed, options.seed + options.histories))
else:
    any_wrong = show(options.show)
sys.exit(int(any_wrong))
