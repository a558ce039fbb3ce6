"""The pins that point into another repository: submodules, and hashes or tags in files."""

from __future__ import annotations

import contextlib
import posixpath
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple

from matrix_bisect.envs.checkouts.borrowing import Lender
from matrix_bisect.envs.checkouts.git import GitFailed, Repository
from matrix_bisect.envs.checkouts.submodules import SubmoduleFinder, submodules_at
from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.pins import Pins
from matrix_bisect.model.recipe import Edit
from matrix_bisect.spaces.commits.known import OpenSource, SourceFinder

from .diff import Changed, Diff, names_any
from .words import ChangedWord, is_hash

_MOST_LOOKUPS = 200  # a commit that changes more such words is changing data


class Inside(NamedTuple):
    """The repository that a pin points into, and the commit that it means before and after."""

    repository: Repository
    old: str
    new: str
    source: OpenSource | None = None  # if the user named it


@dataclass(frozen=True)
class Moved:
    """One such pin that a commit moved."""

    path: str  # of the submodule or the file, in the commit's repository
    old: str  # as it is written
    new: str
    edits: tuple[Edit, ...]  # these move it, in a checkout of the commit before
    inside: Inside | None
    package: str = ""  # if it is the exact version of one
    name: str = ""  # tells it from the other pins of the commit

    @property
    def is_submodule(self) -> bool:
        """Whether it is a submodule, and not a word in a file."""
        return self.edits[0].kind == "submodule"

    @property
    def inner_name(self) -> str:
        """The name of what it points into."""
        if self.inside and self.inside.source and not self.is_submodule:
            return self.inside.source.name
        return PurePosixPath(self.path).name

    def edits_for(self, commit: str) -> list[Edit]:
        """Return the edits that point it at a commit. Where a hash was abbreviated, so is this one."""
        assert self.inside
        edits = []
        for edit in self.edits:
            written = commit
            if is_hash(edit.value) and len(edit.value) < len(commit):
                written = self.inside.repository.run("rev-parse", f"--short={len(edit.value)}", commit)
            edits.append(replace(edit, value=written))
        return edits


def moved_pins(diff: Diff, folder: str, packages: Pins, sources: SourceFinder, job: Job) -> list[Moved]:
    """
    Return the submodules and the words that a diff moves. Its repository is checked out in `folder`.

    `packages` has the new pin of each installed package that moved. The words that declare those are left out.
    """
    moved = [one for changed in diff.submodules() if (one := _submodule(diff, changed, folder, sources, job))]
    moved += _words(diff, folder, packages, sources)
    paths = [one.path for one in moved]
    named = []
    for one in moved:
        is_alone = paths.count(one.path) == 1
        which = f"{one.package} {one.old[:10]} → {one.new[:10]}".strip()
        named.append(replace(one, name=one.path if is_alone else f"{one.path} ({which})"))
    return named


def _submodule(diff: Diff, changed: Changed, folder: str, sources: SourceFinder, job: Job) -> Moved | None:
    """Return a submodule's move, unless it is one that is never checked out."""
    parent, finder = Lender(diff.repository), SubmoduleFinder()
    submodule = next((one for one in submodules_at(parent, diff.new) if one.path == changed.path), None)
    repository = submodule and finder.find(parent, submodule, job)
    if not submodule or not repository:
        return None

    inside = _look_up((changed.old, changed.new), changed.path, sources)
    if inside is None:
        with contextlib.suppress(GitFailed):  # the user is then asked for a source
            if whole := finder.with_history(parent, submodule, changed.old, job):
                inside = Inside(whole, changed.old, changed.new)
    if inside:
        repository = inside.repository
    edit = Edit("submodule", _below(folder, changed.path), changed.new, str(repository.path))
    return Moved(changed.path, changed.old, changed.new, (edit,), inside)


def _words(diff: Diff, folder: str, packages: Pins, sources: SourceFinder) -> list[Moved]:
    """Return the words that are pins. Those that make the same move, in any file, are one pin."""
    words = [(path, word) for path, word in diff.words() if not _declares_a_package(word, packages)]
    words.sort(key=lambda found: found[1].evident_pin() is None)
    same_move: dict[tuple[str, tuple[str, str]], list[Moved]] = defaultdict(list)
    for path, word in islice(words, _MOST_LOOKUPS):
        for pair in [] if word.package else word.readings():
            if inside := _look_up(pair, f"{path} {word.before} {word.old}", sources):
                break
        else:
            evident = word.evident_pin()
            if evident is None:
                continue
            inside, pair = None, evident
        old, new = pair
        edit = Edit("text", _below(folder, path), new, old=old, line=word.line)
        move = (inside.old, inside.new) if inside else pair
        same_move[word.package, move].append(Moved(path, old, new, (edit,), inside, word.package))

    moved = []
    for alike in same_move.values():
        edits = dict.fromkeys(edit for one in alike for edit in one.edits)
        moved.append(replace(alike[0], edits=tuple(edits)))
    return moved


def _declares_a_package(word: ChangedWord, packages: Pins) -> bool:
    is_in_its_url = is_hash(word.new) and any(word.new in pin for pin in packages.values())
    return is_in_its_url or names_any(word.before, packages)


def _look_up(pair: tuple[str, str], context: str, sources: SourceFinder) -> Inside | None:
    """Return the first source that has both revisions of a pair. One that the context names is asked first."""
    for source in sorted(sources.opened, key=lambda source: source.name.lower() not in context.lower()):
        old, new = map(source.commit_of, pair)
        if old and new and old != new:
            return Inside(source.repository, old, new, source)
    return None


def _below(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))
