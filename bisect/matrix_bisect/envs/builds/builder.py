"""
Turns a checkout into a wheel, or builds it in place.

It takes the quickest way that the probe allows: a wheel that somebody built for the commit (commit_wheels.py), copying
the sources as an earlier wheel did (layouts.py), a wheel from the cache (stored.py), another commit's binaries
(kept_binaries.py), or a real build. That runs the user's command (command.py) or the project's backend (backend.py),
which for a compiled project works in a lasting folder (incremental.py).
"""

from __future__ import annotations

import re
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from matrix_bisect.config.command_lines import fill
from matrix_bisect.envs import requirements
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.project.files import Project
from matrix_bisect.envs.resolving.resolution import Resolution, build_tools
from matrix_bisect.envs.venv.activation import activate
from matrix_bisect.envs.venv.cache import use_environment
from matrix_bisect.envs.venv.environment import Environment
from matrix_bisect.model.keys import wheel_key
from matrix_bisect.model.probe import Shortcut
from matrix_bisect.model.recipe import Build
from matrix_bisect.support.serial import digest

from .backend import BackendBuild, resolve_with_tools
from .command import run_build_command
from .commit_wheels import CommitWheels
from .compiler_caches import OtherCaches, with_cached_compilers
from .incremental import IncrementalBuild
from .kept_binaries import Binaries, Files
from .lasting_folder import LastingFolder
from .layouts import Layout, opaque_layout, read_layout
from .memory import BuildMemory
from .native import has_native_sources
from .request import BuildRequest
from .stale_copies import remove_stale_copies
from .steps import places
from .stored import IN_PLACE, StoredWheels
from .wheels import read_metadata

