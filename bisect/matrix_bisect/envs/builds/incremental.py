"""
Builds a compiled project with its own backend, and keeps the compiler's work for the next commit.

uv's isolated build puts the backend and its headers in a new place each time, which to a build tool changes every
file. So the same packages are installed in one of our environments, whose path stays the same.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyproject_hooks

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.requirements import build_requirements, name_of
from matrix_bisect.envs.resolving.resolution import build_tools
from matrix_bisect.envs.venv.cache import use_environment
from matrix_bisect.envs.venv.environment import Environment
from matrix_bisect.model.events import Activity
from matrix_bisect.model.recipe import Build, Packages
from matrix_bisect.support.serial import digest

from .backend import BackendBuild
from .kept_binaries import Files
from .lasting_folder import LastingFolder
from .settings import packaging_digest
from .steps import marked_as_building, run_step, was_cut_short

_DEFAULT_BACKEND = "setuptools.build_meta:__legacy__"


@dataclass(frozen=True)
class IncrementalBuild:
    """One build in a lasting folder."""

    backend: BackendBuild
    folder: LastingFolder
    files: Files
    asked_for: dict[str, list[str]]  # what backends have asked for in this run, beyond [build-system]

    def run(self) -> bool:
        """Leave a wheel where the backend would. Return whether the products of an earlier commit went into it."""
        resolution = self.backend.resolution
        uv_must_choose_the_tools = resolution.base or build_tools(resolution.wanted, resolution.settings)
        if uv_must_choose_the_tools:
            self.backend.run_isolated()
            return False
        try:
            return self._run_in_the_folder()
        except SetupFailed as failure:
            if was_cut_short(failure):
                raise
        # Only an ordinary build can show that a commit is unbuildable.
        self.backend.run_isolated()
        self.folder.empty()  # the commit does build, so the folder was at fault
        return False

    def _run_in_the_folder(self) -> bool:
        request = self.backend.request
        declared = build_requirements(request.read_project().pyproject)
        with self._environment([*declared, *self._further_requirements(declared)]) as environment:
            is_incremental = self.folder.tidy(environment.prefix, self.files)
            backend = replace(self.backend, variables={**self.folder.variables(), **self.backend.variables})
            with marked_as_building(self.folder.marker):
                backend.run_inside(environment, *self.folder.options([name_of(line) for line in declared]))
        return is_incremental

    @contextlib.contextmanager
    def _environment(self, requirements: Sequence[str]) -> Iterator[Environment]:
        """Lend an environment that has only these packages."""
        request, wanted = self.backend.request, self.backend.resolution.wanted
        tools = Packages(wanted.python, tuple(requirements), indexes=wanted.indexes, ties=wanted.ties)
        with use_environment(request.resolver.resolve(tools, request.job), request.job) as lease:
            yield lease.environment

    def _further_requirements(self, declared: Sequence[str]) -> list[str]:
        """Return what the backend asks for once it runs, such as a CMake that the machine lacks."""
        project = self.backend.request.read_project()
        key = digest(self.folder.home.name, packaging_digest(project, ""), repr(project.table("tool")))
        if key not in self.asked_for:
            with self._environment(declared) as environment:
                lines = self._ask_the_backend(environment)
            self.asked_for[key] = build_requirements({"build-system": {"requires": lines}})
        return self.asked_for[key]

    def _ask_the_backend(self, environment: Environment) -> Sequence[str]:
        request = self.backend.request
        project = request.read_project()
        table = project.table("build-system")
        request.job.control.report(Activity("preparing"))

        def run(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
            variables = {**self.backend.variables, **(extra_environ or {})}
            run_step("the backend", tuple(cmd), Path(cwd or project.folder), variables, Build().timeout, request.job)

        try:
            hooks = pyproject_hooks.BuildBackendHookCaller(
                str(project.folder),
                table.get("build-backend", _DEFAULT_BACKEND),
                table.get("backend-path"),
                runner=run,
                python_executable=str(environment.prefix / "bin/python"),
            )
            return hooks.get_requires_for_build_wheel()
        except (pyproject_hooks.BackendUnavailable, ValueError, TypeError) as error:
            raise SetupFailed("unbuildable", f"the backend cannot be called: {error}") from None
