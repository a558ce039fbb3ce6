"""The part of run.sh that sets environment variables. A secret or a path of this machine is left to the reader."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path

from matrix_bisect.support.files import is_of_the_system
from matrix_bisect.support.secrets import public_value

from .files import UserFiles
from .folder import Folder, Step, shell_word
from .subject import Side, Subject

_SCRIPTS = (".py", ".sh")
_ABSOLUTE_PATH = re.compile(r"(?<![\w/:.}])/[^\s:;,=]+|(?<=:)/(?!/)[^\s:;,=]+")


def set_variables(side: Side, subject: Subject, files: UserFiles, folder: Folder, *, only: Collection[str]) -> Step:
    """Return the lines that set and unset a side's variables. Its plain line goes in front of the command."""
    recipe = side.probe.recipe
    lines, plain = [], []
    for name, value in recipe.env.items():
        if name not in only or not name.isidentifier():
            continue
        portable = _portable(value, files)
        if portable is None or public_value(name, value) != value:
            is_the_same = all(other.probe.recipe.env.get(name) == value for other in subject.sides)
            word = folder.ask_for(name if is_the_same else f"{side.name.upper()}_{name}", value)
        else:
            word = shell_word(portable)
        is_our_own = name == "BISECT_VALUE" and not is_mentioned(name, side, files)
        if not is_our_own:
            plain.append(f"{name}={word}")
        if name == "PYTHONPATH":
            word += '"${PYTHONPATH:+:$PYTHONPATH}"'
        lines.append(f"export {name}={word}")
    if unset := [name for name in recipe.unset if name in only and name != "PATH"]:
        lines.append(f"unset {' '.join(unset)}")
        plain[:0] = ["env", *(f"-u {name}" for name in unset)]
    return Step(lines, plain)


def variables_that_matter(subject: Subject, asked_for: Collection[str]) -> set[str]:
    """Return the names of all the variables. Of two dumps of a whole shell, only the guilty ones are kept."""
    if guilty := {culprit.name for culprit in subject.culprits if culprit.kind == "variable"}:
        return {*guilty, *asked_for, "PYTHONPATH"}
    return all_variables(subject)


def all_variables(subject: Subject) -> set[str]:
    """Return the names of the variables that either side sets or unsets."""
    return {name for side in subject.sides for name in (*side.probe.recipe.env, *side.probe.recipe.unset)}


def _portable(value: str, files: UserFiles) -> str | None:
    """Return a value with the user's paths as they are in the copy, or None if it has one that is not there."""
    portable = value
    for text in sorted(set(_ABSOLUTE_PATH.findall(value)), key=len, reverse=True):
        path = Path(os.path.normpath(text))
        if files.place_of(path):
            portable = portable.replace(text, os.path.normpath(f"{{top}}/{files.name_of(path)}"))
        elif path.exists() and not is_of_the_system(path):
            return None
    return portable


def is_mentioned(name: str, side: Side, files: UserFiles) -> bool:
    """Return whether the command, or a script that it names, speaks of a variable."""
    in_a_command = any(name in word for command in side.probe.programs for word in command)
    return in_a_command or any(name.encode() in file.read_bytes() for file in files.named if file.suffix in _SCRIPTS)
