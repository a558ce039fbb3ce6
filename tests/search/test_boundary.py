"""The search, against simulated histories."""

import math
import random
from collections import Counter
from itertools import cycle, pairwise

import numpy as np
import pytest

from matrix_bisect.search.boundary import Problem, Search
from matrix_bisect.search.choice import Costs
from matrix_bisect.search.graph import Graph
from matrix_bisect.search.scan import transitions
from worlds import flaky, line, random_graph, solve


def reachable(graph, node):
    seen, todo = set(), [node]
    while todo:
        seen.add(top := todo.pop())
        todo += [parent for parent in graph.parents[top] if parent not in seen]
    return seen


@pytest.mark.parametrize("seed", range(20))
def test_ancestry_agrees_with_a_plain_walk(seed):
    graph = random_graph(random.Random(seed), 60)
    for node in range(graph.size):
        assert set(graph.ancestors(node).nonzero()[0]) == reachable(graph, node)


@pytest.mark.parametrize("seed", range(5))
def test_totals_over_descendants_agree_with_a_plain_walk(seed):
    rng = random.Random(seed)
    graph = random_graph(rng, 60)
    counts = {node: rng.randint(-3, 3) for node in rng.sample(range(graph.size), 20)}
    expected = [0] * graph.size
    for node, count in counts.items():
        for ancestor in reachable(graph, node):
            expected[ancestor] += count
    assert graph.descendant_totals(counts).tolist() == expected


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize(("fix", "jobs"), [(False, 1), (True, 1), (False, 4)])
def test_the_culprit_is_the_answer_or_inside_the_range(deterministic, fix, jobs):
    statuses = Counter()
    for seed in range(60):
        rng = random.Random(seed)
        graph = random_graph(rng, rng.randint(2, 70))
        culprit, broken = rng.randrange(1, graph.size), set()
        for _ in range(rng.randint(0, 3)):
            start = rng.randrange(1, graph.size)
            broken.update(range(start, min(start + rng.randint(1, 12), graph.size - 1)))

        def observe(node, graph=graph, culprit=culprit, broken=broken):
            return "untestable" if node in broken else "bad" if (culprit in reachable(graph, node)) != fix else "good"

        answer, seen, _ = solve(Problem(graph, fix=fix, deterministic=deterministic), observe, jobs=jobs)
        statuses[answer.status] += 1
        assert culprit in answer.nodes, seed
        if answer.status == "found":
            assert answer.previous in graph.parents[culprit]
            assert (answer.previous, "bad" if fix else "good") in seen
        else:
            assert broken & {*answer.nodes, *graph.parents[culprit]}, seed
    assert statuses.keys() == {"found", "range"}


def test_halving_takes_the_fewest_probes_and_jobs_take_fewer_rounds():
    for culprit in (1, 2, 511, 512, 700, 1024):
        observe = flaky(random.Random(0), culprit, 1)
        answer, seen, _ = solve(line(1024, deterministic=True), observe)
        assert (answer.nodes, len(seen)) == ((culprit,), 12)
        answer, seen, rounds = solve(line(1024, deterministic=True), observe, jobs=8)
        assert answer.nodes == (culprit,) and rounds <= 4
        assert {0, 1024} <= {node for node, _ in seen[:8]}


# How many searches are made, and how many of them may go wrong.
FEW_AND_MANY = [(6, 0), pytest.param(40, 2, marks=pytest.mark.stress)]


@pytest.mark.parametrize(("searches", "misses"), FEW_AND_MANY)
@pytest.mark.parametrize("rate", [0.9, 0.5])
def test_a_flaky_failure_is_found(rate, searches, misses):
    right = 0
    for seed in range(100, 100 + searches):
        rng = random.Random(seed)
        culprit = rng.randint(1, 128)
        answer = solve(line(128), flaky(rng, culprit, rate))[0]
        right += (answer.status, answer.nodes) == ("found", (culprit,))
    assert right >= searches - misses


@pytest.mark.parametrize(("searches", "misses"), FEW_AND_MANY)
def test_a_failure_that_is_as_common_on_both_sides_has_no_culprit(searches, misses):
    answers = Counter(solve(line(128), flaky(random.Random(seed), 1, 0.3, 0.3))[0].status for seed in range(searches))
    assert answers["no-culprit"] >= searches - misses


def steady_searches(commits):
    """Return the answer and the runs of a search for each culprit of a steady failure."""
    culprits = range(1, commits + 1)
    return [solve(line(commits), flaky(random.Random(0), culprit, 1))[:2] for culprit in culprits]


def chance_of(seen, culprit, bad_rate, good_rate):
    """Return the chance of exactly these results in a world with this culprit and these rates."""
    chance = 1.0
    for node, result in seen:
        rate = bad_rate if node >= culprit else good_rate
        chance = chance * (rate if result == "bad" else 1 - rate)
    return chance


