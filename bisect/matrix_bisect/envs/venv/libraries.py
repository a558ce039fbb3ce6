"""Makes the shared libraries in an environment's wheels win over the machine's, such as a container's own cuDNN."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from .base import Base
from .environment import Environment

# A GPU's driver must match the kernel's module, so it is always the machine's.
_DRIVER = re.compile(r"lib(cuda|nvidia-|ze_intel_gpu)\b")
_CUDNN_VARIABLES = ("CUDNN_PATH", "CUDNN_HOME", "CUDNN_ROOT")


class _OwnLibraries:
    """The shared libraries that an environment's wheels have brought."""

    def __init__(self, environment: Environment) -> None:
        self.by_name: dict[str, Path] = {}
        for member in environment.members.values():
            for path in member.libraries:
                name = Path(path).name
                if not _DRIVER.match(name):
                    self.by_name[name] = environment.site_packages / path
        self._by_stem = {_stem(name): path for name, path in self.by_name.items()}

    def counterpart(self, name: str) -> Path | None:
        """Return our library of this name, or else the same library with another version number."""
        return self.by_name.get(name) or self._by_stem.get(_stem(name))


def prefer_own_libraries(environment: Environment, base: Base | None, variables: dict[str, str], in_image: set[str] | None = None) -> None:
    """
    Change the variables that would lead a command to another copy of a library that the environment has.

    Our folders go in front of LD_LIBRARY_PATH wherever it has a library of the same name. Nothing is taken out of it,
    since the GPU's driver may lie beside the library that must lose.

    `in_image` are the libraries on the LD_LIBRARY_PATH of an image, whose folders cannot be read from here.
    """
    own = _OwnLibraries(environment)
    inherited = [folder for folder in variables.get("LD_LIBRARY_PATH", "").split(os.pathsep) if folder]
    rivals = _libraries_in(inherited) if in_image is None else set(in_image)
    if base:
        rivals |= _replacing_the_bases(environment, base) & own.by_name.keys()
    front = _folders_that_win_over(rivals, own, environment)
    if front:
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(dict.fromkeys([*front, *inherited]))

    if "LD_PRELOAD" in variables:
        preloaded = re.split(r"[:\s]+", variables["LD_PRELOAD"])
        variables["LD_PRELOAD"] = ":".join(path for path in preloaded if not own.counterpart(Path(path).name))
    if own.counterpart("libcudnn.so"):
        for name in _CUDNN_VARIABLES:
            variables.pop(name, None)


def _stem(name: str) -> str:
    """Return a library's name without its suffix and version: libcudnn for libcudnn.so.9."""
    return name.partition(".so")[0]


def _libraries_in(folders: Iterable[str]) -> set[str]:
    names: set[str] = set()
    for folder in folders:
        with contextlib.suppress(OSError):
            names.update(name for name in os.listdir(folder) if ".so" in name)
    return names


def _replacing_the_bases(environment: Environment, base: Base) -> set[str]:
    """Return the names of the libraries in those packages that the base environment has too."""
    names: set[str] = set()
    for package, member in environment.members.items():
        if package in base.installed:
            names.update(Path(path).name for path in member.libraries)
    return names


def _folders_that_win_over(rivals: Iterable[str], own: _OwnLibraries, environment: Environment) -> list[str]:
    """Return the folders in which a loader finds our libraries under these names."""
    folders = []
    aliases = {}
    for name in sorted(rivals):
        library = own.counterpart(name)
        if not library:
            continue
        folders.append(str(library.parent))
        # Wheels hold libcudnn.so.9 alone, and a loader may ask for libcudnn.so.
        if name.endswith(".so") and name not in own.by_name:
            aliases[name] = library
    if aliases:
        folders.append(str(_make_aliases(aliases, environment)))
    return folders


def _make_aliases(aliases: dict[str, Path], environment: Environment) -> Path:
    """Link each name to its library, and return the folder with the links."""
    folder = Path(environment.folder, "aliases")
    folder.mkdir(exist_ok=True)
    for name, library in aliases.items():
        with contextlib.suppress(FileExistsError):
            (folder / name).symlink_to(library)
    return folder
