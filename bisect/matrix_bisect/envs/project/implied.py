"""What tests plainly need, though the list for tests leaves it out: what they import, and pytest's plugins."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from packaging.utils import canonicalize_name

from matrix_bisect.config.command_lines import path_words
from matrix_bisect.envs.checkouts.syntax import parse
from matrix_bisect.model.recipe import Command

from .files import Project

# The options that each plugin adds to pytest.
_PLUGIN_OPTIONS = {
    "pytest-cov": r"--(no-)?cov\b.*",
    "pytest-xdist": r"-n(\d*|auto|logical)|--numprocesses.*|--dist\b.*",
    "pytest-timeout": r"--timeout\b.*",
    "pytest-benchmark": r"--benchmark-.*",
    "pytest-asyncio": r"--asyncio-mode.*",
    "pytest-rerunfailures": r"--reruns\b.*",
}
_PYTEST_SECTIONS = {"pytest.ini": "pytest", "tox.ini": "pytest", "setup.cfg": "tool:pytest"}  # by file
_DEFINITION = re.compile(rb"(?m)^(?:def |class |async def |@)")  # how a function or a class begins
_PACKAGE_NAMES = ("{}", "py{}", "python-{}", "{}-python", "{}s")  # how a package may be named after its module


def pytest_plugins(project: Project, commands: Sequence[Command]) -> list[str]:
    """Return the plugins without which pytest would refuse the command's options, or the project's `addopts`."""
    if not any(_runs_pytest(command) for command in commands):
        return []
    words = _addopts(project)
    for command in commands:
        words += command
    plugins = []
    for plugin, options in _PLUGIN_OPTIONS.items():
        if any(re.fullmatch(options, word) for word in words):
            plugins.append(plugin)
    return plugins


def _runs_pytest(command: Command) -> bool:
    return any(word.endswith(("pytest", "py.test")) for word in path_words(command))


def _addopts(project: Project) -> list[str]:
    """Return the words of `addopts`, from each file that may configure pytest."""
    settings = [
        project.table("tool", "pytest").get("addopts"),
        project.table("tool", "pytest", "ini_options").get("addopts"),
    ]
    for file, section in _PYTEST_SECTIONS.items():
        settings.append(project.ini(file).get(section, "addopts", fallback=None))
    words = []
    for setting in settings:
        if isinstance(setting, str):
            words += setting.split()
        elif setting:
            words += " ".join(setting).split()
    return words


def imported_modules(source: bytes) -> Iterator[str]:
    """Yield the modules outside the standard library that a file cannot run without."""
    head = _DEFINITION.split(source, maxsplit=1)[0]  # the rest may be long
    tree = parse(head) or parse(source)  # the cut may have fallen inside a string
    if tree is None:
        return
    modules = []
    for node in tree.body:
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.module and node.level == 0:  # level 0 is an absolute import
            modules.append(node.module)
    for module in modules:
        package = module.partition(".")[0]
        if package not in sys.stdlib_module_names:
            yield package


def providers(modules: Iterable[str], declared: Iterable[str]) -> list[str]:
    """Return those of the declared packages that are named like one of the modules, as PyYAML is like yaml."""
    likely_names: set[str] = set()
    for module in modules:
        likely_names.update(form.format(canonicalize_name(module)) for form in _PACKAGE_NAMES)
    return [name for name in declared if name in likely_names]
