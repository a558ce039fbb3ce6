"""
Turns a checkout into a wheel, or builds it in place.

It takes the quickest way that the probe allows: copying the sources as an earlier wheel did (layouts.py), a wheel
from the cache, or a real build with the user's command (command.py) or the project's backend (backend.py).
"""

from __future__ import annotations

import os
import re
import shutil
import uuid
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from matrix_bisect.config.command_lines import fill
from matrix_bisect.envs import requirements
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import scratch
from matrix_bisect.envs.project.files import Project
from matrix_bisect.envs.resolving.resolution import Resolution, build_tools
from matrix_bisect.envs.venv.activation import activate
from matrix_bisect.envs.venv.cache import build_lock, use_environment
from matrix_bisect.envs.venv.environment import Environment
from matrix_bisect.model.events import Activity
from matrix_bisect.model.keys import wheel_key
from matrix_bisect.model.probe import Shortcut
from matrix_bisect.model.recipe import Build
from matrix_bisect.support.files import cache_folder, lock, make_own_folder, remove
from matrix_bisect.support.serial import digest

from .backend import BackendBuild, resolve_with_tools
from .command import run_build_command
from .layouts import Layout, read_layout
from .request import BuildRequest
from .stale_copies import remove_stale_copies
from .steps import places

# Inherited variables that compilers and build backends commonly read.
_BUILD_VARIABLE = re.compile(r"CC|CXX|FC|\w*FLAGS|(CUDA|CUDNN|CMAKE|SKBUILD|TORCH_CUDA|SETUPTOOLS|USE)_\w+|DEBUG")
_IN_PLACE = "in-place"  # a file beside a cached wheel: a command built something that is not in the wheel


@dataclass
class BuildMemory:
    """What this process has built, and so need not doubt."""

    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # makes a key that no other process has
    keys: set[str] = field(default_factory=set)  # of wheels
    layouts: dict[str, list[Layout]] = field(default_factory=dict)  # by `Builder.kind`


@dataclass(frozen=True)
class Product:
    """What a build gave."""

    wheel: Path | None = None  # None where there is nothing to install
    shortcuts: tuple[Shortcut, ...] = ()
    layout: Layout | None = None
    site: Path | None = None  # where the files are, if the wheel only points to them


