"""Build tools as pins, and the search for what broke a build."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from matrix_bisect.hunt.judges.failure import FailureJudge, Judged
from matrix_bisect.model.pins import Pins, moves
from matrix_bisect.model.probe import FAILURES, Outcome, Probe
from matrix_bisect.model.reason import Reason
from matrix_bisect.runtime.scheduler import usable
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.descent import Descent

from .changes import as_build_pins, package_of, pinned


@dataclass
class BuildJudge(FailureJudge):
    """Takes one build failure as bad. Tools that do not fit together fail in another way, which proves nothing."""

    failure: Outcome | None = None

    def judge(self, outcome: Outcome) -> Judged:
        """Return good for any point that was built."""
        assert self.failure
        if outcome.ran:
            return "good", ""
        if outcome.kind == "unbuildable" and _gist(outcome) == _gist(self.failure):
            return "bad", outcome.reason
        return "untestable", f"{outcome.kind}: {outcome.reason}"


def _gist(failure: Outcome) -> tuple[str | None, str]:
    """Return what did not build, and the type of its exception. The message changes with the other tools."""
    exceptions = re.findall(r"\b[A-Z]\w*(?:Error|Exception|Warning)\b", failure.reason)
    last_words = re.sub(r"\S*[/\d]\S*", "", failure.reason.rpartition(": ")[2])
    return failure.package, exceptions[-1] if exceptions else last_words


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
class Environment:
    """The pins of one end, and the tools that build those which are no wheels."""

    pins: Pins
    tools: Pins

    @property
    def all_pins(self) -> dict[str, str]:
        """Both kinds in one set, as a search takes them."""
        return {**self.pins, **as_build_pins(self.tools)}


def search_pins(
    descent: Descent, template: Probe, good: Environment, bad: Environment, runnable: Pins | None = None
) -> None:
    """
    Search the pins and build tools that differ. `runnable` are the bad end's pins with stand-ins for those that do
    not build. If the bad end does not build, that is hunted, unless the command fails without it too.
    """
    session = descent.session
    if good.tools and _install(session, template, good, "the good end").kind != "pass":
        session.note("the good end does not build here with its own build tools, so today's are used for both ends")
        template = replace(template, recipe=template.recipe.with_packages(build_as_of=None))
        good, bad = Environment(good.pins, {}), Environment(bad.pins, {})
    can_break = runnable is not None or moves(good.all_pins, bad.all_pins)
    failure = _install(session, template, bad, "the bad end") if can_break else None
    if failure and bad.tools and failure.code is Reason.TOOLS_REFUSED:
        # No installer would have built with tools that the build itself rules out.
        bad = Environment(bad.pins, good.tools)
        failure = _install(session, template, bad, "the bad end")
    if failure and failure.kind == "unbuildable" and _install(session, template, good, "the good end").kind == "pass":
        built = Environment(bad.pins if runnable is None else runnable, good.tools)
        if moves(good.pins, built.pins) and _command_fails(descent, template, built):
            session.note(f"the bad end does not build, and the command fails without that too: {failure.reason}")
            bad = built
        else:
            hunt_build_failure(descent, failure)
    descent.pins(template, good.all_pins, bad.all_pins)
    point_out_tools(descent, good, bad)


def hunt_build_failure(descent: Descent, failure: Outcome) -> None:
    """From now on, take a point as bad if it fails to build in this way, and as good if it builds."""
    progress = descent.progress
    progress.settings.judge = BuildJudge(broken=True, failure=failure)
    progress.settings.metric = None
    progress.reasons.append(f"The failure is that the bad end does not build: {failure.reason}.")


def _install(session: Session, template: Probe, end: Environment, label: str) -> Outcome:
    return session.scheduler.prepare([(label, pinned(template, end.all_pins))], "install")[0]


def _command_fails(descent: Descent, template: Probe, end: Environment) -> bool:
    session, settings = descent.session, descent.progress.settings
    probe = pinned(template, end.all_pins)
    (outcome,) = session.scheduler.run_all(
        [("the bad end, as far as it builds", probe)], session.scheduler.step("ends")
    )
    settings.spent["run"] += 1
    # One run cannot tell whether a number is worse, so a search for one goes ahead.
    return usable(outcome).kind in FAILURES or (outcome.ran and settings.metric is not None)


def point_out_tools(descent: Descent, good: Environment, bad: Environment) -> None:
    """An ordinary constraint does not reach a build, so say what does."""
    tools, installed = moves(good.tools, bad.tools), moves(good.pins, bad.pins)
    for culprit in descent.progress.culprits:
        name = package_of(culprit.name)
        if culprit.kind == "pin" and name in tools and culprit.name not in installed:
            descent.progress.reasons.append(
                f"{name} is a build tool here: hold it back with --build-constraint in pip or uv."
            )
            if not descent.session.options.check_latest:
                descent.blamed = None
