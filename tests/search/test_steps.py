"""The search for steps in a number, against simulated histories."""

import math
import random

import pytest

from matrix_bisect.search.graph import Graph
from matrix_bisect.search.steps.levels import Levels
from matrix_bisect.search.steps.pairs import evidence_above_zero
from noisy import blamed, machine, solve
from worlds import random_graph


def exactly(*readings, **options):
    """Search a line whose nodes always give these readings."""
    values = [float(one) if isinstance(one, int) else one for one in readings]
    return solve(len(values), values.__getitem__, **options)


def changes(search):
    return [(change.kind, change.previous, change.node) for change in search.changes]


def test_an_exact_step_takes_little_more_than_halving():
    for culprit in (1, 333, 1024):
        search = exactly(*[5] * culprit, *[7] * (1025 - culprit))
        assert changes(search) == [("step", culprit - 1, culprit)]
        assert len(search.runs.in_order) <= 10 + 8
    assert len(exactly(*[5] * 333, *[7] * 692, deterministic=True).runs.in_order) == 10 + 4


def test_values_that_span_orders_of_magnitude_are_compared_by_ratio():
    search = exactly(1e-7, 1e-7, 1e-2, 1e-2, 3e-2, 3e-2)
    assert [(one.before, one.after, round(one.share, 2)) for one in search.changes] == [
        (1e-7, 1e-2, 0.91),
        (1e-2, 3e-2, 0.09),
    ]
    assert blamed(exactly(0, 0, 1e-4, 1e-4, 1e-4, 1, 1)) == [2, 5]


def test_numbers_may_fall_and_cross_zero():
    assert blamed(exactly(3, 3, -1, -1, -5, -5)) == [2, 4]


@pytest.mark.parametrize("values", [range(100, 270, 10), range(17), range(1, 18), range(1, 5000), range(9, 0, -1)])
def test_creep_blames_nobody(values):
    assert changes(exactly(*values)) == [("creep", 0, len(values) - 1)]


def test_a_step_is_told_from_the_creep_around_it():
    search = exactly(*(100 + node + 50 * (node >= 20) for node in range(51)))
    assert changes(search) == [("creep", 0, 19), ("step", 19, 20), ("creep", 20, 50)]
    assert sum(change.share for change in search.changes) == pytest.approx(1)


def test_a_few_equal_neighbours_are_each_a_step():
    assert blamed(exactly(10, 10, 10, 20, 30, 40, 40, 40)) == [3, 4, 5]


def test_a_slowdown_that_was_mended_is_not_blamed():
    search = exactly(*[10] * 3, *[30] * 8, *[10] * 3, *[12] * 3)
    assert blamed(search) == [14]
    assert [change.node for change in search.changes if not change.blamed] == [3, 11]
    partly = exactly(*[10] * 3, *[30] * 8, *[12] * 3, *[20] * 3)
    assert [(change.node, round(change.share, 2)) for change in partly.changes if change.blamed] == [
        (3, 0.2),
        (14, 0.8),
    ]


def test_only_a_scan_sees_steps_that_cancel():
    values = (10, 20, 10, 10, 10, 10, 15, 15, 15)
    assert [change.node for change in exactly(*values).changes] == [6]
    assert [change.node for change in exactly(*values, scan=True).changes] == [1, 2, 6]


def test_a_factor_is_asked_of_the_ends_and_picks_among_the_steps():
    assert exactly(10, 10, 15, factor=2).ends == "too-close"
    assert blamed(exactly(10, 13, 13, 13, 13, 40, 40, factor=2)) == [5]


def test_ends_that_leave_nothing_to_search():
    assert exactly(5, 9, 5).ends == "alike"
    assert exactly(9, 5, more_is_worse=True).ends == "swapped"
    assert exactly(9, 5, more_is_worse=True, fix=True).ends == "differ"
    assert exactly("nan", 5, "nan").ends == "good-end-fails"
    assert exactly(5, 5, None).ends == "blank"


@pytest.mark.parametrize("word", ["nan", "inf", "hang", "crash"])
def test_a_word_at_the_bad_end_is_a_result_and_earlier_steps_count_too(word):
    assert blamed(exactly(1, 1, 9, 9, 9, word, word, word)) == [2, 5]
    assert blamed(exactly(word, word, word, 1, 1, 1, fix=True)) == [3]


