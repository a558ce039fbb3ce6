"""
Short time caps, which make the search for a hang cheap.

Once the good end has passed, a run that takes many times as long is taken for a hang, and need not wait for the
user's cap. The answer never rests on that: the hang at the boundary is seen under the full cap too.
"""

from __future__ import annotations

from collections.abc import Sequence

from matrix_bisect.search.boundary import Problem

from .trials import Trial

_TIMES_THE_SLOWEST_RUN = 4
_SPARE_SECONDS = 1.0
_LEAST_SAVING = 1.5  # the full cap must be this many times as long, or a short one is not worth its risk


class ShortCaps:
    """What the trials so far say about caps. Make a new one when there are more."""

    def __init__(self, trials: Sequence[Trial], problem: Problem, full_cap: float) -> None:
        self._problem = problem
        self._full_cap = full_cap
        ended = [trial for trial in trials if trial.outcome.ran and trial.outcome.returncode is not None]
        slowest = max((trial.outcome.seconds for trial in ended), default=0.0)
        self._room = _TIMES_THE_SLOWEST_RUN * slowest + _SPARE_SECONDS
        self._good_end_passed = any(trial.node == problem.good and trial.outcome.kind == "pass" for trial in ended)
        self._stall = self._lone_stall(trials)

    @property
    def cap(self) -> float | None:
        """The short cap for the next runs, or None if they should have the full one."""
        if self._good_end_passed and self._room < self._full_cap / _LEAST_SAVING:
            return self._room
        return None

    def is_cut_short(self, trial: Trial) -> bool:
        """Return whether a trial was ended by a short cap."""
        outcome = trial.outcome
        return outcome.ran and outcome.returncode is None and outcome.cap < self._full_cap

    def is_believable(self, trial: Trial) -> bool:
        """Return whether a trial may be used. One that was cut short may only have been slow."""
        if not self.is_cut_short(trial):
            return True
        another_needed_nearly_as_long = trial.outcome.cap < self._room / 2
        was_first_run_of_bad_end = trial.outcome.cold and trial.node == self._problem.bad
        return not (trial is self._stall or another_needed_nearly_as_long or was_first_run_of_bad_end)

    def _lone_stall(self, trials: Sequence[Trial]) -> Trial | None:
        """Return the only run that hit a short cap at a candidate which passes. The machine was busy then."""
        passing = {trial.node for trial in trials if trial.outcome.kind == "pass" and trial.outcome.ran}
        hangs = [trial for trial in trials if trial.node in passing and trial.outcome.kind == "hang"]
        if len(hangs) == 1 and self.is_cut_short(hangs[0]):
            return hangs[0]
        return None
