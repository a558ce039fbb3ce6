"""From what is asked for to exact files."""

from __future__ import annotations

import datetime
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomli
import tomli_w
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from matrix_bisect.config.requirements import applies, read_requirements
from matrix_bisect.model.recipe import Packages
from matrix_bisect.support.files import tree_digest
from matrix_bisect.support.secrets import without_credentials
from matrix_bisect.support.serial import digest

from .base import Base, read_base
from .errors import SetupFailed
from .index import Release, list_releases
from .pythons import Python, find_python
from .sdists import read_build_requirements
from .settings import Location, Settings, load_settings, locate_index
from .uv import BuildTools, Job, Uv, missing_package, scratch

_LOCK_HEAD = {"lock-version": "1.0", "created-by": "matrix-bisect"}


@dataclass(frozen=True)
class Pin:
    """One package of a resolution: its entry in a pylock.toml."""

    entry: dict[str, Any]
    identity: str  # changes with the content of its files

    @property
    def version(self) -> str | None:
        return self.entry.get("version")

    @property
    def is_built(self) -> bool:
        """Whether installing it takes a build, as it is no wheel."""
        archive = self.entry.get("archive", {})
        file = archive.get("url") or archive.get("path", "")
        return "wheels" not in self.entry and not urlsplit(file).path.endswith(".whl")

    @property
    def url(self) -> str | None:
        """Where it came from, if not from an index."""
        if vcs := self.entry.get("vcs"):
            subfolder = f"#subdirectory={vcs['subdirectory']}" if "subdirectory" in vcs else ""
            return f"{vcs['type']}+{vcs['url']}@{vcs['commit-id']}{subfolder}"
        direct = self.entry.get("archive") or self.entry.get("directory")
        return (direct.get("url") or Path(direct["path"]).as_uri()) if direct else None


@dataclass(frozen=True)
class Resolution:
    python: Python
    pins: dict[str, Pin]
    base: Base | None
    wanted: Packages
    settings: Settings
    first: tuple[Location, ...]
    notes: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        pins = {name: pin.identity for name, pin in self.pins.items()}
        inputs = [self.python.base, self.python.version, pins, self.base and self.base.key]
        if tools := build_tools(self.wanted):
            inputs.append(tools)
        return digest(*inputs)

    @property
    def versions(self) -> dict[str, str]:
        own = {name: pin.version for name, pin in self.pins.items() if pin.version}
        return dict(sorted({**(self.base.versions if self.base else {}), **own}.items()))


def build_tools(wanted: Packages) -> BuildTools:
    """Return the tools that `build_pins` and `build_as_of` ask for. A pin wins over the date."""
    names = tuple(sorted(wanted.build_pins))
    return BuildTools(tuple(f"{name}=={wanted.build_pins[name]}" for name in names), wanted.build_as_of, names)


def uv_for(resolution: Resolution, job: Job) -> Uv:
    """Return uv with this resolution's indexes and build tools, for `uv pip install` and `uv build`."""
    return Uv(resolution.settings, job, resolution.first, build_tools=build_tools(resolution.wanted))


def write_lock(pins: Sequence[Pin], folder: Path) -> Path:
    file = folder / "pylock.toml"
    file.write_text(tomli_w.dumps({**_LOCK_HEAD, "packages": [pin.entry for pin in pins]}))
    return file


