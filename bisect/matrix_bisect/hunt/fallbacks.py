"""
Decides for each candidate which of its two set-ups counts: the usual one, or the fallback.

A candidate that is untestable in the usual way is rescued: it is tried with its fallback. An end that does not behave
as claimed is tried so too. If that mends the end, the usual way cannot be trusted anywhere, and every candidate gets
its fallback.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.model.probe import Outcome
from matrix_bisect.runners.obstacles import Obstacle, find_obstacle
from matrix_bisect.search.boundary import Problem

from .candidates import Candidates
from .caps import ShortCaps
from .judges.base import Judge
from .judges.failure import FailureJudge
from .trials import ProbeRequest, Trial

STEADY_PASSES = 3  # so many passes in a row are taken as no luck


@dataclass(frozen=True)
class FallbackRules:
    """How freely a search uses fallbacks."""

    rescues: bool = True  # an untestable candidate between the ends is tried with its fallback
    everywhere: bool = False  # every candidate gets its fallback, whatever the ends show


USUAL_RULES = FallbackRules()


class Fallbacks:
    """What the trials so far say about fallbacks. Make a new one when there are more."""

    def __init__(
        self,
        candidates: Candidates,
        problem: Problem,
        judge: Judge,
        trials: Sequence[Trial],
        caps: ShortCaps,
        rules: FallbackRules,
    ) -> None:
        self.rules = rules
        self.everywhere = rules.everywhere
        self.explain_the_failure = False  # both ends fail in the usual way, and pass with their fallbacks
        self.requests: list[ProbeRequest] = []  # runs of the ends that must come before any other
        self._candidates = candidates
        self._problem = problem
        self._judge = judge
        self._all_trials = trials
        self._caps = caps
        self._believable: dict[tuple[int, bool], list[Trial]] = defaultdict(list)  # by node and set-up
        for trial in filter(caps.is_believable, trials):
            self._believable[trial.node, trial.fallback].append(trial)
        if not rules.everywhere:
            self._look_at_the_ends()

    def applies_at(self, node: int) -> bool:
        """Return whether the fallback is the set-up that counts at a node."""
        tried = self._believable[node, True]
        if any(trial.skipped for trial in tried):
            return False
        if self.everywhere:
            return self._candidates.fallback_probe(node) is not None
        if not tried or not self._may_rescue(node):
            return False
        if node == self._problem.bad:
            return not any(trial.outcome.ran for trial in self._trials(node, fallback=False))
        # A rescue that does not run either is no better than what it was meant to replace.
        return any(trial.outcome.ran for trial in tried)

    def trials_at(self, node: int) -> list[Trial]:
        """Return a node's trials in the set-up that counts there."""
        return self._trials(node, fallback=self.applies_at(node))

    def can_rescue(self, node: int) -> bool:
        """Return whether a node has a fallback that may be tried, and has not been yet."""
        if not self._may_rescue(node):
            return False
        for trial in self._all_trials:
            if trial.node == node and trial.fallback and not self._caps.is_cut_short(trial):
                return False
        return self._candidates.fallback_probe(node) is not None

    def outside_obstacle(self, outcome: Outcome) -> Obstacle | None:
        """Return what kept the command from starting, if that is the fault of its environment and not the project."""
        obstacle = find_obstacle(outcome) if outcome.kind == "fail" else None
        if obstacle is None:
            return None
        project = self._candidates.probe(self._problem.bad).recipe.project
        folder = Path(project.path, project.folder) if project else None
        return obstacle if obstacle.is_outside(folder) else None

    def _may_rescue(self, node: int) -> bool:
        return self.rules.rescues or node in (self._problem.good, self._problem.bad)

    def _trials(self, node: int, *, fallback: bool) -> list[Trial]:
        return [trial for trial in self._believable[node, fallback] if not trial.skipped]

    def _outcomes(self, node: int, *, fallback: bool) -> list[Outcome]:
        return [trial.outcome for trial in self._trials(node, fallback=fallback)]

    def _passes_steadily(self, node: int, *, fallback: bool) -> bool:
        outcomes = self._outcomes(node, fallback=fallback)
        needed = 1 if self._problem.deterministic else STEADY_PASSES
        return len(outcomes) >= needed and all(outcome.kind == "pass" for outcome in outcomes)

    def _obstacles_at_bad_end(self) -> list[Obstacle | None]:
        return [self.outside_obstacle(outcome) for outcome in self._outcomes(self._problem.bad, fallback=False)]

    def _ask_for_rescue(self, end: int) -> None:
        if self.can_rescue(end):
            self.requests.append(ProbeRequest(end, fallback=True))

    def _look_at_the_ends(self) -> None:
        """Deal with an end that does not behave as claimed."""
        if self._good_end_fails():
            self._rescue_good_end()
        elif self._problem.fix and self._bad_end_cannot_start():
            self._rescue_stopped_bad_end()
        elif self._a_pass_is_good() and self._passes_steadily(self._problem.bad, fallback=False):
            self._rescue_passing_bad_end()

    def _a_pass_is_good(self) -> bool:
        return not (self._judge.takes_measurements or self._judge.judges_outputs)

    def _good_end_fails(self) -> bool:
        """Return whether the good end has only failed, and in a way that matters."""
        judge = self._judge
        outcomes = self._outcomes(self._problem.good, fallback=False)
        if not outcomes or any(outcome.kind == "pass" for outcome in outcomes):
            return False
        if judge.takes_measurements:
            return all(judge.value(outcome) is None for outcome in outcomes)
        if isinstance(judge, FailureJudge) and not judge.settled:
            judge.learn(outcomes, self._outcomes(self._problem.bad, fallback=False))
        return all(judge.judge(outcome).judgement != "good" for outcome in outcomes)

    def _bad_end_cannot_start(self) -> bool:
        obstacles = self._obstacles_at_bad_end()
        return bool(obstacles) and all(obstacles)

    def _rescue_good_end(self) -> None:
        """Try the good end's fallback. If that passes, see whether the bad end's passes too."""
        good, bad = self._problem.good, self._problem.bad
        if self.can_rescue(good):
            self._ask_for_rescue(good)
            return
        if not any(outcome.kind == "pass" for outcome in self._outcomes(good, fallback=True)):
            return
        bad_end_is_mended = self._passes_steadily(bad, fallback=True)
        bad_end_failed = any(trial.failed for trial in self._trials(bad, fallback=False))
        self.explain_the_failure = bad_end_is_mended and bad_end_failed and not self._test_runner_crashed()
        self.everywhere = not self.explain_the_failure
        bad_end_was_run = any(trial.node == bad and not trial.fallback for trial in self._all_trials)
        if bad_end_is_mended and not bad_end_was_run:
            self.requests.append(ProbeRequest(bad, full_cap=True))

    def _test_runner_crashed(self) -> bool:
        """Return whether the bad end's own test runner fell over. An old pytest on a new Python is nobody's bug."""
        if not self._candidates.declare_their_environment:
            return False
        return any(obstacle and obstacle.is_runner_crash for obstacle in self._obstacles_at_bad_end())

    def _rescue_stopped_bad_end(self) -> None:
        """
        Try the fallback of the older end of a search for a fix, which its environment stops early.

        If it passes then, a missing module was its failure. A crash of the test runner never is.
        """
        has_a_pattern = isinstance(self._judge, FailureJudge) and self._judge.match
        if not self._candidates.declare_their_environment or has_a_pattern:
            return
        self._ask_for_rescue(self._problem.bad)
        rescued = self._trials(self._problem.bad, fallback=True)
        started = [trial for trial in rescued if not find_obstacle(trial.outcome)]
        if started:
            self.everywhere = self._test_runner_crashed() or any(trial.failed for trial in started)

    def _rescue_passing_bad_end(self) -> None:
        """Try whether a bad end that passes shows the failure with its fallback."""
        self._ask_for_rescue(self._problem.bad)
        failures = [trial for trial in self._trials(self._problem.bad, fallback=True) if trial.failed]
        if self._candidates.declare_their_environment:
            # Older tools that do not run here say nothing about the failure.
            failures = [trial for trial in failures if not find_obstacle(trial.outcome)]
        self.everywhere = bool(failures)
