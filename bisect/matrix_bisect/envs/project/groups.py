"""A project's dependency groups, in the tables of every tool that has them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dependency_groups import resolve
from packaging.utils import canonicalize_name

from matrix_bisect.support.text import read_toml

from .files import Project
from .needs import Needs


def read_groups(project: Project) -> dict[str, Needs]:
    """Return each group by its canonical name. Tables that predate named groups count as the group `dev`."""
    groups: dict[str, Needs] = {}

    def add(name: str, lines: Any) -> None:
        if lines:
            needs = groups.setdefault(canonicalize_name(name), Needs(f"the group {name}"))
            root = project.folder.as_uri()
            needs.add_lines((str(line).replace("file:///${PROJECT_ROOT}", root) for line in lines), project.folder)

    standard = project.table("dependency-groups")
    for name in standard:
        try:
            add(name, resolve(standard, name))
        except (LookupError, TypeError, ValueError):
            continue  # a broken group of the docs must not stop the tests
    for name, lines in project.table("tool", "pdm", "dev-dependencies").items():
        add(name, lines)
    for name in project.table("tool", "poetry", "group"):
        add(name, poetry_lines(project, project.table("tool", "poetry", "group", name, "dependencies")))
    add("dev", poetry_lines(project, project.table("tool", "poetry", "dev-dependencies")))
    add("dev", project.table("tool", "uv").get("dev-dependencies"))
    add("dev", project.table("tool", "rye").get("dev-dependencies"))
    add("dev", _pipfile_lines(project, "dev-packages"))
    return groups


def poetry_lines(project: Project, dependencies: Mapping[str, Any]) -> list[str]:
    """Return a table of Poetry's dependencies as requirements, in Poetry's own translation."""
    if not dependencies:
        return []
    from poetry.core.factory import Factory  # slow to import, and few projects need it

    lines = []
    for name, constraints in dependencies.items():
        for constraint in constraints if isinstance(constraints, list) else [constraints]:
            if name == "python" or (isinstance(constraint, dict) and constraint.get("optional")):
                continue
            try:
                lines.append(Factory.create_dependency(name, constraint, root_dir=project.folder).to_pep_508())
            except ValueError:
                lines.append(name)
    return lines


def _pipfile_lines(project: Project, section: str) -> list[str]:
    file = project.folder / "Pipfile"
    lines = []
    for name, entry in read_toml(file).get(section, {}).items() if file.is_file() else ():
        version = entry.get("version") if isinstance(entry, dict) else entry
        if version:
            lines.append(name + version.strip("*"))
    return lines


def own_dependencies(project: Project) -> Needs:
    """Return what a project that is not installed depends on."""
    lines = [
        *project.table("project").get("dependencies", []),
        *poetry_lines(project, project.table("tool", "poetry", "dependencies")),
        *_pipfile_lines(project, "packages"),
    ]
    needs = Needs().add_lines(lines, project.folder)
    file = project.folder / "requirements.txt"
    if not needs and file.is_file():
        return Needs(project.shown(file)).add_file(file)
    return needs
