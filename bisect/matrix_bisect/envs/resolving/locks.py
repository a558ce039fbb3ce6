"""A cell's lock: how it is made, and what a run does with it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.project.folders import project_folder
from matrix_bisect.envs.requirements import name_of
from matrix_bisect.envs.venv.pythons import Python, find_python
from matrix_bisect.inputs.packages.requirements import pins_of, read_requirements
from matrix_bisect.model.recipe import Packages, Recipe
from matrix_bisect.support.serial import digest
from matrix_bisect.support.text import read_text, read_toml

from .pip_tools import PipCompile
from .resolution import Resolution
from .resolver import Resolver

_HEADER_LINE = re.compile(r"^\s*# (target|inputs): (\S+)", re.MULTILINE)


@dataclass(frozen=True)
class Lock:
    """The versions that a cell is held to. Its file has pip's format, and a header of comments."""

    pins: dict[str, str]
    target: str | None  # the Python and platform that it was made for
    inputs: str | None  # a digest of what it was made from

    def contradicts(self, wanted: Packages) -> str | None:
        """Return a requirement that it does not meet, as after an edit by hand."""
        exempt = {name_of(line) for line in wanted.overrides}.union(wanted.floating)
        for line in wanted.requirements:
            requirement = Requirement(line)
            name = name_of(line)
            if requirement.marker or requirement.url or name in exempt:
                continue
            if name not in self.pins or not requirement.specifier.contains(self.pins[name], prereleases=True):
                return str(requirement)
        return None

    def text(self, cell: str) -> str:
        """Return the content of its file."""
        lines = [
            f"# Written by `bisect lock` for the cell {cell}",
            "# format: 1",
            f"# target: {self.target}",
            f"# inputs: {self.inputs}",
        ]
        lines += [f"{name}=={version}" for name, version in sorted(self.pins.items())]
        return "\n".join(lines) + "\n"


def read_lock(path: Path, markers: Mapping[str, str]) -> Lock | None:
    """Return the lock in a file, or None if there is no such file."""
    if not path.exists():
        return None
    return _read_existing_lock(path, markers)


def _read_existing_lock(path: Path, markers: Mapping[str, str]) -> Lock:
    header = dict(_HEADER_LINE.findall(read_text(path)))
    pins = pins_of(read_requirements(path).requirements, markers, path)
    return Lock(_without_urls(pins), header.get("target"), header.get("inputs"))


def _without_urls(pins: Mapping[str, str]) -> dict[str, str]:
    return {name: pin for name, pin in pins.items() if not pin.startswith("@")}


def lock_inputs(recipe: Recipe) -> str:
    """
    Return a digest of all that a recipe's lock is made from.

    Nothing in it depends on the machine, so a lock is fresh or stale everywhere alike.
    """
    wanted = recipe.wanted
    python = None
    if wanted.python and "/" not in wanted.python:  # a path only means something on one machine
        python = wanted.python
    lines = [sorted(wanted.requirements), sorted(wanted.overrides), sorted(_project_requirements(recipe))]
    ties = {package: index.name for package, index in wanted.ties.items()}
    inputs: list[object] = [python, lines, ties, wanted.pre, sorted(wanted.floating)]
    if wanted.lowest:  # only then, so that the locks of other cells stay fresh
        inputs.append(wanted.lowest)
    return digest(*inputs)


def _project_requirements(recipe: Recipe) -> list[str]:
    """Return what the project that the cell installs needs, as far as its pyproject.toml tells."""
    source = recipe.project
    if not source:
        return []
    folder = project_folder(Path(source.path), Path("/"), levels=3)
    if not folder or not (folder / "pyproject.toml").exists():
        return []

    project = read_toml(folder / "pyproject.toml").get("project", {})
    lines = list(project.get("dependencies", []))
    if source.build:
        for extra in source.build.extras:
            lines += project.get("optional-dependencies", {}).get(extra, [])
    # One extra may ask for another, as in "project[test]". The project itself is on no index.
    own_extra = re.compile(re.escape(project.get("name", "-")) + r"\s*\[")
    return [line for line in lines if not own_extra.match(line)]


def apply_lock(recipe: Recipe, path: Path, as_written: Recipe) -> tuple[Recipe, str | None]:
    """
    Return the recipe with its lock's versions, and a note if there is something to say.

    A lock binds where it was made for just this recipe, Python and platform. Elsewhere it only guides, and the note
    says why. `as_written` is the recipe as the matrix file has it, before the command's options changed it.
    """
    if not path.exists():
        return recipe, None
    wanted = recipe.wanted
    python = None  # another machine may have it, and an image is not pulled for this
    if not wanted.image:
        with contextlib.suppress(SetupFailed):
            python = find_python(wanted.python, wanted.base_env)
    lock = _read_existing_lock(path, python.markers if python else {})
    note = _why_it_only_guides(lock, path, python, as_written)
    is_binding = python is not None and not note and not wanted.floating
    return recipe.with_packages(preferred=lock.pins, locked=is_binding), note


def _why_it_only_guides(lock: Lock, path: Path, python: Python | None, as_written: Recipe) -> str | None:
    has_other_inputs = lock.inputs and lock.inputs != lock_inputs(as_written)
    if has_other_inputs or lock.contradicts(as_written.wanted):
        return f"{path.name} is stale, so it only guided the resolution; `bisect lock` renews it"
    if python and lock.target and lock.target != python.target:
        return f"the lock was made for {lock.target} and this is {python.target}, so it only guided the resolution"
    return None


def make_lock(
    recipe: Recipe, as_written: Recipe, keep: Mapping[str, str], resolver: Resolver, job: Job
) -> tuple[Lock, str]:
    """Return a new lock, and the name of the tool that resolved it. Versions in `keep` stay where they can."""
    requirements = (*recipe.wanted.requirements, *_project_requirements(recipe))
    wanted = replace(recipe.wanted, requirements=requirements, preferred=dict(keep), base_env=None, image=None)
    # uv goes first in any case: it explains a conflict better, and tells it from an index that is down.
    resolution = resolver.resolve(wanted, job)
    python = resolution.python
    pins = {name: pin.version for name, pin in resolution.pins.items() if pin.version and not pin.url}
    tool = "uv"

    needs_uv = wanted.overrides or wanted.ties or resolution.settings.only_uv_can_follow
    if pins and not needs_uv:
        compiled = _pip_compile(resolution, pins, job).run(resolver)
        if compiled:
            pins = _without_urls(compiled)
            tool = "pip-tools"
        else:
            tool = f"uv, as pip-tools cannot be had for {python.version}"

    pins = {name: version for name, version in pins.items() if name not in wanted.floating}
    return Lock(pins, python.target, lock_inputs(as_written)), tool


def _pip_compile(resolution: Resolution, versions: Mapping[str, str], job: Job) -> PipCompile:
    """Return a run of pip-compile for the same requirements, with what it cannot work out taken from uv's answer."""
    wanted = resolution.wanted
    oldest = [f"{name}=={versions[name]}" for name in wanted.lowest if name in versions]  # pip-tools has no "lowest"
    wanted = replace(wanted, requirements=(*wanted.requirements, *oldest))
    without_wheels = {name for name, pin in resolution.pins.items() if not pin.wheels}
    return PipCompile(wanted, resolution.python, set(wanted.subjects) - without_wheels, job)
