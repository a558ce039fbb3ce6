"""Reads from a diff how a message was reworded, so that a failure with no traceback is known in both wordings."""

from __future__ import annotations

import re
from collections.abc import Iterator

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.failures.messages import telling
from matrix_bisect.failures.rewording import Rewording

from .diffs import left_out_of_clone

_HUNK = re.compile(r"(?m)^@@.*\n((?:[-+\\].*\n?)*)")
_STRING = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'""")
_LONGEST_LINE = 500  # a longer one is data


def rewordings_between(repository: Repository, old: str, new: str, message: str) -> frozenset[Rewording]:
    """Return the strings that a message is made from, and that differ between two commits."""
    words = telling(message)
    if not words or left_out_of_clone(repository):
        return frozenset()
    options = ("--unified=0", "--no-ext-diff", "--no-color", "--regexp-ignore-case", "-G" + "|".join(sorted(words)))
    patch = repository.ask("diff", *options, old, new, "--") or ""
    found = [rewording for hunk in _HUNK.findall(patch) for rewording in _rewordings_in(hunk)]
    return frozenset(rewording for rewording in found if rewording.concerns(message))


def _rewordings_in(hunk: str) -> Iterator[Rewording]:
    """Yield the strings that a hunk changes, if it changes nothing else. Otherwise it may be another check."""
    lines = hunk.split("\n")
    if any(len(line) > _LONGEST_LINE for line in lines):
        return
    before, after = ([line[1:].strip() for line in lines if line.startswith(sign)] for sign in "-+")
    if [_STRING.sub('""', line) for line in before] != [_STRING.sub('""', line) for line in after]:
        return
    for old, new in zip(_strings_in(before), _strings_in(after), strict=False):
        if old != new:
            yield Rewording(old, new)


def _strings_in(lines: list[str]) -> list[str]:
    return ["".join(either_quote) for line in lines for either_quote in _STRING.findall(line)]
