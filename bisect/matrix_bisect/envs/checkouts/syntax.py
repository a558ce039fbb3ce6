"""Reads Python files without running them: what they define, and which names they use."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from matrix_bisect.model.test_id import TestId

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef


def parse(source: bytes) -> ast.Module | None:
    """Return the syntax tree of a file, or None if our Python cannot parse it."""
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return None


@lru_cache(maxsize=64)
def find_definition(source: bytes, names: tuple[str, ...]) -> str | None:
    """Return the code of a test, given its class and its function, in a form that ignores layout and comments."""
    if not all(name.encode() in source for name in names):
        return None  # and the file need not be parsed
    tree = parse(source)
    if tree is None:
        return None
    scope = _definitions(tree.body)
    classes = {node.name: node for node in scope if isinstance(node, ast.ClassDef)}
    *class_names, last_name = names
    for name in class_names:
        owners = [node for node in scope if isinstance(node, ast.ClassDef) and node.name == name]
        if not owners:
            return None
        scope = _members(owners[0], classes)
    for node in scope:
        if node.name == last_name:
            return ast.dump(node)
    return None


def test_names(source: bytes) -> list[str]:
    """Return the classes, functions and methods of a file, as pytest's ids spell them."""
    tree = parse(source)
    if tree is None:
        return []
    names = []
    for node in _definitions(tree.body):
        names.append(node.name)
        if isinstance(node, ast.ClassDef):
            members = [member for member in node.body if isinstance(member, Definition)]
            names += [TestId.of(node.name, member.name) for member in members]
    return names


def _members(owner: ast.ClassDef, classes: Mapping[str, ast.ClassDef]) -> list[Definition]:
    """Return what a class defines, and then what it inherits from other classes of the file."""
    members = _definitions(owner.body)
    others = {name: node for name, node in classes.items() if node is not owner}  # so that a circle ends
    for base in owner.bases:
        if isinstance(base, ast.Name) and base.id in others:
            members += _members(others[base.id], others)
    return members


def _definitions(body: Iterable[ast.AST]) -> list[Definition]:
    """Return the classes and functions among some statements, also those under `if`, `try` and `with`."""
    found = []
    for node in body:
        if isinstance(node, Definition):
            found.append(node)
        elif isinstance(node, ast.stmt):
            found += _definitions(ast.iter_child_nodes(node))
    return found


def names_defined_by(node: ast.stmt) -> list[str]:
    """Return the names that a statement defines. There are none if it also sets an attribute or an item."""
    if isinstance(node, Definition):
        return [node.name]
    if isinstance(node, ast.Assign):
        targets = node.targets
    elif isinstance(node, ast.AnnAssign):
        targets = [node.target]
    else:
        return []
    names = [target.id for target in targets if isinstance(target, ast.Name)]
    if len(names) < len(targets):
        return []
    return names


@lru_cache(maxsize=64)
def words_in_file(source: bytes) -> frozenset[str]:
    """Return every name that a file might refer to. A file that does not parse has none."""
    tree = parse(source)
    if tree is None:
        return frozenset()
    return frozenset(words_in(tree))


def words_in(code: ast.AST) -> Iterator[str]:
    """Yield every name that a piece of code might refer to. Fixtures are named by arguments and in strings."""
    for node in ast.walk(code):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from re.findall(r"\w+", node.value)
