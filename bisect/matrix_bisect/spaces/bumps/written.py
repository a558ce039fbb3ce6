"""The releases of a package whose exact version is written in a file that the project installs by itself."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Edit
from matrix_bisect.spaces.releases import space as release_space  # the module, as releases lead back to bumps
from matrix_bisect.spaces.releases.listing import Releases, list_releases

from .moved import Moved


@dataclass(frozen=True)
class WrittenVersions:
    """The releases between the two versions of such a requirement."""

    moved: Moved
    base: Probe
    fix: bool

    @property
    def subject(self) -> str:
        """Words for it in a message."""
        return f"the releases of {self.moved.package}"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Search the releases, by writing each in the file."""
        moved = self.moved
        listed = list_releases(progress.session, moved.package, self.base).listed
        releases = _WrittenReleases(moved.package, listed, self.base, moved.edits)
        old, new = releases.find(moved.old), releases.find(moved.new)
        good, bad = (new, old) if self.fix else (old, new)
        yield release_space.between_releases(releases, good, bad, others_are_innocent=True)


@dataclass(frozen=True)
class _WrittenReleases(Releases):
    edits: tuple[Edit, ...]

    def probe(self, release: Release, held: Mapping[str, str]) -> Probe:
        return self.template.with_edits(*(replace(edit, value=release.version) for edit in self.edits))

    def dated(self, release: Release) -> None:
        """The project installs it, so we cannot choose the day."""
