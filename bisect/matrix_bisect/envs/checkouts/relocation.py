"""Makes a command that was written for the user's working tree run in a checkout of ours."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from matrix_bisect.config.command_lines import path_words
from matrix_bisect.model.recipe import Command
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import relative_to

from .git import Repository, literal
from .syntax import parse
from .working_tree import lies_in_generated

# A path may be only part of an argument: in a shell script, after `--option=`, or before the `::` of a test's id.
_PATH_STARTS = r"""(?<![^\s'"=])"""  # at the start, or after one of these characters
_PATH_ENDS = r"""(?![^\s'":;&|)])"""  # at the end, or before one of these characters
_ELF_MAGIC = b"\x7fELF"  # how a compiled program or library begins


def named_paths(commands: Iterable[Command], cwd: Path) -> Iterator[tuple[str, Path]]:
    """Yield each word that names a file or a folder, with its absolute path. Shell scripts and test ids count too."""
    for command in commands:
        words = list(path_words(command))
        for text in (*words, *_module_files(words)):
            if text and "\0" not in text and os.path.exists(cwd / text):
                yield text, Path(os.path.abspath(cwd / text))


def _module_files(words: Sequence[str]) -> list[str]:
    """Return the file that each `-m some.module` would stand for."""
    modules = [name for option, name in pairwise(words) if option == "-m"]
    return [module.replace(".", "/") + ".py" for module in modules]


def relocate(commands: Sequence[Command], cwd: Path, top: Path) -> tuple[Command, ...]:
    """
    Return the commands with their paths rewritten for a checkout.

    Paths inside the repository become relative, and so mean the checkout. Those outside it become absolute.
    """
    return rewrite_paths(commands, _moves(commands, cwd, top))


def rewrite_paths(commands: Sequence[Command], moves: Mapping[str, str]) -> tuple[Command, ...]:
    """Return the commands with a new spelling for some paths, also where one is only part of an argument."""
    if not moves:
        return tuple(commands)
    any_path = "|".join(re.escape(text) for text in moves)
    pattern = re.compile(f"{_PATH_STARTS}({any_path}){_PATH_ENDS}")
    relocated = []
    for command in commands:
        words = [pattern.sub(lambda found: moves[found[1]], word) for word in command]
        relocated.append(tuple(words))
    return tuple(relocated)


def _moves(commands: Sequence[Command], cwd: Path, top: Path) -> dict[str, str]:
    """Return the new spelling of each path that needs one."""
    moves = {}
    for text, path in named_paths(commands, cwd):
        inside = relative_to(path, top)
        if inside is None:
            if not os.path.isabs(text):
                moves[text] = str(path)
        # A path such as .venv/bin/python stays absolute, as no checkout has it.
        elif os.path.isabs(text) and not lies_in_generated(top, Path(inside)):
            moves[text] = os.path.join(".", os.path.relpath(top / inside, cwd))
    return moves


def paths_to_carry(
    repository: Repository, commands: Sequence[Command], cwd: Path, asked: Sequence[str], built: bool
) -> tuple[str, ...]:
    """
    Return the paths that are copied from the user's working tree into every checkout.

    They are those that --carry `asked` for, the untracked files that the commands name, and the untracked files
    that those use. `built` says whether each commit is built.
    """
    top = repository.path
    found = {_asked_path(text, top) for text in asked}
    waiting = [path for _, path in named_paths(commands, cwd)]
    seen = set()
    while waiting:
        path = waiting.pop()
        inside = relative_to(path, top)
        if inside is None or inside == "." or inside in seen or lies_in_generated(top, Path(inside)):
            continue
        seen.add(inside)
        is_in_commits = _is_tracked(repository, inside) or _is_in_submodule(top, path)
        if not is_in_commits and not _is_build_product(repository, path, built):
            found.add(inside)
        if inside in found:
            waiting += files_used_by(path, cwd, top)
    return tuple(sorted(found))


def _asked_path(text: str, top: Path) -> str:
    """Return a value of --carry as a path from the top of the repository."""
    inside = relative_to(Path(text), top)
    if inside is None or inside == "." or not os.path.exists(text):
        raise UsageError(f"--carry {text}: it must be a file or a folder that exists inside {top}")
    return inside


def _is_tracked(repository: Repository, inside: str) -> bool:
    return bool(repository.ask("ls-tree", "HEAD", "--", literal(inside)))


def _is_in_submodule(top: Path, path: Path) -> bool:
    below_top = [folder for folder in (path, *path.parents) if top in folder.parents]
    return any((folder / ".git").exists() for folder in below_top)


def _is_build_product(repository: Repository, path: Path, built: bool) -> bool:
    """Return whether a build probably made an untracked path. To carry it would test one binary at every commit."""
    if built:
        return _is_binary(path) or repository.is_ignored(path)
    return _is_binary(path) and repository.is_ignored(path)


def _is_binary(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_ELF_MAGIC)) == _ELF_MAGIC


def files_used_by(path: Path, cwd: Path, top: Path) -> list[Path]:
    """Return the scripts that a shell script names, or the nearby modules that a Python file needs."""
    if path.suffix == ".sh" and path.is_file():
        return _scripts_named_in(path, cwd)
    if path.suffix == ".py" and path.is_file():
        return _modules_near(path, cwd, top)
    return []


def _scripts_named_in(script: Path, cwd: Path) -> list[Path]:
    lines = script.read_text(errors="replace").splitlines()
    commands = [("sh", f" {line}") for line in lines]  # the space makes even one word read as a script
    return [path for _, path in named_paths(commands, cwd) if path.suffix in (".py", ".sh")]


def _modules_near(file: Path, cwd: Path, top: Path) -> list[Path]:
    """Return what a file imports from its own folder or from `cwd`, and each conftest.py above it."""
    paths = []
    for name in imported_names(file):
        for folder in (file.parent, cwd):
            if (folder / name / "__init__.py").exists():
                paths.append(folder / name)
            paths.append(folder / f"{name}.py")
    for folder in file.parents:
        if folder.is_relative_to(top):
            paths.append(folder / "conftest.py")
    return [path for path in paths if os.path.exists(path)]


def imported_names(file: Path) -> list[str]:
    """Return the first part of the name of every module that a file imports, anywhere in it."""
    tree = parse(file.read_bytes())
    if tree is None:
        return []
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.append(node.module)
    return [module.partition(".")[0] for module in modules]
