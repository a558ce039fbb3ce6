"""Reads a requirements file or a lock, whatever its format, and turns it into pins."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix_bisect.config.parsing import parse_requirement
from matrix_bisect.config.table import as_list
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text, read_toml, with_plain_spaces

from .listing import Requirements
from .locked import refuse_damaged_lock
from .markers import applies
from .pastes import read_paste
from .pdm import read_pdm_lock
from .pip_format import read_pip_format
from .pipenv import read_pipfile_lock
from .poetry import read_poetry_lock
from .pylock import read_pylock
from .source import Reader, SourceFile
from .uv_lock import read_uv_lock

# The first reader that knows the format reads the file. A file that none of them knows is in pip's format.
READERS: tuple[Reader, ...] = (
    read_pipfile_lock,
    read_pylock,
    read_pdm_lock,
    read_uv_lock,
    read_poetry_lock,  # after PDM and uv, whose locks have a `package` array too
    refuse_damaged_lock,
    read_paste,
)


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
        return _read_project_dependencies(file)
    source = SourceFile(
        path=file,
        text=with_plain_spaces(read(file)),
        folder=folder or file.parent,
        chosen=frozenset(canonicalize_name(name) for name in (*extras, *groups)),
        read=read,
    )
    for reader in READERS:
        if found := reader(source):
            return found
    return read_pip_format(source)


def _read_project_dependencies(file: Path) -> Requirements:
    project = read_toml(file).get("project")
    if not isinstance(project, dict):
        return Requirements()
    requirements = [parse_requirement(str(line)) for line in as_list(project.get("dependencies", []))]
    return Requirements([str(requirement) for requirement in requirements])


def pins_of(requirements: Iterable[str], markers: Mapping[str, str], where: object) -> dict[str, str]:
    """
    Return for each package its version, or `@ URL`. Those whose marker does not hold are left out.

    Raise a UsageError that names `where` if a package is not pinned, or is pinned twice.
    """
    pins: dict[str, str] = {}
    for line in requirements:
        requirement = Requirement(line)
        if not applies(requirement, markers):
            continue
        pin = _pin_of(requirement)
        if pin is None:
            raise UsageError(
                f"{where}: {requirement} is not pinned to one version; a lock file is what pip-compile or "
                "`pip freeze` writes"
            )
        name = canonicalize_name(requirement.name)
        if name in pins and pins[name] != pin:
            raise UsageError(f"{where} pins {name} twice, to {pins[name]} and to {pin}")
        pins[name] = pin
    return pins


def _pin_of(requirement: Requirement) -> str | None:
    if requirement.url:
        return f"@ {requirement.url}"
    for specifier in requirement.specifier:
        if specifier.operator in ("==", "===") and "*" not in specifier.version:
            return specifier.version
    return None
