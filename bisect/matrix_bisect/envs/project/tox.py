"""
What tox installs for a project's tests.

tox names an environment by its "factors": `py311-lint` has two. A line of a setting may hold only for some of them.
"""

from __future__ import annotations

import configparser
import re
from collections.abc import Iterable
from typing import Any

from matrix_bisect.support.text import read_toml

from .files import Project, parse_ini
from .needs import Needs

_KEYS = ("deps", "extras", "dependency_groups")
_COMMENT = re.compile(r"(^|\s)#.*")
# Such as `py{310,311},lint: requests`.
_CONDITIONAL_LINE = re.compile(r"(?P<condition>[\w.!,{}-]+(?:, *[\w.!{}-]+)*) *:\s+(?P<line>.*)")
_REFERENCE = re.compile(r"\{\[(?P<section>[^\]]+)\](?P<key>[\w-]+)\}")  # such as {[base]deps}
_PROJECT_FOLDER = re.compile(r"\{(toxinidir|tox_root)\}")
_BRACES = re.compile(r"\{(?P<choices>[^{}]*)\}")
_COMMA_OUTSIDE_BRACES = re.compile(r",(?![^{]*\})")


def tox_needs(project: Project, python_version: str) -> Needs:
    """Return what tox's default environment installs, for a Python such as "3.11"."""
    settings = _toml_settings(project) or _ini_settings(project, python_version)
    needs = Needs("tox's deps")
    lines = [_with_paths_filled(line) for line in _texts(settings.get("deps", []))]
    needs.add_lines(lines, project.folder)
    needs.extras += _names(settings.get("extras", []))
    needs.groups += _names(settings.get("dependency_groups", []))
    return needs


def _texts(entries: Iterable[object]) -> list[str]:
    """Return the plain entries of a list. In TOML, the others are tables that refer to other settings."""
    return [entry for entry in entries if isinstance(entry, str)]


def _with_paths_filled(line: str) -> str:
    return _PROJECT_FOLDER.sub(".", line).replace("{/}", "/")


def _names(entries: Iterable[object]) -> list[str]:
    """Return the names in a list, where one entry may hold several with commas between them."""
    names = []
    for line in _texts(entries):
        names += [name.strip() for name in line.split(",") if name.strip()]
    return names


def _toml_settings(project: Project) -> dict[str, Any]:
    file = project.folder / "tox.toml"
    table = read_toml(file) if file.is_file() else project.table("tool", "tox")
    return dict(table.get("env_run_base", {}))


def _ini_settings(project: Project, python_version: str) -> dict[str, Any]:
    inline = parse_ini(project.table("tool", "tox").get("legacy_tox_ini", ""))
    factors = _factors(python_version)
    for parser in (project.ini("tox.ini"), project.ini("setup.cfg"), inline):
        if parser.has_section("testenv"):
            return {key: _lines(parser, "testenv", key, factors) for key in _KEYS}
    return {}


def _factors(python_version: str) -> set[str]:
    """Return the factors that an environment for plain tests on this Python may have."""
    without_dot = python_version.replace(".", "")
    return {"py", "py3", f"py{without_dot}", f"py{python_version}", python_version, "linux", "test", "tests"}


def _lines(parser: configparser.RawConfigParser, section: str, key: str, factors: set[str]) -> list[str]:
    """Return the lines of a setting that apply to these factors, with references to other sections filled in."""
    if not parser.has_option(section, key):
        return []
    text = parser.get(section, key)
    parser.remove_option(section, key)  # which ends a circle of references
    lines = []
    for written in text.splitlines():
        line = _applying_part(written, factors)
        reference = _REFERENCE.fullmatch(line)
        if reference:
            lines += _lines(parser, reference["section"], reference["key"], factors)
        elif line:
            lines.append(line)
    return lines


def _applying_part(written: str, factors: set[str]) -> str:
    """Return a line without its comment and its condition. It is empty if the condition does not hold."""
    line = _COMMENT.sub("", written).strip()
    conditional = _CONDITIONAL_LINE.fullmatch(line)
    if conditional is None:
        return line
    if _holds(conditional["condition"], factors):
        return conditional["line"]
    return ""


def _holds(condition: str, factors: set[str]) -> bool:
    """Evaluate a condition such as `py{310,311}-!pypy,lint`: a comma is "or", and a dash is "and"."""
    for alternative in _alternatives(condition):
        words = alternative.strip().split("-")
        if all(_word_holds(word, factors) for word in words):
            return True
    return False


def _alternatives(condition: str) -> list[str]:
    """Spell out a condition: `py{310,311},lint` gives py310, py311 and lint."""
    braces = _BRACES.search(condition)
    if braces is None:
        return condition.split(",")
    simpler = _COMMA_OUTSIDE_BRACES.split(condition)
    if len(simpler) == 1:
        choices = braces["choices"].split(",")
        simpler = [condition.replace(braces[0], choice.strip(), 1) for choice in choices]
    alternatives = []
    for part in simpler:
        alternatives += _alternatives(part)
    return alternatives


def _word_holds(word: str, factors: set[str]) -> bool:
    if word.startswith("!"):
        return word.lstrip("!") not in factors
    return word in factors
