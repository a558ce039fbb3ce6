"""Lists the images from one end of a search to the other."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

from matrix_bisect.config.references import Reference
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.images.pulling import tags_here
from matrix_bisect.envs.images.tags import digest_of, list_tags, time_of
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.reason import Reason
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.values import listed_values
from matrix_bisect.support.errors import InfraError, UsageError, did_you_mean

from .patterns import Pattern, tags_from_end_to_end

_QUESTIONS_AT_ONCE = 8  # to a registry
_REMEDY = "--values takes the tags between"


def line_between(session: Session, template: Probe, good: Reference, bad: Reference) -> list[str]:
    """Return the references of the ends and of all between them, oldest first."""
    if good.repository != bad.repository or good.tag == bad.tag or not good.tag or not bad.tag:
        return [str(good), str(bad)]
    assert template.recipe.image
    try:
        tags = _listed_tags(session, good.tag, bad.tag)
        tags = tags or _tags_of_repository(session, good, bad, template.recipe.image.runtime)
    except SetupFailed as failure:
        raise InfraError(failure.reason) from None
    ends = {good.tag: good, bad.tag: bad}
    return [str(ends.get(tag) or Reference(good.repository, tag)) for tag in tags]


def _listed_tags(session: Session, good: str, bad: str) -> list[str]:
    """Return the stretch of --values from one end to the other, which is empty without that option."""
    listed = listed_values(session)
    if not listed:
        return []
    for tag in (good, bad):
        if tag not in listed:
            raise UsageError(f"the tag {tag!r} is not in --values{did_you_mean(tag, listed)}")
    first, last = sorted([listed.index(good), listed.index(bad)])
    return listed[first : last + 1]


def _tags_of_repository(session: Session, good: Reference, bad: Reference, runtime: str | None) -> list[str]:
    """Return the tags from end to end: those in the registry or the folder, and those in the runtime's own store."""
    pattern = Pattern.of(good.tag, bad.tag)
    if pattern is None:
        session.note(f"{good.tag} and {bad.tag} have no pattern in common, so only those two are compared; {_REMEDY}")
        return [good.tag, bad.tag]
    here = tags_here(good, runtime)
    listed = _list_unless_built_here(good, bad, here)
    if listed is None:
        why = "it takes skopeo or Podman, and a registry that has them"
        session.note(f"no registry's tags could be listed ({why}), so only those that are here count; {_REMEDY}")
        return tags_from_end_to_end(good.tag, bad.tag, here, lambda tags: {})
    for end in (good, bad):
        if end.tag not in (*listed, *here) and not end.digest:
            _check_that_it_exists(end, pattern.neighbours(end.tag, listed))

    def times_of(tags: Collection[str]) -> dict[str, float]:
        with ThreadPoolExecutor(_QUESTIONS_AT_ONCE) as pool:
            times = pool.map(_time_unless_pruned, [Reference(good.repository, tag) for tag in tags])
            known = {tag: time for tag, time in zip(tags, times, strict=True) if time is not None}
        if len(known) < len(tags):
            session.note("some tags were left out, as neither their names nor their images tell their order")
        return known

    return tags_from_end_to_end(good.tag, bad.tag, [*listed, *here], times_of)


def _list_unless_built_here(good: Reference, bad: Reference, here: Collection[str]) -> list[str] | None:
    """Return what `list_tags` does. Ends that are both on this machine need no registry."""
    try:
        return list_tags(good)
    except SetupFailed:
        if good.tag in here and bad.tag in here:
            return None
        raise


def _check_that_it_exists(end: Reference, neighbours: Sequence[str]) -> None:
    """Raise UsageError if an end was pruned or is misspelt. Not being listed is no proof, as a proxy lists few tags."""
    try:
        digest_of(end)
    except SetupFailed as failure:
        if failure.code is not Reason.BAD_FILE:
            raise
        nearest = f"; the nearest that it has: {', '.join(neighbours)}" if neighbours else ""
        raise UsageError(f"{end.repository} has no tag {end.tag}{nearest}") from None


def _time_unless_pruned(image: Reference) -> float | None:
    try:
        return time_of(image)
    except SetupFailed as failure:
        if failure.code is not Reason.BAD_FILE:
            raise
    return None
