"""Judges for a sweep's findings in which it matters whether a test is there at all."""

from __future__ import annotations

from matrix_bisect.model.probe import Outcome

from .base import Judged
from .failure import FailureJudge


class LostTestJudge(FailureJudge):
    """Takes a point as bad where the test is skipped or not collected. No failure is hunted."""

    @property
    def is_ready(self) -> bool:
        """It has nothing to learn."""
        return True

    def judge(self, outcome: Outcome) -> Judged:
        """Judge one outcome."""
        if outcome.ran and outcome.kind in ("pass", "empty", "fail"):
            results = self.results_of_hunted_test(outcome)
            if not results:
                return Judged("bad", "it was not collected")
            if all(result.outcome == "skipped" for result in results):
                return Judged("bad", results[0].detail)
        return super().judge(outcome)

    def _is_hunted(self, outcome: Outcome) -> bool:
        return False


class NewTestJudge(FailureJudge):
    """Hunts the failure of a test that is new, so a point without the test is good."""

    def judge(self, outcome: Outcome) -> Judged:
        """Judge one outcome."""
        if outcome.ran and not self.results_of_hunted_test(outcome):
            return Judged("good", "the test is not there yet")
        return super().judge(outcome)
