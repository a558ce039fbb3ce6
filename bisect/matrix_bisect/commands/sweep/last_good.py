"""The space between a finding's last good point and tonight's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from matrix_bisect.config.matrix import Cell, Matrix
from matrix_bisect.config.references import Reference
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.pins import Pins, moves, pins_at
from matrix_bisect.model.probe import Point, Probe
from matrix_bisect.model.recipe import Packages, Recipe
from matrix_bisect.model.test_id import TestId
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.axes import AxisSpace
from matrix_bisect.spaces.commits.own import own_commits
from matrix_bisect.spaces.commits.space import CommitSpace
from matrix_bisect.spaces.environments.sides import commits_with_locks
from matrix_bisect.spaces.images.sides import CodeAndImage, in_image
from matrix_bisect.spaces.images.space import ImageSpace
from matrix_bisect.spaces.pins.changes import pinned
from matrix_bisect.spaces.pins.space import PinSpace
from matrix_bisect.spaces.releases.listing import asking_for, list_releases
from matrix_bisect.spaces.releases.space import between_releases
from matrix_bisect.support.errors import UsageError

from .findings import Case


@dataclass(frozen=True)
class SinceLastGood:
    """All that has changed for a cell since it last passed. For a new lane, all that sets it apart from a good cell."""

    session: Session
    matrix: Matrix
    case: Case
    probe: Callable[[Cell], Probe]
    subject = "what has changed"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Search whichever has moved: the axes, or any of the image, the pins and the commit."""
        case = self.case
        if case.good is None:
            raise UsageError("the cell has no history, and no other cell passes to compare it with")
        cell = self.matrix.cell(case.cell)
        if case.good_cell:
            yield AxisSpace(self.matrix, self.matrix.cell(case.good_cell), cell, self.probe)
            return

        template = self.probe(cell)
        before, after = pins_at(case.good), pins_at(case.bad)
        if template.recipe.image and _has_another_image(case.good, case.bad):
            yield self._with_images(progress, template, case.good)
        else:
            yield from self._pins_and_commits(progress, template, before, after)

    def _with_images(self, progress: Progress, template: Probe, good: Point) -> Space:
        """Return the space for a night on which the image has moved, alone or with the code."""
        bad = self.case.bad
        before, after = _laid_over_images(self.session, template, good, bad)
        commits = self.commits(template, carries_new_test=True)
        old = new = template
        if commits:
            old, new = commits.commits.probe(commits.good), commits.commits.probe(commits.bad)
        if before or after:
            old, new = pinned(old, before), pinned(new, after)
        if not commits and not moves(before, after):
            return ImageSpace(new, good.image, bad.image)

        def inside_the_code(image: str) -> Iterator[Space]:
            return self._pins_and_commits(progress, in_image(template, image), before, after)

        return CodeAndImage((old, new), (good.image, bad.image), inside_the_code)

    def _pins_and_commits(self, progress: Progress, template: Probe, before: Pins, after: Pins) -> Iterator[Space]:
        commits = self.commits(template, carries_new_test=True)
        if not self.case.bad.key:
            yield from self._search_unresolved(progress, template, commits, before)
        elif commits and moves(before, after):
            yield commits_with_locks(commits.commits, commits.good, commits.bad, before, after)
        elif commits:
            unpinned = commits.commits
            yield replace(commits, commits=replace(unpinned, probe=lambda one: pinned(unpinned.probe(one), after)))
        elif moves(before, after):
            yield PinSpace(template, before, after)
        else:
            raise UsageError("the pins and the commit are the same as on the last good night")

    def commits(self, template: Probe, *, carries_new_test: bool) -> CommitSpace | None:
        """Return the commits since the good night, if there are any. A new test can be taken back to the older ones."""
        case, root = self.case, self.matrix.source_folder
        repository = Repository.around(root)
        if not (repository and case.good_commit and case.bad_commit) or case.good_commit == case.bad_commit:
            return None
        repository.commit(case.good_commit)  # in a shallow clone, this names the remedy
        carried = []
        if carries_new_test and case.new_test and case.tests:
            file = root / TestId(case.tests[0]).file
            if file.exists():
                carried.append(str(file))
        commits = own_commits(self.session, repository, template, self.matrix.install or "none", carried)
        return CommitSpace(commits, case.good_commit, case.bad_commit)

    def _search_unresolved(
        self, progress: Progress, template: Probe, commits: CommitSpace | None, before: Pins
    ) -> Iterator[Space]:
        """Tonight has no pins, as it could not be installed. Either a floating package did that, or a commit."""
        for package, takes_prereleases in template.recipe.wanted.newest.items():
            releases = list_releases(self.session, package, asking_for(template, package, ""))
            newest = releases.find("nightly" if takes_prereleases else "latest")
            if package in before and newest.version != before[package]:
                yield between_releases(releases, releases.find(before[package]), newest)
                if progress.culprits:
                    return
        if commits:
            yield commits
        elif not progress.record.levels:
            raise UsageError("neither a floating package nor the commit has changed")


def _has_another_image(good: Point, bad: Point) -> bool:
    if not good.image or not bad.image:
        return False
    return Reference.parse(good.image).digest != Reference.parse(bad.image).digest


def _laid_over_images(session: Session, template: Probe, good: Point, bad: Point) -> tuple[Pins, Pins]:
    """Return the pins of two nights, without the packages that simply came with the image on both."""
    alone = replace(template, recipe=Recipe(Packages(image=template.recipe.image)))
    images = [(point.image, in_image(alone, point.image)) for point in (good, bad)]
    names: set[str] = set()
    for point, image in zip((good, bad), session.scheduler.prepare(images), strict=True):
        names.update(name for name, pin in pins_at(point).items() if image.point.installed.get(name) != pin)
    before, after = ({name: pin for name, pin in pins_at(point).items() if name in names} for point in (good, bad))
    return before, after
