"""Reads .npy, .npz and safetensors files a piece at a time, and compares their arrays. Nothing is unpickled."""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np
from numpy.lib import format as npy

from .differences import Difference, Differences, Kind, Place, Rules
from .numbers import ROUNDING, Values, compare_numbers

_ELEMENTS_AT_ONCE = 1 << 17
_LONGEST_HEADER = 100 << 20  # as in the safetensors library
_SAFETENSORS_TYPES: dict[str, Any] = {
    "BOOL": "?",
    **{f"{letter}{8 * size}": f"<{letter.lower()}{size}" for letter in "IU" for size in (1, 2, 4, 8)},
    "F16": "<f2",
    "F32": "<f4",
    "F64": "<f8",
    "C64": "<c8",
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}
_NARROW_FLOATS = [np.dtype(kind) for kind in _SAFETENSORS_TYPES.values() if not isinstance(kind, str)]


@dataclass(frozen=True)
class Array:
    """An array in a file."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    open: Callable[[], IO[bytes]]
    start: int  # the offset of its data
    is_fortran: bool = False  # its first index changes fastest

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @property
    def holds_numbers(self) -> bool:
        """Whether its elements are numbers, and not objects, text or records."""
        return self.dtype.kind in "biufc" or self.dtype in _NARROW_FLOATS

    @property
    def rounding(self) -> float:
        """The relative difference that its last digits make."""
        if self.dtype.kind in "biu":
            return 0.0
        return max(ROUNDING, 2 * float(ml_dtypes.finfo(self.dtype.type).eps))

    def pieces(self, *, as_stored: bool) -> Iterator[Values]:
        """Yield its elements, either as they are stored or with the last index changing fastest."""
        size = math.prod(self.shape)
        with self.open() as file:
            file.seek(self.start)
            turned = None
            if self.is_fortran and not as_stored:
                turned = self._read(file, size).reshape(self.shape, order="F")
            for start in range(0, size, _ELEMENTS_AT_ONCE):
                if turned is None:
                    yield self._read(file, min(_ELEMENTS_AT_ONCE, size - start))
                else:
                    yield turned.flat[start : start + _ELEMENTS_AT_ONCE]

    def digest(self) -> str:
        """Return a short name for its bytes, which run to the end of its file."""
        hasher = hashlib.sha256()
        with self.open() as file:
            file.seek(self.start)
            while block := file.read(1 << 20):
                hasher.update(block)
        return f"sha256 {hasher.hexdigest()[:12]}"

    def _read(self, file: IO[bytes], count: int) -> Values:
        values = np.frombuffer(file.read(count * self.dtype.itemsize), self.dtype, count)
        return values.astype(np.float32) if self.dtype in _NARROW_FLOATS else values


Arrays = dict[str, Array]  # by name
Reader = Callable[[Path, contextlib.ExitStack], Arrays]


def read_npy(path: Path, cleanup: contextlib.ExitStack) -> Arrays:
    """Return the one array of a .npy file. Its name is empty."""
    return {"": _npy(lambda: path.open("rb"))}


def read_npz(path: Path, cleanup: contextlib.ExitStack) -> Arrays:
    """Return the arrays of a .npz file, which can be read until `cleanup` is closed."""
    archive = cleanup.enter_context(zipfile.ZipFile(path))
    return {name.removesuffix(".npy"): _npy(partial(archive.open, name)) for name in archive.namelist()}


def _npy(open_file: Callable[[], IO[bytes]]) -> Array:
    with open_file() as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
        return Array(dtype, shape, open_file, file.tell(), is_fortran)


def read_safetensors(path: Path, cleanup: contextlib.ExitStack) -> Arrays:
    """Return the tensors of a safetensors file. Its own library cannot give float8 without torch."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > _LONGEST_HEADER:
            raise ValueError("it has no safetensors header")
        header = dict(json.loads(file.read(length)))
    header.pop("__metadata__", None)
    arrays = {}
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        if entry["dtype"] in _SAFETENSORS_TYPES:
            dtype, shape = np.dtype(_SAFETENSORS_TYPES[entry["dtype"]]), tuple(entry["shape"])
        else:  # such as floats of four bits, of which two share a byte
            dtype, shape = np.dtype(np.uint8), (end - begin,)
        arrays[name] = Array(dtype, shape, lambda: path.open("rb"), 8 + length + begin)
    return arrays


READERS: dict[str, Reader] = {".npy": read_npy, ".npz": read_npz, ".safetensors": read_safetensors}


def compare_arrays(output: str, good: Arrays, bad: Arrays, rules: Rules, into: Differences) -> None:
    """Add how the arrays of two files differ."""
    for name in {**good, **bad}:
        place, where = (output, name), f"{output} {name}".strip()
        if name not in good:
            into.add(place, Difference(Kind.ADDED, where, "", str(bad[name])))
        elif name not in bad:
            into.add(place, Difference(Kind.SHAPE, where, str(good[name]), ""))
        else:
            _compare_array(place, where, good[name], bad[name], rules, into)


def _compare_array(place: Place, where: str, good: Array, bad: Array, rules: Rules, into: Differences) -> None:
    if good.shape != bad.shape or good.holds_numbers != bad.holds_numbers:
        into.add(place, Difference(Kind.SHAPE, where, str(good), str(bad)))
        return
    if not good.holds_numbers:
        if (digests := (good.digest(), bad.digest()))[0] != digests[1]:
            into.add(place, Difference(Kind.TEXT, where, *digests, amount=f"{good} is compared as bytes"))
        return
    if good.dtype != bad.dtype:
        into.add(place, Difference(Kind.FORM, where, str(good), str(bad)))

    def name_of(position: int) -> str:
        index = np.unravel_index(position, good.shape, order="F" if as_stored and good.is_fortran else "C")
        return f"{where}{[int(at) for at in index] or ''}"

    as_stored = good.is_fortran == bad.is_fortran
    pieces = zip(good.pieces(as_stored=as_stored), bad.pieces(as_stored=as_stored), strict=True)
    for _, difference in compare_numbers(pieces, name_of, rules, good.rounding):
        into.add(place, difference)
