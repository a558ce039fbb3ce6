"""Makes the smallest reproducer that is seen to work."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from matrix_bisect.config.project import parse_variables
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import scratch
from matrix_bisect.model.events import Event
from matrix_bisect.model.results import Reproducer
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.errors import BisectError
from matrix_bisect.support.files import remove, tree_digest

from .check import problem_with
from .folder import CannotReproduce
from .script import Extent, Script
from .subject import Subject

_SMALLEST_FIRST = (Extent(), Extent(whole=True), Extent(whole=True, one_test=False))
_LONGEST_SCRIPTS = 5000  # bytes that a report shows
_SCRIPTS = (".py", ".sh")
# The answer stands, whatever becomes of its reproducer.
_TROUBLE = (CannotReproduce, BisectError, SetupFailed, OSError)


def reproducer_as_asked(session: Session, subject: Subject) -> Reproducer:
    """Return the reproducer of a run or a triage. Only --repro gives it a folder."""
    if not session.options.repro:
        return _describe(session, subject)
    return make_reproducer(session, subject, Path(session.options.repro))


def _describe(session: Session, subject: Subject) -> Reproducer:
    """Return the plain commands and the small scripts that show a failure. Nothing is written, or run."""
    try:
        return _described(
            Script(subject.whole_images or subject, Extent(at_a_glance=True), parse_variables(session.options.env))
        )
    except _TROUBLE as trouble:
        return Reproducer(status="failed", reason=str(trouble))


def make_reproducer(session: Session, subject: Subject, path: Path, *, may_run: bool = True) -> Reproducer:
    """Write a reproducer at `path`, and check it. If none works, the smallest is left there for the user to mend."""
    first: Reproducer | None = None
    tried = set()
    may_run = may_run and not session.options.trust_repro
    if not may_run:
        subject = subject.whole_images or subject
    remove(path)
    try:
        for script in _scripts(session, subject):
            with scratch() as place:
                candidate = place / "reproducer"
                folder = script.complete()
                folder.write(candidate)
                if tree_digest(candidate) in tried:
                    continue
                tried.add(tree_digest(candidate))
                made = replace(_described(script), folder=str(path), holds_source=folder.holds_source)
                if may_run:
                    session.emit(Event("step", "Trying a fuller reproducer" if first else "Checking the reproducer"))
                    problem = problem_with(session, script.subject, folder, candidate)
                    made = replace(made, status="failed" if problem else "confirmed", reason=problem or "")
                if first is None or made.status != "failed":
                    remove(path)
                    shutil.copytree(candidate, path)
                if made.status != "failed":
                    return made
                first = first or made
    except _TROUBLE as trouble:
        return first or replace(_describe(session, subject), status="failed", reason=str(trouble))
    assert first
    return first


def _scripts(session: Session, subject: Subject) -> Iterator[Script]:
    asked_for = parse_variables(session.options.env)
    if subject.whole_images:
        yield Script(subject, Extent(), asked_for)
        subject = subject.whole_images
    pip_would_refuse = any(side.probe.recipe.wanted.overrides for side in subject.sides)
    for extent in _SMALLEST_FIRST:
        if extent.whole or not pip_would_refuse:
            yield Script(subject, extent, asked_for)


def _described(script: Script) -> Reproducer:
    return Reproducer(
        commands=script.plain_commands(),
        scripts=_small_scripts(script),
        needs=tuple(script.folder.needs),
        in_an_image=script.subject.bad.image is not None,
        has_good_side=script.subject.good is not None,
    )


def _small_scripts(script: Script) -> dict[str, str]:
    """Return the scripts that the command names, and then those that they import, for as long as they are short."""
    files = script.files
    shown = {}
    room = _LONGEST_SCRIPTS
    for path in dict.fromkeys([*files.named, *files.outside, *files.needed]):
        content = _on_the_bad_side(path, script) if path.suffix in _SCRIPTS else None
        if not content:
            continue
        room -= len(content)
        if room < 0:
            break
        shown[files.name_of(path)] = content.decode(errors="replace")
    return shown


def _on_the_bad_side(path: Path, script: Script) -> bytes | None:
    """Return the content of a file that the folder has a copy of, or of a named one that comes with the bad commit."""
    name = script.files.name_of(path)
    if f"files/{name}" in script.folder.files:
        return path.read_bytes()
    project = script.subject.bad.probe.recipe.project
    is_as_committed = f"bad-tests/{name}" not in script.folder.files  # or else it is a carried test
    if project and project.commit and path in script.files.named and is_as_committed:
        return Repository(Path(project.path)).read(project.commit, name)
    return None
