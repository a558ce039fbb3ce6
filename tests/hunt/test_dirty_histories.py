"""Searches of dirty histories, end to end. benchmarks/dirty.py runs many more of them."""

import pytest

from dirty import RIGHT, UNSURE, WRONG, History, Part, describe, draw, judge, search

# Each seed, and the dirt that it was chosen for.
SEEDS = {
    23: {"several bugs", "reworded", "glitch"},
    24: {"test edited", "stale cache", "revert conflicts"},
    31: {"stale build", "search for a fix", "break, fix, break", "reverted bug", "random tokens", "--deterministic"},
    13: {"unbuildable", "merges", "-j"},
    39: {"machine breaks"},
    40: {"flaky bug"},
    3089: {"stale build", "stale cache", "--deterministic"},  # the stale build fills the cache
}
# Here the answer does not depend on which run an accident hits, so it must also be found.
STEADY_SEEDS = {13, 24, 31, 3089}


@pytest.mark.parametrize(
    "seed", [seed if seed in STEADY_SEEDS else pytest.param(seed, marks=pytest.mark.stress) for seed in SEEDS]
)
def test_no_answer_is_wrong(seed, tmp_path):
    history = draw(seed)
    assert history.kinds >= SEEDS[seed], "the generator has changed, so choose the seeds again"

    verdict = search(history, tmp_path)

    print(describe(history), verdict.transcript, sep="\n")
    assert verdict.runs > 2
    assert "matrix_bisect/cli/" not in verdict.transcript, "a traceback reached the user"
    assert verdict.grade != WRONG, verdict.reason
    if seed in STEADY_SEEDS:
        assert verdict.grade == RIGHT, verdict.reason


@pytest.mark.parametrize(
    ("status", "named", "candidates", "grade"),
    [
        ("found", [6], [], RIGHT),
        ("found", [6, 10], [], RIGHT),
        ("found", [2], [], WRONG),  # its bug was fixed
        ("found", [6, 7], [], WRONG),
        ("inconclusive", [7], [], WRONG),
        ("range", [], [9, 10, 11], RIGHT),
        ("range", [], [5, 6], UNSURE),  # nothing hides this cause
        ("range", [], [7, 8], WRONG),
        ("inconclusive", [], [7, 8], UNSURE),
    ],
)
def test_the_oracle(status, named, candidates, grade):
    """One part broke at 2, was fixed at 4 and broke again at 6. Another broke at 10, while nothing built."""
    commits = list(range(13))
    parents = [[], *([commit] for commit in commits[:-1])]
    history = History(0, set(), parents, [set(range(commit + 1)) for commit in commits])
    history.parser.flips = [9, 11]
    parts = [Part("launch", [2, 4, 6]), Part("shapes", [10])]
    culprits = [{"value": commit} for commit in named]
    answer = {"status": status, "culprits": culprits, "candidates": candidates, "confidence": 0.99, "reason": ""}

    assert judge(history, parts, answer, commits, runs_made=20).grade == grade
