"""Puts a failure into the words that a later version of the source has for it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from matrix_bisect.model.signature import Signature

from . import messages

# Where a format string, in Python, C or a shell, takes a value.
_PLACEHOLDER = re.compile(r"\$?\{[^{}]*\}|\$\w+|%[-+#\d.]*[a-zA-Z]+")
_ESCAPE = re.compile(r"\\(.)")
_FEWEST_WORDS = 2  # a single word may stand in any message


@dataclass(frozen=True, order=True)
class Rewording:
    """A string in the source, as it was and as it became. The code around it stayed the same."""

    old: str
    new: str

    def concerns(self, message: str) -> bool:
        """Return whether a message was made from this string, in either of its wordings."""
        return any(_taken_apart(message, text) for text in (self.old, self.new))

    def apply(self, message: str) -> str:
        """Return a message in the new wording, with the values that it had in the old one."""
        parts = _taken_apart(message, self.old)
        if parts is None:
            return message
        before, *values, after = parts
        remaining = iter(values)
        return before + _PLACEHOLDER.sub(lambda _: next(remaining, ""), _as_printed(self.new)) + after


def reworded(failure: Signature, rewordings: Iterable[Rewording]) -> Signature:
    """Return a failure with its message in the newer words."""
    message = failure.message
    for rewording in sorted(rewordings):
        message = rewording.apply(message)
    return replace(failure, message=message)


def _as_printed(text: str) -> str:
    """Return the first line of a string, without the backslashes of its source."""
    first_line = text.partition("\\n")[0]
    return _ESCAPE.sub(r"\1", first_line).strip()


def _taken_apart(message: str, text: str) -> list[str] | None:
    """Return what stands before a string in a message, the value of each placeholder, and what stands after it."""
    if not _is_telling(text):
        return None
    parts: list[str] = []
    pieces = _PLACEHOLDER.split(_as_printed(text))
    for number, piece in enumerate(pieces, 1):
        if not piece and number == len(pieces):  # the last value takes all the rest
            return [*parts, message, ""]
        start = message.find(piece)
        if start < 0:
            return None
        parts.append(message[:start])
        message = message[start + len(piece) :]
    return [*parts, message]


def _is_telling(text: str) -> bool:
    fixed = _PLACEHOLDER.sub(" ", _as_printed(text))
    return bool(messages.telling(fixed)) and len(messages.words(fixed)) >= _FEWEST_WORDS
