"""Turns a checkout into a wheel, or builds it in place. Wheels are cached by what went into them."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from matrix_bisect.config.table import fill, fill_command, parse_requirement
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.checkouts.slots import Checkout, is_installable, project_folder
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.project.files import Project
from matrix_bisect.envs.project.python import first_supported
from matrix_bisect.envs.resolving.resolver import Resolution, Resolver, build_tools, uv_for
from matrix_bisect.envs.resolving.sdists import DEFAULT_BUILD_REQUIREMENTS
from matrix_bisect.envs.uv import Job, scratch
from matrix_bisect.envs.venv.activation import activate
from matrix_bisect.envs.venv.base import Base
from matrix_bisect.envs.venv.cache import build_lock, use_environment
from matrix_bisect.envs.venv.environment import Environment
from matrix_bisect.failures import signature
from matrix_bisect.inputs.packages.requirements import applies, project_name
from matrix_bisect.model.keys import wheel_key
from matrix_bisect.model.probe import Shortcut
from matrix_bisect.model.reason import Reason
from matrix_bisect.model.recipe import Build, Command, Source
from matrix_bisect.support import process
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import cache_folder, lock, make_own_folder, remove, source_files
from matrix_bisect.support.serial import digest
from matrix_bisect.support.text import read_tail
from matrix_bisect.support.units import format_duration

from .layouts import Layout, read_layout

_UV_HINT = re.compile(r" hint: Build failures usually[^:]*")
# Inherited variables that compilers and build backends commonly read.
_BUILD_VARIABLE = re.compile(r"CC|CXX|FC|\w*FLAGS|(CUDA|CUDNN|CMAKE|SKBUILD|TORCH_CUDA|SETUPTOOLS|USE)_\w+|DEBUG")


def places(environment: Environment, checkout: Path, work: Path) -> dict[str, str]:
    """What the placeholders stand for."""
    found = {"env": environment.prefix, "site-packages": environment.site_packages, "checkout": checkout, "work": work}
    return {name: str(path) for name, path in found.items()}


def installs_itself(build: Build | None) -> bool:
    """A command such as `pip install -e .` needs an environment that it may write to."""
    return bool(
        build and re.search(r"\bpip\d?\b.*\binstall\b|setup\.py\b.*\b(develop|install)\b", " ".join(build.command))
    )


def run_step(what: str, command: Command, cwd: Path, variables: Mapping[str, str], cap: float, job: Job) -> None:
    """A command of the user's that prepares a point. If it fails, the point is unbuildable."""
    ended = process.run(command, cwd=cwd, env=variables, log=job.log, cap=cap, control=job.control)
    if ended.unstarted:
        raise SetupFailed("unbuildable", f"{what} could not start: {ended.unstarted}")
    if ended.returncode is None:
        raise SetupFailed("unbuildable", f"{what} ran past {format_duration(cap)}", code=Reason.TIMED_OUT)
    if ended.returncode:
        output = read_tail(job.log)
        if "No space left on device" in output:
            raise SetupFailed("infra", f"{what} failed: the disk is full")
        raise SetupFailed(
            "unbuildable", f"{what} failed: {signature.of_output(ended.returncode, ended.stderr, output).text}"
        )


@dataclass
class Built:
    """What this process has built, and so need not doubt."""

    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    keys: set[str] = field(default_factory=set)
    layouts: dict[str, list[Layout]] = field(default_factory=dict)  # by `Builder.kind`


@dataclass(frozen=True)
class Product:
    """What a build gave."""

    wheel: Path | None = None  # None where there is nothing to install
    shortcuts: tuple[Shortcut, ...] = ()
    layout: Layout | None = None
    site: Path | None = None  # where the files are, if the wheel only points to them


