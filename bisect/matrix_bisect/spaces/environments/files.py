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


def read_end_files(session: Session, good: str, bad: str) -> tuple[EndFile, EndFile]:
    """Read both ends. Of a log with several runs of the tests, take the one that failed, and its counterpart."""
    goods, bads = _read(session, good), _read(session, bad)
    at = next((at for at, end in enumerate(bads) if end.run and end.run.failed), len(bads) - 1)
    failing = bads[at]
    if len(goods) > 1 or len(bads) > 1:
        session.note(f"the logs hold several runs of the tests; run {at + 1} of {bad} is compared with its like")

    def distance(number: int) -> tuple[bool, int]:
        return minor_version(goods[number].listed.python) != minor_version(failing.listed.python), abs(number - at)

    return goods[min(range(len(goods)), key=distance)], failing


def minor_version(python: str | None) -> str | None:
    """Return 3.11 for 3.11.7."""
    return python and ".".join(python.split(".")[:2])


def _read(session: Session, name: str) -> list[EndFile]:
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