@dataclass
class Resolver:
    """It remembers its answers, so that within one run a floating value means one version."""

    _resolutions: dict[str, Resolution] = field(default_factory=dict)
    _releases: dict[str, list[Release]] = field(default_factory=dict)
    _bases: dict[str, Base] = field(default_factory=dict)
    _build_requirements: dict[str, list[str]] = field(default_factory=dict)

    def releases(self, package: str, wanted: Packages) -> list[Release]:
        """A tied package is looked for on its own index alone; any other, wherever the resolver would."""
        python, settings = find_python(wanted.python, wanted.base_env), load_settings(wanted.indexes)
        named = [locate_index(index) for index in dict.fromkeys(wanted.ties.values())]
        places = [locate_index(wanted.ties[package])] if package in wanted.ties else [*named, *settings.locations]
        places += _kept(wanted, package)
        key = digest(package, places, python.base)
        if key not in self._releases:
            self._releases[key] = list_releases(package, places, settings, python)
        return self._releases[key]

    def resolve(self, wanted: Packages, job: Job) -> Resolution:
        key = digest(wanted)
        if key not in self._resolutions:
            self._resolutions[key] = self._resolve(wanted, job)
        return self._resolutions[key]

    def build_requirements(self, wanted: Packages, job: Job) -> list[str]:
        """
        Return the build requirements of every source distribution that `wanted` would build.

        This works where a build fails too. What such a package depends on cannot be known, and is left out.
        Requirements that a backend only asks for while it runs are left out as well.
        """
        unbuildable: list[str] = []
        while True:
            try:
                resolution = self._resolve(wanted, job, unbuildable) if unbuildable else self.resolve(wanted, job)
                break
            except SetupFailed as failure:
                if failure.kind != "unbuildable" or not failure.package or failure.package in unbuildable:
                    raise
                unbuildable.append(failure.package)
        places = [*resolution.first, *resolution.settings.locations]
        found = []
        for pin in resolution.pins.values():
            if pin.is_built:
                if pin.identity not in self._build_requirements:
                    lines = read_build_requirements(pin.entry, places, resolution.settings, job)
                    self._build_requirements[pin.identity] = lines
                found += self._build_requirements[pin.identity]
        return list(dict.fromkeys(found))

    def _resolve(self, wanted: Packages, job: Job, unbuildable: Sequence[str] = ()) -> Resolution:
        """Resolve, taking the packages in `unbuildable` to have no dependencies."""
        python, settings = find_python(wanted.python, wanted.base_env), load_settings(wanted.indexes)
        if wanted.base_env and wanted.base_env not in self._bases:
            self._bases[wanted.base_env] = read_base(python)
        base = self._bases.get(wanted.base_env or "")
        ties = {name: _tie(name, wanted) for name in wanted.ties}
        first = tuple(dict.fromkeys([*ties.values(), *map(locate_index, wanted.ties.values())]))
        if not wanted.requirements:
            return Resolution(python, {}, base, wanted, settings, first)
        job.control.report("resolving")
        local = [*([Location(str(base.stand_ins()), flat=True)] if base else []), *_kept(wanted, None)]
        attempt = _Attempt(wanted, python, base, ties, Uv(settings, job, first, local, build_tools(wanted)))
        attempt.unbuildable = unbuildable
        attempt.constraints += [self._newest(name, pre, wanted, settings) for name, pre in wanted.newest.items()]
        try:
            pins = attempt.compile(self)
        except SetupFailed as failure:
            if failure.kind != "unbuildable" or not wanted.build_as_of or unbuildable:
                raise
            attempt.uv = replace(attempt.uv, build_tools=self._dated_build_tools(wanted, job))
            pins = attempt.compile(self)
        notes: list[str] = []
        while wanted.as_of and self._limit_to_date(attempt, pins, notes):
            pins = attempt.compile(self)
        self._check_ties(pins, wanted)
        return Resolution(python, pins, base, wanted, settings, first, tuple(dict.fromkeys(notes)))

    def _dated_build_tools(self, wanted: Packages, job: Job) -> BuildTools:
        """
        Turn `build_as_of` into constraints, for a package whose metadata today's tools cannot build.
        While uv resolves, its own date would limit the packages as well as their build tools.
        """
        moment = wanted.build_as_of or ""
        needed = self.build_requirements(replace(wanted, build_as_of=None), job)
        # Two packages may need different versions of one tool, so only the names count here.
        names = {canonicalize_name(Requirement(text).name) for text in needed}
        tools = Packages(wanted.python, tuple(sorted(names)), indexes=wanted.indexes, as_of=moment)
        pinned = build_tools(wanted)
        constraints = list(pinned.constraints)
        for name in sorted(self.resolve(tools, job).pins.keys() - wanted.build_pins.keys()):
            late = [r.version for r in self.releases(name, tools) if r.uploaded and r.uploaded > moment]
            constraints.append(name + ",".join(f"!={version}" for version in late))
        return replace(pinned, constraints=tuple(constraints))

    def _newest(self, name: str, pre: bool, wanted: Packages, settings: Settings) -> str:
        """Pinned outright: left to itself, a resolver would quietly step back to a release that fits."""
        allowed = SpecifierSet()
        listed = [
            r for file in settings.constraints if "://" not in file for r in read_requirements(Path(file)).requirements
        ]
        for requirement in map(Requirement, [*listed, *wanted.constraints, *wanted.requirements]):
            if canonicalize_name(requirement.name) == name and not requirement.marker:
                allowed &= requirement.specifier
        releases = self.releases(name, wanted)
        newest = newest_release(
            [
                release
                for release in releases
                if allowed.contains(release.version, prereleases=True)
                and not (wanted.as_of and release.uploaded and release.uploaded > wanted.as_of)
            ],
            pre or wanted.pre,
        )
        if newest is None:
            problem = "that fits this Python and platform" if releases else "at all (404)"
            raise SetupFailed("conflict" if releases else "infra", f"the index has no release of {name} {problem}")
        return f"{name}=={newest.version}"

    def _limit_to_date(self, attempt: _Attempt, pins: Mapping[str, Pin], notes: list[str]) -> bool:
        """
        Rule out the later releases of packages just met, and say whether any was chosen. uv's own
        --exclude-newer would also hold back the tools that build a source distribution.
        """
        wanted, moment = attempt.wanted, attempt.wanted.as_of or ""
        fixed = {name for name, version in exact_pins(wanted).items() if version}
        names = [name for name, pin in pins.items() if not pin.url and name not in attempt.dated | fixed]
        attempt.dated.update(names)
        again = False
        with ThreadPoolExecutor(8) as pool:
            for name, releases in zip(names, pool.map(lambda n: self.releases(n, wanted), names), strict=True):
                late = [r.version for r in releases if r.uploaded and r.uploaded > moment]
                if not any(release.uploaded for release in releases):
                    notes.append(f"the index gives no upload times for {name}, so the date did not limit it")
                elif late:
                    attempt.constraints.append(name + ",".join(f"!={version}" for version in late))
                    again |= Version(pins[name].version or "0") in map(Version, late)
        return again

    def _check_ties(self, pins: Mapping[str, Pin], wanted: Packages) -> None:
        """An override replaces a requirement, source and all."""
        overridden = {canonicalize_name(Requirement(text).name) for text in wanted.overrides}
        for name in overridden & wanted.ties.keys() & pins.keys():
            if not pins[name].url and pins[name].version not in [r.version for r in self.releases(name, wanted)]:
                raise SetupFailed(
                    "conflict", f"the index {wanted.ties[name].name!r} has no {name} {pins[name].version}"
                )


