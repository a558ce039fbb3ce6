"""A job's results as one file, and how those of many jobs become one night."""

from __future__ import annotations

import io
import json
import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from matrix_bisect.config.matrix import Matrix
from matrix_bisect.model.probe import SAYS_NOTHING, Shard
from matrix_bisect.model.results import CellResult, MatrixResult
from matrix_bisect.runners.pytest.stream import worst_of_each
from matrix_bisect.runtime.session import Session, new_id
from matrix_bisect.store.history import History
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import make_own_folder, write_atomically
from matrix_bisect.support.secrets import redact_data
from matrix_bisect.support.serial import digest, from_data, to_data
from matrix_bisect.support.text import read_tail
from matrix_bisect.support.units import count, now

from .cells import matrix_place, settle

FORMAT = 1
_MOST_DATA = 512 << 20
_MOST_LOG = 8 << 20
_NIGHTS_OPEN = 4  # that can still take a late shard
_WORST_FIRST = ("crash", "hang", "fail", "unbuildable", "conflict", "empty", "known", "pass")


@dataclass(frozen=True)
class Bundle:
    format: int
    id: str
    file: str  # the matrix file, within its project
    started: str
    matrix: str = ""  # the name of its history
    pipeline: str = ""  # the same for the jobs of one night, where CI tells
    shard: tuple[int, int] = (1, 1)
    must_run: tuple[str, ...] = ()
    cells: tuple[CellResult, ...] = ()  # `log` names a member of the bundle
    investigations: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class MergedNight:
    id: str
    file: str
    matrix: str
    started: str
    pipeline: str
    must_run: tuple[str, ...]
    parts: dict[str, dict[str, CellResult]] = field(default_factory=dict)  # by cell, then by "K/N"
    closed: bool = False  # a sweep has compared it
    number: int = 0  # in the order of arrival

    def joined(self) -> list[CellResult]:
        return [_join(parts, self.must_run) for parts in self.parts.values()]


def _write(session: Session, bundle: Bundle) -> None:
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        cells = []
        for number, cell in enumerate(bundle.cells):
            if cell.log:
                archive.writestr(f"logs/{number}.log", read_tail(Path(cell.log), _MOST_LOG))
            cells.append(replace(cell, log=cell.log and f"logs/{number}.log"))
        archive.writestr("bundle.json", json.dumps(redact_data(to_data(replace(bundle, cells=tuple(cells))))))
    target = Path(session.options.bundle or "")
    write_atomically(target / f"{session.id}.bundle" if target.is_dir() else target, content.getvalue())


def pipeline_id() -> str:
    return next(filter(None, map(os.environ.get, ("BISECT_NIGHT", "GITHUB_RUN_ID", "CI_PIPELINE_ID"))), "")


def write_matrix_bundle(session: Session, matrix: Matrix, name: str, result: MatrixResult, shard: Shard | None) -> None:
    part = (shard.number, shard.of) if shard else (1, 1)
    _write(
        session,
        Bundle(
            FORMAT,
            session.id,
            matrix_place(matrix),
            session.started,
            name,
            pipeline_id(),
            part,
            matrix.must_run,
            result.cells,
        ),
    )


def write_finding_bundle(session: Session, matrix: Matrix, ticket: str, learnt: object) -> None:
    _write(
        session,
        Bundle(FORMAT, session.id, matrix_place(matrix), session.started, investigations={ticket: to_data(learnt)}),
    )


