"""Reads the two files that are the ends of a search: locks, locks at a commit, pastes or CI logs."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.inputs.failures.ci_log import TestRun, read_ci_log
from matrix_bisect.inputs.packages.listing import Requirements
from matrix_bisect.inputs.packages.requirements import read_requirements
from matrix_bisect.runtime.session import Session
from matrix_bisect.support import secrets
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import relative_to
from matrix_bisect.support.text import decode, read_text


@dataclass(frozen=True)
class EndFile:
    """What one end says about its environment."""

    name: str  # as the user typed it
    listed: Requirements
    run: TestRun | None = None  # if it is a CI log
    is_date: bool = False  # then `run` is what a job of that day would have run

    @property
    def hides_packages(self) -> bool:
        """Whether it is the log of a job that installed quietly, or from a cache."""
        return self.run is not None and not self.run.shows_installation and not self.is_date


def read_end_files(session: Session, good: str, bad: str) -> tuple[EndFile, EndFile]:
    """Read both ends. Of a log with several runs of the tests, take the one that failed, and its counterpart."""
    good_runs, bad_runs = _read(session, good), _read(session, bad)
    failed = [number for number, end in enumerate(bad_runs) if end.run and end.run.failed]
    chosen = failed[0] if failed else len(bad_runs) - 1
    if len(good_runs) > 1 or len(bad_runs) > 1:
        session.note(f"the logs hold several runs of the tests; run {chosen + 1} of {bad} is compared with its like")
    python = minor_version(bad_runs[chosen].listed.python)

    def unlikeness(number: int) -> tuple[bool, int]:
        has_another_python = minor_version(good_runs[number].listed.python) != python
        return has_another_python, abs(number - chosen)

    counterpart = min(range(len(good_runs)), key=unlikeness)
    return good_runs[counterpart], bad_runs[chosen]


def moments_of_a_broken_build(files: tuple[EndFile, EndFile]) -> tuple[str, str] | None:
    """Return when the two jobs ran, if the red one names no failing test and so may have failed in a build."""
    green, red = files[0].run, files[1].run
    if green and red and green.moment and red.moment and not red.failed:
        return green.moment, red.moment
    return None


def minor_version(python: str | None) -> str | None:
    """Return 3.11 for 3.11.7."""
    return python and ".".join(python.split(".")[:2])


def _read(session: Session, name: str) -> list[EndFile]:
    """Read one file. A CI log gives an end for each run of the tests in it."""
    file, read = _locate(name, session.request.cwd)
    text = read(file)
    if runs := read_ci_log(text):
        secrets.learn(text)
        return [EndFile(name, run.installed.requirements(), run) for run in runs]
    options = session.options
    return [EndFile(name, read_requirements(file, extras=options.extra, groups=options.group, read=read))]


def _locate(name: str, cwd: Path) -> tuple[Path, Callable[[Path], str]]:
    """Return an end's path, and the way to read files there. For `REV:PATH`, that is from the commit."""
    revision, _, path = name.partition(":")
    repository = Repository.around(cwd) if path and not os.path.exists(cwd / name) else None
    if repository is None:
        return cwd / name, read_text
    commit, top = repository.commit(revision), repository.path

    def content(file: Path) -> bytes | None:
        inside = relative_to(file, top)
        return repository.read(commit, inside) if inside else None

    def read(file: Path) -> str:
        if (found := content(file)) is None:
            raise UsageError(
                f"{revision} has no file {os.path.relpath(file, top)}; `git ls-tree -r {revision}` lists them"
            )
        return decode(found)

    # As in git, the path starts at the top of the repository unless it starts with ./ or ../
    starts_at_top = not path.startswith(("./", "../")) and content(top / path) is not None
    return (top if starts_at_top else cwd) / path, read
