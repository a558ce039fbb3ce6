"""Runs, their probes, and each cell's nights. Every write is one transaction, made as the fact arrives."""

from __future__ import annotations

import json
import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.results import CellResult
from matrix_bisect.support.errors import InfraError, UsageError
from matrix_bisect.support.files import claim_if_empty, home_folder
from matrix_bisect.support.secrets import public_variables, redact, seal, unseal
from matrix_bisect.support.serial import from_data, to_data

from .packing import pack, unpack
from .schema import migrate

Origin = Literal["run", "reused", "shared"]


@dataclass(frozen=True)
class StoredRun:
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
    def __init__(self, home: Path | None = None) -> None:
        self.home = home or home_folder()
        self.file = self.home / "history.sqlite"
        self._lock = threading.RLock()
        try:
            self.read_only = self.file.exists() and not all(os.access(p, os.W_OK) for p in (self.home, self.file))
            if not self.read_only:
                claim_if_empty(self.home)
            self._db = sqlite3.connect(
                self._uri(), timeout=120, check_same_thread=False, isolation_level=None, uri=True
            )
        except (OSError, sqlite3.Error) as error:
            raise InfraError(f"cannot open the history in {self.home}: {error}; BISECT_HOME moves it") from None
        try:
            with self._using() as db:
                migrate(db, self.file)
                if not self.read_only:
                    self._use_log(db)
        except BaseException:
            self.close()
            raise

    def _uri(self) -> str:
        uri = self.file.absolute().as_uri()
        if not self.read_only:
            return uri
        # To read, SQLite would create its write-ahead log, unless it is told that the file cannot change.
        has_log = self.file.with_name(f"{self.file.name}-wal").exists()
        return f"{uri}?mode=ro" if has_log else f"{uri}?immutable=1"

    @staticmethod
    def _use_log(db: sqlite3.Connection) -> None:
        for _ in range(50):  # this one statement does not wait for other processes
            try:
                db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError:
                time.sleep(0.05)
        db.execute("PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> History:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                yield self._db
            except sqlite3.OperationalError as error:
                raise InfraError(f"cannot use the history {self.file}: {error}") from None
            except (sqlite3.DatabaseError, zlib.error) as error:
                raise InfraError(f"{self.file} is damaged ({error}); move it aside to start anew") from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._using() as db:
            if db.in_transaction:
                yield db
                return
            with db:
                db.execute("BEGIN IMMEDIATE")
                yield db

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._using() as db:
            return db.execute(query, values).fetchall()

    def _unpack(self, blob: bytes, *, tests: bool = True) -> Any:
        with self._using() as db:
            return unpack(db, blob, tests=tests)

    def start_run(self, id: str, kind: str, started: str, request: object) -> None:
        with self.transaction() as db:
            db.execute(
                "INSERT OR IGNORE INTO runs (id, kind, started, request) VALUES (?, ?, ?, ?)",
                (id, kind, started, json.dumps(seal(to_data(request)))),
            )

    def save_result(self, id: str, result: object, summary: str, *, finished: bool) -> None:
        with self.transaction() as db:
            db.execute(
                "UPDATE runs SET result = ?, summary = ?, finished = ? WHERE id = ?",
                (pack(db, result), _storable(redact(summary)), finished, id),
            )

    def runs(self, kind: str | None = None, *, prefix: str = "", limit: int = -1) -> list[StoredRun]:
        """Newest first."""
        rows = self._rows(
            """SELECT id, kind, started, request, finished, summary FROM runs
            WHERE kind = coalesce(?, kind) AND substr(id, 1, ?) = ? ORDER BY rowid DESC LIMIT ?""",
            *(kind, len(prefix), _storable(prefix), limit),
        )
        return [StoredRun(a, b, c, json.loads(d), bool(e), f) for a, b, c, d, e, f in rows]

    def run(self, id: str | None) -> StoredRun:
        """By its id or the start of it; with none, the latest."""
        found = self.runs(prefix=id or "", limit=2 if id else 1)
        if not found:
            raise UsageError(f"no run {id!r} is stored; `bisect history` lists them" if id else "nothing has run yet")
        if len(found) > 1:
            raise UsageError(f"several runs begin with {id!r}; give more of the id")
        return found[0]

    def result(self, id: str, *, tests: bool = True) -> dict[str, Any] | None:
        rows = self._rows("SELECT result FROM runs WHERE id = ? AND result IS NOT NULL", id)
        return self._unpack(rows[0][0], tests=tests) if rows else None

    def add_probe(self, run: str, record: StoredProbe, fingerprint: str | None) -> int:
        names = (_storable(record.step), _storable(record.label))
        with self.transaction() as db:
            blobs = (pack(db, record.probe, seal), pack(db, record.outcome))
            values = (run, *names, fingerprint, record.outcome.point.key, record.origin, *blobs)
            return db.execute("INSERT INTO probes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", values).lastrowid or 0

    def probes(self, run: str) -> dict[int, StoredProbe]:
        """By row, in the order in which they ended."""
        rows = self._rows("SELECT id, step, label, origin, probe, outcome FROM probes WHERE run = ? ORDER BY id", run)
        return {
            row: StoredProbe(step, label, from_data(unseal(self._unpack(probe)), Probe), self._outcome(outcome), origin)
            for row, step, label, origin, probe, outcome in rows
        }

    def _outcome(self, blob: bytes) -> Outcome:
        return from_data(self._unpack(blob), Outcome)

    def outcome(self, row: int) -> Outcome:
        return self._outcome(self._rows("SELECT outcome FROM probes WHERE id = ?", row)[0][0])

    def samples(self, fingerprint: str) -> list[tuple[int, str, str]]:
        """The row, run and point of each recent probe that really ran this command, oldest first."""
        return self._rows(
            "SELECT id, run, point FROM probes WHERE fingerprint = ? AND origin = 'run' ORDER BY id DESC LIMIT 2000",
            fingerprint,
        )[::-1]

    def add_cell(self, matrix: str, run: str, time: str, cell: CellResult) -> None:
        with self.transaction() as db:
            db.execute(
                "INSERT OR REPLACE INTO cells VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                (matrix, cell.id, run, time, cell.status, pack(db, cell)),
            )

    def nights(self, matrix: str, cell: str | None = None, *, limit: int = -1) -> list[Night]:
        """Newest first."""
        where, values = ("AND cell = ?", [cell]) if cell else ("", [])
        rows = self._rows(
            f"""SELECT id, matrix, cell, run, time, status FROM cells WHERE matrix = ? {where}
            ORDER BY time DESC, id DESC LIMIT ?""",
            *(matrix, *values, limit),
        )
        return [Night(*row) for row in rows]

    def matrices(self) -> list[str]:
        """The one that ran last comes first."""
        return [name for (name,) in self._rows("SELECT matrix FROM cells GROUP BY matrix ORDER BY max(id) DESC")]

    def cell(self, night: Night, *, tests: bool = True) -> CellResult:
        ((blob,),) = self._rows(
            "SELECT result FROM cells WHERE run = ? AND matrix = ? AND cell = ?", night.run, night.matrix, night.cell
        )
        cell = from_data(self._unpack(blob, tests=tests), CellResult)
        # Older releases stored every value, and tonight's must compare equal where nothing has changed.
        return replace(cell, point=replace(cell.point, env=public_variables(cell.point.env)))

    def remember(self, scope: str, name: str, value: object) -> None:
        with self.transaction() as db:
            db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", (scope, name, pack(db, value)))

    def remember_for_resume(self, run: str, name: str, value: object) -> None:
        """Store a value that a resumed run acts on. `unseal` puts its secrets back."""
        with self.transaction() as db:
            db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", (run, name, pack(db, value, seal)))

    def forget(self, scope: str, name: str) -> None:
        with self.transaction() as db:
            db.execute("DELETE FROM facts WHERE scope = ? AND name = ?", (scope, name))

    def recall(self, scope: str, name: str) -> Any:
        rows = self._rows("SELECT value FROM facts WHERE scope = ? AND name = ?", scope, name)
        return self._unpack(rows[0][0]) if rows else None

    def facts(self, scope: str) -> dict[str, Any]:
        rows = self._rows("SELECT name, value FROM facts WHERE scope = ? ORDER BY rowid", scope)
        return {name: self._unpack(value) for name, value in rows}


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
