"""A prior saves runs where it is right, and never replaces the runs that show the boundary."""

import random
from dataclasses import replace

import numpy as np
import pytest

from matrix_bisect.hunt.earlier import EarlierRun, tally
from matrix_bisect.hunt.trials import Trial
from matrix_bisect.model.probe import Outcome
from matrix_bisect.search.boundary import Problem, Search
from matrix_bisect.search.posterior import Tally
from matrix_bisect.search.prior import Hint, prior_from
from matrix_bisect.search.subsets import Lockstep
from worlds import flaky, line, random_graph, solve


def pointing_to(node, commits):
    return prior_from({hint: [node] for hint in Hint}, commits + 1, range(1, commits + 1))


def steady_runs(problem, culprit):
    answer, seen, _ = solve(problem, flaky(random.Random(0), culprit, 1))
    assert (answer.status, answer.nodes) == ("found", (culprit,))
    return [node for node, _ in seen]


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_right_prior_saves_runs_and_a_wrong_one_costs_a_few(deterministic):
    plain = line(256, deterministic=deterministic)
    usual = len(steady_runs(plain, 77))
    assert len(steady_runs(replace(plain, prior=pointing_to(77, 256)), 77)) <= usual - 5
    for innocent in (1, 76, 78, 200):
        assert len(steady_runs(replace(plain, prior=pointing_to(innocent, 256)), 77)) <= usual + 6


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("jobs", [1, 3])
def test_any_prior_finds_the_culprit_among_merges(seed, jobs):
    rng = random.Random(seed)
    graph = random_graph(rng, 50)
    culprit = rng.randrange(1, graph.size)
    prior = np.array([10 ** rng.uniform(-2, 2) for _ in range(graph.size)])
    problem = Problem(graph, deterministic=seed % 2 == 0, prior=prior)
    answer, _, _ = solve(problem, lambda node: "bad" if graph.ancestors(node)[culprit] else "good", jobs=jobs)
    assert (answer.status, answer.nodes) == ("found", (culprit,))


def test_no_prior_is_strong_enough_to_replace_the_runs_at_the_boundary():
    prior = np.ones(101)
    prior[50] = 1e9
    runs = steady_runs(line(100, prior=prior), 50)
    # As many as where the culprit has a single rival on each side.
    assert runs.count(49) >= 3
    assert runs.count(50) >= 2
    seen = [(0, "good"), (100, "bad"), (49, "good"), (50, "bad"), (50, "bad")]
    assert Search(line(100, prior=prior), seen).answer() is None


def test_once_a_flake_has_shown_a_prior_adds_nothing_to_the_confidence():
    seen = [(0, "good"), (100, "bad"), *[(49, "good")] * 7, *[(50, "bad")] * 5, (50, "good")]
    guided, plain = Search(line(100, prior=pointing_to(50, 100)), seen), Search(line(100), seen)
    assert guided.posterior.culprit[50] > 0.95
    assert guided.chance_of([50]) == plain.chance_of([50]) < 0.9


def test_an_even_prior_changes_nothing():
    seen = [(0, "good"), (30, "bad"), (15, "good"), (22, "bad"), (22, "good"), (9, "good")]
    plain, even = Search(line(30), seen), Search(line(30, prior=np.full(31, 7.0)), seen)
    assert even.posterior.culprit == pytest.approx(plain.posterior.culprit)


def test_a_search_that_gives_up_leaves_out_no_candidate_for_being_unlikely():
    prior = np.ones(101)
    prior[50] = 1e9
    answer = Search(line(100, prior=prior), [(0, "good"), (100, "bad")]).give_up()
    assert answer.nodes == tuple(range(1, 101))


def test_nodes_that_were_not_examined_keep_the_mean_weight():
    prior = prior_from({Hint.EXECUTED: [3, 9]}, 10, among=[2, 3, 4])
    assert prior[3] > prior[9] == 1 > prior[2] > 0
    assert prior[2:5].mean() == pytest.approx(1)
    assert prior_from({Hint.LOADED: [2, 3], Hint.EXECUTED: []}, 10, among=[2, 3]) is None


def test_a_failure_that_was_steady_above_takes_fewer_runs():
    above = Tally(bad_side_fails=6, good_side_passes=6)
    for culprit in (1, 2, 3):
        assert len(steady_runs(line(3, earlier=above), culprit)) < len(steady_runs(line(3), culprit))


def test_a_failure_that_was_flaky_above_takes_more():
    above = Tally(bad_side_fails=4, bad_side_passes=12, good_side_passes=20)
    assert len(steady_runs(line(8, earlier=above), 5)) > len(steady_runs(line(8), 5))


def test_no_number_of_earlier_runs_rules_out_a_flaky_failure():
    above = Tally(bad_side_fails=5000, good_side_passes=5000)
    seen = [(0, "good"), (8, "bad"), (4, "good"), (5, "bad")]
    doubt = 1 - Search(line(8), seen).chance_of([5])
    # The other worlds keep a fifth of their weight, and that of a steady bug grows by about half.
    assert doubt / 8 < 1 - Search(line(8, earlier=above), seen).chance_of([5]) < doubt / 2


def test_an_earlier_run_that_a_search_was_handed_again_counts_once():
    runs = [EarlierRun(True, True, "1.log"), EarlierRun(True, True, "2.log"), EarlierRun(False, False, "3.log")]
    shared = Trial(4, Outcome("fail", log="2.log"), origin="shared")
    assert tally(runs + runs, [shared]) == Tally(bad_side_fails=1, good_side_passes=1)


def test_the_likeliest_change_comes_first_after_what_it_needs():
    lockstep = Lockstep.of(list("abcd"), {"d": ["c"]}).likeliest_first({"a": 1, "b": 2, "c": 1, "d": 9})
    assert ["".join(group) for group in lockstep.groups] == list("cdba")
