"""Opens whatever people have, unpacks it, and hands it to the reader that fits."""

from __future__ import annotations

import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import unicode_encoding

from .console import ConsoleFormat
from .junit import JUnitFormat
from .mentions import Mentions, Reader

# The first reader that accepts a text reads it. The last one accepts any text.
READERS: tuple[Reader, ...] = (JUnitFormat(), ConsoleFormat())

_HEAD_SIZE = 4096  # the bytes by which a format is told
_BUFFER_SIZE = 1 << 16
_GZIP_START = b"\x1f\x8b"
_ZIP_START = b"PK\x03\x04"
_DEEPEST_PACKING = 3
_MOST_ZIP_MEMBERS = 10_000
_LOGS_IN_ZIP = (".txt", ".log", ".xml", ".gz")
_NOT_LOGS = {".py", ".pyc", ".toml", ".ini", ".cfg", ".json", ".yml", ".yaml", ".html", ".sqlite"}
# A text is binary if its head has more damaged characters than both of these allow.
_HARMLESS_DAMAGE_COUNT = 8
_HARMLESS_DAMAGE_SHARE = 0.1


def read_path(path: Path, mentions: Mentions) -> None:
    """Add to `mentions` what a file names, or what every log in a folder names."""
    if not path.is_dir():
        _read_file(path, mentions)
        return
    for file in _logs_in(path):
        try:
            _read_file(file, mentions)
        except UsageError as error:
            mentions.notes.append(f"skipped: {error}")


def _logs_in(top: Path) -> Iterator[Path]:
    """Yield the files below a folder that could be logs, in a fixed order. Hidden ones are left out."""
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = _visible(subfolders)
        for name in _visible(names):
            file = Path(folder, name)
            if file.suffix not in _NOT_LOGS and file.is_file():
                yield file


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))


def _read_file(file: Path, mentions: Mentions) -> None:
    try:
        with file.open("rb") as stream:
            read_stream(stream, mentions, str(file))
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror or error}") from None


def read_stream(stream: IO[bytes], mentions: Mentions, where: str, depth: int = 0) -> None:
    """
    Add to `mentions` what a stream names. It may be a pipe, of any size, and packed with gzip or zip.

    Messages call it by `where`. `depth` counts the layers that were unpacked to reach it.
    """
    buffered = io.BufferedReader(cast(io.RawIOBase, _TolerantStream(stream, mentions, where)), _BUFFER_SIZE)
    head = buffered.peek(_HEAD_SIZE)[:_HEAD_SIZE]
    if head.startswith(_GZIP_START) and depth < _DEEPEST_PACKING:
        unpacked = cast(IO[bytes], gzip.GzipFile(fileobj=buffered))
        read_stream(unpacked, mentions, where, depth + 1)
    elif head.startswith(_ZIP_START) and depth == 0 and stream.seekable():
        _read_zip(stream, mentions, where)
    else:
        _read_text(buffered, head, mentions, where)


def _read_text(stream: IO[bytes], head: bytes, mentions: Mentions, where: str) -> None:
    encoding = unicode_encoding(head)
    start = head.decode(encoding, errors="replace")
    if _is_binary(start):
        raise UsageError(f"{where} is not a text file")
    text = io.TextIOWrapper(stream, encoding=encoding, errors="replace")
    for reader in READERS:
        if reader.accepts(start):
            reader.read(text, mentions, where)
            return


def _is_binary(start: str) -> bool:
    damaged = start.count("\0") + start.count("\ufffd")
    return damaged > max(_HARMLESS_DAMAGE_COUNT, len(start) * _HARMLESS_DAMAGE_SHARE)


def _read_zip(stream: IO[bytes], mentions: Mentions, where: str) -> None:
    """Read the logs in a zip file, which is how CI services hand them out."""
    try:
        with zipfile.ZipFile(stream) as archive:
            for member in archive.infolist()[:_MOST_ZIP_MEMBERS]:
                if Path(member.filename).suffix not in _LOGS_IN_ZIP:
                    continue
                with archive.open(member) as inner:
                    read_stream(inner, mentions, f"{where}:{member.filename}", depth=1)
    except (zipfile.BadZipFile, RuntimeError, NotImplementedError) as error:
        raise UsageError(f"cannot read {where}: {error}") from None


class _TolerantStream(io.RawIOBase):
    """A stream that ends with a note, and no error, where a compressed file was cut short."""

    def __init__(self, stream: IO[bytes], mentions: Mentions, where: str) -> None:
        # `read` would lose what it had unpacked before the damage, where `read1` hands it over first.
        self._read_some = getattr(stream, "read1", stream.read)
        self._mentions = mentions
        self._where = where
        self._is_broken = False

    def readable(self) -> bool:
        """Return True, as `io` asks this before it reads."""
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        """Fill the buffer with at least a whole head, even if a pipe gives it in small pieces."""
        enough = min(_HEAD_SIZE, len(buffer))
        data = b""
        try:
            while not self._is_broken and len(data) < enough:
                piece = self._read_some(len(buffer) - len(data))
                if not piece:
                    break
                data += piece
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self._is_broken = True
            self._mentions.notes.append(f"{self._where} is cut short or damaged; it was read up to there")
        buffer[: len(data)] = data
        return len(data)