@dataclass(frozen=True)
class Builder:
    source: Source
    checkout: Checkout
    resolution: Resolution  # of everything but the source itself
    resolver: Resolver
    variables: Mapping[str, str]  # the point's own
    work: Path
    job: Job
    built: Built
    avoid: Collection[Shortcut]

    @cached_property
    def project(self) -> Path | None:
        return source_folder(self.source, self.checkout)

    @cached_property
    def kind(self) -> str:
        """Return a key for all that goes into the build but the checkout's files."""
        build, resolution = self.source.build, self.resolution
        packages: object = None
        if build and build.inputs is not None:
            packages = [getattr(resolution.pins.get(name), "identity", None) for name in build.input_packages]
            variables = {}  # the matrix says which of its axes change the binary
        else:
            packages = resolution.key if build else None
            variables = dict(self.variables)
        where = (self.project or self.checkout.folder).relative_to(self.checkout.top).as_posix()
        flags = {name: value for name, value in os.environ.items() if _BUILD_VARIABLE.fullmatch(name)}
        base = resolution.base and resolution.base.key
        tools = build_tools(resolution.wanted, resolution.settings)
        return wheel_key(self.source, where, packages, variables, flags, resolution.python.base, base, tools)

    def make(self) -> Product:
        """Return a wheel of the checkout, after any build in place."""
        build = self.source.build
        if not (build and build.command) and not (self.source.install and self.project):
            if self.source.package:
                raise SetupFailed("unbuildable", f"this commit holds no project named {self.source.package}")
            return Product()
        if not build and "copied-sources" not in self.avoid and (copied := self._copy_sources()):
            return copied
        wheel, shortcuts = self._wheel()
        return Product(wheel, shortcuts, self._learn_layout(wheel) if wheel and not build else None)

    def _copy_sources(self) -> Product | None:
        """Install the checkout in the manner of a wheel that was built before, if one fits."""
        assert self.project
        project = Project(self.project, self.checkout.top)
        for layout in self.built.layouts.get(self.kind, []):
            if (files := layout.files_at(project)) is not None:
                site = self.checkout.top.parent / ".site" / digest(self.source.folder, self.source.package)
                wheel = layout.install(project, files, site)
                layout.complete(project)
                return Product(wheel, ("copied-sources",), layout, site)
        return None

    def _learn_layout(self, wheel: Path) -> Layout | None:
        assert self.project
        if not self.checkout.commit:
            return None
        project = Project(self.project, self.checkout.top)
        layout = read_layout(wheel, project, set(Repository(self.project).listing("ls-files", "-z")))
        if layout:
            layout.complete(project)
            known = self.built.layouts.setdefault(self.kind, [])
            if layout.is_reusable and layout not in known:
                known.append(layout)
        return layout

    def _wheel(self) -> tuple[Path | None, tuple[Shortcut, ...]]:
        """Build the wheel, or find it in the cache. Return the shortcuts that this took too."""
        shortcuts: tuple[Shortcut, ...] = ("incremental-build",) if self.checkout.leftovers else ()
        key = digest(self.kind, self.checkout.tree, shortcuts)
        if "stored-wheel" in self.avoid and key not in self.built.keys and (cache_folder() / "wheels" / key).exists():
            key = digest(key, self.built.token)
        folder = make_own_folder(cache_folder() / "wheels") / key
        with lock(build_lock(key), check=self.job.control.check):
            cached = next(folder.glob("*.whl"), None)
            if cached and key not in self.built.keys:
                shortcuts = (*shortcuts, "stored-wheel")
            # What a command built in place is not in the wheel, so it must run again in this checkout.
            if not cached or (folder / "in-place").exists():
                self.job.control.report("building")
                with scratch() as out:
                    if not self._build(out / "wheel", cached):
                        return None, shortcuts
                    remove(folder)
                    (out / "wheel").replace(folder)
            if not cached:
                self.built.keys.add(key)
            os.utime(folder)
            return next(folder.glob("*.whl")), shortcuts

    def _build(self, out: Path, cached: Path | None) -> bool:
        build = self.source.build or Build(isolation=True)
        out.mkdir()
        self._forget_copies()
        with contextlib.ExitStack() as stack:
            tools = self._with_tools() if build.command or not build.isolation else self.resolution
            if self.source.build:
                environment = stack.enter_context(use_environment(tools, self.job)).environment
                variables = self._variables(environment, tools)
            else:
                variables = {**os.environ, **self.variables}
            if build.command:
                left = self._run_command(environment, variables)
                if left:
                    shutil.move(left, out / left.name)
                    return True
                (out / "in-place").touch()
            project = self.project
            if not (self.source.install and project):
                return False
            if cached:
                shutil.copy(cached, out)
                return True
            if self.source.version:
                variables = {"SETUPTOOLS_SCM_PRETEND_VERSION": self.source.version, **variables}
            self._run_backend(project, out, tools, variables, None if build.isolation else environment)
        return True

    def _run_backend(
        self, project: Path, out: Path, tools: Resolution, variables: Mapping[str, str], inside: Environment | None
    ) -> None:
        """Build a wheel with the project's own backend, in isolation or `inside` an environment."""
        base, wanted = tools.base, tools.wanted
        with contextlib.ExitStack() as stack:
            if base and not inside and not build_tools(wanted) and _provides(base, self._requirements(project)):
                # A machine with no network can still build with the tools that it has.
                layer = self.resolver.resolve(replace(wanted, requirements=()), self.job)
                inside = stack.enter_context(use_environment(layer, self.job)).environment
            isolation = ["--no-build-isolation"] if inside else []
            python = inside.prefix if inside else tools.python.base
            arguments = ["build", "--wheel", "--no-sources", "--out-dir", out, project, *isolation, "--python", python]
            cap = (self.source.build or Build()).timeout
            try:
                uv_for(tools, self.job).run(*arguments, variables=variables, cap=cap)
            except SetupFailed as failure:
                if failure.kind != "unbuildable" or inside or not wanted.as_of or wanted.build_as_of:
                    name = project_name(project)
                    reason = _UV_HINT.sub("", failure.reason.replace(str(project), name or project.name))
                    raise SetupFailed(failure.kind, reason, name, failure.code) from None
                # An old commit may need the build tools of its day, as well as the dependencies.
                dated = replace(
                    tools, wanted=replace(wanted, build_as_of=max(wanted.as_of, first_supported(tools.python)))
                )
                uv_for(dated, self.job).run(*arguments, variables=variables, cap=cap)

    def _requirements(self, project: Path) -> list[str]:
        return build_requirements(Project(project, self.checkout.top))

    def _with_tools(self) -> Resolution:
        """The build sees the point's packages and what its backend needs. The tests see only the former."""
        project, wanted = self.project, self.resolution.wanted
        if project is None:
            return self.resolution
        tools = self._requirements(project)
        pins = tuple(
            f"{name}=={version}" for name, version in self.resolution.versions.items() if name in wanted.subjects
        )
        wanted = replace(
            wanted, requirements=(*wanted.requirements, *tools), preferred=self.resolution.versions,
            overrides=wanted.overrides or pins, exact=False, as_of=None,
        )  # fmt: skip
        try:
            return self.resolver.resolve(wanted, self.job) if tools else self.resolution
        except SetupFailed as failure:
            if failure.kind == "conflict" and self.source.build and self.source.build.command:
                return self.resolution  # the command may well not need them
            raise

    def _variables(self, environment: Environment, resolution: Resolution) -> dict[str, str]:
        assert self.source.build
        filled = places(environment, self.checkout.top, self.work)
        own = {name: fill(value, filled) for name, value in {**self.variables, **self.source.build.env}.items()}
        # An incremental build would start again if the path of its home folder changed.
        is_incremental = self.source.build.command and "incremental-build" not in self.avoid
        caches = self.checkout.top.parent / ".caches" if is_incremental else self.work / "jit"
        return {**activate(environment, resolution, caches), **own}

    def build_into(self, environment: Environment) -> None:
        """For a command that installs the project itself."""
        self._forget_copies()
        self._run_command(environment, self._variables(environment, self.resolution))

    def _forget_copies(self) -> None:
        """setuptools ships whatever an earlier commit left in its folders. Compiled modules stay, to save time."""
        if (project := self.project) is None:
            return
        plain = [] if (project / "build/CMakeCache.txt").exists() else ["build/lib"]
        patterns = [*plain, "build/lib.*", "build/bdist.*", "*.egg-info", "*/*.egg-info"]
        for folder in [folder for pattern in patterns for folder in project.glob(pattern)]:
            if not Repository(self.checkout.top).ask("ls-files", "--", folder):
                for path in sorted(folder.rglob("*"), reverse=True):
                    if path.suffix not in (".so", ".dylib"):
                        with contextlib.suppress(OSError):
                            path.rmdir() if path.is_dir() else path.unlink()
                with contextlib.suppress(OSError):
                    folder.rmdir()

    def _run_command(self, environment: Environment, variables: Mapping[str, str]) -> Path | None:
        """The wheel that it left, if any."""
        build, top = self.source.build, self.checkout.top
        assert build
        cwd = top / build.folder if build.folder else self.project or self.checkout.folder
        cwd.mkdir(parents=True, exist_ok=True)

        def wheels() -> dict[Path, int]:
            found = [
                *source_files(self.work),
                *(f for d in (cwd, top) for p in ("*.whl", "*/*.whl", "*/*/*.whl") for f in d.glob(p)),
            ]
            return {file: file.stat().st_mtime_ns for file in found if file.suffix == ".whl"}

        before, busy = wheels(), top.parent.with_suffix(".building")
        command = fill_command(build.command, places(environment, top, self.work))
        busy.touch()
        try:
            run_step("the build", command, cwd, variables, build.timeout, self.job)
        except SetupFailed as failure:
            if failure.code is not Reason.TIMED_OUT and failure.kind != "infra":
                busy.unlink()
            raise
        busy.unlink()
        new = [file for file, changed in wheels().items() if before.get(file) != changed]
        name = self.source.package or (self.project and project_name(self.project))
        return max(new, key=lambda file: (wheel_name(file) == name, file.stat().st_mtime_ns), default=None)


