"""Reads what many commits change: their files, and the Python functions in those. Each takes one call of git."""

from __future__ import annotations

import re
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from matrix_bisect.envs.checkouts.git import Repository, literal

# Each commit, with the one to compare it with. With None it is compared with its parent, and a merge with nothing.
Comparisons = Mapping[str, str | None]
Changed = dict[str, set[str]]  # files, each with some of its functions

_COMMIT = re.compile(r"(?m)^([0-9a-f]{40,64})\n")
_FILE = re.compile(r"(?m)^diff --git a/(.*) b/\1\n")
_HUNK = re.compile(r"(?m)^@@ [^@]* @@(.*)\n")
_DEFINITION = re.compile(r"\s*(?:async\s+)?def\s+(\w+)")
_OUTSIDE_A_BODY = re.compile(r"\S|\s+(@|class\s|def\s|async\s+def\s)")


def changed_files(repository: Repository, commits: Comparisons) -> dict[str, list[str]]:
    """Return the files that each commit changes."""
    if any(not rule.startswith("blob:") for rule in left_out_of_clone(repository)):
        return {}
    files: dict[str, list[str]] = {}
    current: list[str] = []
    for entry in _diff_tree(repository, commits, "--name-only", "-z").split("\0"):
        if entry in commits:
            current = files[entry] = []
        elif entry:
            current.append(entry)
    return files


def changed_functions(repository: Repository, commits: Comparisons, files: Collection[str]) -> dict[str, Changed]:
    """Return the functions that each commit changes in some Python files."""
    if not commits or not files or left_out_of_clone(repository):
        return {}
    paths = [literal(file) for file in files]
    _, *parts = _COMMIT.split(_diff_tree(repository, commits, "--patch", "--unified=0", "--", *paths))
    changed: dict[str, Changed] = defaultdict(dict)
    for commit, patch in _pairs(parts):
        for file, hunks in _pairs(_FILE.split(patch)[1:]):
            changed[commit][file] = set(_functions_in(hunks))
    return dict(changed)


def left_out_of_clone(repository: Repository) -> list[str]:
    """Return the filters of a partial clone. git would fetch what they left out, one commit at a time."""
    return [value for key, value in repository.config() if key.endswith(".partialclonefilter")]


def _diff_tree(repository: Repository, commits: Comparisons, *options: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        requests, attributes = Path(folder, "requests"), Path(folder, "attributes")
        lines = [f"{commit} {other}" if other else commit for commit, other in commits.items()]
        requests.write_text("\n".join(lines) + "\n")
        attributes.write_text("*.py diff=python\n")  # so that git heads each hunk with its method, and not its class
        settings = (*repository.settings, ("core.attributesFile", str(attributes)), ("core.quotePath", "false"))
        reader = replace(repository, settings=settings)
        return reader.run("diff-tree", "--stdin", "-r", "--no-renames", *options, stdin=requests)


def _functions_in(hunks: str) -> Iterator[str]:
    """Yield the functions that the hunks of a file add, remove or reach into."""
    for heading, body in _pairs(_HUNK.split(hunks)[1:]):
        lines = [line[1:] for line in body.split("\n") if line.startswith(("+", "-")) and line[1:].strip()]
        # git heads a hunk with the last definition before it, even if the hunk begins after that has ended.
        if lines and not _OUTSIDE_A_BODY.match(lines[0]):
            lines.append(heading)
        for line in lines:
            if definition := _DEFINITION.match(line):
                yield definition[1]


def _pairs(parts: Sequence[str]) -> Iterator[tuple[str, str]]:
    return zip(parts[::2], parts[1::2], strict=True)
