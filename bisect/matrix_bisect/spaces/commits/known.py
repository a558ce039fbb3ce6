"""The repositories that the user has named with --source, or in a matrix file."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from matrix_bisect.config.matrix import Matrix
from matrix_bisect.config.parsing import locate
from matrix_bisect.envs.checkouts.git import Repository, is_url, mirror
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.hunt.settings import KnownSource
from matrix_bisect.inputs.packages.places import project_name
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.errors import BisectError, UsageError
from matrix_bisect.support.secrets import without_credentials

_HASH = re.compile(r"[0-9a-f]{7,64}")


def known_sources(session: Session, matrix: Matrix | None) -> list[KnownSource]:
    """Return the sources. Those on the command line come first, and of those, the last."""
    sources = []
    for text in reversed(session.options.source):
        name, place = "", text
        if named := re.fullmatch(r"(\w[\w./-]*)=(.+)", text):
            name, place = canonicalize_name(named[1]), named[2]
        if place != "auto" and not is_url(place):
            place = locate(place, session.request.cwd)
            if not Path(place.partition("#")[0]).is_dir():
                raise UsageError(f"--source {text}: there is no such folder")
        sources.append(KnownSource(name, place, given=text))
    if matrix:
        sources += [KnownSource(name, place) for name, place in matrix.sources.items()]
    return sources


def note_unused_sources(session: Session) -> None:
    """Say which --source no search has gone into."""
    for text in session.options.source:
        if text not in session.used_sources:
            session.note(
                f"--source {without_credentials(text)} was not used: the search blamed no release of it, "
                "and no pin of one of its commits or tags"
            )


def open_source(session: Session, place: str) -> tuple[Repository, str]:
    """Return the repository at a path or URL, and the package's folder in it, which may follow a `#`."""
    place, _, fragment = place.partition("#")
    folder = fragment.removeprefix("subdirectory=")
    if is_url(place):
        return mirror(place, session.scheduler.job()), folder or "."
    path = Path(place).resolve()
    repository = Repository.around(path)
    if repository is None:
        raise UsageError(f"{place} is not in a git repository")
    return repository, (path / folder).relative_to(repository.path).as_posix()


@dataclass(frozen=True)
class OpenSource:
    """A source with its repository."""

    known: KnownSource
    repository: Repository

    @property
    def name(self) -> str:
        """The name that the user gave it, or else that of its repository."""
        return self.known.name or _last_name(self.known.place)

    def commit_of(self, word: str) -> str | None:
        """Return the commit that a tag or a hash means here. A branch moves, and so is no pin."""
        if word in self._tags:
            return self.repository.find(f"refs/tags/{word}")
        return self.repository.find(word) if _HASH.fullmatch(word) else None

    @cached_property
    def _tags(self) -> set[str]:
        return set(self.repository.run("for-each-ref", "--format=%(refname:strip=2)", "refs/tags").splitlines())


@dataclass(frozen=True)
class SourceFinder:
    """Picks from the sources of a search."""

    progress: Progress

    def for_package(self, package: str, *, guess: bool = True) -> KnownSource | None:
        """Return a package's source. With `guess`, one with no name serves if nothing says that it is another's."""
        sources = self.progress.settings.sources
        unnamed = [source for source in sources if not source.name]
        fitting = [source for source in sources if source.name == package]
        fitting += [source for source in unnamed if package in _names_of(source.place)]
        if guess:
            # Inside a bump, a source with no name may well have been meant for a wider level.
            spare = [source for source in unnamed if source.given not in self.progress.session.used_sources]
            fitting += [source for source in unnamed if source.place == "auto"]
            fitting += spare if self.progress.bump_followed else unnamed
        return fitting[0] if fitting else None

    @cached_property
    def opened(self) -> list[OpenSource]:
        """All sources that can be opened, for a hash or a tag that could be of any."""
        session, opened = self.progress.session, []
        for known in self.progress.settings.sources:
            if known.place == "auto":
                continue
            try:
                opened.append(OpenSource(known, open_source(session, known.place)[0]))
            except BisectError as error:
                session.note(f"the source {without_credentials(known.place)} was passed over: {error}")
        return opened

    def mark_as_used(self, source: KnownSource) -> None:
        """Remember that a search has gone into a source."""
        self.progress.session.used_sources.add(source.given)


def _last_name(place: str) -> str:
    return re.split(r"[/:]", place.partition("#")[0].rstrip("/"))[-1].removesuffix(".git")


def _names_of(place: str) -> set[str | None]:
    """Return the packages that a place is likely to hold."""
    names: set[str | None] = {canonicalize_name(_last_name(place))}
    if Path(place).is_dir():
        names.add(project_name(Path(place)))
    return names
