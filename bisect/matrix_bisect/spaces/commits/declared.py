"""Sets up a search of the user's project as each commit declares it, and with the tests that the command names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cache
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement

from matrix_bisect.config.command_lines import parse_command
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.checkouts.named_tests import Versions, named_tests, names_tests
from matrix_bisect.envs.project.environment import local_folder
from matrix_bisect.envs.project.files import Project
from matrix_bisect.envs.project.folders import project_folder
from matrix_bisect.envs.project.implied import imported_modules
from matrix_bisect.envs.project.python import python_of_the_day
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.pins import moves, pins_at
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.project import CarriedTests, Declared, NamedTest
from matrix_bisect.model.recipe import Build, Source
from matrix_bisect.runners.obstacles import Stage, find_obstacle
from matrix_bisect.runtime.scheduler import usable
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.files import relative_to
from matrix_bisect.support.units import format_moment, now, to_datetime

from .history import Commits


def with_project(session: Session, template: Probe, *, has_own_pins: bool) -> Probe:
    """Return the template with the working tree as its project. `has_own_pins` is for ends that are locks or dates."""
    options, cwd = session.options, session.request.cwd
    repository = Repository.around(cwd)
    top = repository.path if repository else cwd
    is_installed = options.install != "none"
    if has_own_pins and not (is_installed and project_folder(cwd, top)):
        return template
    is_replaced = has_own_pins or options.requirement or options.base_env or not is_installed
    requirements, siblings = _siblings(template.recipe.wanted.requirements, top)
    declared = Declared(
        tests=bool(options.group or options.extra) or not (is_replaced or options.project_env == "none"),
        groups=tuple(options.group),
        extras=tuple(options.extra),
        use_lock=options.project_env == "auto" and not is_replaced,
        siblings=siblings,
    )
    build = Build(parse_command(options.build), isolation=True) if options.build and has_own_pins else None
    recipe = replace(template.recipe, project=Source(str(cwd), build=build, declared=declared))
    return replace(template, recipe=recipe.with_packages(requirements=requirements))


def _siblings(requirements: Sequence[str], top: Path) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Split off the requirements that are folders of the repository, and so mean that folder of each commit."""
    lines, folders = [], []
    for line in requirements:
        folder = local_folder(line)
        inside = folder and relative_to(folder, top)
        repository = folder and inside and Repository.around(folder)
        if inside and repository and repository.ask("ls-files", "--", folder or ""):
            folders.append(inside)
            requirement = Requirement(line)
            requirement.url = None
            lines += [str(requirement)] if requirement.extras else []
        else:
            lines.append(line)
    return tuple(lines), tuple(folders)


def _changed(commits: Commits, **fields: object) -> Commits:
    """Return the commits with some fields of the project's source replaced."""

    def probe(commit: str) -> Probe:
        original = commits.probe(commit)
        assert original.recipe.project
        source = replace(original.recipe.project, **fields)  # type: ignore[arg-type]
        return replace(original, recipe=replace(original.recipe, project=source))

    return replace(commits, probe=probe)


def _source(commits: Commits, commit: str) -> Source:
    source = commits.probe(commit).recipe.project
    assert source
    return source


def prepare_commits(progress: Progress, commits: Commits, good: str, bad: str, *, is_survey: bool = False) -> Commits:
    """
    Return the commits as they are searched: with the named tests, and with the dependencies held still.
    In a survey, `good` is only the furthest that a search for a good end may go.
    """
    session, versions = progress.session, Versions(commits.repository)
    is_fix = commits.repository.is_ancestor(bad, good)
    old, new = (bad, good) if is_fix else (good, bad)
    template = commits.probe(new)
    tests = named_tests(template.commands, template.folder, versions, (new, old))
    commits = _with_tests(session, commits, versions, tests, old, new)
    commits = _with_needs_of_tests(commits, versions, tests, new)
    if is_survey:
        return commits
    ends = _resolve_ends(progress, commits, good, bad)
    commits = _hold_dependencies(progress, commits, ends, new) if ends else commits
    commits = _with_newer_tests(progress, commits, versions, tests, old, new, is_fix)
    declared = _source(commits, new).declared
    has_nothing_to_date = ends and all(end.kind == "pass" and not end.point.installed for end in ends.values())
    return _with_dates(commits) if declared and declared.tests and not has_nothing_to_date else commits


