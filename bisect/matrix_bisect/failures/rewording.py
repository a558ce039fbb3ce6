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
        return any(_is_telling(text) and _pattern(text).search(message) for text in (self.old, self.new))

    def apply(self, message: str) -> str:
        """Return a message in the new wording, with the values that it had in the old one."""
        if not _is_telling(self.old):
            return message

        def in_new_words(match: re.Match[str]) -> str:
            values = iter(match.groups())
            return _PLACEHOLDER.sub(lambda _: next(values, ""), _as_printed(self.new))

        return _pattern(self.old).sub(in_new_words, message, count=1)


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


def _pattern(text: str) -> re.Pattern[str]:
    pieces = _PLACEHOLDER.split(_as_printed(text))
    return re.compile("(.*)".join(map(re.escape, pieces)))


def _is_telling(text: str) -> bool:
    fixed = _PLACEHOLDER.sub(" ", _as_printed(text))
    return bool(messages.telling(fixed)) and len(messages.words(fixed)) >= _FEWEST_WORDS
