"""The releases of a package on its index, and the probe for each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.choices import lowest_release, newest_release
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.model.pins import same_pin
from matrix_bisect.model.probe import Probe
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.errors import InfraError, UsageError
from matrix_bisect.support.serial import digest
from matrix_bisect.support.units import format_moment, to_datetime


def list_releases(session: Session, package: str, template: Probe) -> Releases:
    """Return a package's releases. They are swapped into the builds where the template has it as a build tool."""
    wanted = template.recipe.wanted
    images = [image.reference for image in (wanted.image, wanted.donor) if image]
    try:
        listed = session.memo(
            f"releases of {package} {digest(wanted.ties.get(package), wanted.python, *images)}",
            list[Release],
            lambda: session.scheduler.executor.releases(package, template.recipe),
        )
    except SetupFailed as failure:
        raise InfraError(failure.reason) from None
    as_a_tool = wanted.build_pins.get(package)
    if as_a_tool and (package not in wanted.subjects or same_pin(as_a_tool, wanted.preferred.get(package))):
        return BuildToolReleases(package, listed, template)
    return Releases(package, listed, template)


def asking_for(probe: Probe, package: str, specifier: str) -> Probe:
    """Return the probe with `specifier` in place of all that it asked of a package. Extras and an override stay."""
    wanted = probe.recipe.wanted

    def is_about_it(line: str) -> bool:
        return canonicalize_name(Requirement(line).name) == package

    extras: set[str] = set()
    for line in filter(is_about_it, wanted.requirements):
        extras |= Requirement(line).extras
    brackets = f"[{','.join(sorted(extras))}]" if extras else ""
    asked = package + brackets + specifier
    recipe = probe.recipe.with_packages(
        requirements=(*(line for line in wanted.requirements if not is_about_it(line)), asked),
        overrides=tuple(asked if is_about_it(line) else line for line in wanted.overrides),
        constraints=tuple(line for line in wanted.constraints if not is_about_it(line)),
        preferred={name: version for name, version in wanted.preferred.items() if name != package},
        newest={name: pre for name, pre in wanted.newest.items() if name != package},
        lowest={name: lines for name, lines in wanted.lowest.items() if name != package},
        floating=tuple(name for name in wanted.floating if name != package),
        subjects=tuple(dict.fromkeys([*wanted.subjects, package])),
        locked=False,
    )
    return replace(probe, recipe=recipe)


