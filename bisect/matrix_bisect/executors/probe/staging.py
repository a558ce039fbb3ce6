"""Turns a plan into a stage: installs the environment, sets the variables, and runs `setup`."""

from __future__ import annotations

import contextlib
import os
import re
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from matrix_bisect.config.command_lines import fill, fill_command
from matrix_bisect.envs.builds.steps import places, run_step
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.resolving.resolution import Resolution
from matrix_bisect.envs.venv.activation import activate, activate_image, inherited
from matrix_bisect.envs.venv.cache import use_environment
from matrix_bisect.envs.venv.environment import Environment, build_environment, prove
from matrix_bisect.envs.venv.installed import distributions
from matrix_bisect.envs.venv.pythons import python_on_path
from matrix_bisect.model.events import Activity
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.support.files import OWN_FOLDER_MARK, cache_folder, lock, make_own_folder, remove

from .folders import has_placeholder, mentions_checkout
from .guards import guarded_packages, hook_variables
from .images import base_of
from .planner import Plan
from .stage import Stage

_SETUP_CAP = 4 * 3600.0
# Without these the command would leave the point's environment, and nothing would notice.
_NEVER_UNSET = re.compile(r"PATH|BISECT_.*")
_NAMES_THE_ENVIRONMENT = re.compile(r"\{(env|site-packages)\}|VIRTUAL_ENV")


@contextlib.contextmanager
def work_folder() -> Iterator[Path]:
    """Lend an empty folder. It is locked meanwhile, so that `bisect gc` leaves it alone."""
    home = make_own_folder(cache_folder() / "work") / uuid.uuid4().hex[:12]
    try:
        with lock(home / "use.lock", shared=True):
            (home / "work").mkdir()
            yield home / "work"
    finally:
        remove(home)


def set_stage(probe: Probe, plan: Plan, job: Job, stack: contextlib.ExitStack, *, private: bool) -> Stage:
    """Return a stage that lasts until `stack` is closed. With `private`, its environment shares no file."""
    top = _top_of_checkout(probe, plan)
    if plan.resolution is None and plan.container:
        base = base_of(plan.container)
        caches = _caches(probe, plan, plan.container.folder)
        stage = Stage(Path(), activate_image(plan.container, base, caches), plan.point, caches=caches)
        stage = replace(stage, shortcuts=("warm-cache",) if _is_warm(caches) else ())
        placeholders = {
            "env": base.python.prefix if base else str(plan.work),
            "checkout": str(top),
            "work": str(plan.work),
        }
    elif plan.resolution is None:
        stage = Stage(Path(), inherited(), plan.point)
        placeholders = {"env": python_on_path().prefix, "checkout": str(top), "work": str(plan.work)}
    else:
        stage = _install(probe, plan, job, stack, private=private)
        assert stage.environment
        placeholders = places(stage.environment, top, plan.work)

    variables = stage.variables | {"BISECT_WORK": str(plan.work), "BISECT_CHECKOUT": str(top)}
    stage = replace(
        stage,
        variables=_with_own_variables(variables, probe.recipe, placeholders),
        cwd=_working_folder(fill(probe.folder, placeholders), probe, plan),
        container=plan.container,
    )
    if probe.stage == "run":
        _run_setup(probe, stage, top, placeholders, job)
    if plan.resolution and stage.environment and not stage.lease:  # setup or the build may have installed more
        installed = _installed_now(plan.resolution, stage.environment)
        stage = replace(stage, point=replace(stage.point, installed=installed))
    return stage


