"""What a descent has established so far. It can be read as a result at any moment."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, cast

from matrix_bisect.failures.codes import codes_in
from matrix_bisect.failures.messages import mask
from matrix_bisect.failures.signature import common_text
from matrix_bisect.model.events import Event
from matrix_bisect.model.probe import FAILURES, Outcome, Probe, Signature
from matrix_bisect.model.results import Check, Culprit, Level, ProbeCount, Proof, RunResult, RunStatus, Transition
from matrix_bisect.runtime.session import Session
from matrix_bisect.search.scan import transitions
from matrix_bisect.support.units import count

from .candidates import Candidates
from .driver import Hunt
from .judges.failure import FailureJudge
from .settings import SearchSettings
from .subsets import MixSearch

MOST_CAUSES = 5
_PLURALS = {"axis": "axes", "version": "releases"}


@dataclass
class Progress:
    session: Session
    settings: SearchSettings
    on_level: Callable[[Progress], None] = lambda progress: None
    culprits: list[Culprit] = field(default_factory=list)
    levels: list[Level] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    hunts: list[Hunt] = field(default_factory=list)
    status: RunStatus = "inconclusive"
    candidates: Sequence[str] | None = None  # None while a search is under way
    fix: bool = False
    confidence: float = 1.0
    failure_rate: float | None = None
    reproducer: str | None = None  # the label of a probe that failed
    transitions: tuple[Transition, ...] = ()
    constraint: str | None = None
    latest: str = ""
    fault: str = ""
    mixes: MixSearch | None = None
    boundary: tuple[Probe, Probe] | None = None  # the good and the bad side of the deepest culprit

    checks: list[Check] = field(default_factory=list)
    proven: bool = True
    _last_fix: bool = False  # the direction of the level that was closed last
    cause: int = 1  # the number of the cause that is being followed
    environment: str = ""
    first_judge: FailureJudge | None = None  # kept while another failure is hunted

    def start(self, space: Candidates, title: str = "", *, scan: bool = False) -> Hunt:
        self.candidates = None
        checks_ends = self.settings.is_users_command and not self.levels and not self.culprits
        self.hunts.append(Hunt(self.session, self.settings, space, title=title, scan=scan, checks_ends=checks_ends))
        return self.hunts[-1]

    def describe_environment(self, outcomes: Iterable[Outcome]) -> None:
        """Say once what was made of the project's declarations, from the first outcome that tells."""
        if not self.environment and (summary := next(filter(None, (o.chosen.summary for o in outcomes)), "")):
            self.environment = summary
            self.session.note(f"environment: {summary} (--group, --extra, --python and --project-env choose otherwise)")

    def start_over(self) -> None:
        """Forget a search that found nothing, so that another can take its place."""
        self.levels, self.reasons, self.hunts, self.reproducer, self.confidence = [], [], [], None, 1.0
        self.settings.judge = replace(self.settings.judge, targets=[], settled=False)

    def close(
        self,
        hunt: Hunt,
        status: str | None = None,
        candidates: Sequence[str] | None = None,
        level: Level | None = None,
        confidence: float | None = None,
    ) -> bool:
        """End a level, and say whether it found its culprit. One that did not leaves the earlier answer."""
        level = level or hunt.level()
        level = replace(level, status=cast(RunStatus, status or level.status))
        found, answer = level.status == "found", hunt.answer
        level = replace(
            level, candidates=() if found else tuple(level.candidates if candidates is None else candidates)
        )
        level = replace(level, reason="" if found else _why(hunt, level, deeper=bool(self.culprits)))
        self.levels.append(level)
        self.candidates, self.mixes = level.candidates, None
        self.reasons += [level.reason] if level.reason else []
        self.boundary = (found and hunt.boundary()) or self.boundary
        if found or not self.culprits:
            # A search for a fix stays one, even where it goes on to what the fix avoids.
            self.status, self.fix = level.status, hunt.space.fix or (self.fix and bool(self.culprits))
            self.confidence *= answer.confidence if confidence is None else confidence
            self._last_fix = hunt.space.fix
            if not self.settings.deterministic and self.failure_rate is None:
                self.failure_rate = answer.failure_rate
        if (found or not self.reproducer) and (node := hunt.failing_node()) is not None:
            self.reproducer = hunt.space.names[node]
        if found:
            self._record_proof(hunt)
        if hunt.scan:
            names, fails = hunt.space.names, hunt.search.fails
            self.transitions = tuple(
                Transition(
                    value=names[node], previous=names[before], to="bad" if node in fails else "good",
                    untestable=tuple(names[other] for other in between),
                )
                for node, before, between in transitions(hunt.search)
            )  # fmt: skip
        damaged = [
            t.outcome.reason for t in hunt.evidence.counted if t.outcome.kind == "infra" and t.node in answer.nodes
        ]
        if damaged and not found and not self.culprits:
            self.fault = damaged[0]
        if hunt.evidence.all_dated:
            self.session.note(
                "an end did not behave as claimed with today's dependencies, so every candidate was tried with "
                "dependencies as of its " + ("release date" if hunt.space.kind == "version" else "date")
            )
        elif rescued := sorted({t.node for t in hunt.evidence.counted if t.dated}):
            names_ = ", ".join(hunt.space.names[node] for node in rescued)
            day = "release date" if hunt.space.kind == "version" else "commit's date"
            self.session.note(f"tried again with dependencies as of the {day}, as today's failed: {names_}")
        return found

    @property
    def follows_other_failures(self) -> bool:
        """Return whether a second failure is part of the question. It is not where the user has said which matters."""
        options = self.session.options
        is_narrowed = options.match or options.test or self.settings.metric
        return self.settings.is_users_command and not is_narrowed and self.cause < MOST_CAUSES

    @property
    def hunted_tests(self) -> set[str | None]:
        """Return the tests that have been searched for."""
        tests: set[str | None] = set()
        for hunt in self.hunts:
            tests |= {hunt.evidence.judge.test, *(target.test for target in hunt.evidence.judge.targets)}
        return tests

    @contextlib.contextmanager
    def another_cause(self, judge: FailureJudge) -> Iterator[None]:
        """Follow one more cause, with a judge of its own. What is found meanwhile does not replace the first."""
        first, reproducer, boundary = self.settings.judge, self.reproducer, self.boundary
        self.first_judge = self.first_judge or first
        self.settings.judge, self.cause = judge, self.cause + 1
        try:
            yield
        finally:
            self.settings.judge, self.reproducer, self.boundary = first, reproducer, boundary

    def _record_proof(self, hunt: Hunt) -> None:
        """Note what the two sides of a boundary showed, and say if that rests on a shortcut or is not all."""
        claims = hunt.prover.witnesses(hunt.answer, hunt.search)
        for kind, (node, claim) in zip(("before", "after"), claims.items(), strict=False):
            trials, name = hunt.prover.trials_at(node), hunt.space.names[node]
            clean = [trial for trial in trials if not trial.shortcuts & hunt.settings.trusted]
            manner = "from a clean checkout and build" if clean else "on a build that was taken on trust"
            text = f"{name} was {claim} {manner}"
            self.checks.append(Check(kind=cast(Any, kind), candidate=name, judgement=claim, text=text))
            if not clean:
                self.proven = False
                self.reasons.append("The answer is unproven: --trust-build skipped the clean build.")
            failing = [trial.outcome for trial in trials if trial.outcome.kind in FAILURES]
            if claim == "good" and hunt.space.fix and len(failing) == len(trials) and not hunt.settings.metric:
                self.reasons.append(f"The command still fails at {name}, in another way: {failing[0].reason}.")

    def blame(self, *culprits: Culprit) -> None:
        hunted = self.settings.judge.targets[:1]
        failure = "".join(found.test or found.text for found in hunted)
        direction: Literal["introduced", "fixed"] = "fixed" if self._last_fix else "introduced"
        self.culprits += [
            replace(culprit, direction=direction, cause=self.cause, failure=failure) for culprit in culprits
        ]
        for culprit in culprits:
            self.session.emit(Event("found", str(culprit), status=culprit.kind))
        self.on_level(self)

    def _signature(self) -> Signature | None:
        judge, metric = self.first_judge or self.settings.judge, self.settings.metric
        if metric:
            return metric.signature() if metric.threshold is not None else None
        seen = [
            found
            for hunt in self.hunts
            for trial, (judgement, _) in hunt.evidence.counted.items()
            if judgement == "bad"
            for found in judge.hunted(trial.outcome)[:1]
        ]
        return replace(judge.targets[0], text=common_text([judge.targets[0], *seen])) if judge.targets else None

    def result(self) -> RunResult:
        others: dict[str, dict[str, None]] = defaultdict(dict)
        wordings: dict[object, str] = {}  # the first of the reasons that differ only in addresses and the like
        for hunt in self.hunts:
            for trial in hunt.evidence.trials:
                judgement, reason = hunt.evidence.judgement_of(trial)
                if judgement == "untestable" and reason:
                    reason = wordings.setdefault((mask(reason), repr(codes_in(reason))), reason)
                    others[reason][hunt.space.names[trial.node]] = None
            for node, reason in hunt.space.unusable.items():
                others[reason][hunt.space.names[node]] = None
        levels, candidates = self.levels, self.candidates
        if candidates is None and self.hunts:  # cut short in mid-search
            levels = [*levels, self.hunts[-1].level()]
            candidates = self.mixes.left() if self.mixes else levels[-1].candidates
        return RunResult(
            status=self.status,
            direction="fixed" if self.fix else "introduced",
            reason=" ".join(dict.fromkeys(self.reasons)),
            culprits=tuple(self.culprits),
            candidates=tuple(candidates or ()),
            confidence=round(self.confidence, 6) if self.levels else 0.0,
            failure_rate=self.failure_rate and round(self.failure_rate, 2),
            signature=self._signature(),
            probes=ProbeCount(run=self.settings.spent["run"], reused=self.settings.spent["reused"]),
            constraint=self.constraint,
            latest=self.latest,
            transitions=self.transitions,
            other_failures={reason: tuple(names) for reason, names in others.items()},
            levels=tuple(levels),
            error=self.fault,
            proof=Proof(proven=self.proven, checks=tuple(self.checks)) if self.culprits else None,
            environment=self.environment,
            changed_outside=any(hunt.has_drifted for hunt in self.hunts),
        )


