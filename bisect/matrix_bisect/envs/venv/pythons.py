"""Finds an interpreter on this machine. None is ever downloaded."""

from __future__ import annotations

import functools
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging import tags
from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from matrix_bisect.envs.errors import SetupFailed

# Finding uv and listing wheel tags read these. Before Python 3.12, a second thread can see them half filled in.
sysconfig.get_config_vars()

_QUESTION = """
import json, os, platform, sys
version = platform.python_version()
print(json.dumps([os.path.realpath(getattr(sys, "_base_executable", sys.executable)), sys.prefix,
    getattr(sys, "abiflags", ""), [p for p in sys.path if os.path.isdir(p)], {
    "python_version": "%d.%d" % sys.version_info[:2], "python_full_version": version.rstrip("+"),
    "implementation_name": sys.implementation.name, "implementation_version": version.rstrip("+"),
    "platform_python_implementation": platform.python_implementation(),
    "sys_platform": sys.platform, "platform_machine": platform.machine()}]))
"""


@dataclass(frozen=True)
class Python:
    executable: str
    base: str  # the interpreter behind a virtual environment
    prefix: str
    abiflags: str
    path: list[str]
    markers: dict[str, str]

    @property
    def version(self) -> str:
        return self.markers["python_full_version"]

    @property
    def target(self) -> str:
        """What a lock is made for."""
        names = ("implementation_name", "python_version", "sys_platform", "platform_machine")
        return "-".join(self.markers[name] for name in names)

    @property
    def site_folders(self) -> list[str]:
        return [folder for folder in self.path if re.search(r"/(site|dist)-packages$", folder)]

    @functools.cached_property
    def wheel_tags(self) -> frozenset[tags.Tag]:
        version = tuple(map(int, self.markers["python_version"].split(".")))
        interpreter, platforms = "cp{}{}".format(*version), list(tags.platform_tags())
        native = tags.cpython_tags(version, [interpreter + self.abiflags], platforms)
        cpython = self.markers["implementation_name"] == "cpython"
        return frozenset([*(native if cpython else ()), *tags.compatible_tags(version, interpreter, platforms)])


@functools.cache
def inspect(executable: str, isolated: bool = True) -> Python | None:
    try:
        command = [executable, "-B", *(["-I"] if isolated else []), "-c", _QUESTION]
        answer = subprocess.run(command, capture_output=True, timeout=60, check=True, cwd="/").stdout
        return Python(executable, *json.loads(answer.splitlines()[-1]))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError, TypeError):
        return None


def _fits(python: Python, wanted: str) -> bool:
    if wanted.endswith("t") != ("t" in python.abiflags):
        return False
    specifier = wanted if wanted[0] in "<>=!~" else f"=={wanted.removesuffix('t')}.*"
    return SpecifierSet(specifier).contains(python.version, prereleases=True)


def installed_pythons(hint: str = "3") -> Iterator[Python]:
    """Ours first, then those on PATH, then those of uv and pyenv."""

    def executables() -> Iterator[str | Path | None]:
        yield sys.executable
        yield from (shutil.which(name) for name in (f"python{hint}", "python3", "python"))
        managed = subprocess.run([find_uv_bin(), "python", "dir"], capture_output=True, text=True, check=False)
        pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv") / "versions"
        for folder in filter(os.path.isdir, (Path(managed.stdout.strip() or pyenv), pyenv)):
            yield from sorted(folder.glob(f"*{hint.removesuffix('t')}*/bin/python3"), reverse=True)
        for folder in map(Path, os.get_exec_path()):
            yield from sorted(file for file in folder.glob("python3.*") if file.suffix[1:].isdigit())

    seen = set()
    for executable in filter(None, executables()):
        if (python := inspect(str(executable))) and python.base not in seen:
            seen.add(python.base)
            yield python


@functools.cache
def find_python(wanted: str | None, base_env: str | None = None) -> Python:
    """`wanted` is a version, a specifier, a name on PATH or a path; by default, the one that runs us."""
    numbered = wanted and re.fullmatch(r"(?:c?python)?(\d+(\.\d+){0,2}t?)|((,? ?(<|>|[<>=!~]=) ?\d+(\.\d+)+)+)", wanted)
    number = numbered and (numbered[1] or numbered[3])
    if base_env:
        found = next(filter(None, (inspect(f"{base_env}/bin/{name}") for name in ("python", "python3"))), None)
        if not found:
            raise SetupFailed("unavailable", f"the base environment {base_env} has no bin/python")
        if number and not _fits(found, number):
            raise SetupFailed("unavailable", f"needs Python {wanted}, but the base environment has {found.version}")
        return found
    if number:
        hint = ".".join(number.split(".")[:2]) if number[0].isdigit() else "3"
        found = next((python for python in installed_pythons(hint) if _fits(python, number)), None)
    else:
        found = inspect(os.path.abspath(shutil.which(wanted) or wanted) if wanted else sys.executable)
    if not found:
        remedy = f"; `uv python install '{number}'` installs it" if number else ""
        raise SetupFailed("unavailable", f"Python {wanted} was not found{remedy}")
    return found


def python_on_path() -> Python:
    executable = shutil.which("python") or shutil.which("python3")
    found = executable and inspect(os.path.abspath(executable), isolated=False)
    if not found:
        raise SetupFailed("unavailable", "there is no working `python` on PATH; activate one, or use --with")
    return found
