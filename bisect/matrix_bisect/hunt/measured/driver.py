"""Drives the search for steps: asks the search of each metric what to run, runs that, and reads the numbers."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

from matrix_bisect.hunt.driver import Hunt, StopRule
from matrix_bisect.hunt.explanations import what_ran_out
from matrix_bisect.hunt.judges.base import Judged
from matrix_bisect.hunt.judges.number import Target
from matrix_bisect.hunt.shortcuts import Misled
from matrix_bisect.hunt.trials import ProbeRequest, Suspects
from matrix_bisect.model.events import Event
from matrix_bisect.model.numbers import Series, Shift
from matrix_bisect.model.probe import Signature
from matrix_bisect.model.results import Culprit
from matrix_bisect.search.boundary import Answer, Search
from matrix_bisect.search.steps.lines import Lines
from matrix_bisect.search.steps.question import Change, Question
from matrix_bisect.search.steps.search import StepSearch
from matrix_bisect.support.units import count

from .proof import prove, stale_build
from .readings import MeasuredEvidence, is_warm
from .words import Words

_PROBES_FOR_EACH_PAIR_AT_THE_ENDS = 16  # of the budget, so that ends which are alike take an eighth of it
_PAIRS_AT_THE_ENDS = (10, 500)  # the least and the most


class Found(NamedTuple):
    """A change, and the metric in which it was found."""

    metric: str
    change: Change


class MeasuredHunt(Hunt):
    """
    One search for steps. To its space it looks like a search for a failure, whose boundary is one of the steps.

    `take_next_step` turns it to the next one. With a `stop` rule it is a side question, and has only its largest.
    """

    evidence: MeasuredEvidence
    evidence_class = MeasuredEvidence

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.judge = self.evidence.judge
        self.searches: dict[str, StepSearch] = {}  # by metric
        self.step_number = 0  # of the step that is its answer, from the oldest
        self._above = self.judge.target  # the step that a wider level found
        self._lines = Lines(self.candidates.graph, self.candidates.old)
        self._is_a_side_question = False
        self._metrics: list[str] = []

    def run(self, stop: StopRule | None = None) -> Answer:
        """Measure until every step is known, or there is no budget for more."""
        self._is_a_side_question = stop is not None
        self._prober.replay()
        try:
            self._await_the_probe()  # which a killed run may have left running
            while True:
                self._think()
                if answer := self._cannot_run(is_final=False):
                    return self._finish(answer)
                requests = self._requests()
                if not requests:
                    return self._finish(self._conclude())
                if not all(map(self._measure, requests)):
                    self._think()
                    return self._finish(self._conclude(is_cut_short=True))
        finally:
            self._prober.cancel()

    def take_next_step(self) -> bool:
        """Make the next step the answer of the next `run`. Return False if there is none."""
        if not self.is_found or self.step_number + 1 >= len(self._steps):
            return False
        self.step_number += 1
        return True

    # What was found

    @property
    def step(self) -> Found:
        """The step that is its answer. Only for a search that has found one."""
        return self._steps[min(self.step_number, len(self._steps) - 1)]

    @property
    def shows_the_wider_step(self) -> bool:
        """Whether its two ends differ by more than half of the step that a wider search has found."""
        return self._part_of_the_wider_step > 1 / 2

    @property
    def _part_of_the_wider_step(self) -> float:
        if self._above is None:
            return 1.0
        return self._above.part_shown_by(*map(self.searches[self._above.metric].runs.reading, self.problem.ends))

    @property
    def _blamed(self) -> list[Found]:
        found = [Found(metric, change) for metric, search in self.searches.items() for change in search.changes]
        return [one for one in found if one.change.blamed]

    @property
    def _steps(self) -> list[Found]:
        """The steps, oldest first. One that shows in several metrics is named by the metric that it moves most."""
        steps = sorted((one for one in self._blamed if one.change.kind == "step"), key=self._weight)
        if self._is_a_side_question:
            return steps[-1:]
        by_node = {step.change.node: step for step in steps}
        return [by_node[node] for node in sorted(by_node)]

    def _weight(self, found: Found) -> float:
        before, after = found.change.before, found.change.after
        if isinstance(before, str) or isinstance(after, str):
            return math.inf
        return abs(after - before) / max(abs(before), abs(after))

    @property
    def series(self) -> tuple[Series, ...]:
        """Each metric along the candidates."""
        return tuple(self._series(metric, search) for metric, search in self.searches.items() if metric)

    def _series(self, metric: str, search: StepSearch) -> Series:
        runs = search.runs
        shifts = [
            Shift(
                kind=change.kind,
                previous=self.name_of(change.previous),
                value=self.name_of(change.node),
                positions=(change.previous, change.node),
                before=change.before,
                after=change.after,
                share=self._share(Found(metric, change)),
                blamed=change.blamed,
            )
            for change in search.changes
        ]
        return Series(
            metric=metric,
            unit=self.judge.metrics.unit_of(metric),
            before=runs.reading(self.problem.old),
            after=runs.reading(self.problem.new),
            noise=float(f"{runs.levels.noise:.3g}") if runs.is_relative else 0.0,
            log_scale=runs.is_wide,
            shifts=tuple(shifts),
        )

    def _share(self, found: Found) -> float | None:
        """Return a change's share of that between the user's ends."""
        above = self._above.share if self._above else 1.0
        if found.change.share is None or above is None:
            return None
        if not self.shows_the_wider_step:
            above *= self._part_of_the_wider_step
        return round(found.change.share * above, 3)

    def with_numbers(self, culprit: Culprit) -> Culprit:
        """Return a culprit with the numbers of its step."""
        if not self.is_found:
            return culprit
        metric, change = self.step
        unit, share = self.judge.metrics.unit_of(metric), self._share(self.step)
        return replace(culprit, metric=metric, unit=unit, before=change.before, after=change.after, share=share)

    # The steps of the loop

    def _think(self) -> None:
        """Search each metric anew, and report how many candidates are left."""
        evidence = self.evidence
        evidence.weigh()
        self._metrics = [self._above.metric] if self._above else evidence.metric_names()
        self.searches = {metric: StepSearch(self._question(metric), evidence.runs(metric)) for metric in self._metrics}
        unfinished = [search for search in self.searches.values() if search.wanted]
        left = self._lines.brought_by(unfinished[0].focus[-1], unfinished[0].focus[0]) if unfinished else []
        stretch = unfinished[0].open if unfinished else ()
        self.answer = Answer("inconclusive", tuple(self._lines.brought_by(stretch[-1], stretch[0])) if stretch else ())
        self._label()
        if left:
            for trial in evidence.trials:
                self.left_after.setdefault(trial, Suspects.of(left))
            self.session.emit(Event("progress", f"{count(len(left), 'candidate')} left"))

    def _question(self, metric: str) -> Question:
        settings = self.settings
        # More time or memory is worse. Whoever names one metric has seen it move, and asks why, in either direction.
        more_is_worse = True if self.judge.metrics.unit_of(metric) and not self.judge.only else None
        least, most = _PAIRS_AT_THE_ENDS
        if any(other != metric and search.ends == "differ" for other, search in self.searches.items()):
            most = least  # there is an answer already, so a metric that hardly moves is not worth as much
        question = Question(
            self._lines,
            fix=self.candidates.fix,
            more_is_worse=self._above.more_is_worse if self._above else more_is_worse,
            factor=None if self._above else self.judge.factor,
            confidence=settings.confidence,
            metrics=len(self._metrics),
            deterministic=settings.deterministic,
            scan=self.scan,
            only_ends=self._is_a_side_question and not self._above,
            most_pairs=int(max(least, min(most, settings.max_probes / _PROBES_FOR_EACH_PAIR_AT_THE_ENDS))),
        )
        above = self._above
        if above and isinstance(above.good, float) and isinstance(above.bad, float) and min(above.good, above.bad) > 0:
            return replace(question, negligible=abs(math.log(above.bad / above.good)) / 2)
        return question

    def _requests(self) -> list[ProbeRequest]:
        """Return the runs to make next, in order. The list is empty once the answer stands."""
        evidence = self.evidence
        if evidence.requests:
            return evidence.requests[:1]
        review = self._review()
        if isinstance(review, Misled):
            self._drop(review.shortcuts, f"{review.words} misled at {self.name_of(review.node)}")
            return self._requests()
        if not review and self._caches_may_hide_it():
            self.session.note(
                "the ends are alike once their compile caches are filled, so they were measured with empty ones "
                "(--cold does that from the start)"
            )
            self.settings.avoided.add("warm-cache")
            self._think()
            return self._requests()
        return review

    def _review(self) -> Misled | list[ProbeRequest]:
        """Return what the searches want, and after that what their proof does, unless a shortcut has misled."""
        for search in self.searches.values():
            if misled := stale_build(self.evidence, search.runs):
                return misled
        # A metric whose ends differ goes first, as one that has not moved takes long to rule out.
        for search in sorted(self.searches.values(), key=lambda search: search.ends == "unknown"):
            if search.wanted:
                return [self.evidence.request(node) for node in search.wanted]
        claims: list[tuple[str, Change | None]] = list(self._blamed)
        if not claims:
            claims = [(metric, None) for metric, search in self.searches.items() if search.ends == "alike"]
        for metric, change in claims:
            if missing := self._missing_proof(metric, change):
                return missing
        return []

    def _missing_proof(self, metric: str, change: Change | None) -> Misled | list[ProbeRequest]:
        return prove(self.evidence, metric, self.searches[metric].runs, change) if self._proves else []

    def _caches_may_hide_it(self) -> bool:
        evidence = self.evidence
        if self._above or self._is_a_side_question or evidence.is_cold or not any(map(is_warm, evidence.trials)):
            return False
        return all(search.ends in ("alike", "too-close") for search in self.searches.values())

    def _measure(self, request: ProbeRequest) -> bool:
        """Run one probe, with the machine to itself. Return False if the budget does not allow that."""
        prober = self._prober
        if self.session.scheduler.out_of_time or not prober.room:
            return False
        prober.start(request)
        return self._await_the_probe()

    def _await_the_probe(self) -> bool:
        """Wait until no probe is running. Return False if the time is up first."""
        prober = self._prober
        while prober.running and not self.session.scheduler.out_of_time:
            prober.collect()
        return not prober.running

    # The answer

    @property
    def _leading(self) -> str:
        """The metric that says most about the ends."""
        if self._steps:
            return self.step.metric
        order = ("differ", "unknown", "too-close", "swapped", "alike", "good-end-fails", "blank")
        return min(self.searches, key=lambda metric: order.index(self.searches[metric].ends))

    def _conclude(self, *, is_cut_short: bool = False) -> Answer:
        metric = self._leading
        search = self.searches[metric]
        words = Words(self.evidence, metric, search)
        self.reason = ""
        if is_cut_short:
            return self._conclude_early(words)
        if self._steps:
            self.remark = words.on_what_is_hidden()
            change = self.step.change
            return Answer("found", (change.node,), change.confidence, change.previous)
        if self._blamed:
            metric, change = max(self._blamed, key=self._weight)
            if change.kind == "range":
                return Answer("range", change.suspects, change.confidence)
            self.reason = Words(self.evidence, metric, self.searches[metric]).why_it_is_gradual()
            return Answer("gradual", (), change.confidence)
        if search.ends == "differ" and search.question.only_ends:
            return Answer("no-culprit")
        if search.ends == "differ":
            self.reason = f"The ends differ, but no part of the history between them does: {words.at_the_ends()}."
            return Answer("inconclusive")
        if cannot_run := self._cannot_run(is_final=True):
            return cannot_run
        self.reason = f"{words.why_the_ends_do_not_serve()} {words.on_first_runs()}".strip()
        if search.ends == "good-end-fails" or self.search.fails[self.problem.good]:
            return Answer("good-end-fails")
        return Answer("not-reproduced")

    def _conclude_early(self, words: Words) -> Answer:
        """Return the steps that are proven already, or else the candidates that are left."""
        ran_out = what_ran_out(self)
        if self._steps and not any(self._missing_proof(*step) for step in self._steps):
            self.remark = f"{ran_out} before all of the change was explained, so there may be more steps."
            change = self.step.change
            return Answer("found", (change.node,), change.confidence, change.previous)
        left = self.answer.nodes or tuple(step.change.node for step in self._steps)
        self.reason = f"{ran_out}, with {count(len(left), 'candidate')} left. {words.why_it_is_unfinished()}".strip()
        return Answer("inconclusive", left)

    def _finish(self, answer: Answer) -> Answer:
        self.answer = answer
        at_the_ends = Words(self.evidence, self._leading, self.searches[self._leading]).at_the_ends()
        if at_the_ends and not self._above:
            self.judge.at_the_ends = Signature("slow", at_the_ends)
        if self.is_found and not self._is_a_side_question:
            self.judge.target = self._target()
        return answer

    def _target(self) -> Target | None:
        """Return the two readings by which a candidate is good or bad: those of the step, or else of the ends."""
        metric = self._leading
        search = self.searches[metric]
        if self._steps:
            older, newer, share = self.step.change.previous, self.step.change.node, self._share(self.step)
        elif search.ends == "differ":
            older, newer, share = self.problem.old, self.problem.new, None
        else:
            return self._above
        good, bad = map(search.runs.reading, (newer, older) if self.candidates.fix else (older, newer))
        assert good is not None and bad is not None
        noise = search.runs.levels.noise
        if search.runs.is_relative and isinstance(good, float):
            noise *= good
        return Target(metric, good, bad, noise, share)

    def _label(self) -> None:
        """Judge each trial by where its candidate's number lies, as spaces and reports ask what was good and bad."""
        evidence, metric, target = self.evidence, self._leading, self._target()
        runs = self.searches[metric].runs
        judgements = dict(evidence.observations)
        for trial in evidence.usable:
            reading = runs.reading(trial.node)
            if reading is None:
                reading = evidence.reading(trial, metric)
            if reading is None or evidence.reading(trial, metric) is None:
                judged = Judged("untestable", self.judge.why_no_number(trial.outcome))
                judgements.setdefault(trial.node, "untestable")
            else:
                is_bad = target.excess(reading) > 0 if target else isinstance(reading, str)
                judged = Judged("bad" if is_bad else "good", self.judge.describe(trial.outcome) or trial.outcome.reason)
                judgements[trial.node] = judged.judgement
            evidence.counted[trial] = judged
        evidence.observations = list(judgements.items())
        self.search = Search(replace(self.problem, deterministic=True), evidence.observations)
