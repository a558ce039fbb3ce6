"""Opens whatever people have, and hands it to the reader that fits."""

from __future__ import annotations

import gzip
import io
import itertools
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import unicode_encoding

from .console import ConsoleReader
from .junit import is_junit, read_junit
from .mentions import Mentions

_LONGEST_LINE = 1 << 20
_NOT_LOGS = {".py", ".pyc", ".toml", ".ini", ".cfg", ".json", ".yml", ".yaml", ".html", ".sqlite"}


def read_path(path: Path, mentions: Mentions) -> None:
    """A file, or every log in a folder."""
    if path.is_dir():
        for folder, subfolders, names in os.walk(path):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            for file in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
                try:
                    if file.suffix not in _NOT_LOGS and file.is_file():
                        read_path(file, mentions)
                except UsageError as error:
                    mentions.notes.append(f"skipped: {error}")
        return
    try:
        with path.open("rb") as stream:
            read_stream(stream, mentions, str(path))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from None


def read_stream(stream: IO[bytes], mentions: Mentions, where: str, depth: int = 0) -> None:
    buffered = io.BufferedReader(cast(io.RawIOBase, _Tolerant(stream, mentions, where)), 1 << 16)
    head = buffered.peek(4096)[:4096]
    if head.startswith(b"\x1f\x8b") and depth < 3:
        read_stream(cast(IO[bytes], gzip.GzipFile(fileobj=buffered)), mentions, where, depth + 1)
        return
    if head.startswith(b"PK\x03\x04") and depth == 0 and stream.seekable():
        _read_archive(stream, mentions, where)
        return
    encoding = unicode_encoding(head)
    start = head.decode(encoding, errors="replace")
    if start.count("\0") + start.count("\ufffd") > max(8, len(start) / 10):
        raise UsageError(f"{where} is not a text file")
    text = io.TextIOWrapper(buffered, encoding=encoding, errors="replace")
    if is_junit(start):
        read_junit(iter(lambda: text.read(1 << 16), ""), mentions, where)
    else:
        ConsoleReader(mentions).read(_lines(text))


def _lines(text: IO[str]) -> Iterator[str]:
    return iter(lambda: text.readline(_LONGEST_LINE), "")


def _read_archive(stream: IO[bytes], mentions: Mentions, where: str) -> None:
    """CI services hand out their logs as one zip file."""
    try:
        with zipfile.ZipFile(stream) as archive:
            for member in itertools.islice(archive.infolist(), 10_000):
                if Path(member.filename).suffix in (".txt", ".log", ".xml", ".gz"):
                    with archive.open(member) as inner:
                        read_stream(inner, mentions, f"{where}:{member.filename}", 1)
    except (zipfile.BadZipFile, RuntimeError, NotImplementedError) as error:
        raise UsageError(f"cannot read {where}: {error}") from None


class _Tolerant(io.RawIOBase):
    """Ends quietly where a compressed file was cut short."""

    def __init__(self, stream: IO[bytes], mentions: Mentions, where: str) -> None:
        self.stream, self.mentions, self.where = stream, mentions, where
        self.broken = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = b""
        try:
            while not self.broken and len(data) < min(4096, len(buffer)):
                piece = getattr(self.stream, "read1", self.stream.read)(len(buffer) - len(data))
                if not piece:
                    break
                data += piece
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.broken = True
            self.mentions.notes.append(f"{self.where} is cut short or damaged; it was read up to there")
        buffer[: len(data)] = data
        return len(data)
