"""Moves one pin in a checkout of ours: a word in a file, or a submodule."""

from __future__ import annotations

import os
import re
from pathlib import Path

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.model.recipe import Edit

from .git import SUBMODULE_MODE, Repository


def rewrite_word(top: Path, edit: Edit) -> None:
    """Replace a word on one line of a file. All other bytes stay as they are."""
    file = top / edit.path
    is_our_file = file.is_file() and file.resolve().is_relative_to(top.resolve())
    lines = file.read_bytes().split(b"\n") if is_our_file else []
    word = re.compile(rb"(?<![0-9A-Za-z])%s(?![0-9A-Za-z]|\.\d)" % re.escape(os.fsencode(edit.old)))
    at = edit.line - 1
    if at >= len(lines) or not word.search(lines[at]):
        raise SetupFailed("conflict", f"line {edit.line} of {edit.path} does not have {edit.old}")
    lines[at] = word.sub(lambda _: os.fsencode(edit.value), lines[at])
    file.write_bytes(b"\n".join(lines))


def stage_submodule(top: Path, edit: Edit) -> None:
    """Record a submodule's commit in its parent's index. Many builds run `git submodule update`, which goes by that."""
    folder = top / edit.path
    parent = next(above for above in folder.parents if (above / ".git").is_dir())
    entry = f"{SUBMODULE_MODE},{edit.value},{folder.relative_to(parent).as_posix()}"
    Repository(parent).run("update-index", "--add", "--cacheinfo", entry)
