"""What to set up for a probe, before anything is resolved."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from .image import Image
from .project import CarriedTests, Declared

Command = tuple[str, ...]


@dataclass(frozen=True)
class NamedIndex:
    """An index that is the only source of the packages tied to it."""

    name: str
    url: str | None = None
    url_env: str | None = None
    find_links: str | None = None


@dataclass(frozen=True)
class Indexes:
    """Index options as in pip. They are added to pip's and uv's own configuration."""

    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False


@dataclass(frozen=True)
class Packages:
    """What to install. Package names in keys and name lists are canonical."""

    python: str | None = None
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    preferred: dict[str, str] = field(default_factory=dict)  # versions to keep where constraints allow
    locked: bool = False  # the preferred versions are binding
    newest: dict[str, bool] = field(default_factory=dict)  # pinned to the newest release; True: pre too
    floating: tuple[str, ...] = ()  # looked up afresh
    subjects: tuple[str, ...] = ()  # under test: never shadowed, and from wheels where there are any
    ties: dict[str, NamedIndex] = field(default_factory=dict)
    indexes: Indexes = Indexes()
    exact: bool = False  # the requirements are all there is: dependencies are not followed
    pre: bool = False
    allow_sdist: bool = False
    as_of: str | None = None  # leave out what was released after this moment
    base_env: str | None = None
    kept_wheels: str | None = None  # a folder of wheels that their index may have pruned
    # These two choose the tools that build source distributions. `as_of` alone leaves them at today's.
    build_pins: dict[str, str] = field(default_factory=dict)  # the version of a tool, wherever a build asks for it
    build_as_of: str | None = None  # tools without a pin are the newest of this moment
    # Each is pinned to its oldest possible release. With it: what the project itself requires of it.
    lowest: dict[str, tuple[str, ...]] = field(default_factory=dict)
    image: Image | None = None  # everything runs in it, and its Python is the base environment
    donor: Image | None = None  # a second image, whose packages can be laid over the first


@dataclass(frozen=True)
class Build:
    """How a source tree is compiled."""

    command: Command = ()
    folder: str | None = None  # where the command runs, inside the checkout; by default, the project's
    extras: tuple[str, ...] = ()
    isolation: bool = False
    env: dict[str, str] = field(default_factory=dict)
    timeout: float = 4 * 3600.0
    inputs: dict[str, Any] | None = None  # the axis values that change the binary; None: every pin
    input_packages: tuple[str, ...] = ()  # the packages on those axes, whose versions may float


@dataclass(frozen=True)
class WheelsOfCommits:
    """Where some commits have wheels that are built already."""

    template: str  # a URL or a path, with {commit} in it
    package: str | None  # None where only a build can tell the project's name


@dataclass(frozen=True)
class Edit:
    """
    One change to the checkout of a commit.

    "undo" reverts the commit `value` in the folder `path`, except in the `spared` files. If it is `forced`, later
    changes to the same lines go too. "submodule" puts the submodule at `path` at the commit `value`. "text" writes
    `value` in place of the word `old`, on one line of the file `path`.
    """

    kind: Literal["undo", "submodule", "text"]
    path: str  # from the top of the checkout, which is "."; empty for a repository that is no part of it
    value: str
    repository: str = ""  # one that has the commit, where that is a submodule's
    old: str = ""
    line: int = 0  # from 1
    spared: tuple[str, ...] = ()
    forced: bool = False


@dataclass(frozen=True)
class Source:
    """A source tree: one commit of a repository, or a folder as it stands."""

    path: str
    commit: str | None = None
    folder: str = "."  # the project is here, or in the nearest folder above
    install: bool = True
    build: Build | None = None
    carry: tuple[str, ...] = ()  # copied from the user's working tree into the checkout
    package: str | None = None  # the dependency that it stands in for; None for the user's own project
    version: str | None = None  # told to a build that cannot find its own
    declared: Declared | None = None  # None: the recipe's packages are the whole environment
    tests: tuple[CarriedTests, ...] = ()
    wheels: WheelsOfCommits | None = None
    edits: tuple[Edit, ...] = ()  # made in this order


@dataclass(frozen=True)
class Recipe:
    """Everything that makes a point."""

    packages: Packages | None = Packages()  # None: the environment on PATH, untouched
    project: Source | None = None
    dependency: Source | None = None
    env: dict[str, str] = field(default_factory=dict)
    setup: tuple[Command, ...] = ()
    setup_folder: str | None = None  # where setup runs if the probe's own folder does not exist yet
    requires: tuple[str, ...] = ()
    devices: int | None = None
    unset: tuple[str, ...] = ()  # variables that the command must not inherit
    # Dependencies whose commits a wider level has searched. They are still built from source, at one commit each.
    outer_dependencies: tuple[Source, ...] = ()

    @property
    def wanted(self) -> Packages:
        """The packages to install. Where the environment on PATH is used, there are none."""
        return self.packages or Packages()

    @property
    def image(self) -> Image | None:
        """The image that it runs in, if any."""
        return self.wanted.image

    def at_image(self, reference: str) -> Recipe:
        """Return this recipe with another image, which is run in the same way. An empty reference changes nothing."""
        if not reference:
            return self
        return self.with_packages(image=replace(self.image or Image(reference), reference=reference))

    def with_packages(self, **changes: Any) -> Recipe:
        """Return this recipe with these fields of its packages changed."""
        return replace(self, packages=replace(self.wanted, **changes))

    def with_edits(self, *edits: Edit) -> Recipe:
        """Return this recipe with more edits to the source that is searched: the dependency, or else the project."""
        if self.dependency:
            return replace(self, dependency=replace(self.dependency, edits=self.dependency.edits + edits))
        if self.project:
            return replace(self, project=replace(self.project, edits=self.project.edits + edits))
        return self
