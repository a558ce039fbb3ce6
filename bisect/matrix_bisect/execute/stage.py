"""Sets the stage for a probe: checkouts, builds, the environment, `setup`, and the variables."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import shutil
import threading
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix_bisect.config.table import fill, fill_command
from matrix_bisect.envs.activation import activate, guard, inherited
from matrix_bisect.envs.builds import Builder, installs_itself, places, run_step, wheel_name
from matrix_bisect.envs.cache import Lease, use_environment
from matrix_bisect.envs.checkouts import Checkout, Checkouts
from matrix_bisect.envs.environment import Environment, build_environment, prove
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.git import Repository
from matrix_bisect.envs.installed import distributions
from matrix_bisect.envs.pythons import python_on_path
from matrix_bisect.envs.resolver import Resolution, Resolver
from matrix_bisect.envs.uv import Job
from matrix_bisect.model.probe import Point, Probe
from matrix_bisect.model.recipe import Packages, Source
from matrix_bisect.support.files import cache_folder, lock, make_own_folder, remove
from matrix_bisect.support.serial import digest

from .devices import machine

_SETUP_CAP = 4 * 3600.0


@dataclass(frozen=True)
class Plan:
    """A recipe, resolved. Nothing is installed yet."""

    point: Point
    resolution: Resolution | None
    work: Path
    project: Checkout | None = None
    dependency: Checkout | None = None
    built: dict[str, Source] = field(default_factory=dict)  # by the name of its wheel
    self_installing: Builder | None = None


@dataclass(frozen=True)
class Stage:
    cwd: Path
    variables: dict[str, str]
    point: Point
    environment: Environment | None = None
    lease: Lease | None = None  # None where the environment is not shared
    guarded: bool = False
    notes: tuple[str, ...] = ()


@dataclass
class _Prepared:
    """The result of `setup`, shared by probes that follow each other at one point."""

    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    lock: threading.Lock = field(default_factory=threading.Lock)
    stage: Stage | None = None
    users: int = 0


class Stagehand:
    def __init__(self) -> None:
        self.resolver, self.checkouts = Resolver(), Checkouts()
        self._prepared: dict[str, _Prepared] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        while self._prepared:
            self._prepared.popitem()[1].cleanup.close()

    @contextlib.contextmanager
    def plan(self, probe: Probe, hardware: tuple[str, ...], job: Job) -> Iterator[Plan]:
        recipe = probe.recipe
        with contextlib.ExitStack() as stack:
            work = stack.enter_context(_work_folder())
            if recipe.packages is None:
                python = python_on_path()
                installed = {name: found.version for name, found in distributions(python.path).items()}
                yield Plan(Point("", python.version, installed, {}, recipe.env, hardware, platform.node()), None, work)
                return
            wanted = _without(recipe.packages, recipe.dependency.package if recipe.dependency else None)
            builds = [source.build.command for source in (recipe.project, recipe.dependency) if source and source.build]
            if any("-m pip" in " ".join(command) for command in (*builds, *recipe.setup)):
                wanted = replace(wanted, requirements=(*wanted.requirements, "pip"))  # to run it is to ask for it
            plan = Plan(Point(), self.resolver.resolve(wanted, job), work)
            for source in filter(None, (recipe.dependency, recipe.project)):
                assert plan.resolution
                flavour = digest(source.build, recipe.env, plan.resolution.key) if source.build else ""
                checkout = stack.enter_context(self.checkouts.use(source, flavour, job))
                plan = replace(plan, dependency=checkout) if source.package else replace(plan, project=checkout)
                plan = self._add_source(plan, source, checkout, probe, job)
            resolution, checkouts = plan.resolution, (plan.project, plan.dependency)
            assert resolution
            names = ("", recipe.dependency.package or "" if recipe.dependency else "")
            point = Point(
                key=digest(resolution.key, [c and c.tree for c in checkouts], recipe.env, hardware, machine()),
                python=resolution.python.version,
                installed=resolution.versions,
                revisions={name: c.commit for name, c in zip(names, checkouts, strict=True) if c and c.commit},
                env=recipe.env,
                hardware=hardware,
                host=platform.node(),
                built=tuple(plan.built),
                urls={name: pin.url for name, pin in resolution.pins.items() if pin.url and name not in plan.built},
            )
            yield replace(plan, point=point)

    def _add_source(self, plan: Plan, source: Source, checkout: Checkout, probe: Probe, job: Job) -> Plan:
        assert plan.resolution
        builder = Builder(source, checkout, plan.resolution, self.resolver, probe.recipe.env, plan.work, job)
        if installs_itself(source.build):
            return replace(plan, self_installing=builder)
        wheel = builder.wheel()
        if wheel is None:
            return plan
        name = wheel_name(wheel)
        if source.package and name != source.package:
            raise SetupFailed("unbuildable", f"this commit builds {name}, not {source.package}")
        asked = [r for r in map(Requirement, probe.recipe.wanted.requirements) if canonicalize_name(r.name) == name]
        extras = sorted({*(source.build.extras if source.build else ()), *(e for r in asked for e in r.extras)})
        line = f"{name}{'[' + ','.join(extras) + ']' if extras else ''} @ {wheel.as_uri()}"
        wanted = _without(plan.resolution.wanted, name)
        # As an override too: a commit's own version number may not suit those that depend on it.
        wanted = replace(wanted, requirements=(*wanted.requirements, line), overrides=(*wanted.overrides, line))
        if wanted.exact:  # a lock need not list what this commit depends on
            wanted = replace(
                wanted, exact=False, overrides=tuple(dict.fromkeys(wanted.requirements + wanted.overrides))
            )
        return replace(plan, resolution=self.resolver.resolve(wanted, job), built={**plan.built, name: source})

    @contextlib.contextmanager
    def stage(self, probe: Probe, plan: Plan, job: Job, *, private: bool = False) -> Iterator[Stage]:
        """With `private`, the environment shares no file with any other."""
        if not probe.recipe.setup or plan.project or plan.dependency or probe.stage != "run":
            with contextlib.ExitStack() as stack:
                yield self._set(probe, plan, job, stack, private)
            return
        key = digest(plan.point.key, probe.recipe, probe.folder)
        with self._lock:
            # Setup may write to a folder that all points share, so another point's setup undoes this one.
            for idle in [other for other, held in self._prepared.items() if other != key and not held.users]:
                self._prepared.pop(idle).cleanup.close()
            prepared = self._prepared.setdefault(key, _Prepared())
            prepared.users += 1
        try:
            with prepared.lock:
                if prepared.stage is None:
                    work = prepared.cleanup.enter_context(_work_folder())
                    prepared.stage = self._set(probe, replace(plan, work=work), job, prepared.cleanup, private)
            yield prepared.stage
        finally:
            with self._lock:
                prepared.users -= 1

    def _set(self, probe: Probe, plan: Plan, job: Job, stack: contextlib.ExitStack, private: bool) -> Stage:
        recipe, resolution = probe.recipe, plan.resolution
        own_checkout = plan.project or plan.dependency
        top = own_checkout.top if own_checkout else _top_of(probe)
        if resolution is None:
            prefix = python_on_path()
            filled = {"env": prefix.prefix, "checkout": str(top), "work": str(plan.work)}
            stage = Stage(Path(), inherited(), plan.point)
        else:
            stage = self._install(probe, plan, job, stack, private)
            assert stage.environment
            filled = places(stage.environment, top, plan.work)
        variables = {**stage.variables, "BISECT_WORK": str(plan.work), "BISECT_CHECKOUT": str(top)}
        variables |= {name: fill(value, filled) for name, value in recipe.env.items()}
        cwd = _working_folder(fill(probe.folder, filled), probe, plan)
        for command in recipe.setup if probe.stage == "run" else ():
            job.control.report("setting up")
            where = cwd if "{" not in probe.folder and cwd.is_dir() else Path(recipe.setup_folder or top)
            run_step("setup", fill_command(command, filled), where, variables, _SETUP_CAP, job)
        if probe.stage == "run" and not cwd.is_dir():
            raise SetupFailed("unbuildable", f"the command's folder {cwd} does not exist")
        point = stage.point
        if stage.environment and resolution and not stage.lease:  # setup or the build may have installed more
            now = {name: found.version for name, found in distributions([stage.environment.site_packages]).items()}
            point = replace(point, installed={**(resolution.base.versions if resolution.base else {}), **now})
            prove(resolution, point.installed, only=resolution.wanted.subjects)
        return replace(stage, cwd=cwd, variables=variables, point=point)

    def _install(self, probe: Probe, plan: Plan, job: Job, stack: contextlib.ExitStack, private: bool) -> Stage:
        resolution, lease = plan.resolution, None
        assert resolution
        if probe.stage == "run" and (private or probe.recipe.setup or plan.self_installing):
            folder = stack.enter_context(_work_folder())
            environment = build_environment(resolution, folder, job, copy=private or _edits(probe))
        else:
            lease = stack.enter_context(use_environment(resolution, job))
            environment = lease.environment
        members = environment.members
        installed = {**resolution.versions, **{name: member.version for name, member in members.items()}}
        installed = {n: v for n, v in installed.items() if n in members or n not in resolution.pins}
        prove(resolution, installed)
        if plan.self_installing and probe.stage == "run":
            plan.self_installing.build_into(environment)
        variables = activate(environment, resolution, Path(environment.folder, "jit", plan.point.key))
        # The checkout of a pure project is the same code as its wheel, and its tests may live inside it.
        guarded = [
            *probe.recipe.wanted.subjects,
            *(n for n, s in plan.built.items() if s.package or members[n].compiled),
        ]
        variables["BISECT_GUARD"] = guard(environment, resolution, guarded)
        point = replace(plan.point, installed=dict(sorted(installed.items())))
        notes = (*resolution.notes, *environment.notes)
        return Stage(Path(), variables, point, environment, lease, bool(guarded), notes)


def _edits(probe: Probe) -> bool:
    """Whether setup may write into installed files, which must then not be hard links."""
    return any(re.search(r"\{(env|site-packages)\}|VIRTUAL_ENV", word) for step in probe.recipe.setup for word in step)


def _without(wanted: Packages, name: str | None) -> Packages:
    """Without a package that a source build stands in for."""

    def others(lines: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(line for line in lines if canonicalize_name(Requirement(line).name) != name)

    def rest(table: Mapping[str, object]) -> dict[str, object]:
        return {key: value for key, value in table.items() if key != name}

    if name is None:
        return wanted
    return replace(
        wanted, requirements=others(wanted.requirements), overrides=others(wanted.overrides),
        constraints=others(wanted.constraints), subjects=tuple(n for n in wanted.subjects if n != name),
        newest=rest(wanted.newest), ties=rest(wanted.ties),  # type: ignore[arg-type]
    )  # fmt: skip


def _top_of(probe: Probe) -> Path:
    folder = Path(probe.folder if "{" not in probe.folder else probe.recipe.setup_folder or ".")
    if "{checkout}" not in repr((probe.folder, probe.recipe.env, probe.recipe.setup)):
        return folder
    repository = Repository.around(folder)
    return repository.path if repository else folder


def _working_folder(folder: str, probe: Probe, plan: Plan) -> Path:
    source = probe.recipe.project
    if plan.project and source and not os.path.isabs(folder):
        (plan.project.top / folder).mkdir(parents=True, exist_ok=True)  # an old commit may not have it yet
        return plan.project.top / folder
    if plan.project and source and source.build and folder == source.path and source not in plan.built.values():
        return plan.project.folder  # it was built in place, in our copy
    return Path(folder)


@contextlib.contextmanager
def _work_folder() -> Iterator[Path]:
    home = make_own_folder(cache_folder() / "work") / uuid.uuid4().hex[:12]
    try:
        with lock(home / "use.lock", shared=True):
            (home / "work").mkdir()
            yield home / "work"
    finally:
        remove(home)


def check_interpreter(program: str, stage: Stage) -> None:
    """Another Python than the point's would test something else, and say nothing."""
    found = shutil.which(program, path=stage.variables.get("PATH"))
    if stage.guarded and stage.environment and found and re.fullmatch(r"python[\d.]*|py\.?test", Path(found).name):
        inside = Path(found).is_relative_to(stage.environment.prefix) or (
            not os.path.isabs(found) and "bin" not in found
        )
        if not inside:
            raise SetupFailed("unbuildable", foreign_python(found))


def foreign_python(what: str) -> str:
    return (
        f"{what} belongs to another environment, so it would not see the versions under test; "
        "call `python` or `pytest` by that name, and install pytest with the point (--with pytest)"
    )
