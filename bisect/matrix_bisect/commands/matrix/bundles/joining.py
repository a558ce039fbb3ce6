"""Joins the shards of a cell into the result that one run of the whole cell would have had."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from matrix_bisect.commands.matrix.outcomes import settle
from matrix_bisect.model.probe import SAYS_NOTHING, TestResult
from matrix_bisect.model.results import CellResult
from matrix_bisect.runners.results import worst_of_each
from matrix_bisect.support.serial import digest
from matrix_bisect.support.units import count

UNSHARDED = "1/1"
_WORST_FIRST = ("crash", "hang", "fail", "unbuildable", "conflict", "empty", "known", "pass")
_MOST_MISSING_NAMED = 10

Shards = Mapping[str, CellResult]  # by "K/N"


def shard_name(number: int, total: int) -> str:
    """Return "K/N"."""
    return f"{number}/{total}"


def join_shards(shards: Shards, must_run: Sequence[str]) -> CellResult:
    """Return the result of a whole cell. If any of its tests are unaccounted for, it never counts as a pass."""
    if list(shards) == [UNSHARDED] and not shards[UNSHARDED].collected:
        return shards[UNSHARDED]
    ran = {name: shard for name, shard in sorted(shards.items()) if shard.status not in SAYS_NOTHING}
    if not ran:
        return next(iter(shards.values()))

    cell = _combine(ran)
    if gap := _find_gap(ran, cell.collected, some_could_not_run=len(ran) < len(shards)):
        return _mark_incomplete(cell, gap)
    if cell.status == "pass":
        # One shard's reason, that it had nothing to run, is not the cell's.
        cell = replace(cell, reason="")
        if cell.tests and not any(test.ran for test in cell.tests):
            cell = replace(cell, status="empty", reason="every test was skipped")
    return settle(cell, must_run)


def why_incomplete(cell: CellResult) -> str:
    """Return what is missing from a cell that is not complete."""
    return cell.notes[-1]


def _mark_incomplete(cell: CellResult, gap: str) -> CellResult:
    cell = replace(cell, complete=False, notes=(*cell.notes, gap))
    if cell.status in ("pass", "known"):
        return replace(cell, status="infra", reason=gap)
    return cell


def _combine(shards: Shards) -> CellResult:
    """Return the worst shard, with the tests of them all."""
    tests: list[TestResult] = []
    known: dict[str, str] = {}
    sources: dict[str, str] = {}
    job_urls: list[str] = []
    for name, shard in shards.items():
        tests += [_in_shard(test, name) for test in shard.tests]
        known |= shard.known
        sources |= shard.sources
        job_urls += shard.job_urls
    return replace(
        min(shards.values(), key=_rank),
        tests=worst_of_each(tests),
        seconds=sum(shard.seconds for shard in shards.values()),
        known=known,
        sources=sources,
        job_urls=tuple(dict.fromkeys(job_urls)),
    )


def _rank(shard: CellResult) -> int:
    if shard.status in _WORST_FIRST:
        return _WORST_FIRST.index(shard.status)
    return 0


def _in_shard(test: TestResult, shard: str) -> TestResult:
    """Add the shard to the name of the test's worker, as every shard has workers of the same names."""
    if not test.worker:
        return test
    return replace(test, worker=f"{test.worker}/{shard}")


def _find_gap(ran: Shards, collected: int, *, some_could_not_run: bool) -> str | None:
    """Return why these shards do not add up to the whole cell, or None if they do."""
    total = max(int(name.partition("/")[2]) for name in ran)
    expected = [shard_name(number, total) for number in range(1, total + 1)]
    missing = [name for name in expected if name not in ran]
    if missing:
        problem = "could not run or is missing" if some_could_not_run else "is missing"
        return f"shard {', '.join(missing[:_MOST_MISSING_NAMED])} {problem}"

    if len({digest(shard.installed, shard.commit) for shard in ran.values()}) > 1:
        return "its shards ran different versions or commits"

    tests: set[str] = set()
    for shard in ran.values():
        tests.update(test.id for test in shard.tests if not test.id.is_file)
    if len(tests) < collected:
        return f"{count(collected - len(tests), 'test')} ran in no shard; give every job the same --durations"
    return None
