"""The search, against simulated histories."""

import random
from collections import Counter

import pytest

from matrix_bisect.search.boundary import Problem, Search
from matrix_bisect.search.choice import Costs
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


@pytest.mark.parametrize("rate", [0.9, 0.5])
def test_a_flaky_failure_is_found(rate):
    right = 0
    for seed in range(100, 140):
        rng = random.Random(seed)
        culprit = rng.randint(1, 128)
        answer = solve(line(128), flaky(rng, culprit, rate))[0]
        right += (answer.status, answer.nodes) == ("found", (culprit,))
    assert right >= 38


def test_a_failure_that_is_as_common_on_both_sides_has_no_culprit():
    answers = Counter(solve(line(128), flaky(random.Random(seed), 1, 0.3, 0.3))[0].status for seed in range(40))
    assert answers["no-culprit"] >= 38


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
    seen = [(0, "good"), (9, "bad"), *[(3, "bad"), (5, "good")] * 3, (6, "bad")]
    assert Search(line(9), seen).propose()[0] >= 5


def test_a_costly_failure_moves_the_probe_towards_the_good_end():
    search = Search(line(1024, deterministic=True), [(0, "good"), (1024, "bad")])
    assert search.propose() == [512]
    assert search.propose(costs=Costs(good=0.1, bad=20))[0] < 100


def test_a_scan_lists_each_transition_across_what_is_untestable():
    words = {"g": "good", "b": "bad", "u": "untestable"}
    search = Search(line(6, deterministic=True), enumerate(map(words.get, "gbbuggb")))
    assert list(transitions(search)) == [(1, 0, []), (4, 2, [3]), (6, 5, [])]
