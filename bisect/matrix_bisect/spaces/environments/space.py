"""Searches whose ends are two environments: locks, pastes, CI logs or dates."""

from __future__ import annotations

from dataclasses import replace

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.inputs.failures.ci_log import TestRun
from matrix_bisect.inputs.packages.listing import Requirements
from matrix_bisect.model.pins import moves
from matrix_bisect.model.probe import Probe
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.context import SearchContext
from matrix_bisect.spaces.ends import End, commit_on
from matrix_bisect.spaces.pins.build_tools import (
    Environment,
    build_tools,
    hunt_build_failure,
    point_out_tools,
    search_pins,
)
from matrix_bisect.spaces.pins.changes import pinned

from .dates import search_requirements_by_date
from .files import EndFile, read_end_files
from .logs import logged_commits, with_failing_tests
from .setup import Ends, choose_pythons, moments_of_a_broken_build, prepare_ends
from .sides import Sides, search_all_sides
from .suspects import name_suspects


def read_locks(context: SearchContext, good: str, bad: str) -> tuple[Probe, dict[str, str], dict[str, str]]:
    """Return a template with the locks' indexes, and each lock made whole with what it leaves out."""
    files = read_end_files(context.session, good, bad)
    ends = prepare_ends(context, context.template, files, None, (None, None), [], is_project_searched=True)
    return ends.template, ends.good.pins, ends.bad.pins


def search_locks(context: SearchContext, good: End | None, bad: End) -> None:
    """Find what matters of all that differs between two files: the commit, the Python or the pins."""
    assert good
    session = context.session
    files = read_end_files(session, good.text, bad.text)
    suspects: list[str] = []
    revisions = logged_commits(session, *files, suspects)
    template = with_failing_tests(session, context.template, *files, revisions[1] if revisions else None)
    _search(context, template, files, revisions, suspects)
    progress = context.descent.progress
    if template is not context.template and progress.status == "not-reproduced":
        progress.reasons.append("If the tests need options or other tests to fail, give the job's command after --.")


def search_dates(context: SearchContext, good: End | None, bad: End) -> None:
    """Search what the requirements, or else the project, resolved to on two dates."""
    if context.session.options.requirement or not good:
        search_requirements_by_date(context, good, bad)
        return
    repository = Repository.around(context.session.request.cwd)
    old, new = (repository and commit_on(repository, end.text) for end in (good, bad))
    files = (_job_on(good.text), _job_on(bad.text))
    _search(context, context.template, files, (old, new) if old and new else None, [])


def _job_on(moment: str) -> EndFile:
    return EndFile(f"as of {moment[:10]}", Requirements(), TestRun(moment=moment), is_date=True)


def _search(
    context: SearchContext,
    template: Probe,
    files: tuple[EndFile, EndFile],
    revisions: tuple[str, str] | None,
    suspects: list[str],
) -> None:
    pythons = choose_pythons(context, files, suspects)
    ends = prepare_ends(context, template, files, revisions, pythons, suspects, is_project_searched=bool(revisions))

    has_moved = bool(revisions and revisions[0] != revisions[1])
    if has_moved or pythons[0] != pythons[1]:
        _search_several_sides(context, ends, files, pythons)
    else:
        _search_only_pins(context, ends, files, suspects)
    name_suspects(context.descent.progress, suspects)


def _search_several_sides(
    context: SearchContext, ends: Ends, files: tuple[EndFile, EndFile], pythons: tuple[str | None, str | None]
) -> None:
    may_not_build = bool(files[1].run and not files[1].run.failed)
    old_tools, new_tools = _tools(context.session, ends, files) if may_not_build else ({}, {})
    good, bad = Environment(ends.good.pins, old_tools), Environment(ends.bad.pins, new_tools)
    sides = Sides(ends.bad.probe, ends.commits, ends.revisions, pythons, (good.all_pins, bad.all_pins))
    if may_not_build:
        probes = [
            (ends.good.name, pinned(sides.unpinned(()), good.all_pins)),
            (ends.bad.name, pinned(sides.unpinned(sides.moved), bad.all_pins)),
        ]
        at_good_end, at_bad_end = context.session.scheduler.prepare(probes, "install")
        if at_good_end.kind == "pass" and at_bad_end.kind == "unbuildable":
            hunt_build_failure(context.descent, at_bad_end)
    search_all_sides(context.descent, sides)
    point_out_tools(context.descent, good, bad)


def _search_only_pins(context: SearchContext, ends: Ends, files: tuple[EndFile, EndFile], suspects: list[str]) -> None:
    good, bad, runnable = ends.good, ends.bad, None
    old_tools, new_tools = _tools(context.session, ends, files)
    after = bad.pins
    if bad.unbuilt and bad.unbuilt.package in bad.listed:
        runnable, after = bad.pins, {**bad.pins, bad.unbuilt.package: bad.listed[bad.unbuilt.package]}
    before, now = Environment(good.pins, old_tools), Environment(after, new_tools)
    if moves(before.all_pins, now.all_pins) or not suspects:
        search_pins(context.descent, bad.probe, before, now, runnable)


def _tools(session: Session, ends: Ends, files: tuple[EndFile, EndFile]) -> tuple[dict[str, str], dict[str, str]]:
    """Return each end's build tools: those of its day for a job that never reached a test, else those it lists."""
    probe = pinned(ends.bad.probe, ends.bad.pins)
    if moments := moments_of_a_broken_build(files):
        old, new = (
            build_tools(session, replace(probe, recipe=probe.recipe.with_packages(as_of=moment)), f"as of {moment}")
            for moment in moments
        )
        return old, new
    moved = moves(ends.good.pins, ends.bad.pins)
    needed = build_tools(session, probe, f"of {ends.bad.name}") if moved else {}
    names = [name for name, pins in moved.items() if name in needed and all(pin and pin[0] != "@" for pin in pins)]
    return {name: ends.good.pins[name] for name in names}, {name: ends.bad.pins[name] for name in names}
