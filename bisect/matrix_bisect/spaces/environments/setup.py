"""Sets up the environments that two files describe, as nearly as this machine can."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.project.folders import project_folder
from matrix_bisect.envs.venv.pythons import python_for
from matrix_bisect.inputs.packages.places import project_name
from matrix_bisect.inputs.packages.requirements import pins_of
from matrix_bisect.model.pins import Pins, same_pin
from matrix_bisect.model.probe import Probe
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.commits.history import Commits
from matrix_bisect.spaces.commits.named import with_named_tests
from matrix_bisect.spaces.commits.own import own_commits, repository_of
from matrix_bisect.spaces.context import SearchContext
from matrix_bisect.spaces.releases.listing import list_releases
from matrix_bisect.spaces.suspects import differences, some_of

from .files import EndFile, moments_of_a_broken_build
from .indexes import with_indexes
from .pythons import Pythons, projects_python
from .stand_ins import Side, make_whole


@dataclass(frozen=True)
class InstalledEnds:
    """Both ends, ready to be searched."""

    template: Probe
    good: Side
    bad: Side
    commits: Commits | None  # None where the working tree does for both ends


def set_up_ends(
    context: SearchContext,
    files: tuple[EndFile, EndFile],
    revisions: tuple[str, str] | None,
    pythons: Pythons,
    suspects: list[str],
    *,
    is_project_searched: bool,
) -> InstalledEnds:
    """Install both ends as nearly as can be done here, and add to `suspects` what differs from the files."""
    session = context.session
    template = with_indexes(session, context.template, files, suspects)
    if not pythons[0]:
        python = projects_python(session, template, files)
        pythons = (python, python)
    listed = [_listed_pins(session, template, file, python) for file, python in zip(files, pythons, strict=True)]

    project = _own_name(session, template)
    if project and not is_project_searched and _are_releases(context, project, listed, files):
        session.note(f"the ends list two releases of {project}, so those are installed and not your files")
        template = replace(template, recipe=replace(template.recipe, project=None))
    elif project:  # it comes from the user's files
        for pins, file in zip(listed, files, strict=True):
            pins.pop(project, None)
            file.listed.left_out.pop(project, None)
    template = _with_siblings(session, template, files)
    suspects += _left_out(session, files)

    commits, probes = None, [template, template]
    if revisions:
        install = context.matrix.install if context.matrix else None
        commits = own_commits(session, repository_of(session.request.cwd), template, install)
        commits = with_named_tests(session, commits, *revisions)
        probes = [commits.probe(revision) for revision in revisions]
    good, bad = (_side(session, files, at, probes[at], pythons[at], listed[at]) for at in (0, 1))
    suspects += make_whole(session, good, bad)
    # A log's silence about a package is no sign that it was absent.
    if files[0].hides_packages:
        good.pins = {**bad.pins, **good.pins}
    if files[1].hides_packages:
        bad.pins = {**good.pins, **bad.pins}

    overrides = [line for line in bad.overrides() if line in good.overrides()]
    bad.probe = _for_searching(bad.probe, template, overrides)
    return InstalledEnds(_for_searching(template, template, overrides), good, bad, commits)


def _side(
    session: Session, files: tuple[EndFile, EndFile], at: int, probe: Probe, python: str | None, listed: dict[str, str]
) -> Side:
    """Return one end, with the probe in which its pins are resolved."""
    if python:
        probe = replace(probe, recipe=probe.recipe.with_packages(python=python))
    if moments := moments_of_a_broken_build(files):  # what the green job built can be built with its tools
        probe = replace(probe, recipe=probe.recipe.with_packages(build_as_of=moments[0]))
    return Side(files[at].name, _filling_gaps(session, probe, files[at]), listed)


def _for_searching(probe: Probe, template: Probe, overrides: Sequence[str]) -> Probe:
    """Return a probe without what only served to resolve one end, and with the stand-ins that both ends have."""
    recipe, source = probe.recipe, probe.recipe.project
    if source and template.recipe.project:
        recipe = replace(recipe, project=replace(source, declared=template.recipe.project.declared))
    recipe = recipe.with_packages(overrides=(*recipe.wanted.overrides, *overrides), as_of=None, build_as_of=None)
    return replace(probe, recipe=recipe)


def _filling_gaps(session: Session, probe: Probe, file: EndFile) -> Probe:
    """Give a job that installed quietly, or from a cache, the environment that its commit declared on its day."""
    source = probe.recipe.project
    if not (file.run and source and source.declared) or file.run.shows_installation:
        return probe
    if file.hides_packages:
        session.note(f"{file.name} does not show every package, so the rest are as the project declared them that day")
    declared = replace(source.declared, tests=True, use_lock=session.options.project_env == "auto")
    recipe = replace(probe.recipe, project=replace(source, declared=declared))
    return replace(probe, recipe=recipe.with_packages(as_of=file.run.moment))


def _listed_pins(session: Session, template: Probe, file: EndFile, python: str | None) -> dict[str, str]:
    """Return the pins that a file lists for this Python."""
    wanted = template.recipe.wanted
    try:
        markers = python_for(replace(wanted, python=python or wanted.python)).markers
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
    folder = project_folder(cwd, repository.path if repository else cwd)
    return project_name(folder) if folder else None


def _are_releases(context: SearchContext, project: str, listed: Sequence[Pins], files: Sequence[EndFile]) -> bool:
    """Return whether the ends compare two published releases of the very project that the user is in."""
    old, new = (pins.get(project) for pins in listed)
    if not (old and new) or same_pin(old, new) or any(file.run for file in files):
        return False
    published = list_releases(context.session, project, context.template).listed
    return all(any(same_pin(pin, release.version) for release in published) for pin in (old, new))


def _with_siblings(session: Session, template: Probe, files: tuple[EndFile, EndFile]) -> Probe:
    """Install from this repository the packages that both ends had from a folder, and not their namesakes."""
    source, repository = template.recipe.project, Repository.around(session.request.cwd)
    from_folders = files[0].listed.left_out.keys() & files[1].listed.left_out.keys()
    if not (from_folders and repository and source and source.declared):
        return template
    project_files = repository.listing("ls-files", "-z", "--", "*/pyproject.toml", "*/setup.py")
    folders = {path.rpartition("/")[0] for path in project_files}
    siblings = list(source.declared.siblings)
    for folder in sorted(folders, key=len):  # a deeper namesake is likely to be test data
        name = project_name(repository.path / folder)
        if name in from_folders:
            from_folders.remove(name)
            siblings.append(folder)
            for file in files:
                del file.listed.left_out[name]
    declared = replace(source.declared, siblings=tuple(dict.fromkeys(siblings)))
    return replace(template, recipe=replace(template.recipe, project=replace(source, declared=declared)))


def _left_out(session: Session, files: tuple[EndFile, EndFile]) -> list[str]:
    """Say what the files list and no index has. Return what differs among that."""
    before, after = (file.listed.left_out for file in files)
    if names := sorted({*before, *after}):
        session.note(f"left out of the lists, as they are no releases on a package index: {some_of(names)}")
    return differences(before, after)
