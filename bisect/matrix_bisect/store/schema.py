"""The tables, and how an older history is brought up to date."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from matrix_bisect.support.errors import UsageError

# Entry n takes a history from format n to format n + 1. Never change an entry: add one.
MIGRATIONS: Sequence[Sequence[str]] = (
    (
        """CREATE TABLE runs (
            id TEXT PRIMARY KEY, kind TEXT NOT NULL, started TEXT NOT NULL, request TEXT NOT NULL,
            finished INTEGER NOT NULL DEFAULT 0, summary TEXT NOT NULL DEFAULT '', result BLOB)""",
        """CREATE TABLE probes (
            id INTEGER PRIMARY KEY, run TEXT NOT NULL, step TEXT NOT NULL, label TEXT NOT NULL,
            fingerprint TEXT, point TEXT NOT NULL, origin TEXT NOT NULL,
            probe BLOB NOT NULL, outcome BLOB NOT NULL)""",
        "CREATE INDEX probes_by_run ON probes (run)",
        "CREATE INDEX probes_by_fingerprint ON probes (fingerprint)",
        """CREATE TABLE cells (
            id INTEGER PRIMARY KEY, matrix TEXT NOT NULL, cell TEXT NOT NULL, run TEXT NOT NULL,
            time TEXT NOT NULL, status TEXT NOT NULL, result BLOB NOT NULL, UNIQUE (run, matrix, cell))""",
        "CREATE INDEX cells_by_lane ON cells (matrix, cell, time)",
        """CREATE TABLE facts (
            scope TEXT NOT NULL, name TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (scope, name))""",
        "CREATE TABLE blobs (hash TEXT PRIMARY KEY, data BLOB NOT NULL)",
    ),
)


def migrate(db: sqlite3.Connection, file: Path, migrations: Sequence[Sequence[str]] = MIGRATIONS) -> None:
    """Bring a history up to the current format, by all the steps or none."""

    def version() -> int:
        found: int = db.execute("PRAGMA user_version").fetchone()[0]
        if found > len(migrations):
            raise UsageError(
                f"{file} has format {found}, written by a newer matrix-bisect; this one reads up to format "
                f"{len(migrations)}. Upgrade it, or point BISECT_HOME at another folder."
            )
        return found

    if version() == len(migrations):
        return
    with db:
        db.execute("BEGIN IMMEDIATE")
        for step in migrations[version() :]:  # asked again, as another process may have been quicker
            for statement in step:
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(migrations)}")
