"""Runs, their probes, and each cell's nights. Every write is one transaction, made as the fact arrives."""

from __future__ import annotations

import json
import sqlite3
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.results import CellResult
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import home_folder
from matrix_bisect.support.secrets import public_variables, redact, seal, unseal
from matrix_bisect.support.serial import from_data, to_data

from .database import Database
from .packing import pack, unpack

Origin = Literal["run", "reused", "shared"]

NO_LIMIT = -1  # as SQLite spells it
_MOST_SAMPLES = 2000
# Probes that older releases stored have no `candidate`. In their labels, it ends here.
_OLD_FALLBACK_LABEL = " (as of "


@dataclass(frozen=True)
class StoredRun:
    """One command that was run, with the request that `bisect resume` runs again."""

    id: str
    kind: str
    started: str
    request: dict[str, Any]
    finished: bool
    summary: str


@dataclass(frozen=True)
class StoredProbe:
    """A probe and its outcome. It was "run", "reused" from another run, or "shared" within this one."""

    step: str
    label: str
    probe: Probe
    outcome: Outcome
    origin: str = "run"

    @property
    def candidate(self) -> str:
        """The name of what it was run for. Its label may add how it was set up."""
        return self.probe.candidate or self.label.partition(_OLD_FALLBACK_LABEL)[0]


@dataclass(frozen=True)
class Night:
    """One cell in one run. Its result is read on demand, with `History.cell`."""

    id: int
    matrix: str
    cell: str
    run: str
    time: str
    status: str


