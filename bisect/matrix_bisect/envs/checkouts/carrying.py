"""Takes named tests, and what they need to run, into the checkout of a commit that lacks them."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from matrix_bisect.envs.uv import scratch
from matrix_bisect.model.project import CarriedTests, NamedTest
from matrix_bisect.support.files import file_digest
from matrix_bisect.support.serial import digest

from .git import Repository
from .slicing import find_definition, keep_tests, without_news, words_in_file

_TEST_FOLDER = re.compile(r"(\w+[_-])?test(s|ing|suite)?|unittests?")
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")


@dataclass(frozen=True)
class Carried:
    content: str  # a digest of all that was written
    markers: tuple[str, ...]  # those that the tests use, which this commit may not have registered


def has_test(source: bytes | None, test: NamedTest) -> bool:
    """Return whether a file, which is None if it is missing, defines the test."""
    if source is None or not test.names:
        return source is not None
    # Parsing a long file takes as long as a quick test, so the usual shapes are recognised by their lines.
    *classes, function = (re.escape(name).encode() for name in test.names)
    method = rb"(?m)^class %s\b.*\n(?:(?:[ \t].*|\r?)\n)*?    (?:async )?def %s\("
    pattern = method % (classes[0], function) if classes else rb"(?m)^(?:async )?def %s\(" % function
    return bool(len(classes) < 2 and re.search(pattern, source)) or find_definition(source, test.names) is not None


def read_file(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def carry_tests(carried: CarriedTests, top: Path, given: Collection[str]) -> Carried | None:
    """
    Write the tests into the checkout at `top`, unless it has its own. Return None if nothing was written.

    `given` are the paths that were copied from the user's working tree. They win over the commit's.
    """
    tests = carried.tests
    if not carried.everywhere and all(has_test(read_file(top / test.file), test) for test in tests):
        return None
    files = list(dict.fromkeys(test.file for test in tests))
    older: dict[str, bytes] = {}
    if carried.commit:
        paths = _differing(Repository(top), carried.commit, files)
        paths = [path for path in paths if not any(Path(path).is_relative_to(other) for other in given)]
        older = {path: read_file(top / path) or b"" for path in paths}
        _restore(Repository(top), carried.commit, paths)
    used: set[str] = set()
    markers: set[str] = set()
    for file in files:
        source = _cut_down(top / file, [test for test in tests if test.file == file])
        markers.update(re.findall(r"\bmark\.(\w+)", source.decode(errors="replace")))
        used |= words_in_file(source)
    helpers = [path for path in older if path.endswith(".py") and path not in files and not (top / path).is_symlink()]
    words = {path: words_in_file(read_file(top / path) or b"") for path in helpers}
    for path in helpers:
        by_others = [some for other, some in words.items() if other != path and not _is_test_file(other)]
        (top / path).write_bytes(
            without_news((top / path).read_bytes(), older[path], frozenset(used.union(*by_others)))
        )
    written = [(path, file_digest(top / path)) for path in sorted({*older, *files}) if (top / path).is_file()]
    return Carried(digest(written), tuple(sorted(markers)))


def _cut_down(file: Path, tests: Sequence[NamedTest]) -> bytes:
    """Leave only the named tests in a file, where all of them are functions that it defines."""
    source = read_file(file) or b""
    names = frozenset(name for test in tests for name in test.names)
    if all(test.names and test.names[-1].startswith("test") and has_test(source, test) for test in tests):
        source = keep_tests(source, names)
        file.unlink()  # it may be a link
        file.write_bytes(source)
    return source


def _is_test_file(path: str) -> bool:
    return bool(_TEST_FILE.fullmatch(PurePosixPath(path).name))


def support_paths(file: str, top: Path) -> list[str]:
    """Return where a test file's fixtures, helpers and data are: its folder of tests, and each conftest.py above."""
    folders = [folder for folder in PurePosixPath(file).parents if _TEST_FOLDER.fullmatch(folder.name)]
    # Inside a package, a folder such as numpy/testing may be code under test.
    outside = [folder for folder in folders if not (top / folder.parent / "__init__.py").exists()]
    inside = [folder for folder in folders if folder.name != "testing"]
    root = outside[-1:] or inside[:1]
    return [file, *map(str, root), *(str(folder / "conftest.py") for folder in PurePosixPath(file).parents)]


def _differing(checkout: Repository, donor: str, files: Sequence[str]) -> list[str]:
    """List the tests' files and their support that the donor has otherwise. Other test files stay as they are."""
    places = [f":(literal){path}" for file in files for path in support_paths(file, checkout.path)]
    options = ("--name-only", "-z", "--no-renames", "--diff-filter=AMT", "--ignore-submodules")
    changed = checkout.listing("diff-tree", "-r", *options, "HEAD", donor, "--", *places)
    text = b"".join(checkout.read(donor, file) or b"" for file in files)

    def is_needed(path: str) -> bool:
        return path in files or not _is_test_file(path) or os.fsencode(PurePosixPath(path).stem) in text

    return list(filter(is_needed, changed))


def _restore(checkout: Repository, donor: str, paths: Sequence[str]) -> None:
    if paths:
        with scratch() as folder:
            (folder / "paths").write_bytes(b"\0".join(os.fsencode(f":(literal){path}") for path in paths))
            checkout.run("restore", f"--source={donor}", f"--pathspec-from-file={folder}/paths", "--pathspec-file-nul")
