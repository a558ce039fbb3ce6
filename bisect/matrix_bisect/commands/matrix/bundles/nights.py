"""Gathers bundles into nights, and keeps the last few of those open for a shard that comes late."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from matrix_bisect.commands.matrix.cells import matrix_place
from matrix_bisect.config.matrix import Matrix
from matrix_bisect.model.results import CellResult
from matrix_bisect.runtime.session import new_id
from matrix_bisect.store.history import History, Night
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.serial import from_data

from .files import Bundle
from .joining import UNSHARDED, join_shards, shard_name

_NIGHTS_KEPT = 4


@dataclass(frozen=True)
class MergedNight:
    """All that the jobs of one night have sent for one matrix file."""

    id: str
    file: str  # empty for a night that ran on this machine
    matrix: str
    started: str
    pipeline: str
    must_run: tuple[str, ...]
    parts: dict[str, dict[str, CellResult]] = field(default_factory=dict)  # by cell, then by "K/N"
    closed: bool = False  # a sweep has compared it
    number: int = 0  # in the order of arrival

    def joined(self) -> list[CellResult]:
        """Return one result for each cell."""
        return [join_shards(shards, self.must_run) for shards in self.parts.values()]

    def order(self) -> tuple[str, int]:
        """Return the key that sorts nights, oldest first."""
        return self.started, self.number

    def overlaps(self, bundle: Bundle) -> bool:
        """Return whether it already has a shard that the bundle brings."""
        shard = shard_name(*bundle.shard)
        return any(shard in self.parts.get(cell.id, {}) for cell in bundle.cells)

    def including(self, bundle: Bundle) -> MergedNight:
        """Return the night with the bundle's cells in it. A sweep has yet to compare that."""
        shard = shard_name(*bundle.shard)
        parts = dict(self.parts)
        for cell in bundle.cells:
            parts[cell.id] = {**parts.get(cell.id, {}), shard: cell}
        return replace(self, parts=parts, closed=False)


def add_to_nights(history: History, bundles: Sequence[Bundle]) -> list[MergedNight]:
    """Put each bundle into its night, and store the cells of those nights. Return the nights."""
    with_cells = [bundle for bundle in bundles if bundle.cells]
    files = {bundle.file for bundle in with_cells}
    kept = {file: _kept_nights(history, file) for file in files}
    touched: dict[str, MergedNight] = {}
    for bundle in with_cells:
        if night := _add(history, kept[bundle.file], bundle):
            touched[night.id] = night
    for night in touched.values():
        if not night.closed:
            _store(history, night)
    for nights in kept.values():
        _forget_old(history, nights)
    return list(touched.values())


def last_night(history: History, matrix: Matrix, name: str) -> MergedNight:
    """Return the last night that was merged; or the last that ran here, if that is later."""
    merged = _kept_nights(history, matrix_place(matrix))
    stored = history.nights(name, limit=len(matrix.cells()))
    if merged:
        last = merged[-1]
        has_run_here_since = last.closed and stored and stored[0].run != last.id
        if not has_run_here_since:
            return last
    if not stored:
        raise UsageError(f"no results for {matrix.file.name} are stored; run `bisect merge BUNDLE...` first")
    return _as_merged(history, [night for night in stored if night.run == stored[0].run])


def close_night(history: History, night: MergedNight) -> None:
    """Record that a sweep has compared this night."""
    if night.file:
        history.remember(_scope(night.file), night.id, replace(night, closed=True))


def _scope(file: str) -> str:
    return f"merged {file}"


def _kept_nights(history: History, file: str) -> list[MergedNight]:
    """Return the last few nights, oldest first. Bundles of several pipelines may arrive in any order."""
    nights = [from_data(stored, MergedNight) for stored in history.facts(_scope(file)).values()]
    return sorted(nights, key=MergedNight.order)


def _add(history: History, nights: list[MergedNight], bundle: Bundle) -> MergedNight | None:
    """Put a bundle into its night among `nights`, and return that. It is None if the night has been forgotten."""
    if merged_into := history.recall("bundles", bundle.id):
        return {night.id: night for night in nights}.get(merged_into)

    night = _night_of(bundle, nights)
    if night:
        nights.remove(night)
    else:
        night = MergedNight(
            id=new_id(),
            file=bundle.file,
            matrix=bundle.matrix,
            started=bundle.started,
            pipeline=bundle.pipeline,
            must_run=bundle.must_run,
            number=max((other.number for other in nights), default=0) + 1,
        )
    night = night.including(bundle)
    nights.append(night)
    history.remember("bundles", bundle.id, night.id)
    return night


def _night_of(bundle: Bundle, nights: Sequence[MergedNight]) -> MergedNight | None:
    """Return the night that a bundle belongs to, or None if it begins a new one."""
    of_its_pipeline = [night for night in nights if night.pipeline == bundle.pipeline]
    if not of_its_pipeline:
        return None
    night = of_its_pipeline[-1]
    # Without a pipeline's id it must be guessed. Last night's shard must never make up for one missing tonight.
    if not bundle.pipeline and (night.closed or night.overlaps(bundle)):
        return None
    return night


def _store(history: History, night: MergedNight) -> None:
    history.remember(_scope(night.file), night.id, night)
    for cell in night.joined():
        history.add_cell(night.matrix, night.id, night.started, cell)


def _forget_old(history: History, nights: Sequence[MergedNight]) -> None:
    oldest_first = sorted(nights, key=lambda night: night.started)
    for night in oldest_first[:-_NIGHTS_KEPT]:
        history.forget(_scope(night.file), night.id)


def _as_merged(history: History, cells: Sequence[Night]) -> MergedNight:
    """Return the stored cells of one run in the shape of a merged night."""
    # Without a count of collected tests, a cell is taken as it is, and not joined and settled again.
    parts = {night.cell: {UNSHARDED: replace(history.cell(night), collected=0)} for night in cells}
    first = cells[0]
    return MergedNight(
        id=first.run, file="", matrix=first.matrix, started=first.time, pipeline="", must_run=(), parts=parts
    )
