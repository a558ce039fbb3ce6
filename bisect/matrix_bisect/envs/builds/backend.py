"""Builds a wheel with the project's own build backend, such as setuptools."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.project.python import first_supported
from matrix_bisect.envs.requirements import build_requirements, name_of
from matrix_bisect.envs.resolving.resolution import Resolution, build_tools, uv_for
from matrix_bisect.envs.venv.base import Base
from matrix_bisect.envs.venv.cache import use_environment
from matrix_bisect.envs.venv.environment import Environment
from matrix_bisect.inputs.packages.markers import applies
from matrix_bisect.inputs.packages.places import project_name
from matrix_bisect.model.events import Activity
from matrix_bisect.model.recipe import Build

from .request import BuildRequest

_UV_HINT = re.compile(r" hint: Build failures usually[^:]*")
_SETUPTOOLS_WITHOUT_WHEEL = Version("70.1")  # the first that does not need the package `wheel`


def resolve_with_tools(request: BuildRequest) -> Resolution:
    """Return what a build sees: the point's packages, and what its backend needs. The tests see only the former."""
    point = request.resolution
    if request.project_folder is None:
        return point
    tools = build_requirements(request.read_project().pyproject)
    if not tools:
        return point
    wanted = point.wanted
    # The tools must not move the packages that the point is about.
    pins = tuple(f"{name}=={version}" for name, version in point.versions.items() if name in wanted.subjects)
    with_tools = replace(
        wanted,
        requirements=(*wanted.requirements, *tools),
        preferred=point.versions,
        overrides=wanted.overrides or pins,
        exact=False,
        as_of=None,
    )
    try:
        return request.resolver.resolve(with_tools, request.job)
    except SetupFailed as failure:
        if failure.kind == "conflict" and request.has_command:
            return point  # the command may well not need them
        raise


@dataclass(frozen=True)
class BackendBuild:
    """One call of a project's backend, which leaves a wheel in the folder `out`."""

    request: BuildRequest
    resolution: Resolution  # gives the Python, the indexes and the versions of the build tools
    variables: Mapping[str, str]
    out: Path

    def run_inside(self, environment: Environment, *options: str) -> None:
        """Build with the packages of an environment, which must have the backend."""
        try:
            self._run_uv(self.resolution, "--no-build-isolation", "--python", environment.prefix, *options)
        except SetupFailed as failure:
            raise self._blaming_the_project(failure) from None

    def run_isolated(self) -> None:
        """Build with only what the backend needs, which uv installs for it."""
        wanted = self.resolution.wanted
        if self._base_has_the_tools():
            # A machine with no network can still build with the tools that it has.
            only_base = self.request.resolver.resolve(replace(wanted, requirements=()), self.request.job)
            with use_environment(only_base, self.request.job) as lease:
                self.run_inside(lease.environment)
            return

        python = self.resolution.python
        try:
            self._run_uv(self.resolution, "--python", python.base)
        except SetupFailed as failure:
            if failure.kind != "unbuildable" or not wanted.as_of or wanted.build_as_of:
                raise self._blaming_the_project(failure) from None
            # An old commit may need the build tools of its day, as well as the dependencies.
            day = max(wanted.as_of, first_supported(python))
            dated = replace(self.resolution, wanted=replace(wanted, build_as_of=day))
            self._run_uv(dated, "--python", python.base)

    @property
    def _folder(self) -> Path:
        assert self.request.project_folder
        return self.request.project_folder

    def _run_uv(self, resolution: Resolution, *options: str | Path) -> None:
        source = self.request.source
        variables = dict(self.variables)
        if source.version:
            variables.setdefault("SETUPTOOLS_SCM_PRETEND_VERSION", source.version)
        cap = (source.build or Build()).timeout
        uv = uv_for(resolution, self.request.job)
        arguments = ("build", "--wheel", "--no-sources", "--out-dir", self.out, self._folder, *options)
        self.request.job.control.report(Activity("building"))
        uv.run(*arguments, variables=variables, cap=cap)

    def _base_has_the_tools(self) -> bool:
        """Return whether the point lies over a base environment that can build the project, with no tools chosen."""
        base = self.resolution.base
        if base is None or build_tools(self.resolution.wanted):
            return False
        needed = build_requirements(self.request.read_project().pyproject)
        return all(_provides(base, line) for line in needed)

    def _blaming_the_project(self, failure: SetupFailed) -> SetupFailed:
        """Return a failure of uv's, with the project's name in place of the path of our checkout."""
        name = project_name(self._folder)
        reason = failure.reason.replace(str(self._folder), name or self._folder.name)
        reason = _UV_HINT.sub("", reason)
        return SetupFailed(failure.kind, reason, name, failure.code, git_packages=failure.git_packages)


def _provides(base: Base, line: str) -> bool:
    """Return whether a base environment meets a requirement, or can do without it."""
    requirement = Requirement(line)
    name = name_of(line)
    if name == "wheel" and Version(base.versions.get("setuptools", "0")) >= _SETUPTOOLS_WITHOUT_WHEEL:
        return True
    if not applies(requirement, base.python.markers):
        return True
    return name in base.versions and requirement.specifier.contains(base.versions[name], prereleases=True)
