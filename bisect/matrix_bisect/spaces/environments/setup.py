"""Sets up the environments that two files describe, as nearly as this machine can."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.project.folders import project_folder
from matrix_bisect.envs.venv.pythons import find_python
from matrix_bisect.inputs.packages.places import project_name
from matrix_bisect.inputs.packages.requirements import pins_of
from matrix_bisect.model.pins import same_pin
from matrix_bisect.model.probe import Probe
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.commits.declared import prepare_commits
from matrix_bisect.spaces.commits.history import Commits
from matrix_bisect.spaces.commits.project import project_commits, repository_of
from matrix_bisect.spaces.context import SearchContext

from .files import EndFile, minor_version
from .indexes import with_indexes
from .stand_ins import Side, make_whole
from .suspects import describe_move, differences, some_of


@dataclass(frozen=True)
class Ends:
    """Both ends, ready to be searched."""

    template: Probe
    good: Side
    bad: Side
    commits: Commits | None
    revisions: tuple[str, str] | None


def prepare_ends(
    context: SearchContext,
    template: Probe,
    files: tuple[EndFile, EndFile],
    revisions: tuple[str, str] | None,
    pythons: tuple[str | None, str | None],
    suspects: list[str],
    *,
    is_project_searched: bool,
) -> Ends:
    """Install both ends as nearly as can be done here, and add to `suspects` what differs from the files."""
    session = context.session
    template = with_indexes(session, template, files, suspects)
    pythons = pythons if pythons[0] else (_projects_python(session, template, files),) * 2
    listed = [_listed_pins(session, template, file, python) for file, python in zip(files, pythons, strict=True)]
    project = _own_name(session, template)
    if project and not is_project_searched and _are_releases(context, project, listed, files):
        session.note(f"the ends list two releases of {project}, so those are installed and not your files")
        template, project = replace(template, recipe=replace(template.recipe, project=None)), None
    for pins, file in zip(listed, files, strict=True):
        pins.pop(project or "", None)
        file.listed.left_out.pop(project or "", None)
    template = _with_siblings(session, template, files)
    _report_left_out(session, files, suspects)

    commits = None
    if revisions:
        install = context.matrix.install if context.matrix else None
        commits = project_commits(session, repository_of(session.request.cwd), template, install)
        commits = prepare_commits(context.descent.progress, commits, *revisions, is_survey=True)
    sides = []
    for at, file in enumerate(files):
        probe = commits.probe(revisions[at]) if commits and revisions else template
        if pythons[at]:
            probe = replace(probe, recipe=probe.recipe.with_packages(python=pythons[at]))
        if moments := moments_of_a_broken_build(files):  # what the green job built can be built with its tools
            probe = replace(probe, recipe=probe.recipe.with_packages(build_as_of=moments[0]))
        sides.append(Side(file.name, _filling_gaps(session, probe, file), listed[at]))
    good, bad = sides
    suspects += make_whole(context.descent, good, bad)
    for side, other, file in ((good, bad, files[0]), (bad, good, files[1])):
        if file.run and not (
            file.run.shows_installation or file.is_date
        ):  # its silence about a package is no sign that it was absent
            side.pins = {**other.pins, **side.pins}

    def for_searching(probe: Probe) -> Probe:
        shared = [line for line in bad.overrides() if line in good.overrides()]
        source = probe.recipe.project
        if source and template.recipe.project:
            source = replace(source, declared=template.recipe.project.declared)
        recipe = replace(probe.recipe, project=source)
        overrides = (*recipe.wanted.overrides, *shared)
        return replace(probe, recipe=recipe.with_packages(overrides=overrides, as_of=None, build_as_of=None))

    bad.probe = for_searching(bad.probe)
    return Ends(for_searching(template), good, bad, commits, revisions)


def _filling_gaps(session: Session, probe: Probe, file: EndFile) -> Probe:
    """A job that installed quietly, or from a cache, gets the environment that its commit declared on its day."""
    source = probe.recipe.project
    if not (file.run and source and source.declared) or file.run.shows_installation:
        return probe
    if not file.is_date:
        session.note(f"{file.name} does not show every package, so the rest are as the project declared them that day")
    declared = replace(source.declared, tests=True, use_lock=session.options.project_env == "auto")
    recipe = replace(probe.recipe, project=replace(source, declared=declared))
    return replace(probe, recipe=recipe.with_packages(as_of=file.run.moment))


def _listed_pins(session: Session, template: Probe, file: EndFile, python: str | None) -> dict[str, str]:
    wanted = template.recipe.wanted
    try:
        markers = find_python(python or wanted.python, wanted.base_env).markers
    except SetupFailed:
        markers = {}
    if not file.listed.requirements and not file.run:
        session.note(f"{file.name} lists no package at all; if its export failed, the answer means nothing")
    for note in file.listed.notes:
        session.note(note)
    return pins_of(file.listed.requirements, markers, file.name)


def _own_name(session: Session, template: Probe) -> str | None:
    """Return the name of the project that is installed from the user's files, if one is."""
    if not template.recipe.project:
        return None
    cwd = session.request.cwd
    repository = Repository.around(cwd)
    folder: Path | None = project_folder(cwd, repository.path if repository else cwd)
    return project_name(folder) if folder else None


