"""The releases of a package between two versions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from matrix_bisect.envs.indexes.choices import lowest_release, newest_release
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.hunt.candidates import Candidates
from matrix_bisect.model.probe import Probe
from matrix_bisect.search.graph import Graph
from matrix_bisect.spaces.ends import End
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.units import format_moment, to_datetime


def asking_for(probe: Probe, package: str, specifier: str) -> Probe:
    """With `specifier` in place of whatever it asked of the package. Extras stay, and so does an override."""
    wanted = probe.recipe.wanted

    def is_it(line: str) -> bool:
        return canonicalize_name(Requirement(line).name) == package

    extras = sorted({extra for line in wanted.requirements if is_it(line) for extra in Requirement(line).extras})
    line = f"{package}{'[' + ','.join(extras) + ']' if extras else ''}{specifier}"
    recipe = probe.recipe.with_packages(
        requirements=(*(other for other in wanted.requirements if not is_it(other)), line),
        overrides=tuple(line if is_it(other) else other for other in wanted.overrides),
        constraints=tuple(other for other in wanted.constraints if not is_it(other)),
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
    listed: Sequence[Release]
    template: Probe

    @property
    def has_wheels(self) -> bool:
        return any(release.has_wheels for release in self.listed)

    def find(self, end: End) -> Release:
        """Return the release that an end names."""
        wanted = self.template.recipe.wanted
        if not self.listed:
            raise UsageError(f"no index has a package named {self.package}; check the name and the index options")
        if end.kind == "date":
            return self._at_date(end.text)
        if end.text in ("latest", "nightly"):
            pre = wanted.pre or end.text == "nightly"
            return self._or_none_fits(newest_release(self.listed, pre, allow_sdist=wanted.allow_sdist))
        if end.text == "lowest":
            return self._or_none_fits(lowest_release(self.listed, allow_sdist=wanted.allow_sdist))
        try:
            version = Version(end.text)
        except InvalidVersion:
            raise UsageError(f"{end.text!r} is not a version; write 1.2.3, latest, lowest or date:2026-07-01") from None
        found = [r for r in self.listed if Version(r.version) == version]
        found = found or [r for r in self.listed if Version(Version(r.version).public) == version]
        if not found:
            at = sum(Version(release.version) < version for release in self.listed)
            near = ", ".join(release.version for release in self.listed[max(0, at - 2) : at + 2])
            raise UsageError(f"{self.package} has no release {end.text}; the nearest are {near}")
        if not any(release.fits for release in found):
            if any(release.too_new for release in found):
                raise UsageError(
                    f"{self.package} {end.text} is newer than uv's exclude-newer or pip's uploaded-prior-to allows; "
                    "set UV_EXCLUDE_NEWER=false to test it"
                )
            remedy = "--python" if wanted.allow_sdist else "--python, or --allow-sdist to build it"
            raise UsageError(f"{self.package} {end.text} has no file for this Python and platform; try {remedy}")
        return next(release for release in reversed(found) if release.fits)

    def _or_none_fits(self, release: Release | None) -> Release:
        if release is None:
            raise UsageError(f"no release of {self.package} fits this Python and platform; try --python")
        return release

    def _at_date(self, moment: str) -> Release:
        """The newest that there was then. Nightlies have gaps, so it may be days older."""
        if not any(release.uploaded for release in self.listed):
            raise UsageError(f"the index gives no upload times for {self.package}, so name versions and not dates")
        then = [replace(r, yanked=False) for r in self.listed if r.uploaded and r.uploaded <= moment]
        if not then:
            first = min(release.uploaded for release in self.listed if release.uploaded)
            raise UsageError(f"the index has no {self.package} as old as {moment}; its oldest is from {first}")
        chosen = self._or_none_fits(newest_release(then, self.template.recipe.wanted.pre))
        return next(release for release in self.listed if release.version == chosen.version)

    def between(self, low: str | None, high: str | None, *, pre: bool = False) -> list[Release]:
        """With both ends. Of several builds of one version, only those like the ends' count."""
        ends = [Version(end) for end in (low, high) if end]
        pre = pre or self.template.recipe.wanted.pre or any(end.is_prerelease for end in ends)
        builds = {end.local for end in ends}
        inside = [
            release
            for release in self.listed
            if (version := Version(release.version)) in ends
            or (
                release.fits
                and (pre or not version.is_prerelease)
                and (not low or Version(low) < version)
                and (not high or version < Version(high))
            )
        ]
        alike = {Version(r.version).public for r in inside if Version(r.version).local in builds}
        return [r for r in inside if Version(r.version).local in builds or Version(r.version).public not in alike]

    def unfit_between(self, low: Release, high: Release) -> list[str]:
        inside = [r for r in self.listed if Version(low.version) < Version(r.version) < Version(high.version)]
        return [r.version for r in inside if not r.fits and not Version(r.version).is_prerelease]

    def earlier(self, release: Release) -> list[Release]:
        """From it back to the first release."""
        return [r for r in self.between(None, release.version) if r.wheel or r == release or not self.has_wheels][::-1]

    def probe(self, release: Release, held: Mapping[str, str]) -> Probe:
        """`held` are the versions at which the other packages stay, as far as they can."""
        twins = [r.version for r in self.listed if r.version.startswith(f"{release.version}+")]
        recipe = self.template.recipe
        recipe = recipe.with_packages(
            preferred={**recipe.wanted.preferred, **held}, allow_sdist=recipe.wanted.allow_sdist or not release.wheel
        )
        specifier = ",".join([f"=={release.version}", *(f"!={twin}" for twin in twins)])
        return asking_for(replace(self.template, recipe=recipe), self.package, specifier)

    def dated(self, release: Release) -> Probe | None:
        if not release.uploaded or self.template.recipe.wanted.as_of:
            return None
        # A day's grace, as the packages that go with a release may be uploaded just after it.
        moment = format_moment(to_datetime(release.uploaded) + timedelta(days=1))
        probe = self.probe(release, {})
        return replace(probe, recipe=probe.recipe.with_packages(as_of=moment))


def release_space(line: Sequence[tuple[Releases, Release]], held: Mapping[str, str], *, fix: bool) -> Candidates:
    """`line` may step from one package's name to another's."""
    one_name = len({releases.package for releases, _ in line}) == 1
    unusable = {
        node: "it has no wheel, and a source distribution is built only with --allow-sdist"
        for node, (releases, release) in enumerate(line[:-1])
        if node and not release.wheel and releases.has_wheels and not releases.template.recipe.wanted.allow_sdist
    }
    return Candidates(
        kind="version",
        name=line[0 if fix else -1][0].package,
        names=[release.version if one_name else f"{releases.package} {release.version}" for releases, release in line],
        probe=lambda node: line[node][0].probe(line[node][1], held),
        graph=Graph.line(len(line)),
        fix=fix,
        dated=lambda node: line[node][0].dated(line[node][1]),
        unusable=unusable,
    )
