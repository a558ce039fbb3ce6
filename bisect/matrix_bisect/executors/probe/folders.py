"""Which folders a probe refers to."""

from __future__ import annotations

from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Recipe, Source


def sources_of(recipe: Recipe) -> list[Source]:
    """Return the source trees that a recipe checks out."""
    return [source for source in (recipe.project, recipe.dependency, *recipe.outer_dependencies) if source]


def has_placeholder(folder: str) -> bool:
    """Return whether a folder is known only at the point, as `{work}/tests` is."""
    return "{" in folder


def mentions_checkout(probe: Probe) -> bool:
    """Return whether the probe's folder, variables or setup use `{checkout}`."""
    texts = [probe.folder, *probe.recipe.env.values()]
    for command in probe.recipe.setup:
        texts += command
    return any("{checkout}" in text for text in texts)
