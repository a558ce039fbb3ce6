"""What one run learns at one point, and uses at the next."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

from matrix_bisect.envs.builds.memory import BuildMemory
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.project.lock import Locked, read_lock
from matrix_bisect.envs.resolving.resolution import Resolution
from matrix_bisect.envs.resolving.resolver import Resolver
from matrix_bisect.envs.venv.pythons import Python
from matrix_bisect.model.project import Declared
from matrix_bisect.model.recipe import Packages
from matrix_bisect.support.files import file_digest
from matrix_bisect.support.serial import digest


@dataclass
class Memory:
    """Resolutions, builds and locks that need not be worked out again, and the packages that cannot be had."""

    resolver: Resolver = field(default_factory=Resolver)
    builds: BuildMemory = field(default_factory=BuildMemory)
    optional: set[str] = field(default_factory=set)  # packages that only a list for tests has asked for
    left_out: dict[str, str] = field(default_factory=dict)  # those of them that cannot be had, and why
    _locks: dict[str, Locked] = field(default_factory=dict)
    _resolutions: dict[str, list[Resolution]] = field(default_factory=dict)

    def leave_out(self, failure: SetupFailed) -> bool:
        """Do without the package that failed, if the named tests may well not need it. Return whether to try again."""
        package = self._package_at_fault(failure)
        if package is None or package not in self.optional or package in self.left_out:
            return False
        self.left_out[package] = failure.reason
        return True

    def resolve(self, wanted: Packages, job: Job) -> Resolution:
        """Resolve, unless an earlier answer to the same requirements has the preferred versions already."""
        earlier = self._resolutions.setdefault(digest(replace(wanted, preferred={})), [])
        if wanted.preferred:
            for resolution in earlier:
                from_indexes = {name: pin.version for name, pin in resolution.pins.items() if not pin.url}
                if from_indexes.items() <= wanted.preferred.items():
                    return replace(resolution, wanted=wanted)
        resolution = self.resolver.resolve(wanted, job)
        if not any(resolution is other for other in earlier):
            earlier.append(resolution)
        return resolution

    def read_lock(self, file: Path, python: Python, declared: Declared) -> Locked:
        """Read a project's lock, unless an earlier commit had the same one."""
        key = digest(file_digest(file), str(file), python.markers, declared.groups, declared.extras)
        if key not in self._locks:
            self._locks[key] = read_lock(file, python.markers, declared.groups, declared.extras)
        return self._locks[key]

    def _package_at_fault(self, failure: SetupFailed) -> str | None:
        if failure.package and failure.kind in ("conflict", "unbuildable"):
            return failure.package
        # A repository that cannot be reached is no outage of the index, and only its own package is lost.
        return next((name for name in failure.git_packages if name in self.optional), None)
