"""Searches whose ends are two dates: what the requirements, and their build tools, resolved to then."""

from __future__ import annotations

from dataclasses import replace
from datetime import timedelta

from matrix_bisect.hunt.candidates import Candidates
from matrix_bisect.hunt.strides import step_back
from matrix_bisect.model.pins import Pins, moves, pins_at
from matrix_bisect.model.probe import Judgement, Outcome, Probe
from matrix_bisect.model.reason import Reason
from matrix_bisect.search.graph import Graph
from matrix_bisect.spaces.context import SearchContext
from matrix_bisect.spaces.ends import End
from matrix_bisect.spaces.pins.build_tools import Environment, build_tools, search_pins, with_tools
from matrix_bisect.spaces.pins.changes import pinned
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.units import format_moment, to_datetime

_FURTHEST_DAYS = 4096


def search_requirements_by_date(context: SearchContext, good: End | None, bad: End) -> None:
    """Search between two dates. With no good one, step back until one is found."""
    moment = good.text if good else _first_good_moment(context, bad.text)
    if moment is None:
        return
    old_tools, new_tools = _tools_on(context, moment), _tools_on(context, bad.text)
    if not (old_tools and new_tools):  # then the end that builds has its tools for both
        old_tools = new_tools = old_tools or new_tools
    # Resolving can take a build, so it is done with tools that are known to work.
    tools = old_tools
    old = _resolve(context, moment, tools)
    if old.kind == "unbuildable":
        tools = {}
        old = _resolve(context, moment, tools)
    before = _pins(old, moment)

    new, runnable = _resolve(context, bad.text, tools), None
    if new.kind == "unbuildable" and new_tools != tools:  # a new release may need the new tools
        retried = _resolve(context, bad.text, new_tools)
        new = retried if retried.kind == "pass" else new
    if new.kind == "unbuildable" and new.package and new.package in before:
        runnable = _pins(_resolve(context, bad.text, tools, f"{new.package}=={before[new.package]}"), bad.text)
        release = context.descent.listing(new.package, context.template).find(End("date", bad.text))
        after = {**runnable, new.package: release.version}
    else:
        after = _pins(new, bad.text)

    template = context.template
    if old_tools:  # for what a backend asks for only while it runs
        template = replace(template, recipe=template.recipe.with_packages(build_as_of=max(moment, bad.text)))
    search_pins(context.descent, template, Environment(before, old_tools), Environment(after, new_tools), runnable)


def _as_of(context: SearchContext, moment: str) -> Probe:
    recipe = context.template.recipe.with_packages(as_of=moment, preferred={}, locked=False)
    return replace(context.template, recipe=recipe)


def _tools_on(context: SearchContext, moment: str) -> dict[str, str]:
    return build_tools(context.session, _as_of(context, moment), f"as of {moment[:10]}")


def _resolve(context: SearchContext, moment: str, tools: Pins, *constraints: str) -> Outcome:
    probe = with_tools(_as_of(context, moment), tools)
    recipe = probe.recipe.with_packages(constraints=(*probe.recipe.wanted.constraints, *constraints))
    (outcome,) = context.session.scheduler.prepare([(f"as of {moment[:10]}", replace(probe, recipe=recipe))])
    if outcome.code is Reason.NO_UPLOAD_TIMES:
        raise UsageError(f"{outcome.notes[0]}; use two lock files and not dates")
    return outcome


def _pins(outcome: Outcome, moment: str) -> dict[str, str]:
    if outcome.kind != "pass":
        raise UsageError(f"the requirements cannot be resolved as of {moment[:10]}: {outcome.reason}")
    return pins_at(outcome.point)


def _first_good_moment(context: SearchContext, bad: str) -> str | None:
    """Step back from the bad date to one at which the command passes, or at which it builds again."""
    session, template = context.session, context.template

    def days_before(days: int) -> str:
        return format_moment(to_datetime(bad) - timedelta(days))

    def installed_on(moment: str, *, with_own_tools: bool = True) -> tuple[Outcome, dict[str, str]]:
        tools = _tools_on(context, moment) if with_own_tools else {}
        outcome = _resolve(context, moment, tools)
        pins = Environment(pins_at(outcome.point), tools).all_pins
        if outcome.kind == "pass" and tools:
            (outcome,) = session.scheduler.prepare([(f"as of {moment[:10]}", pinned(template, pins))], "install")
        return outcome, pins

    def builds(days: int) -> Judgement:
        verdicts: dict[str, Judgement] = {"pass": "good", "unbuildable": "bad"}
        return verdicts.get(installed_on(days_before(days))[0].kind, "untestable")

    def pair(days: int) -> Candidates | Judgement:
        outcome, pins = installed_on(days_before(days))
        if outcome.kind == "unbuildable":  # old tools may not run on this Python
            outcome, pins = installed_on(days_before(days), with_own_tools=False)
        if outcome.kind != "pass":
            return "untestable"
        if not moves(pins, after):
            return "bad"
        ends = (pinned(template, pins), pinned(template, after))
        return Candidates("pin", "", (days_before(days)[:10], bad[:10]), ends.__getitem__, Graph.line(2))

    at_bad_end, after = installed_on(bad)
    if at_bad_end.kind == "unbuildable" and (days := step_back(_FURTHEST_DAYS, builds)):
        return days_before(days)
    if at_bad_end.kind == "unbuildable":
        at_bad_end, after = installed_on(bad, with_own_tools=False)
    _pins(at_bad_end, bad)
    days = context.descent.first_good(_FURTHEST_DAYS, pair, "date")
    return days_before(days) if days else None
