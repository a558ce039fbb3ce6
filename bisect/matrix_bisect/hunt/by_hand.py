"""
A search that runs nothing. It replays the user's marks, and raises `Waiting` with the probes that it needs next.

Every mark costs someone's time, so the ends are taken to be what they are said to be. An end is asked for only if the
answer would rest on it, which keeps both sides of every boundary marked.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from matrix_bisect.model.probe import Judgement, Outcome, Probe
from matrix_bisect.model.results import MarkWord
from matrix_bisect.runtime.marks import Offer, Waiting
from matrix_bisect.runtime.probes import with_image_pinned
from matrix_bisect.runtime.session import Session
from matrix_bisect.search.boundary import Answer
from matrix_bisect.search.choice import Costs

from .candidates import Candidates
from .chooser import Chooser
from .driver import Hunt, StopRule
from .evidence import Evidence
from .judges.base import Judge, Judged
from .settings import SearchSettings
from .trials import Trial

# Spaces read outcomes, so a mark is put in that form.
_OUTCOMES: dict[MarkWord, Outcome] = {
    "good": Outcome("pass", ran=True),
    "bad": Outcome("fail", "marked bad", ran=True),
    "skip": Outcome("empty", "it was skipped", ran=True),
}


class MarkJudge(Judge):
    """Takes each mark at its word."""

    def judge(self, outcome: Outcome) -> Judged:
        """Judge the outcome that stands for a mark."""
        if outcome.kind == "pass":
            return Judged("good")
        if outcome.kind == "fail":
            return Judged("bad", outcome.reason)
        return Judged("untestable", outcome.reason)


class MarkedEvidence(Evidence):
    """The marks of one search, and what is assumed of its ends."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.judge = MarkJudge()
        self.assumed: dict[int, Judgement] = {}  # by end

    def weigh(self) -> None:
        """Derive the observations anew. A mark never calls for another run."""
        self.counted = {trial: self.judge.judge(trial.outcome) for trial in self.trials}
        self.observations = [(node, "untestable") for node in self.candidates.unusable]
        self.observations += self.assumed.items()
        self.observations += [(trial.node, judged.judgement) for trial, judged in self.counted.items()]


class _FewestMarks(Chooser):
    """Chooses as if every probe took the same time, since nobody has timed them."""

    def costs(self) -> Costs:
        return Costs()


class HuntByHand(Hunt):
    """One search among some candidates, each of which the user judges."""

    evidence_class = MarkedEvidence
    evidence: MarkedEvidence

    def __init__(self, session: Session, settings: SearchSettings, candidates: Candidates, **options: Any) -> None:
        super().__init__(session, settings, replace(candidates, fallback=None), proves=False, **options)
        self._questions = [session.marks.question(candidates.kind, name) for name in candidates.names]
        self._nodes = {question: node for node, question in enumerate(self._questions)}

    def run(self, stop: StopRule | None = None) -> Answer:
        """Return the answer that the marks give, or raise Waiting."""
        self._replay(asks_about_the_good_end=stop is not None)
        answer = self._early_answer(stop) or self._own_answer(may_blame_the_ends=False)
        wanted = self._assumed_ends_under(answer) if answer else self._next_nodes()
        if wanted:
            self.answer = replace(self.answer, status="waiting")
            raise Waiting([self._offer(node) for node in wanted[: self._open_at_once]])
        self.answer = answer or self.search.give_up()
        if self.is_found and self.candidates.needs_points:
            self._resolve_boundary()
        return self.answer

    def check_that_ends_run(self) -> None:
        """Do nothing, as that is for the user to see."""

    @property
    def _open_at_once(self) -> int:
        return self.session.options.jobs or 1

    @property
    def _chooser(self) -> Chooser:
        return _FewestMarks(self.evidence, self.search, self.scan, proves=False)

    def _seconds_left(self) -> None:
        return None

    def _replay(self, *, asks_about_the_good_end: bool) -> None:
        """Add the marks one by one, so that the report can show what each of them ruled out."""
        evidence, problem = self.evidence, self.problem
        marks = self.session.marks.use(self._questions)
        trials = [Trial(self._nodes[mark.question], _OUTCOMES[mark.word]) for mark in marks]
        if problem.deterministic and not self.scan:  # a flaky failure's rate is learnt at the ends
            claims: dict[int, Judgement] = {problem.good: "good", problem.bad: "bad"}
            if asks_about_the_good_end:
                del claims[problem.good]
            known = {trial.node for trial in trials} | self.candidates.unusable.keys()
            evidence.assumed = {end: claim for end, claim in claims.items() if end not in known}
        self._think()
        for trial in trials:
            evidence.trials.append(trial)
            self._think()

    def _assumed_ends_under(self, answer: Answer) -> list[int]:
        """Return the ends that an answer rests on, although nobody has marked them."""
        assumed = self.evidence.assumed
        if answer.status == "found":
            return [end for end in assumed if end in (answer.previous, *answer.nodes)]
        if answer.status == "range" and answer.nodes:
            return [end for end, claim in assumed.items() if not self.evidence.judged_as(claim)]
        return []

    def _next_nodes(self) -> list[int]:
        """Return the open probes that still matter, as someone may be at work on them, and then the most telling."""
        chooser = self._chooser
        were_open = [self._nodes[question] for question in self.session.marks.open if question in self._nodes]
        nodes = [node for node in were_open if chooser.is_still_wanted(node) and node not in self.evidence.assumed]
        if (room := self._open_at_once - len(nodes)) > 0:
            nodes += [request.node for request in chooser.choose(room, nodes)]
        return list(dict.fromkeys(nodes))

    def _offer(self, node: int) -> Offer:
        candidates = self.candidates
        probe = _to_enter(self.session, self.settings, candidates.probe(node))
        return Offer(self._questions[node], probe, candidates.name, candidates.detail(node))

    def _resolve_boundary(self) -> None:
        """Give the marks beside the boundary their points. Resolving installs nothing."""
        nodes = (self.boundary.previous, self.boundary.culprit)
        resolved = self.session.scheduler.prepare([(self.name_of(node), self.probe_at(node)) for node in nodes])
        if any(outcome.kind != "pass" for outcome in resolved):
            return  # it was judged on a machine that can install what this one cannot
        points = {node: outcome.point for node, outcome in zip(nodes, resolved, strict=True)}
        trials = self.evidence.trials
        for at, trial in enumerate(trials):
            if trial.node in points:
                trials[at] = replace(trial, outcome=replace(trial.outcome, point=points[trial.node]))
                self.left_after[trials[at]] = self.left_after[trial]
        self.evidence.weigh()


def marked_outcome(session: Session, settings: SearchSettings, probe: Probe, label: str, *, after: int = 0) -> Outcome:
    """Return what the user says of a probe outside a search, or raise Waiting. `after` marks are passed over."""
    question = session.marks.question("check", label)
    marks = session.marks.use([question])
    if len(marks) <= after:
        raise Waiting([Offer(question, _to_enter(session, settings, probe))])
    return _OUTCOMES[marks[after].word]


def _to_enter(session: Session, settings: SearchSettings, probe: Probe) -> Probe:
    """Return the probe as `bisect shell` sets it up. No proof follows a mark, so a stale build must not get one."""
    avoid = {*probe.avoid, *settings.avoided}
    if "incremental-build" not in settings.trusted:
        avoid.add("incremental-build")
    return replace(with_image_pinned(session, probe), avoid=tuple(sorted(avoid)))