def _read(path: Path, history: History) -> Bundle:
    """Nothing is unpacked under a name that the bundle chose, so it cannot write anywhere."""
    with zipfile.ZipFile(path) as archive:
        if archive.getinfo("bundle.json").file_size > _MOST_DATA:
            raise ValueError("it is too large")
        data = json.loads(archive.read("bundle.json"))
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise ValueError("it has another format; use one version of matrix-bisect on all runners")
        bundle, cells = from_data(data, Bundle), []
        if not 1 <= bundle.shard[0] <= bundle.shard[1] <= 9999:
            raise ValueError("its shard is out of range")
        folder = make_own_folder(history.home / "logs") / f"merged-{digest(bundle.id)}"
        for number, cell in enumerate(bundle.cells):
            log = folder / f"{number:04}.log" if cell.log else None
            if log and cell.log:
                with archive.open(cell.log) as member:
                    write_atomically(log, member.read(2 * _MOST_LOG))
            cells.append(replace(cell, log=str(log) if log else None))
    return replace(bundle, cells=tuple(cells), investigations=_without_logs(bundle.investigations))


def _without_logs(data: Any) -> Any:
    """They are paths on another machine, and here they could name any file."""
    if isinstance(data, dict):
        return {key: None if key == "log" else _without_logs(value) for key, value in data.items()}
    return [_without_logs(value) for value in data] if isinstance(data, list) else data


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        yield from (
            sorted(f for f in path.rglob("*") if f.suffix in (".bundle", ".zip") and f.is_file())
            if path.is_dir()
            else [path]
        )


def merge(history: History, paths: Sequence[Path]) -> MatrixResult:
    """Merging a bundle again changes nothing. One that cannot be read is reported."""
    bundles, problems = [], []
    for path in _files(paths):
        try:
            bundles.append(_read(path, history))
        except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            problems.append(f"{path} is missing, cut off or not a bundle: {error}")
    if not bundles:
        raise UsageError(
            problems[0] if problems else "there is no bundle to merge; `bisect matrix --bundle FILE` writes one"
        )
    nights: dict[str, MergedNight] = {}
    with history.transaction():
        stored = {file: _stored_nights(history, file) for file in {bundle.file for bundle in bundles if bundle.cells}}
        for bundle in sorted(bundles, key=lambda bundle: bundle.id):
            for ticket, learnt in bundle.investigations.items():
                history.remember("investigations", ticket, learnt)
            if bundle.cells and (night := _add(history, stored[bundle.file], bundle)):
                nights[night.id] = night
        for night in nights.values():
            if not night.closed:
                history.remember(f"merged {night.file}", night.id, night)
                for cell in night.joined():
                    history.add_cell(night.matrix, night.id, night.started, cell)
        for file, some in stored.items():
            for old in sorted(some, key=lambda night: night.started)[:-_NIGHTS_OPEN]:
                history.forget(f"merged {file}", old.id)
    latest = {night.file: night for night in sorted(nights.values(), key=lambda night: (night.started, night.number))}
    cells = tuple(cell for night in latest.values() for cell in night.joined())
    solved = sum(len(bundle.investigations) for bundle in bundles)
    notes = [f"{count(solved, 'investigated finding')} merged; `bisect sweep --no-run` reports them"] if solved else []
    result = MatrixResult(
        id=next((night.id for night in latest.values()), new_id()), started=now(), file=", ".join(latest), cells=cells,
        notes=(*notes, *(f"{cell.id}: {cell.notes[-1]}" for cell in cells if not cell.complete)),
        error="; ".join(problems), listed=not cells,
    )  # fmt: skip
    if any(not night.closed for night in nights.values()):
        history.start_run(result.id, "merge", result.started, {})
        history.save_result(result.id, result, result.summary, finished=True)
    return result


def _stored_nights(history: History, file: str) -> list[MergedNight]:
    """The last few, oldest first. Bundles of several pipelines may arrive in any order."""
    nights = [from_data(stored, MergedNight) for stored in history.facts(f"merged {file}").values()]
    return sorted(nights, key=lambda night: (night.started, night.number))


