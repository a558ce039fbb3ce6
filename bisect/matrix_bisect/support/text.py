"""Reads text as people really save it, and makes foreign text safe to show."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

import tomli

from .errors import UsageError
from .units import format_size

MAX_FILE = 64 << 20
NO_BREAK_SPACE = "\u00a0"  # text that was copied from a web page or a chat has these
_BYTE_ORDER_MARK = "\ufeff"
_END_PADDING = "\x1a\x00"  # the end-of-file mark of DOS, and the zeros that a crash leaves
_LINE_END = re.compile(r"\r+\n?")
_CURLY_QUOTE = re.compile("[\u2018-\u201d]")
_TERMINAL_ESCAPE = re.compile(
    r"\x1b(?:"
    r"\[[0-?]*[ -/]*[@-~]"  # a colour, or a move of the cursor
    r"|\][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # a window's title, or a link
    r"|[()][0-9A-B]"  # a choice of character set
    r")"
)
# Control characters but tab and newline, marks that turn the direction of text, and what is no character at all.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def unicode_encoding(head: bytes) -> str:
    """Return which of UTF-8, UTF-16 and UTF-32 the first bytes of a text point to, by a byte-order mark or by zeros."""
    return json.detect_encoding(head)


def decode(data: bytes) -> str:
    """Return the text of a whole file, with Unix line ends and no byte-order mark."""
    encoding = unicode_encoding(data)
    if encoding == "utf-8":  # the answer for any text with no mark and no zeros
        encoding = _narrow_encoding(data)
    text = data.decode(encoding, errors="replace").replace(_BYTE_ORDER_MARK, "")
    return _LINE_END.sub("\n", text).rstrip(_END_PADDING)


def _narrow_encoding(data: bytes) -> str:
    """Return UTF-8 for bytes that are valid in it, and otherwise what an older Windows program writes."""
    from charset_normalizer import from_bytes  # slow to import, and some commands read no file

    # With no samples to score, the library goes by which encoding is valid. Its scores are made for prose, and they
    # take some good UTF-8 for cp1252.
    matches = from_bytes(data, cp_isolation=["utf-8", "cp1252"], steps=1, chunk_size=0, preemptive_behaviour=False)
    best = matches.best()
    return best.encoding if best else "cp1252"


def read_text(path: Path, limit: int = MAX_FILE) -> str:
    """Return the text of a user's file. Raise UsageError if it is missing, binary, or over `limit` bytes."""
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
    """Return the content of a user's TOML file. Raise UsageError if it cannot be read or parsed."""
    text = read_text(path, limit)
    try:
        return tomli.loads(text)
    except RecursionError:
        raise UsageError(f"{path}: tables or arrays are nested too deeply") from None
    except ValueError as error:
        problem = str(error)

    # Pasted text has no-break spaces and curly quotes, and the parser's own message names neither.
    if NO_BREAK_SPACE in text:
        try:
            return tomli.loads(with_plain_spaces(text))
        except (ValueError, RecursionError):
            pass
    if _CURLY_QUOTE.search(text):
        problem += "; it has curly quotes, and TOML needs straight ones"
    raise UsageError(f"{path} is not valid TOML: {problem}")


def read_tail(path: Path, size: int = 256 << 10) -> str:
    """Return the last `size` bytes of one of our own logs, which are UTF-8, or nothing if it is gone."""
    try:
        with path.open("rb") as file:
            length = file.seek(0, os.SEEK_END)
            file.seek(max(0, length - size))
            text = file.read().decode(errors="replace")
    except OSError:
        return ""
    return strip_escapes(text).replace("\r\n", "\n")


def with_plain_spaces(text: str) -> str:
    """Return the text with a plain space for each no-break space."""
    return text.replace(NO_BREAK_SPACE, " ")


def strip_escapes(text: str) -> str:
    """Return the text without colours and other escape sequences of terminals."""
    if "\x1b" not in text:  # most lines have none, and this test is much faster than the pattern
        return text
    return _TERMINAL_ESCAPE.sub("", text)


def printable(text: str) -> str:
    """Return the text without anything that a terminal would obey or that XML forbids."""
    plain = strip_escapes(text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub("\ufffd", plain)


def shorten(text: str, width: int) -> str:
    """Return the text on one line of at most `width` characters."""
    line = " ".join(text.split())
    if len(line) <= width:
        return line
    return line[: width - 1] + "…"


def shorten_between_words(text: str, width: int) -> str:
    """Return the text on one line of at most `width` characters. Only a very long word is cut inside."""
    line = shorten(text, width)
    if len(text) <= width or not line.endswith("…"):
        return line
    words, _, _ = line.rpartition(" ")
    return f"{words} …" if len(words) > width // 2 else line
