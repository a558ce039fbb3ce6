"""The steps of a triage, from the names in its inputs to runs of the real tests."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

from matrix_bisect.inputs.failures.names import Match, Suite
from matrix_bisect.model.events import Event
from matrix_bisect.model.probe import FAILURES
from matrix_bisect.model.test_id import TestId
from matrix_bisect.search.patterns import siblings
from matrix_bisect.support.units import count

from .preparation import Triage

# Between the parts of a name, as any runner spells it.
_NAME_SEPARATOR = re.compile(r"::|\.")


def match_names(state: Triage) -> Suite:
    """
    Find the real test for each name, and return the suite that they were found in.

    A name that fits nothing, or several tests, is reported and never guessed.
    """
    names = state.inputs.names
    suite = state.collector.suite(name.text for name in names)
    found: dict[str, None] = {}  # an ordered set
    # Weak names come last, as they count only where nothing better names the test.
    for name in sorted(names, key=lambda name: name.weak):
        match = suite.find(name.text, weak=name.weak, near=name.near)
        is_whole_file = name.text.endswith(".py")  # it stands for failures beyond those that are named
        if name.weak and not is_whole_file and _is_named_already(match, found, state.unmatched):
            continue
        if match.problem:
            state.unmatched[match.name] = state.collector.why_not_collected(match.name) or match.problem
        else:
            found.update(dict.fromkeys(match.ids))
    state.tests = list(found)
    if not names:
        state.session.note("the inputs name no failed test; give a log of `pytest -v`, a JUnit file, or the tests' ids")
    return suite


def run_each_alone(state: Triage) -> None:
    """Run each test in a process of its own, often enough to tell flaky from steady."""
    state.session.emit(Event("step", f"Running {count(len(state.tests), 'test')}, each alone"))
    state.verifier.alone(state.tests)


def replay_workers(state: Triage) -> None:
    """Run the tests that pass alone after those that their worker ran before them, to find what poisons them."""
    for order in state.inputs.orders:
        passing_alone = {_function_name(test) for test in state.tests if state.verifier.passes_alone(test)}
        if not passing_alone:
            return
        if names := _up_to_the_last_of(passing_alone, order):
            tests = ids_of(names, state.collector.suite(names))
            state.verifier.find_poisoners([test for test in tests if not TestId(test).is_file])


def find_prerequisites(state: Triage, suite: Suite) -> None:
    """Run the tests that fail alone after the earlier ones of their file, to find those that depend on another."""
    files = dict.fromkeys(TestId(test).file for test in state.tests if state.verifier.fails_alone(test))
    for file in files:
        in_file = [test for test in suite.ids if TestId(test).file == file and test != file]
        state.verifier.find_prerequisites(in_file)


def run_siblings(state: Triage, suite: Suite) -> None:
    """Run the other variants of each failing test, which shows the parameters that matter."""
    failing = [test for test in state.tests if state.verifier.verdict(test).verdict in FAILURES]
    state.siblings = [test for test in siblings(failing, suite.ids) if test not in state.tests]
    state.session.emit(Event("step", f"Running {count(len(state.siblings), 'sibling')}"))
    state.verifier.alone(state.siblings)


def ids_of(names: Iterable[str], suite: Suite) -> list[str]:
    """Return the tests that these names stand for, in order. A name that fits no one test is left out."""
    ids: list[str] = []
    for name in names:
        match = suite.find(name)
        if not match.problem:
            ids += match.ids
    return ids


def _is_named_already(match: Match, found: Collection[str], unmatched: Iterable[str]) -> bool:
    if any(test in found for test in match.ids):
        return True
    return _function_name(match.name) in map(_function_name, unmatched)


def _up_to_the_last_of(functions: Collection[str], order: Sequence[str]) -> Sequence[str]:
    """Return a worker's order as far as the last name that may be one of these functions."""
    for at in reversed(range(len(order))):
        # A log of dots names only files, and any of them may hold the function.
        if _function_name(order[at]) in functions or order[at].endswith(".py"):
            return order[: at + 1]
    return []


def _function_name(name: str) -> str:
    """Return `test_x` for `a.py::C::test_x[p]`, and for `a.C.test_x`."""
    without_parameters = name.partition("[")[0]
    return _NAME_SEPARATOR.split(without_parameters)[-1]
