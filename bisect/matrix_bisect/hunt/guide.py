"""Tells a search what is known besides its own results: which candidates are likely, and how steady the failure is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from matrix_bisect.search.boundary import Problem
from matrix_bisect.search.posterior import Floats
from matrix_bisect.search.prior import prior_from

from .candidates import MOST_EXAMINED
from .clues import Clues, Functions, traceback_of
from .earlier import EarlierRun, tally
from .evidence import Evidence
from .judges.failure import FailureJudge

_FEWEST_FOR_CLUES = 8  # among fewer candidates, halving is about as quick


class Guide:
    """The prior of one search."""

    def __init__(self, evidence: Evidence, earlier: Sequence[EarlierRun], *, scan: bool) -> None:
        self._evidence = evidence
        self._earlier = earlier
        problem = evidence.problem
        self._has_a_choice = evidence.candidates.hints is not None and not scan
        self._reads_clues = self._has_a_choice and problem.graph.size - len(problem.before) > _FEWEST_FOR_CLUES
        self._prior: Floats | None = None
        self._drawn_with: tuple[bool, bool] | None = None  # whether it had the clues, and few enough candidates

    @property
    def wants_footprints(self) -> bool:
        """Whether the first run of each end is to record its footprint. That would disturb a measurement."""
        judge = self._evidence.judge
        has_one = any(run.footprint for run in self._earlier)
        return self._reads_clues and not has_one and not judge.takes_measurements and not judge.judges_builds

    def problem(self, left: Sequence[int]) -> Problem:
        """Return the search's problem with all that is known now. `left` are the nodes that may be the culprit."""
        evidence = self._evidence
        if self._has_a_choice:
            self._draw_prior(left)
        earlier = () if evidence.judge.takes_measurements else self._earlier
        return replace(evidence.problem, prior=self._prior, earlier=tally(earlier, evidence.trials))

    def _draw_prior(self, left: Sequence[int]) -> None:
        """Draw it at the start, again once the ends have run, and again once a long range has been narrowed."""
        evidence, problem = self._evidence, self._evidence.problem
        judged = {node for node, _ in evidence.observations}
        has_clues = self._reads_clues and judged.issuperset(problem.ends) and bool(evidence.judged_as("bad"))
        is_short = problem.graph.size <= MOST_EXAMINED
        state = (has_clues, is_short or len(left) <= MOST_EXAMINED)
        if state == self._drawn_with or self._drawn_with == (True, True):
            return
        self._drawn_with = state
        clues = self._clues() if has_clues else Clues(evidence.settings.suspects)
        if not (clues.used or clues.traceback or clues.suspects.names):
            return
        if is_short:
            left = [node for node in range(problem.graph.size) if node != problem.old and node not in problem.before]
        assert evidence.candidates.hints
        self._prior = prior_from(evidence.candidates.hints(clues, left), problem.graph.size, left)

    def _clues(self) -> Clues:
        evidence = self._evidence
        footprints = [trial.outcome.footprint for trial in evidence.counted]
        footprints += [run.footprint for run in self._earlier]
        return Clues.of(evidence.settings.suspects, filter(None, footprints), self._traceback())

    def _traceback(self) -> Functions:
        judge = self._evidence.judge
        if not isinstance(judge, FailureJudge):
            return Functions()
        outcome = self._evidence.judged_as("bad")[0].outcome
        failures = judge.hunted(outcome) or outcome.signatures
        return traceback_of(failures[0], outcome) if failures else Functions()
