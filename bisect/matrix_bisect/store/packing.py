"""
Documents as small blobs.

A night repeats thousands of test ids, so a long list of results is stored by column, and each column
under the hash of its content: the ids once for all nights, a night's results once for all its readers.
"""

from __future__ import annotations

import hashlib
import json
import sqlite3
import zlib
from collections.abc import Callable
from typing import Any

from matrix_bisect.support.secrets import redact_data
from matrix_bisect.support.serial import to_data

_LONG = 20
_MARK = "$tests"


def _compress(data: object) -> bytes:
    return zlib.compress(json.dumps(data, separators=(",", ":")).encode(), 6)


def pack(db: sqlite3.Connection, value: object, mask: Callable[[Any], Any] = redact_data) -> bytes:
    """Return a value as a blob, without its secrets."""

    def share(data: object) -> str:
        blob = _compress(data)
        name = hashlib.sha256(blob).hexdigest()[:32]
        db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (name, blob))
        return name

    def walk(data: Any) -> Any:
        if isinstance(data, dict):
            return {key: walk(item) for key, item in data.items()}
        if not isinstance(data, list | tuple):
            return data
        if len(data) < _LONG or not isinstance(data[0], dict) or not {"worker", "outcome"} <= data[0].keys():
            return [walk(item) for item in data]
        ids = sorted(test["id"] for test in data)
        number = {id: at for at, id in enumerate(ids)}
        order = [number[test["id"]] for test in data]
        columns = {
            "ids": share(ids),
            "steps": [after - before for before, after in zip([0, *order], order, strict=False)],
            "outcome": [test["outcome"] for test in data],
            "milliseconds": [round(test["seconds"] * 1000) for test in data],
            "worker": [test["worker"] for test in data],
            "rest": {
                str(at): [test["signature"], test["detail"]]
                for at, test in enumerate(data)
                if test["signature"] or test["detail"]
            },
        }
        return {_MARK: share(columns)}

    return _compress(walk(mask(to_data(value))))


def unpack(db: sqlite3.Connection, blob: bytes, *, tests: bool = True) -> Any:
    """Without `tests`, long lists of results come back empty, which is far quicker."""

    def shared(name: str) -> Any:
        return json.loads(zlib.decompress(db.execute("SELECT data FROM blobs WHERE hash = ?", (name,)).fetchone()[0]))

    def expand(data: dict[str, Any]) -> Any:
        if _MARK not in data:
            return data
        if not tests:
            return []
        columns = shared(data[_MARK])
        ids, position, results = shared(columns["ids"]), 0, []
        rows = zip(*(columns[key] for key in ("steps", "outcome", "milliseconds", "worker")), strict=True)
        for step, outcome, milliseconds, worker in rows:
            position += step
            results.append({
                "id": ids[position], "outcome": outcome, "seconds": milliseconds / 1000, "worker": worker,
                "signature": None, "detail": "",
            })  # fmt: skip
        for at, (signature, detail) in columns["rest"].items():
            results[int(at)].update(signature=signature, detail=detail)
        return results

    return json.loads(zlib.decompress(blob), object_hook=expand)
