"""
Cuts a test file down to the tests that are wanted.

A newer test file imports names that an older commit lacks, often only for the sake of other tests. Those tests are
blanked out, and then whatever only they used. Line numbers stay as they are.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection
from functools import lru_cache

from .syntax import Definition, Function, names_defined_by, parse, words_in

_IsUnwanted = Callable[[ast.stmt], bool]


@lru_cache(maxsize=16)
def keep_tests(source: bytes, names: frozenset[str]) -> bytes:
    """Return a test file without the tests, and classes of tests, that have none of these names."""

    def is_other_test(node: ast.stmt) -> bool:
        if not isinstance(node, Definition) or node.name in names:
            return False
        return _is_test_function(node) or _is_test_class(node)

    return _without(source, is_other_test, wanted=names)


@lru_cache(maxsize=64)
def without_additions(source: bytes, older: bytes, used: frozenset[str]) -> bytes:
    """Return a conftest.py or a helper without the functions that `older` lacks and nothing in `used` names."""
    known = _top_level_names(older)

    def is_addition(node: ast.stmt) -> bool:
        if not isinstance(node, Function) or node.name in known:
            return False
        is_method = node.col_offset > 0
        is_hook = node.name.startswith("pytest_")
        return not (is_method or is_hook or _acts_unasked(node))

    return _without(source, is_addition, wanted=used | known)


def _top_level_names(source: bytes) -> set[str]:
    tree = parse(source)
    if tree is None:
        return set()
    names = set()
    for node in tree.body:
        names.update(names_defined_by(node))
    return names


def _is_test_function(node: ast.stmt) -> bool:
    return isinstance(node, Function) and node.name.startswith("test")


def _is_test_class(node: ast.stmt) -> bool:
    if not isinstance(node, ast.ClassDef):
        return False
    return node.name.startswith("Test") or any(_is_test_function(member) for member in node.body)


def _is_fixture(node: Function) -> bool:
    return any("fixture" in words_in(decorator) for decorator in node.decorator_list)


def _acts_unasked(node: ast.stmt) -> bool:
    """Return whether a statement may matter even though nothing names it."""
    if isinstance(node, Function) and _is_fixture(node):
        keywords = _decorator_keywords(node)
        return "autouse" in keywords or "name" in keywords  # with `name`, tests know it by another one
    if isinstance(node, Definition):
        # Any other decorator may register it somewhere.
        return bool(node.decorator_list) and not node.name.lower().startswith("test")
    return False


def _decorator_keywords(function: Function) -> list[str | None]:
    keywords = []
    for decorator in function.decorator_list:
        keywords += [node.arg for node in ast.walk(decorator) if isinstance(node, ast.keyword)]
    return keywords


def _without(source: bytes, is_unwanted: _IsUnwanted, wanted: Collection[str]) -> bytes:
    """Blank out the unwanted definitions that nothing else uses, and then all that only they used."""
    tree = parse(source)
    if tree is None:
        return source
    result = _Slicer(source, tree, is_unwanted, wanted).cut()
    if parse(result) is None:  # as when two statements shared a line
        return source
    return result


class _Slicer:
    """Removes statements from a file's syntax tree and from its lines, in step."""

    def __init__(self, source: bytes, tree: ast.Module, is_unwanted: _IsUnwanted, wanted: Collection[str]) -> None:
        self._lines = source.splitlines(keepends=True)
        self._tree = tree
        self._is_unwanted = is_unwanted
        self._wanted = set(wanted)
        self._words: dict[ast.AST, set[str]] = {}  # of each part, which is read only once
        self._used_at_first = self._words_left()

    def cut(self) -> bytes:
        """Return the file without all that can go."""
        while True:
            used = self._words_left() | self._wanted
            # A class is known for one of tests by its members, so it is looked at before they go.
            removed = self._remove_top_level(used)
            removed += self._remove_members(used)
            if not removed:
                break
        for node in self._tree.body:
            changes_the_language = isinstance(node, ast.ImportFrom) and node.module == "__future__"
            if isinstance(node, ast.Import | ast.ImportFrom) and not changes_the_language:
                self._drop_imports(node, unused=self._used_at_first - used)
        return b"".join(self._lines)

    def _words_left(self) -> set[str]:
        """Return the names that the remaining code might refer to."""
        parts: list[ast.AST] = []
        for node in self._tree.body:
            if isinstance(node, ast.ClassDef):
                parts += ast.iter_child_nodes(node)  # one by one, as a class may lose members
            else:
                parts.append(node)
        words = set()
        for part in parts:
            if part not in self._words:
                self._words[part] = set(words_in(part))
            words |= self._words[part]
        return words

    def _remove_members(self, used: set[str]) -> int:
        """Remove the unwanted members of classes that nothing uses. Return how many there were."""
        removed = 0
        classes = [node for node in self._tree.body if isinstance(node, ast.ClassDef)]
        for owner in classes:
            for member in list(owner.body):
                if _is_unused(member, used) and self._is_unwanted(member):
                    self._replace(member, "pass")  # a class may not be empty
                    owner.body.remove(member)
                    removed += 1
        return removed

    def _remove_top_level(self, used: set[str]) -> int:
        """Remove the module's statements that are unwanted or have lost their users. Return how many there were."""
        removed = 0
        for node in list(self._tree.body):
            if _is_unused(node, used) and (self._is_unwanted(node) or self._was_only_for_others(node)):
                self._replace(node, "")
                self._tree.body.remove(node)
                removed += 1
        return removed

    def _was_only_for_others(self, node: ast.stmt) -> bool:
        # What nothing ever named is there for pytest or unittest to find, such as `pytestmark`.
        was_named = self._used_at_first.issuperset(names_defined_by(node))
        return was_named and not _acts_unasked(node)

    def _drop_imports(self, node: ast.Import | ast.ImportFrom, unused: set[str]) -> None:
        kept = [alias for alias in node.names if _bound_name(alias) not in unused]
        if not kept:
            self._replace(node, "")
        elif kept != node.names:
            node.names = kept
            self._replace(node, ast.unparse(node))

    def _replace(self, node: ast.stmt, text: str) -> None:
        """Put one line of text in place of a statement and its decorators, and leave its other lines empty."""
        first = node.lineno
        if isinstance(node, Definition) and node.decorator_list:
            first = node.decorator_list[0].lineno
        last = node.end_lineno or node.lineno
        indent = self._lines[node.lineno - 1][: node.col_offset]
        empty_lines = [b"\n"] * (last - first)
        self._lines[first - 1 : last] = [indent + text.encode() + b"\n", *empty_lines]


def _is_unused(node: ast.stmt, used: set[str]) -> bool:
    """Return whether a statement only defines names, and none of them is used."""
    names = names_defined_by(node)
    return bool(names) and used.isdisjoint(names)


def _bound_name(alias: ast.alias) -> str:
    """Return the name that an import defines, which is `a` for `import a.b`."""
    return alias.asname or alias.name.partition(".")[0]
