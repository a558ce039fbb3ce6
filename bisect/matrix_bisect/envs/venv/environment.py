"""Builds one environment from a resolution, and proves that it holds what was asked for."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from matrix_bisect.inputs.packages.requirements import applies
from matrix_bisect.model.probe import Package
from matrix_bisect.support.files import remove
from matrix_bisect.support.serial import digest, from_data, to_data
from matrix_bisect.support.units import count

from matrix_bisect.envs.errors import SetupFailed
from .installed import Distribution, collisions, distributions, install_order
from .installer import install
from matrix_bisect.envs.resolving.resolver import Resolution, build_tools, uv_for
from matrix_bisect.envs.uv import BuildTools, Job

# Keeps our hooks importable where a wrapper script replaces PYTHONPATH. It does nothing outside a probe.
_HOOK = (
    "import os, sys; _hooks = os.environ.get('BISECT_HOOKS'); "
    "_hooks and (sys.path.append(_hooks), __import__('_matrix_bisect_guard'))\n"
)


@dataclass(frozen=True)
class Member:
    """One installed package."""

    version: str
    identity: str
    package: Package
    modules: tuple[str, ...]
    code_folders: tuple[str, ...]
    libraries: tuple[str, ...]
    compiled: bool


@dataclass(frozen=True)
class Environment:
    folder: str
    site: str
    members: dict[str, Member]
    notes: tuple[str, ...] = field(default=())

    @property
    def prefix(self) -> Path:
        return Path(self.folder, "env")

    @property
    def site_packages(self) -> Path:
        return self.prefix / self.site

    @classmethod
    def load(cls, folder: Path) -> Environment:
        return from_data({**json.loads((folder / "about.json").read_text()), "folder": str(folder)}, cls)


def build_environment(resolution: Resolution, folder: Path, job: Job, *, copy: bool = False) -> Environment:
    """With `copy`, it shares no file with any other, and may be written to."""
    job.control.report(f"installing {count(len(resolution.pins), 'package')}" if resolution.pins else "preparing")
    uv, prefix = uv_for(resolution, job), folder / "env"
    shared_uv = replace(uv, build_tools=BuildTools())
    copying = ["--link-mode=copy"] if copy else []
    for last_try in (False, True):
        remove(prefix)
        shared_uv.run("venv", "--quiet", "--no-project", "--python", resolution.python.base, prefix)
        site = next(prefix.glob("lib/*/site-packages"))
        install(list(resolution.pins.values()), prefix, uv, *copying)
        installed = distributions([site])
        clashes = collisions(installed)
        shared = {path for paths in clashes.values() for path in paths}
        altered = [name for name, distribution in installed.items() if distribution.altered(shared)]
        if not altered or last_try:
            break
        shared_uv.run("cache", "clean", "--quiet", *altered)
        if uv.build_tools:
            uv.run("cache", "clean", "--quiet", *altered)
    members = {name: _member(found, name, resolution) for name, found in installed.items()}
    packages = {name: member.package for name, member in members.items()}
    notes = []
    for names, paths in clashes.items():
        order = install_order(names, packages, resolution.wanted.subjects)
        notes.append(
            f"{' and '.join(order)} overwrite each other in {count(len(paths), 'file')}; "
            f"{order[-1]} was installed last, so its files win"
        )
    # uv links wheels in parallel and the winner is chance, so each is put on top in turn.
    for name in install_order({n for names in clashes for n in names}, packages, resolution.wanted.subjects)[1:]:
        install([resolution.pins[name]], prefix, uv, *copying, f"--reinstall-package={name}")
    (site / "_matrix_bisect.pth").write_text(_HOOK)
    if resolution.base:
        resolution.base.link(prefix, site)
    environment = Environment(str(folder), str(site.relative_to(prefix)), members, tuple(notes))
    (folder / "about.json").write_text(json.dumps(to_data(environment)))
    return environment


def _member(distribution: Distribution, name: str, resolution: Resolution) -> Member:
    pin, files = resolution.pins.get(name), distribution.files
    inputs: list[object] = [resolution.python.base, name, pin and pin.identity]
    if pin and pin.is_built and (tools := build_tools(resolution.wanted, resolution.settings)):
        inputs.append(tools)
    return Member(
        version=distribution.version,
        identity=digest(*inputs),
        package=distribution.describe(resolution.python.markers),
        modules=tuple(distribution.modules),
        code_folders=tuple(sorted({path.rpartition("/")[0] for path in files if path.endswith(".py")})),
        libraries=tuple(distribution.libraries),
        compiled=any(path.endswith((".so", ".dylib", ".pyd")) for path in files),
    )


def prove(resolution: Resolution, installed: Mapping[str, str], only: Collection[str] | None = None) -> None:
    """Stop unless the installed versions are those resolved, and those asked for."""
    wanted = resolution.wanted
    overridden = {canonicalize_name(Requirement(text).name) for text in wanted.overrides}
    asked = [r for r in map(Requirement, wanted.requirements) if canonicalize_name(r.name) not in overridden]
    asked += [r for r in map(Requirement, wanted.overrides) if canonicalize_name(r.name) in installed]
    asked += [Requirement(f"{name}=={pin.version}") for name, pin in resolution.pins.items() if pin.version]
    # An override may not move the very version that is under test.
    asked += [r for r in map(Requirement, wanted.requirements) if canonicalize_name(r.name) in wanted.subjects]
    for requirement in (r for r in asked if only is None or canonicalize_name(r.name) in only):
        version = installed.get(canonicalize_name(requirement.name))
        if applies(requirement, resolution.python.markers) and not (
            version and (not requirement.specifier or requirement.specifier.contains(Version(version), True))
        ):
            have = f"{version} is" if version else "it is not"
            raise SetupFailed("unbuildable", f"{requirement} was asked for, but {have} installed")
