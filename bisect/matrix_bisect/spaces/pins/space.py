"""Searches the pins that differ between two environments, and goes on into the releases of each guilty one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from matrix_bisect.hunt.candidates import Mix
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.hunt.subsets import MixSearch
from matrix_bisect.model.pins import Pins, moves
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.results import Culprit
from matrix_bisect.runtime.session import Session
from matrix_bisect.search.subsets import Lockstep
from matrix_bisect.spaces.commits import source as source_space
from matrix_bisect.spaces.put_back import put_back
from matrix_bisect.spaces.releases import space as release_space  # the module, as the two lead to each other
from matrix_bisect.spaces.releases.listing import list_releases
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.units import count

from .changes import PinChanges, is_release, package_of, pinned


@dataclass(frozen=True)
class PinSpace:
    """Two whole sets of pins, and the probe in which they are installed."""

    template: Probe
    good: Pins
    bad: Pins
    subject = "the pins"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Find the fewest changed pins that fail. Then see whether the bad end passes without them."""
        if not moves(self.good, self.bad):
            raise UsageError("both ends install the same versions, so there is no pin to blame")
        changes = _install_both(progress.session, self.template, self.good, self.bad)
        search = progress.hunt_mixes(changes.changes(), f"Searching {count(len(changes.moved), 'changed pin')}")
        if not search.is_found:
            progress.conclude(search)
            return
        yield from _blame(progress, changes, search)

        def only(changed: Mix) -> PinSpace:
            return PinSpace(self.template, self.good, changes.mix(changed))

        yield from put_back(progress, search, " and ".join(changes.leaders(search.kept[0])), only)


@dataclass(frozen=True)
class MovedWithRelease:
    """A guilty release, and the other pins that changed with it. One of those may be the real cause."""

    package: str
    template: Probe
    good: Pins
    bad: Pins

    @property
    def subject(self) -> str:
        """Words for it in a message."""
        return f"what moved with {self.package}"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Test the pins apart, as far as they allow that. Blame and follow any that is not the package itself."""
        package, session = self.package, progress.session
        changes = _install_both(session, self.template, self.good, self.bad)
        if len(Lockstep.of(list(changes.moved), changes.needs).groups) < 2:
            return
        search = progress.hunt_mixes(changes.changes(), f"Testing whether what moved with {package} is the real cause")
        if not search.is_found:
            progress.explain(
                f"Whether {package} or what moved with it is the cause could not be told ({search.status})."
            )
        elif len(search.kept) == 1 and package in search.kept[0]:
            session.note(f"what moved with {package} was tested apart, and makes no difference")
        else:
            names = " and ".join(name for group in search.kept for name in changes.leaders(group))
            role = "avoids it" if progress.record.fix else "is where that came in"
            progress.explain(f"The real cause is {names}; this release of {package} {role}.")
            yield from _blame(progress, changes, search, already_searched=package)


@dataclass(frozen=True)
class _ReleasesOfPin:
    """The releases between the two versions of a guilty pin, with all else as in the smallest mix that fails."""

    changes: PinChanges
    failing: Mix
    name: str
    guilty: Sequence[str]  # the names of all the guilty pins, which must stay as they are

    @property
    def subject(self) -> str:
        return f"the releases of {self.name}"

    def search(self, progress: Progress) -> Iterator[Space]:
        changes = self.changes
        template = changes.loosened(changes.mix(self.failing), self.name, fixed=self.guilty)
        releases = list_releases(progress.session, package_of(self.name), template)
        good, bad = (releases.find(pin or "") for pin in changes.moved[self.name])
        at_bad_end = changes.loosened(changes.bad, self.name)
        yield release_space.between_releases(releases, good, bad, at_bad_end, others_are_innocent=True)


def _install_both(session: Session, template: Probe, good: Pins, bad: Pins) -> PinChanges:
    """Install both ends, as only their metadata tells which pins must move together."""
    probes = [("the good end", pinned(template, good)), ("the bad end", pinned(template, bad))]
    at_good_end, at_bad_end = session.scheduler.prepare(probes, "install")
    return PinChanges(template, good, bad, at_good_end.packages, at_bad_end.packages)


def _blame(progress: Progress, changes: PinChanges, search: MixSearch, already_searched: str = "") -> Iterator[Space]:
    """Record the pins that a search has found, and give the releases of each."""
    culprits = guilty_pins(changes, search, search.kept)
    progress.conclude(search, culprits)
    yield from inside_pins(changes, search.failing, culprits, already_searched)


def guilty_pins(changes: PinChanges, search: MixSearch, groups: Sequence[Mix]) -> list[Culprit]:
    """Return a culprit for each pin that leads one of the groups which a search has kept."""
    culprits = []
    for group in groups:
        leaders = changes.leaders(group)
        followers = sorted(search.lockstep.mix([group]).difference(leaders))
        moved_too = {name: changes.moved[name] for name in followers}
        for name in leaders:
            before, after = changes.moved[name]
            culprits.append(Culprit(kind="pin", name=name, value=after, previous=before, moves=moved_too))
    return culprits


def inside_pins(
    changes: PinChanges, failing: Mix, culprits: Sequence[Culprit], already_searched: str = ""
) -> Iterator[Space]:
    """Give the releases of each guilty pin, or its commits if it is a git URL."""
    guilty = [culprit.name for culprit in culprits]
    for culprit in culprits:
        name, good, bad = culprit.name, culprit.previous, culprit.value
        if name == already_searched or not good or not bad:
            continue
        if is_release(good) and is_release(bad):
            yield _ReleasesOfPin(changes, failing, name, guilty)
        elif all(is_release(pin) or source_space.is_git_pin(pin) for pin in (good, bad)):
            pins = changes.mix(failing)
            yield source_space.CommitsOfPin(name, changes.loosened(pins, name, fixed=guilty), good, bad, pins)
