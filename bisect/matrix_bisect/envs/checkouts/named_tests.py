"""Finds the tests that a command names, and the commit to take them from where they are missing."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path, PurePosixPath

from matrix_bisect.model.project import NamedTest
from matrix_bisect.model.recipe import Command

from .carrying import has_test, read_file
from .git import Repository
from .syntax import find_definition, test_names

_INTERPRETER = re.compile(r"python[\d.]*|sh|bash")
_PYTEST = re.compile(r"py\.?test")
_OTHER_RUNNER = re.compile(r"unittest|test|trial|nose2|.*runtests\.py")
_DOTTED = re.compile(r"[A-Za-z_]\w*(\.\w+)+")
_EXCLUDING = ("--deselect", "--ignore", "--ignore-glob", "-c", "-p")


@dataclass
class Versions:
    """The repository's files in the working tree, which is None, and at the commits that are asked about."""

    repository: Repository
    _files: dict[tuple[str | None, str], bytes | None] = field(default_factory=dict)

    def read(self, commit: str | None, file: str) -> bytes | None:
        if (commit, file) not in self._files:
            found = self.repository.read(commit, file) if commit else read_file(self.repository.path / file)
            self._files[commit, file] = found
        return self._files[commit, file]

    def has(self, commit: str | None, test: NamedTest) -> bool:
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
    found = []
    for command in commands:
        for readings in _mentions(_words(command), folder):
            inside = [test for test in readings if not test.file.startswith(("..", "/"))]
            existing = (test for test in inside if any(versions.has(at, NamedTest(test.file)) for at in (None, *ends)))
            if test := next(existing, None):
                is_spelt_out = any(versions.has(at, test) for at in (None, *ends))
                found.append(test if is_spelt_out else NamedTest(test.file))  # it is inherited, generated or misspelt
    return list(dict.fromkeys(found))


def names_tests(commands: Sequence[Command]) -> bool:
    """Return whether the commands pick tests out by their id, their file or `-k`."""
    for words in map(_words, commands):
        arguments = _after(words, _PYTEST)
        if any("::" in word or word.endswith(".py") or word.startswith("-k") for word in arguments):
            return True
        if any(map(_DOTTED.fullmatch, _after(words, _OTHER_RUNNER))):
            return True
    return False


def similar_ids(commands: Sequence[Command], cwd: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each pytest id in the commands that the working tree does not have, with what it has instead."""
    for word in (word for command in commands for word in _after(_words(command), _PYTEST)):
        file, _, name = word.partition("[")[0].partition("::")
        source = read_file(cwd / file) if file.endswith(".py") else b""
        if source is None:
            folder = PurePosixPath(file).parent
            yield file, [str(folder / other.name) for other in (cwd / folder).glob("*.py")]
        elif name and source and name not in test_names(source):
            yield f"{file}::{name}", [f"{file}::{other}" for other in test_names(source)]


def _words(command: Command) -> list[str]:
    """Return a command's words, also those of a script that it gives to a shell."""
    if len(command) > 2 and Path(command[0]).name in ("sh", "bash") and command[1].endswith("c"):
        lexer = shlex.shlex(command[2], posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            return list(lexer)
        except ValueError:
            return []
    return list(command)


def _after(words: Sequence[str], runner: re.Pattern[str]) -> list[str]:
    """Return the arguments of a test runner, without those that exclude something."""
    start = next((at for at, word in enumerate(words) if runner.fullmatch(Path(word).name)), len(words))
    arguments = []
    for before, word in pairwise(words[start:]):
        if word in ("&&", "||", ";", "|"):
            break
        if before not in _EXCLUDING and not word.startswith(tuple(f"{option}=" for option in _EXCLUDING)):
            arguments.append(word)
    return arguments


def _mentions(words: Sequence[str], folder: str) -> Iterator[list[NamedTest]]:
    """Yield, for each word that may name a test, the ways in which it can be read."""

    def test(file: str, names: Sequence[str] = ()) -> NamedTest:
        return NamedTest(os.path.normpath(os.path.join(folder, file)), tuple(names))

    scripts = [word for before, word in pairwise(words) if _INTERPRETER.fullmatch(Path(before).name)]
    scripts = [word for word in (*words[:1], *scripts) if word.endswith((".py", ".sh"))]
    for script in scripts:
        yield [test(script)]
    for word in _after(words, _PYTEST):
        file, *names = word.partition("[")[0].split("::")
        if file.endswith(".py") and not file.startswith("-"):
            yield [test(file, names)]
    for word in filter(_DOTTED.fullmatch, _after(words, _OTHER_RUNNER)):
        parts = word.split(".")
        roots = dict.fromkeys([".", *map(os.path.dirname, scripts), "src"])
        cuts = range(len(parts), 0, -1)
        yield [test(os.path.join(root, *parts[:cut]) + ".py", parts[cut:]) for root in roots for cut in cuts]