def test_the_posterior_is_that_of_the_model_as_it_is_written_out():
    # The same sums by another route: rates are drawn from the smooth priors, and not taken from a grid.
    rng = np.random.default_rng(0)
    rate, share = rng.uniform(0, 1, 200_000), rng.beta(1, 3, 200_000)
    kinds = [(1 / 2, 1.0, 0.0), (1 / 6, rate, 0.0), (1 / 12, 1.0, share), (1 / 12, rate, rate * share)]
    seen = [(0, "good"), (4, "bad"), (2, "good"), (3, "bad"), (2, "bad"), (1, "good"), (4, "bad"), (0, "good")]
    weights = [(chance_of(seen, 0, 1.0, 1.0) + np.mean(chance_of(seen, 0, rate, rate))) / 12]
    for culprit in range(1, 5):
        total = 0.0
        for weight, bug, flake in kinds:
            total += weight * np.mean(chance_of(seen, culprit, 1 - (1 - flake) * (1 - bug), flake))
        weights.append(total / 4)
    posterior = Search(line(4), seen).posterior
    assert [posterior.no_culprit, *posterior.culprit[1:]] == pytest.approx(np.array(weights) / sum(weights), rel=0.02)


@pytest.mark.parametrize("commits", [4, 16, 64])
def test_a_steady_failure_is_cheap_and_no_flaky_one_often_passes_for_it(commits):
    searches = steady_searches(commits)
    assert all(answer.status == "found" and answer.confidence >= 0.99 for answer, _ in searches)
    assert np.mean([len(seen) for _, seen in searches]) <= math.log2(commits) + 7.5

    # The exact chance, at every pair of rates, that luck leads down one of these paths to an innocent commit.
    bad_rate, share = np.meshgrid(np.linspace(0.05, 1, 20), np.linspace(0, 0.5, 11))
    wrong = 0.0
    for answer, seen in searches:
        for culprit in set(range(1, commits + 1)) - set(answer.nodes):
            wrong += chance_of(seen, culprit, bad_rate, bad_rate * share) / commits
    assert wrong.max() < 0.015


@pytest.mark.parametrize("fix", [False, True])
def test_a_culprit_is_found_and_not_denied_at_any_rates(fix):
    missed = 0
    for bad_rate, good_rate in [(0.35, 0), (0.9, 0.1), (0.5, 0.1), (1, 0.4)]:
        old_rate, new_rate = (bad_rate, good_rate) if fix else (good_rate, bad_rate)
        for seed in range(6):
            rng = random.Random(seed)
            culprit = rng.randint(1, 24)
            answer = solve(line(24, fix=fix), flaky(rng, culprit, new_rate, old_rate))[0]
            assert answer.status == "found", (bad_rate, good_rate, seed)
            missed += answer.nodes != (culprit,)
    # At one error in a hundred, one miss in 24 searches is common, and two are not.
    assert missed <= 1


@pytest.mark.parametrize("turns", [("good", "bad"), ("bad", "good")])
def test_a_failure_that_comes_on_every_other_run_is_found(turns):
    for culprit in range(1, 12):
        results = cycle(turns)

        def observe(node, culprit=culprit, results=results):
            result = next(results)
            return result if node >= culprit else "good"

        assert solve(line(11), observe)[0].nodes == (culprit,)


def test_a_few_failures_at_the_good_end_do_not_end_the_search():
    assert Search(line(8), [(0, "bad")] * 6 + [(8, "bad")] * 4).answer() is None


def test_the_candidates_left_halve_while_the_runs_agree():
    for answer, seen in steady_searches(32):
        left = [Search(line(32), seen[:runs]).best_so_far().nodes for runs in range(len(seen) + 1)]
        assert all(set(later) <= set(earlier) for earlier, later in pairwise(left))
        assert len(left[3]) <= 20
        assert left[-1] == answer.nodes


def test_a_search_that_must_stop_allows_for_a_lucky_pass():
    search = Search(line(8), [(0, "good"), (8, "bad"), (4, "good")])
    assert search.best_so_far().nodes == (5, 6, 7, 8)
    assert search.give_up().nodes == tuple(range(1, 9))
    assert search.best_so_far().confidence < search.give_up().confidence < 1


def test_a_merge_has_one_predecessor_whatever_the_order_of_the_runs():
    graph, names = Graph.walk("merge", {"merge": ["main", "branch"], "main": ["fork"], "branch": ["fork"]})
    runs = {"fork": ["good"], "main": ["good"] * 6, "branch": ["good"] * 9, "merge": ["bad"] * 8}
    seen = [(names.index(name), result) for name, results in runs.items() for result in results]
    for seed in range(5):
        random.Random(seed).shuffle(seen)
        answer = Search(Problem(graph), seen).answer()
        assert (answer.status, names[answer.nodes[0]], names[answer.previous]) == ("found", "merge", "main")


