"""The resolver's answer, and the uv that installs or builds it."""

from __future__ import annotations

from dataclasses import dataclass

from matrix_bisect.envs.indexes.locations import Location
from matrix_bisect.envs.indexes.settings import InstallerSettings
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.requirements import name_of
from matrix_bisect.envs.uv import BuildTools, Uv
from matrix_bisect.envs.venv.base import Base
from matrix_bisect.envs.venv.pythons import Python
from matrix_bisect.model.recipe import Packages
from matrix_bisect.support.serial import digest

from .places import tied_places
from .pylock import Pin


@dataclass(frozen=True)
class Resolution:
    """The exact files that meet what is wanted, and all else that is needed to install them."""

    python: Python
    pins: dict[str, Pin]  # without the packages that the base environment provides
    base: Base | None
    wanted: Packages
    settings: InstallerSettings
    first: tuple[Location, ...]  # the places of tied packages, which are searched before all others
    notes: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """A name that is equal for two resolutions which install the same."""
        identities = {name: pin.identity for name, pin in self.pins.items()}
        base_key = self.base.key if self.base else None
        inputs: list[object] = [self.python.base, self.python.version, identities, base_key]
        if tools := build_tools(self.wanted, self.settings):
            inputs.append(tools)
        return digest(*inputs)

    @property
    def versions(self) -> dict[str, str]:
        """The version of each package, with those of the base environment, in the order of their names."""
        versions = dict(self.base.versions) if self.base else {}
        for name, pin in self.pins.items():
            if pin.version:
                versions[name] = pin.version
        return dict(sorted(versions.items()))


def build_tools(wanted: Packages, settings: InstallerSettings | None = None) -> BuildTools:
    """Return the tools that `build_pins` and `build_as_of` ask for. A pin wins over the date and the configuration."""
    pinned = tuple(sorted(wanted.build_pins))
    constraints = [f"{name}=={wanted.build_pins[name]}" for name in pinned]
    configured = settings.build_constraints if settings else ()
    for line in configured:
        is_option = line.startswith("-")
        if is_option or name_of(line) not in pinned:
            constraints.append(line)
    return BuildTools(tuple(constraints), as_of=wanted.build_as_of, undated=pinned)


def uv_for(resolution: Resolution, job: Job) -> Uv:
    """Return uv with this resolution's indexes and build tools, for `uv pip install` and `uv build`."""
    return Uv(
        resolution.settings,
        job,
        first=resolution.first,
        build_tools=build_tools(resolution.wanted, resolution.settings),
        ties=tied_places(resolution.wanted),
        container=resolution.python.container,
    )
