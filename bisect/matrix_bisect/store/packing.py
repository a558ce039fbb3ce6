"""
Documents as small blobs.

A night repeats thousands of test ids. So a long list of test results is stored by column in the table `blobs`, under
the hash of its content. The ids are then stored once for all nights, and a night's results once for all its readers.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import sqlite3
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from matrix_bisect.support.secrets import redact_data
from matrix_bisect.support.serial import to_data

_LONG_LIST = 20  # a list with fewer test results stays in its document
_REFERENCE = "$tests"  # the only key of what stands in a document for a long list
_HASH_DIGITS = 32

_TestData = dict[str, Any]  # a TestResult as plain data


def pack(db: sqlite3.Connection, value: object, mask: Callable[[Any], Any] = redact_data) -> bytes:
    """Return a value as a blob, without its secrets."""
    data = mask(to_data(value))
    return _compress(_move_out_long_lists(db, data))


def unpack(db: sqlite3.Connection, blob: bytes, *, tests: bool = True) -> Any:
    """Return the plain data in a blob. Without `tests`, long lists of results come back empty, which is far quicker."""

    def follow_reference(table: dict[str, Any]) -> Any:
        if _REFERENCE not in table:
            return table
        if not tests:
            return []
        return _from_columns(db, _read_shared(db, table[_REFERENCE]))

    return json.loads(zlib.decompress(blob), object_hook=follow_reference)


def _move_out_long_lists(db: sqlite3.Connection, data: Any) -> Any:
    """Store each long list of test results by itself, and return the data with references in their places."""
    if isinstance(data, dict):
        return {key: _move_out_long_lists(db, item) for key, item in data.items()}
    if not isinstance(data, list | tuple):
        return data
    if len(data) >= _LONG_LIST and _is_test_result(data[0]):
        return {_REFERENCE: _write_shared(db, _to_columns(db, data))}
    return [_move_out_long_lists(db, item) for item in data]


def _is_test_result(data: object) -> bool:
    return isinstance(data, dict) and "worker" in data and "outcome" in data


def _to_columns(db: sqlite3.Connection, tests: Sequence[_TestData]) -> dict[str, Any]:
    # Sorted ids are the same every night, whatever the order of the tests. That order is kept as the distance from
    # one id to the next, which is mostly 1 and so compresses well.
    ids = sorted(test["id"] for test in tests)
    position_of = {id: position for position, id in enumerate(ids)}
    positions = [position_of[test["id"]] for test in tests]

    rest = {}  # what few tests have, by row
    for row, test in enumerate(tests):
        if test["signature"] or test["detail"]:
            rest[str(row)] = [test["signature"], test["detail"]]

    return {
        "ids": _write_shared(db, ids),
        "steps": [after - before for before, after in itertools.pairwise([0, *positions])],
        "outcome": [test["outcome"] for test in tests],
        "milliseconds": [round(test["seconds"] * 1000) for test in tests],
        "worker": [test["worker"] for test in tests],
        "rest": rest,
        "expected_failures": [row for row, test in enumerate(tests) if test.get("expected_failure")],
    }


def _from_columns(db: sqlite3.Connection, columns: dict[str, Any]) -> list[_TestData]:
    ids = _read_shared(db, columns["ids"])
    positions = itertools.accumulate(columns["steps"])
    rows = zip(positions, columns["outcome"], columns["milliseconds"], columns["worker"], strict=True)
    tests = []
    for position, outcome, milliseconds, worker in rows:
        test = {
            "id": ids[position],
            "outcome": outcome,
            "seconds": milliseconds / 1000,
            "worker": worker,
            "signature": None,
            "detail": "",
            "expected_failure": False,
        }
        tests.append(test)
    for row, (signature, detail) in columns["rest"].items():
        tests[int(row)].update(signature=signature, detail=detail)
    for row in columns.get("expected_failures", ()):  # older releases did not store this column
        tests[row]["expected_failure"] = True
    return tests


def _write_shared(db: sqlite3.Connection, data: object) -> str:
    """Store data unless the same is stored already, and return its hash."""
    blob = _compress(data)
    name = hashlib.sha256(blob).hexdigest()[:_HASH_DIGITS]
    db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (name, blob))
    return name


def _read_shared(db: sqlite3.Connection, name: str) -> Any:
    (blob,) = db.execute("SELECT data FROM blobs WHERE hash = ?", (name,)).fetchone()
    return json.loads(zlib.decompress(blob))


def _compress(data: object) -> bytes:
    return zlib.compress(json.dumps(data, separators=(",", ":")).encode())