def test_a_stretch_without_numbers_is_blamed_only_if_it_is_off_the_scale():
    assert blamed(exactly(1, 1, "nan", "nan", "nan", 9, 9)) == [2]
    assert blamed(exactly(1, 1, "nan", "nan", "nan", 1, 9)) == [6]
    for hole in (None, "crash"):
        (change,) = exactly(1, 1, hole, hole, 9, 9).changes
        assert (change.kind, change.suspects) == ("range", (2, 3, 4))


def test_a_nan_that_comes_and_goes_is_followed_to_its_start():
    named = []
    for seed in range(30):
        rng = random.Random(seed)
        named += blamed(solve(33, lambda node, rng=rng: "nan" if node >= 11 and rng.random() < 0.6 else 1.0))
    assert set(named) == {11} and len(named) >= 24


def test_steps_are_found_inside_merged_branches():
    for seed in range(30, 55):
        rng = random.Random(seed)
        graph = random_graph(rng, 40)
        culprits = sorted(rng.sample(range(1, graph.size), 2))
        numbers = [10.0 + 5 * graph.ancestors(node)[culprits].sum() for node in range(graph.size)]
        assert blamed(solve(graph, numbers.__getitem__)) == culprits, seed
        words = ["nan" if graph.ancestors(node)[culprits[0]] else 1.0 for node in range(graph.size)]
        assert blamed(solve(graph, words.__getitem__)) == culprits[:1], seed


def test_a_merge_is_blamed_only_if_its_branch_is_seen_to_be_innocent():
    graph, names = Graph.walk("merge", {"merge": ["main", "side"], "main": ["old"], "side": ["old"]})
    numbers = {"old": 1.0, "main": 1.0, "side": 1.0, "merge": 2.0}
    assert blamed(solve(graph, lambda node: numbers[names[node]])) == [names.index("merge")]
    numbers["side"] = None
    (change,) = solve(graph, lambda node: numbers[names[node]]).changes
    assert (change.kind, [names[node] for node in change.suspects]) == ("range", ["side", "merge"])


@pytest.mark.parametrize("trouble", [{}, {"outliers": 0.05}, {"drift": lambda run: 0.002 * run}])
def test_a_step_of_three_deviations_is_found(trouble):
    for culprit in range(3, 64, 12):
        measure = machine(random.Random(culprit), lambda node, at=culprit: 0.03 * (node >= at), 0.01, **trouble)
        assert blamed(solve(65, measure)) == [culprit]


def test_a_machine_that_slows_down_is_not_blamed_on_code():
    for moment in range(1, 12):
        for noise in (0.0, 0.01):
            drift = lambda run, moment=moment: 0.5 * (run > moment)  # noqa: E731
            assert blamed(solve(33, machine(random.Random(moment), lambda node: 0.0, noise, drift=drift))) == []


def test_a_number_that_is_one_of_two_by_luck_is_seldom_taken_for_exact():
    rng = random.Random(0)
    named = [blamed(solve(17, lambda node: rng.choice((12.0, 13.0)), most_pairs=2, limit=30)) for _ in range(300)]
    assert sum(map(bool, named)) <= 6


def test_looking_after_every_pair_does_not_make_false_evidence():
    rng = random.Random(0)
    fooled = 0
    for _ in range(300):
        differences = [rng.expovariate(1) - rng.expovariate(1) for _ in range(25)]
        fooled += any(evidence_above_zero(differences[:seen]) >= 20 for seen in range(1, 26))
    assert fooled <= 300 / 20


def test_levels_allow_for_drift_and_an_outlier():
    rng = random.Random(0)
    nodes = [0, 1] * 10 + [2, 1] * 10  # the machine is much slower by the time that node 2 runs
    values = [(node == 2) + 0.05 * run + rng.gauss(0, 0.05) for run, node in enumerate(nodes)]
    values[24] += 30
    size, error = Levels(nodes, values).difference(0, 2)
    assert math.isclose(size, 1, abs_tol=0.2) and 0 < error < 0.1
