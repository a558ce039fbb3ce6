"""
Tells apart the checks of a test.

Two calls of `assert_allclose` fail with the same words from the same line of numpy. Only the statements that led
there say which one failed, so they are read from the source while it is still on disk.
"""

from __future__ import annotations

import ast
import linecache
import re
import warnings
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from pathlib import PurePath

from matrix_bisect.model.signature import Step

from .tracebacks import Frame

_ASSERTIONS = ("AssertionError", "Failed")  # the second is pytest's
_ASSERTING = re.compile(r"_*assert")
_ASSERTING_CALL = re.compile(r"[\w.]*\bassert\w+\(")
_CHECKING = re.compile(r"_*(assert|check|verify|expect|compare)")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_WITHOUT_SOURCE = ("<string>", "<stdin>")
# These keep a signature small, as a night may store thousands.
_MOST_STEPS = 6
_MOST_NEIGHBOURS = 20  # on each side
_LONGEST_STATEMENT = 500


@dataclass(frozen=True)
class _Statement:
    text: str
    lines: range


def steps_to_check(exception: str, frames: Sequence[Frame]) -> tuple[Step, ...]:
    """Return the statements that led to a failed check, or nothing if the error is not a check's."""
    steps = (_step(frame) for frame in _frames_of_check(exception, frames)[:_MOST_STEPS])
    return tuple(step for step in steps if step)


def _frames_of_check(exception: str, frames: Sequence[Frame]) -> Sequence[Frame]:
    """
    Return the frames that belong to the test, if it was a check that failed.

    An error inside a library is one bug whichever line of the test runs into it, so it has no such frames.
    """
    own = [frame for frame in frames if not _is_library(frame)]
    if not own:
        return ()
    last = own[-1]
    called = list(takewhile(_is_library, reversed(frames)))[::-1]
    if not called:
        raised_by_test = last.file == own[0].file and last.line.startswith("raise")
        is_check = exception in _ASSERTIONS or raised_by_test or bool(_CHECKING.match(last.function))
    else:
        # The second frame counts too, as the first may be a decorator's.
        named_so = any(_ASSERTING.match(frame.function) for frame in called[:2])
        is_check = named_so or (exception in _ASSERTIONS and "/testing/" in called[-1].file)
    return own if is_check else ()


def _is_library(frame: Frame) -> bool:
    """Return whether a frame is in an installed package. Tests that were installed with it do not count."""
    return "-packages/" in frame.file and not PurePath(frame.file).name.startswith("test_")


def _step(frame: Frame) -> Step | None:
    if frame.file in _WITHOUT_SOURCE and frame.number:
        # A script on the command line is the same at every point, so its line numbers can be trusted.
        return Step(frame.function, f"<line {frame.number}>", frame.number, frame.file)
    linecache.checkcache(frame.file)
    if not frame.line:
        return None
    only_quoted = Step(frame.function, frame.line[:_LONGEST_STATEMENT], 0, body="")
    if frame.line not in linecache.getline(frame.file, frame.number):
        return only_quoted  # the file is gone, or is not the one that ran
    found = [
        (len(statement.lines), scope, position)
        for scope in _scopes("".join(linecache.getlines(frame.file)), frame.number)
        for position, statement in enumerate(scope)
        if frame.number in statement.lines
    ]
    if not found:
        return only_quoted
    # In `if wrong: raise ...` two statements share the line, and the later one is the inner one.
    _, scope, position = min(reversed(found), key=lambda candidate: candidate[0])
    digests = [_digest(statement.text) for statement in scope]
    before = digests[max(0, position - _MOST_NEIGHBOURS) : position]
    after = digests[position + 1 : position + 1 + _MOST_NEIGHBOURS]
    return Step(
        function=frame.function,
        statement=scope[position].text,
        position=position,
        body=_digest(" ".join(digests)),
        previous="".join(before[-1:]),
        neighbours=" ".join(dict.fromkeys([*before, *after])),
    )


@lru_cache(maxsize=16)
def _scopes(source: str, line: int) -> list[list[_Statement]]:
    """Return the statements of a module, and those of each function and class in it that holds this line."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the tested code, which is not ours to warn of
            module = _parse(source)
        scopes = [module, *(node for node in _around(module, line) if isinstance(node, _SCOPES))]
        return [list(_statements(scope)) for scope in scopes]
    except (SyntaxError, ValueError, RecursionError):  # it may be written for a newer Python than ours
        return []


@lru_cache(maxsize=8)
def _parse(source: str) -> ast.Module:
    return ast.parse(source)


def _around(parent: ast.AST, line: int) -> Iterator[ast.AST]:
    """Yield the nodes that hold a line, outermost first."""
    for node in ast.iter_child_nodes(parent):
        if getattr(node, "lineno", line) <= line <= (getattr(node, "end_lineno", None) or line):
            yield node
            yield from _around(node, line)


def _statements(parent: ast.AST) -> Iterator[_Statement]:
    """Yield the statements of one scope in order. A loop, an `if` or a `with` is known by its first line."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, (*_SCOPES, ast.expr)):
            continue
        if isinstance(node, ast.stmt):
            text = ast.unparse(node).partition("\n")[0][:_LONGEST_STATEMENT]
            yield _Statement(text, range(node.lineno, (node.end_lineno or node.lineno) + 1))
        yield from _statements(node)


def _digest(text: str) -> str:
    return f"{zlib.crc32(ascii(text).encode()):08x}"


def different_checks(one: Sequence[Step], other: Sequence[Step]) -> bool:
    """Return whether two failures came through different statements of one function."""
    for depth, (mine, theirs) in enumerate(zip(one, other, strict=False)):
        if mine.function == theirs.function and _different_statements(mine, theirs, in_test=depth == 0):
            return True
    return False


def _different_statements(one: Step, other: Step, *, in_test: bool) -> bool:
    if not one.body or not other.body:
        return _different_calls(one.statement, other.statement)
    if one.body == other.body:
        return one.position != other.position
    # The function was edited in between. A statement is no edit of another if one version has both.
    has_both = [_digest(one.statement) in other.neighbours, _digest(other.statement) in one.neighbours]
    if one.statement == other.statement:
        # The same check is often written several times, each after its own computation.
        return any(has_both) and one.previous != other.previous
    # Below the test is the code under test, where one statement may have been split in two.
    return any(has_both) if in_test else all(has_both)


def _different_calls(one: str, other: str) -> bool:
    """Compare two checks without their source. A traceback may quote only the first line of one."""
    if not _ASSERTING_CALL.match(one) or not _ASSERTING_CALL.match(other):
        return False
    mine, theirs = ("".join(re.findall(r"\w+", line.partition("#")[0])) for line in (one, other))
    return not mine.startswith(theirs) and not theirs.startswith(mine)
