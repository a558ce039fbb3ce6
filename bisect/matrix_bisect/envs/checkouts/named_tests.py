"""Finds the tests that a command names, and the commit to take them from where they are missing."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, pairwise
from pathlib import Path, PurePosixPath

from matrix_bisect.model.project import NamedTest
from matrix_bisect.model.recipe import Command
from matrix_bisect.model.test_id import TestId
from matrix_bisect.runners.words import words_of

from .carrying import has_test, read_file
from .git import Repository
from .syntax import find_definition, test_names

_INTERPRETER = re.compile(r"python[\d.]*|sh|bash")
_PYTEST = re.compile(r"py\.?test")
_TAKES_DOTTED_NAMES = re.compile(r"unittest|test|trial|nose2|.*runtests\.py")
_DOTTED = re.compile(r"[A-Za-z_]\w*(\.\w+)+")
_EXCLUDING = ("--deselect", "--ignore", "--ignore-glob", "-c", "-p")
_ENDS_OF_A_COMMAND = ("&&", "||", ";", "|")


@dataclass
class Versions:
    """The repository's files in the working tree, which is None, and at the commits that are asked about."""

    repository: Repository
    _files: dict[tuple[str | None, str], bytes | None] = field(default_factory=dict)

    def read(self, commit: str | None, file: str) -> bytes | None:
        """Return a file's content, or None where it does not exist."""
        if (commit, file) not in self._files:
            found = self.repository.read(commit, file) if commit else read_file(self.repository.path / file)
            self._files[commit, file] = found
        return self._files[commit, file]

    def has(self, commit: str | None, test: NamedTest) -> bool:
        """Return whether a version defines a test."""
        return has_test(self.read(commit, test.file), test)

    def differs(self, test: NamedTest, one: str | None, other: str | None) -> bool:
        """Return whether a test's own code differs between two versions."""
        sources = [self.read(commit, test.file) or b"" for commit in (one, other)]
        if sources[0] == sources[1] or not test.names:
            return sources[0] != sources[1]
        return find_definition(sources[0], test.names) != find_definition(sources[1], test.names)

    def first_with(self, test: NamedTest, old: str, new: str) -> str:
        """Return the commit between two that added the test. Its version is the likeliest to run before it."""
        search = f"-S{test.names[-1]}" if test.names else "--diff-filter=A"
        options = ("--reverse", "--topo-order", "--no-renames", "--no-patch", "--format=%H", search)
        listed = self.repository.run("log", *options, f"{old}..{new}", "--", f":(top,literal){test.file}")
        return next((commit for commit in listed.split() if self.has(commit, test)), new)


def named_tests(commands: Sequence[Command], folder: str, versions: Versions, ends: Sequence[str]) -> list[NamedTest]:
    """Return the tests and scripts that the commands name. One that no end and no working tree has is left out."""

    def exists(test: NamedTest) -> bool:
        return any(versions.has(commit, test) for commit in (None, *ends))

    found = []
    for command in commands:
        for readings in _mentions(words_of(command), folder):
            for test in readings:
                whole_file = NamedTest(test.file)
                is_outside = test.file.startswith(("..", "/"))
                if not is_outside and exists(whole_file):
                    # A test that its file does not spell out is inherited, generated or misspelt.
                    found.append(test if exists(test) else whole_file)
                    break
    return list(dict.fromkeys(found))


def names_tests(commands: Sequence[Command]) -> bool:
    """Return whether the commands pick tests out by their id, their file or `-k`."""
    for words in map(words_of, commands):
        if _dotted_names(words):
            return True
        for word in _arguments_of(_PYTEST, words):
            if not TestId(word).is_file or word.endswith(".py") or word.startswith("-k"):
                return True
    return False


def similar_ids(commands: Sequence[Command], cwd: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each pytest id in the commands that the working tree does not have, with what it has instead."""
    for command in commands:
        for test in _pytest_ids(words_of(command)):
            source = read_file(cwd / test.file)
            if source is None:
                folder = PurePosixPath(test.file).parent
                yield test.file, [str(folder / other.name) for other in (cwd / folder).glob("*.py")]
            elif source and not test.is_file and test.within_file not in test_names(source):
                yield test, [TestId.of(test.file, other) for other in test_names(source)]


def _mentions(words: Sequence[str], folder: str) -> Iterator[list[NamedTest]]:
    """Yield, for each word that may name a test, the ways in which it can be read, likeliest first."""

    def named(file: str, names: Sequence[str] = ()) -> NamedTest:
        return NamedTest(os.path.normpath(os.path.join(folder, file)), tuple(names))

    scripts = _scripts(words)
    for script in scripts:
        yield [named(script)]
    for test in _pytest_ids(words):
        yield [named(test.file, test.names)]
    roots = dict.fromkeys([".", *map(os.path.dirname, scripts), "src"])
    for name in _dotted_names(words):
        parts = name.split(".")
        readings = []
        for root in roots:
            for cut in range(len(parts), 0, -1):  # nothing says where the module ends and the class begins
                readings.append(named(os.path.join(root, *parts[:cut]) + ".py", parts[cut:]))
        yield readings


def _scripts(words: Sequence[str]) -> list[str]:
    """Return the scripts that are run, by themselves or by an interpreter."""
    interpreted = [word for before, word in pairwise(words) if _INTERPRETER.fullmatch(Path(before).name)]
    return [word for word in (*words[:1], *interpreted) if word.endswith((".py", ".sh"))]


def _pytest_ids(words: Sequence[str]) -> list[TestId]:
    """Return the files and tests that pytest is given, without their parameters."""
    ids = [TestId(word).function for word in _arguments_of(_PYTEST, words)]
    return [test for test in ids if test.file.endswith(".py") and not test.startswith("-")]


def _dotted_names(words: Sequence[str]) -> list[str]:
    """Return the names that unittest, Django and their like are given."""
    return [word for word in _arguments_of(_TAKES_DOTTED_NAMES, words) if _DOTTED.fullmatch(word)]


def _arguments_of(runner: re.Pattern[str], words: Sequence[str]) -> list[str]:
    """Return the arguments of a test runner, without those that exclude something."""
    from_runner_on = dropwhile(lambda word: not runner.fullmatch(Path(word).name), words)
    arguments = []
    for before, word in pairwise(from_runner_on):
        if word in _ENDS_OF_A_COMMAND:
            break
        option, equals, _ = word.partition("=")
        is_excluded = before in _EXCLUDING or (equals and option in _EXCLUDING)
        if not is_excluded:
            arguments.append(word)
    return arguments
