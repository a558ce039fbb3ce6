"""Finds lost tests: they used to pass, and now are skipped or not collected, though their source is still there."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from matrix_bisect.commands.matrix.outcomes import WHOLE_CELL, source_digest
from matrix_bisect.failures.messages import tidy
from matrix_bisect.model.probe import FAILURES
from matrix_bisect.model.results import CellResult
from matrix_bisect.model.signature import Signature
from matrix_bisect.model.test_id import TestId

from .lanes import Lane

# The kinds of failure that say only that tests did not run.
NOTHING_RAN = ("empty", "must-run")
_NIGHTS_LOOKED_BACK = 3


def lost_tests(lane: Lane) -> dict[str, Signature]:
    """Return the tests that passed on one of the last few nights, and are lost tonight."""
    if not lane.ran:
        return {}
    lost: dict[str, Signature] = {}
    failed_since: set[str] = set()
    with_tests = (night.cell for night in lane.past(keep=False) if night.cell.tests)
    for earlier in itertools.islice(with_tests, _NIGHTS_LOOKED_BACK):
        failed_since.update(test.id for test in earlier.tests if test.outcome in FAILURES)
        for test in _fallen_silent(lane, earlier):
            # One that was failing when it stopped is no news.
            if test in failed_since or test in lost:
                continue
            if loss := loss_of(lane, test, earlier.sources):
                lost[test] = loss
    return lost


def loss_of(lane: Lane, test: str, sources: Mapping[str, str]) -> Signature | None:
    """Return how a test is lost tonight, or None if it is not. `sources` are the digests of when it last passed."""
    test = TestId(test)
    result = lane.results.get(test) or lane.results.get(test.file)
    if result:
        if result.outcome != "skipped":
            return None
        why = tidy(result.detail.removeprefix("Skipped: "))
        return Signature("lost", f"skipped: {why}", test, cause="skipped", message=why)
    if _is_hidden_by_a_failure(lane, test) or not _source_is_there(lane, test, sources.get(test.file)):
        return None
    return Signature("lost", "no longer collected", test, cause="absent", message="no longer collected")


def was_removed(lane: Lane, test: str) -> bool:
    """Return whether the test was taken out of the suite, as far as tonight can tell."""
    if test == WHOLE_CELL or test in lane.results or not lane.passed(WHOLE_CELL):
        return False
    return not _source_is_there(lane, TestId(test), digest_then=None)


def _fallen_silent(lane: Lane, earlier: CellResult) -> list[TestId]:
    """Return the tests that passed on an earlier night, and tonight are skipped or absent."""
    passed = [test.id for test in earlier.tests if test.outcome == "pass"]
    silent = [test for test in passed if test not in lane.results or lane.results[test].outcome == "skipped"]
    if not silent:
        return []
    # Parameters may hold a version or a date, and so change. Then the function has as many variants as before.
    then = _count_variants(passed)
    now = _count_variants(test.id for test in lane.cell.tests if test.outcome != "skipped")
    return [test for test in silent if test in lane.results or now[test.function] < then[test.function]]


def _count_variants(tests: Iterable[TestId]) -> Counter[TestId]:
    return Counter(test.function for test in tests)


def _is_hidden_by_a_failure(lane: Lane, test: TestId) -> bool:
    """Return whether the test is absent as a part of another failure, such as that the runner fell over."""
    if not lane.cell.complete:
        return True
    whole = lane.failures.get(WHOLE_CELL)
    if whole and whole.kind not in NOTHING_RAN:
        return True
    failed = lane.failures.keys() - {WHOLE_CELL}
    if failed and lane.wrapped:  # a script may stop at the first failure
        return True
    # A folder fails as a whole when its conftest.py does not import.
    return any(folder == "." or test.startswith(f"{folder}/") for folder in failed)


def _source_is_there(lane: Lane, test: TestId, digest_then: str | None) -> bool:
    if "{" in lane.root:  # the tests exist only at the point, so nothing can show that one was deleted
        return True
    if digest_then and digest_then == _digest_tonight(lane, test.file):
        return True
    path = Path(lane.root, test.file)
    if not os.path.isfile(path):
        return False
    if test.function in lane.functions:  # its other variants ran, so its parameter was edited away
        return False
    source = path.read_text(errors="replace")
    return all(re.search(rf"(def|class)\s+{re.escape(name)}\b", source) for name in test.names)


def _digest_tonight(lane: Lane, file: str) -> str | None:
    return lane.cell.sources.get(file) or source_digest(lane.root, file)
