"""From what is asked for to exact files."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.choices import allowed_versions, excluding_later, lowest_release, newest_release
from matrix_bisect.envs.indexes.releases import Release, list_releases
from matrix_bisect.envs.indexes.settings import InstallerSettings, Location, load_settings, locate_index
from matrix_bisect.envs.uv import BuildTools, Job, Uv
from matrix_bisect.envs.uv_errors import needs_another_python
from matrix_bisect.envs.venv.base import Base, read_base
from matrix_bisect.envs.venv.pythons import Python, find_python
from matrix_bisect.inputs.packages.requirements import applies, read_requirements
from matrix_bisect.model.reason import Reason
from matrix_bisect.model.recipe import Packages
from matrix_bisect.support.serial import digest

from .pylock import Pin, write_lock
from .question import Question
from .sdists import read_build_requirements

__all__ = [
    "Pin", "Resolution", "Resolver", "build_tools", "exact_pins", "kept_folder", "newest_release", "uv_for",
    "write_lock",
]  # fmt: skip


@dataclass(frozen=True)
class Resolution:
    python: Python
    pins: dict[str, Pin]
    base: Base | None
    wanted: Packages
    settings: InstallerSettings
    first: tuple[Location, ...]
    notes: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        pins = {name: pin.identity for name, pin in self.pins.items()}
        inputs: list[object] = [self.python.base, self.python.version, pins, self.base and self.base.key]
        if tools := build_tools(self.wanted, self.settings):
            inputs.append(tools)
        return digest(*inputs)

    @property
    def versions(self) -> dict[str, str]:
        own = {name: pin.version for name, pin in self.pins.items() if pin.version}
        return dict(sorted({**(self.base.versions if self.base else {}), **own}.items()))


def build_tools(wanted: Packages, settings: InstallerSettings | None = None) -> BuildTools:
    """Return the tools that `build_pins` and `build_as_of` ask for. A pin wins over the date and the configuration."""
    names = tuple(sorted(wanted.build_pins))
    pins = [f"{name}=={wanted.build_pins[name]}" for name in names]
    lines = settings.build_constraints if settings else ()
    configured = [line for line in lines if line.startswith("-") or _name(line) not in names]
    return BuildTools((*pins, *configured), wanted.build_as_of, names)


def uv_for(resolution: Resolution, job: Job) -> Uv:
    """Return uv with this resolution's indexes and build tools, for `uv pip install` and `uv build`."""
    wanted, settings = resolution.wanted, resolution.settings
    ties = {name: _tie(name, wanted) for name in wanted.ties}
    return Uv(settings, job, resolution.first, build_tools=build_tools(wanted, settings), ties=ties)


