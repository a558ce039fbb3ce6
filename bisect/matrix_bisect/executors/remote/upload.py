"""What a probe needs of the driver's disk, and the probe as a node must see it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Edit, Packages, Source
from matrix_bisect.support.serial import digest

from .listing import Entry, in_generated
from .rewriting import rewrite, without_secrets

# A path starts in a file URL, or where no other path or word goes on, or right after a short option such as -I.
_BEFORE_A_PATH = r"(?P<scheme>file://|(?<![\w./~}-])|(?<=^-[a-zA-Z]))"
# The top's own name must end here, so that /data does not match /data2.
_BELOW_THE_TOP = r"""(?![\w.+@-])(?P<rest>[^\s'":;,]*)"""


@dataclass(eq=False)
class Parcel:
    """A file or a folder, as it was when the run first needed it."""

    entries: list[Entry]
    note: str = ""  # for the user, if something was left out


@dataclass(frozen=True)
class Revision:
    """A commit that a node needs."""

    repository: Repository
    commit: str
    changed: tuple[str, ...] | None = None  # if the working tree is meant: where it differs from the commit
    alias: str = ""  # the path under which the node keeps the repository, if that is not the driver's


def alias_of(repository: str) -> str:
    """Return where a node keeps a submodule's repository. On the driver it may lie in .git, which is a file there."""
    return f"/.submodules/{digest(repository)}"


@dataclass
class Upload:
    """The files and the commits for one probe."""

    parcels: list[Parcel] = field(default_factory=list)
    revisions: list[Revision] = field(default_factory=list)
    tops: set[Path] = field(default_factory=set)  # a path under one of these means the node's copy
    notes: list[str] = field(default_factory=list)

    def add(self, top: Path, parcel: Parcel) -> None:
        """Send a parcel, and have the probe's paths under `top` mean the node's copy."""
        self.parcels.append(parcel)
        self.tops.add(top)
        if parcel.note:
            self.notes.append(parcel.note)

    def probe_for(self, probe: Probe, root: str) -> Probe:
        """Return the probe for a node whose mirror is at `root`."""
        move = self._path_mover(root)

        def move_edit(edit: Edit) -> Edit:
            return replace(edit, repository=root + alias_of(edit.repository)) if edit.repository else edit

        def move_source(source: Source) -> Source:
            build = source.build and rewrite(source.build, move)
            return replace(source, path=root + source.path, build=build, edits=tuple(map(move_edit, source.edits)))

        recipe = probe.recipe
        the_rest = replace(recipe, packages=None, project=None, dependency=None, outer_dependencies=())
        moved = replace(
            rewrite(the_rest, move),
            packages=recipe.packages and self.packages_for(recipe.packages, root),
            project=recipe.project and move_source(recipe.project),
            dependency=recipe.dependency and move_source(recipe.dependency),
            outer_dependencies=tuple(map(move_source, recipe.outer_dependencies)),
        )
        probe = probe.with_programs(lambda command: tuple(map(move, command)))
        return replace(probe, recipe=moved, folder=move(probe.folder))

    def packages_for(self, wanted: Packages, root: str) -> Packages:
        """Return the packages for a node whose mirror is at `root`. Pythons, bases and images are its own."""
        moved = rewrite(without_secrets(wanted), self._path_mover(root))
        return replace(moved, python=wanted.python, base_env=wanted.base_env, image=wanted.image, donor=wanted.donor)

    def _path_mover(self, root: str) -> Callable[[str], str]:
        """Return a function that puts `root` before each path in a text that is sent."""
        if not self.tops:
            return str
        spellings = {str(top) for top in self.tops} | {quote(str(top)) for top in self.tops}
        tops = "|".join(re.escape(top) for top in sorted(spellings, key=len, reverse=True))
        pattern = re.compile(f"{_BEFORE_A_PATH}(?P<top>{tops}){_BELOW_THE_TOP}")

        def move(found: re.Match[str]) -> str:
            path = found["top"] + found["rest"]
            if in_generated(Path(path), Path(found["top"])):  # environments and caches are not sent
                return found[0]
            if found["scheme"]:
                return found["scheme"] + quote(root) + path
            return root + path

        return lambda text: pattern.sub(move, text)