def _with_tests(
    session: Session, commits: Commits, versions: Versions, tests: Sequence[NamedTest], old: str, new: str
) -> Commits:
    """Carry each named test to the commits that lack it. One that the user has edited is carried to all."""
    source = _source(commits, new)
    head = commits.repository.find("HEAD")
    carry, groups = list(source.carry), dict[tuple[str | None, bool], list[NamedTest]]()
    for test in tests:
        is_edited = versions.has(None, test) and versions.differs(test, None, head)
        if any(PurePosixPath(test.file).is_relative_to(path) for path in source.carry):
            donor, everywhere = None, True
        elif is_edited and test.names:
            donor, everywhere = head, True
            carry.append(test.file)
            session.note(f"{test} has uncommitted changes, so your version is run at every commit")
        elif versions.has(old, test) and versions.has(new, test):
            donor, everywhere = old, False  # a merged branch may have begun before it was written
        else:
            ends = [end for end in (old, head) if end and versions.has(end, test)]
            if versions.has(new, test):
                donor, everywhere = versions.first_with(test, old, new), False
            elif ends:
                donor, everywhere = ends[0], False
            else:
                continue
            session.note(
                f"{test} is taken from {donor[:10]} to the commits that lack it; "
                f"`--carry {test.file}` would run your version at every commit"
            )
        groups.setdefault((donor, everywhere), []).append(test)
    carried = tuple(CarriedTests(tuple(some), donor, everywhere) for (donor, everywhere), some in groups.items())
    return _changed(commits, tests=carried, carry=tuple(dict.fromkeys(carry)))


def _with_needs_of_tests(commits: Commits, versions: Versions, tests: Sequence[NamedTest], new: str) -> Commits:
    """Tell each commit what the named tests import, and install the project that they belong to."""
    source, top = _source(commits, new), commits.repository.path
    if not (source.declared and source.declared.tests and tests):
        return commits
    files = {test.file for test in tests}
    files |= {str(folder / "conftest.py") for test in tests for folder in PurePosixPath(test.file).parents}
    texts = [versions.read(None, file) or versions.read(new, file) or b"" for file in sorted(files)]
    imported = {module for text in texts for module in imported_modules(text)}
    nearby = {top, top / "src", *(top / folder for file in files for folder in PurePosixPath(file).parents)}
    own = {
        module
        for module in imported
        for folder in nearby
        if (folder / module).is_dir() or (folder / f"{module}.py").is_file()
    }
    modules = tuple(sorted(imported - own - {"pytest"}))
    declared, folder = replace(source.declared, modules=modules), source.folder
    here, theirs = project_folder(top / folder, top), project_folder((top / tests[0].file).parent, top)
    inside = theirs and theirs != here and theirs.relative_to(top).as_posix()
    if inside and not any(part.startswith("test") for part in PurePosixPath(inside).parts):
        # The test is that of another project in the repository. The one that we are in may be needed too.
        is_needed = here and Project(here, top).is_package and not Project(here, top).members
        siblings = (here.relative_to(top).as_posix(),) if here and is_needed else ()
        declared, folder = replace(declared, siblings=(*declared.siblings, *siblings)), inside
    return _changed(commits, declared=declared, folder=folder)


def _resolve_ends(progress: Progress, commits: Commits, good: str, bad: str) -> dict[str, Outcome]:
    """Resolve the good and the bad end as they declare themselves, unless that takes the user's own build."""
    source = _source(commits, bad)
    if not (source.declared and source.declared.tests) or source.build:
        return {}
    probes = [(end, _really_built(progress, commits.probe(end))) for end in (good, bad)]
    return dict(zip((good, bad), progress.session.scheduler.prepare(probes, ahead=[probes[1][1]]), strict=True))


