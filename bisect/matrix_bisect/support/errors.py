"""The errors that reach the user as a message and an exit status, never as a traceback."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

_MOST_CHOICES_SHOWN = 30


class BisectError(Exception):
    """Base of every error that this package raises on purpose."""

    exit_status = 1


class UsageError(BisectError):
    """An option, a configuration file or an input is wrong."""

    exit_status = 2


class InfraError(BisectError):
    """The machine or an index is at fault. It says nothing about the code under test."""

    exit_status = 3


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return the end of a message about an unknown word: the nearest choice, or else all of them."""
    known = list(choices)
    if close := difflib.get_close_matches(word, known, n=1, cutoff=0.6):
        return f"; did you mean {close[0]!r}?"
    if 0 < len(known) <= _MOST_CHOICES_SHOWN:
        return f"; expected one of: {', '.join(known)}"
    return ""