class History:
    """All that is stored in a home folder. Threads may share one."""

    def __init__(self, home: Path | None = None) -> None:
        self.home = home or home_folder()
        self.file = self.home / "history.sqlite"
        self._database = Database(self.file)
        self.read_only = self._database.read_only

    def close(self) -> None:
        """Close the file."""
        self._database.close()

    def __enter__(self) -> History:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        """Return a block whose writes are all kept, or none of them."""
        return self._database.transaction()

    def _unpack(self, blob: bytes, *, tests: bool = True) -> Any:
        with self._database.connection() as db:
            return unpack(db, blob, tests=tests)

    # Runs

    def start_run(self, id: str, kind: str, started: str, request: object) -> None:
        """Store a run's request. A run that is resumed keeps the one that it has."""
        with self.transaction() as db:
            db.execute(
                "INSERT OR IGNORE INTO runs (id, kind, started, request) VALUES (?, ?, ?, ?)",
                (id, kind, started, json.dumps(seal(to_data(request)))),
            )

    def save_result(self, id: str, result: object, summary: str, *, finished: bool) -> None:
        """Store a run's result, in place of any earlier one."""
        with self.transaction() as db:
            db.execute(
                "UPDATE runs SET result = ?, summary = ?, finished = ? WHERE id = ?",
                (pack(db, result), _storable(redact(summary)), finished, id),
            )

    def reopen(self, id: str) -> None:
        """Count a run as unfinished again, as its result is out of date."""
        with self.transaction() as db:
            db.execute("UPDATE runs SET finished = 0 WHERE id = ?", (id,))

    def runs(self, kind: str | None = None, *, prefix: str = "", limit: int = NO_LIMIT) -> list[StoredRun]:
        """Return the runs of a kind whose ids begin with `prefix`, newest first."""
        rows = self._database.rows(
            """SELECT id, kind, started, request, finished, summary FROM runs
            WHERE kind = coalesce(?, kind) AND substr(id, 1, ?) = ? ORDER BY rowid DESC LIMIT ?""",
            kind,
            len(prefix),
            _storable(prefix),
            limit,
        )
        return [
            StoredRun(id, kind, started, json.loads(request), bool(finished), summary)
            for id, kind, started, request, finished, summary in rows
        ]

    def run(self, id: str | None) -> StoredRun:
        """Return the run with this id, or the only one whose id begins so. With no id, return the latest."""
        if not id:
            latest = self.runs(limit=1)
            if not latest:
                raise UsageError("nothing has run yet")
            return latest[0]
        found = self.runs(prefix=id, limit=2)
        if not found:
            raise UsageError(f"no run {id!r} is stored; `bisect history` lists them")
        if len(found) > 1:
            raise UsageError(f"several runs begin with {id!r}; give more of the id")
        return found[0]

    def result(self, id: str, *, tests: bool = True) -> dict[str, Any] | None:
        """Return a run's result as plain data, if it has one. Without `tests`, long lists of tests are empty."""
        rows = self._database.rows("SELECT result FROM runs WHERE id = ? AND result IS NOT NULL", id)
        return self._unpack(rows[0][0], tests=tests) if rows else None

    # Probes

    def add_probe(self, run: str, record: StoredProbe, fingerprint: str | None) -> int:
        """Store a probe and its outcome, and return its row. Only one with a fingerprint can be reused."""
        with self.transaction() as db:
            values = {
                "run": run,
                "step": _storable(record.step),
                "label": _storable(record.label),
                "fingerprint": fingerprint,
                "point": record.outcome.point.key,
                "origin": record.origin,
                "probe": pack(db, record.probe, seal),
                "outcome": pack(db, record.outcome),
            }
            insert = """INSERT INTO probes
                VALUES (NULL, :run, :step, :label, :fingerprint, :point, :origin, :probe, :outcome)"""
            return db.execute(insert, values).lastrowid or 0

    def probes(self, run: str) -> dict[int, StoredProbe]:
        """Return a run's probes by their rows, in the order in which they ended."""
        rows = self._database.rows(
            "SELECT id, step, label, origin, probe, outcome FROM probes WHERE run = ? ORDER BY id", run
        )
        return {
            row: StoredProbe(step, label, self._probe(probe), self._outcome(outcome), origin)
            for row, step, label, origin, probe, outcome in rows
        }

    def _probe(self, blob: bytes) -> Probe:
        return from_data(unseal(self._unpack(blob)), Probe)

    def _outcome(self, blob: bytes) -> Outcome:
        return from_data(self._unpack(blob), Outcome)

    def outcome(self, row: int) -> Outcome:
        """Return the outcome of the probe in this row."""
        [(blob,)] = self._database.rows("SELECT outcome FROM probes WHERE id = ?", row)
        return self._outcome(blob)

    def samples(self, fingerprint: str) -> list[tuple[int, str, str]]:
        """Return the row, run and point of each recent probe that really ran this command, oldest first."""
        query = "SELECT id, run, point FROM probes WHERE fingerprint = ? AND origin = 'run' ORDER BY id DESC LIMIT ?"
        newest_first = self._database.rows(query, fingerprint, _MOST_SAMPLES)
        return newest_first[::-1]

    # Cells

    def add_cell(self, matrix: str, run: str, time: str, cell: CellResult) -> None:
        """Store what happened in a cell in one run."""
        with self.transaction() as db:
            db.execute(
                "INSERT OR REPLACE INTO cells VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                (matrix, cell.id, run, time, cell.status, pack(db, cell)),
            )

    def nights(self, matrix: str, cell: str | None = None, *, limit: int = NO_LIMIT, until: str = "") -> list[Night]:
        """Return the nights of a matrix, or of one of its cells, newest first. None is later than `until`."""
        query = "SELECT id, matrix, cell, run, time, status FROM cells WHERE matrix = ?"
        values = [matrix]
        if cell:
            query += " AND cell = ?"
            values.append(cell)
        if until:
            query += " AND time <= ?"
            values.append(until)
        rows = self._database.rows(f"{query} ORDER BY time DESC, id DESC LIMIT ?", *values, limit)
        return [Night(*row) for row in rows]

    def matrices(self) -> list[str]:
        """Return the names of the matrices. The one that ran last comes first."""
        rows = self._database.rows("SELECT matrix FROM cells GROUP BY matrix ORDER BY max(id) DESC")
        return [name for (name,) in rows]

    def cell(self, night: Night, *, tests: bool = True) -> CellResult:
        """Return what happened on a night. Without `tests`, a long list of tests is empty."""
        [(blob,)] = self._database.rows(
            "SELECT result FROM cells WHERE run = ? AND matrix = ? AND cell = ?", night.run, night.matrix, night.cell
        )
        cell = from_data(self._unpack(blob, tests=tests), CellResult)
        # Older releases stored every value, and tonight's must compare equal where nothing has changed.
        return replace(cell, point=replace(cell.point, env=public_variables(cell.point.env)))

    # Facts: any other value, under a scope and a name

    def remember(self, scope: str, name: str, value: object) -> None:
        """Store a fact, without its secrets."""
        with self.transaction() as db:
            db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", (scope, name, pack(db, value)))

    def remember_for_resume(self, run: str, name: str, value: object) -> None:
        """Store a value that a resumed run acts on. `unseal` puts its secrets back."""
        with self.transaction() as db:
            db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", (run, name, pack(db, value, seal)))

    def forget(self, scope: str, name: str) -> None:
        """Remove a fact, if it is stored."""
        with self.transaction() as db:
            db.execute("DELETE FROM facts WHERE scope = ? AND name = ?", (scope, name))

    def recall(self, scope: str, name: str) -> Any:
        """Return a fact as plain data, or None if it is not stored."""
        rows = self._database.rows("SELECT value FROM facts WHERE scope = ? AND name = ?", scope, name)
        return self._unpack(rows[0][0]) if rows else None

    def facts(self, scope: str) -> dict[str, Any]:
        """Return all the facts of a scope by their names, in the order in which they were stored."""
        rows = self._database.rows("SELECT name, value FROM facts WHERE scope = ? ORDER BY rowid", scope)
        return {name: self._unpack(value) for name, value in rows}


def _storable(text: str) -> str:
    """Return a text that SQLite takes. A file name that is not UTF-8 has characters which it refuses."""
    return text.encode(errors="backslashreplace").decode()
