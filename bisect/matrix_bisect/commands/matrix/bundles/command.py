"""`bisect merge`: take the bundles of a CI fleet into the history."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from matrix_bisect.model.results import CellResult, MatrixResult
from matrix_bisect.runtime.session import new_id
from matrix_bisect.store.history import History
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.units import count, now

from .files import Bundle, UnreadableBundle, read_bundle
from .joining import why_incomplete
from .nights import MergedNight, add_to_nights


def merge(history: History, paths: Sequence[Path]) -> MatrixResult:
    """Merge bundles, and folders of them. To merge one again changes nothing. One that cannot be read is reported."""
    bundles, problems = _read_bundles(history, paths)
    with history.transaction():
        _store_investigations(history, bundles)
        nights = add_to_nights(history, bundles)
    result = _result(nights, bundles, problems)
    if not all(night.closed for night in nights):
        history.start_run(result.id, "merge", result.started, {})
        history.save_result(result.id, result, result.summary, finished=True)
    return result


def _read_bundles(history: History, paths: Sequence[Path]) -> tuple[list[Bundle], list[str]]:
    """Return the bundles, oldest first, and what is wrong with each file that could not be read."""
    bundles = []
    problems = []
    for file in _bundle_files(paths):
        try:
            bundles.append(read_bundle(file, history.home / "logs"))
        except UnreadableBundle as error:
            problems.append(str(error))
    if bundles:
        return sorted(bundles, key=lambda bundle: bundle.id), problems
    if problems:
        raise UsageError(problems[0])
    raise UsageError("there is no bundle to merge; `bisect matrix --bundle FILE` writes one")


def _bundle_files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            yield from sorted(file for file in path.rglob("*") if file.suffix in (".bundle", ".zip") and file.is_file())
        else:
            yield path


def _store_investigations(history: History, bundles: Sequence[Bundle]) -> None:
    for bundle in bundles:
        for ticket, investigation in bundle.investigations.items():
            history.remember("investigations", ticket, investigation)


def _result(nights: Sequence[MergedNight], bundles: Sequence[Bundle], problems: Sequence[str]) -> MatrixResult:
    """Return the cells of the latest night of each matrix file."""
    by_file = {night.file: night for night in sorted(nights, key=MergedNight.order)}
    latest = list(by_file.values())
    cells: list[CellResult] = []
    for night in latest:
        cells += night.joined()

    notes = []
    if investigated := sum(len(bundle.investigations) for bundle in bundles):
        notes.append(f"{count(investigated, 'investigated finding')} merged; `bisect sweep --no-run` reports them")
    notes += [f"{cell.id}: {why_incomplete(cell)}" for cell in cells if not cell.complete]
    return MatrixResult(
        id=latest[0].id if latest else new_id(),
        started=now(),
        file=", ".join(by_file),
        cells=tuple(cells),
        notes=tuple(notes),
        error="; ".join(problems),
        listed=not cells,
    )
