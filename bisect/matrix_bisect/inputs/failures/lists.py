"""Names of tests in what people write: plain ids, bullets, prose, `Cases:` blocks, unittest's spelling."""

from __future__ import annotations

import re
from collections.abc import Iterator

NODE_ID = re.compile(r"(?<![\w./\\@+-])(?:[A-Za-z]:)?[\w./\\@+-]*\w::(?=[A-Za-z_(])")
_CASE = re.compile(r"\W*[\w-]*\"?\s*[,;\t]\s*\"?([\w./-]*[A-Za-z][\w./-]*)\"?\s*[,;\t]\s*(\"?)([A-Za-z_]\w*.*)")
_UNITTEST = re.compile(r"\b(test\w*) \(([\w.]+\.\w+)\)")
_DOTTED = re.compile(r"(?:[\w-]+\.)*(?:test|Test)\w*(?:\.\w+)*(?:\[.*\])?")
_FILE = re.compile(r"(?:(?:ERROR|FAILED) )?([\w./\\-]+\.py)(?: - .*)?")
_SCRIPT = re.compile(r"python[\d.]* (\S+\.py) (?:-[kv] )*(\w+)\.(test\w+)")
_BULLET = re.compile(r"^[\s>]*(?:(?:[-*+•·◦‣▪–]|\d+[.)]|\[[ xX]\])\s+)*")  # noqa: RUF001
_CLEARED = re.compile(r"\b(?:PASSED|SKIPPED|XFAIL|XPASS)\W*$")


def split_id(text: str) -> tuple[str, str]:
    """The id at the start of `text` as far as syntax can tell, and the rest."""
    found = re.match(r"(?:[A-Za-z]:)?[^\s:\[]*(?:::(?:\(\)|[\w.]*\w))*", text)
    assert found
    end = found.end()
    if text[end : end + 1] == "[":
        # Parameters may hold anything, so close at the first bracket after which the id could end.
        ends = re.finditer(r"\](?=$|[\s'\"`,;.)|*~@]|Fatal |\[gw)", text[end:])
        stops = [end + close.end() for close in ends]
        balanced = [stop for stop in stops if text.count("[", end, stop) <= text.count("]", end, stop)]
        end = (balanced or stops or [len(text)])[0]
    return text[:end], text[end:]


def case_line(line: str, *, in_block: bool) -> str | None:
    """`op_ut,<JUnit classname>,<name>`. Outside a block it must look the part."""
    found = _CASE.fullmatch(line.strip().strip("`")) if "::" not in line.partition("[")[0] else None
    if not found or not (in_block or (found[3].startswith("test") and "test" in found[1].lower())):
        return None
    name = found[3].rstrip(",; \t")
    return f"{found[1]}::{name.removesuffix(found[2]).replace(found[2] * 2, found[2])}"


def names_in(line: str) -> Iterator[str]:
    """Each name in a line, with the rest of the line behind it."""
    line = re.sub(r"~~.*?~~", "", line.replace("\u00a0", " ").replace("\u200b", "").replace("\\_", "_"))
    position, any_found = 0, False
    while found := NODE_ID.search(line, position):
        id, rest = split_id(line[found.start() :])
        position = found.start() + max(len(id), len(found[0]))
        # C++ has `::` too, and `at::native::add` names no test.
        if re.search(r"(?i)\.(py|rst|txt|md|ipynb)::|test", id):
            any_found = True
            passed = _CLEARED.search(line[: found.start()]) or re.match(r"\W*(PASSED|SKIPPED|XFAIL)\b", rest)
            repeated = any_found and line[: found.start()].endswith("crashed while running '") and "FAILED" in line
            if not passed and not repeated:
                yield line[found.start() :]
    if any_found:
        return
    if not re.search(r"\.\.\. (ok|skipped|expected failure)", line):
        for name, scope in _UNITTEST.findall(line):
            yield f"{scope.removeprefix('__main__.').removesuffix('.' + name)}::{name}"
    for file, scope, name in _SCRIPT.findall(line):
        yield f"{file}::{scope}::{name}"
    bare = re.sub(r"^(FAILED|ERROR|DISABLED):? (?=\S+$)", "", _BULLET.sub("", line).strip().strip("`'\",;*"))
    if (file := _FILE.fullmatch(bare)) and "test" in file[1]:
        yield file[1]
    elif _DOTTED.fullmatch(bare) and re.search(r"(^|\.)test_?\w+(\[.*)?$", bare) and "_" in bare + "_" * ("." in bare):
        yield bare
