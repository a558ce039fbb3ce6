"""Chooses the Python for each of two described ends."""

from __future__ import annotations

from dataclasses import replace

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.venv.pythons import find_python
from matrix_bisect.model.probe import Probe
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.context import SearchContext
from matrix_bisect.spaces.suspects import describe_move

from .files import EndFile, minor_version

Pythons = tuple[str | None, str | None]  # the good end's and the bad end's; None is the default one


def choose_pythons(context: SearchContext, files: tuple[EndFile, EndFile], suspects: list[str]) -> Pythons:
    """Return the Python that each end names, as nearly as this machine has it. What it lacks becomes a suspect."""
    good, bad = (file.listed.python for file in files)
    old, new = good or bad, bad or good
    if not (old and new):
        return None, None
    wanted = context.template.recipe.wanted
    chosen: Pythons = (None, None)
    if not (wanted.python or wanted.base_env or wanted.image):
        chosen = _nearest_here(context.session, old, new)
    if old != new and chosen[0] == chosen[1]:
        suspects.append(describe_move("Python", old, new))
    return chosen


def projects_python(session: Session, template: Probe, files: tuple[EndFile, EndFile]) -> str | None:
    """Return the Python that the project chooses, if a lock's versions depend on it."""
    wanted = template.recipe.wanted
    if wanted.python or wanted.base_env or wanted.image or not template.recipe.project:
        return None
    markers = [line.partition(";")[2] for file in files for line in file.listed.requirements]
    if not any("python" in marker for marker in markers):
        return None
    probe = replace(template, recipe=template.recipe.with_packages(requirements=(), exact=True))
    (outcome,) = session.scheduler.prepare([("the project", probe)])
    return minor_version(outcome.point.python) or None


def _nearest_here(session: Session, old: str, new: str) -> Pythons:
    old_minor, new_minor = minor_version(old), minor_version(new)
    only_the_patch_differs = old != new and old_minor == new_minor
    if only_the_patch_differs and _is_here(old) and _is_here(new):
        return old, new
    here = []
    for python in dict.fromkeys([old_minor, new_minor]):
        if _is_here(python):
            here.append(python)
        else:
            session.note(f"Python {python} is not here, so another is used; `uv python install {python}` installs it")
    if not here:
        return None, None
    return here[0], here[-1]


def _is_here(python: str | None) -> bool:
    try:
        find_python(python)
    except SetupFailed:
        return False
    return True
