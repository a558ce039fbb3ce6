"""A project's dependency groups, in the tables of every tool that has them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from dependency_groups import resolve
from packaging.utils import canonicalize_name

from matrix_bisect.config.dependencies import pipfile_lines, poetry_lines

from .files import Project
from .needs import Needs

_PDM_ROOT = "file:///${PROJECT_ROOT}"  # PDM's placeholder for the project's folder


def read_groups(project: Project) -> dict[str, Needs]:
    """Return each group by its canonical name. Tables that predate named groups count as the group `dev`."""
    folder = project.folder
    groups: dict[str, Needs] = {}

    def add(name: str, lines: Sequence[object] | None) -> None:
        if not lines:
            return
        needs = groups.setdefault(canonicalize_name(name), Needs(f"the group {name}"))
        filled = [str(line).replace(_PDM_ROOT, folder.as_uri()) for line in lines]
        needs.add_lines(filled, folder)

    standard = project.table("dependency-groups")
    for name in standard:
        # A broken group of the docs must not stop the tests.
        with contextlib.suppress(LookupError, TypeError, ValueError):
            add(name, resolve(standard, name))
    for name, lines in project.table("tool", "pdm", "dev-dependencies").items():
        add(name, lines)
    for name in project.table("tool", "poetry", "group"):
        dependencies = project.table("tool", "poetry", "group", name, "dependencies")
        add(name, poetry_lines(folder, dependencies))

    add("dev", poetry_lines(folder, project.table("tool", "poetry", "dev-dependencies")))
    add("dev", project.table("tool", "uv").get("dev-dependencies"))
    add("dev", project.table("tool", "rye").get("dev-dependencies"))
    add("dev", pipfile_lines(folder, "dev-packages"))
    return groups