def newest_release(releases: Sequence[Release], pre: bool) -> Release | None:
    usable = [release for release in releases if release.fits and not release.yanked]
    usable = [release for release in usable if release.wheel] or usable
    final = [release for release in usable if pre or not Version(release.version).is_prerelease]
    return (final or usable)[-1] if usable else None


def exact_pins(wanted: Packages) -> dict[str, str | None]:
    """For each package that is asked for by name, its version if it is pinned to one."""
    pins: dict[str, str | None] = {}
    for requirement in map(Requirement, (*wanted.requirements, *wanted.overrides)):
        exact = (s.version for s in requirement.specifier if s.operator == "==" and "*" not in s.version)
        name = canonicalize_name(requirement.name)
        pins[name] = next(exact, pins.get(name))
    return pins


def kept_folder(wanted: Packages, package: str | None) -> Path | None:
    """Wheels are kept by index, so that a public one never stands in for a tied one here either."""
    index = wanted.ties.get(package or "")
    return Path(wanted.kept_wheels, digest(index.name) if index else "default") if wanted.kept_wheels else None


def _kept(wanted: Packages, package: str | None) -> list[Location]:
    folder = kept_folder(wanted, package)
    return [Location(str(folder), flat=True)] if folder and folder.is_dir() else []


def _tie(name: str, wanted: Packages) -> Location:
    version = exact_pins(wanted).get(name)
    for place in _kept(wanted, name) if version else []:
        if any(Path(place.url).glob(f"{name.replace('-', '_')}-{version}-*.whl")):
            return place
    return locate_index(wanted.ties[name])


