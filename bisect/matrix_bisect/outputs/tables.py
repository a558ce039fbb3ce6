"""Compares JSON by its keys, and CSV by its columns."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

from .alignment import align
from .differences import EVERY_ITEM, LONG_LIST
from .text import Spot, TextComparison, is_number, outline


def compare_json(spot: Spot, good: Any, bad: Any, texts: TextComparison) -> None:
    """Compare two values of JSON. The order of keys and the layout of the file do not count."""
    if isinstance(good, dict) and isinstance(bad, dict):
        for key in {**good, **bad}:
            inner = Spot((*spot.place, key), f"{spot.where}.{key}", key)
            if key not in good:
                texts.added(Spot(spot.place, inner.where, key), json.dumps({key: bad[key]}))
            elif key not in bad:
                texts.removed(inner, json.dumps(good[key]))
            else:
                compare_json(inner, good[key], bad[key], texts)
    elif isinstance(good, list) and isinstance(bad, list):
        for inner, ours, theirs in _paired_items(spot, good, bad, "[{}]", texts):
            compare_json(inner, ours, theirs, texts)
    elif isinstance(good, str) and isinstance(bad, str):
        texts.words(spot, good, bad)
    elif isinstance(good, dict | list):  # what was inside it can no longer be compared
        texts.removed(spot, json.dumps(good))
    else:
        texts.words(spot, json.dumps(good), json.dumps(bad))


def read_csv(text: str, delimiter: str) -> list[dict[str, str]]:
    """Return the rows of a table, each with its cells by the column's name. Without a header, columns are counted."""
    rows = list(csv.reader(io.StringIO(text), delimiter=delimiter))
    header = rows[0] if rows else []
    has_header = len(rows) > 1 and len(set(header)) == len(header) and not any(map(is_number, header))
    names = dict(enumerate(rows.pop(0))) if has_header else {}
    return [{names.get(at, f"column {at + 1}"): cell for at, cell in enumerate(row)} for row in rows]


def compare_rows(spot: Spot, good: list[dict[str, str]], bad: list[dict[str, str]], texts: TextComparison) -> None:
    """Compare two tables, cell by cell. Rows are counted from 0, after the header."""
    for row, ours, theirs in _paired_items(spot, good, bad, " row {}", texts):
        for name in {**ours, **theirs}:
            cell = Spot((*row.place, name), f"{row.where}, {name}", name)
            if name not in ours:
                texts.added(Spot(spot.place, f"{spot.where} columns", name), name)
            elif name not in theirs:
                texts.removed(cell, ours[name])
            else:
                texts.words(cell, ours[name], theirs[name])


def _paired_items(
    spot: Spot, good: Sequence[Any], bad: Sequence[Any], wording: str, texts: TextComparison
) -> Iterator[tuple[Spot, Any, Any]]:
    """Yield the items that both lists have, and note the others. `wording` makes words of an item's position."""
    if len(good) == len(bad):
        pairs: Iterator[tuple[int | None, int | None]] = ((at, at) for at in range(len(good)))
    else:
        pairs = align([outline(json.dumps(item)) for item in good], [outline(json.dumps(item)) for item in bad])
    for ours, theirs in pairs:
        if ours is None:
            assert theirs is not None
            texts.added(Spot(spot.place, spot.where + wording.format(theirs), spot.name), json.dumps(bad[theirs]))
            continue
        place = (*spot.place, EVERY_ITEM if len(good) > LONG_LIST else ours)
        item = Spot(place, spot.where + wording.format(ours), spot.name)
        if theirs is None:
            texts.removed(item, json.dumps(good[ours]))
        else:
            yield item, good[ours], bad[theirs]