# Inherited variables that compilers and build backends commonly read.
_BUILD_VARIABLE = re.compile(r"CC|CXX|FC|\w*FLAGS|(CUDA|CUDNN|CMAKE|SKBUILD|TORCH_CUDA|SETUPTOOLS|USE)_\w+|DEBUG")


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
        return self._learn_from(self._cached_or_built())

    def fetch(self) -> Product | None:
        """Return the wheel that somebody has built for this commit, if the user has named one and it may be taken."""
        named, commit = self.source.wheels, self.source.commit
        if not named or not commit or "commit-wheel" in self.avoid or not self._is_installed:
            return None
        wheels = CommitWheels(named.template, named.package, self.resolution.settings)
        file = wheels.best(commit, self.resolution.python.wheel_tags)
        if file is None:
            return None

        def download(out: Path, _: Path | None) -> list[Shortcut]:
            wheels.save(commit, file, out, self.job)
            read_metadata(out / file.name, self.resolution.python.markers)  # a damaged file must not be cached
            return ["commit-wheel"]

        product = Product(*self._stored.get(digest(commit, file.url), download))
        if self.source.build:  # the checkout holds the products of the user's command, and must get no others
            return product
        return self._learn_from(product)

    def build_into(self, environment: Environment) -> list[Shortcut]:
        """Run a build command that installs the project in the tested environment. Return the shortcuts it took."""
        self._remove_stale_copies()
        variables = self._variables(environment, self.resolution)
        run_build_command(self, environment, variables)
        return self._caches_used(variables)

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
        flags = {name: value for name, value in resolution.python.variables.items() if _BUILD_VARIABLE.fullmatch(name)}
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

    @property
    def _stored(self) -> StoredWheels:
        return StoredWheels(self.built, self.avoid, self.job)

    @cached_property
    def _files(self) -> Files:
        """The checkout's tracked files. git's index has them, with any commit that was undone."""
        entries = [entry.partition("\t") for entry in Repository(self.checkout.top).listing("ls-files", "-s", "-z")]
        return {path: content for content, _, path in entries}

    @cached_property
    def _is_compiled_commit(self) -> bool:
        """Whether this is a commit with native code, which its own backend builds."""
        return bool(self.source.commit) and not self.source.build and has_native_sources(self._files)

    @property
    def _has_moved_pins(self) -> bool:
        """Whether a word or a submodule was edited. The binaries may depend on that, and `_files` may not show it."""
        return any(edit.path != "." for edit in self.source.edits)

    def _learn_from(self, product: Product) -> Product:
        """See how a real wheel was made of the checkout's files, so that other commits need no build."""
        assert product.wheel
        if not self.checkout.commit:
            return product
        project = self.read_project()
        tracked = set(Repository(project.folder).listing("ls-files", "-z"))
        layout = read_layout(product.wheel, project, tracked)
        if layout:
            layout.complete(project)
        if layout and layout.is_reusable:
            known = self.built.layouts.setdefault(self.kind, [])
            if layout not in known:
                known.append(layout)
        elif self._is_compiled_commit and not self._has_moved_pins and "kept-binaries" not in product.shortcuts:
            self._offer_binaries(layout or opaque_layout(product.wheel, project), product.shortcuts)
        return replace(product, layout=layout)

    def _offer_binaries(self, layout: Layout, shortcuts: tuple[Shortcut, ...]) -> None:
        known = self.built.binaries.setdefault(self.kind, [])
        if all(other.layout.wheel != layout.wheel for other in known):
            folder = self.read_project().folder.relative_to(self.checkout.top).as_posix()
            binaries = Binaries(layout, folder, shortcuts)
            known.append(replace(binaries, native=binaries.native_digest(self._files)))

    def _keep_binaries(self, out: Path) -> list[Shortcut]:
        """Make the wheel from another commit's binaries. Return the shortcuts that took, or none if no binaries fit."""
        if "kept-binaries" in self.avoid or self._has_moved_pins:
            return []
        for binaries in sorted(self.built.binaries.get(self.kind, []), key=lambda one: len(one.shortcuts)):
            is_allowed = not any(shortcut in self.avoid for shortcut in binaries.shortcuts)
            fits = is_allowed and binaries.native_digest(self._files) == binaries.native
            if fits and binaries.repack(self.read_project(), out):
                return ["kept-binaries", *binaries.shortcuts]
        return []

    def _cached_or_built(self) -> Product:
        """Find the wheel in the cache, or build it and put it there."""
        leftovers: list[Shortcut] = ["incremental-build"] if self.checkout.leftovers else []
        wheel, shortcuts = self._stored.get(digest(self.kind, self.checkout.tree, leftovers), self._build)
        return Product(wheel, (*leftovers, *shortcuts))

    def _build(self, out: Path, cached: Path | None) -> list[Shortcut]:
        """Leave a wheel in `out`, and return the shortcuts that took. A build that is only in place may give none."""
        if shortcuts := self._keep_binaries(out):
            return shortcuts
        self._remove_stale_copies()
        variables = {**self.resolution.python.variables, **self.variables, **self._other_caches.variables}
        if self.source.build:
            variables = self._build_as_configured(self.source.build, out, cached)
        elif self._is_compiled_commit:
            shortcuts = self._build_incrementally(variables, out)
        else:
            BackendBuild(self, self.resolution, variables, out).run_isolated()
        return [*shortcuts, *self._caches_used(variables)]

    def _build_incrementally(self, variables: Mapping[str, str], out: Path) -> list[Shortcut]:
        slot = self.checkout.slot
        folder = LastingFolder(slot / ".builds" / self.kind)
        if "lasting-folder" in self.avoid:
            folder.empty()  # a clean build has the same paths as the others, so that the run's compiler cache fits it
        if not self.resolution.python.container:  # this machine's compilers are not the image's
            variables = with_cached_compilers(variables, slot / ".compilers", self.built.compiler_cache)
        backend = BackendBuild(self, self.resolution, variables, out)
        was_incremental = IncrementalBuild(backend, folder, self._files, self.built.asked_for).run()
        return ["lasting-folder"] if was_incremental else []

    @property
    def _other_caches(self) -> OtherCaches:
        return OtherCaches("compiler-cache" not in self.avoid, self.work.with_name("ccache.log"))

    def _caches_used(self, variables: Mapping[str, str]) -> list[Shortcut]:
        return ["compiler-cache"] if self._other_caches.may_have_served(variables) else []

    def _build_as_configured(self, build: Build, out: Path, cached: Path | None) -> dict[str, str]:
        """Run any command of the user's, and the backend if a wheel is still needed. Return their variables."""
        resolution = self.resolution
        if build.command or not build.isolation:
            resolution = resolve_with_tools(self)
        with use_environment(resolution, self.job) as lease:
            variables = self._variables(lease.environment, resolution)
            if build.command:
                wheel = run_build_command(self, lease.environment, variables)
                if wheel:
                    shutil.move(wheel, out / wheel.name)
                    return variables
                (out / IN_PLACE).touch()
            if not self._is_installed:
                return variables
            backend = BackendBuild(self, resolution, variables, out)
            if cached:
                shutil.copy(cached, out)
            elif build.isolation:
                backend.run_isolated()
            else:
                backend.run_inside(lease.environment)
        return variables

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
        return variables | self._other_caches.variables

    def _remove_stale_copies(self) -> None:
        if self.project_folder:
            remove_stale_copies(self.project_folder, Repository(self.checkout.top))


def build_requirements(project: Project) -> list[str]:
    """Return what a project's build backend needs."""
    return requirements.build_requirements(project.pyproject)
