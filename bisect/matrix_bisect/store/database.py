"""The SQLite file behind a history, which threads and processes share. Its faults become messages for the user."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matrix_bisect.support.errors import InfraError
from matrix_bisect.support.files import claim_if_empty

from .schema import migrate

_SECONDS_TO_WAIT = 120  # for another process's transaction
_TRIES_TO_SWITCH = 50


class Database:
    """An open file in the current format. One that may not be written is opened for reading."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._lock = threading.RLock()
        try:
            is_writable = os.access(file, os.W_OK) and os.access(file.parent, os.W_OK)
            self.read_only = file.exists() and not is_writable
            if not self.read_only:
                claim_if_empty(file.parent)
            self._connection = sqlite3.connect(
                self._uri(), timeout=_SECONDS_TO_WAIT, check_same_thread=False, isolation_level=None, uri=True
            )
        except (OSError, sqlite3.Error) as error:
            raise InfraError(f"cannot open the history in {file.parent}: {error}; BISECT_HOME moves it") from None
        try:
            with self.connection() as db:
                migrate(db, file)
                if not self.read_only:
                    _use_write_ahead_log(db)
        except BaseException:
            self.close()
            raise

    def _uri(self) -> str:
        uri = self.file.absolute().as_uri()
        if not self.read_only:
            return uri
        if self.file.with_name(f"{self.file.name}-wal").exists():
            return f"{uri}?mode=ro"
        # To read, SQLite would create its write-ahead log, unless it is told that the file cannot change.
        return f"{uri}?immutable=1"

    def close(self) -> None:
        """Close the file."""
        self._connection.close()

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        """Lend the connection to one thread at a time."""
        with self._lock:
            try:
                yield self._connection
            except sqlite3.OperationalError as error:
                raise InfraError(f"cannot use the history {self.file}: {error}") from None
            except (sqlite3.DatabaseError, zlib.error) as error:
                raise InfraError(f"{self.file} is damaged ({error}); move it aside to start anew") from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Keep all the writes in the block, or none. Inside another transaction, it becomes part of that one."""
        with self.connection() as db:
            if db.in_transaction:
                yield db
                return
            with db:
                db.execute("BEGIN IMMEDIATE")
                yield db

    def rows(self, query: str, *values: object) -> list[Any]:
        """Return all the rows of a query."""
        with self.connection() as db:
            return db.execute(query, values).fetchall()


def _use_write_ahead_log(db: sqlite3.Connection) -> None:
    """Let other processes read while we write."""
    for _ in range(_TRIES_TO_SWITCH):  # this one statement does not wait for other processes
        try:
            db.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError:
            time.sleep(0.05)
    db.execute("PRAGMA synchronous = NORMAL")