def source_folder(source: Source, checkout: Checkout) -> Path | None:
    """Return the folder that is installed. It is looked for at every commit, as projects move."""
    top, package = checkout.top, source.package
    nearest = project_folder(checkout.folder, top)
    if not package:
        return nearest if nearest and Project(nearest, top).is_package else None
    if nearest and project_name(nearest) == package:
        return nearest
    folders = [folder for pattern in ("*/", "*/*/", "*/*/*/") for folder in sorted(top.glob(pattern))]
    return next((folder for folder in folders if is_installable(folder) and project_name(folder) == package), nearest)


def build_requirements(project: Project) -> list[str]:
    """Return what a project's build backend needs."""
    try:
        listed = project.table("build-system").get("requires", DEFAULT_BUILD_REQUIREMENTS)
        return [str(parse_requirement(text)) for text in listed]
    except UsageError as error:
        raise SetupFailed("unbuildable", str(error)) from None


def _provides(base: Base, requirements: list[str]) -> bool:
    """Return whether a base environment meets these requirements. setuptools has not needed `wheel` since 70.1."""
    for requirement in map(Requirement, requirements):
        name = canonicalize_name(requirement.name)
        if name == "wheel" and Version(base.versions.get("setuptools", "0")) >= Version("70.1"):
            continue
        met = name in base.versions and requirement.specifier.contains(base.versions[name], prereleases=True)
        if applies(requirement, base.python.markers) and not met:
            return False
    return True


def wheel_name(wheel: Path) -> str:
    try:
        return parse_wheel_filename(wheel.name)[0]
    except ValueError as error:
        raise SetupFailed("unbuildable", f"the build left a wheel with a bad name: {error}") from None
