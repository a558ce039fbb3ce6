"""A cell's lock: how it is made, and what a run does with it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix_bisect.envs.checkouts.slots import project_folder
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.settings import load_settings
from matrix_bisect.envs.uv import Job, scratch
from matrix_bisect.envs.venv.cache import use_environment
from matrix_bisect.envs.venv.pythons import Python, find_python
from matrix_bisect.inputs.packages.requirements import pins_of, read_requirements
from matrix_bisect.model.recipe import Packages, Recipe
from matrix_bisect.support import process
from matrix_bisect.support.serial import digest
from matrix_bisect.support.text import read_text, read_toml, shorten

from .resolver import Resolver


@dataclass(frozen=True)
class Lock:
    pins: dict[str, str]
    target: str | None  # the Python and platform that it was made for
    inputs: str | None  # a digest of what it was made from

    def contradicts(self, wanted: Packages) -> str | None:
        """A requirement that it does not meet, as after an edit by hand."""
        overridden = {canonicalize_name(Requirement(line).name) for line in wanted.overrides}
        for requirement in map(Requirement, wanted.requirements):
            name = canonicalize_name(requirement.name)
            exempt = requirement.marker or requirement.url or name in overridden or name in wanted.floating
            if not exempt and not (name in self.pins and requirement.specifier.contains(self.pins[name], True)):
                return str(requirement)
        return None

    def text(self, cell: str) -> str:
        header = [
            f"Written by `bisect lock` for the cell {cell}",
            "format: 1",
            f"target: {self.target}",
            f"inputs: {self.inputs}",
        ]
        return "".join([*(f"# {line}\n" for line in header), *(f"{n}=={v}\n" for n, v in sorted(self.pins.items()))])


def read_lock(path: Path, markers: Mapping[str, str]) -> Lock | None:
    if not path.exists():
        return None
    header = dict(re.findall(r"(?m)^\s*# (target|inputs): (\S+)", read_text(path)))
    pins = pins_of(read_requirements(path).requirements, markers, path)
    return Lock({name: pin for name, pin in pins.items() if pin[0] != "@"}, header.get("target"), header.get("inputs"))


def project_requirements(recipe: Recipe) -> list[str]:
    """What the project that the cell installs says it needs, as far as pyproject.toml tells."""
    folder = recipe.project and project_folder(Path(recipe.project.path), Path("/"), levels=3)
    if not recipe.project or not folder or not (folder / "pyproject.toml").exists():
        return []
    project = read_toml(folder / "pyproject.toml").get("project", {})
    extras = recipe.project.build.extras if recipe.project.build else ()
    optional = [line for extra in extras for line in project.get("optional-dependencies", {}).get(extra, [])]
    itself = re.compile(rf"{re.escape(project.get('name', '-'))}\s*\[")
    return [line for line in (*project.get("dependencies", []), *optional) if not itself.match(line)]


def lock_inputs(recipe: Recipe) -> str:
    """Nothing in it depends on the machine, so a lock is fresh or stale everywhere alike."""
    wanted = recipe.wanted
    python = wanted.python if wanted.python and "/" not in wanted.python else None
    ties = {package: index.name for package, index in wanted.ties.items()}
    lines = [sorted(lines) for lines in (wanted.requirements, wanted.overrides, project_requirements(recipe))]
    inputs: list[object] = [python, lines, ties, wanted.pre, sorted(wanted.floating)]
    if wanted.lowest:  # only then, so that the locks of other cells stay fresh
        inputs.append(wanted.lowest)
    return digest(*inputs)


def apply_lock(recipe: Recipe, path: Path, as_written: Recipe) -> tuple[Recipe, str | None]:
    """It binds where it was made for just this; otherwise it guides, and the note says why."""
    wanted = recipe.wanted
    if not path.exists():
        return recipe, None
    try:
        python = find_python(wanted.python, wanted.base_env)
    except SetupFailed:
        python = None  # another machine may have it
    lock = read_lock(path, python.markers if python else {})
    assert lock
    note = None
    if (lock.inputs and lock.inputs != lock_inputs(as_written)) or lock.contradicts(as_written.wanted):
        note = f"{path.name} is stale, so it only guided the resolution; `bisect lock` renews it"
    elif python and lock.target and lock.target != python.target:
        note = f"the lock was made for {lock.target} and this is {python.target}, so it only guided the resolution"
    return recipe.with_packages(preferred=lock.pins, locked=bool(python and not note and not wanted.floating)), note


def make_lock(
    recipe: Recipe, as_written: Recipe, keep: Mapping[str, str], resolver: Resolver, job: Job
) -> tuple[Lock, str]:
    """With the name of the tool that resolved it. Versions in `keep` stay where they can."""
    wanted = replace(recipe.wanted, preferred=dict(keep), base_env=None)
    wanted = replace(wanted, requirements=(*wanted.requirements, *project_requirements(recipe)))
    python = find_python(wanted.python)
    # uv goes first in any case: it explains a conflict better, and tells it from an index that is down.
    resolution = resolver.resolve(wanted, job)
    pins, tool = ({name: pin.version for name, pin in resolution.pins.items() if pin.version and not pin.url}, "uv")
    if pins and not wanted.overrides and not wanted.ties and not resolution.settings.only_uv_can_follow:
        sources = {name for name, pin in resolution.pins.items() if "wheels" not in pin.entry}
        oldest = [f"{name}=={pins[name]}" for name in wanted.lowest if name in pins]  # pip-tools has no "lowest"
        wanted = replace(wanted, requirements=(*wanted.requirements, *oldest))
        compiled = _pip_compile(wanted, python, set(wanted.subjects) - sources, resolver, job)
        pins, tool = (
            (compiled, "pip-tools") if compiled else (pins, f"uv, as pip-tools cannot be had for {python.version}")
        )
    pins = {name: version for name, version in pins.items() if name not in wanted.floating and version[0] != "@"}
    return Lock(pins, python.target, lock_inputs(as_written)), tool


def _pip_compile(
    wanted: Packages, python: Python, wheels_only: set[str], resolver: Resolver, job: Job
) -> dict[str, str] | None:
    """pip-tools resolves for the interpreter that runs it, so another Python needs a copy of its own."""
    if python.base == find_python(None).base:
        return _run_pip_compile(sys.executable, wanted, python, wheels_only, job)
    try:
        tools = resolver.resolve(Packages(wanted.python, ("pip-tools",), indexes=wanted.indexes), job)
    except SetupFailed as failure:
        if failure.kind == "conflict":
            return None
        raise
    with use_environment(tools, job) as lease:
        return _run_pip_compile(str(lease.environment.prefix / "bin/python"), wanted, python, wheels_only, job)


def _run_pip_compile(
    executable: str, wanted: Packages, python: Python, wheels_only: set[str], job: Job
) -> dict[str, str]:
    settings = load_settings(wanted.indexes)
    indexes = [
        place.local.as_uri() if place.local else place.url for place in settings.locations[::-1] if not place.flat
    ]
    variables = {
        **{name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
        "PIP_FIND_LINKS": " ".join(p.local.as_uri() if p.local else p.url for p in settings.locations if p.flat),
        "PIP_ONLY_BINARY": ",".join(sorted(wheels_only)),
        "PIP_NO_INPUT": "1",
        **(
            {"PIP_INDEX_URL": indexes[0], "PIP_EXTRA_INDEX_URL": " ".join(indexes[1:])}
            if indexes
            else {"PIP_NO_INDEX": "1"}
        ),
    }
    job.control.report("locking")
    with scratch() as folder:
        (folder / "cell.in").write_text("\n".join(wanted.requirements))
        (folder / "cell.txt").write_text("".join(f"{name}=={version}\n" for name, version in wanted.preferred.items()))
        command = [
            executable,
            "-m",
            "piptools",
            "compile",
            "cell.in",
            "--output-file=cell.txt",
            "--quiet",
            "--no-config",
        ]
        command += ["--no-header", "--no-annotate", "--no-emit-options", "--strip-extras", "--allow-unsafe"]
        ended = process.run(
            [*command, *(["--pre"] if wanted.pre else [])],
            cwd=folder,
            env=variables,
            log=job.log,
            cap=3600,
            control=job.control,
        )
        if ended.returncode != 0:
            raise SetupFailed("conflict", f"pip-compile failed: {shorten(ended.stderr[-400:], 400)}")
        return pins_of(read_requirements(folder / "cell.txt").requirements, python.markers, "pip-compile")
