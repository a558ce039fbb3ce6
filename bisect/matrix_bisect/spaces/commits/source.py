"""Steps from two adjacent releases into the package's repository."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from matrix_bisect.config.command_lines import parse_command
from matrix_bisect.envs.checkouts.git import Repository, mirror, mirrored_url
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.pins import Pins
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Build, Command, Source
from matrix_bisect.runtime.scheduler import usable
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.pins.changes import is_release, pinned
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_tail

from . import space as commit_space  # the module, as commits lead back to releases
from .compiling import wheels_of_commits
from .history import Commits, short
from .known import SourceFinder, open_source
from .snapshots import copied_commit
from .tags import commit_of, source_in_metadata

_DOTTED_NAME = re.compile(r"[A-Za-z_]\w*(\.\w+)+")
_GIT_PIN = re.compile(r"@ (?P<url>git\+[^#]+)@(?P<revision>[^@#:]+)(?P<folder>#subdirectory=[^&]+)?")
_LAST_WORDS = 20  # of a --revision-command's output, among which the commit is looked for


@dataclass(frozen=True)
class Published:
    """A release, and all the pins that it was run with."""

    version: str
    pins: Pins


@dataclass(frozen=True)
class SourceCommits:
    """The commits of a dependency between two of its releases."""

    package: str
    place: str  # as given with --source
    template: Probe
    older: Published
    newer: Published
    fix: bool

    @property
    def subject(self) -> str:
        """Words for it in a message."""
        return f"the commits of {self.package}"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Find the repository and the commit of each release, and search between those."""
        session = progress.session
        repository, folder = open_source(session, self._place(session))
        old = self._commit_of(self.older, progress, repository)
        new = self._commit_of(self.newer, progress, repository)
        commits = dependency_commits(
            progress, repository, folder, self.package, self.template, {**self.older.pins, **self.newer.pins}
        )
        good, bad = (new, old) if self.fix else (old, new)
        yield commit_space.CommitSpace(commits, good, bad, self.fix)

    def _place(self, session: Session) -> str:
        if self.place != "auto":
            return self.place
        probe = pinned(self.template, self.newer.pins)
        (installed,) = session.scheduler.prepare([(self.newer.version, probe)], "install")
        if found := source_in_metadata(installed.packages[self.package].links):
            return found
        raise UsageError(f"its metadata names no repository; give --source {self.package}=PATH-OR-URL")

    def _commit_of(self, release: Published, progress: Progress, repository: Repository) -> str:
        """Return the commit of a release. For a snapshot, that is the commit which it copies."""
        revision = self._revision_of(release, progress, repository)
        copied = copied_commit(repository, revision)
        if copied:
            progress.session.note(f"{release.version} is from {short(revision)}, a snapshot of {short(copied)}")
        return copied or revision

    def _revision_of(self, release: Published, progress: Progress, repository: Repository) -> str:
        session = progress.session
        tagged = commit_of(repository, self.package, release.version)
        may_be_for_a_wider_level = progress.bump_followed and tagged
        if session.options.revision_command and not may_be_for_a_wider_level:
            return _ask_for_revision(session, repository, release.version, pinned(self.template, release.pins))
        if tagged:
            return tagged
        raise UsageError(
            f"no tag in {repository.path} spells {release.version}; fetch the tags, or use --revision-command"
        )


@dataclass(frozen=True)
class CommitsOfPin:
    """The commits of a dependency between two of its pins, of which one or both are git URLs."""

    package: str
    template: Probe
    good: str
    bad: str
    held: Pins

    @property
    def subject(self) -> str:
        """Words for it in a message."""
        return f"the commits of {self.package}"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Search the package's source, or else the repository that the pin names."""
        in_pin = _GIT_PIN.fullmatch(self.bad) or _GIT_PIN.fullmatch(self.good)
        assert in_pin
        sources = SourceFinder(progress)
        known = sources.for_package(self.package, guess=False)
        if known and known.place != "auto":
            sources.mark_as_used(known)
            repository, folder = open_source(progress.session, known.place)
        else:
            repository, folder = open_source(progress.session, in_pin["url"] + (in_pin["folder"] or ""))
        good, bad = (self._commit_of(pin, progress.session, repository) for pin in (self.good, self.bad))
        commits = dependency_commits(progress, repository, folder, self.package, self.template, self.held)
        yield commit_space.CommitSpace(commits, good, bad)

    def _commit_of(self, pin: str, session: Session, repository: Repository) -> str:
        in_pin = _GIT_PIN.fullmatch(pin)
        revision = in_pin["revision"] if in_pin else pin
        commit = repository.find(revision) if in_pin else commit_of(repository, self.package, pin)
        if not commit and in_pin and mirrored_url(repository):  # it may be on no branch, or in a fork
            fetched = mirror(in_pin["url"], session.scheduler.job(), commit=revision)
            commit = repository.find(revision) if fetched == repository else None
        if not commit:
            raise UsageError(f"{revision} is not in its repository; give --source {self.package}=PATH with both pins")
        return commit


def is_git_pin(pin: str | None) -> bool:
    """Return whether a pin is a revision at a git URL."""
    return bool(_GIT_PIN.fullmatch(pin or ""))


def dependency_commits(
    progress: Progress, repository: Repository, folder: str, package: str, template: Probe, held: Pins
) -> Commits:
    """Return the commits of a dependency. Each is built in place of its release, with the other packages held."""
    options = progress.session.options
    build, wheels, paths = None, None, []
    if not progress.bump_followed:  # these options are meant for the widest commits
        build = Build(parse_command(options.build), isolation=True) if options.build else None
        wheels = wheels_of_commits(progress.session, package)
        paths = [f":(top){path}" for path in options.path]
    others = {name: pin for name, pin in held.items() if name != package and is_release(pin)}
    template = template.with_edits()
    recipe = template.recipe.with_packages(preferred=others, as_of=None)
    if recipe.dependency:
        recipe = replace(recipe, outer_dependencies=(*recipe.outer_dependencies, recipe.dependency))

    def probe(commit: str) -> Probe:
        source = Source(str(repository.path), commit, folder, build=build, package=package, wheels=wheels)
        return replace(template, recipe=replace(recipe, dependency=source))

    return Commits(repository, package, probe, options.first_parent, paths)


def _ask_for_revision(session: Session, repository: Repository, version: str, installed: Probe) -> str:
    """Run --revision-command with a release installed, and return the commit that it prints."""
    probe = replace(installed, commands=(_revision_command(session),), select=None, server=None)
    (outcome,) = session.scheduler.run_all([(f"the revision of {version}", probe)], session.scheduler.step("revision"))
    printed = read_tail(Path(usable(outcome).log or "")).split()
    if outcome.kind == "pass":
        for word in reversed(printed[-_LAST_WORDS:]):
            if commit := repository.find(word.strip("'\"")):
                return commit
    said = outcome.reason or " ".join(printed[-5:])
    raise UsageError(f"--revision-command named no commit of {repository.path} for {version}: {said}")


def _revision_command(session: Session) -> Command:
    """Return the user's command. A dotted name, such as torch.version.git_version, is printed."""
    text = session.options.revision_command or ""
    if _DOTTED_NAME.fullmatch(text) and not (session.request.cwd / text).exists():
        return ("python", "-c", f"import pkgutil; print(pkgutil.resolve_name({text!r}))")
    return parse_command(text)