def _really_built(progress: Progress, probe: Probe) -> Probe:
    return replace(probe, avoid=tuple(sorted({*progress.settings.avoided, "copied-sources"})))


def _hold_dependencies(progress: Progress, commits: Commits, ends: dict[str, Outcome], new: str) -> Commits:
    """Keep what no lock pins at the versions of the ends, as far as each commit allows. The bad end's win."""
    session, source = progress.session, _source(commits, new)
    assert source.declared
    good, bad = ends
    progress.describe_environment([ends[new], *ends.values()])
    pythons = {end: ".".join(outcome.point.python.split(".")[:2]) for end, outcome in ends.items()}
    declared = replace(
        source.declared,
        for_carried=ends[new].chosen.test_packages,
        python=(pythons[new] or None) if pythons[good] != pythons[bad] else None,
    )
    commits = _changed(commits, declared=declared)
    held = pins_at(ends[good].point) | pins_at(ends[bad].point)

    def probe(commit: str) -> Probe:
        original = commits.probe(commit)
        return replace(original, recipe=original.recipe.with_packages(preferred=held))

    if not held.items() >= pins_at(ends[good].point).items():
        (resolved,) = session.scheduler.prepare([(good, _really_built(progress, probe(good)))])
        if (
            moves(pins_at(resolved.point), pins_at(ends[good].point))
            and _run(progress, probe(good), good).kind != "pass"
        ):
            session.note("the good end fails with the bad end's dependencies, so each commit resolves its own")
            return commits
    return replace(commits, probe=probe)


def _with_newer_tests(
    progress: Progress,
    commits: Commits,
    versions: Versions,
    tests: Sequence[NamedTest],
    old: str,
    new: str,
    is_fix: bool,
) -> Commits:
    """Run the newer end's tests everywhere, if the older end has them in a form that does not ask the question."""
    source = _source(commits, new)
    own = [test for carried in source.tests if carried.commit == old for test in carried.tests if test in tests]
    changed = [
        test
        for test in own
        if versions.has(new, test) and versions.read(old, test.file) != versions.read(new, test.file)
    ]
    commands = commits.probe(new).commands
    picks_by_other_means = any("[" in word or word.startswith("-k") for command in commands for word in command)
    if not changed or not (is_fix or picks_by_other_means) or not names_tests(commands):
        return commits
    outcome = _run(progress, commits.probe(old), old)
    obstacle = find_obstacle(outcome)
    if not (is_fix and outcome.kind == "pass") and not (obstacle and obstacle.stage is Stage.FIND_TEST):
        return commits
    progress.session.note(
        f"{changed[0]} has changed since {old[:10]}, so its version at {new[:10]} is run at every commit"
    )
    others = [carried for carried in source.tests if carried.commit != old]
    return _changed(commits, tests=(*others, CarriedTests(tuple(own), new, everywhere=True)))


def _run(progress: Progress, probe: Probe, label: str) -> Outcome:
    """Run a probe before the search, which will count it as one of its own if it can."""
    session = progress.session
    (outcome,) = session.scheduler.run_all([(label, _really_built(progress, probe))], session.scheduler.step("ends"))
    progress.settings.spent["run"] += 1
    return usable(outcome)


def _with_dates(commits: Commits) -> Commits:
    """Let a commit that cannot run with today's dependencies be tried with those of its day, and that day's Python."""

    @cache
    def dated(commit: str) -> Probe | None:
        committed = to_datetime(commits.repository.run("log", "-1", "--no-patch", "--format=%cI", commit, "--"))
        moment = format_moment(committed + timedelta(days=1))
        if moment >= now():
            return None
        probe, source = commits.probe(commit), _source(commits, commit)
        assert source.declared
        declared = replace(source.declared, python=python_of_the_day(moment) or source.declared.python, is_rescue=True)
        recipe = replace(probe.recipe, project=replace(source, declared=declared))
        return replace(probe, recipe=recipe.with_packages(as_of=moment, preferred={}))

    return replace(commits, dated=dated)
