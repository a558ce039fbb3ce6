"""What Hatch installs in a project's environments."""

from __future__ import annotations

from matrix_bisect.config.dependencies import read_optional_toml

from .files import Project
from .needs import Needs


def hatch_needs(project: Project, name: str) -> Needs:
    """Return what one of Hatch's environments installs, with what it inherits."""
    hatch_toml = read_optional_toml(project.folder / "hatch.toml")
    environments = project.table("tool", "hatch", "envs") | hatch_toml.get("envs", {})
    needs = Needs(f"Hatch's environment {name}")
    if name not in environments:
        return needs
    own = environments[name]
    inherited = environments.get(own.get("template", "default"), {})
    settings = inherited | own

    lines = [*settings.get("dependencies", []), *settings.get("extra-dependencies", [])]
    filled = [line.replace("{root:uri}", project.folder.as_uri()) for line in lines]
    needs.add_lines(filled, project.folder)
    needs.extras += settings.get("features", [])
    needs.groups += settings.get("dependency-groups", [])
    return needs