def test_a_parent_that_failed_once_is_run_again_before_it_spoils_the_answer():
    graph, names = Graph.walk("merge", {"merge": ["good end", "branch"], "branch": ["fork"], "good end": ["fork"]})
    fork, good_end, branch, merge = map(names.index, ["fork", "good end", "branch", "merge"])
    problem = Problem(graph, old=good_end, before={fork})
    seen = [(good_end, "good")] * 8 + [(branch, "bad"), (merge, "bad")] * 8 + [(fork, "bad")]
    assert Search(problem, seen).propose() == [fork]
    assert Search(problem, [*seen, (fork, "good")]).propose() == [fork]  # one pass does not outweigh it
    assert Search(problem, seen + [(fork, "good")] * 3).answer().previous == fork
    assert Search(problem, seen + [(fork, "bad")] * 3).answer().nodes == (fork, branch)


def test_a_fix_on_one_branch_does_not_put_a_flaky_failure_on_the_first_commit_of_another():
    parents = {"broke": ["old"], "fork": ["broke"], "fix": ["fork"], "innocent": ["fork"], "new": ["innocent", "fix"]}
    graph, names = Graph.walk("new", parents)
    node = names.index
    seen = [(node("fix"), "good")] * 30 + [(node("old"), "good")]
    seen += [(node(name), result) for name in ("innocent", "new") for result in ("good", "bad") * 15]
    seen += [(node("fork"), "good"), (node("fork"), "bad")]
    assert Search(Problem(graph), seen).propose() == [node("fork")]

    failing = Search(Problem(graph), seen + [(node("fork"), "bad")] * 2).answer()
    assert (failing.status, failing.nodes) == ("range", (node("fork"), node("innocent")))
    passing = Search(Problem(graph), seen + [(node("fork"), "good")] * 12).answer()
    assert (passing.status, passing.nodes) == ("found", (node("innocent"),))


def test_the_ends_are_checked():
    assert solve(line(8), lambda node: "bad")[0].status == "good-end-fails"
    answer, seen, _ = solve(line(8), lambda node: "good")
    assert answer.status == "not-reproduced" and seen.count((8, "good")) > 20
    assert len(solve(line(8, deterministic=True), lambda node: "good")[1]) == 2


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("jobs", [1, 5])
def test_a_history_that_was_fixed_once_gives_a_real_transition(deterministic, jobs):
    for seed in range(30):
        broke, mended, again = sorted(random.Random(seed).sample(range(1, 64), 3))
        results = ["bad" if broke <= node < mended or node >= again else "good" for node in range(65)]
        answer = solve(line(64, deterministic=deterministic), results.__getitem__, jobs=jobs)[0]
        assert answer.status == "found" and answer.nodes[0] in (broke, again), seed


def test_a_bad_end_that_passes_ends_the_search_though_the_good_end_cannot_be_judged():
    assert Search(line(8, deterministic=True), [(8, "good")]).answer().status == "not-reproduced"


def test_results_that_no_longer_count_are_not_asked_for_again():
    seen = [(0, "good"), (9, "bad"), *[(3, "bad"), (5, "good")] * 4, (6, "bad")]
    search = Search(line(9), seen)
    assert 3 in search.superseded
    assert search.propose()[0] >= 5


def test_a_costly_failure_moves_the_probe_towards_the_good_end():
    search = Search(line(1024, deterministic=True), [(0, "good"), (1024, "bad")])
    assert search.propose() == [512]
    assert search.propose(costs=Costs(good=0.1, bad=20))[0] < 100


def test_a_scan_lists_each_transition_across_what_is_untestable():
    words = {"g": "good", "b": "bad", "u": "untestable"}
    search = Search(line(6, deterministic=True), enumerate(map(words.get, "gbbuggb")))
    assert list(transitions(search)) == [(1, 0, []), (4, 2, [3]), (6, 5, [])]


@pytest.mark.parametrize("deterministic", [True, False])
def test_two_causes_on_two_branches_are_no_flake(deterministic):
    graph, names = Graph.walk("merge", {"merge": ["left", "right"], "left": ["old"], "right": ["old"]})
    problem = Problem(graph, deterministic=deterministic)
    seen = [(node, "good" if name == "old" else "bad") for node, name in enumerate(names)] * 6
    answer = Search(problem, seen).answer()
    assert (answer.status, answer.nodes) == ("found", (names.index("left"),))


def test_the_fork_before_a_range_is_run_although_another_branch_passes():
    parents = {"fork": ["old"], "fix": ["fork"], "hidden": ["fork"], "after": ["hidden"], "new": ["after", "fix"]}
    graph, names = Graph.walk("new", parents)
    results = {"old": "good", "new": "bad", "fix": "good", "hidden": "untestable", "after": "bad"}
    seen = [(names.index(name), result) for name, result in results.items()]
    assert Search(Problem(graph, deterministic=True), seen).propose() == [names.index("fork")]
