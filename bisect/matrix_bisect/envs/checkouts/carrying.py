"""Takes named tests, and what they need to run, into the checkout of a commit that lacks them."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from matrix_bisect.envs.jobs import scratch
from matrix_bisect.model.project import CarriedTests, NamedTest
from matrix_bisect.support.files import file_digest
from matrix_bisect.support.serial import digest

from .git import Repository, literal
from .slicing import keep_tests, without_additions
from .syntax import find_definition, words_in_file

_TEST_FOLDER = re.compile(r"(\w+[_-])?test(s|ing|suite)?|unittests?")  # such as tests or integration_tests
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_MARKER = re.compile(r"\bmark\.(\w+)")  # the name in `pytest.mark.slow`
# The lines of the usual shapes of a test. Names are filled in for %s.
_FUNCTION = rb"(?m)^(?:async )?def %s\("
_METHOD = (
    rb"(?m)^class %s\b.*\n"
    rb"(?:(?:[ \t].*|\r?)\n)*?"  # any indented or empty lines, which are still inside the class
    rb"    (?:async )?def %s\("
)


@dataclass(frozen=True)
class Carried:
    """What was written into a checkout."""

    content: str  # a digest of all that was written
    markers: tuple[str, ...]  # those that the tests use, which this commit may not have registered


def carry_tests(carried: CarriedTests, top: Path, given: Collection[str]) -> Carried | None:
    """
    Write the tests into the checkout at `top`, unless it has its own. Return None if nothing was written.

    `given` are the paths that were copied from the user's working tree. They win over the commit's.
    """
    tests = carried.tests
    if not carried.everywhere and all(has_test(read_file(top / test.file), test) for test in tests):
        return None
    files = list(dict.fromkeys(test.file for test in tests))
    replaced: dict[str, bytes] = {}
    if carried.commit:
        replaced = _take_from(carried.commit, Repository(top), files, given)

    used: set[str] = set()
    markers: set[str] = set()
    for file in files:
        tests_in_file = [test for test in tests if test.file == file]
        source = _cut_down_tests(top / file, tests_in_file)
        markers.update(_MARKER.findall(source.decode(errors="replace")))
        used |= words_in_file(source)
    support = {path: older for path, older in replaced.items() if path not in files}
    _cut_down_helpers(top, support, used)

    paths = sorted({*replaced, *files})
    written = [(path, file_digest(top / path)) for path in paths if (top / path).is_file()]
    return Carried(digest(written), tuple(sorted(markers)))


def has_test(source: bytes | None, test: NamedTest) -> bool:
    """Return whether a file, which is None if it is missing, defines the test."""
    if source is None:
        return False
    if not test.names:
        return True  # the whole file is meant
    # Parsing a long file takes as long as a quick test, so the usual shapes are recognised by their lines.
    return _has_usual_shape(source, test.names) or find_definition(source, test.names) is not None


def read_file(path: Path) -> bytes | None:
    """Return the content of a file, or None if there is no such file."""
    if not path.is_file():
        return None
    return path.read_bytes()


def support_paths(file: str, top: Path) -> list[str]:
    """Return where a test file's fixtures, helpers and data are: its folder of tests, and each conftest.py above."""
    paths = [file]
    test_folder = _test_folder(PurePosixPath(file), top)
    if test_folder:
        paths.append(str(test_folder))
    for folder in PurePosixPath(file).parents:
        paths.append(str(folder / "conftest.py"))
    return paths


def _test_folder(file: PurePosixPath, top: Path) -> PurePosixPath | None:
    """Return the outermost folder of tests that is in no package, or else the innermost one."""
    innermost_first = [folder for folder in file.parents if _TEST_FOLDER.fullmatch(folder.name)]
    for folder in reversed(innermost_first):
        is_in_package = (top / folder.parent / "__init__.py").exists()
        if not is_in_package:
            return folder
    # Inside a package, a folder such as numpy/testing may be code under test.
    for folder in innermost_first:
        if folder.name != "testing":
            return folder
    return None


def _has_usual_shape(source: bytes, names: Sequence[str]) -> bool:
    """Return whether a file has the test as a plain function, or as a method of a plain class."""
    escaped = tuple(re.escape(name).encode() for name in names)
    if len(escaped) == 1:
        return bool(re.search(_FUNCTION % escaped, source))
    if len(escaped) == 2:
        return bool(re.search(_METHOD % escaped, source))
    return False


def _is_test_file(path: str) -> bool:
    return bool(_TEST_FILE.fullmatch(PurePosixPath(path).name))


def _take_from(donor: str, checkout: Repository, files: Sequence[str], given: Collection[str]) -> dict[str, bytes]:
    """Write the donor commit's test files and their support. Return what each path that was written held before."""
    replaced = {}
    for path in _differing(checkout, donor, files):
        is_given = any(Path(path).is_relative_to(other) for other in given)
        if not is_given:
            replaced[path] = read_file(checkout.path / path) or b""
    if replaced:
        _restore(checkout, donor, replaced.keys())
    return replaced


def _differing(checkout: Repository, donor: str, files: Sequence[str]) -> list[str]:
    """List the tests' files and their support that the donor has otherwise. Other test files stay as they are."""
    places = []
    for file in files:
        places += [literal(path) for path in support_paths(file, checkout.path)]
    # AMT is for files that were added, were modified or changed their type. Nothing is deleted.
    options = ("--name-only", "-z", "--no-renames", "--diff-filter=AMT", "--ignore-submodules")
    changed = checkout.listing("diff-tree", "-r", *options, "HEAD", donor, "--", *places)

    tests_text = b"".join(checkout.read(donor, file) or b"" for file in files)
    needed = []
    for path in changed:
        may_be_imported = os.fsencode(PurePosixPath(path).stem) in tests_text
        if path in files or may_be_imported or not _is_test_file(path):
            needed.append(path)
    return needed


def _restore(checkout: Repository, donor: str, paths: Collection[str]) -> None:
    with scratch() as folder:
        listing = folder / "paths"  # there may be too many for a command line
        listing.write_bytes(b"\0".join(os.fsencode(literal(path)) for path in paths))
        checkout.run("restore", f"--source={donor}", f"--pathspec-from-file={listing}", "--pathspec-file-nul")


def _cut_down_tests(file: Path, tests: Sequence[NamedTest]) -> bytes:
    """Leave only the named tests in a file, where all of them are functions that it defines. Return its content."""
    source = read_file(file) or b""
    names: set[str] = set()
    for test in tests:
        is_function = bool(test.names) and test.names[-1].startswith("test")
        if not (is_function and has_test(source, test)):
            return source
        names.update(test.names)
    source = keep_tests(source, frozenset(names))
    file.unlink()  # it may be a link
    file.write_bytes(source)
    return source


def _cut_down_helpers(top: Path, older: Mapping[str, bytes], used_by_tests: set[str]) -> None:
    """Take out of the helpers what is new in them and unused. `older` has what each support file held before."""
    helpers = [path for path in older if path.endswith(".py") and not (top / path).is_symlink()]
    words = {path: words_in_file(read_file(top / path) or b"") for path in helpers if not _is_test_file(path)}
    for path in helpers:
        used = set(used_by_tests)
        for other in words.keys() - {path}:
            used |= words[other]
        file = top / path
        file.write_bytes(without_additions(file.read_bytes(), older[path], frozenset(used)))
