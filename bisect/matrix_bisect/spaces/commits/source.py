"""Steps from two adjacent releases into the package's repository."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from matrix_bisect.config.command_lines import parse_command
from matrix_bisect.envs.checkouts.git import Repository, is_url, mirror
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.pins import Pins
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Build, Command, Source
from matrix_bisect.runtime.scheduler import usable
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.pins.changes import pinned
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_tail

from . import space as commit_space  # the module, as commits lead back to releases
from .compiling import wheels_of_commits
from .history import Commits
from .tags import commit_of, source_in_metadata

_DOTTED_NAME = re.compile(r"[A-Za-z_]\w*(\.\w+)+")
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
        old = self._commit_of(self.older, session, repository)
        new = self._commit_of(self.newer, session, repository)
        commits = dependency_commits(
            session, repository, folder, self.package, self.template, {**self.older.pins, **self.newer.pins}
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

    def _commit_of(self, release: Published, session: Session, repository: Repository) -> str:
        if session.options.revision_command:
            return _ask_for_revision(session, repository, release.version, pinned(self.template, release.pins))
        if commit := commit_of(repository, self.package, release.version):
            return commit
        raise UsageError(
            f"no tag in {repository.path} spells {release.version}; fetch the tags, or use --revision-command"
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


def dependency_commits(
    session: Session, repository: Repository, folder: str, package: str, template: Probe, held: Pins
) -> Commits:
    """Return the commits of a dependency. Each is built in place of its release, with the other packages held."""
    options = session.options
    build = Build(parse_command(options.build), isolation=True) if options.build else None
    wheels = wheels_of_commits(session, package)
    others = {name: pin for name, pin in held.items() if name != package}
    recipe = template.recipe.with_packages(preferred=others, as_of=None)

    def probe(commit: str) -> Probe:
        source = Source(str(repository.path), commit, folder, build=build, package=package, wheels=wheels)
        return replace(template, recipe=replace(recipe, dependency=source))

    paths = [f":(top){path}" for path in options.path]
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
