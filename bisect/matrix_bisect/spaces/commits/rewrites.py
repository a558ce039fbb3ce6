"""Finds the commits that rewrote the lines of a culprit, and so may have mended it."""

from __future__ import annotations

import re

from matrix_bisect.envs.checkouts.git import Repository, literal

_NOT_PROSE = (":(top,exclude)*.md", ":(top,exclude)*.rst")
_CHANGED_LINE = re.compile(r"[-+](?![-+]{2} )\s*\S")  # in a patch, and not the header of a file
_SPECIAL_IN_PATTERNS = re.compile(r"[][\\.^$*+?(){}|]")  # re.escape also escapes what git would then misread
# These keep git's command line short.
_LONGEST_LINE = 200
_MOST_LINES = 30
_MOST_FILES = 200


def first_to_rewrite(repository: Repository, commit: str, tip: str) -> str | None:
    """Return the first later commit that adds or removes a line which `commit` changed."""
    its_change = (f"{commit}^", commit, "--", *_NOT_PROSE)
    files = repository.listing("diff", "--name-only", "-z", *its_change)[:_MOST_FILES]
    if not files:
        return None
    patch = repository.run("diff", "--unified=0", "--no-ext-diff", "--no-color", *its_change)
    options = ["--reverse", "--ancestry-path", "--format=%H", "--no-patch"]
    if pattern := _pattern_of_changed_lines(patch):  # there is none for empty and binary files
        options.append(f"-G{pattern}")
    found = repository.ask("log", *options, f"{commit}..{tip}", "--", *map(literal, files))
    return found.split()[0] if found else None


def _pattern_of_changed_lines(patch: str) -> str:
    """Return a pattern for the longest lines that a patch changes, as those are the least likely to be elsewhere."""
    lines = {line[1:].strip() for line in patch.splitlines() if _CHANGED_LINE.match(line)}
    usable = sorted(line for line in lines if len(line) < _LONGEST_LINE)
    longest = sorted(usable, key=len, reverse=True)[:_MOST_LINES]
    return "|".join(_SPECIAL_IN_PATTERNS.sub(r"\\\g<0>", line) for line in longest)