def _install(probe: Probe, plan: Plan, job: Job, stack: contextlib.ExitStack, *, private: bool) -> Stage:
    """Install the plan's packages. Return a stage that still lacks its folder and the recipe's variables."""
    resolution = plan.resolution
    assert resolution
    lease = None
    may_be_changed = private or probe.recipe.setup or plan.self_installing
    if probe.stage == "run" and may_be_changed:
        folder = stack.enter_context(work_folder())
        environment = build_environment(resolution, folder, job, copy=private or _setup_may_edit_files(probe.recipe))
    else:
        lease = stack.enter_context(use_environment(resolution, job))
        environment = lease.environment

    installed = {name: version for name, version in resolution.versions.items() if name not in resolution.pins}
    installed |= {name: member.version for name, member in environment.members.items()}
    prove(resolution, installed)
    shortcuts = plan.shortcuts
    if plan.self_installing and probe.stage == "run":
        shortcuts += tuple(plan.self_installing.build_into(environment))

    caches = _caches(probe, plan, Path(environment.folder))
    if _is_warm(caches):
        shortcuts += ("warm-cache",)
    guarded = guarded_packages(probe, plan, environment)
    return Stage(
        cwd=Path(),
        variables=activate(environment, resolution, caches) | hook_variables(probe, plan, environment, guarded),
        point=replace(plan.point, installed=dict(sorted(installed.items()))),
        environment=environment,
        lease=lease,
        guarded=bool(guarded),
        notes=(*plan.notes, *resolution.notes, *environment.notes),
        shortcuts=shortcuts,
        caches=caches,
    )


def _caches(probe: Probe, plan: Plan, lasting: Path) -> Path:
    """Return the folder for a point's compile caches. It lies in `lasting`, unless they must be empty."""
    if "warm-cache" in probe.avoid:
        return plan.work.with_name("caches")
    return lasting / "jit" / plan.point.key


def _with_own_variables(variables: dict[str, str], recipe: Recipe, placeholders: dict[str, str]) -> dict[str, str]:
    """Return the variables with those that the recipe sets, and without those that it unsets."""
    variables = variables | {name: fill(value, placeholders) for name, value in recipe.env.items()}
    for name in recipe.unset:
        if not _NEVER_UNSET.fullmatch(name):
            variables.pop(name, None)
    return variables


def _run_setup(probe: Probe, stage: Stage, top: Path, placeholders: dict[str, str], job: Job) -> None:
    """Run each step of `setup`. One of them may create the command's folder, which must exist at the end."""
    for command in probe.recipe.setup:
        job.control.report(Activity("setting up"))
        cwd = stage.cwd
        if has_placeholder(probe.folder) or not cwd.is_dir():
            cwd = Path(probe.recipe.setup_folder or top)
        run_step("setup", fill_command(command, placeholders), cwd, stage.variables, _SETUP_CAP, job, stage.container)
    if not stage.cwd.is_dir():
        raise SetupFailed("unbuildable", f"the command's folder {stage.cwd} does not exist")


def _installed_now(resolution: Resolution, environment: Environment) -> dict[str, str]:
    """Return the versions in an environment. Raise SetupFailed if a package under test has been replaced."""
    installed = dict(resolution.base.versions) if resolution.base else {}
    for name, found in distributions([environment.site_packages]).items():
        installed[name] = found.version
    prove(resolution, installed, only=resolution.wanted.subjects)
    return installed


def _is_warm(caches: Path) -> bool:
    """Return whether an earlier run at this point left a file in its compile caches."""
    for folder, _, names in os.walk(caches):
        for name in names:
            is_ours = name.endswith(OWN_FOLDER_MARK) or Path(folder, name).is_symlink()
            if not is_ours:
                return True
    return False


def _setup_may_edit_files(recipe: Recipe) -> bool:
    """Return whether setup may write into installed files, which must then not be hard links."""
    return any(_NAMES_THE_ENVIRONMENT.search(word) for command in recipe.setup for word in command)


def _top_of_checkout(probe: Probe, plan: Plan) -> Path:
    """Return what `{checkout}` stands for. Where we have checked nothing out, that is the user's own tree."""
    if checkout := plan.project or plan.dependency:
        return checkout.top
    folder = Path(probe.folder)
    if has_placeholder(probe.folder):
        folder = Path(probe.recipe.setup_folder or ".")
    if mentions_checkout(probe) and (repository := Repository.around(folder)):
        return repository.path
    return folder


def _working_folder(folder: str, probe: Probe, plan: Plan) -> Path:
    """Return where the command runs. `folder` is the probe's, with its placeholders filled."""
    source = probe.recipe.project
    if not plan.project or not source:
        return Path(folder)
    if not os.path.isabs(folder):
        inside = plan.project.top / folder
        inside.mkdir(parents=True, exist_ok=True)  # an old commit may not have it yet
        return inside
    has_wheel = any(wheel.source == source for wheel in plan.wheels.values())
    was_built_in_place = source.build and not has_wheel
    if was_built_in_place and folder == source.path:
        return plan.project.folder
    return Path(folder)
