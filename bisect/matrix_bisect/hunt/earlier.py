"""Runs of the hunted failure that were made before a search, so that it need not learn the same again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from matrix_bisect.model.footprint import Footprint
from matrix_bisect.search.posterior import Tally

from .trials import Trial


@dataclass(frozen=True)
class EarlierRun:
    """A run on a known side of the culprit: at a level above, in triage, or on an earlier night."""

    on_bad_side: bool
    failed: bool
    log: str | None = None  # tells it from other runs, as a search may be handed its outcome again
    footprint: Footprint | None = None


def tally(earlier: Sequence[EarlierRun], trials: Iterable[Trial]) -> Tally:
    """Count each earlier run once, and not at all if it is among a search's own trials."""
    counted = {trial.outcome.log for trial in trials}
    runs: Counter[tuple[bool, bool]] = Counter()
    for run in earlier:
        if run.log is None or run.log not in counted:
            counted.add(run.log)
            runs[run.on_bad_side, run.failed] += 1
    return Tally(
        bad_side_fails=runs[True, True],
        bad_side_passes=runs[True, False],
        good_side_fails=runs[False, True],
        good_side_passes=runs[False, False],
    )
