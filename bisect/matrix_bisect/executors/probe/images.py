"""What is special about a probe that runs in an image: what the image sees, and whether anything is laid over it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.checkouts.relocation import named_paths
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.images.container import Container
from matrix_bisect.envs.images.contents import python_program, system_packages, variables_of
from matrix_bisect.envs.images.pulling import open_image, pin
from matrix_bisect.envs.indexes.locations import Location
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.venv.base import Base, read_base
from matrix_bisect.envs.venv.homes import users_downloads
from matrix_bisect.envs.venv.pythons import python_of_container
from matrix_bisect.model.image import Contents
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Recipe

from .folders import has_placeholder, sources_of

# A command that names a path in these folders, or directly under the root, means the image's.
_THE_IMAGES_OWN = re.compile(r"/(bin|boot|dev|etc|lib\w*|opt|proc|run|sbin|sys|usr|var)/.*|/[^/]*")


def enter_image(probe: Probe, job: Job) -> tuple[Probe, Container | None]:
    """Pull the probe's image, if it has one. Return the probe with that pinned, and with all that it must see."""
    wanted = probe.recipe.wanted
    if not wanted.image:
        return probe, None
    mounts = dict.fromkeys([*wanted.image.mounts, *map(str, _paths_needed(probe))])
    image = replace(pin(wanted.image, job), mounts=tuple(path for path in mounts if os.path.exists(path)))
    container = open_image(image, job)
    _check_that_python_shows(container)
    return replace(probe, recipe=probe.recipe.with_packages(image=image)), container


def runs_as_it_is(recipe: Recipe, container: Container) -> bool:
    """Return whether nothing is laid over an image, so that it needs no environment of ours, nor a Python."""
    wanted = recipe.wanted
    sources = sources_of(recipe)
    if wanted.requirements or wanted.python or wanted.base_env:
        return False
    if any(source.build or source.package for source in sources):
        return False
    # With `exact` it is compared with probes that do have a layer. A setup may install something.
    return not (python_program(container) and (wanted.exact or sources or recipe.setup))


def base_of(container: Container) -> Base | None:
    """Return an image's Python with its packages, if it has one."""
    if not python_program(container):
        return None
    return read_base(python_of_container(container))


def contents_of(container: Container) -> Contents:
    """Return all that an image holds."""
    base = base_of(container)
    packages = {name: base.as_in_an_image(name) for name in base.versions} if base else {}
    return Contents(variables_of(container), system_packages(container), packages)


def _paths_needed(probe: Probe) -> Iterator[Path]:
    """Yield the user's folder, the files that the probe names outside it, and the models that were downloaded."""
    recipe, wanted = probe.recipe, probe.recipe.wanted
    folders = [probe.folder, recipe.setup_folder or "", *(source.path for source in sources_of(recipe))]
    for folder in dict.fromkeys(folders):
        if os.path.isabs(folder) and not has_placeholder(folder) and folder != "/":
            repository = Repository.around(Path(folder))
            is_all_of_home = repository is not None and Path.home().is_relative_to(repository.path)
            yield repository.path if repository and not is_all_of_home else Path(folder)

    values = ("", *(part for value in recipe.env.values() for part in value.split(os.pathsep)))
    start = Path(probe.folder) if os.path.isabs(probe.folder) else Path(os.devnull)
    for _, path in named_paths([*probe.programs, *recipe.setup, values], start):
        if not _THE_IMAGES_OWN.fullmatch(str(path)) and not _is_in_an_environment(path):
            with_its_neighbours = path.is_file() and not _THE_IMAGES_OWN.fullmatch(str(path.parent))
            yield path.parent if with_its_neighbours else path

    for line in (*wanted.requirements, *wanted.overrides):
        url = Requirement(line).url
        if url and (local := Location(url.removeprefix("git+")).local):
            yield Path(str(local).partition("@")[0]) if url.startswith("git+") else local
    yield from users_downloads()


def _is_in_an_environment(path: Path) -> bool:
    """Return whether a path is a Python's bin folder, or a program in it. This machine's would hide the image's."""
    return any((folder / "python").exists() for folder in (path, path.parent) if folder.name == "bin")


def _check_that_python_shows(container: Container) -> None:
    """Raise SetupFailed if a mount hides the image's Python, as another would then be tested in its name."""
    program = python_program(container)
    for mount in container.mounts:
        if program and Path(program).is_relative_to(mount.path):
            raise SetupFailed("unavailable", f"{mount.path} would hide the image's {program}; work in another folder")
