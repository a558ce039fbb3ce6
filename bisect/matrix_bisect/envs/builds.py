"""Turns a checkout into a wheel, or builds it in place. Wheels are cached by what went into them."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import parse_wheel_filename

from matrix_bisect.config.requirements import project_name
from matrix_bisect.config.table import fill, fill_command, parse_requirement
from matrix_bisect.model.recipe import Build, Command, Source
from matrix_bisect.results import signature
from matrix_bisect.support import process
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import cache_folder, lock, remove, source_files
from matrix_bisect.support.serial import digest
from matrix_bisect.support.text import read_tail, read_toml
from matrix_bisect.support.units import format_duration

from .activation import activate
from .cache import build_lock, use_environment
from .checkouts import Checkout, is_installable, project_folder
from .environment import Environment
from .errors import SetupFailed
from .git import Repository
from .resolver import Resolution, Resolver
from .uv import Job, Uv, scratch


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
    if ended.returncode is None:
        problem = f"could not start: {ended.unstarted}" if ended.unstarted else f"ran past {format_duration(cap)}"
        raise SetupFailed("unbuildable", f"{what} {problem}")
    if ended.returncode:
        output = read_tail(job.log)
        if "No space left on device" in output:
            raise SetupFailed("infra", f"{what} failed: the disk is full")
        raise SetupFailed(
            "unbuildable", f"{what} failed: {signature.of_output(ended.returncode, ended.stderr, output).text}"
        )


@dataclass(frozen=True)
class Builder:
    source: Source
    checkout: Checkout
    resolution: Resolution  # of everything but the source itself
    resolver: Resolver
    variables: Mapping[str, str]  # the point's own
    work: Path
    job: Job

    @property
    def project(self) -> Path | None:
        """Looked for at every commit, as projects move."""
        top, package = self.checkout.top, self.source.package
        nearest = project_folder(self.checkout.folder, top)
        if not package or (nearest and project_name(nearest) == package):
            return nearest
        files = [file for pattern in ("*/", "*/*/", "*/*/*/") for file in sorted(top.glob(pattern))]
        return next((folder for folder in files if is_installable(folder) and project_name(folder) == package), nearest)

    def _key(self) -> str:
        build, resolution = self.source.build, self.resolution
        inputs: object = None
        if build and build.inputs is not None:
            inputs = [getattr(resolution.pins.get(name), "identity", None) for name in build.input_packages]
        elif build:
            inputs = resolution.key, self.variables
        where = self.checkout.folder.relative_to(self.checkout.top).as_posix()
        flags = [os.environ.get(name) for name in ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CUDA_HOME")]
        base = resolution.base and resolution.base.key
        own = dict(self.variables) if not build else None
        return digest(
            self.checkout.tree, where, self.source.package, build, inputs, own, resolution.python.base, base, flags
        )

    def wheel(self) -> Path | None:
        """None where there is nothing to install. A build in place has then been done."""
        build = self.source.build
        if not (build and build.command) and not (self.source.install and self.project):
            if self.source.package:
                raise SetupFailed("unbuildable", f"this commit holds no project named {self.source.package}")
            return None
        key = self._key()
        folder = cache_folder() / "wheels" / key
        with lock(build_lock(key), check=self.job.control.check):
            # What a command built in place is not in the wheel, so it must run again in this checkout.
            if not (cached := next(folder.glob("*.whl"), None)) or (folder / "in-place").exists():
                self.job.control.report("building")
                with scratch() as out:
                    if not self._build(out / "wheel", cached):
                        return None
                    remove(folder)
                    folder.parent.mkdir(exist_ok=True)
                    (out / "wheel").replace(folder)
            os.utime(folder)
            return next(folder.glob("*.whl"))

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
            Uv(tools.settings, self.job, tools.first).run(
                *("build", "--wheel", "--no-sources", "--out-dir", out, project),
                *(["--python", tools.python.base] if build.isolation else []),
                *([] if build.isolation else ["--no-build-isolation", "--python", str(environment.prefix)]),
                variables=variables,
                cap=build.timeout,
            )
        return True

    def _with_tools(self) -> Resolution:
        """The build sees the point's packages and what its backend needs. The tests see only the former."""
        project, wanted = self.project, self.resolution.wanted
        if project is None:
            return self.resolution
        try:
            system = (
                read_toml(project / "pyproject.toml").get("build-system", {})
                if (project / "pyproject.toml").exists()
                else {}
            )
            tools = [str(parse_requirement(text)) for text in system.get("requires", ["setuptools", "wheel"])]
        except UsageError as error:
            raise SetupFailed("unbuildable", str(error)) from None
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
        return {**activate(environment, resolution, self.work / "jit"), **own}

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
            if "ran past" not in failure.reason and failure.kind != "infra":
                busy.unlink()
            raise
        busy.unlink()
        new = [file for file, changed in wheels().items() if before.get(file) != changed]
        name = self.source.package or (self.project and project_name(self.project))
        return max(new, key=lambda file: (wheel_name(file) == name, file.stat().st_mtime_ns), default=None)


def wheel_name(wheel: Path) -> str:
    try:
        return parse_wheel_filename(wheel.name)[0]
    except ValueError as error:
        raise SetupFailed("unbuildable", f"the build left a wheel with a bad name: {error}") from None
