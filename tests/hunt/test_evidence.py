"""The judge and the evidence, against simulated worlds in which the truth is known."""

import random
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from matrix_bisect.hunt.drift import Drift, look_for_drift
from matrix_bisect.hunt.proof import Proof
from matrix_bisect.hunt.shortcuts import Misled, Shortcuts
from matrix_bisect.hunt.trials import ProbeRequest
from matrix_bisect.search.boundary import Search
from simulated import FULL_CAP, PASSED, UNBUILT, add, evidence_of, failed, hung, solve

SIZE = 24
NODES = st.integers(1, SIZE)
INNER_NODES = st.sets(st.integers(1, SIZE - 1), max_size=10)
OTHER = failed("ImportError: libcudnn is missing")


@given(NODES, INNER_NODES, INNER_NODES, st.booleans())
def test_other_failures_and_broken_builds_are_never_blamed(culprit, other, unbuilt, deterministic):
    def world(request):
        if request.node in unbuilt:
            return UNBUILT
        if request.node in other:
            return OTHER
        return failed() if request.node >= culprit else PASSED

    answer = solve(evidence_of(SIZE, deterministic=deterministic), world)
    is_hidden = {culprit - 1, culprit} & (other | unbuilt)
    assert answer.status == ("range" if is_hidden else "found")
    assert culprit in answer.nodes


@given(NODES, st.integers(0, 1000))
def test_a_random_name_in_the_message_makes_no_other_failure(culprit, seed):
    dice = random.Random(seed)

    def world(request):
        worker = "".join(dice.choices("abcdefghij", k=8))
        return failed(f"RuntimeError: the worker {worker} was lost") if request.node >= culprit else PASSED

    answer = solve(evidence_of(SIZE), world)
    assert (answer.status, answer.nodes) == ("found", (culprit,))


@given(st.integers(2, SIZE // 2))
def test_a_glitch_in_the_first_run_of_the_bad_end_is_not_hunted(culprit):
    evidence = add(evidence_of(SIZE), (0, PASSED), (SIZE, OTHER))
    answer = solve(evidence, lambda request: failed() if request.node >= culprit else PASSED)
    assert (answer.status, answer.nodes) == ("found", (culprit,))
    assert "kernel" in evidence.judge.targets[0].text


@given(NODES, INNER_NODES)
def test_a_candidate_that_only_builds_with_its_fallback_is_rescued(culprit, unbuilt):
    def world(request):
        if request.node in unbuilt and not request.fallback:
            return UNBUILT
        return failed() if request.node >= culprit else PASSED

    evidence = evidence_of(SIZE, has_fallback=True, deterministic=True)
    assert solve(evidence, world).nodes == (culprit,)
    assert {trial.node for trial in evidence.counted if trial.fallback} <= unbuilt


@given(NODES)
def test_if_the_good_end_needs_its_fallback_every_candidate_gets_it(culprit):
    def world(request):
        return PASSED if request.fallback and request.node < culprit else failed()

    evidence = evidence_of(SIZE, has_fallback=True, deterministic=True)
    assert solve(evidence, world).nodes == (culprit,)
    assert all(trial.fallback for trial in evidence.counted)


def test_caps_are_short_only_while_a_hang_is_hunted():
    hang = add(evidence_of(SIZE), (0, PASSED), (SIZE, hung(FULL_CAP)))
    failure = add(evidence_of(SIZE), (0, PASSED), (SIZE, failed()))
    assert PASSED.seconds < hang.short_cap < FULL_CAP / 10
    assert failure.short_cap is None


def test_a_hang_under_a_short_cap_is_forgotten_once_a_passing_run_took_as_long():
    evidence = add(evidence_of(SIZE), (0, PASSED), (SIZE, hung(FULL_CAP)), (12, hung(5.0)))
    assert (12, "bad") in evidence.observations
    add(evidence, (6, replace(PASSED, seconds=4.9)))
    assert (12, "bad") not in evidence.observations


def test_an_answer_from_shortcuts_needs_clean_runs_on_both_sides():
    stale = {"shortcuts": ("incremental-build",)}
    evidence = add(evidence_of(1, deterministic=True), (0, replace(PASSED, **stale)), (1, replace(failed(), **stale)))
    search = Search(evidence.problem, evidence.observations)
    missing = Proof(evidence, search, search.answer()).missing()
    assert [(request.node, request.clean) for request in missing] == [(0, True), (1, True)]
    add(evidence, (0, PASSED), (1, failed()))
    assert Proof(evidence, search, search.answer()).missing() == []


def test_a_range_on_one_branch_needs_clean_runs_of_the_failures_that_end_it():
    """Nodes 3 and 4 are on two branches, and only a stale build makes both fail."""
    evidence = evidence_of(5, deterministic=True, parents={0: (), 1: (0,), 2: (1,), 3: (2,), 4: (2,), 5: (3, 4)})
    stale = replace(failed(), shortcuts=("incremental-build",))
    add(evidence, (0, PASSED), (5, failed()), (1, UNBUILT), (2, UNBUILT), (3, stale), (4, stale))
    search = Search(evidence.problem, evidence.observations)
    assert search.answer().nodes == (1, 2)
    assert [request.node for request in Proof(evidence, search, search.answer()).missing()] == [3, 4]


def test_a_guilty_merge_must_fail_after_each_of_its_parents_has_passed():
    evidence = evidence_of(3, deterministic=True, parents={0: (), 1: (0,), 2: (0,), 3: (1, 2)})
    add(evidence, (0, PASSED), (1, PASSED), (3, failed()), (2, PASSED))
    search = Search(evidence.problem, evidence.observations)
    assert [request.node for request in Proof(evidence, search, search.answer()).missing()] == [3]
    add(evidence, (3, failed()))
    assert Proof(evidence, search, search.answer()).missing() == []


def test_a_clean_run_that_disagrees_names_the_shortcut():
    stale_pass = replace(PASSED, shortcuts=("incremental-build",))
    evidence = add(evidence_of(SIZE), (0, PASSED), (SIZE, failed()), (9, stale_pass), (9, failed()))
    assert Shortcuts(evidence).review() == [ProbeRequest(9, full_cap=True, clean=True)]  # it may be a flake
    add(evidence, (9, failed()))
    assert Shortcuts(evidence).review() == Misled(9, frozenset({"incremental-build"}))


def test_a_machine_that_breaks_sends_the_search_back_to_the_good_end():
    evidence = add(evidence_of(SIZE), (0, PASSED), (SIZE, failed()), (12, PASSED), (18, failed()))
    assert look_for_drift(evidence) is None
    add(evidence, *[(node, failed()) for node in (15, 13, 12, 12, 11)])
    while isinstance(request := look_for_drift(evidence), ProbeRequest):
        assert request.node == 0
        add(evidence, (0, failed()))
    assert isinstance(request, Drift) and "The good end passed at first" in request.reason
