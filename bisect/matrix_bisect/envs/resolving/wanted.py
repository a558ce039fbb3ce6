"""Facts that follow from what is asked for, before any index is asked."""

from __future__ import annotations

from packaging.requirements import Requirement

from matrix_bisect.envs.requirements import name_of
from matrix_bisect.model.recipe import Packages


def exact_versions(wanted: Packages) -> dict[str, str]:
    """Return the version of each package that is pinned to one. An override wins over a requirement."""
    versions = {}
    for line in (*wanted.requirements, *wanted.overrides):
        for specifier in Requirement(line).specifier:
            if specifier.operator == "==" and "*" not in specifier.version:
                versions[name_of(line)] = specifier.version
                break
    return versions


def exactly_specified(wanted: Packages) -> set[str]:
    """Return the packages whose very version or file is asked for. Neither a date nor "lowest" moves them."""
    lines = (*wanted.requirements, *wanted.overrides)
    with_url = {name_of(line) for line in lines if Requirement(line).url}
    return with_url.union(exact_versions(wanted))


def lowest_to_choose(wanted: Packages) -> list[str]:
    """Return the packages that are to be at their lowest, except where a search or a lock has settled them."""
    if not wanted.lowest:
        return []
    settled = exactly_specified(wanted).union(wanted.newest)
    if wanted.locked:
        settled.update(wanted.preferred)
    asked_for = {name_of(line) for line in wanted.requirements}
    return [name for name in wanted.lowest if name in asked_for and name not in settled]
