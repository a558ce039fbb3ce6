"""What a cell's history says about how often a test failed before its finding began."""

from __future__ import annotations

from itertools import dropwhile

from matrix_bisect.hunt.earlier import EarlierRun
from matrix_bisect.model.probe import FAILURES
from matrix_bisect.model.results import CellResult
from matrix_bisect.store.history import History

_MOST_NIGHTS = 10  # each is read whole, and older ones say little about today's code


def runs_on_good_nights(history: History, matrix: str, cell: str, test: str | None) -> list[EarlierRun]:
    """Return the runs of a test, or of the whole cell, on the last night that it passed and on those before."""
    runs = []
    for night in history.nights(matrix, cell, limit=_MOST_NIGHTS):
        result = history.cell(night, tests=test is not None)
        status = _status_of(test, result)
        if status == "pass" or status in FAILURES:
            runs.append(EarlierRun(on_bad_side=False, failed=status != "pass", log=result.log))
    return list(dropwhile(lambda run: run.failed, runs))  # the latest failures are the finding itself


def _status_of(test: str | None, result: CellResult) -> str:
    if test is None:
        return result.status
    return next((one.outcome for one in result.tests if one.id == test), "not-run")