@dataclass(frozen=True)
class Builder(BuildRequest):
    """Carries out one request, with any shortcut but those in `avoid`."""

    built: BuildMemory
    avoid: Collection[Shortcut]

    def make(self) -> Product:
        """Return a wheel of the checkout, after any build in place."""
        if not self.has_command and not self._is_installed:
            if self.source.package:
                raise SetupFailed("unbuildable", f"this commit holds no project named {self.source.package}")
            return Product()
        if self.source.build:
            return self._cached_or_built()

        if "copied-sources" not in self.avoid:
            copied = self._copy_sources()
            if copied:
                return copied
        product = self._cached_or_built()
        assert product.wheel
        return replace(product, layout=self._learn_layout(product.wheel))

    def build_into(self, environment: Environment) -> None:
        """Run a build command that installs the project itself, in the environment that is tested."""
        self._remove_stale_copies()
        run_build_command(self, environment, self._variables(environment, self.resolution))

    @cached_property
    def kind(self) -> str:
        """A key for all that goes into the build but the checkout's files."""
        build = self.source.build
        resolution = self.resolution
        variables = dict(self.variables)
        packages: object
        if build is None:
            packages = None  # the build is isolated
        elif build.inputs is None:
            packages = resolution.key
        else:  # the matrix says which of its axes change the binary
            packages = [self._identity_of(name) for name in build.input_packages]
            variables = {}
        folder = self.project_folder or self.checkout.folder
        where = folder.relative_to(self.checkout.top).as_posix()
        flags = {name: value for name, value in os.environ.items() if _BUILD_VARIABLE.fullmatch(name)}
        base = resolution.base.key if resolution.base else None
        tools = build_tools(resolution.wanted, resolution.settings)
        return wheel_key(self.source, where, packages, variables, flags, resolution.python.base, base, tools)

    @property
    def _is_installed(self) -> bool:
        """Whether there is a project to make a wheel of."""
        return self.source.install and self.project_folder is not None

    def _identity_of(self, package: str) -> str | None:
        pin = self.resolution.pins.get(package)
        return pin.identity if pin else None

    def _copy_sources(self) -> Product | None:
        """Install the checkout in the manner of a wheel that was built before, if one fits."""
        project = self.read_project()
        for layout in self.built.layouts.get(self.kind, []):
            files = layout.files_at(project)
            if files is None:
                continue
            site = self.checkout.slot / ".site" / digest(self.source.folder, self.source.package)
            wheel = layout.install(project, files, site)
            layout.complete(project)
            return Product(wheel, ("copied-sources",), layout, site)
        return None

    def _learn_layout(self, wheel: Path) -> Layout | None:
        """See how a real wheel was made of the checkout's files, so that other commits need no build."""
        if not self.checkout.commit:
            return None
        project = self.read_project()
        tracked = set(Repository(project.folder).listing("ls-files", "-z"))
        layout = read_layout(wheel, project, tracked)
        if layout is None:
            return None
        layout.complete(project)
        known = self.built.layouts.setdefault(self.kind, [])
        if layout.is_reusable and layout not in known:
            known.append(layout)
        return layout

    def _cached_or_built(self) -> Product:
        """Find the wheel in the cache, or build it and put it there."""
        shortcuts: list[Shortcut] = []
        if self.checkout.leftovers:
            shortcuts.append("incremental-build")
        wheels = make_own_folder(cache_folder() / "wheels")
        key = digest(self.kind, self.checkout.tree, shortcuts)
        if "stored-wheel" in self.avoid and key not in self.built.keys and (wheels / key).exists():
            key = digest(key, self.built.token)
        entry = wheels / key

        with lock(build_lock(key), check=self.job.control.check):
            cached = _wheel_in(entry)
            if cached and key not in self.built.keys:
                shortcuts.append("stored-wheel")
            # What a command built in place is not in the wheel, so it must run again in this checkout.
            if not cached or (entry / _IN_PLACE).exists():
                self._build_entry(entry, cached)
            wheel = _wheel_in(entry)
            if wheel:
                os.utime(entry)  # its time now says when it was last used
                if not cached:
                    self.built.keys.add(key)
        return Product(wheel, tuple(shortcuts))

    def _build_entry(self, entry: Path, cached: Path | None) -> None:
        """Build, and put the wheel in its folder of the cache. A build that is only in place may give none."""
        self.job.control.report(Activity("building"))
        self._remove_stale_copies()
        with scratch() as folder:
            out = folder / "wheel"
            out.mkdir()
            if self.source.build:
                self._build_as_configured(self.source.build, out, cached)
            else:
                BackendBuild(self, self.resolution, {**os.environ, **self.variables}, out).run_isolated()
            if _wheel_in(out):
                remove(entry)
                out.replace(entry)

    def _build_as_configured(self, build: Build, out: Path, cached: Path | None) -> None:
        """Run the user's command if there is one, and then the backend if a wheel is still needed."""
        resolution = self.resolution
        if build.command or not build.isolation:
            resolution = resolve_with_tools(self)
        with use_environment(resolution, self.job) as lease:
            variables = self._variables(lease.environment, resolution)
            if build.command:
                wheel = run_build_command(self, lease.environment, variables)
                if wheel:
                    shutil.move(wheel, out / wheel.name)
                    return
                (out / _IN_PLACE).touch()
            if not self._is_installed:
                return
            backend = BackendBuild(self, resolution, variables, out)
            if cached:
                shutil.copy(cached, out)
            elif build.isolation:
                backend.run_isolated()
            else:
                backend.run_inside(lease.environment)

    def _variables(self, environment: Environment, resolution: Resolution) -> dict[str, str]:
        """Return all the variables of a build that the user has configured."""
        assert self.source.build
        if self.has_command and "incremental-build" not in self.avoid:
            # An incremental build would start again if the path of its home folder changed.
            caches = self.checkout.slot / ".caches"
        else:
            caches = self.work / "jit"
        variables = dict(activate(environment, resolution, caches))
        placeholders = places(environment, self.checkout.top, self.work)
        for name, value in {**self.variables, **self.source.build.env}.items():
            variables[name] = fill(value, placeholders)
        return variables

    def _remove_stale_copies(self) -> None:
        if self.project_folder:
            remove_stale_copies(self.project_folder, Repository(self.checkout.top))


def build_requirements(project: Project) -> list[str]:
    """Return what a project's build backend needs."""
    return requirements.build_requirements(project.pyproject)


def _wheel_in(folder: Path) -> Path | None:
    return next(folder.glob("*.whl"), None)
