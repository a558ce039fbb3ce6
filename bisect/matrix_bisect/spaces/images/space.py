"""Searches the tags between two images, and goes on into what the two beside the boundary hold."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from matrix_bisect.config.references import Reference
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.images.tags import list_tags, time_of
from matrix_bisect.hunt.candidates import Candidates
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.reason import Reason
from matrix_bisect.model.results import Culprit
from matrix_bisect.runtime.probes import image_option
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.commits.declared import with_project
from matrix_bisect.spaces.context import BetweenEnds
from matrix_bisect.spaces.values import listed_values
from matrix_bisect.support.errors import InfraError, UsageError, did_you_mean
from matrix_bisect.support.units import count

from .contents import ContentsOfImages
from .patterns import Pattern, tags_from_end_to_end


class Images(BetweenEnds):
    """The images between `image:` ends."""

    def search(self, progress: Progress) -> Iterator[Space]:
        """Search them with the user's files as they are. The project is installed only if that is asked for."""
        context, session = self.context, progress.session
        if session.options.image:
            raise UsageError("the ends are images, so --image has no part; leave it out")
        good, bad = (Reference.parse(end.text, session.request.cwd) for end in (self.given_good, self.bad))
        if good == bad:
            raise UsageError(f"both ends are the image {bad}")
        if session.options.install == "auto" or session.options.build:
            context = with_project(context, has_own_pins=True)
        recipe = context.template.recipe.with_packages(image=image_option(session.options, str(bad)))
        yield ImageSpace(replace(context.template, recipe=recipe), str(good), str(bad))


@dataclass(frozen=True)
class ImageSpace:
    """Two images, and the tags between them. If the bad one is the older, the search is for the one that mends."""

    template: Probe
    good: str
    bad: str
    subject = "the images"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Find the first image at which the result changes. A pull counts as a build does, so few are made."""
        session = progress.session
        good, bad = Reference.parse(self.good), Reference.parse(self.bad)
        references = session.memo(f"images {good} {bad}", list[str], partial(_line_between, session, good, bad))
        line = [Reference.parse(reference) for reference in references]
        is_one_repository = good.repository == bad.repository
        name = good.repository if is_one_repository else ""
        names = [reference.label if is_one_repository else str(reference) for reference in line]

        candidates = Candidates.in_line("image", "", names, lambda node: self._in(line[node]), fix=line[0] == bad)
        hunt = progress.hunt(candidates, f"Searching {count(len(line) - 1, 'image')} for the {candidates.goal}")
        if not hunt.is_found:
            progress.conclude(hunt)
            return
        boundary = hunt.boundary
        digest = Reference.parse(hunt.outcome_at(boundary.culprit).point.image or references[boundary.culprit]).digest
        culprit = Culprit(
            kind="image", name=name, value=names[boundary.culprit], previous=names[boundary.previous], detail=digest
        )
        progress.conclude(hunt, [culprit])
        older, newer = (self._in(line[node]) for node in (boundary.previous, boundary.culprit))
        yield ContentsOfImages(newer, older) if candidates.fix else ContentsOfImages(older, newer)

    def _in(self, image: Reference) -> Probe:
        return replace(self.template, recipe=self.template.recipe.at_image(str(image)))


def _line_between(session: Session, good: Reference, bad: Reference) -> list[str]:
    """Return the references of the ends and of all between them, oldest first."""
    if good.repository != bad.repository or good.tag == bad.tag or not good.tag or not bad.tag:
        return [str(good), str(bad)]
    try:
        tags = _listed_tags(session, good.tag, bad.tag) or _tags_of_repository(session, good, bad)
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


def _tags_of_repository(session: Session, good: Reference, bad: Reference) -> list[str]:
    remedy = "so only the two ends are compared; --values takes the tags between"
    if Pattern.of(good.tag, bad.tag) is None:
        session.note(f"the tags {good.tag} and {bad.tag} have no pattern in common, {remedy}")
        return [good.tag, bad.tag]
    tags = list_tags(good)
    if tags is None:
        session.note(f"neither skopeo nor Podman is here to list tags, {remedy}")
        return [good.tag, bad.tag]

    def built(tag: str) -> float | None:
        time = _time_unless_pruned(Reference(good.repository, tag))
        if time is None:
            session.note("some tags were left out, as neither their names nor their images tell their order")
        return time

    return tags_from_end_to_end(good.tag, bad.tag, tags, built)


def _time_unless_pruned(image: Reference) -> float | None:
    try:
        return time_of(image)
    except SetupFailed as failure:
        if failure.code is not Reason.BAD_FILE:
            raise
    return None
