"""Sets up the user's project as each of its commits declares it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement

from matrix_bisect.config.command_lines import parse_command
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.project.environment import local_folder
from matrix_bisect.envs.project.folders import project_folder
from matrix_bisect.envs.project.python import python_of_the_day
from matrix_bisect.hunt.checks import run_once
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.pins import moves, pins_at
from matrix_bisect.model.probe import IMITATIONS, Outcome, Probe
from matrix_bisect.model.project import Declared
from matrix_bisect.model.recipe import Build, Source
from matrix_bisect.spaces.context import SearchContext
from matrix_bisect.support.files import relative_to
from matrix_bisect.support.units import format_moment, now, to_datetime

from .history import Commits
from .named import NamedTests


def with_project(context: SearchContext, *, has_own_pins: bool) -> SearchContext:
    """
    Return the context with the working tree as its project, unless a matrix says what to install.

    `has_own_pins` is for ends that say themselves which packages there are, as locks and dates do.
    """
    options, cwd = context.session.options, context.session.request.cwd
    repository = Repository.around(cwd)
    top = repository.path if repository else cwd
    is_installed = options.install != "none"
    if context.matrix or (has_own_pins and not (is_installed and project_folder(cwd, top))):
        return context

    recipe = context.template.recipe
    requirements, siblings = _split_off_folders(recipe.wanted.requirements, top)
    has_a_base = options.base_env or recipe.image
    packages_come_from_elsewhere = bool(has_own_pins or options.requirement or has_a_base or not is_installed)
    wants_test_packages = options.project_env != "none" and not packages_come_from_elsewhere
    declared = Declared(
        tests=wants_test_packages or bool(options.group or options.extra),
        groups=tuple(options.group),
        extras=tuple(options.extra),
        use_lock=options.project_env == "auto" and not packages_come_from_elsewhere,
        siblings=siblings,
    )
    build = None
    if options.build and has_own_pins:
        build = Build(parse_command(options.build), isolation=True)
    recipe = replace(recipe, project=Source(str(cwd), build=build, declared=declared))
    return replace(context, template=replace(context.template, recipe=recipe.with_packages(requirements=requirements)))


def as_declared(progress: Progress, commits: Commits, good: str, bad: str) -> Commits:
    """Return the commits as they are searched: with the named tests, and with the dependencies held still."""
    old, new = commits.oldest_first(good, bad)
    tests = NamedTests(progress.session, commits, good, bad)
    commits = tests.give_to(commits)
    source = commits.project_at(new)
    declares_packages = source.declared is not None and source.declared.tests
    has_dependencies = declares_packages

    may_build = not source.build and not progress.settings.by_hand  # resolving an end builds it
    if declares_packages and may_build:
        probes = [(end, _really_built(progress, commits.probe(end))) for end in (good, bad)]
        at_good_end, at_bad_end = progress.session.scheduler.prepare(probes, ahead=[probes[1][1]])
        resolved = {good: at_good_end, bad: at_bad_end}
        progress.describe_environment([resolved[new], resolved[old]])
        commits = _with_choices_of_newer_end(commits, new, resolved[new], resolved[old])
        commits = _with_dependencies_held(progress, commits, good, at_good_end, at_bad_end)
        has_dependencies = any(end.kind != "pass" or end.point.installed for end in resolved.values())

    older_end = commits.probe(old)
    commits = tests.renew(commits, lambda: _run(progress, older_end, old))
    return _with_dates(commits) if has_dependencies else commits


def _split_off_folders(requirements: Sequence[str], top: Path) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Split off the requirements that are folders of the repository, and so mean that folder of each commit."""
    lines, folders = [], []
    for line in requirements:
        folder = _tracked_folder(line, top)
        if folder is None:
            lines.append(line)
            continue
        folders.append(folder)
        requirement = Requirement(line)
        if requirement.extras:
            requirement.url = None
            lines.append(str(requirement))
    return tuple(lines), tuple(folders)


def _tracked_folder(requirement: str, top: Path) -> str | None:
    """Return the folder of the repository that a requirement points to, if git tracks files in it."""
    folder = local_folder(requirement)
    inside = relative_to(folder, top) if folder else None
    if not folder or not inside:
        return None
    repository = Repository.around(folder)
    return inside if repository and repository.ask("ls-files", "--", folder) else None


def _really_built(progress: Progress, probe: Probe) -> Probe:
    return replace(probe, avoid=tuple(sorted({*progress.settings.avoided, *IMITATIONS})))


def _run(progress: Progress, probe: Probe, label: str) -> Outcome:
    return run_once(progress.session, progress.settings, _really_built(progress, probe), label)


def _with_choices_of_newer_end(commits: Commits, new: str, at_new_end: Outcome, at_old_end: Outcome) -> Commits:
    """Give carried tests the packages that they have at the newer end. Its Python is used wherever it can be."""
    declared = commits.project_at(new).declared
    assert declared
    old_python, new_python = (".".join(end.point.python.split(".")[:2]) for end in (at_old_end, at_new_end))
    python = new_python if new_python and new_python != old_python else None
    return commits.with_project(declared=replace(declared, for_carried=at_new_end.chosen.test_packages, python=python))


def _with_dependencies_held(
    progress: Progress, commits: Commits, good: str, at_good_end: Outcome, at_bad_end: Outcome
) -> Commits:
    """Keep what no lock pins at the versions of the ends, as far as each commit allows. The bad end's win."""
    good_pins = pins_at(at_good_end.point)
    held = good_pins | pins_at(at_bad_end.point)

    def probe(commit: str) -> Probe:
        original = commits.probe(commit)
        return replace(original, recipe=original.recipe.with_packages(preferred=held))

    if any(held[name] != pin for name, pin in good_pins.items()):
        (resolved,) = progress.session.scheduler.prepare([(good, _really_built(progress, probe(good)))])
        if moves(pins_at(resolved.point), good_pins) and _run(progress, probe(good), good).kind != "pass":
            progress.session.note("the good end fails with the bad end's dependencies, so each commit resolves its own")
            return commits
    return replace(commits, probe=probe)


def _with_dates(commits: Commits) -> Commits:
    """Let a commit that cannot run with today's dependencies be tried with those of its day, and that day's Python."""

    @cache
    def dated(commit: str) -> Probe | None:
        committed = to_datetime(commits.repository.run("log", "-1", "--no-patch", "--format=%cI", commit, "--"))
        moment = format_moment(committed + timedelta(days=1))
        if moment >= now():
            return None
        probe, source = commits.probe(commit), commits.project_at(commit)
        assert source.declared
        declared = replace(source.declared, python=python_of_the_day(moment) or source.declared.python, is_rescue=True)
        recipe = replace(probe.recipe, project=replace(source, declared=declared))
        return replace(probe, recipe=recipe.with_packages(as_of=moment, preferred={}))

    return replace(commits, dated=dated)
