"""What tox and Hatch install for a project's tests."""

from __future__ import annotations

import configparser
import re
from typing import Any

from matrix_bisect.support.text import read_toml

from .files import Project, parse_ini
from .needs import Needs

_CONDITION = re.compile(r"([\w.!,{}-]+(?:, *[\w.!{}-]+)*) *:\s+(.*)")
_REFERENCE = re.compile(r"\{\[([^\]]+)\]([\w-]+)\}")
_FOLDER = re.compile(r"\{(toxinidir|tox_root)\}")


def tox_needs(project: Project, python_version: str) -> Needs:
    """Return what tox's default environment installs, for a Python such as "3.11"."""
    needs = Needs("tox's deps")
    settings = _tox_toml(project) or _tox_ini(project, python_version)
    lines = [line for line in settings.get("deps", []) if isinstance(line, str)]
    needs.add_lines((_FOLDER.sub(".", line).replace("{/}", "/") for line in lines), project.folder)
    needs.extras += _names(settings.get("extras", []))
    needs.groups += _names(settings.get("dependency_groups", []))
    return needs


def _names(lines: list[Any]) -> list[str]:
    return [name.strip() for line in lines if isinstance(line, str) for name in line.split(",") if name.strip()]


def _tox_toml(project: Project) -> dict[str, Any]:
    file = project.folder / "tox.toml"
    table = read_toml(file) if file.is_file() else project.table("tool", "tox")
    return dict(table.get("env_run_base", {}))


def _tox_ini(project: Project, python_version: str) -> dict[str, Any]:
    inline = parse_ini(project.table("tool", "tox").get("legacy_tox_ini", ""))
    for parser in (project.ini("tox.ini"), project.ini("setup.cfg"), inline):
        if parser.has_section("testenv"):
            factors = {"py", "py3", "linux", f"py{python_version.replace('.', '')}", f"py{python_version}"}
            factors |= {python_version, "test", "tests"}
            return {key: _lines(parser, "testenv", key, factors) for key in ("deps", "extras", "dependency_groups")}
    return {}


def _lines(parser: configparser.RawConfigParser, section: str, key: str, factors: set[str]) -> list[str]:
    """Return the lines of a setting that apply to these factors, with references to other sections filled in."""
    if not parser.has_option(section, key):
        return []
    text = parser.get(section, key)
    parser.remove_option(section, key)  # which ends a circle of references
    lines = []
    for line in text.splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if conditional := _CONDITION.fullmatch(line):
            if not _holds(conditional[1], factors):
                continue
            line = conditional[2]
        if reference := _REFERENCE.fullmatch(line):
            lines += _lines(parser, reference[1], reference[2], factors)
        elif line:
            lines.append(line)
    return lines


def _holds(condition: str, factors: set[str]) -> bool:
    """Evaluate a condition such as `py{310,311}-!pypy,lint`: a comma is "or", and a dash is "and"."""
    if braces := re.search(r"\{([^{}]*)\}", condition):
        outer = re.split(r",(?![^{]*\})", condition)
        if len(outer) > 1:
            return any(_holds(part, factors) for part in outer)
        return any(_holds(condition.replace(braces[0], word.strip(), 1), factors) for word in braces[1].split(","))
    for alternative in condition.split(","):
        words = alternative.strip().split("-")
        if all((word.lstrip("!") in factors) != word.startswith("!") for word in words):
            return True
    return False


def hatch_needs(project: Project, name: str) -> Needs:
    """Return what one of Hatch's environments installs, with what it inherits."""
    file = project.folder / "hatch.toml"
    environments = project.table("tool", "hatch", "envs") | (read_toml(file).get("envs", {}) if file.is_file() else {})
    needs = Needs(f"Hatch's environment {name}")
    if name not in environments:
        return needs
    own = environments[name]
    settings = environments.get(own.get("template", "default"), {}) | own
    lines = [*settings.get("dependencies", []), *settings.get("extra-dependencies", [])]
    needs.add_lines((line.replace("{root:uri}", project.folder.as_uri()) for line in lines), project.folder)
    needs.extras += settings.get("features", [])
    needs.groups += settings.get("dependency-groups", [])
    return needs
