"""Searches the tags between two images, and goes on into what the two beside the boundary hold."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from matrix_bisect.config.references import Reference
from matrix_bisect.hunt.candidates import Candidates
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.results import Culprit
from matrix_bisect.runtime.probes import image_option, with_image_pinned
from matrix_bisect.spaces.commits.declared import with_project
from matrix_bisect.spaces.context import BetweenEnds
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.units import count

from .contents import ContentsOfImages
from .line import line_between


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
        for end in (good, bad):
            if end.is_folder and not (end.folder / "index.json").is_file():
                raise UsageError(f"{end.folder} is not an OCI folder: it has no index.json")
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
        references = session.memo(
            f"images {good} {bad}", list[str], partial(line_between, session, self.template, good, bad)
        )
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
        older, newer = (self._in(line[node]) for node in (boundary.previous, boundary.culprit))
        if progress.settings.by_hand:  # as they were offered
            older, newer = with_image_pinned(session, older), with_image_pinned(session, newer)
        assert newer.recipe.image
        digest = Reference.parse(hunt.outcome_at(boundary.culprit).point.image or newer.recipe.image.reference).digest
        culprit = Culprit(
            kind="image", name=name, value=names[boundary.culprit], previous=names[boundary.previous], detail=digest
        )
        progress.conclude(hunt, [culprit])
        yield ContentsOfImages(newer, older) if candidates.fix else ContentsOfImages(older, newer)

    def _in(self, image: Reference) -> Probe:
        return replace(self.template, recipe=self.template.recipe.at_image(str(image)))
