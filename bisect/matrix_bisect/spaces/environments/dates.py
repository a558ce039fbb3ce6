"""Searches whose ends are two dates: what the requirements, and their build tools, resolved to then."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta

from matrix_bisect.hunt.candidates import Candidates
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.hunt.strides import find_good_end, step_back
from matrix_bisect.model.pins import Pins, moves, pins_at
from matrix_bisect.model.probe import Judgement, Outcome, Probe
from matrix_bisect.model.reason import Reason
from matrix_bisect.spaces.context import SearchContext
from matrix_bisect.spaces.pins.build_tools import PinsAndTools, PinsAndToolsSpace, build_tools, with_tools
from matrix_bisect.spaces.pins.changes import pinned
from matrix_bisect.spaces.releases.listing import list_releases
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.units import format_moment, to_datetime

_FURTHEST_DAYS = 4096


@dataclass(frozen=True)
class RequirementsByDate:
    """The user's requirements at two moments."""

    context: SearchContext
    good: str | None  # None: step back until one is found
    bad: str
    subject = "the dates"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Resolve the requirements as of both moments, and search the pins and tools that differ."""
        good = self.good or self._find_good_moment(progress)
        if good is None:
            return
        old_tools, new_tools = self._tools_on(good), self._tools_on(self.bad)
        if not (old_tools and new_tools):  # then the end that builds has its tools for both
            old_tools = new_tools = old_tools or new_tools

        # Resolving can take a build, so it is done with tools that are known to work.
        working_tools = old_tools
        old = self._resolve(good, working_tools)
        if old.kind == "unbuildable":
            working_tools = {}
            old = self._resolve(good, working_tools)
        before = _pins_of(old, good)
        after, runnable = self._pins_at_bad_end(before, working_tools, new_tools)

        template = self.context.template
        if old_tools:  # for what a backend asks for only while it runs
            template = replace(template, recipe=template.recipe.with_packages(build_as_of=max(good, self.bad)))
        yield PinsAndToolsSpace(template, PinsAndTools(before, old_tools), PinsAndTools(after, new_tools), runnable)

    def _pins_at_bad_end(self, before: Pins, working_tools: Pins, new_tools: Pins) -> tuple[Pins, Pins | None]:
        """Return the bad end's pins. If one does not build, also return them with the good end's in its place."""
        new = self._resolve(self.bad, working_tools)
        if new.kind == "unbuildable" and new_tools != working_tools:  # a new release may need the new tools
            retried = self._resolve(self.bad, new_tools)
            if retried.kind == "pass":
                new = retried
        unbuilt = new.package if new.kind == "unbuildable" else None
        if unbuilt is None or unbuilt not in before:
            return _pins_of(new, self.bad), None
        runnable = _pins_of(self._resolve(self.bad, working_tools, f"{unbuilt}=={before[unbuilt]}"), self.bad)
        release = list_releases(self.context.session, unbuilt, self.context.template).at_date(self.bad)
        return {**runnable, unbuilt: release.version}, runnable

    def _as_of(self, moment: str) -> Probe:
        template = self.context.template
        return replace(template, recipe=template.recipe.with_packages(as_of=moment, preferred={}, locked=False))

    def _tools_on(self, moment: str) -> Pins:
        return build_tools(self.context.session, self._as_of(moment), _label(moment))

    def _resolve(self, moment: str, tools: Pins, *constraints: str) -> Outcome:
        probe = with_tools(self._as_of(moment), tools)
        recipe = probe.recipe.with_packages(constraints=(*probe.recipe.wanted.constraints, *constraints))
        (outcome,) = self.context.session.scheduler.prepare([(_label(moment), replace(probe, recipe=recipe))])
        if outcome.code is Reason.NO_UPLOAD_TIMES:
            raise UsageError(f"{outcome.notes[0]}; use two lock files and not dates")
        return outcome

    # Stepping back

    def _find_good_moment(self, progress: Progress) -> str | None:
        """Step back from the bad date to one at which the command passes, or at which it builds again."""
        at_bad_end, after = self._install(self.bad, self._tools_on(self.bad))
        if at_bad_end.kind == "unbuildable":
            if days := step_back(_FURTHEST_DAYS, self._judge_build):
                return self._days_before(days)
            at_bad_end, after = self._install(self.bad, {})
        _pins_of(at_bad_end, self.bad)  # it raises if there are none
        days = find_good_end(progress, _FURTHEST_DAYS, lambda days: self._pair(days, after), "date")
        return self._days_before(days) if days else None

    def _days_before(self, days: int) -> str:
        return format_moment(to_datetime(self.bad) - timedelta(days))

    def _install(self, moment: str, tools: Pins) -> tuple[Outcome, Pins]:
        """Return whether a moment's packages can be had with these tools, and the pins of both."""
        outcome = self._resolve(moment, tools)
        pins = PinsAndTools(pins_at(outcome.point), tools).all_pins
        if outcome.kind == "pass" and tools:
            probe = pinned(self.context.template, pins)
            (outcome,) = self.context.session.scheduler.prepare([(_label(moment), probe)], "install")
        return outcome, pins

    def _judge_build(self, days: int) -> Judgement:
        moment = self._days_before(days)
        outcome, _ = self._install(moment, self._tools_on(moment))
        if outcome.kind == "pass":
            return "good"
        return "bad" if outcome.kind == "unbuildable" else "untestable"

    def _pair(self, days: int, after: Pins) -> Candidates | Judgement:
        """Return an earlier day beside the bad end, or its judgement if that needs no run."""
        moment = self._days_before(days)
        outcome, pins = self._install(moment, self._tools_on(moment))
        if outcome.kind == "unbuildable":  # old tools may not run on this Python
            outcome, pins = self._install(moment, {})
        if outcome.kind != "pass":
            return "untestable"
        if not moves(pins, after):
            return "bad"
        probes = [pinned(self.context.template, pins), pinned(self.context.template, after)]
        return Candidates.in_line("pin", "", (moment[:10], self.bad[:10]), lambda node: probes[node])


def _label(moment: str) -> str:
    return f"as of {moment[:10]}"


def _pins_of(outcome: Outcome, moment: str) -> Pins:
    if outcome.kind != "pass":
        raise UsageError(f"the requirements cannot be resolved as of {moment[:10]}: {outcome.reason}")
    return pins_at(outcome.point)