def _are_releases(
    context: SearchContext, project: str, listed: list[dict[str, str]], files: tuple[EndFile, ...]
) -> bool:
    """Return whether the ends compare two published releases of the very project that we are in."""
    old, new = (pins.get(project) for pins in listed)
    if not (old and new) or same_pin(old, new) or any(file.run for file in files):
        return False
    published = [release.version for release in context.descent.listing(project, context.template).listed]
    return all(any(same_pin(pin, version) for version in published) for pin in (old, new))


def _with_siblings(session: Session, template: Probe, files: tuple[EndFile, EndFile]) -> Probe:
    """Install from this repository the packages that both ends had from a folder, and not their namesakes."""
    source, repository = template.recipe.project, Repository.around(session.request.cwd)
    local = files[0].listed.left_out.keys() & files[1].listed.left_out.keys()
    if not (local and repository and source and source.declared):
        return template
    paths = repository.listing("ls-files", "-z", "--", "*/pyproject.toml", "*/setup.py")
    siblings = {}
    for folder in sorted({path.rpartition("/")[0] for path in paths}, key=len):
        name = project_name(repository.path / folder)
        if name in local and name not in siblings:
            siblings[name] = folder
            for file in files:
                del file.listed.left_out[name]
    declared = replace(source.declared, siblings=tuple(dict.fromkeys([*source.declared.siblings, *siblings.values()])))
    return replace(template, recipe=replace(template.recipe, project=replace(source, declared=declared)))


def _report_left_out(session: Session, files: tuple[EndFile, EndFile], suspects: list[str]) -> None:
    before, after = (file.listed.left_out for file in files)
    if names := sorted({*before, *after}):
        session.note(f"left out of the lists, as they are no releases on a package index: {some_of(names)}")
    suspects += differences(before, after)


def choose_pythons(
    context: SearchContext, files: tuple[EndFile, EndFile], suspects: list[str]
) -> tuple[str | None, str | None]:
    """Return the Python for each end: the one it names, as nearly as this machine has it. None is the default."""
    session, wanted = context.session, context.template.recipe.wanted
    old, new = (file.listed.python for file in files)
    old, new = old or new, new or old
    if not (old and new):
        return None, None

    def is_here(python: str | None) -> bool:
        try:
            find_python(python)
        except SetupFailed:
            return False
        return True

    choices = [(minor_version(old), minor_version(new))]
    if old != new and minor_version(old) == minor_version(new):
        choices.insert(0, (old, new))
    chosen: tuple[str | None, str | None] = (None, None)
    if not (wanted.python or wanted.base_env):
        usable = [pair for pair in choices if all(map(is_here, pair))]
        one = next(filter(is_here, choices[-1][::-1]), None)
        chosen = usable[0] if usable else (one, one)
        for python in dict.fromkeys(choices[-1]):
            if not is_here(python):
                session.note(
                    f"Python {python} is not here, so another is used; `uv python install {python}` installs it"
                )
    if old != new and chosen[0] == chosen[1]:
        suspects.append(describe_move("Python", old, new))
    return chosen


def _projects_python(session: Session, template: Probe, files: tuple[EndFile, EndFile]) -> str | None:
    """Return the Python that the project chooses, if a lock's versions depend on it."""
    wanted = template.recipe.wanted
    markers = [line.partition(";")[2] for file in files for line in file.listed.requirements]
    if wanted.python or wanted.base_env or not template.recipe.project or not any("python" in m for m in markers):
        return None
    probe = replace(template, recipe=template.recipe.with_packages(requirements=(), exact=True))
    (outcome,) = session.scheduler.prepare([("the project", probe)])
    return minor_version(outcome.point.python) or None


def moments_of_a_broken_build(files: tuple[EndFile, EndFile]) -> tuple[str, str] | None:
    """Return when the two jobs ran, if the red one names no failing test and so may have failed in a build."""
    green, red = files[0].run, files[1].run
    if green and red and green.moment and red.moment and not red.failed:
        return green.moment, red.moment
    return None
