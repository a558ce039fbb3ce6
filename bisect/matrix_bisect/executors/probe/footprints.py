"""Has a command's Python processes record their footprint, and reads it. The hook is `_matrix_bisect_footprint.py`."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from matrix_bisect.envs.venv.environment import Environment
from matrix_bisect.model.footprint import Footprint
from matrix_bisect.model.probe import Outcome
from matrix_bisect.runners.protocol import HOOKS, Attempt

_FOLDER = "footprints"  # beside the folders of the attempts, as a test's own processes are kept out of those


def record_footprint(attempt: Attempt) -> None:
    """Make each Python of an attempt load the hook as it starts."""
    folder = attempt.folder.parent / _FOLDER
    folder.mkdir(exist_ok=True)
    attempt.add_to_python_path(HOOKS)
    attempt.add_to_python_path(HOOKS / "startup")
    variables = attempt.variables
    variables["BISECT_FOOTPRINT"] = str(folder)
    hooks = [variables.get("BISECT_AFTER_IMPORT"), "sys:_matrix_bisect_footprint"]
    variables["BISECT_AFTER_IMPORT"] = ",".join(filter(None, hooks))


def with_footprint(outcome: Outcome, scratch: Path, environment: Environment | None) -> Outcome:
    """Return an outcome with what was recorded under the folder of its attempts, if any Python was."""
    records = list((scratch / _FOLDER).glob("*"))
    if not records:
        return outcome
    functions: dict[str, set[str]] = defaultdict(set)
    for record in records:
        for line in record.read_text("utf-8", errors="replace").splitlines():
            file, *names = line.split("\t")
            functions[file].update(names)
    files = {file: tuple(sorted(functions[file])) for file in sorted(functions)}
    footprint = Footprint(files, _files_of_packages(list(files), environment) if environment else {})
    return replace(outcome, footprint=footprint, shortcuts=(*outcome.shortcuts, "footprint"))


def _files_of_packages(files: list[str], environment: Environment) -> dict[str, tuple[str, ...]]:
    of_module = defaultdict(list)
    for file in files:
        top = file.partition("/")[0]
        of_module[top.partition(".")[0]].append(file)
    packages = {}
    for name, member in environment.members.items():
        if loaded := tuple(file for module in member.modules for file in of_module[module]):
            packages[name] = loaded
    return packages
