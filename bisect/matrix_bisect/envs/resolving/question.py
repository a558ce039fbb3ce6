"""One call of uv's resolver."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix_bisect.envs.indexes.health import check_after_success
from matrix_bisect.envs.indexes.settings import EVERY_PACKAGE
from matrix_bisect.envs.uv import Uv, scratch
from matrix_bisect.envs.uv_errors import damaged_file
from matrix_bisect.envs.venv.base import Base
from matrix_bisect.envs.venv.pythons import Python
from matrix_bisect.inputs.packages.requirements import applies
from matrix_bisect.model.recipe import Packages

from .pylock import Pin, read_pins, write_preferences

# Only its log tells that uv could not read a release's wheel, and quietly took an older release.
_WARNINGS = {"RUST_LOG": "uv_resolver=warn"}


@dataclass(frozen=True)
class Question:
    """What is wanted, and what we have added to make uv's answer right."""

    wanted: Packages
    python: Python
    base: Base | None
    uv: Uv
    constraints: tuple[str, ...] = ()
    wheels_only: frozenset[str] = frozenset()
    pre: bool = False
    unbuildable: tuple[str, ...] = ()  # these are taken to have no dependencies
    lowest_direct: bool = False
    preferred: Mapping[str, str] = field(default_factory=dict)

    def ask(self) -> dict[str, Pin]:
        """Return the packages to install, which leaves out those that the base environment has."""
        base, ties = self.base, self.wanted.ties
        known = [*(base.metadata() if base else []), *({"name": name} for name in self.unbuildable)]
        with scratch() as folder:
            self._write_files(folder)
            warnings = self.uv.run(
                *("pip", "compile", "--quiet", "pyproject.toml", "--output-file", "pylock.toml"),
                *("--python", self.python.base, "--constraints", "constraints.txt", "--overrides", "overrides.txt"),
                *self._options(),
                cwd=folder,
                config={"dependency-metadata": known} if known else {},
                variables={**os.environ, **_WARNINGS},
            )
            pins = read_pins(folder)
        if failure := damaged_file(warnings):
            raise failure
        provided = {name: version for name, version in base.versions.items() if name not in ties} if base else {}
        pins = {name: pin for name, pin in pins.items() if pin.url or pin.version != provided.get(name, "")}
        urls = {name: pin.file_url for name, pin in pins.items() if not pin.url and name not in ties}
        check_after_success(urls, self.wanted.subjects, self.uv.places, self.uv.settings)
        return pins

    def _options(self) -> list[str]:
        wanted, settings = self.wanted, self.uv.settings
        options = [f"--refresh-package={name}" for name in (*wanted.floating, *wanted.newest)]
        if wanted.exact:
            options.append("--no-deps")
        else:
            options += [f"--constraints={file}" for file in settings.constraints]
        if self.lowest_direct:
            options.append("--resolution=lowest-direct")
        if self.pre or EVERY_PACKAGE in settings.all_releases:
            options.append("--prerelease=allow")
            options += [f"--prerelease-package={n}=disallow" for n in settings.only_final if n != EVERY_PACKAGE]
        else:
            options += [f"--prerelease-package={name}=allow" for name in settings.all_releases]
        options += [f"--no-binary={name}" for name in settings.no_binary]
        return options + [f"--only-binary={name}" for name in sorted(self._only_binary())]

    def _only_binary(self) -> set[str]:
        settings = self.uv.settings
        names = set(settings.only_binary)
        if EVERY_PACKAGE not in settings.no_binary:
            names |= self.wheels_only - set(settings.no_binary)
        # pip still builds a folder or a repository that is named outright, and uv would refuse to.
        urls = [requirement.url for requirement in map(Requirement, self.wanted.requirements) if requirement.url]
        if any(".whl" not in url for url in urls):
            names.discard(EVERY_PACKAGE)
        return names

    def _write_files(self, folder: Path) -> None:
        wanted, ties = self.wanted, self.uv.ties
        requirements = [r for r in map(Requirement, wanted.requirements) if applies(r, self.python.markers)]
        for requirement in requirements:
            requirement.marker = None
        direct = {canonicalize_name(requirement.name) for requirement in requirements if requirement.url}
        indexes = self.uv.indexes()
        names = {place: entry["name"] for entry, place in reversed(indexes)}
        sources = {name: {"index": names[place]} for name, place in ties.items() if name not in direct}
        project = {"name": "matrix-bisect-point", "version": "0", "dependencies": list(map(str, requirements))}
        tool = {"uv": {"sources": sources, "index": [entry for entry, place in indexes if place in ties.values()]}}
        (folder / "pyproject.toml").write_text(tomli_w.dumps({"project": project, "tool": tool}))

        (folder / "constraints.txt").write_text("\n".join([*wanted.constraints, *self.constraints]))
        (folder / "overrides.txt").write_text("\n".join(wanted.overrides))

        preferred = {**wanted.preferred, **(self.base.versions if self.base else {}), **self.preferred}
        moving = {*wanted.floating, *(wanted.lowest if self.lowest_direct else ())}
        write_preferences({n: v for n, v in preferred.items() if n not in moving and "@" not in v}, folder)
