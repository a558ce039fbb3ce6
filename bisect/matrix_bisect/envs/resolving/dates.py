"""
Resolves without the releases that were uploaded after a date.

uv's own --exclude-newer would also hold back the tools that build a source distribution, and would rule out all files
without an upload time. So we list the releases ourselves, and give uv constraints against the later ones.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import Version

from matrix_bisect.envs.indexes.choices import excluding_later
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.envs.indexes.settings import InstallerSettings
from matrix_bisect.envs.requirements import name_of
from matrix_bisect.inputs.packages.markers import applies
from matrix_bisect.model.recipe import Packages
from matrix_bisect.support.serial import digest

from .catalog import Catalog
from .pylock import Pin
from .question import Question
from .relaxing import ask_and_relax
from .wanted import exactly_specified


class DateLimiter:
    """
    Asks uv a question as of the date in it, if it has one.

    Which packages need a limit shows only once they are resolved. A search asks much the same at many dates, so we
    start with the packages that earlier resolutions met, and one call of uv is nearly always enough.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._met: dict[str, frozenset[str]] = defaultdict(frozenset)  # by where the packages come from
        self._answers: dict[str, dict[str, Pin]] = {}

    def ask(self, question: Question) -> dict[str, Pin]:
        """Return uv's answer, in which no release is later than the date."""
        wanted = question.wanted
        moment = wanted.as_of
        if not moment:
            return ask_and_relax(question, self._catalog)

        source = digest(wanted.indexes, wanted.ties, question.python.base, wanted.base_env, wanted.image)
        limited = self._met[source] | _asked_for(question)
        limited = limited.difference(exactly_specified(wanted), question.base_versions)
        releases = self._list(limited, question, source)
        while True:
            pins = self._ask_once(question.constrained(excluding_later(releases, moment)))
            limited = limited.union(_limitable(pins, wanted))
            releases = self._list(limited, question, source)
            if not any(_is_late(pins[name], releases[name], moment) for name in limited if name in pins):
                return pins

    def notes(self, pins: Mapping[str, Pin], wanted: Packages, settings: InstallerSettings) -> tuple[str, ...]:
        """Return a note about each package that the date could not limit."""
        if not wanted.as_of:
            return ()
        notes = []
        for name, releases in self._catalog.releases_of_each(_limitable(pins, wanted), wanted, settings).items():
            if not any(release.uploaded for release in releases):
                notes.append(f"the index gives no upload times for {name}, so the date did not limit it")
        return tuple(notes)

    def _list(self, packages: frozenset[str], question: Question, source: str) -> dict[str, list[Release]]:
        """Return the releases of these packages, and remember the packages for the next question."""
        releases = self._catalog.releases_of_each(sorted(packages), question.wanted, question.uv.settings)
        self._met[source] |= packages
        return releases

    def _ask_once(self, question: Question) -> dict[str, Pin]:
        """Ask uv, unless it has answered this before. Two dates with no release between them make the same question."""
        undated = replace(question.wanted, as_of=None)
        additions = (question.constraints, question.unbuildable, question.lowest_direct, question.preferred)
        key = digest(undated, question.uv.build_tools, additions)
        if key not in self._answers:
            self._answers[key] = ask_and_relax(question, self._catalog)
        return self._answers[key]


def _asked_for(question: Question) -> set[str]:
    """Return the packages that the requirements name, for this Python."""
    markers = question.python.markers
    return {name_of(line) for line in question.wanted.requirements if applies(Requirement(line), markers)}


def _limitable(pins: Mapping[str, Pin], wanted: Packages) -> list[str]:
    """Return the resolved packages that the date applies to: those whose release uv was free to choose."""
    exempt = exactly_specified(wanted)
    return [name for name, pin in pins.items() if not pin.url and name not in exempt]


def _is_late(pin: Pin, releases: Sequence[Release], moment: str) -> bool:
    """Return whether a pin is of a release that was uploaded after the moment."""
    if pin.url or not pin.version:
        return False
    late = [Version(release.version) for release in releases if release.is_later_than(moment)]
    return Version(pin.version) in late
