"""The user's own repository as a space of commits."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from matrix_bisect.config.command_lines import parse_command
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.checkouts.relocation import named_paths, paths_to_carry, relocate
from matrix_bisect.envs.project.folders import project_folder
from matrix_bisect.inputs.packages.places import project_name
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Build, Source
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import relative_to

from .history import Commits


def repository_of(folder: Path) -> Repository:
    if found := Repository.around(folder):
        return found
    raise UsageError(
        f"{folder} is not in a git repository. For releases, add --package NAME; for locks, name two files"
    )


def project_commits(
    session: Session, repository: Repository, template: Probe, install: str | None, carry: Sequence[str] = ()
) -> Commits:
    """`template` is written for the working tree. Each probe is the same, in that commit's checkout."""
    options, top, recipe = session.options, repository.path, template.recipe
    start = Path(recipe.setup_folder or top) if "{" in template.folder else Path(template.folder)
    inside = relative_to(start, top)
    here = relative_to(session.request.cwd, top) or "."
    build = recipe.project.build if recipe.project else None
    if options.build:
        command = parse_command(options.build)
        build = replace(build, command=command) if build else Build(command, folder=here, isolation=True)
    cwd = start if inside else top
    steps = [*template.commands, *recipe.setup, *([build.command] if build else [])]
    source = Source(
        str(top),
        folder=inside or here,
        install=(options.install or install or "auto") == "auto" or bool(build and not build.command),
        build=build,
        carry=paths_to_carry(repository, steps, cwd, [*options.carry, *carry], built=bool(build and build.command)),
        declared=recipe.project.declared if recipe.project else None,
    )
    env = {**_search_path(os.environ.get("PYTHONPATH", ""), top, session.request.cwd), **recipe.env}
    recipe = replace(recipe, env=env, setup=relocate(recipe.setup, cwd, top)).with_packages(locked=False)
    template = replace(
        template,
        commands=relocate(template.commands, cwd, top) if inside else template.commands,
        folder=template.folder if "{" in template.folder or not inside else inside,
    )
    project = project_folder(top / source.folder, top)
    return Commits(
        repository,
        (project and project_name(project)) or top.name,
        lambda commit: replace(template, recipe=replace(recipe, project=replace(source, commit=commit))),
        options.first_parent,
        [path if path.startswith(":") else _pathspec(path, top, session.request.cwd) for path in options.path],
    )


def working_tree_notes(session: Session, commits: Commits, ends: Sequence[str]) -> Iterator[str]:
    """Where the files that the user sees are not those that will run."""
    repository, probe = commits.repository, commits.probe(ends[0])
    carried_ = probe.recipe.project.carry if probe.recipe.project else ()
    for text, path in dict.fromkeys(named_paths(probe.commands, repository.path / probe.folder)):
        inside = relative_to(path, repository.path)
        if not inside or not path.is_file() or any(Path(inside).is_relative_to(other) for other in carried_):
            continue
        if repository.ask("status", "--porcelain", "--untracked-files=no", "--", f":(literal){inside}"):
            yield f"{text} has uncommitted changes, and each commit runs its own; `--carry {text}` would use yours"
    for file in session.options.requirement:
        inside = relative_to(Path(file), repository.path)
        if inside and repository.ask("diff", "--name-only", *ends, "--", f":(literal){inside}"):
            yield f"{inside} differs between the ends, yet yours is used for all; see --good-lock and --bad-lock"


def _search_path(inherited: str, top: Path, cwd: Path) -> dict[str, str]:
    """Of an inherited PYTHONPATH, what lies in the repository is meant for each commit. The rest is dropped."""
    inside = [relative_to(cwd / entry, top) for entry in inherited.split(os.pathsep) if entry]
    entries = [f"{{checkout}}/{entry}" for entry in inside if entry and "-packages" not in entry]
    return {"PYTHONPATH": os.pathsep.join(entries)} if entries else {}


def _pathspec(path: str, top: Path, cwd: Path) -> str:
    if (inside := relative_to(cwd / path, top)) is None:
        raise UsageError(f"--path {path} lies outside the repository")
    return inside