class _Attempt:
    """One question to uv, asked again as constraints are added."""

    def __init__(self, wanted: Packages, python: Python, base: Base | None, ties: Mapping[str, Location], uv: Uv):
        self.wanted, self.python, self.base, self.ties, self.uv = wanted, python, base, ties, uv
        self.constraints = list(wanted.constraints)
        if wanted.locked and not base:
            self.constraints += [f"{name}=={version}" for name, version in wanted.preferred.items()]
        self.dated: set[str] = set()
        self.wheels_only = set() if wanted.allow_sdist else set(wanted.subjects)
        self.pre = wanted.pre
        self.unbuildable: Sequence[str] = ()

    def compile(self, resolver: Resolver) -> dict[str, Pin]:
        while True:
            try:
                return self._ask()
            except SetupFailed as failure:
                if failure.kind != "conflict" or not self._relax(failure.reason, resolver):
                    raise

    def _relax(self, reason: str, resolver: Resolver) -> bool:
        if name := missing_package(reason):
            resolver.releases(name, self.wanted)  # uv takes 401 for "not found", and this tells them apart
        if "wheel" in reason:
            named = [name for name in self.wheels_only if name in reason]
            if sources := {n for n in named if not any(r.has_wheels for r in resolver.releases(n, self.wanted))}:
                self.wheels_only -= sources
                return True
        if "pre-releases weren't enabled" in reason and not self.pre:
            self.pre = True
            return True
        return False

    def _ask(self) -> dict[str, Pin]:
        wanted, base = self.wanted, self.base
        known = [*(base.metadata() if base else []), *({"name": name} for name in self.unbuildable)]
        with scratch() as folder:
            self._write_question(folder)
            self.uv.run(
                *("pip", "compile", "--quiet", "pyproject.toml", "--output-file", "pylock.toml"),
                *("--python", self.python.base, "--constraints", "constraints.txt", "--overrides", "overrides.txt"),
                *(f"--constraints={file}" for file in self.uv.settings.constraints if not wanted.exact),
                *(f"--only-binary={name}" for name in sorted(self.wheels_only)),
                *(f"--refresh-package={name}" for name in (*wanted.floating, *wanted.newest)),
                *(["--prerelease=allow"] if self.pre else []),
                *(["--no-deps"] if wanted.exact else []),
                cwd=folder,
                config={"dependency-metadata": known} if known else {},
            )
            entries = tomli.loads((folder / "pylock.toml").read_text()).get("packages", [])
            pins = {entry["name"]: _pin(entry, folder) for entry in entries}
        provided = {n: version for n, version in base.versions.items() if n not in wanted.ties} if base else {}
        return {name: pin for name, pin in pins.items() if pin.url or pin.version != provided.get(name, "")}

    def _write_question(self, folder: Path) -> None:
        wanted = self.wanted
        requirements = [r for r in map(Requirement, wanted.requirements) if applies(r, self.python.markers)]
        for requirement in requirements:
            requirement.marker = None
        direct = {canonicalize_name(requirement.name) for requirement in requirements if requirement.url}
        indexes = self.uv.indexes()
        names = {place: entry["name"] for entry, place in reversed(indexes)}
        sources = {name: {"index": names[place]} for name, place in self.ties.items() if name not in direct}
        project = {"name": "matrix-bisect-point", "version": "0", "dependencies": list(map(str, requirements))}
        tool = {"uv": {"sources": sources, "index": [e for e, place in indexes if place in self.ties.values()]}}
        (folder / "pyproject.toml").write_text(tomli_w.dumps({"project": project, "tool": tool}))
        (folder / "constraints.txt").write_text("\n".join(self.constraints))
        (folder / "overrides.txt").write_text("\n".join(wanted.overrides))
        # uv keeps the versions that it finds in its output file, wherever the constraints allow.
        preferred = {**wanted.preferred, **(self.base.versions if self.base else {})}
        kept = [{"name": n, "version": v} for n, v in preferred.items() if n not in wanted.floating and "@" not in v]
        (folder / "pylock.toml").write_text(tomli_w.dumps({**_LOCK_HEAD, "packages": kept}))


def _pin(entry: dict[str, Any], folder: Path) -> Pin:
    entry = {key: value for key, value in entry.items() if key not in ("marker", "index")}
    if entry.get("wheels"):
        entry.pop("sdist", None)
    marks: list[object] = [entry.get("version"), entry.get("vcs")]
    for file in [*entry.get("wheels", []), *(entry[key] for key in ("sdist", "archive", "directory") if key in entry)]:
        if "path" in file:
            file["path"] = os.path.normpath(folder / file["path"])
        if "url" in file:
            file["url"] = without_credentials(file["url"])
        file.pop("editable", None)
        if isinstance(file.get("upload-time"), datetime.datetime):
            del file["upload-time"]
        local = Location(file.get("path") or file["url"]).local
        marks.append(file.get("hashes") or (tree_digest(local) if local else file["url"].partition("?")[0]))
    return Pin(entry, digest(marks))