@dataclass
class Resolver:
    """It remembers its answers, so that within one run a floating value means one version."""

    _resolutions: dict[str, Resolution] = field(default_factory=dict)
    _releases: dict[str, list[Release]] = field(default_factory=dict)
    _bases: dict[str, Base] = field(default_factory=dict)
    _build_requirements: dict[str, list[str]] = field(default_factory=dict)
    # For resolutions at a date: the packages that earlier ones met, and uv's answers to them.
    _met: dict[str, frozenset[str]] = field(default_factory=lambda: defaultdict(frozenset))
    _dated_answers: dict[str, dict[str, Pin]] = field(default_factory=dict)

    def releases(self, package: str, wanted: Packages) -> list[Release]:
        """A tied package is looked for on its own index alone; any other, wherever the resolver would."""
        return self._list([package], wanted, load_settings(wanted.indexes))[package]

    def _list(
        self, packages: Collection[str], wanted: Packages, settings: InstallerSettings
    ) -> dict[str, list[Release]]:
        """Return the releases of each package. Those that are not known yet are fetched side by side."""
        python = find_python(wanted.python, wanted.base_env)
        named = [locate_index(index) for index in dict.fromkeys(wanted.ties.values())]

        def releases_of(package: str) -> list[Release]:
            places = [locate_index(wanted.ties[package])] if package in wanted.ties else [*named, *settings.locations]
            places += _kept(wanted, package)
            key = digest(package, places, python.base, wanted.allow_sdist)
            if key not in self._releases:
                self._releases[key] = list_releases(package, places, settings, python, allow_sdist=wanted.allow_sdist)
            return self._releases[key]

        with ThreadPoolExecutor(8) as pool:
            each = pool.map if len(packages) > 1 else map
            return dict(zip(packages, each(releases_of, packages), strict=True))

    def resolve(self, wanted: Packages, job: Job) -> Resolution:
        """Return the exact files that meet what is wanted, or raise SetupFailed."""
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
        empty = Resolution(python, {}, base, wanted, settings, first)
        if not wanted.requirements:
            return empty
        job.control.report("resolving")
        local = [*([Location(str(base.stand_ins()), flat=True)] if base else []), *_kept(wanted, None)]
        locked = wanted.preferred if wanted.locked and not base else {}
        question = Question(
            wanted,
            python,
            base,
            uv=replace(uv_for(empty, job), local=local),
            constraints=tuple(f"{name}=={version}" for name, version in locked.items()),
            wheels_only=frozenset(() if wanted.allow_sdist else wanted.subjects),
            pre=wanted.pre,
            unbuildable=tuple(unbuildable),
        )
        if (pins := _ask_base_alone(question)) is not None:
            return replace(empty, pins=pins)
        try:
            pins = self._ask_with_choices(question)
        except SetupFailed as failure:
            if failure.kind != "unbuildable" or not wanted.build_as_of or unbuildable:
                raise
            uv = replace(question.uv, build_tools=self._dated_build_tools(wanted, settings, job))
            pins = self._ask_with_choices(replace(question, uv=uv))
        self._check_ties(pins, wanted)
        return replace(empty, pins=pins, notes=self._notes_on_dates(pins, wanted, settings))

    def _dated_build_tools(self, wanted: Packages, settings: InstallerSettings, job: Job) -> BuildTools:
        """
        Turn `build_as_of` into constraints, for a package whose metadata today's tools cannot build.
        While uv resolves, its own date would limit the packages as well as their build tools.
        """
        moment = wanted.build_as_of or ""
        needed = self.build_requirements(replace(wanted, build_as_of=None), job)
        # Two packages may need different versions of one tool, so only the names count here.
        tools = Packages(wanted.python, tuple(sorted(set(map(_name, needed)))), indexes=wanted.indexes, as_of=moment)
        names = sorted(self.resolve(tools, job).pins.keys() - wanted.build_pins.keys())
        limits = [excluding_later(name, found, moment) for name, found in self._list(names, tools, settings).items()]
        pinned = build_tools(wanted, settings)
        return replace(pinned, constraints=(*pinned.constraints, *filter(None, limits)))

    def _ask_with_choices(self, question: Question) -> dict[str, Pin]:
        """
        Resolve with "latest" and "lowest" pinned outright. Left to itself, uv would quietly move to a release
        that suits the other packages.
        """
        wanted = question.wanted
        lowest = _lowest_to_choose(wanted)
        unfit: set[tuple[str, str]] = set()
        while True:
            chosen = {name: self._choose(name, question, unfit) for name in (*wanted.newest, *lowest)}
            try:
                return self._ask_at_date(_pinning(question, chosen))
            except SetupFailed as failure:
                if failure.kind != "conflict":
                    raise
                # Not every index tells which Pythons a release supports. Then only its metadata does.
                more = {choice for choice in chosen.items() if needs_another_python(failure.reason, *choice)}
                if not more and not lowest:
                    raise
                if not more:
                    return self._ask_for_lowest(question, chosen, lowest)
                unfit |= more

    def _choose(self, name: str, question: Question, unfit: Collection[tuple[str, str]]) -> str:
        """Return the version that "latest" or "lowest" stands for."""
        wanted, settings = question.wanted, question.uv.settings
        lines = [*wanted.constraints, *wanted.requirements, *wanted.lowest.get(name, ())]
        for file in settings.constraints:
            if "://" not in file:
                lines += read_requirements(Path(file)).requirements
        allowed = allowed_versions(name, lines, question.python)
        releases = self.releases(name, wanted)
        possible = [
            release
            for release in releases
            if allowed.contains(release.version, prereleases=True)
            and (name, release.version) not in unfit
            and not (wanted.as_of and release.uploaded and release.uploaded > wanted.as_of)
        ]
        if name in wanted.newest:
            pre = wanted.newest[name] or wanted.pre or settings.allows_prereleases(name)
            chosen = newest_release(possible, pre, allow_sdist=wanted.allow_sdist)
        else:
            chosen = lowest_release(possible, allow_sdist=wanted.allow_sdist)
        if chosen:
            return chosen.version
        if not releases:
            raise SetupFailed("infra", f"the index has no release of {name} at all (404)", name, Reason.BAD_FILE)
        problem = f"the index has no release of {name} that fits this Python and platform"
        if any(release.too_new for release in possible):
            problem += " and is old enough for the configured exclude-newer"
        raise SetupFailed("conflict", problem, name)

    def _ask_for_lowest(self, question: Question, chosen: Mapping[str, str], lowest: Sequence[str]) -> dict[str, Pin]:
        """Resolve where another package rules out the oldest release: uv finds the oldest that suits them all."""
        newest = {name: version for name, version in chosen.items() if name not in lowest}
        floors = tuple(f"{name}>={Version(chosen[name]).public}" for name in lowest)
        declared = [line for name in lowest for line in question.wanted.lowest[name]]
        question = _pinning(question, newest)
        question = replace(question, constraints=(*question.constraints, *floors, *declared))
        # uv would take the oldest of every requirement. The others are held at their usual versions.
        usual = {name: pin.version for name, pin in self._ask_at_date(question).items() if pin.version}
        return self._ask_at_date(replace(question, lowest_direct=True, preferred=usual))

    def _ask_at_date(self, question: Question) -> dict[str, Pin]:
        """
        Resolve without the releases uploaded after `as_of`. uv's own --exclude-newer would also hold back the
        tools that build a source distribution, and would rule out all files without an upload time.

        Which packages need a limit shows only once they are resolved. A search asks much the same at many dates,
        so we start with those that earlier resolutions met, and one call of uv is nearly always enough.
        """
        wanted, moment = question.wanted, question.wanted.as_of
        if not moment:
            return self._ask(question)
        source = digest(wanted.indexes, wanted.ties, question.python.base, wanted.base_env)
        asked = {_name(line) for line in wanted.requirements if applies(Requirement(line), question.python.markers)}
        provided = question.base.versions if question.base else {}
        names = self._met[source].union(asked).difference(_free_of_dates(wanted), provided)
        pins: dict[str, Pin] | None = None
        while True:
            listed = self._list(sorted(names), wanted, question.uv.settings)
            self._met[source] |= names
            if pins is not None and not any(_is_late(pins.get(name), listed[name], moment) for name in names):
                return pins
            limits = filter(None, (excluding_later(name, found, moment) for name, found in listed.items()))
            pins = self._ask_once(replace(question, constraints=(*question.constraints, *limits)))
            names |= {name for name, pin in pins.items() if not pin.url} - _free_of_dates(wanted)

    def _ask_once(self, question: Question) -> dict[str, Pin]:
        """Two dates with no release between them make the same question, which uv need not answer twice."""
        undated = replace(question.wanted, as_of=None)
        inputs = (question.constraints, question.unbuildable, question.lowest_direct, question.preferred)
        key = digest(undated, question.uv.build_tools, inputs)
        if key not in self._dated_answers:
            self._dated_answers[key] = self._ask(question)
        return self._dated_answers[key]

    def _ask(self, question: Question) -> dict[str, Pin]:
        """Ask uv, and ask again where one of our own restrictions was the reason for a conflict."""
        try:
            return question.ask()
        except SetupFailed as failure:
            if failure.kind != "conflict":
                raise
            named = [name for name in question.wheels_only if "wheel" in failure.reason and name in failure.reason]
            listed = self._list(named, question.wanted, question.uv.settings)
            if without_wheels := {name for name in named if not any(r.has_wheels for r in listed[name])}:
                return self._ask(replace(question, wheels_only=question.wheels_only - without_wheels))
            if "pre-releases weren't enabled" in failure.reason and not question.pre:
                return self._ask(replace(question, pre=True))
            raise

    def _notes_on_dates(
        self, pins: Mapping[str, Pin], wanted: Packages, settings: InstallerSettings
    ) -> tuple[str, ...]:
        if not wanted.as_of:
            return ()
        free = _free_of_dates(wanted)
        names = [name for name, pin in pins.items() if not pin.url and name not in free]
        return tuple(
            f"the index gives no upload times for {name}, so the date did not limit it"
            for name, releases in self._list(names, wanted, settings).items()
            if not any(release.uploaded for release in releases)
        )

    def _check_ties(self, pins: Mapping[str, Pin], wanted: Packages) -> None:
        """An override replaces a requirement, source and all."""
        overridden = {canonicalize_name(Requirement(text).name) for text in wanted.overrides}
        for name in overridden & wanted.ties.keys() & pins.keys():
            if not pins[name].url and pins[name].version not in [r.version for r in self.releases(name, wanted)]:
                raise SetupFailed(
                    "conflict", f"the index {wanted.ties[name].name!r} has no {name} {pins[name].version}"
                )


