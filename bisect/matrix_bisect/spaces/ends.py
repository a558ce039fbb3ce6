"""Works out what kind of thing each end of a search is."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from matrix_bisect.config.folders import default_matrix
from matrix_bisect.config.project import Request
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.project.folders import project_folder
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.units import parse_moment

from .table import SPACES

_KINDS_WITH_DATES = {"commit", "version"}  # one of their ends may be a date
_ENDINGS_OF_FILES = (".txt", ".lock", ".toml", ".in", ".log", ".json")
_IN_A_REGISTRY = re.compile(r"[\w.:-]+/[\w./-]+[:@][\w.:@-]+")


@dataclass(frozen=True)
class End:
    """One end of a search, as the user gave it."""

    kind: str  # a key of the table of spaces
    text: str  # without its prefix


@dataclass(frozen=True)
class Ends:
    """Both ends, and the kind of space that lies between them."""

    kind: str
    good: End | None
    bad: End


def read_ends(request: Request) -> Ends:
    """Return the ends of a request. The bad end is the newest release or HEAD, unless it is given."""
    package = request.options.package
    if not request.good and not request.bad:
        raise UsageError("say where it fails with --bad, and where it worked with --good")
    good = _read_end(request.good, request) if request.good else None
    if good and good.kind == "image" and not request.bad:
        raise UsageError("name the image in which it fails too, with --bad image:REF")
    newest = "latest" if package else "HEAD"
    bad = _read_end(request.bad or newest, request)

    kind = _kind_between(good or bad, bad)
    if kind == "date":
        kind = _what_dates_choose(request, good, bad)
    if package and kind != "version":
        raise UsageError(f"with --package the ends are versions or dates, and these are {kind}s")
    if kind == "version" and not package:
        raise UsageError("name the package that these versions belong to, with --package")
    if request.options.good_image and (kind != "commit" or not good):
        raise UsageError("--good-image and --bad-image go with two commits; for images alone, write --good image:REF")
    return Ends(kind, good, bad)


def commit_on(repository: Repository, moment: str) -> str | None:
    """Return what the current branch pointed to at a moment."""
    return repository.ask("rev-list", "-1", "--first-parent", f"--before={moment}", "HEAD", "--") or None


def _kind_between(good: End, bad: End) -> str:
    if good.kind == bad.kind:
        return bad.kind
    for kind in _KINDS_WITH_DATES:
        if {good.kind, bad.kind} == {"date", kind}:
            return kind
    raise UsageError(f"--good is {_with_article(good)} and --bad {_with_article(bad)}; both ends must be of one kind")


def _with_article(end: End) -> str:
    return f"an {end.kind}" if end.kind[0] in "aeiou" else f"a {end.kind}"


def _what_dates_choose(request: Request, good: End | None, bad: End) -> str:
    """Return the kind of space between two dates. They choose commits, unless no commit lies between them."""
    if request.options.package:
        return "version"
    if request.options.requirement:
        return "date"
    repository = Repository.around(request.cwd)
    top = repository.path if repository else request.cwd
    if not good or not project_folder(request.cwd, top):
        return "commit"
    if repository is None:
        return "date"
    old = commit_on(repository, good.text)
    if old and old == commit_on(repository, bad.text):
        return "date"
    return "commit"


def _read_end(text: str, request: Request) -> End:
    prefix, _, rest = text.partition(":")
    if prefix == "date" and rest:
        return End("date", parse_moment(rest))
    if prefix in SPACES and rest:
        return End(prefix, rest)
    if prefix in ("oci", "docker") and rest:  # as other tools name an image
        return End("image", text)
    if request.options.package:
        return End("version", text)
    return End(_guess_kind(text, request), text)


def _guess_kind(text: str, request: Request) -> str:
    """Return the kind of an end that has no prefix, by what exists under that name."""
    repository = Repository.around(request.cwd)
    kinds = []
    if repository and repository.find(text):
        kinds.append("commit")
    if os.path.isfile(request.cwd / text):
        kinds.append("lock")
    if "=" in text and (request.options.matrix or default_matrix(request.cwd)):
        kinds.append("cell")
    if len(kinds) > 1:
        spellings = " or ".join(f"{kind}:{text}" for kind in kinds)
        raise UsageError(f"{text!r} could be a {' or a '.join(kinds)}; write {spellings}")
    if kinds:
        return kinds[0]

    revision, _, path = text.partition(":")
    if path and repository and repository.find(revision):  # such as main:uv.lock
        return "lock"
    # Nothing has that name. Its looks choose the space that will give the most helpful error.
    if "=" in text:
        return "cell"
    if text.endswith(_ENDINGS_OF_FILES):
        return "lock"
    if _IN_A_REGISTRY.fullmatch(text):
        raise UsageError(f"{text!r} is no commit and no file here. For an image, write image:{text}")
    return "commit"
