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
import marshal
import os
import struct
import uuid
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import CodeType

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
        if name.endswith(".pyc"):
            with contextlib.suppress(OSError, ValueError, EOFError):
                _share(name, Path(source, module), Path(target, module))


def _share(name: str, old: Path, new: Path) -> None:
    """Give the module `new` the bytecode file `name` of the module `old`, if the two are the same."""
    theirs, ours = (module.with_name("__pycache__") / name for module in (old, new))
    is_rewritten = "pytest" in name.partition(".")[2]
    is_one_file = old.samefile(new)
    ours.parent.mkdir(exist_ok=True)
    if is_one_file and not is_rewritten:
        os.link(theirs, ours)
    elif is_one_file or filecmp.cmp(old, new, shallow=False):
        code = theirs.read_bytes()
        is_checked_by_hash = code[4:8] == struct.pack("<I", 0b11)
        if not (is_checked_by_hash or code[4:16] == _stamp(str(old))) or (is_rewritten and code[:4] != MAGIC_NUMBER):
            return
        # pytest's rewritten modules hold their own path, and unlike Python it does not mend that on loading.
        body = marshal.dumps(_moved(marshal.loads(code[16:]), str(new))) if is_rewritten else code[16:]
        write_atomically(ours, (code[:16] if is_checked_by_hash else code[:4] + _stamp(str(new))) + body)


def _moved(code: CodeType, file: str) -> CodeType:
    inner = tuple(_moved(value, file) if isinstance(value, CodeType) else value for value in code.co_consts)
    return code.replace(co_filename=file, co_consts=inner)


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
