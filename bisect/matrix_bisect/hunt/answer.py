"""Makes one answer of the levels of a descent."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from matrix_bisect.failures.codes import codes_in
from matrix_bisect.failures.messages import mask
from matrix_bisect.model.results import Bump, Check, Culprit, Level, ProbeCount, Proof, RunResult, RunStatus, Transition

from .conclusion import Conclusion, Sides
from .driver import Hunt
from .judges.base import Judge
from .settings import SearchSettings


@dataclass(frozen=True)
class Record:
    """All that a descent has recorded, in order."""

    conclusions: tuple[Conclusion, ...] = ()
    hunts: tuple[Hunt, ...] = ()  # also those that were only side questions
    reasons: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()
    constraint: str | None = None
    latest: str = ""
    environment: str = ""
    bumps: tuple[Bump, ...] = ()
    told: tuple[tuple[str, Check], ...] = ()  # sentences among the reasons that say what a check showed

    @property
    def culprits(self) -> list[Culprit]:
        """The culprits of every level."""
        return [culprit for conclusion in self.conclusions for culprit in conclusion.culprits]

    @property
    def levels(self) -> list[Level]:
        """Each level that was searched."""
        return [conclusion.level for conclusion in self.conclusions if conclusion.level]

    @property
    def deciding(self) -> list[Conclusion]:
        """The conclusions that the answer rests on."""
        return [conclusion for conclusion in self.conclusions if conclusion.decides]

    @property
    def status(self) -> RunStatus:
        """The status of the answer. A level that only narrowed the question has found nothing yet."""
        if not self.deciding:
            return "inconclusive"
        status = self.deciding[-1].status
        if status == "found" and not self.culprits:
            return "inconclusive"
        if status == "found" and self._is_mostly_creep:
            return "gradual"
        return status

    @property
    def _is_mostly_creep(self) -> bool:
        """Whether the steps in the widest level explain less than its creep does, in every metric that moved."""
        moved = [series for level in self.levels[:1] for series in level.series if series.shifts]
        creeps = [sum(shift.share or 0 for shift in series.shifts if shift.kind == "creep") for series in moved]
        leaves_the_scale = any(shift.share is None for series in moved for shift in series.shifts)
        return bool(creeps) and min(creeps) > 1 / 2 and not leaves_the_scale

    @property
    def fix(self) -> bool:
        """Whether the answer is a fix. A search for a fix stays one, even where it goes on to what the fix avoids."""
        fix = False
        for conclusion in self.deciding:
            if not conclusion.is_in_a_bump:  # a pin may move backwards
                fix = conclusion.fix or (fix and conclusion.is_deeper)
        return fix

    @property
    def failure_rate(self) -> float | None:
        """How often the failure showed in the first level that could tell."""
        rates = [conclusion.failure_rate for conclusion in self.deciding if conclusion.failure_rate is not None]
        return rates[0] if rates else None

    @property
    def reproducer(self) -> str | None:
        """The label of the failing probe that is nearest to the first cause."""
        label = None
        for conclusion in self.conclusions:
            if conclusion.reproducer and (label is None or _narrows_first_cause(conclusion)):
                label = conclusion.reproducer
        return label

    @property
    def sides(self) -> Sides | None:
        """The probes on the two sides of the deepest culprit of the first cause."""
        found = [one.sides for one in self.conclusions if one.sides and _narrows_first_cause(one)]
        return found[-1] if found else None


def _narrows_first_cause(conclusion: Conclusion) -> bool:
    return conclusion.is_found and conclusion.cause == 1


def build_result(record: Record, settings: SearchSettings, judge: Judge) -> RunResult:
    """Return the answer. `judge` is the one of the first failure that was hunted."""
    conclusions = record.conclusions
    bad_outcomes = [trial.outcome for hunt in record.hunts for trial in hunt.evidence.judged_as("bad")]
    faults = [conclusion.fault for conclusion in conclusions if conclusion.fault]
    proof = None
    if record.culprits:
        told = [check for sentence, check in record.told if sentence in record.reasons]
        checks = tuple(replace(check, is_in_reason=check in told) for check in record.checks)
        proof = Proof(proven=all(conclusion.proven for conclusion in conclusions), checks=checks)
    return RunResult(
        status=record.status,
        direction="fixed" if record.fix else "introduced",
        reason=" ".join(dict.fromkeys(record.reasons)),
        culprits=tuple(sorted(record.culprits, key=lambda culprit: culprit.cause)),
        bumps=record.bumps,
        candidates=conclusions[-1].candidates if conclusions else (),
        confidence=_confidence(record),
        failure_rate=record.failure_rate and round(record.failure_rate, 2),
        signature=judge.signature(bad_outcomes),
        probes=ProbeCount(run=settings.spent["run"], reused=settings.spent["reused"]),
        constraint=record.constraint,
        latest=record.latest,
        transitions=_transitions(conclusions),
        other_failures=_untestable_by_reason(record.hunts, {culprit.value for culprit in record.culprits}),
        levels=tuple(record.levels),
        error=faults[-1] if faults else "",
        proof=proof,
        differences=record.sides.differences if record.sides else (),
        environment=record.environment,
        changed_outside=any(hunt.has_drifted for hunt in record.hunts),
    )


def _confidence(record: Record) -> float:
    """Return the chance that every level is right."""
    if not record.levels:
        return 0.0
    return round(math.prod(conclusion.confidence for conclusion in record.deciding), 6)


def _transitions(conclusions: Sequence[Conclusion]) -> tuple[Transition, ...]:
    for conclusion in reversed(conclusions):
        if conclusion.transitions is not None:
            return conclusion.transitions
    return ()


def _untestable_by_reason(hunts: Sequence[Hunt], blamed: Collection[str | None]) -> dict[str, tuple[str, ...]]:
    """Return the names of the candidates that could not be tested and are not blamed, by the reason for that."""
    names: dict[str, list[str]] = defaultdict(list)
    first_wordings: dict[object, str] = {}  # of the reasons that differ only in addresses and the like
    for hunt in hunts:
        for trial in hunt.evidence.trials:
            judgement, reason = hunt.evidence.judgement_of(trial)
            is_blamed = hunt.candidates.kind == "commit" and hunt.name_of(trial.node) in blamed
            if judgement == "untestable" and reason and not is_blamed:
                wording = first_wordings.setdefault((mask(reason), repr(codes_in(reason))), reason)
                names[wording].append(hunt.name_of(trial.node))
        for node, reason in hunt.candidates.unusable.items():
            names[reason].append(hunt.name_of(node))
    return {reason: tuple(dict.fromkeys(some)) for reason, some in names.items()}
