"""
Cuts a test file down to the tests that are wanted.

A newer test file imports names that an older commit lacks, often only for the sake of other tests. Those tests are
blanked out, and then whatever only they used. Line numbers stay as they are.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache, lru_cache

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = _Function | ast.ClassDef


def parse(source: bytes) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return None


@lru_cache(maxsize=64)
def find_definition(source: bytes, names: tuple[str, ...]) -> str | None:
    """Return the code of a test, given its class and its function, in a form that ignores layout and comments."""
    if not all(name.encode() in source for name in names) or (tree := parse(source)) is None:
        return None
    scope = [node for node in _statements(tree.body) if isinstance(node, _Definition)]
    classes = {node.name: node for node in scope if isinstance(node, ast.ClassDef)}
    for name in names[:-1]:
        owner = next((node for node in scope if node.name == name and isinstance(node, ast.ClassDef)), None)
        if owner is None:
            return None
        scope = _members(owner, classes)
    return next((ast.dump(node) for node in scope if node.name == names[-1]), None)


def _members(owner: ast.ClassDef, classes: Mapping[str, ast.ClassDef]) -> list[_Definition]:
    """Return what a class defines, and then what it inherits from other classes of the file."""
    members = [node for node in _statements(owner.body) if isinstance(node, _Definition)]
    others = {name: node for name, node in classes.items() if node is not owner}
    for base in owner.bases:
        if isinstance(base, ast.Name) and base.id in others:
            members += _members(others[base.id], others)
    return members


def test_names(source: bytes) -> list[str]:
    """Return the classes, functions and methods of a file, as pytest's ids spell them."""
    tree = parse(source)
    names = []
    for node in _statements(tree.body if tree else []):
        if isinstance(node, _Definition):
            names.append(node.name)
        if isinstance(node, ast.ClassDef):
            names += [f"{node.name}::{inner.name}" for inner in node.body if isinstance(inner, _Definition)]
    return names


def _statements(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield a module's statements, also those under `if`, `try` and `with`."""
    for node in body:
        yield node
        if not isinstance(node, _Definition):
            yield from _statements(child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt))


@lru_cache(maxsize=64)
def words_in_file(source: bytes) -> frozenset[str]:
    tree = parse(source)
    return frozenset(words_in(tree) if tree else ())


def words_in(node: ast.AST) -> set[str]:
    """Return every name that a piece of code might refer to. Fixtures are named by arguments and in strings."""
    words: set[str] = set()
    for inner in ast.walk(node):
        if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Load):
            words.add(inner.id)
        elif isinstance(inner, ast.Attribute):
            words.add(inner.attr)
        elif isinstance(inner, ast.arg):
            words.add(inner.arg)
        elif isinstance(inner, ast.Constant) and isinstance(inner.value, str):
            words.update(re.findall(r"\w+", inner.value))
    return words


@lru_cache(maxsize=16)
def keep_tests(source: bytes, names: frozenset[str]) -> bytes:
    """Return a test file without the tests, and classes of tests, that have none of these names."""

    def is_other_test(node: ast.stmt) -> bool:
        if isinstance(node, ast.ClassDef):
            has_tests = any(isinstance(inner, _Function) and inner.name.startswith("test") for inner in node.body)
            return node.name not in names and (has_tests or node.name.startswith("Test"))
        return isinstance(node, _Function) and node.name.startswith("test") and node.name not in names

    return _without(source, is_other_test, names)


@lru_cache(maxsize=64)
def without_news(source: bytes, older: bytes, used: frozenset[str]) -> bytes:
    """Return a conftest.py or a helper without the definitions that `older` lacks and nothing in `used` names."""
    tree = parse(older)
    known = {name for node in (tree.body if tree else []) for name in _defined(node)}

    def is_news(node: ast.stmt) -> bool:
        is_hook = any(name.startswith("pytest_") for name in _defined(node))
        is_helper = isinstance(node, _Function) and node.col_offset == 0
        return is_helper and not is_hook and not known.intersection(_defined(node)) and not _acts_unasked(node)

    return _without(source, is_news, {*used, *known})


def _is_fixture(node: _Function) -> bool:
    return any("fixture" in words_in(decorator) for decorator in node.decorator_list)


def _acts_unasked(node: ast.stmt) -> bool:
    """Return whether a statement may matter even though nothing names it."""
    if isinstance(node, _Function) and _is_fixture(node):
        keywords = [inner.arg for d in node.decorator_list for inner in ast.walk(d) if isinstance(inner, ast.keyword)]
        return "autouse" in keywords or "name" in keywords
    if isinstance(node, _Definition):
        return bool(node.decorator_list) and not node.name.lower().startswith("test")
    return False


def _defined(node: ast.stmt) -> list[str]:
    if isinstance(node, _Definition):
        return [node.name]
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        return names if len(names) == len(targets) else []
    return []


def _without(source: bytes, is_unwanted: Callable[[ast.stmt], bool], wanted: Collection[str]) -> bytes:
    """Blank out the unwanted definitions that nothing else uses, and then all that only they used."""
    tree = parse(source)
    if tree is None:
        return source
    words_of = cache(words_in)

    def words_left() -> set[str]:
        parts: list[ast.AST] = []
        for node in tree.body:
            parts += ast.iter_child_nodes(node) if isinstance(node, ast.ClassDef) else [node]
        return set().union(*map(words_of, parts))

    used_at_first = words_left()
    lines = source.splitlines(keepends=True)

    def can_go(node: ast.stmt, used: set[str], in_class: bool) -> bool:
        names = _defined(node)
        if not names or used.intersection(names):
            return False
        if is_unwanted(node):
            return True
        # What nothing ever named is there for pytest or unittest to find, such as `pytestmark`.
        return not in_class and used_at_first.issuperset(names) and not _acts_unasked(node)

    while True:
        used = words_left() | set(wanted)
        gone = [node for node in tree.body if can_go(node, used, False)]
        inner = [(owner, node) for owner in tree.body if isinstance(owner, ast.ClassDef) for node in owner.body]
        methods = [(owner, node) for owner, node in inner if can_go(node, used, True)]
        if not gone and not methods:
            break
        for owner, node in methods:
            _replace_lines(lines, node, "pass")
            owner.body.remove(node)
        for node in gone:
            _replace_lines(lines, node, "")
            tree.body.remove(node)
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            _drop_imports(lines, node, used_at_first - used)
    result = b"".join(lines)
    return result if parse(result) else source


def _drop_imports(lines: list[bytes], node: ast.Import | ast.ImportFrom, unused: set[str]) -> None:
    kept = [alias for alias in node.names if (alias.asname or alias.name.partition(".")[0]) not in unused]
    if kept != node.names:
        node.names = kept
        _replace_lines(lines, node, ast.unparse(node) if kept else "")


def _replace_lines(lines: list[bytes], node: ast.stmt, text: str) -> None:
    first = min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", []))]) - 1
    last = node.end_lineno or node.lineno
    indent = lines[node.lineno - 1][: node.col_offset]
    lines[first:last] = [indent + text.encode() + b"\n"] + [b"\n"] * (last - first - 1)
