"""
Resolves with some packages at their "latest" or their "lowest".

We choose those releases ourselves and pin them outright. Left to itself, uv would quietly move to a release that suits
the other packages.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from matrix_bisect.envs.errors import NoSolution, SetupFailed
from matrix_bisect.envs.indexes.choices import allowed_versions, lowest_release, newest_release
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.inputs.packages.requirements import read_requirements
from matrix_bisect.model.reason import Reason

from .catalog import Catalog
from .pylock import Pin
from .question import Question
from .wanted import lowest_to_choose

Ask = Callable[[Question], dict[str, Pin]]


def ask_at_extremes(question: Question, catalog: Catalog, ask: Ask) -> dict[str, Pin]:
    """Pin the packages that are wanted at their latest or lowest, and return the answer that `ask` then gives."""
    lowest = lowest_to_choose(question.wanted)
    to_choose = [*question.wanted.newest, *lowest]
    unfit: set[str] = set()  # each is `name==version`
    while True:
        chosen = {name: _choose(name, question, catalog, unfit) for name in to_choose}
        try:
            return ask(question.pinned(chosen))
        except NoSolution as conflict:
            # Not every index tells which Pythons a release supports. Then only its metadata does, which uv has read.
            tried = {f"{name}=={version}" for name, version in chosen.items()}
            newly_unfit = tried & conflict.hints.for_other_pythons
            if newly_unfit:
                unfit |= newly_unfit
            elif lowest:
                return _let_uv_find_lowest(question, chosen, lowest, ask)
            else:
                raise


def _choose(name: str, question: Question, catalog: Catalog, unfit: Collection[str]) -> str:
    """Return the version that "latest" or "lowest" stands for."""
    wanted = question.wanted
    settings = question.uv.settings
    allowed = _allowed_versions(name, question)
    releases = catalog.releases(name, wanted, settings)
    if not releases:
        raise SetupFailed("infra", f"the index has no release of {name} at all (404)", name, Reason.BAD_FILE)

    def is_possible(release: Release) -> bool:
        if wanted.as_of and release.is_later_than(wanted.as_of):
            return False
        return allowed.contains(release.version, prereleases=True) and f"{name}=={release.version}" not in unfit

    possible = [release for release in releases if is_possible(release)]
    if name in wanted.newest:
        pre = wanted.newest[name] or wanted.pre or settings.allows_prereleases(name)
        chosen = newest_release(possible, pre, allow_sdist=wanted.allow_sdist)
    else:
        chosen = lowest_release(possible, allow_sdist=wanted.allow_sdist)
    if chosen:
        return chosen.version

    problem = f"the index has no release of {name} that fits this Python and platform"
    if any(release.too_new for release in possible):
        problem += " and is old enough for the configured exclude-newer"
    raise SetupFailed("conflict", problem, name)


def _allowed_versions(name: str, question: Question) -> SpecifierSet:
    """Return the versions that the requirements and constraints allow, as far as we can see without uv."""
    wanted = question.wanted
    lines = [*wanted.constraints, *wanted.requirements, *wanted.lowest.get(name, ())]
    for file in question.uv.settings.constraints:
        is_on_this_machine = "://" not in file
        if is_on_this_machine:
            lines += read_requirements(Path(file)).requirements
    return allowed_versions(name, lines, question.python)


def _let_uv_find_lowest(
    question: Question, chosen: Mapping[str, str], lowest: Sequence[str], ask: Ask
) -> dict[str, Pin]:
    """Resolve where another package rules out the oldest release: uv finds the oldest that suits them all."""
    latest = {name: version for name, version in chosen.items() if name not in lowest}
    floors = [f"{name}>={Version(chosen[name]).public}" for name in lowest]
    question = question.pinned(latest).constrained(floors)
    for name in lowest:
        question = question.constrained(question.wanted.lowest[name])

    # uv would take the oldest of every requirement. The others are held at their usual versions.
    usual = {name: pin.version for name, pin in ask(question).items() if pin.version}
    return ask(replace(question, lowest_direct=True, preferred=usual))
