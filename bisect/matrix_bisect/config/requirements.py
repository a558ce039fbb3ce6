"""Reads requirement files and locks: pip's format, uv.lock, pylock.toml and poetry.lock."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from matrix_bisect.model.recipe import Indexes, NamedIndex
from matrix_bisect.support import secrets
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text, read_toml

from .table import locate, parse_requirement

_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_LOCATION = re.compile(r"[a-z][a-z\d+.-]*://|file:|[./~]|[^@\s]*/|\S+\.(whl|tar\.gz|zip)$")
_HARMLESS = {"--trusted-host", "--pre", "--prefer-binary", "--only-binary", "--no-binary", "--use-feature"}
_HARMLESS |= {"--require-hashes"}


@dataclass
class Requirements:
    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    indexes: Indexes = field(default_factory=Indexes)
    notes: list[str] = field(default_factory=list)
    ties: dict[str, NamedIndex] = field(default_factory=dict)  # packages that a lock takes from an index of its own
    pre: bool = False


def read_requirements(file: Path) -> Requirements:
    if file.name == "pyproject.toml":
        listed = read_toml(file).get("project", {})
        return Requirements([str(parse_requirement(str(text))) for text in _list(listed, "dependencies")])
    text = read_text(file)
    if re.search(r"(?m)^\s*(\[\[packages?\]\]|lock-version\s*=)", text):
        try:
            return _read_toml_lock(read_toml(file), file)
        except (KeyError, TypeError, AttributeError, ValueError, UsageError) as error:
            raise UsageError(f"{file} is not a lock file that can be read: {error}") from None
    found = Requirements()
    _read_lines(text, file, found, found.requirements, (file.resolve(),))
    return found


def _list(table: Any, key: str) -> list[Any]:
    value = table.get(key, []) if isinstance(table, dict) else []
    return value if isinstance(value, list) else [value]


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    start, parts = 0, []
    for number, line in enumerate([*text.replace("\u00a0", " ").split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        start = start or number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            joined = re.sub(r"\$\{(\w+)\}", lambda m: os.environ.get(m[1], m[0]), " ".join(parts).strip())
            if joined:
                yield start, joined
            start, parts = 0, []


def _read_lines(text: str, file: Path, found: Requirements, into: list[str], open_: tuple[Path, ...]) -> None:
    secrets.learn(text)
    for number, line in _logical_lines(text):
        secrets.learn(line)
        try:
            if option := _OPTION.fullmatch(line):
                _read_option(option[1], option[2].strip("\"'"), file, found, into, open_)
            else:
                into.extend(_requirement(re.split(r"\s--[a-z]", line)[0].strip(), file.parent, found))
        except UsageError as error:
            raise UsageError(f"{file}, line {number}: {error}") from None


def _read_option(
    name: str, value: str, file: Path, found: Requirements, into: list[str], open_: tuple[Path, ...]
) -> None:
    indexes, place = found.indexes, locate(value, file.parent)
    if name in ("-r", "--requirement", "-c", "--constraint"):
        other = Path(place)
        if other.resolve() in open_ or len(open_) > 30:
            raise UsageError(f"{value} includes itself")
        target = into if name in ("-r", "--requirement") else found.constraints
        _read_lines(read_text(other), other, found, target, (*open_, other.resolve()))
    elif name in ("-e", "--editable"):
        into.extend(_requirement(value, file.parent, found, editable=True))
    elif name in ("-i", "--index-url"):
        found.indexes = replace(indexes, index_url=place)
    elif name == "--extra-index-url":
        found.indexes = replace(indexes, extra_index_urls=(*indexes.extra_index_urls, place))
    elif name in ("-f", "--find-links"):
        found.indexes = replace(indexes, find_links=(*indexes.find_links, place))
    elif name == "--no-index":
        found.indexes = replace(indexes, no_index=True)
    elif name not in _HARMLESS:
        raise UsageError(f"unknown option {name}")


def _requirement(line: str, folder: Path, found: Requirements, editable: bool = False) -> list[str]:
    named = re.match(r"[\w.-]+(\[[^\]]*\])?\s*@\s*\S", line)
    if not named and not editable and not _LOCATION.match(line):
        return [str(parse_requirement(line))]
    requirement = parse_requirement(line if named else locate_requirement(line, folder) or "unnamed")
    if requirement.url and ":" not in requirement.url:
        requirement.url = Path(os.path.abspath(folder / requirement.url)).as_uri()
    url = urlparse(requirement.url or "file:///\0")
    if url.scheme == "file" and not os.path.exists(unquote(url.path)):
        # `pip freeze` in a container or a conda environment is full of these.
        release = _release_in_filename(unquote(url.path))
        found.notes.append(f"{line} is not on this machine, so {release or 'nothing'} stands in for it")
        return [release] if release else []
    return [str(requirement)]


def _release_in_filename(path: str) -> str | None:
    name = path.rpartition("/")[2]
    try:
        package, version = (parse_wheel_filename if name.endswith(".whl") else parse_sdist_filename)(name)[:2]
    except ValueError:
        return None
    return f"{package}=={version}"


def locate_requirement(text: str, folder: Path) -> str | None:
    """`name @ url` for a bare path or URL; None for a path that does not exist."""
    parts = re.fullmatch(r"(.*?)(\[[\w,\s.-]*\])?(\s*;\s.*)?", text)
    assert parts
    place, extras, marker = parts.groups("")
    egg = re.search(r"[#&]egg=([\w.-]+)", place)
    name = egg[1] if egg else (_release_in_filename(unquote(place.partition("#")[0])) or "").partition("=")[0]
    place = re.sub(r"[#&]$", "", re.sub(r"(?<=[#&])egg=[^&]*&?", "", place))
    if "://" not in place or place.startswith("file:"):
        local = unquote(urlparse(place).path) if place.startswith("file:") else place
        path = Path(os.path.abspath(locate(local, folder)))
        if not os.path.exists(path) and not name:
            return None
        place, name = path.as_uri(), name or project_name(path) or path.name
    elif not name:
        name = re.sub(r"(\.git)?(@.*)?$", "", urlparse(place).path.rstrip("/")).rpartition("/")[2]
    return f"{name}{extras} @ {place} {marker}".strip()


def project_name(folder: Path) -> str | None:
    """What a source tree calls itself, as far as that can be read without running it."""
    patterns = {
        "pyproject.toml": r"(?ms)^\[(?:project|tool\.poetry)\]\s*$(?:(?!^\[).)*?^name\s*=\s*[\"']([\w.-]+)",
        "setup.cfg": r"(?m)^name\s*=\s*([\w.-]+)",
        "setup.py": r"(?s)setup\(.*?\bname\s*=\s*[\"']([\w.-]+)[\"']",
    }
    for name, pattern in patterns.items():
        if (folder / name).is_file() and (found := re.search(pattern, read_text(folder / name))):
            return canonicalize_name(found[1])
    return None


def _read_toml_lock(data: dict[str, Any], file: Path) -> Requirements:
    found = Requirements()
    packages = _list(data, "packages") or _list(data, "package")
    conditions = _uv_conditions(packages) if "metadata" not in data and "packages" not in data else {}
    for package in packages:
        name, url = package["name"], _locked_url(package, file.parent)
        if url == "":
            continue
        marker = package.get("marker") or package.get("markers") or ""
        markers = list(marker.values()) if isinstance(marker, dict) else [marker] if marker else []
        clauses = [markers, package.get("resolution-markers", []), conditions.get(name, [])]
        condition = " and ".join(f"({' or '.join(f'({m})' for m in some)})" for some in clauses if some)
        line = f"{name} @ {url} " if url else f"{name}=={package['version']}"
        found.requirements += _requirement(line + (f"; {condition}" if condition else ""), file.parent, found)
    return found


def _locked_url(package: dict[str, Any], folder: Path) -> str | None:
    """None for a release from an index; empty for the locked project itself."""
    source = package.get("source", {})
    if source.get("virtual") or "." in (source.get("editable"), package.get("directory", {}).get("path")):
        return ""
    if vcs := package.get("vcs"):
        url, commit = vcs.get("url") or (folder / vcs["path"]).as_uri(), vcs["commit-id"]
        return f"{vcs['type']}+{url}@{commit}{_subfolder(vcs.get('subdirectory'))}"
    if git := source.get("git"):
        subfolder = re.search(r"subdirectory=([^&#]+)", git)
        url, commit = re.split(r"[?#]", git)[0], git.rpartition("#")[2]
        return f"git+{url}@{commit}{_subfolder(subfolder and unquote(subfolder[1]))}"
    if source.get("type") == "git":
        return f"git+{source['url']}@{source['resolved_reference']}{_subfolder(source.get('subdirectory'))}"
    direct = {**package.get("directory", {}), **package.get("archive", {})}
    direct.update(source if source.get("type") != "legacy" else {})
    place = next((direct[key] for key in ("url", "path", "editable", "directory") if key in direct), None)
    return place if place is None or "://" in place else Path(os.path.abspath(folder / place)).as_uri()


def _subfolder(name: str | None) -> str:
    return f"#subdirectory={name}" if name else ""


def _uv_conditions(packages: list[dict[str, Any]]) -> dict[str, list[str]]:
    """uv.lock puts markers on dependencies: a package is needed where some path to it holds."""
    edges: dict[str, list[tuple[str, str]]] = {}
    for package in packages:
        groups = [package.get(key, {}).values() for key in ("optional-dependencies", "dev-dependencies")]
        for needed in [*package.get("dependencies", []), *(d for g in groups for some in g for d in some)]:
            edges.setdefault(package["name"], []).append((needed["name"], needed.get("marker", "")))
    needed_by_some = {name for some in edges.values() for name, _ in some}
    paths: dict[str, set[frozenset[str]]] = {}
    todo: list[tuple[str, frozenset[str]]] = [
        (package["name"], frozenset())
        for package in packages
        if package["name"] not in needed_by_some or {"editable", "virtual"} & package.get("source", {}).keys()
    ]
    while todo:
        name, path = todo.pop(0)
        known = paths.setdefault(name, set())
        if not any(other <= path for other in known):
            known.add(path if len(known) < 16 else frozenset())
            todo += [(other, path | {marker} - {""}) for other, marker in edges.get(name, [])]
    return {
        name: sorted(" and ".join(f"({marker})" for marker in sorted(path)) for path in some)
        for name, some in paths.items()
        if all(some)
    }


def applies(requirement: Requirement, markers: Mapping[str, str]) -> bool:
    """Whether its marker holds, with any extra or group that it names switched on."""
    if requirement.marker is None:
        return True
    text = re.sub(r'"[^"]*" in (extras|dependency_groups)|extra == "[^"]*"', 'os_name != ""', str(requirement.marker))
    try:
        return Marker(text).evaluate({"extra": "", **markers})
    except (ValueError, KeyError):
        return True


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
