"""Finds an interpreter on this machine. None is ever downloaded."""

from __future__ import annotations

from matrix_bisect.envs.images.container import Container
from matrix_bisect.envs.images.contents import python_program, variables_inside
from matrix_bisect.envs.images.pulling import open_image
from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.image import Image
from matrix_bisect.model.recipe import Packages
from collections.abc import Mapping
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

# An interpreter runs this to tell us the fields of `Python`. It may be much older than ours.
_DESCRIBE_YOURSELF = """
import json, os, platform, sys
version = platform.python_version().rstrip("+")
print(json.dumps({
    "base": os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
    "prefix": sys.prefix,
    "abiflags": getattr(sys, "abiflags", ""),
    "path": [folder for folder in sys.path if os.path.isdir(folder)],
    "markers": {
        "python_version": "%d.%d" % sys.version_info[:2],
        "python_full_version": version,
        "implementation_name": sys.implementation.name,
        "implementation_version": version,
        "platform_python_implementation": platform.python_implementation(),
        "sys_platform": sys.platform,
        "platform_machine": platform.machine(),
    },
}))
"""
_LONGEST_START = 60  # seconds

_VERSION = re.compile(r"(?:c?python)?(\d+(?:\.\d+){0,2}t?)")  # such as 3.12, python3.12.4 or 3.13t
_SPECIFIER = re.compile(r"(,? ?(<|>|[<>=!~]=) ?\d+(\.\d+)+)+")  # such as >=3.10,<3.13


@dataclass(frozen=True)
class Python:
    """An interpreter, as it describes itself."""

    executable: str
    base: str  # the interpreter behind a virtual environment
    prefix: str
    abiflags: str  # "t" is for a free-threaded build
    path: list[str]  # the folders of sys.path
    markers: dict[str, str]  # the values that the markers of requirements are held against
    container: Container | None = None  # the one that its paths are in, and that whatever uses it must run in

    @property
    def variables(self) -> Mapping[str, str]:
        """The variables that a command beside it starts from: ours, or those of its image."""
        return variables_inside(self.container) if self.container else os.environ

    @property
    def version(self) -> str:
        """Its full version, such as 3.12.4."""
        return self.markers["python_full_version"]

    @property
    def target(self) -> str:
        """What a lock is made for, such as cpython-3.12-linux-x86_64."""
        names = ("implementation_name", "python_version", "sys_platform", "platform_machine")
        return "-".join(self.markers[name] for name in names)

    @property
    def site_folders(self) -> list[str]:
        """The folders that hold its installed packages."""
        return [folder for folder in self.path if folder.endswith(("/site-packages", "/dist-packages"))]

    @functools.cached_property
    def wheel_tags(self) -> frozenset[tags.Tag]:
        """The tags of the wheels that it can install."""
        version = [int(part) for part in self.markers["python_version"].split(".")]
        interpreter = f"cp{version[0]}{version[1]}"
        platforms = list(tags.platform_tags())
        supported = set(tags.compatible_tags(version, interpreter, platforms))
        if self.markers["implementation_name"] == "cpython":
            supported.update(tags.cpython_tags(version, [interpreter + self.abiflags], platforms))
        return frozenset(supported)


def python_for(wanted: Packages) -> Python:
    """Return the Python that these packages are installed for, or raise SetupFailed. An image is pulled for this."""
    if not wanted.image:
        return find_python(wanted.python, wanted.base_env)
    version = _version_or_specifier(wanted.python)
    program = f"{wanted.base_env}/bin/python" if wanted.base_env else None
    if wanted.python and not version:
        program = wanted.python
    python = python_of_container(open_image(wanted.image), program)
    if version and not _fits(python, version):
        raise SetupFailed("unavailable", f"needs Python {wanted.python}, but the image has {python.version}")
    return python


def python_in(image: Image, job: Job | None = None) -> Python:
    """Return the Python that is first on an image's PATH, or raise SetupFailed."""
    return python_of_container(open_image(image, job))


def python_of_container(container: Container, program: str | None = None) -> Python:
    """Return a Python of an image: this program, or else the first on its PATH."""
    executable = program or python_program(container)
    if not executable:
        raise SetupFailed("unavailable", f"needs a Python, and {container.reference} has none on its PATH")
    output = container.answer(lambda _: (executable, "-B", "-c", _DESCRIBE_YOURSELF)) / "stdout"
    return Python(executable, **json.loads(output.read_bytes().splitlines()[-1]), container=container)


