"""One call of uv's resolver."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix_bisect.envs.indexes.health import check_after_success
from matrix_bisect.envs.indexes.pip_settings import EVERY_PACKAGE
from matrix_bisect.envs.jobs import scratch
from matrix_bisect.envs.uv import Uv
from matrix_bisect.envs.uv_errors import PROJECT_NAME, damaged_file
from matrix_bisect.envs.venv.base import Base
from matrix_bisect.envs.venv.pythons import Python
from matrix_bisect.inputs.packages.markers import applies
from matrix_bisect.model.recipe import Packages

from .pylock import PYLOCK, Pin, read_pins, write_preferences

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
    wheels_only: frozenset[str] = frozenset()  # these may not be built from source
    pre: bool = False
    unbuildable: tuple[str, ...] = ()  # these are taken to have no dependencies
    lowest_direct: bool = False  # take the oldest release of each direct requirement that has no preferred version
    preferred: Mapping[str, str] = field(default_factory=dict)

    def constrained(self, lines: Iterable[str]) -> Question:
        """Return this question with more constraints."""
        return replace(self, constraints=(*self.constraints, *lines))

    def pinned(self, versions: Mapping[str, str]) -> Question:
        """Return this question with these packages held at these versions."""
        return self.constrained(f"{name}=={version}" for name, version in versions.items())

    @property
    def base_versions(self) -> Mapping[str, str]:
        """What the base environment has, if there is one."""
        return self.base.versions if self.base else {}

    def ask(self) -> dict[str, Pin]:
        """Return the packages to install, which leaves out those that the base environment has."""
        with scratch() as folder:
            self._write_files(folder)
            variables = {**self.uv.inherited, **_WARNINGS}
            warnings = self.uv.run(*self._arguments(), cwd=folder, config=self._config(), variables=variables)
            pins = read_pins(folder)
        if failure := damaged_file(warnings):
            raise failure
        pins = {name: pin for name, pin in pins.items() if not self._base_provides(name, pin)}
        self._check_indexes(pins)
        return pins

    def _base_provides(self, name: str, pin: Pin) -> bool:
        """Return whether the base environment's copy will do. It will not where a certain source is asked for."""
        if pin.url or name in self.wanted.ties:
            return False
        return name in self.base_versions and pin.version == self.base_versions[name]

    def _check_indexes(self, pins: Mapping[str, Pin]) -> None:
        """Raise SetupFailed if uv may have chosen these only because an index is at fault."""
        ties = self.wanted.ties
        urls = {name: pin.file_url for name, pin in pins.items() if not pin.url and name not in ties}
        check_after_success(urls, self.wanted.subjects, self.uv.places, self.uv.settings)

    def _config(self) -> dict[str, Any]:
        """Return settings that tell uv the dependencies of some packages, so that it does not look for them."""
        metadata = self.base.metadata() if self.base else []
        metadata += [{"name": name} for name in self.unbuildable]
        return {"dependency-metadata": metadata} if metadata else {}

    def _arguments(self) -> list[str]:
        wanted = self.wanted
        arguments = ["pip", "compile", "--quiet", "pyproject.toml", "--output-file", PYLOCK]
        arguments += ["--python", self.python.base]
        arguments += ["--constraints", "constraints.txt", "--overrides", "overrides.txt"]
        arguments += [f"--refresh-package={name}" for name in (*wanted.floating, *wanted.newest)]
        if wanted.exact:
            arguments.append("--no-deps")
        else:
            arguments += [f"--constraints={file}" for file in self.uv.settings.constraints]
        if self.lowest_direct:
            arguments.append("--resolution=lowest-direct")
        arguments += self._prerelease_options()
        arguments += [f"--no-binary={name}" for name in self.uv.settings.no_binary]
        arguments += [f"--only-binary={name}" for name in sorted(self._only_binary())]
        return arguments

    def _prerelease_options(self) -> list[str]:
        settings = self.uv.settings
        if self.pre or EVERY_PACKAGE in settings.all_releases:
            exceptions = [name for name in settings.only_final if name != EVERY_PACKAGE]
            return ["--prerelease=allow"] + [f"--prerelease-package={name}=disallow" for name in exceptions]
        return [f"--prerelease-package={name}=allow" for name in settings.all_releases]

    def _only_binary(self) -> set[str]:
        """Return the packages that must come as wheels. The user's no-binary wins over our own wish for wheels."""
        settings = self.uv.settings
        names = set(settings.only_binary)
        if EVERY_PACKAGE not in settings.no_binary:
            names |= self.wheels_only - set(settings.no_binary)
        # pip still builds a folder or a repository that is named outright, and uv would refuse to.
        urls = [Requirement(line).url for line in self.wanted.requirements]
        if any(url and ".whl" not in url for url in urls):
            names.discard(EVERY_PACKAGE)
        return names

    def _write_files(self, folder: Path) -> None:
        wanted = self.wanted
        (folder / "pyproject.toml").write_text(tomli_w.dumps(self._pyproject()))
        (folder / "constraints.txt").write_text("\n".join([*wanted.constraints, *self.constraints]))
        (folder / "overrides.txt").write_text("\n".join(wanted.overrides))
        write_preferences(self._preferences(), folder)

    def _pyproject(self) -> dict[str, Any]:
        """Return a project that depends on the requirements. Only a project can tie a package to an index."""
        requirements = self._applying_requirements()
        dependencies = [str(requirement) for requirement in requirements]
        with_url = {canonicalize_name(requirement.name) for requirement in requirements if requirement.url}

        indexes = self.uv.indexes()
        sources = {}
        for package, place in self.uv.ties.items():
            if package not in with_url:
                names = [index.name for index in indexes if index.place == place]
                sources[package] = {"index": names[0]}
        tied_indexes = [index.table() for index in indexes if index.place in self.uv.ties.values()]
        return {
            "project": {"name": PROJECT_NAME, "version": "0", "dependencies": dependencies},
            "tool": {"uv": {"sources": sources, "index": tied_indexes}},
        }

    def _applying_requirements(self) -> list[Requirement]:
        """Return the requirements that apply to this Python, without their markers."""
        requirements = []
        for line in self.wanted.requirements:
            requirement = Requirement(line)
            if applies(requirement, self.python.markers):
                requirement.marker = None
                requirements.append(requirement)
        return requirements

    def _preferences(self) -> dict[str, str]:
        """Return the versions that uv should keep if it can."""
        meant_to_move = set(self.wanted.floating)
        if self.lowest_direct:
            meant_to_move.update(self.wanted.lowest)
        preferences = {}
        for name, version in {**self.wanted.preferred, **self.base_versions, **self.preferred}.items():
            is_url = "@" in version
            if name not in meant_to_move and not is_url:
                preferences[name] = version
        return preferences
