"""What one level of a descent has established, as a frozen value."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from matrix_bisect.model.probe import Judgement, Outcome, Probe
from matrix_bisect.model.results import Check, Culprit, Level, OutputDifference, RunStatus, Transition, TrialSummary
from matrix_bisect.search.scan import transitions

from .driver import Hunt
from .explanations import trial_reason, why_no_culprit
from .proof import Proof
from .subsets import MixSearch
from .trials import Suspects, Trial


@dataclass(frozen=True)
class Sides:
    """The probes on the two sides of a boundary."""

    good: Probe
    bad: Probe
    outcomes: tuple[Outcome, ...] = ()  # the good side's, and the bad side's
    differences: tuple[OutputDifference, ...] = ()  # where outputs were compared


@dataclass(frozen=True, kw_only=True)
class Conclusion:
    """The end of one level."""

    status: RunStatus
    level: Level | None = None  # as the report shows it; None if no search was needed
    culprits: tuple[Culprit, ...] = ()
    candidates: tuple[str, ...] = ()  # all that could still be the culprit, if it was not found
    reasons: tuple[str, ...] = ()  # sentences for the answer
    fix: bool = False
    confidence: float = 1.0
    failure_rate: float | None = None
    reproducer: str | None = None  # the label of a probe that failed
    sides: Sides | None = None
    checks: tuple[Check, ...] = ()
    proven: bool = True  # False where a build was taken on trust
    transitions: tuple[Transition, ...] | None = None  # from a scan
    fault: str = ""  # a fault of an index that hides the boundary
    is_deeper: bool = False  # a level above it had found a culprit
    cause: int = 1  # the number of the cause that it belongs to
    is_in_a_bump: bool = False  # it lies inside a pin that a culprit commit moves

    @property
    def is_found(self) -> bool:
        """Whether the level found what it searched for."""
        return self.status == "found"

    @property
    def decides(self) -> bool:
        """Whether it sets the status of the whole answer. A deeper level that finds nothing leaves that as it was."""
        return self.is_found or not self.is_deeper


def summarise(hunt: Hunt) -> Level:
    """Return a search as the report shows it, finished or not."""
    candidates = hunt.candidates
    return Level(
        kind=candidates.kind,
        name=candidates.name,
        status=hunt.answer.status,
        size=candidates.graph.size,
        candidates=tuple(map(hunt.name_of, hunt.answer.nodes)),
        samples=_trial_summaries(hunt),
        series=hunt.series,
    )


def conclude_hunt(hunt: Hunt, *, is_deeper: bool) -> Conclusion:
    """Return what a finished search has established."""
    return _conclude(hunt, summarise(hunt), hunt.answer.confidence, is_deeper=is_deeper)


def conclude_mixes(search: MixSearch, *, is_deeper: bool) -> Conclusion:
    """Return what a finished search among mixes has established. All its hunts are one level."""
    samples: tuple[TrialSummary, ...] = ()
    for hunt in search.hunts:
        # By hand, each hunt replays all the marks of a mix that an earlier hunt has listed already.
        listed = {sample.candidate for sample in samples if hunt.settings.by_hand}
        samples += tuple(sample for sample in _trial_summaries(hunt) if sample.candidate not in listed)
    first, last = search.hunts[0], search.hunts[-1]
    level = replace(summarise(first), status=search.status, candidates=tuple(search.left()), samples=samples)
    if search.is_found:
        level = replace(level, cleared=tuple(name for name in search.changes.names if name not in search.failing))
        return _conclude(first, level, search.confidence, is_deeper=is_deeper)
    return _conclude(last, level, last.answer.confidence, is_deeper=is_deeper)


def _conclude(hunt: Hunt, level: Level, confidence: float, *, is_deeper: bool) -> Conclusion:
    failing = hunt.failing_node(hunt.answer)
    conclusion = Conclusion(
        status=level.status,
        fix=hunt.candidates.fix,
        confidence=confidence,
        failure_rate=None if hunt.settings.deterministic else hunt.answer.failure_rate,
        reproducer=None if failing is None else hunt.name_of(failing),
        transitions=_transitions(hunt) if hunt.scan else None,
        is_deeper=is_deeper,
    )
    if conclusion.is_found:
        return _with_proof(replace(conclusion, level=replace(level, candidates=())), hunt)
    reason = why_no_culprit(hunt, level, is_deeper=is_deeper)
    return replace(
        conclusion,
        level=replace(level, reason=reason),
        candidates=level.candidates,
        reasons=(reason,),
        fault="" if is_deeper else _fault_among_candidates(hunt),
    )


def _with_proof(conclusion: Conclusion, hunt: Hunt) -> Conclusion:
    """Add what the two sides of the boundary showed, and say if that rests on a shortcut or is not all."""
    checks = []
    reasons = [hunt.remark] if hunt.remark else []
    proven = True
    kinds: tuple[Literal["before", "after"], ...] = ("before", "after")
    claims = Proof(hunt.evidence, hunt.search, hunt.answer).claims
    for kind, (node, claim) in zip(kinds, claims.items(), strict=False):
        name = hunt.name_of(node)
        manner = "from a clean checkout and build"
        as_proof = [trial for trial in hunt.evidence.counted_at(node) if hunt.shortcuts.is_clean(trial)]
        if hunt.settings.by_hand:
            manner = "by the user's mark"
            proven = False
        elif as_proof and all(trial.shortcuts & hunt.settings.trusted for trial in as_proof):
            manner = "on a build that was taken on trust"
            proven = False
            if hunt.settings.cannot_compile:
                reasons.append("The answer is unproven: it rests on wheels that could not be built again here.")
            else:
                reasons.append("The answer is unproven: --trust-build skipped the clean build.")
        checks.append(Check(kind=kind, candidate=name, judgement=claim, text=f"{name} was {claim} {manner}"))
        if failure := _other_failure_at_the_fix(hunt, node, claim):
            reasons.append(f"The command still fails at {name}, in another way: {failure}.")
    sides = None
    if hunt.is_found:
        good, bad = hunt.probe_at(hunt.boundary.good), hunt.probe_at(hunt.boundary.bad)
        sides = Sides(good, bad, hunt.outcomes_beside_boundary(), hunt.differences)
    return replace(conclusion, checks=tuple(checks), reasons=tuple(reasons), proven=proven, sides=sides)


def _other_failure_at_the_fix(hunt: Hunt, node: int, claim: Judgement) -> str | None:
    """Return how the command fails at a fix, if only the hunted failure is gone there."""
    if claim != "good" or not hunt.candidates.fix or hunt.evidence.judge.takes_measurements:
        return None
    trials = hunt.evidence.counted_at(node)
    if all(trial.failed for trial in trials):
        return trials[0].outcome.reason
    return None


def _fault_among_candidates(hunt: Hunt) -> str:
    for trial in hunt.evidence.counted:
        if trial.outcome.kind == "infra" and trial.node in hunt.answer.nodes:
            return trial.outcome.reason
    return ""


def _transitions(hunt: Hunt) -> tuple[Transition, ...]:
    return tuple(
        Transition(
            value=hunt.name_of(node),
            previous=hunt.name_of(before),
            to="bad" if node in hunt.search.fails else "good",
            untestable=tuple(map(hunt.name_of, between)),
        )
        for node, before, between in transitions(hunt.search)
    )


def _trial_summaries(hunt: Hunt) -> tuple[TrialSummary, ...]:
    evidence = hunt.evidence
    return tuple(_trial_summary(hunt, trial) for trial in evidence.trials if trial in evidence.counted)


def _trial_summary(hunt: Hunt, trial: Trial) -> TrialSummary:
    evidence = hunt.evidence
    left = hunt.left_after.get(trial, Suspects())
    return TrialSummary(
        candidate=hunt.name_of(trial.node),
        position=trial.node,
        judgement=evidence.counted[trial].judgement,
        outcome=trial.outcome.kind,
        reason=trial_reason(hunt, trial),
        seconds=trial.outcome.seconds,
        measure=evidence.judge.value(trial.outcome),
        readings=evidence.judge.readings(trial.outcome),
        reused=trial.origin != "run",
        log=trial.outcome.log,
        left=(left.first, left.last),
        suspects=left.number,
    )
