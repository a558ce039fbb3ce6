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

# The parts of a bytecode file (PEP 552).
_MAGIC = slice(0, 4)  # says which Python wrote it
_FLAGS = slice(4, 8)
_STAMP = slice(4, 16)  # the flags, and then the source's time and size, or its hash
_CODE = slice(16, None)
_CHECKED_BY_HASH = struct.pack("<I", 0b11)
_LOW_32_BITS = 0xFFFFFFFF


def is_cold(environment: Environment) -> bool:
    """Return whether no probe has run in this environment yet, so that it has little bytecode."""
    return not _warm_mark(environment).exists()


def borrow(environment: Environment) -> None:
    """Give an environment the bytecode that others have lent, for each module that is the same in both."""
    for name, member in environment.members.items():
        donor = _donors() / member.identity
        if not donor.exists():  # another version of the package still has many files that are the same
            donor = _donors() / _key_for_any_version(name, environment)
        if not donor.exists():
            continue
        for folder in member.code_folders:
            with contextlib.suppress(OSError):
                share_folder(donor / folder, environment.site_packages / folder)


def lend(environment: Environment) -> None:
    """Offer the bytecode of an environment that has run to those that come after it."""
    donors = _donors()
    with contextlib.suppress(OSError):
        donors.mkdir(exist_ok=True)
        for name, member in environment.members.items():
            if member.code_folders:
                _replace_link(donors / member.identity, environment.site_packages)
                _replace_link(donors / _key_for_any_version(name, environment), environment.site_packages)
        _warm_mark(environment).touch()


def _warm_mark(environment: Environment) -> Path:
    return Path(environment.folder, "warm")


def _donors() -> Path:
    """Return the folder that has a link for each package, to the site-packages where that package ran last."""
    return cache_folder() / "bytecode"


def _key_for_any_version(name: str, environment: Environment) -> str:
    return digest(name, environment.site)


def _replace_link(link: Path, target: Path) -> None:
    aside = link.with_name(uuid.uuid4().hex)
    aside.symlink_to(target)
    aside.replace(link)


def share_folder(old: Path, new: Path) -> None:
    """Give the modules in the folder `new` the bytecode of those in `old`, where they are the same."""
    for filename in os.listdir(old / "__pycache__"):
        if not filename.endswith(".pyc"):
            continue
        module = filename.partition(".")[0] + ".py"
        with contextlib.suppress(OSError, ValueError, EOFError):
            _share_file(filename, old / module, new / module)


def _share_file(filename: str, old: Path, new: Path) -> None:
    """Give the module `new` the bytecode file of this name that the module `old` has, if the two are the same."""
    theirs = old.with_name("__pycache__") / filename
    ours = new.with_name("__pycache__") / filename
    is_by_pytest = "pytest" in filename.partition(".")[2]  # such as test_a.cpython-312-pytest-8.3.4.pyc
    is_one_file = old.samefile(new)
    ours.parent.mkdir(exist_ok=True)
    if is_one_file and not is_by_pytest:
        os.link(theirs, ours)
    elif is_one_file or filecmp.cmp(old, new, shallow=False):
        adapted = _adapted(theirs.read_bytes(), old, new, is_by_pytest=is_by_pytest)
        if adapted:
            write_atomically(ours, adapted)


def _adapted(content: bytes, old: Path, new: Path, *, is_by_pytest: bool) -> bytes | None:
    """Return the bytecode file of the module `old` as `new` needs it, or None if it cannot be used."""
    if content[_FLAGS] == _CHECKED_BY_HASH:
        stamp = content[_STAMP]
    elif content[_STAMP] == _stamp_of(old):
        stamp = _stamp_of(new)
    else:
        return None  # it is out of date

    code = content[_CODE]
    if is_by_pytest:
        # pytest's rewritten modules hold their own path, and unlike Python it does not mend that on loading.
        if content[_MAGIC] != MAGIC_NUMBER:
            return None  # we can only load the code of our own Python
        code = marshal.dumps(_moved(marshal.loads(code), str(new)))
    return content[_MAGIC] + stamp + code


def _stamp_of(module: Path) -> bytes:
    """Return the part of a bytecode file's header that ties it to this source file by time and size."""
    status = module.stat()
    no_flags = 0
    return struct.pack("<III", no_flags, int(status.st_mtime) & _LOW_32_BITS, status.st_size & _LOW_32_BITS)


def _moved(code: CodeType, file: str) -> CodeType:
    """Return this code, and all the functions in it, as if they were from another file."""
    constants = []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            constant = _moved(constant, file)
        constants.append(constant)
    return code.replace(co_filename=file, co_consts=tuple(constants))
