"""Build tools as pins, and the search for what broke a build."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from matrix_bisect.hunt.checks import run_once
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.judges.build import BuildJudge
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.pins import Pins, moves
from matrix_bisect.model.probe import FAILURES, Outcome, Probe
from matrix_bisect.model.reason import Reason
from matrix_bisect.runtime.session import Session

from .changes import as_build_pins, package_of, pinned
from .space import PinSpace


def build_tools(session: Session, probe: Probe, label: str) -> dict[str, str]:
    """Return the tools that a probe's builds need, as of its date. There are none where all comes as wheels."""
    (outcome,) = session.scheduler.prepare([(f"build tools {label}", probe)], "build-tools")
    if outcome.kind != "pass" or outcome.notes:
        return {}
    return dict(outcome.point.installed)


def with_tools(probe: Probe, tools: Pins) -> Probe:
    """Return the probe with these versions of the build tools."""
    return replace(probe, recipe=probe.recipe.with_packages(build_pins=dict(tools)))


@dataclass(frozen=True)
class PinsAndTools:
    """The pins of one end, and the tools that build those which are no wheels."""

    pins: Pins
    tools: Pins

    @property
    def all_pins(self) -> dict[str, str]:
        """Both kinds in one set, as a search takes them."""
        return {**self.pins, **as_build_pins(self.tools)}


@dataclass(frozen=True)
class PinsAndToolsSpace:
    """The pins and the build tools that differ between two ends."""

    template: Probe
    good: PinsAndTools
    bad: PinsAndTools
    runnable: Pins | None = None  # the bad end's pins, with stand-ins for those that do not build
    subject = "the pins and build tools"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Search them. If the bad end does not build, that is hunted, unless the command fails without it too."""
        space = self._with_tools_that_work(progress.session)
        if space.runnable is not None or moves(space.good.all_pins, space.bad.all_pins):
            space = space._with_bad_end_checked(progress)
        yield PinSpace(space.template, space.good.all_pins, space.bad.all_pins)
        point_out_tools(progress, space.good, space.bad)

    def _with_tools_that_work(self, session: Session) -> PinsAndToolsSpace:
        if not self.good.tools or self._good_end_installs(session):
            return self
        session.note("the good end does not build here with its own build tools, so today's are used for both ends")
        template = replace(self.template, recipe=self.template.recipe.with_packages(build_as_of=None))
        return replace(self, template=template, good=replace(self.good, tools={}), bad=replace(self.bad, tools={}))

    def _with_bad_end_checked(self, progress: Progress) -> PinsAndToolsSpace:
        """Install the bad end. If it does not build, decide which failure is hunted."""
        session, bad = progress.session, self.bad
        outcome = self._install(session, bad, "the bad end")
        if bad.tools and outcome.code is Reason.TOOLS_REFUSED:
            # No installer would have built with tools that the build itself rules out.
            bad = PinsAndTools(bad.pins, self.good.tools)
            outcome = self._install(session, bad, "the bad end")
        if outcome.kind != "unbuildable" or not self._good_end_installs(session):
            return replace(self, bad=bad)

        as_far_as_it_builds = PinsAndTools(bad.pins if self.runnable is None else self.runnable, self.good.tools)
        if moves(self.good.pins, as_far_as_it_builds.pins) and self._command_fails(progress, as_far_as_it_builds):
            session.note(f"the bad end does not build, and the command fails without that too: {outcome.reason}")
            return replace(self, bad=as_far_as_it_builds)
        hunt_build_failure(progress, outcome)
        return replace(self, bad=bad)

    def _install(self, session: Session, end: PinsAndTools, label: str) -> Outcome:
        (outcome,) = session.scheduler.prepare([(label, pinned(self.template, end.all_pins))], "install")
        return outcome

    def _good_end_installs(self, session: Session) -> bool:
        return self._install(session, self.good, "the good end").kind == "pass"

    def _command_fails(self, progress: Progress, end: PinsAndTools) -> bool:
        probe = pinned(self.template, end.all_pins)
        outcome = run_once(progress.session, progress.settings, probe, "the bad end, as far as it builds")
        if outcome.ran and progress.settings.judge.takes_measurements:
            return True  # one run cannot tell whether a number is worse, so a search for one goes ahead
        return outcome.kind in FAILURES


def hunt_build_failure(progress: Progress, failure: Outcome) -> None:
    """From now on, take a point as bad if it fails to build in this way, and as good if it builds."""
    progress.judge_by(BuildJudge(failure))
    progress.explain(f"The failure is that the bad end does not build: {failure.reason}.")


def point_out_tools(progress: Progress, good: PinsAndTools, bad: PinsAndTools) -> None:
    """Say how to hold back each culprit that is a build tool, as an ordinary constraint does not reach a build."""
    tools, installed = moves(good.tools, bad.tools), moves(good.pins, bad.pins)
    for culprit in progress.culprits:
        name = package_of(culprit.name)
        if culprit.kind == "pin" and name in tools and culprit.name not in installed:
            progress.explain(f"{name} is a build tool here: hold it back with --build-constraint in pip or uv.")
            if not progress.settings.checks_latest:
                progress.leave_for_last(None)
