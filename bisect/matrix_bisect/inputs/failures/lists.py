"""Names of tests in what people write: plain ids, bullets, prose, `Cases:` blocks, unittest's spelling."""

from __future__ import annotations

import re
from collections.abc import Iterator

from matrix_bisect.support.text import with_plain_spaces

# The start of one of pytest's ids: a whole path, perhaps with a drive letter, then `::` and the start of a name.
NODE_ID = re.compile(r"(?<![\w./\\@+-])(?:[A-Za-z]:)?[\w./\\@+-]*\w::(?=[A-Za-z_(])")
# An id as far as its parameters. Old versions of pytest put `()` after a class.
_ID_BEFORE_PARAMETERS = re.compile(r"(?:[A-Za-z]:)?[^\s:\[]*(?:::(?:\(\)|[\w.]*\w))*")
# A bracket after which an id could end. A crash or an xdist worker may write on in the same line, with no space.
_LAST_BRACKET = re.compile(r"\](?=$|[\s'\"`,;.)|*~@]|Fatal |\[gw)")
# C++ has `::` too, and `at::native::add` names no test.
_SIGN_OF_A_TEST = re.compile(r"\.(py|rst|txt|md|ipynb)::|test", re.IGNORECASE)
_NOT_FAILED_BEFORE_ID = re.compile(r"\b(?:PASSED|SKIPPED|XFAIL|XPASS)\W*$")
_NOT_FAILED_AFTER_ID = re.compile(r"\W*(PASSED|SKIPPED|XFAIL)\b")

_COLUMN_BREAK = r"\"?\s*[,;\t]\s*"
_CASE_ROW = re.compile(
    rf"\W*[\w-]*{_COLUMN_BREAK}"  # the kind of suite
    rf"\"?(?P<scope>[\w./-]*[A-Za-z][\w./-]*){_COLUMN_BREAK}"
    r"(?P<quote>\"?)(?P<name>[A-Za-z_]\w*.*)"
)

_UNITTEST_NAME = re.compile(r"\b(test\w*) \(([\w.]+\.\w+)\)")  # test_add (tests.test_math.TestAdd)
_UNITTEST_NOT_FAILED = re.compile(r"\.\.\. (ok|skipped|expected failure)")
_SCRIPT_COMMAND = re.compile(r"python[\d.]* (\S+\.py) (?:-[kv] )*(\w+)\.(test\w+)")  # python test_x.py TestX.test_y

_STRUCK_OUT = re.compile(r"~~.*?~~")
_ZERO_WIDTH_SPACE = "\u200b"
_BULLETS = re.compile(r"^[\s>]*(?:(?:[-*+•·◦‣▪–]|\d+[.)]|\[[ xX]\])\s+)*")  # noqa: RUF001
_STATUS_BEFORE_ONE_WORD = re.compile(r"^(FAILED|ERROR|DISABLED):? (?=\S+$)")
_FILE_ALONE = re.compile(r"(?:(?:ERROR|FAILED) )?(?P<file>[\w./\\-]+\.py)(?: - .*)?")
_DOTTED_NAME = re.compile(r"(?:[\w-]+\.)*(?:test|Test)\w*(?:\.\w+)*(?:\[.*\])?")
_ENDS_IN_A_TEST = re.compile(r"(^|\.)test_?\w+(\[.*)?$")


def leading_id(text: str) -> str:
    """Return the id at the start of a text, as far as syntax can tell where it ends."""
    head = _ID_BEFORE_PARAMETERS.match(text)
    assert head
    opening = head.end()
    if not text.startswith("[", opening):
        return head[0]

    # Parameters may hold anything, so close at the first bracket after which the id could end.
    ends = [bracket.end() for bracket in _LAST_BRACKET.finditer(text, opening)]
    for end in ends:
        is_balanced = text.count("[", opening, end) <= text.count("]", opening, end)
        if is_balanced:
            return text[:end]
    if ends:
        return text[: ends[0]]
    return text


def split_id(text: str) -> tuple[str, str]:
    """Return the id at the start of a text, and the rest of the text."""
    id = leading_id(text)
    return id, text[len(id) :]


def case_line(line: str, *, in_block: bool) -> str | None:
    """
    Return the test that a row such as `op_ut,<JUnit classname>,<name>` names.

    Outside a `Cases:` block, both columns must look like those of a test.
    """
    has_id = "::" in line.partition("[")[0]
    if has_id:
        return None
    row = _CASE_ROW.fullmatch(line.strip().strip("`"))
    if not row:
        return None
    looks_like_a_test = row["name"].startswith("test") and "test" in row["scope"].lower()
    if not in_block and not looks_like_a_test:
        return None
    name = row["name"].rstrip(",; \t")
    if row["quote"]:  # as a spreadsheet saves it
        name = name.removesuffix('"').replace('""', '"')
    return f"{row['scope']}::{name}"


def names_in(line: str) -> Iterator[str]:
    """Yield each failed test that a line names. An id comes with the rest of the line behind it."""
    line = _without_markup(line)
    starts = list(_starts_of_ids(line))
    if starts:
        for start in starts:
            if _counts_as_failed(line, start):
                yield line[start:]
        return
    yield from _unittest_names(line)
    if name := _name_alone(line):
        yield name


def _without_markup(line: str) -> str:
    line = with_plain_spaces(line).replace(_ZERO_WIDTH_SPACE, "")
    line = line.replace("\\_", "_")  # Markdown's escape
    return _STRUCK_OUT.sub("", line)


def _starts_of_ids(line: str) -> Iterator[int]:
    position = 0
    while found := NODE_ID.search(line, position):
        id = leading_id(line[found.start() :])
        position = max(found.start() + len(id), found.end())
        if _SIGN_OF_A_TEST.search(id):
            yield found.start()


def _counts_as_failed(line: str, start: int) -> bool:
    """Return whether the id that starts here is meant as a failure, which it is unless the line says otherwise."""
    before = line[:start]
    _id, after = split_id(line[start:])
    if _NOT_FAILED_BEFORE_ID.search(before) or _NOT_FAILED_AFTER_ID.match(after):
        return False
    # xdist's message for a crash repeats the id that the line has already given.
    is_repeated = before.endswith("crashed while running '") and "FAILED" in line
    return not is_repeated


def _unittest_names(line: str) -> Iterator[str]:
    """Yield the tests in unittest's output, and in a command that runs a test's file as a script."""
    if not _UNITTEST_NOT_FAILED.search(line):
        for name, scope in _UNITTEST_NAME.findall(line):
            # Since Python 3.11 the scope ends with the name.
            scope = scope.removeprefix("__main__.").removesuffix(f".{name}")
            yield f"{scope}::{name}"
    for file, scope, name in _SCRIPT_COMMAND.findall(line):
        yield f"{file}::{scope}::{name}"


def _name_alone(line: str) -> str | None:
    """Return the file or the dotted name that is all that a line or a list's item holds."""
    item = _BULLETS.sub("", line).strip().strip("`'\",;*")
    item = _STATUS_BEFORE_ONE_WORD.sub("", item)
    found = _FILE_ALONE.fullmatch(item)
    if found and "test" in found["file"]:
        return found["file"]
    is_plain_word = "_" not in item and "." not in item  # such as "testing"
    if _DOTTED_NAME.fullmatch(item) and _ENDS_IN_A_TEST.search(item) and not is_plain_word:
        return item
    return None