@functools.cache
def find_python(wanted: str | None, base_env: str | None = None) -> Python:
    """
    Return the Python that is wanted, or raise SetupFailed.

    `wanted` is a version, a specifier, a name on PATH or a path. None stands for the one that runs us. A base
    environment brings its own Python, which must then be of the wanted version.
    """
    version = _version_or_specifier(wanted)
    if base_env:
        python = _python_of(base_env)
        if version and not _fits(python, version):
            raise SetupFailed("unavailable", f"needs Python {wanted}, but the base environment has {python.version}")
        return python

    if version:
        for python in installed_pythons(_hint_for(version)):
            if _fits(python, version):
                return python
        remedy = f"`uv python install '{version}'` installs it"
        raise SetupFailed("unavailable", f"Python {wanted} was not found; {remedy}")

    executable = sys.executable
    if wanted:
        executable = os.path.abspath(shutil.which(wanted) or wanted)
    if found := _inspect(executable):
        return found
    raise SetupFailed("unavailable", f"Python {wanted} was not found")


def python_on_path() -> Python:
    """Return the Python that the user's shell would start, with all that it would import. Raise if there is none."""
    executable = shutil.which("python") or shutil.which("python3")
    if executable and (python := _inspect(os.path.abspath(executable), isolated=False)):
        return python
    raise SetupFailed("unavailable", "there is no working `python` on PATH; activate one, or use --with")


def installed_pythons(hint: str = "3") -> Iterator[Python]:
    """Yield each Python on this machine once. `hint` is a version, such as 3.12, that is looked for by name."""
    seen = set()
    for executable in _executables(hint):
        python = _inspect(str(executable))
        if python and python.base not in seen:
            seen.add(python.base)
            yield python


def _executables(hint: str) -> Iterator[str | Path]:
    """Yield what may be a Python: ours first, then the usual names on PATH, those of uv and pyenv, and the rest."""
    yield sys.executable
    for name in (f"python{hint}", "python3", "python"):
        if executable := shutil.which(name):
            yield executable
    for folder in _folders_of_managed_pythons():
        yield from sorted(folder.glob(f"*{hint.removesuffix('t')}*/bin/python3"), reverse=True)
    for on_path in os.get_exec_path():
        named_alike = sorted(Path(on_path).glob("python3.*"))
        yield from (file for file in named_alike if file.suffix[1:].isdigit())  # not python3.12-config


def _folders_of_managed_pythons() -> list[Path]:
    """Return the folders into which uv and pyenv have installed Pythons."""
    folders = []
    answer = subprocess.run([find_uv_bin(), "python", "dir"], capture_output=True, text=True, check=False)
    if of_uv := answer.stdout.strip():
        folders.append(Path(of_uv))
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    folders.append(pyenv / "versions")
    return [folder for folder in folders if os.path.isdir(folder)]


@functools.cache
def _inspect(executable: str, isolated: bool = True) -> Python | None:
    """Ask an interpreter about itself. Return None if it does not work."""
    command = [executable, "-B"]
    if isolated:
        command.append("-I")
    command += ["-c", _DESCRIBE_YOURSELF]
    try:
        output = subprocess.run(command, capture_output=True, timeout=_LONGEST_START, check=True, cwd="/").stdout
        last_line = output.splitlines()[-1]  # a .pth file or sitecustomize may have printed before it
        return Python(executable, **json.loads(last_line))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError, TypeError):
        return None


def _python_of(base_env: str) -> Python:
    for name in ("python", "python3"):
        if python := _inspect(f"{base_env}/bin/{name}"):
            return python
    raise SetupFailed("unavailable", f"the base environment {base_env} has no bin/python")


def _version_or_specifier(wanted: str | None) -> str | None:
    """Return the version or the specifier that is wanted. A path or any other name gives None."""
    if not wanted:
        return None
    if version := _VERSION.fullmatch(wanted):
        return version[1]
    if _SPECIFIER.fullmatch(wanted):
        return wanted
    return None


def _hint_for(version: str) -> str:
    """Return the number that the name of such a Python is likely to have: 3.12 for 3.12.4, and 3 for a specifier."""
    if not version[0].isdigit():
        return "3"
    return ".".join(version.split(".")[:2])


def _fits(python: Python, version: str) -> bool:
    """Return whether a Python is of this version, or meets this specifier. A free-threaded one must be asked for."""
    if version.endswith("t") != ("t" in python.abiflags):
        return False
    is_specifier = version[0] in "<>=!~"
    specifier = version if is_specifier else f"=={version.removesuffix('t')}.*"
    return SpecifierSet(specifier).contains(python.version, prereleases=True)