def _add(history: History, nights: list[MergedNight], bundle: Bundle) -> MergedNight | None:
    """Puts the bundle into its night among `nights`, and returns that."""
    if merged_into := history.recall("bundles", bundle.id):
        return next((night for night in nights if night.id == merged_into), None)
    part = "{}/{}".format(*bundle.shard)
    night = next((night for night in reversed(nights) if night.pipeline == bundle.pipeline), None)
    # Last night's shard must never make up for one that is missing tonight.
    if night and not bundle.pipeline and (night.closed or any(part in night.parts.get(c.id, ()) for c in bundle.cells)):
        night = None
    if night:
        nights.remove(night)
    number = max((other.number for other in nights), default=0) + 1
    night = night or MergedNight(
        new_id(), bundle.file, bundle.matrix, bundle.started, bundle.pipeline, bundle.must_run, number=number
    )
    parts = {**night.parts, **{cell.id: {**night.parts.get(cell.id, {}), part: cell} for cell in bundle.cells}}
    nights.append(replace(night, parts=parts, closed=False))
    history.remember("bundles", bundle.id, night.id)
    return nights[-1]


def _join(parts: dict[str, CellResult], must_run: Sequence[str]) -> CellResult:
    if list(parts) == ["1/1"] and not parts["1/1"].collected:
        return parts["1/1"]
    ran = {name: cell for name, cell in sorted(parts.items()) if cell.status not in SAYS_NOTHING}
    if not ran:
        return next(iter(parts.values()))
    worst = min(ran.values(), key=lambda cell: _WORST_FIRST.index(cell.status) if cell.status in _WORST_FIRST else 0)
    tests = worst_of_each(
        replace(t, worker=t.worker and f"{t.worker}/{name}") for name, cell in ran.items() for t in cell.tests
    )
    cell = replace(
        worst, tests=tests, seconds=sum(part.seconds for part in ran.values()),
        known={test: why for part in ran.values() for test, why in part.known.items()},
        sources={file: mark for part in ran.values() for file, mark in part.sources.items()},
        job_urls=tuple(dict.fromkeys(url for part in ran.values() for url in part.job_urls)),
    )  # fmt: skip
    if problem := _gap(ran, len(parts) - len(ran), cell):
        cell = replace(cell, complete=False, notes=(*cell.notes, problem))
        return replace(cell, status="infra", reason=problem) if cell.status in ("pass", "known") else cell
    if cell.status == "pass":
        nothing = tests and not any(test.ran for test in tests)
        cell = replace(cell, status="empty", reason="every test was skipped") if nothing else replace(cell, reason="")
    return settle(cell, must_run)


def _gap(ran: dict[str, CellResult], broken: int, joined: CellResult) -> str | None:
    total = max(int(name.partition("/")[2]) for name in ran)
    if missing := [f"{number}/{total}" for number in range(1, total + 1) if f"{number}/{total}" not in ran]:
        return f"shard {', '.join(missing[:10])} {'could not run or ' if broken else ''}is missing"
    if len({digest(part.installed, part.commit) for part in ran.values()}) > 1:
        return "its shards ran different versions or commits"
    times = Counter(test.id for part in ran.values() for test in part.tests if "::" in test.id)
    if len(times) < joined.collected:
        return f"{count(joined.collected - len(times), 'test')} ran in no shard; give every job the same --durations"
    return None


def merged_night(history: History, matrix: Matrix, name: str) -> MergedNight:
    """The last night that was merged; or the last that ran here, if that is later."""
    merged = next(reversed(_stored_nights(history, matrix_place(matrix))), None)
    nights = history.nights(name, limit=len(matrix.cells()))
    if nights and (not merged or (merged.closed and nights[0].run != merged.id)):
        last = [night for night in nights if night.run == nights[0].run]
        parts = {night.cell: {"1/1": replace(history.cell(night), collected=0)} for night in last}
        return MergedNight(last[0].run, "", name, last[0].time, "", (), parts)
    if merged is None:
        raise UsageError(f"no results for {matrix.file.name} are stored; run `bisect merge BUNDLE...` first")
    return merged


def close_night(history: History, night: MergedNight) -> None:
    if night.file:
        history.remember(f"merged {night.file}", night.id, replace(night, closed=True))
