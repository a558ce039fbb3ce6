"""
Takes packages out of one image, to lay them over another.

A nightly image is full of versions that no index has. And where an index has the version, it may be another build.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix_bisect.envs.images.runtimes.protocol import INSIDE
from matrix_bisect.envs.indexes.locations import Location
from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.pins import same_pin
from matrix_bisect.model.recipe import Packages

from .base import Base, read_base
from .pythons import python_in


@dataclass(frozen=True)
class Borrowed:
    """Packages of the donor, as wheels."""

    versions: dict[str, str] = field(default_factory=dict)
    places: list[Location] = field(default_factory=list)


def borrow(wanted: Packages, base: Base | None, job: Job) -> Borrowed:
    """Return a wheel of each package that is wanted at the very version that the donor has, and the base has not."""
    if not wanted.donor or not base:
        return Borrowed()
    donor = read_base(python_in(wanted.donor, job))
    is_same_python = donor.python.target == base.python.target
    borrowed = Borrowed()
    for name, version in _versions_asked_for(wanted).items():
        if not same_pin(version, donor.versions.get(name)) or same_pin(version, base.versions.get(name)):
            continue
        package = donor.as_in_an_image(name)
        if package.files and (is_same_python or not package.is_compiled):
            borrowed.versions[name] = version
            borrowed.places.append(Location(str(_repack(donor, name, job)), flat=True))
    return borrowed


def _versions_asked_for(wanted: Packages) -> dict[str, str]:
    versions = dict(wanted.preferred)
    for requirement in map(Requirement, wanted.requirements):
        for specifier in requirement.specifier:
            if specifier.operator == "==":
                versions[canonicalize_name(requirement.name)] = specifier.version
    return versions


def _repack(donor: Base, name: str, job: Job) -> Path:
    """Return a folder with a wheel of one package."""
    python, copy = donor.python, donor.installed[name].folder
    assert python.container
    site = python.site_folders[int(copy.parent.name)]
    wheel = f"{name.replace('-', '_')}-{donor.versions[name]}-py3-none-any.whl"  # it is offered only where it fits
    script = str(INSIDE / "repack.py")
    return python.container.answer(lambda out: (python.executable, "-I", script, out, wheel, f"{site}/{copy.name}"), job)
