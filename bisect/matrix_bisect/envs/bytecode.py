"""
Shares bytecode between environments.

A new environment would compile every module on first import, which costs seconds where installing costs
milliseconds. A package that did not change has the very same files as in the last environment that ran,
so that one's bytecode is valid here, and is hard-linked. Where the files are copies, so is the bytecode,
under their time stamps.
"""

from __future__ import annotations

import contextlib
import filecmp
import os
import struct
import uuid
from pathlib import Path

from matrix_bisect.support.files import cache_folder, write_atomically
from matrix_bisect.support.serial import digest

from .environment import Environment


def is_cold(environment: Environment) -> bool:
    return not Path(environment.folder, "warm").exists()


def borrow(environment: Environment) -> None:
    for name, member in environment.members.items():
        donor = cache_folder() / "bytecode" / member.identity
        if not donor.exists():  # another version of the package still has many files that are the same
            donor = donor.with_name(digest(name, environment.site))
        for folder in member.code_folders if donor.exists() else ():
            with contextlib.suppress(OSError):
                _link(f"{donor}/{folder}", f"{environment.site_packages}/{folder}")


def _link(source: str, target: str) -> None:
    for name in os.listdir(f"{source}/__pycache__"):
        module = name.partition(".")[0] + ".py"
        # pytest's rewritten modules hold their own path, and unlike Python it does not mend that on loading.
        if name.endswith(".pyc") and "pytest" not in name.partition(".")[2]:
            with contextlib.suppress(OSError):
                old, new = f"{source}/{module}", f"{target}/{module}"
                os.makedirs(f"{target}/__pycache__", exist_ok=True)
                if os.path.samefile(old, new):
                    os.link(f"{source}/__pycache__/{name}", f"{target}/__pycache__/{name}")
                elif filecmp.cmp(old, new, shallow=False):
                    code = Path(source, "__pycache__", name).read_bytes()
                    if code[4:16] == _stamp(old):
                        write_atomically(Path(target, "__pycache__", name), code[:4] + _stamp(new) + code[16:])


def _stamp(module: str) -> bytes:
    """The part of a bytecode file's header that ties it to its source (PEP 552)."""
    status = os.stat(module)
    return struct.pack("<III", 0, int(status.st_mtime) & 0xFFFFFFFF, status.st_size & 0xFFFFFFFF)


def lend(environment: Environment) -> None:
    folder = cache_folder() / "bytecode"
    with contextlib.suppress(OSError):
        folder.mkdir(exist_ok=True)
        for name, member in environment.members.items():
            for key in (member.identity, digest(name, environment.site)) if member.code_folders else ():
                aside = folder / uuid.uuid4().hex
                aside.symlink_to(environment.site_packages)
                aside.replace(folder / key)
        Path(environment.folder, "warm").touch()
