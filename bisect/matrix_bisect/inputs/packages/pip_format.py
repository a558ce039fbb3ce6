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

from matrix_bisect.config.parsing import locate, parse_requirement
from matrix_bisect.support import secrets
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import with_plain_spaces

from .listing import Requirements, installable
from .places import locate_requirement
from .source import SourceFile

_COMMENT = re.compile(r"(^|\s)#.*")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_TRAILING_OPTION = re.compile(r"\s(?:--[a-z]|-C)")  # such as `--hash`, after a requirement
_NAME_AT_URL = re.compile(r"[\w.-]+(\[[^\]]*\])?\s*@\s*\S")
_PLACE = re.compile(
    r"[a-z][a-z\d+.-]*://|file:"  # a URL
    r"|[./~]|[^@\s]*/"  # a path
    r"|\S+\.(whl|tar\.gz|zip)$"  # a file in this folder
)
# An option whose argument is the rest of the line, as no quote and no other option follows.
_OPTION_AND_PLACE = re.compile(
    r"(-[rcef]|--requirement|--constraint|--editable|--find-links)[\s=]+((?:(?!\s-)[^\"'])+)"
)
_AROUND_A_PASTE = re.compile(
    r"```"
    r"|(\(\S+\) )?\S*[$%>] .*\bfreeze\b"  # a prompt and the command, such as `(venv) me@box:~$ pip freeze`
    r"|\[notice\] |WARNING: |Using Python \d"  # what pip and uv say besides
)
_DEEPEST_INCLUDE = 30


def read_pip_format(source: SourceFile) -> Requirements:
    """Read a requirements file, and the files that it includes."""
    found = Requirements()
    _FileReader(source.path, (), source.read, found, found.requirements).read_lines(source.text)
    return found


@dataclass(frozen=True)
class _FileReader:
    """Reads one file, which another may have included."""

    file: Path
    included_by: tuple[Path, ...]
    read_file: Callable[[Path], str]
    found: Requirements  # shared by all the files
    lines: list[str]  # where this file's lines go: the requirements of `found`, or its constraints

    def read_lines(self, text: str) -> None:
        """Read the file's text. An error is given the file and the line."""
        secrets.learn(text)
        for number, line in _logical_lines(text):
            secrets.learn(line)  # its variables are filled in now
            if _AROUND_A_PASTE.match(line):
                continue
            try:
                self._read_line(line)
            except UsageError as error:
                raise UsageError(f"{self.file}, line {number}: {error}") from None

    def _read_line(self, line: str) -> None:
        if not line.startswith("-"):
            without_options = _TRAILING_OPTION.split(line)[0]
            self._add_requirement(without_options.strip())
            return
        options = _parse_options(line)
        for name in options.requirements:
            self._include(name, self.lines)
        for name in options.constraints:
            self._include(name, self.found.constraints)
        for place in options.editables:
            self._add_requirement(place, editable=True)
        self._add_indexes(options)
        self._allow_prereleases(options)

    def _add_requirement(self, line: str, *, editable: bool = False) -> None:
        folder = self.file.parent
        is_place = editable or _PLACE.match(line)
        if is_place and not _NAME_AT_URL.match(line):
            located = locate_requirement(line, folder)
            if not located:
                self.found.notes.append(f"{line} is not on this machine, so nothing stands in for it")
                return
            line = located
        if to_install := installable(parse_requirement(line), folder, self.found):
            self.lines.append(to_install)

    def _include(self, name: str, lines: list[str]) -> None:
        other = Path(locate(name, self.file.parent))
        open_files = (*self.included_by, self.file)
        is_open = other.resolve() in [file.resolve() for file in open_files]
        if is_open or len(open_files) > _DEEPEST_INCLUDE:
            raise UsageError(f"{name} includes itself")
        reader = replace(self, file=other, included_by=open_files, lines=lines)
        reader.read_lines(self.read_file(other))

    def _add_indexes(self, options: optparse.Values) -> None:
        folder = self.file.parent
        indexes = self.found.indexes
        if options.index_url:
            indexes = replace(indexes, index_url=locate(options.index_url, folder))
        extra_index_urls = [locate(url, folder) for url in options.extra_index_urls]
        find_links = [locate(place, folder) for place in options.find_links]
        self.found.indexes = replace(
            indexes,
            extra_index_urls=(*indexes.extra_index_urls, *extra_index_urls),
            find_links=(*indexes.find_links, *find_links),
            no_index=indexes.no_index or options.no_index,
        )

    def _allow_prereleases(self, options: optparse.Values) -> None:
        packages = set()
        if release_control := getattr(options, "release_control", None):  # since pip 26
            packages = release_control.all_releases
        if options.pre or ":all:" in packages:
            self.found.pre = True
        for name in sorted(packages - {":all:"}):
            self.found.notes.append(
                f"--all-releases {name} is not followed; --pre allows pre-releases of every package"
            )


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its number: without comments, joined across backslashes, and with `${NAME}` filled in."""
    lines = with_plain_spaces(text).split("\n")
    lines.append("")  # ends a last line that has a backslash
    parts: list[str] = []
    for number, line in enumerate(lines, 1):
        line = _COMMENT.sub("", line).strip()
        parts.append(line.removesuffix("\\"))
        if line.endswith("\\"):
            continue
        first_number = number - len(parts) + 1
        if joined := _fill_variables(" ".join(parts).strip()):
            yield first_number, joined
        parts = []


def _fill_variables(line: str) -> str:
    return _VARIABLE.sub(lambda variable: os.environ.get(variable[1], variable[0]), line)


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
        options, _arguments = parser.parse_args(_split_words(line))
    except (ValueError, PipError) as error:
        raise UsageError(f"cannot read these options: {error}") from None
    return options


def _split_words(line: str) -> list[str]:
    # People leave a path with spaces, or `-e name @ url`, unquoted.
    if option_and_place := _OPTION_AND_PLACE.fullmatch(line):
        return list(option_and_place.groups())
    return shlex.split(line)
