"""The commits of the user's own repository."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from matrix_bisect.config.command_lines import parse_command
from matrix_bisect.envs.checkouts.git import Repository, literal
from matrix_bisect.envs.checkouts.relocation import named_paths, paths_to_carry, relocate
from matrix_bisect.envs.project.folders import project_folder
from matrix_bisect.inputs.packages.places import project_name
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Build, Source
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import relative_to

from .compiling import wheels_of_commits
from .history import Commits


def repository_of(folder: Path) -> Repository:
    """Return the repository around a folder, or raise an error that names the other kinds of search."""
    if found := Repository.around(folder):
        return found
    raise UsageError(
        f"{folder} is not in a git repository. For releases, add --package NAME; for locks, name two files"
    )


def own_commits(
    session: Session, repository: Repository, template: Probe, install: str | None, carry: Sequence[str] = ()
) -> Commits:
    """Return the commits. `template` is written for the working tree, and each probe is the same in a checkout."""
    options, top, recipe = session.options, repository.path, template.recipe
    has_placeholder = "{" in template.folder
    start = Path(recipe.setup_folder or top) if has_placeholder else Path(template.folder)
    inside = relative_to(start, top)  # None if the command runs outside the repository
    here = relative_to(session.request.cwd, top) or "."
    cwd = start if inside else top

    build = _build(session, template, here)
    build_command = build.command if build else ()
    is_built_as_a_wheel = build is not None and not build_command
    steps = [*template.programs, *recipe.setup, *([build_command] if build else [])]
    project = project_folder(top / (inside or here), top)
    name = project_name(project) if project else None
    source = Source(
        str(top),
        folder=inside or here,
        install=(options.install or install or "auto") == "auto" or is_built_as_a_wheel,
        build=build,
        carry=paths_to_carry(repository, steps, cwd, [*options.carry, *carry], built=bool(build_command)),
        declared=recipe.project.declared if recipe.project else None,
        wheels=wheels_of_commits(session, name),
    )

    env = _search_path(top, session.request.cwd) | recipe.env
    recipe = replace(recipe, env=env, setup=relocate(recipe.setup, cwd, top)).with_packages(locked=False)
    if inside:
        template = template.with_programs(lambda command: relocate([command], cwd, top)[0])
        if not has_placeholder:
            template = replace(template, folder=inside)

    def probe(commit: str) -> Probe:
        return replace(template, recipe=replace(recipe, project=replace(source, commit=commit)))

    paths = [_pathspec(path, top, session.request.cwd) for path in options.path]
    return Commits(repository, name or top.name, probe, options.first_parent, paths)


def working_tree_notes(session: Session, commits: Commits, ends: Sequence[str]) -> Iterator[str]:
    """Yield a note for each file that the user sees in one form, and that will be used in another."""
    repository, probe = commits.repository, commits.probe(ends[0])
    carried_paths = probe.recipe.project.carry if probe.recipe.project else ()
    for text, path in dict.fromkeys(named_paths(probe.programs, repository.path / probe.folder)):
        inside = relative_to(path, repository.path)
        if not inside or not path.is_file() or any(Path(inside).is_relative_to(other) for other in carried_paths):
            continue
        if repository.ask("status", "--porcelain", "--untracked-files=no", "--", literal(inside)):
            yield f"{text} has uncommitted changes, and each commit runs its own; `--carry {text}` would use yours"
    for file in session.options.requirement:
        inside = relative_to(Path(file), repository.path)
        if inside and repository.ask("diff", "--name-only", *ends, "--", literal(inside)):
            yield f"{inside} differs between the ends, yet yours is used for all; see --good-lock and --bad-lock"


def _build(session: Session, template: Probe, here: str) -> Build | None:
    """Return how a commit is built: as the matrix says, with the command of --build if that is given."""
    project = template.recipe.project
    build = project.build if project else None
    if not session.options.build:
        return build
    command = parse_command(session.options.build)
    if build:
        return replace(build, command=command)
    return Build(command, folder=here, isolation=True)


def _search_path(top: Path, cwd: Path) -> dict[str, str]:
    """Return the part of an inherited PYTHONPATH that lies in the repository, and so is meant for each commit."""
    entries = []
    for entry in filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)):
        inside = relative_to(cwd / entry, top)
        if inside and "-packages" not in inside:
            entries.append(f"{{checkout}}/{inside}")
    return {"PYTHONPATH": os.pathsep.join(entries)} if entries else {}


def _pathspec(path: str, top: Path, cwd: Path) -> str:
    if path.startswith(":"):  # git's own syntax
        return path
    inside = relative_to(cwd / path, top)
    if inside is None:
        raise UsageError(f"--path {path} lies outside the repository")
    return inside
