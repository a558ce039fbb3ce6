"""Compares two files in the way that suits their format."""

from __future__ import annotations

import contextlib
import csv
import filecmp
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePath

from matrix_bisect.model.probe import STDOUT
from matrix_bisect.support.files import file_digest
from matrix_bisect.support.units import format_size

from .differences import Difference, Differences, Kind, Rules
from .tables import compare_json, compare_rows, read_csv
from .text import Spot, TextComparison

_ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_LONGEST_TEXT = 64 << 20
_BYTES_AT_ONCE = 1 << 20
_DAMAGED = (ValueError, KeyError, TypeError, EOFError, SyntaxError, zipfile.BadZipFile, zlib.error)


def compare_outputs(good: Mapping[str, Path], bad: Mapping[str, Path], rules: Rules) -> Differences:
    """Return how two runs' outputs differ. Each is given as its files, by the names of the outputs."""
    found = Differences()
    for name, file in good.items():
        if name not in bad:
            found.add((name,), Difference(Kind.SHAPE, name, _size(file), "", amount="it was not written"))
        elif not filecmp.cmp(file, bad[name], shallow=False):
            _compare_files(name, file, bad[name], rules, found)
    return found


def text_of(file: Path, limit: int = _LONGEST_TEXT) -> str | None:
    """Return the text in a file, or None if it is binary or longer than `limit` bytes."""
    if file.stat().st_size > limit:
        return None
    data = file.read_bytes()
    return None if b"\0" in data else data.decode(errors="backslashreplace")


def _compare_files(name: str, good: Path, bad: Path, rules: Rules, into: Differences) -> None:
    suffix = PurePath(name).suffix.lower()
    if suffix in _ARRAY_SUFFIXES:
        from . import arrays  # only now, as its library of narrow floats is slow to import

        read = arrays.READERS[suffix]
        try:
            with contextlib.ExitStack() as cleanup:
                arrays.compare_arrays(name, read(good, cleanup), read(bad, cleanup), rules, into)
        except _DAMAGED as error:
            problem = f"one of the two cannot be read: {error}"
            into.add((name,), Difference(Kind.SHAPE, name, _size(good), _size(bad), amount=problem))
        return
    good_text, bad_text = text_of(good), text_of(bad)
    if good_text is None or bad_text is None:
        into.add((name,), _first_other_byte(name, good, bad))
        return
    texts = TextComparison(rules, into)
    _compare_texts(name, good_text, bad_text, texts)
    texts.finish()


def _compare_texts(name: str, good: str, bad: str, texts: TextComparison) -> None:
    """Compare as a table or as JSON, if the good text is one, and otherwise line by line."""
    spot = Spot((name,), "stdout" if name == STDOUT else name)
    if delimiter := _DELIMITERS.get(PurePath(name).suffix.lower()):
        with contextlib.suppress(csv.Error):
            compare_rows(spot, read_csv(good, delimiter), read_csv(bad, delimiter), texts)
            return
    if (good_json := _json_in(good)) is None:
        texts.lines(name, good, bad)
    elif (bad_json := _json_in(bad)) is None:
        texts.removed(Spot(spot.place, f"{spot.where}, which is no longer JSON"), good)
    else:
        compare_json(Spot(spot.place, f"{spot.where} $"), good_json, bad_json, texts)


def _json_in(text: str) -> object:
    """Return the object or the list that a text holds, or else None."""
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return None


def _first_other_byte(name: str, good: Path, bad: Path) -> Difference:
    offset = 0
    with good.open("rb") as one, bad.open("rb") as other:
        while (ours := one.read(_BYTES_AT_ONCE)) == (theirs := other.read(_BYTES_AT_ONCE)) and ours:
            offset += len(ours)
    unlike = (at for at, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b)
    offset += next(unlike, min(len(ours), len(theirs)))
    digests = [f"sha256 {file_digest(file)[:12]}" for file in (good, bad)]
    return Difference(Kind.TEXT, name, digests[0], digests[1], amount=f"from byte {offset:,} on")


def _size(file: Path) -> str:
    return format_size(file.stat().st_size)
