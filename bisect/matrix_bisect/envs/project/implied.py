"""What tests plainly need, though the list for tests leaves it out: what they import, and pytest's plugins."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from packaging.utils import canonicalize_name

from matrix_bisect.config.table import path_words
from matrix_bisect.envs.checkouts.slicing import parse
from matrix_bisect.model.recipe import Command

from .files import Project

_PLUGINS = {
    r"--(no-)?cov\b.*": "pytest-cov",
    r"-n(\d*|auto|logical)|--numprocesses.*|--dist\b.*": "pytest-xdist",
    r"--timeout\b.*": "pytest-timeout",
    r"--benchmark-.*": "pytest-benchmark",
    r"--asyncio-mode.*": "pytest-asyncio",
    r"--reruns\b.*": "pytest-rerunfailures",
}


def pytest_plugins(project: Project, commands: Sequence[Command]) -> list[str]:
    """Return the plugins without which pytest would refuse the command's options, or the project's `addopts`."""
    words = [word for command in commands for word in command]
    if not any(word.endswith(("pytest", "py.test")) for command in commands for word in path_words(command)):
        return []
    table = project.table("tool", "pytest")
    configured = [table.get("addopts"), table.get("ini_options", {}).get("addopts")]
    for file, section in (("pytest.ini", "pytest"), ("tox.ini", "pytest"), ("setup.cfg", "tool:pytest")):
        configured.append(project.ini(file).get(section, "addopts", fallback=None))
    for options in filter(None, configured):
        words += options.split() if isinstance(options, str) else " ".join(options).split()
    return [name for pattern, name in _PLUGINS.items() if any(re.fullmatch(pattern, word) for word in words)]


def imported_modules(source: bytes) -> Iterator[str]:
    """Yield the modules outside the standard library that a file cannot run without."""
    head = re.split(rb"(?m)^(?:def |class |async def |@)", source, maxsplit=1)[0]  # the rest may be long
    tree = parse(head) or parse(source)
    if tree is None:
        return
    names = [alias.name for node in tree.body if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in tree.body if isinstance(node, ast.ImportFrom) and not node.level]
    tops = (name.partition(".")[0] for name in names)
    yield from (name for name in tops if name not in sys.stdlib_module_names)


def providers(modules: Iterable[str], declared: Iterable[str]) -> list[str]:
    """Return those of the declared packages that are named like one of the modules, as PyYAML is like yaml."""
    wanted = {canonicalize_name(module) for module in modules}
    forms = {form.format(module) for module in wanted for form in ("{}", "py{}", "python-{}", "{}-python", "{}s")}
    return [name for name in declared if name in forms]
