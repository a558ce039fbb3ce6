"""Reads a requirements file or a lock, whatever its format, and turns it into pins."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import tomli
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix_bisect.config.table import parse_requirement
from matrix_bisect.support import secrets
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text, read_toml

from .listing import Requirements
from .locked import Lock, Locked, as_requirements
from .markers import applies
from .pastes import read_paste
from .pdm import read_pdm_lock
from .pip_format import read_pip_format
from .pipenv import read_pipfile_lock
from .places import locate_requirement, project_name
from .poetry import read_poetry_lock
from .pylock import read_pylock
from .uv_lock import read_uv_lock

__all__ = [
    "Requirements",
    "applies",
    "locate_requirement",
    "pin_requirement",
    "pins_of",
    "project_name",
    "read_requirements",
]

_TOML_LOCK = re.compile(r"(?m)^\s*(\[\[packages?\]\]|lock[-_]version\s*=)")
_PIPFILE_LOCK = re.compile(r'(?s)\s*\{.*"_meta"')


def read_requirements(
    file: Path,
    *,
    extras: Collection[str] = (),
    groups: Collection[str] = (),
    folder: Path | None = None,
    read: Callable[[Path], str] = read_text,
) -> Requirements:
    """
    Read a file in pip's format, or a lock of uv, Poetry, PDM or pipenv, a pylock.toml, or a paste.

    A lock gives the packages of all its extras and groups. Where some of those conflict, `extras` and `groups`
    choose. The project in the lock's own folder is left out; other folders come as `name @ file://...`. Their
    paths start from `folder`, which is by default where the lock is. `read` can take the files from a commit.
    """
    if file.name == "pyproject.toml":
        return _read_dependencies(file)
    text = read(file).replace("\u00a0", " ")
    is_toml = _TOML_LOCK.search(text)
    if not is_toml and not _PIPFILE_LOCK.match(text):
        return read_paste(text) or read_pip_format(text, file, read)
    secrets.learn(text)
    chosen = frozenset(canonicalize_name(name) for name in (*extras, *groups))
    try:
        data = tomli.loads(text) if is_toml else json.loads(text)
        lock = Lock(data, file, folder or file.parent, chosen, read)
        return as_requirements(_reader_for(data)(lock), lock)
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError, UsageError) as error:
        raise UsageError(f"{file} is not a lock file that can be read: {error}") from None


def _reader_for(data: dict[str, Any]) -> Callable[[Lock], list[Locked]]:
    """Tell the format by the content, since people rename a lock to keep two of them."""
    if "_meta" in data:
        return read_pipfile_lock
    if "packages" in data or "lock-version" in data:
        return read_pylock
    if "lock_version" in data.get("metadata", {}):
        return read_pdm_lock
    if "version" in data:
        return read_uv_lock
    return read_poetry_lock


def _read_dependencies(file: Path) -> Requirements:
    project = read_toml(file).get("project", {})
    listed = project.get("dependencies", []) if isinstance(project, dict) else []
    lines = listed if isinstance(listed, list) else [listed]
    return Requirements([str(parse_requirement(str(line))) for line in lines])


def pins_of(requirements: Iterable[str], markers: Mapping[str, str], where: object) -> dict[str, str]:
    """For each package, its version, or `@ URL`."""
    pins: dict[str, str] = {}
    for requirement in map(Requirement, requirements):
        if not applies(requirement, markers):
            continue
        exact = [s.version for s in requirement.specifier if s.operator in ("==", "===") and "*" not in s.version]
        if not exact and not requirement.url:
            raise UsageError(
                f"{where}: {requirement} is not pinned to one version; a lock file is what pip-compile or "
                "`pip freeze` writes"
            )
        name, pin = (canonicalize_name(requirement.name), f"@ {requirement.url}" if requirement.url else exact[0])
        if pins.setdefault(name, pin) != pin:
            raise UsageError(f"{where} pins {name} twice, to {pins[name]} and to {pin}")
    return pins


def pin_requirement(name: str, pin: str) -> str:
    return f"{name} {pin}" if pin.startswith("@") else f"{name}=={pin}"
