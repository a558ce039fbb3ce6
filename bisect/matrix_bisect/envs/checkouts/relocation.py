"""Makes a command that was written for the user's working tree run in a checkout of ours."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from matrix_bisect.config.table import path_words
from matrix_bisect.model.recipe import Command
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import is_generated, relative_to

from .git import Repository


def named_paths(commands: Iterable[Command], cwd: Path) -> Iterator[tuple[str, Path]]:
    """Each word that names a file or a folder, also inside a shell script or a test's id."""
    for command in commands:
        words = list(path_words(command))
        modules = [name.replace(".", "/") + ".py" for flag, name in pairwise(words) if flag == "-m"]
        for text in (*words, *modules):
            if text and "\0" not in text and os.path.exists(cwd / text):
                yield text, Path(os.path.abspath(cwd / text))


def relocate(commands: Sequence[Command], cwd: Path, top: Path) -> tuple[Command, ...]:
    """Paths inside the repository become relative, and so mean the checkout; those outside, absolute."""
    moves = {}
    for text, path in named_paths(commands, cwd):
        inside = relative_to(path, top)
        if inside is None and not os.path.isabs(text):
            moves[text] = str(path)
        elif inside is not None and os.path.isabs(text) and not _is_generated(top, inside):
            moves[text] = os.path.join(".", os.path.relpath(top / inside, cwd))
    if not moves:
        return tuple(commands)
    pattern = re.compile(rf"(?<![^\s'\"=])({'|'.join(map(re.escape, moves))})(?![^\s'\":;&|)])")
    return tuple(tuple(pattern.sub(lambda found: moves[found[1]], word) for word in command) for command in commands)


def _is_generated(top: Path, path: str) -> bool:
    return any(is_generated(top / folder) for folder in (Path(path), *Path(path).parents) if folder.name)


def carried(
    repository: Repository, commands: Sequence[Command], cwd: Path, asked: Sequence[str], built: bool
) -> tuple[str, ...]:
    """
    What --carry names, and the untracked files that the command does, with the untracked modules that those
    import. Never what a build makes: that would test one binary at every commit.
    """
    top, found = repository.path, []
    for text in asked:
        inside = relative_to(Path(text), top)
        if inside in (None, ".") or not os.path.exists(text):
            raise UsageError(f"--carry {text}: it must be a file or a folder that exists inside {top}")
        found.append(str(inside))
    todo, seen = [path for _, path in named_paths(commands, cwd)], set[str | None]()
    while todo:
        path = todo.pop()
        inside = relative_to(path, top)
        if inside in (None, ".", *seen) or _is_generated(top, str(inside)):
            continue
        seen.add(inside)
        tracked = bool(repository.ask("ls-tree", "HEAD", "--", f":(literal){inside}"))
        output = (built or _is_binary(path)) and repository.ask("check-ignore", path) is not None
        if not tracked and not output and not (built and _is_binary(path)) and not _in_submodule(top, path):
            found.append(str(inside))
        if inside in found:
            todo += _helpers(path, cwd, top)
    return tuple(sorted(set(found)))


def _in_submodule(top: Path, path: Path) -> bool:
    return any((folder / ".git").exists() for folder in (path, *path.parents) if top in folder.parents)


def _is_binary(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _helpers(path: Path, cwd: Path, top: Path) -> Iterator[Path]:
    if path.suffix == ".sh" and path.is_file():
        lines = [("sh", f" {line}") for line in path.read_text(errors="replace").splitlines()]
        yield from (found for _, found in named_paths(lines, cwd) if found.suffix in (".py", ".sh"))
    if path.suffix != ".py" or not path.is_file():
        return
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):
        nodes = []
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    nearby = [folder / name.partition(".")[0] for name in names for folder in (path.parent, cwd)]
    nearby = [*(p for p in nearby if (p / "__init__.py").exists()), *(p.with_suffix(".py") for p in nearby)]
    nearby += [folder / "conftest.py" for folder in path.parents if folder.is_relative_to(top)]
    yield from filter(os.path.exists, nearby)