def _why(hunt: Hunt, level: Level, *, deeper: bool) -> str:
    problem, search = hunt.problem, hunt.search
    names = (hunt.space.names[node][:40] for node in (problem.good, problem.bad))
    good, bad = ("" if name.startswith("the ") else f", {name}," for name in names)
    reasons = {**hunt.space.unusable, **{sample.position: sample.reason for sample in hunt.samples()}}
    lead = (
        f"The search of {level.name}{level.name and ' '}{_PLURALS.get(level.kind, level.kind + 's')} went no further. "
        if deeper
        else ""
    )
    if deeper and level.kind == "commit" and level.name and level.status in ("good-end-fails", "not-reproduced"):
        lead += "Built from source, it does not behave as it did before. "
    if hunt.reason:
        return lead + hunt.reason
    if level.status == "not-reproduced":
        if problem.bad in search.untestable:
            return f"{lead}The bad end{bad} could not be tested: {reasons.get(problem.bad, '')}."
        swapped = any(outcome.kind != "pass" and outcome.ran for outcome in hunt.evidence.outcomes(problem.good))
        hint = " The good end failed: are the two swapped?" if swapped else ""
        metric = hunt.settings.metric
        if metric and metric.threshold is not None:
            return f"{lead}The bad end{bad} is not worse by enough: {metric.signature().text}."
        return f"{lead}The bad end{bad} did not show the failure in {count(search.passes[problem.bad], 'run')}.{hint}"
    if level.status == "good-end-fails":
        return f"{lead}The good end{good} shows the same failure{': it is not fixed yet' if problem.fix else ''}."
    if level.status == "no-culprit":
        runs = search.fails.total() + search.passes.total()
        return f"{lead}The failure comes and goes on both sides: {search.fails.total()} of {runs} runs failed."
    if level.status == "range":
        end = (
            f" The good end could not be tested: {reasons.get(problem.good, '')}."
            if problem.good in search.untestable
            else ""
        )
        hidden = [hunt.outcome_at(node) for node in hunt.answer.nodes if node in search.untestable]
        if hidden and not end and all(outcome and outcome.kind in FAILURES for outcome in hidden):
            end = " They fail in another way: if that counts too, --any-failure finds the first of them."
        return f"{lead}Untestable candidates hide the boundary; {len(level.candidates)} could be the culprit.{end}"
    spent = "The time budget ran out" if hunt.session.scheduler.out_of_time else "--max-probes was reached"
    if not hunt.session.scheduler.out_of_time and hunt.settings.probes_left > 0:
        spent = "No further probe could tell more"
    return f"{lead}{spent}, with {count(len(level.candidates), 'candidate')} left."
