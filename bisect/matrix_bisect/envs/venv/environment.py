"""Builds one environment from a resolution, and proves that it holds what was asked for."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from matrix_bisect.model.events import Activity
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.requirements import name_of
from matrix_bisect.envs.resolving.resolution import Resolution, build_tools, uv_for
from matrix_bisect.inputs.packages.markers import applies
from matrix_bisect.model.probe import Package
from matrix_bisect.support.files import remove
from matrix_bisect.support.serial import digest, from_data, to_data
from matrix_bisect.support.units import count

from .collisions import Collision, find_collisions, install_order
from .installed import Distribution, distributions
from .installer import Installer

# Keeps our hooks importable where a wrapper script replaces PYTHONPATH. It does nothing outside a probe.
# It is one line, as that is all that Python runs from a .pth file.
_HOOK = (
    "import os, sys; _hooks = os.environ.get('BISECT_HOOKS'); "
    "_hooks and (sys.path.append(_hooks), __import__('_matrix_bisect_guard'))\n"
)


@dataclass(frozen=True)
class Member:
    """One installed package. Its paths are relative to site-packages."""

    version: str
    identity: str  # equal in two environments if the package has the same files in both
    package: Package
    modules: tuple[str, ...]
    code_folders: tuple[str, ...]
    libraries: tuple[str, ...]
    compiled: bool


@dataclass(frozen=True)
class Environment:
    """A virtual environment that we have built, and what is in it."""

    folder: str  # holds the environment itself, and our own files about it
    site: str  # site-packages, relative to the prefix
    members: dict[str, Member]
    notes: tuple[str, ...] = ()

    @property
    def prefix(self) -> Path:
        """The virtual environment itself."""
        return Path(self.folder, "env")

    @property
    def site_packages(self) -> Path:
        """The folder that its packages are installed into."""
        return self.prefix / self.site

    def save(self) -> None:
        """Write this description into its folder."""
        Path(self.folder, "about.json").write_text(json.dumps(to_data(self)))

    @classmethod
    def load(cls, folder: Path) -> Environment:
        """Read the description in a folder, which may have been moved since it was written."""
        data = json.loads((folder / "about.json").read_text())
        return from_data({**data, "folder": str(folder)}, cls)


def build_environment(resolution: Resolution, folder: Path, job: Job, *, copy: bool = False) -> Environment:
    """Build an environment inside `folder`. With `copy`, it shares no file with any other, and may be written to."""
    if resolution.pins:
        job.control.report(Activity("installing", count(len(resolution.pins), "package")))
    else:
        job.control.report(Activity("preparing"))
    installer = Installer(uv_for(resolution, job), folder / "env", copy=copy)
    contents = _install_afresh(resolution, installer)
    if altered := contents.altered_packages():
        # A test in another environment wrote into these, and through the hard links into uv's cache.
        installer.forget(altered)
        contents = _install_afresh(resolution, installer)

    members = {name: _member(distribution, resolution) for name, distribution in contents.installed.items()}
    notes = _settle_collisions(contents.collisions, members, resolution, installer)
    site = contents.site_packages
    (site / "_matrix_bisect.pth").write_text(_HOOK)
    if resolution.base:
        resolution.base.link(installer.prefix, site)

    environment = Environment(str(folder), str(site.relative_to(installer.prefix)), members, tuple(notes))
    environment.save()
    return environment


@dataclass(frozen=True)
class _Contents:
    """What an installation has put into site-packages."""

    site_packages: Path
    installed: dict[str, Distribution]
    collisions: list[Collision]

    def altered_packages(self) -> list[str]:
        """Return the packages whose files are not those of their wheel, other than through a collision."""
        overwritten: set[str] = set()
        for collision in self.collisions:
            overwritten.update(collision.paths)
        return [name for name, distribution in self.installed.items() if distribution.is_altered(skip=overwritten)]


def _install_afresh(resolution: Resolution, installer: Installer) -> _Contents:
    remove(installer.prefix)
    site_packages = installer.create_environment(resolution.python)
    installer.install(list(resolution.pins.values()))
    installed = distributions([site_packages])
    return _Contents(site_packages, installed, find_collisions(installed))


def _settle_collisions(
    collisions: list[Collision], members: Mapping[str, Member], resolution: Resolution, installer: Installer
) -> list[str]:
    """Make the same package win each collision every time, and return a note about each."""
    if not collisions:
        return []
    packages = {name: member.package for name, member in members.items()}
    subjects = resolution.wanted.subjects
    notes = []
    involved: set[str] = set()
    for collision in collisions:
        involved.update(collision.packages)
        order = install_order(collision.packages, packages, subjects)
        notes.append(
            f"{' and '.join(order)} overwrite each other in {count(len(collision.paths), 'file')}; "
            f"{order[-1]} was installed last, so its files win"
        )
    # uv links wheels in parallel and the winner is chance, so each but the first is put on top in turn.
    for name in install_order(involved, packages, subjects)[1:]:
        installer.reinstall(resolution.pins[name])
    return notes


def _member(distribution: Distribution, resolution: Resolution) -> Member:
    return Member(
        version=distribution.version,
        identity=_identity(distribution.name, resolution),
        package=distribution.describe(resolution.python.markers),
        modules=tuple(distribution.modules),
        code_folders=tuple(distribution.code_folders),
        libraries=tuple(distribution.libraries),
        compiled=distribution.is_compiled,
    )


def _identity(name: str, resolution: Resolution) -> str:
    """Return a digest of all that decides which files an installed package has."""
    python = resolution.python.base
    pin = resolution.pins.get(name)
    if not pin:
        return digest(python, name, None)
    if pin.is_built and (tools := build_tools(resolution.wanted, resolution.settings)):
        return digest(python, name, pin.identity, tools)
    return digest(python, name, pin.identity)


def prove(resolution: Resolution, installed: Mapping[str, str], only: Collection[str] | None = None) -> None:
    """Raise SetupFailed unless the installed versions are those resolved, and those asked for."""
    for line in _lines_that_must_hold(resolution, installed):
        requirement = Requirement(line)
        name = canonicalize_name(requirement.name)
        if only is not None and name not in only:
            continue
        if not applies(requirement, resolution.python.markers):
            continue
        version = installed.get(name)
        if not version:
            raise SetupFailed("unbuildable", f"{requirement} was asked for, but it is not installed")
        if requirement.specifier and not requirement.specifier.contains(Version(version), prereleases=True):
            raise SetupFailed("unbuildable", f"{requirement} was asked for, but {version} is installed")


def _lines_that_must_hold(resolution: Resolution, installed: Collection[str]) -> list[str]:
    wanted = resolution.wanted
    overridden = {name_of(line) for line in wanted.overrides}
    lines = [line for line in wanted.requirements if name_of(line) not in overridden]
    lines += [line for line in wanted.overrides if name_of(line) in installed]  # an override alone installs nothing
    lines += [f"{name}=={pin.version}" for name, pin in resolution.pins.items() if pin.version]
    # An override may not move the very version that is under test.
    lines += [line for line in wanted.requirements if name_of(line) in wanted.subjects]
    return lines
