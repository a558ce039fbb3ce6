"""Builds a checkout with the user's own command."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from matrix_bisect.config.command_lines import fill_command
from matrix_bisect.envs.venv.environment import Environment
from matrix_bisect.inputs.packages.places import project_name
from matrix_bisect.model.events import Activity
from matrix_bisect.model.recipe import Build
from matrix_bisect.support.files import source_files

from .request import BuildRequest
from .steps import marked_as_building, places, run_step
from .wheels import wheel_name

_PIP_INSTALL = re.compile(r"\bpip\d?\b.*\binstall\b")
_SETUP_PY_INSTALL = re.compile(r"setup\.py\b.*\b(develop|install)\b")
_WHEEL_PATTERNS = ("*.whl", "*/*.whl", "*/*/*.whl")


def installs_itself(build: Build | None) -> bool:
    """Return whether a build's command is like `pip install -e .`, and needs an environment that it may write to."""
    if build is None:
        return False
    text = " ".join(build.command)
    return bool(_PIP_INSTALL.search(text) or _SETUP_PY_INSTALL.search(text))


def run_build_command(request: BuildRequest, environment: Environment, variables: Mapping[str, str]) -> Path | None:
    """Run the command. Return the wheel that it left, or None if it only built in place."""
    build = request.source.build
    assert build
    checkout = request.checkout
    cwd = request.project_folder or checkout.folder
    if build.folder:
        cwd = checkout.top / build.folder
    cwd.mkdir(parents=True, exist_ok=True)
    command = fill_command(build.command, places(environment, checkout.top, request.work))

    request.job.control.report(Activity("building"))
    before = _wheel_times(request, cwd)
    with marked_as_building(checkout.build_marker):
        run_step("the build", command, cwd, variables, build.timeout, request.job, request.resolution.python.container)
    after = _wheel_times(request, cwd)
    new = {wheel: time for wheel, time in after.items() if before.get(wheel) != time}
    return _own_wheel(request, new)


def _wheel_times(request: BuildRequest, cwd: Path) -> dict[Path, int]:
    """Return when each wheel was written, in the places where a command may leave one."""
    files = list(source_files(request.work))
    for folder in (cwd, request.checkout.top):
        for pattern in _WHEEL_PATTERNS:
            files += folder.glob(pattern)
    return {file: file.stat().st_mtime_ns for file in files if file.suffix == ".whl"}


def _own_wheel(request: BuildRequest, times: Mapping[Path, int]) -> Path | None:
    """Return the newest wheel that is named like the project, or else the newest of all."""
    if not times:
        return None
    name = request.source.package
    if not name and request.project_folder:
        name = project_name(request.project_folder)
    named_like_it = [wheel for wheel in times if wheel_name(wheel) == name]
    return max(named_like_it or list(times), key=lambda wheel: times[wheel])