def _ask_base_alone(question: Question) -> dict[str, Pin] | None:
    """Resolve from the base environment and local wheels, with no index at all. None if they are not enough."""
    wanted, base = question.wanted, question.base
    if not base or wanted.ties or wanted.floating or wanted.newest or _lowest_to_choose(wanted):
        return None
    if not base.may_satisfy(wanted.requirements, wanted.overrides):
        return None
    settings = replace(question.uv.settings, others=(), no_index=True)
    job = replace(question.uv.job, log=Path(os.devnull))  # its failure would mislead whoever reads the log
    uv = Uv(settings, job, local=[Location(str(base.stand_ins()), flat=True)])
    try:
        return replace(question, uv=uv).ask()
    except SetupFailed:
        return None


def _name(line: str) -> str:
    return canonicalize_name(Requirement(line).name)


def _pinning(question: Question, versions: Mapping[str, str]) -> Question:
    pins = [f"{name}=={version}" for name, version in versions.items()]
    return replace(question, constraints=(*question.constraints, *pins))


def _free_of_dates(wanted: Packages) -> set[str]:
    """Return the packages whose very version or file is asked for. A date does not limit them."""
    with_url = {_name(line) for line in (*wanted.requirements, *wanted.overrides) if Requirement(line).url}
    return with_url | {name for name, version in exact_pins(wanted).items() if version}


def _lowest_to_choose(wanted: Packages) -> list[str]:
    """Return the packages that are to be at their lowest, except where a search or a lock has settled them."""
    if not wanted.lowest:
        return []
    settled = _free_of_dates(wanted) | set(wanted.newest) | set(wanted.preferred if wanted.locked else ())
    asked = set(map(_name, wanted.requirements))
    return [name for name in wanted.lowest if name in asked and name not in settled]


def _is_late(pin: Pin | None, releases: Sequence[Release], moment: str) -> bool:
    if pin is None or pin.url or not pin.version:
        return False
    late = (release.version for release in releases if release.uploaded and release.uploaded > moment)
    return Version(pin.version) in map(Version, late)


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
