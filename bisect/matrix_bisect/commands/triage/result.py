"""The result of a triage: the verdicts, the groups that fail alike, and the patterns in their parameters."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from matrix_bisect.executors.devices.masks import MASKS
from matrix_bisect.failures.signature import same_cause
from matrix_bisect.inputs.failures.names import Suite
from matrix_bisect.model.probe import FAILURES
from matrix_bisect.model.results import Group, Pattern, TestVerdict, TriageResult
from matrix_bisect.model.signature import Signature
from matrix_bisect.model.test_id import TestId
from matrix_bisect.search.patterns import find_patterns, siblings

from .command_lines import CommandLines
from .preparation import Triage
from .steps import ids_of

_WORST_FIRST = ("hang", "crash", "fail", "flaky", "collateral")
_MOST_NAMES_OF_A_WORKER = 20_000  # that are looked through for siblings


@dataclass
class _GrowingGroup:
    verdict: str
    signature: Signature  # of its first test
    tests: list[str] = field(default_factory=list)


def make_result(state: Triage) -> TriageResult:
    """Return what is known so far."""
    only_listing = state.session.options.list
    if only_listing:
        verdicts = [TestVerdict(id=test) for test in state.tests]
        patterns = []
    else:
        verdicts = _verdicts(state)
        patterns = _patterns(state, verdicts)
    return TriageResult(
        tests=tuple(verdicts),
        unmatched=tuple(state.unmatched),
        unmatched_reasons=state.unmatched,
        unnamed=state.inputs.unnamed,
        never_ran=state.inputs.never_ran,
        patterns=tuple(patterns),
        groups=group_verdicts(verdicts),
        point=state.collector.point,
        cap=state.verifier.cap,
        listed=only_listing,
        pinned_by=_device_mask(state),
    )


def _device_mask(state: Triage) -> str:
    """Return the variable that gives each test its devices, if --devices names their kind."""
    kind = (state.session.options.devices or "").partition(":")[0]
    return MASKS.get(kind, "")


def group_verdicts(verdicts: Iterable[TestVerdict]) -> tuple[Group, ...]:
    """Group the tests that have one verdict and one cause. The worst verdict comes first, then the largest group."""
    groups: list[_GrowingGroup] = []
    for test in verdicts:
        if test.verdict and test.signature:
            _group_for(test.verdict, test.signature, groups).tests.append(test.id)
    groups.sort(key=lambda group: (_WORST_FIRST.index(group.verdict), -len(group.tests)))
    return tuple(
        Group(verdict=group.verdict, signature=group.signature.text, tests=tuple(group.tests)) for group in groups
    )


def _group_for(verdict: str, signature: Signature, groups: list[_GrowingGroup]) -> _GrowingGroup:
    for group in groups:
        if group.verdict == verdict and same_cause(group.signature, signature):
            return group
    groups.append(_GrowingGroup(verdict, signature))
    return groups[-1]


def _verdicts(state: Triage) -> list[TestVerdict]:
    verifier = state.verifier
    command_lines = CommandLines(state.session.request, verifier.template, verifier.cap)
    verdicts = [command_lines.add_to(verifier.verdict(test)) for test in state.tests]
    for test in state.siblings:
        verdicts.append(replace(command_lines.add_to(verifier.verdict(test)), sibling=True))
    for name, why in state.unmatched.items():
        verdicts.append(TestVerdict(id=name, verdict="missing", reason=why))
    return verdicts


def _patterns(state: Triage, verdicts: Sequence[TestVerdict]) -> list[Pattern]:
    failing = [test.id for test in verdicts if test.verdict in FAILURES]
    # A sibling that the logs list, and do not name as failed, counts as passing.
    outcomes = dict.fromkeys(siblings(failing, _logged_tests(state)), "pass")
    outcomes |= {test.id: test.verdict for test in verdicts if test.verdict}
    return list(find_patterns(outcomes))


def _logged_tests(state: Triage) -> list[str]:
    """Return the tests that the inputs list one by one, whatever became of them."""
    names: list[str] = []
    for order in state.inputs.orders:
        names += [name for name in order[:_MOST_NAMES_OF_A_WORKER] if not TestId(name).is_file]
    return ids_of(names, Suite(state.collector.tests))
