"""Reads text as people really save it, and makes foreign text safe to show."""

from __future__ import annotations

import codecs
import re
from pathlib import Path
from typing import Any

import tomli

from .errors import UsageError
from .units import format_size

MAX_FILE = 64 << 20
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-B])")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def sniff_encoding(head: bytes) -> str:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = head[0:400:2].count(0), head[1:400:2].count(0)
    if max(even, odd) > len(head[:400]) / 3 and min(even, odd) * 8 < max(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"


def decode(data: bytes) -> str:
    """Text with Unix line ends, whatever the encoding and the byte-order mark."""
    encoding = sniff_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252" if encoding == "utf-8-sig" else encoding, errors="replace")
    return re.sub(r"\r+\n?", "\n", text.replace("\ufeff", "")).rstrip("\x1a\x00")


def read_text(path: Path, limit: int = MAX_FILE) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise UsageError(f"{path} is larger than {format_size(limit)}, the limit for this kind of file")
    text = decode(data)
    if "\x00" in text:
        raise UsageError(f"{path} is not a text file")
    return text


def read_toml(path: Path, limit: int = MAX_FILE) -> dict[str, Any]:
    text = read_text(path, limit)
    try:
        return tomli.loads(text)
    except RecursionError:
        raise UsageError(f"{path}: tables or arrays are nested too deeply") from None
    except ValueError as error:
        problem = str(error)
    # Text pasted from a web page or a chat has these, and the parser's own message does not name them.
    if "\u00a0" in text:
        try:
            return tomli.loads(text.replace("\u00a0", " "))
        except (ValueError, RecursionError):
            pass
    hint = "; it has curly quotes, and TOML needs straight ones" if re.search("[\u2018-\u201d]", text) else ""
    raise UsageError(f"{path} is not valid TOML: {problem}{hint}")


def strip_escapes(text: str) -> str:
    return _ESCAPE.sub("", text) if "\x1b" in text else text


def printable(text: str) -> str:
    """Without anything that a terminal would obey or that XML forbids."""
    return _CONTROL.sub("\ufffd", strip_escapes(text).replace("\r\n", "\n"))


def shorten(text: str, width: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 1] + "…"


def read_tail(path: Path, size: int = 256 << 10) -> str:
    """The end of a log, or nothing if it is gone."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, 2) - size))
            return strip_escapes(file.read().decode(errors="replace")).replace("\r\n", "\n")
    except OSError:
        return ""
