"""Reads pip's requirements format, which `pip freeze`, pip-compile and `uv export` write."""

from __future__ import annotations

import optparse
import os
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from matrix_bisect.config.table import locate, parse_requirement
from matrix_bisect.support import secrets
from matrix_bisect.support.errors import UsageError

from .listing import Requirements, installable
from .places import locate_requirement

_LOCATION = re.compile(r"[a-z][a-z\d+.-]*://|file:|[./~]|[^@\s]*/|\S+\.(whl|tar\.gz|zip)$")
_ONE_PLACE = re.compile(r"(-[rcef]|--requirement|--constraint|--editable|--find-links)[\s=]+((?:(?!\s-)[^\"'])+)")
_AROUND_A_PASTE = re.compile(r"```|(\(\S+\) )?\S*[$%>] .*\bfreeze\b|\[notice\] |WARNING: |Using Python \d")
_DEEPEST_INCLUDE = 30


@dataclass
class _Reading:
    """What a file and those that it includes share."""

    read: Callable[[Path], str]
    found: Requirements


def read_pip_format(text: str, file: Path, read: Callable[[Path], str]) -> Requirements:
    """Read the text of a requirements file, and the files that it includes."""
    found = Requirements()
    _read_lines(text, (file,), _Reading(read, found), found.requirements)
    return found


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


def _read_lines(text: str, files: tuple[Path, ...], reading: _Reading, into: list[str]) -> None:
    """Read the last of `files`, which the ones before it include."""
    secrets.learn(text)
    file = files[-1]
    for number, line in _logical_lines(text):
        secrets.learn(line)
        if _AROUND_A_PASTE.match(line):
            continue
        try:
            if line.startswith("-"):
                _apply_options(_parse_options(line), files, reading, into)
            else:
                without_hashes = re.split(r"\s(?:--[a-z]|-C)", line)[0].strip()
                into.extend(_requirement(without_hashes, file.parent, reading.found))
        except UsageError as error:
            raise UsageError(f"{file}, line {number}: {error}") from None


def _parse_options(line: str) -> optparse.Values:
    """Let pip's own parser read a line of options, so that its newer ones are known too."""
    from pip._internal.exceptions import PipError  # slow to import, and most files have no options
    from pip._internal.req.req_file import build_parser

    def refuse(msg: str) -> NoReturn:
        raise UsageError(msg.replace("no such option:", "unknown option"))

    parser = build_parser()
    parser.error = refuse  # type: ignore[method-assign]
    parser.set_conflict_handler("resolve")
    parser.add_option("--use-feature")  # pip refuses the features of other versions, and none matters here
    parser.set_defaults(index_url=None)
    try:
        # People leave a path with spaces, or `-e name @ url`, unquoted.
        words = list(one.groups()) if (one := _ONE_PLACE.fullmatch(line)) else shlex.split(line)
        return parser.parse_args(words)[0]
    except (ValueError, PipError) as error:
        raise UsageError(f"cannot read these options: {error}") from None


def _apply_options(options: optparse.Values, files: tuple[Path, ...], reading: _Reading, into: list[str]) -> None:
    folder, found = files[-1].parent, reading.found
    for name in options.requirements:
        _include(name, files, reading, into)
    for name in options.constraints:
        _include(name, files, reading, found.constraints)
    for place in options.editables:
        into.extend(_requirement(place, folder, found, editable=True))

    indexes = found.indexes
    if options.index_url:
        indexes = replace(indexes, index_url=locate(options.index_url, folder))
    found.indexes = replace(
        indexes,
        extra_index_urls=(*indexes.extra_index_urls, *(locate(url, folder) for url in options.extra_index_urls)),
        find_links=(*indexes.find_links, *(locate(place, folder) for place in options.find_links)),
        no_index=indexes.no_index or options.no_index,
    )

    release_control = getattr(options, "release_control", None)  # since pip 26
    with_prereleases = release_control.all_releases if release_control else set()
    found.pre = found.pre or bool(options.pre) or ":all:" in with_prereleases
    for name in sorted(with_prereleases - {":all:"}):
        found.notes.append(f"--all-releases {name} is not followed; --pre allows pre-releases of every package")


def _include(name: str, files: tuple[Path, ...], reading: _Reading, into: list[str]) -> None:
    other = Path(locate(name, files[-1].parent))
    if other.resolve() in [file.resolve() for file in files] or len(files) > _DEEPEST_INCLUDE:
        raise UsageError(f"{name} includes itself")
    _read_lines(reading.read(other), (*files, other), reading, into)


def _requirement(line: str, folder: Path, found: Requirements, editable: bool = False) -> list[str]:
    is_named = re.match(r"[\w.-]+(\[[^\]]*\])?\s*@\s*\S", line)
    if is_named or not (editable or _LOCATION.match(line)):
        return installable(parse_requirement(line), folder, found)
    if located := locate_requirement(line, folder):
        return installable(parse_requirement(located), folder, found)
    found.notes.append(f"{line} is not on this machine, so nothing stands in for it")
    return []
