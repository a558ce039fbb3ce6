"""Drives one search: asks it what to probe, runs that, and tells it what came out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from matrix_bisect.model.events import Event
from matrix_bisect.model.numbers import Series
from matrix_bisect.model.probe import IMITATIONS, Outcome, Probe, Shortcut
from matrix_bisect.model.results import Culprit, OutputDifference
from matrix_bisect.runtime.session import Session
from matrix_bisect.search.boundary import Answer, Search
from matrix_bisect.support.units import count

from .candidates import Candidates
from .cannot_run import blocked_end, explain
from .chooser import Chooser
from .compiling import Compiling
from .drift import Drift, look_for_drift
from .earlier import EarlierRun
from .evidence import Evidence
from .fallbacks import USUAL_RULES, FallbackRules
from .flukes import hang_under_full_cap, possible_flukes
from .guide import Guide
from .prober import Prober
from .proof import Proof
from .settings import SearchSettings
from .shortcuts import Misled, Shortcuts
from .trials import ProbeRequest, Suspects, Trial

# Looks at a hunt after each outcome, and may end it with an answer of its own.
StopRule = Callable[["Hunt"], Answer | None]


@dataclass(frozen=True)
class Boundary:
    """The two neighbouring nodes between which the result changes."""

    previous: int
    culprit: int
    fix: bool

    @property
    def good(self) -> int:
        """The one that passes."""
        return self.culprit if self.fix else self.previous

    @property
    def bad(self) -> int:
        """The one that fails."""
        return self.previous if self.fix else self.culprit


class Hunt:
    """
    One search among some candidates.

    With `scan`, every candidate is tested. `checks_ends` is for the user's own ends, which may not run at all.
    Without `proves`, the answer is only a hint, and needs no clean runs. `earlier` are runs of the same failure.
    With `pauses`, it stops at a range that begins with another failure before it has tried all the rest.
    """

    evidence_class: type[Evidence] = Evidence

    def __init__(
        self,
        session: Session,
        settings: SearchSettings,
        candidates: Candidates,
        *,
        title: str = "",
        scan: bool = False,
        checks_ends: bool = False,
        proves: bool = True,
        pauses: bool = False,
        fallback_rules: FallbackRules = USUAL_RULES,
        earlier: Sequence[EarlierRun] = (),
    ) -> None:
        self.session = session
        self.settings = settings
        self.candidates = candidates
        self.scan = scan
        self.evidence = self.evidence_class(candidates, settings, fallback_rules)
        self.problem = self.evidence.problem
        self.shortcuts = Shortcuts(self.evidence)
        self.search = Search(self.problem, [])
        self.answer = self.search.best_so_far()
        self.reason = ""  # why it has no answer, where the status alone does not say
        self.remark = ""  # what must be said beside a culprit
        self.differences: tuple[OutputDifference, ...] = ()  # across the boundary, where outputs were compared
        self.has_drifted = False
        self.left_after: dict[Trial, Suspects] = {}
        self._checks_ends = checks_ends
        self._proves = proves
        self._pauses = pauses
        self._guide = Guide(self.evidence, earlier, scan=scan)
        self._prober = Prober(session, self.evidence, title, scan=scan, footprints=self._guide.wants_footprints)

    def run(self, stop: StopRule | None = None) -> Answer:
        """Search until there is an answer, or no budget for one."""
        self._prober.replay()
        try:
            while True:
                self._think()
                next_step = self._next_step(stop)
                if isinstance(next_step, Answer):
                    return self._finish(next_step)
                if self.session.scheduler.out_of_time or not self._launch(next_step):
                    return self._finish(self.search.give_up())
                self._prober.collect()
        finally:
            self._prober.cancel()

    def run_without_rescues(self) -> None:
        """Search on, and count no candidate between the ends that only its fallback made testable."""
        self.evidence.rules = replace(self.evidence.rules, rescues=False)
        self.run()

    def run_past_pause(self) -> bool:
        """Try the rest of a range at which the search has paused. Return whether it had."""
        had_paused = self._pauses and self.answer.status == "range" and self.search.answer() is None
        self._pauses = False
        if had_paused:
            self.run()
        return had_paused

    def run_again_from(self, node: int) -> None:
        """Run one candidate of a finished search twice more, and search on from what it shows now."""
        for _ in range(2):
            self._launch([self.evidence.request(node, full_cap=True)])
            while self._prober.running and not self.session.scheduler.out_of_time:
                self._prober.collect()
        self.run()

    def withdraw_answer(self, reason: str) -> None:
        """Take back a culprit that a later check has put in doubt."""
        self.answer = Answer("inconclusive", self.answer.nodes)
        self.reason = reason

    def check_that_ends_run(self) -> None:
        """Change the answer of a finished search to `cannot-run`, if an end did not get going."""
        self._checks_ends = self.settings.is_users_command
        self.answer = self._cannot_run(is_final=True) or self.answer

    # What a finished search saw

    @property
    def is_found(self) -> bool:
        """Whether it has found its culprit."""
        return self.answer.status == "found"

    @property
    def boundary(self) -> Boundary:
        """The culprit and its predecessor. Only for a search that has found them."""
        assert self.answer.previous is not None
        return Boundary(self.answer.previous, self.answer.nodes[0], self.candidates.fix)

    def name_of(self, node: int) -> str:
        """Return a node's name."""
        return self.candidates.names[node]

    def probe_at(self, node: int) -> Probe:
        """Return a node's probe, in the set-up that counts there."""
        return self.candidates.probe_with(node, fallback=self.evidence.fallbacks.applies_at(node))

    def outcome_at(self, node: int) -> Outcome:
        """Return the outcome that stands for a node which is known to have been tried."""
        outcome = self.evidence.outcome_at(node)
        assert outcome
        return outcome

    def outcomes_beside_boundary(self) -> tuple[Outcome, Outcome]:
        """Return the last good outcome on the good side, and the last bad one on the bad side."""
        good, bad = self.boundary.good, self.boundary.bad
        passes = [trial.outcome for trial in self.evidence.judged_as("good") if trial.node == good]
        return passes[-1] if passes else self.outcome_at(good), self.outcome_at(bad)

    def runs_by_side(self) -> list[EarlierRun]:
        """Return the runs of a search that has found its culprit or a range, for later searches."""
        runs = []
        for trial, judged in self.evidence.counted.items():
            if judged.judgement == "untestable" or trial.node in self.search.superseded:
                continue
            has_the_culprit = bool(self.problem.graph.ancestors(trial.node)[self.answer.nodes[0]])
            on_bad_side = has_the_culprit != self.problem.fix
            runs.append(EarlierRun(on_bad_side, judged.judgement == "bad", trial.outcome.log, trial.outcome.footprint))
        return runs

    def failing_node(self, answer: Answer) -> int | None:
        """Return the node nearest to an answer's boundary that was seen to fail."""
        failed = self.search.fails
        if self.candidates.fix:
            return answer.previous if answer.previous in failed else max(failed, default=None)
        if answer.nodes and answer.nodes[-1] in failed:
            return answer.nodes[-1]
        return min(failed, default=None)

    @property
    def series(self) -> tuple[Series, ...]:
        """Each metric along the candidates. Only a search for steps has any."""
        return ()

    def with_numbers(self, culprit: Culprit) -> Culprit:
        """Return a culprit with what was measured on its two sides, if anything was."""
        return culprit

    # The steps of the loop

    @property
    def _chooser(self) -> Chooser:
        return Chooser(self.evidence, self.search, self.scan, self._proves)

    def _think(self) -> None:
        """Weigh the evidence, and report how many candidates are left."""
        evidence = self.evidence
        evidence.weigh()
        self.problem = evidence.problem = self._guide.problem(left=self.answer.nodes)
        self.search = Search(self.problem, evidence.observations)
        has_seen_a_flake = self.search.fails.keys() & self.search.passes.keys()
        if self.scan and not has_seen_a_flake:
            self.search = Search(replace(self.problem, deterministic=True), evidence.observations)
        self.answer = self.search.best_so_far()
        left = self.answer.nodes or (0,)
        suspects = Suspects.of(self.answer.nodes)
        for trial in evidence.trials:
            self.left_after.setdefault(trial, suspects)
        self.session.emit(Event("progress", f"{count(len(left), 'candidate')} left", seconds=self._seconds_left()))

    def _seconds_left(self) -> float | None:
        if not self.evidence.trials:
            return None
        costs = self._chooser.costs()
        rounds = self.search.probes_left() / self._prober.slots.bit_length()
        return rounds * ((costs.good + costs.bad) / 2 + costs.build)

    def _next_step(self, stop: StopRule | None) -> Answer | list[ProbeRequest]:
        """Return the answer, or the runs that must come before any other. An empty list leaves the choice free."""
        doubts = self._review_shortcuts()
        if isinstance(doubts, Drift):
            return self._give_up(doubts)
        if doubts:
            return doubts
        foreseen = self.search.answer()
        drift = look_for_drift(self.evidence, ending=foreseen.status if foreseen else None)
        if isinstance(drift, Drift):
            return self._give_up(drift)

        answer = self._cannot_run(is_final=False)
        if answer is None:
            if drift:
                return [drift]
            if self.evidence.requests:
                return self.evidence.requests
            answer = self._early_answer(stop) or self._own_answer(may_blame_the_ends=stop is None)
        if answer is None:
            return []

        if answer.status == "no-culprit" and stop is None and self._distrust_an_assumption():
            return self._next_step(stop)
        return self._runs_before(answer) or answer

    def _distrust_an_assumption(self) -> bool:
        """Where the results contradict each other, give up what was taken on trust. Return whether anything was."""
        if any(trial.origin == "reused" for trial in self.evidence.trials):
            self._drop({"stored-outcome"}, "outcomes stored by an earlier run did not agree with each other")
            return True
        if self.settings.deterministic and self.search.has_seen_a_flake and not self.evidence.judge.judges_outputs:
            node = min(self.search.fails.keys() & self.search.passes.keys())
            self.session.note(
                f"{self.name_of(node)} both passed and failed, so the search went on without --deterministic"
            )
            self.settings.deterministic = False
            self.evidence.problem = replace(self.evidence.problem, deterministic=False)
            self._think()
            return True
        return False

    def _early_answer(self, stop: StopRule | None) -> Answer | None:
        return stop(self) if stop else None

    def _own_answer(self, *, may_blame_the_ends: bool) -> Answer | None:
        """Return what the evidence shows, or None if it takes more probes."""
        if self.evidence.fallbacks.explain_the_failure:
            answer: Answer | None = Answer("good-end-fails")
        elif self._chooser.left_to_scan():
            return None
        else:
            answer = self.search.answer() or self._pause()
        if answer and answer.status != "found" and may_blame_the_ends:
            return self._cannot_run(is_final=True) or answer
        return answer

    def _pause(self) -> Answer | None:
        """Return a range that begins with another failure, if the caller may have a quicker way past that."""
        early = self.search.early_range() if self._pauses and not self.scan else None
        if early and any(trial.failed for trial in self.evidence.counted_at(early.nodes[0])):
            return early
        return None

    def _review_shortcuts(self) -> Drift | list[ProbeRequest]:
        """Drop each shortcut that has misled. Return the runs that would show whether others have, or a drift."""
        self._do_without_a_compiler()
        review = self.shortcuts.review()
        while isinstance(review, Misled):
            drift = look_for_drift(self.evidence, contradicted=review.node)
            if drift:
                return drift if isinstance(drift, Drift) else [drift]
            self._drop(review.tainted, f"{review.words} misled at {self.name_of(review.node)}")
            review = self.shortcuts.review()
        return review

    def _do_without_a_compiler(self) -> None:
        """Take the commits' wheels on trust, once a commit that has one cannot be built here."""
        failed = Compiling(self.evidence).failed_rebuilds()
        if not failed:
            return
        settings, trials = self.settings, self.evidence.trials
        if not settings.cannot_compile:
            settings.cannot_compile = True
            settings.trusted |= {"commit-wheel", "stored-wheel"}
            why = failed[0].outcome.reason
            self.session.note(f"a commit cannot be built here, so the answer rests on --commit-wheels: {why}")
        # Nothing could confirm a guess at which files are native.
        settings.avoided.update(IMITATIONS)
        trials[:] = [trial for trial in trials if trial.shortcuts.isdisjoint(IMITATIONS)]
        failed = Compiling(self.evidence).failed_rebuilds()
        trials[:] = [trial for trial in trials if trial not in failed]
        self._think()

    def _drop(self, shortcuts: Collection[Shortcut], why: str) -> None:
        """Forget what some shortcuts showed, and take them no more."""
        self.session.note(f"{why}, so the search went on without that shortcut")
        self.settings.avoided.update(shortcuts)
        trials = self.evidence.trials
        trials[:] = [trial for trial in trials if trial.shortcuts.isdisjoint(shortcuts)]
        self._think()

    def _give_up(self, drift: Drift) -> Answer:
        """Return what was known before the world changed. No later run may reuse this one's outcomes."""
        self.reason = drift.reason
        self.has_drifted = True
        self.session.scheduler.stored.withdraw()
        counted = self.evidence.counted
        earlier = [(trial.node, counted[trial].judgement) for trial in counted if trial not in drift.trials]
        return Search(self.problem, earlier).give_up()

    def _cannot_run(self, *, is_final: bool) -> Answer | None:
        self.reason = ""
        end = blocked_end(self.evidence, is_final=is_final) if self._checks_ends else None
        if end is None:
            return None
        self.reason = explain(self.evidence, end, self.session.request.cwd)
        return Answer("cannot-run")

    def _runs_before(self, answer: Answer) -> list[ProbeRequest]:
        """Return what must still be seen before this answer is given."""
        if self._proves and (proof := Proof(self.evidence, self.search, answer).missing()):
            return proof
        if answer.status not in ("found", "range") or self.evidence.judge.takes_measurements:
            return []
        failing = self.failing_node(answer)
        assert failing is not None
        return hang_under_full_cap(self.evidence, failing) or possible_flukes(self.evidence, self.search, answer)

    def _launch(self, required: Sequence[ProbeRequest]) -> bool:
        """Start the required probes, or else the best ones. Return whether any probe is running."""
        prober, chooser = self._prober, self._chooser
        prober.update_caps()
        for pending, request in prober.running.items():
            if not required and not chooser.is_still_wanted(request.node):
                pending.cancel()
        room, busy = prober.room, prober.busy
        if required:
            wanted = [request for request in dict.fromkeys(required) if request.node not in busy]
        else:
            wanted = chooser.choose(room, busy) if room else []
        for request in wanted[:room]:
            # With more slots, the next probes are running already.
            ahead = chooser.worth_preparing(request.node, self.answer.nodes) if prober.slots == 1 else []
            prober.start(request, ahead)
        return bool(prober.running)

    def _finish(self, answer: Answer) -> Answer:
        self.answer = answer
        if answer.status in ("found", "range"):
            outcome = self.evidence.outcome_at(self.failing_node(answer))
            if outcome:
                self.evidence.judge.settle(outcome)
        if self.is_found:
            self._review_boundary()
        return self.answer

    def _review_boundary(self) -> None:
        review = self.evidence.judge.review(*self.outcomes_beside_boundary())
        self.differences = review.differences
        self.remark = review.remark or self.remark
        if review.doubt:
            self.withdraw_answer(review.doubt)
        elif review.note:
            self.session.note(review.note)


def good_end_fails(hunt: Hunt) -> Answer | None:
    """A rule for a search whose good end is only a guess: one failure there ends it."""
    if hunt.search.fails[hunt.problem.good]:
        return Answer("good-end-fails")
    return None
