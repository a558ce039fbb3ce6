"""Adds to a search the indexes that its two locks name."""

from __future__ import annotations

from dataclasses import replace

from matrix_bisect.envs.project.environment import without_the_mirror
from matrix_bisect.inputs.packages.requirements import pins_of
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Indexes, NamedIndex
from matrix_bisect.runtime.probes import merge_indexes
from matrix_bisect.runtime.session import Session

from .files import EndFile


def with_indexes(session: Session, template: Probe, files: tuple[EndFile, EndFile], suspects: list[str]) -> Probe:
    """Return the template with the indexes that the files name, and each package tied to its own."""
    wanted = template.recipe.wanted
    indexes = wanted.indexes
    for file in files:
        indexes = merge_indexes(file.listed.indexes, indexes)
    before, after = (without_the_mirror(file.listed.ties, indexes) for file in files)
    ties: dict[str, NamedIndex] = before | after
    for name in _listed_in_both(files) if ties else ():
        old, new = before.get(name), after.get(name)
        if _place(old) != _place(new):
            del ties[name]
            for index in filter(None, (old, new)):
                indexes = merge_indexes(_as_extra_index(index), indexes)
            session.note(f"the ends take {name} from different indexes, so both are searched for it")
            suspects.append(f"the index of {name}")
    pre = wanted.pre or any(file.listed.pre for file in files)
    return replace(template, recipe=template.recipe.with_packages(indexes=indexes, ties=ties | wanted.ties, pre=pre))


def _listed_in_both(files: tuple[EndFile, EndFile]) -> list[str]:
    good, bad = (pins_of(file.listed.requirements, {}, file.name) for file in files)
    return sorted(good.keys() & bad.keys())


def _place(index: NamedIndex | None) -> str | None:
    return (index.url or index.find_links) if index else None


def _as_extra_index(index: NamedIndex) -> Indexes:
    if index.find_links:
        return Indexes(find_links=(index.find_links,))
    return Indexes(extra_index_urls=(index.url or "",))
