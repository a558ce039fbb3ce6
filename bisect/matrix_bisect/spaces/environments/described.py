"""Searches between two ends of which each has a description: a lock, a paste, a CI log or a date."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.pins import Pins, moves
from matrix_bisect.spaces.context import SearchContext
from matrix_bisect.spaces.pins.build_tools import (
    PinsAndTools,
    PinsAndToolsSpace,
    build_tools,
    hunt_build_failure,
    point_out_tools,
)
from matrix_bisect.spaces.pins.changes import is_release, pinned
from matrix_bisect.spaces.suspects import name_suspects

from .files import EndFile, moments_of_a_broken_build
from .pythons import Pythons, choose_pythons
from .setup import InstalledEnds, set_up_ends
from .sides import Sides


@dataclass(frozen=True)
class DescribedEnds:
    """Two descriptions, the good end's first, and the commits that go with them if those are known."""

    context: SearchContext
    files: tuple[EndFile, EndFile]
    revisions: tuple[str, str] | None
    suspects: Sequence[str] = ()  # differences that are already known to be beyond testing
    subject = "the two environments"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Set up both ends as nearly as this machine can, and search what then differs."""
        context, revisions = self.context, self.revisions
        suspects = list(self.suspects)
        pythons = choose_pythons(context, self.files, suspects)
        ends = set_up_ends(context, self.files, revisions, pythons, suspects, is_project_searched=bool(revisions))

        project_has_moved = revisions is not None and revisions[0] != revisions[1]
        if project_has_moved or pythons[0] != pythons[1]:
            yield from self._search_sides(progress, ends, pythons)
        else:
            space = self._only_pins(ends)
            if moves(space.good.all_pins, space.bad.all_pins) or not suspects:
                yield space
        name_suspects(progress, suspects)

    def _search_sides(self, progress: Progress, ends: InstalledEnds, pythons: Pythons) -> Iterator[Space]:
        red_job = self.files[1].run
        may_not_build = red_job is not None and not red_job.failed  # it names no failing test
        old_tools, new_tools = self._tools(ends) if may_not_build else ({}, {})
        good, bad = PinsAndTools(ends.good.pins, old_tools), PinsAndTools(ends.bad.pins, new_tools)
        sides = Sides(ends.bad.probe, ends.commits, self.revisions, pythons, (good.all_pins, bad.all_pins))
        if may_not_build:
            probes = [
                (ends.good.name, pinned(sides.unpinned(()), good.all_pins)),
                (ends.bad.name, pinned(sides.unpinned(sides.moved), bad.all_pins)),
            ]
            at_good_end, at_bad_end = progress.session.scheduler.prepare(probes, "install")
            if at_good_end.kind == "pass" and at_bad_end.kind == "unbuildable":
                hunt_build_failure(progress, at_bad_end)
        yield sides
        point_out_tools(progress, good, bad)

    def _only_pins(self, ends: InstalledEnds) -> PinsAndToolsSpace:
        old_tools, new_tools = self._tools(ends)
        good, bad = PinsAndTools(ends.good.pins, old_tools), PinsAndTools(ends.bad.pins, new_tools)
        unbuilt = ends.bad.unbuilt.package if ends.bad.unbuilt else None
        if unbuilt is None or unbuilt not in ends.bad.listed:
            return PinsAndToolsSpace(ends.bad.probe, good, bad)
        # A stand-in took the place of a pin that does not build. That may be the very failure, so it is put back.
        as_listed = replace(bad, pins={**bad.pins, unbuilt: ends.bad.listed[unbuilt]})
        return PinsAndToolsSpace(ends.bad.probe, good, as_listed, runnable=bad.pins)

    def _tools(self, ends: InstalledEnds) -> tuple[Pins, Pins]:
        """Return each end's build tools: those of its day for a job that never reached a test, else those it lists."""
        session, probe = self.context.session, pinned(ends.bad.probe, ends.bad.pins)

        def tools_on(moment: str) -> Pins:
            dated = replace(probe, recipe=probe.recipe.with_packages(as_of=moment))
            return build_tools(session, dated, f"as of {moment}")

        if moments := moments_of_a_broken_build(self.files):
            return tools_on(moments[0]), tools_on(moments[1])
        moved = moves(ends.good.pins, ends.bad.pins)
        needed = build_tools(session, probe, f"of {ends.bad.name}") if moved else {}
        names = [name for name, pins in moved.items() if name in needed and all(map(is_release, pins))]
        return {name: ends.good.pins[name] for name in names}, {name: ends.bad.pins[name] for name in names}
