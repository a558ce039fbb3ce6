"""Finds the words in a patch that may be pins: hashes, tags and exact versions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

_HUNK = re.compile(r"@@ -(\d+)")
_WORD = re.compile(r"[\w.+/-]*\w", re.ASCII)
_SEPARATOR = re.compile(r"[_.+/-]")
_HASH = re.compile(r"[0-9a-f]{7,64}")
_DIGITS_OF_A_COMMIT = (*range(7, 17), 40)  # other lengths are those of checksums
_TAG = re.compile(r"v\d+(\.\d+)+([-.]?[a-z]+\.?\d*)?")
_REQUIRED = re.compile(r"([A-Za-z0-9][\w.-]*)(\[[\w ,.-]*\])?==$")  # with spaces, it is a comparison in code
_LONGEST_LINE = 500  # a longer one is data


@dataclass(frozen=True)
class ChangedWord:
    """A word that took the place of another, on a line that begins in the same way."""

    line: int  # in the old file, from 1
    before: str  # what stands before it on that line
    old: str
    new: str

    @property
    def package(self) -> str:
        """The package that it is the exact version of, as in `numpy==2.0`. It is empty for any other word."""
        required = _REQUIRED.search(self.before)
        return canonicalize_name(required[1]) if required and self.old[0].isdigit() else ""

    def readings(self) -> list[tuple[str, str]]:
        """Return what may have been meant, longest first: `archive/v1.2.zip` may be the tag v1.2."""
        old, new = self.old, self.new
        starts = [0, *(found.end() for found in _SEPARATOR.finditer(old) if new.startswith(old[: found.end()]))]
        endings = ["", *(old[found.start() :] for found in _SEPARATOR.finditer(old))]
        pairs = [
            (old[start:].removesuffix(ending), new[start:].removesuffix(ending))
            for start in starts
            for ending in endings
            if new.endswith(ending) and start + len(ending) < min(len(old), len(new))
        ]
        return sorted(pairs, key=lambda pair: -len(pair[0]))

    def evident_pin(self) -> tuple[str, str] | None:
        """Return the old and the new pin, if they look like pins with no repository to ask."""
        if self.package:
            return self.old, self.new
        for pair in self.readings():
            has_a_letter = not "".join(pair).isdigit()
            if has_a_letter and all(map(_looks_like_a_revision, pair)):
                return pair
        return None


def is_hash(word: str) -> bool:
    """Return whether a word could be a commit's hash, whole or abbreviated."""
    return bool(_HASH.fullmatch(word))


def changed_words(patch: str) -> Iterator[ChangedWord]:
    """Yield the changed words of one file's patch, which has no lines of context."""
    for hunk in re.split(r"\n(?=@@ )", "\n" + patch)[1:]:
        header, *lines = hunk.split("\n")
        start = _HUNK.match(header)
        assert start
        removed = _by_beginning([line[1:] for line in lines if line.startswith("-")])
        added = _by_beginning([line[1:] for line in lines if line.startswith("+")])
        for beginning, olds in removed.items():
            for (offset, old), (_, new) in zip(olds, added.get(beginning, ()), strict=False):
                if old[0] != new[0]:
                    yield ChangedWord(int(start[1]) + offset, old.string[: old.start()], old[0], new[0])


def _by_beginning(lines: Sequence[str]) -> dict[str, list[tuple[int, re.Match[str]]]]:
    """Return each word that could be a pin and the position of its line, by the other words that stand before it."""
    found = defaultdict(list)
    for offset, line in enumerate(lines):
        if len(line) > _LONGEST_LINE:
            continue
        for word in _WORD.finditer(line):
            if _could_be_a_pin(word[0]):
                beginning = _WORD.sub(_without_pins, line[: word.start()])
                found["".join(beginning.split())].append((offset, word))
    return found


def _could_be_a_pin(word: str) -> bool:
    return is_hash(word) or any(letter.isdigit() for letter in word)


def _without_pins(word: re.Match[str]) -> str:
    """Keep a name such as `boto3`, which tells its line from the next. Drop a pin, which may have moved as well."""
    is_a_name = word[0].isidentifier() and not is_hash(word[0])
    return word[0] if is_a_name or not _could_be_a_pin(word[0]) else "#"


def _looks_like_a_revision(word: str) -> bool:
    return (is_hash(word) and len(word) in _DIGITS_OF_A_COMMIT) or bool(_TAG.fullmatch(word))