@dataclass(frozen=True)
class Releases:
    """One package on its index, and the probe in which its version is swapped."""

    package: str
    listed: Sequence[Release]  # oldest version first
    template: Probe

    @property
    def has_wheels(self) -> bool:
        """Whether any release comes as a wheel."""
        return any(release.has_wheels for release in self.listed)

    def find(self, name: str) -> Release:
        """Return the release with this version, or the one that "latest", "nightly" or "lowest" stands for."""
        self._check_that_it_exists()
        wanted = self.template.recipe.wanted
        if name in ("latest", "nightly"):
            pre = wanted.pre or name == "nightly"
            return self._or_none_fits(newest_release(self.listed, pre, allow_sdist=wanted.allow_sdist))
        if name == "lowest":
            return self._or_none_fits(lowest_release(self.listed, allow_sdist=wanted.allow_sdist))

        builds = self._builds_of(name)
        for release in reversed(builds):
            if release.fits:
                return release
        if any(release.too_new for release in builds):
            raise UsageError(
                f"{self.package} {name} is newer than uv's exclude-newer or pip's uploaded-prior-to allows; "
                "set UV_EXCLUDE_NEWER=false to test it"
            )
        remedy = "--python" if wanted.allow_sdist else "--python, or --allow-sdist to build it"
        raise UsageError(f"{self.package} {name} has no file for this Python and platform; try {remedy}")

    def at_date(self, moment: str) -> Release:
        """Return the newest release that there was at a moment. Nightlies have gaps, so it may be days older."""
        self._check_that_it_exists()
        upload_times = [release.uploaded for release in self.listed if release.uploaded]
        if not upload_times:
            raise UsageError(f"the index gives no upload times for {self.package}, so name versions and not dates")
        if moment < min(upload_times):
            raise UsageError(
                f"the index has no {self.package} as old as {moment}; its oldest is from {min(upload_times)}"
            )
        existing = [release for release in self.listed if release.uploaded and release.uploaded <= moment]
        not_yet_yanked = [replace(release, yanked=False) for release in existing]
        chosen = self._or_none_fits(newest_release(not_yet_yanked, self.template.recipe.wanted.pre))
        return next(release for release in self.listed if release.version == chosen.version)

    def between(self, low: str | None, high: str | None) -> list[Release]:
        """Return the releases from one version to another, with both. None leaves that side open."""
        ends = [Version(end) for end in (low, high) if end]
        takes_prereleases = self.template.recipe.wanted.pre or any(end.is_prerelease for end in ends)

        def is_inside(release: Release) -> bool:
            version = Version(release.version)
            if version in ends:
                return True
            if not release.fits or (version.is_prerelease and not takes_prereleases):
                return False
            return (not low or Version(low) < version) and (not high or version < Version(high))

        return _like_the_ends(list(filter(is_inside, self.listed)), ends)

    def unfit_between(self, low: Release, high: Release) -> list[str]:
        """Return the final releases between two others that have no file for this Python and platform."""
        unfit = []
        for release in self.listed:
            version = Version(release.version)
            is_between = Version(low.version) < version < Version(high.version)
            if is_between and not release.fits and not version.is_prerelease:
                unfit.append(release.version)
        return unfit

    def earlier(self, release: Release) -> list[Release]:
        """Return the releases from this one back to the first. Those that would need a build are left out."""
        releases = self.between(None, release.version)
        if self.has_wheels:
            releases = [other for other in releases if other.wheel or other == release]
        return releases[::-1]

    def probe(self, release: Release, held: Mapping[str, str]) -> Probe:
        """Return a release's probe. `held` are the versions at which the other packages stay, as far as they can."""
        # "==2.1" would also admit 2.1+cpu.
        local_builds = [other.version for other in self.listed if other.version.startswith(f"{release.version}+")]
        specifier = ",".join([f"=={release.version}", *(f"!={version}" for version in local_builds)])
        wanted = self.template.recipe.wanted
        recipe = self.template.recipe.with_packages(
            preferred={**wanted.preferred, **held}, allow_sdist=wanted.allow_sdist or not release.wheel
        )
        return asking_for(replace(self.template, recipe=recipe), self.package, specifier)

    def dated(self, release: Release) -> Probe | None:
        """Return a release's probe with the dependencies of its day, if that day is known."""
        if not release.uploaded or self.template.recipe.wanted.as_of:
            return None
        # A day's grace, as the packages that go with a release may be uploaded just after it.
        moment = format_moment(to_datetime(release.uploaded) + timedelta(days=1))
        probe = self.probe(release, {})
        return replace(probe, recipe=probe.recipe.with_packages(as_of=moment))

    def _check_that_it_exists(self) -> None:
        if not self.listed:
            raise UsageError(f"no index has a package named {self.package}; check the name and the index options")

    def _or_none_fits(self, release: Release | None) -> Release:
        if release is None:
            raise UsageError(f"no release of {self.package} fits this Python and platform; try --python")
        return release

    def _builds_of(self, name: str) -> list[Release]:
        """Return the releases with this version, or else those that add a local part to it, such as +cpu."""
        try:
            version = Version(name)
        except InvalidVersion:
            raise UsageError(f"{name!r} is not a version; write 1.2.3, latest, lowest or date:2026-07-01") from None
        exact = [release for release in self.listed if Version(release.version) == version]
        local = [release for release in self.listed if Version(Version(release.version).public) == version]
        if exact or local:
            return exact or local
        at = sum(Version(release.version) < version for release in self.listed)
        nearest = ", ".join(release.version for release in self.listed[max(0, at - 2) : at + 2])
        raise UsageError(f"{self.package} has no release {name}; the nearest are {nearest}")


@dataclass(frozen=True)
class BuildToolReleases(Releases):
    """The releases of a tool that builds other packages. Each is swapped into the builds."""

    def probe(self, release: Release, held: Mapping[str, str]) -> Probe:
        """Build with this release. If the package is under test as an installed one too, install the same."""
        probe = self.template
        if self.package in probe.recipe.wanted.subjects:
            probe = super().probe(release, held)
        build_pins = {**probe.recipe.wanted.build_pins, self.package: release.version}
        return replace(probe, recipe=probe.recipe.with_packages(build_pins=build_pins))

    def dated(self, release: Release) -> None:
        """All else is pinned, so the day of a release changes nothing."""


def _like_the_ends(releases: Sequence[Release], ends: Sequence[Version]) -> list[Release]:
    """Where one version has several builds, such as +cpu and +cu130, keep those that are like the ends."""
    wanted_builds = {end.local for end in ends}
    versions = [Version(release.version) for release in releases]
    have_such_a_build = {version.public for version in versions if version.local in wanted_builds}
    return [
        release
        for release, version in zip(releases, versions, strict=True)
        if version.local in wanted_builds or version.public not in have_such_a_build
    ]
