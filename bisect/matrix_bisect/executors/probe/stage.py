"""Sets the stage for a probe: checkouts, builds, the environment, `setup`, and the variables."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from matrix_bisect.config.command_lines import fill, fill_command
from matrix_bisect.envs.builds.steps import places, run_step
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.venv.activation import activate, guard, inherited
from matrix_bisect.envs.venv.cache import Lease, use_environment
from matrix_bisect.envs.venv.environment import Environment, build_environment, prove
from matrix_bisect.envs.venv.installed import distributions
from matrix_bisect.envs.venv.pythons import python_on_path
from matrix_bisect.model.probe import Point, Probe, Shortcut
from matrix_bisect.support.files import OWN_FOLDER_MARK, cache_folder, lock, make_own_folder, remove
from matrix_bisect.support.serial import digest

from .planner import Plan, Planner

_SETUP_CAP = 4 * 3600.0
# Without these the command would leave the point's environment, and nothing would notice.
_NEVER_UNSET = re.compile(r"PATH|BISECT_.*")


@dataclass(frozen=True)
class Stage:
    cwd: Path
    variables: dict[str, str]
    point: Point
    environment: Environment | None = None
    lease: Lease | None = None  # None where the environment is not shared
    guarded: bool = False
    notes: tuple[str, ...] = ()
    shortcuts: tuple[Shortcut, ...] = ()


@dataclass
class _Prepared:
    """The result of `setup`, shared by probes that follow each other at one point."""

    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    lock: threading.Lock = field(default_factory=threading.Lock)
    stage: Stage | None = None
    users: int = 0


class EnvironmentPreparer:
    def __init__(self) -> None:
        self.planner = Planner()
        self.resolver, self.checkouts = self.planner.memory.resolver, self.planner.checkouts
        self._prepared: dict[str, _Prepared] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        while self._prepared:
            self._prepared.popitem()[1].cleanup.close()

    @contextlib.contextmanager
    def plan(self, probe: Probe, hardware: tuple[str, ...], job: Job) -> Iterator[Plan]:
        with _work_folder() as work, self.planner.plan(probe, hardware, work, job) as plan:
            yield plan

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
        for name in recipe.unset:
            if not _NEVER_UNSET.fullmatch(name):
                variables.pop(name, None)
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
        caches = Path(environment.folder, "jit", plan.point.key)
        if "warm-cache" in probe.avoid:
            caches = plan.work.with_name("caches")
        shortcuts = (*plan.shortcuts, "warm-cache") if _is_warm(caches) else plan.shortcuts
        variables = activate(environment, resolution, caches)
        guarded = _guarded(probe, plan, environment)
        copied = [product for name, (_, product) in plan.built.items() if product.site and name in guarded]
        modules = [module for product in copied if product.layout for module in product.layout.modules]
        variables["BISECT_GUARD"] = ",".join(filter(None, [guard(environment, resolution, guarded), *modules]))
        variables["BISECT_GUARD_PATH"] = os.pathsep.join(str(product.site) for product in copied)
        names_tests = probe.recipe.project and probe.recipe.project.tests
        if names_tests and not any("--cov-fail-under" in word for command in probe.commands for word in command):
            variables["BISECT_PART_OF_SUITE"] = "1"
        if probe.recipe.project and probe.recipe.project.declared and probe.recipe.project.commit:
            variables["BISECT_OWN_MODULES"] = guard(environment, resolution, [*plan.built, *guarded])
        variables["BISECT_MARKERS"] = ",".join(plan.markers)
        point = replace(plan.point, installed=dict(sorted(installed.items())))
        notes = (*plan.notes, *resolution.notes, *environment.notes)
        return Stage(Path(), variables, point, environment, lease, bool(guarded), notes, shortcuts)


def _is_warm(caches: Path) -> bool:
    """Return whether an earlier run at this point left a file in its compile caches. Links are ours."""
    files = (os.path.join(folder, name) for folder, _, names in os.walk(caches) for name in names)
    files = (file for file in files if not file.endswith(OWN_FOLDER_MARK))
    return not all(map(os.path.islink, files))


def _edits(probe: Probe) -> bool:
    """Whether setup may write into installed files, which must then not be hard links."""
    return any(re.search(r"\{(env|site-packages)\}|VIRTUAL_ENV", word) for step in probe.recipe.setup for word in step)


def _guarded(probe: Probe, plan: Plan, environment: Environment) -> list[str]:
    """Return the packages that a source folder of the same name must not stand in for."""
    names = list(probe.recipe.wanted.subjects)
    for name, (source, product) in plan.built.items():
        # The project's checkout is the same code as its wheel once it has the compiled files, and may hold tests.
        lacks_binaries = environment.members[name].compiled and not (product.layout and source.commit)
        if source.package or lacks_binaries:
            names.append(name)
    return names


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
    has_wheel = any(built == source for built, _ in plan.built.values())
    if plan.project and source and source.build and folder == source.path and not has_wheel:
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
