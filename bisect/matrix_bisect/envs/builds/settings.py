"""Tells whether two commits of a project are packaged in the same way."""

from __future__ import annotations

from pathlib import Path

from matrix_bisect.envs.project.files import Project
from matrix_bisect.support.serial import digest

# The files that a build may read.
_BUILD_FILES = ("hatch.toml", "*_build.py", "build.py", "*backend*.py")
_SETUPTOOLS_FILES = ("setup.py", "MANIFEST.in")
_REQUIREMENT_FILES = ("requirements*.txt", "requirements/*.txt")

# The keys of [project] that count, the tables of [tool] that count, and the keys in those that do not.
_PROJECT_KEYS = ("name", "dependencies", "optional-dependencies", "scripts", "gui-scripts", "entry-points", "dynamic")
_BACKEND_TABLES = ("setuptools", "setuptools_scm", "flit", "hatch", "poetry", "pdm", "uv")
_NOT_FOR_THE_BUILD = ("version", "envs", "group", "dev-dependencies", "classifiers", "default-groups", "sdist")


def packaging_digest(project: Project, prefix: str) -> str:
    """
    Digest what decides a wheel's files and requirements. The version and other tools' settings do not.

    `prefix` is the project's folder that holds its packages, such as "src".
    """
    files = [(file.name, file.read_bytes().hex()) for file in _build_files(project)]
    # A backend may find packages by itself, so a new one may be shipped with no change to any setting.
    source = project.folder / prefix
    packages = sorted(file.parent.name for file in source.glob("*/__init__.py"))
    modules = []
    if prefix:  # at the project's top, most modules are scripts such as noxfile.py
        modules = sorted(file.name for file in source.glob("*.py"))
    return digest(repr(_build_settings(project)), files, packages, modules)


def _build_settings(project: Project) -> list[object]:
    """Return the parts of pyproject.toml and setup.cfg that the build reads."""
    table = project.table("project")
    tools = {name: _backend_settings(project, name) for name in _BACKEND_TABLES}
    settings: list[object] = [project.table("build-system"), table.get("requires-python"), tools]
    settings += [table.get(key) for key in _PROJECT_KEYS]
    if _uses_setuptools(project):
        config = project.ini("setup.cfg")
        settings += [config.items(section) for section in config.sections() if section.startswith("options")]
    return settings


def _backend_settings(project: Project, tool: str) -> dict[str, object]:
    return {key: value for key, value in project.table("tool", tool).items() if key not in _NOT_FOR_THE_BUILD}


def _build_files(project: Project) -> list[Path]:
    patterns = list(_BUILD_FILES)
    if not _has_static_requirements(project):
        patterns += _REQUIREMENT_FILES
    if _uses_setuptools(project):
        patterns += _SETUPTOOLS_FILES
    files = []
    for pattern in patterns:
        files += [file for file in project.folder.glob(pattern) if file.is_file()]
    return sorted(files)


def _uses_setuptools(project: Project) -> bool:
    return "setuptools" in project.table("build-system").get("build-backend", "setuptools")


def _has_static_requirements(project: Project) -> bool:
    """Return whether [project] lists all the requirements, so that the build takes none from another file."""
    table = project.table("project")
    if not table:
        return False
    dynamic = table.get("dynamic", [])
    return "dependencies" not in dynamic and "optional-dependencies" not in dynamic
