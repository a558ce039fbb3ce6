"""A probe, the point where it ran, and its outcome."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from .footprint import Footprint
from .image import Contents
from .project import Chosen
from .reason import Reason
from .recipe import Command, Edit, Recipe
from .signature import Signature as Signature
from .test_id import TestId

Kind = Literal["pass", "fail", "crash", "hang", "empty", "conflict", "unbuildable", "unavailable", "infra", "cancelled"]
TestOutcome = Literal["pass", "fail", "crash", "hang", "skipped", "unfinished", "not-run"]
Judgement = Literal["good", "bad", "untestable"]
# How far a probe goes. At "build-tools", the point lists what its builds need and not what it installs.
ProbeStage = Literal["build-tools", "resolve", "install", "run"]

# Ways to save time that may steer a search, but never prove its answer.
Shortcut = Literal[
    "stored-outcome",
    "stored-wheel",
    "commit-wheel",  # one that somebody else built for the commit
    "incremental-build",  # the user's command ran among its products of another commit
    "lasting-folder",  # the project's backend did
    "compiler-cache",  # one that is not the run's own
    "kept-binaries",
    "copied-sources",
    "warm-cache",
    "footprint",
]

BUILD_SHORTCUTS: tuple[Shortcut, ...] = (
    "stored-wheel",
    "commit-wheel",
    "incremental-build",
    "lasting-folder",
    "compiler-cache",
)
# These put a wheel together without a build, so they cannot show that a commit builds.
IMITATIONS: tuple[Shortcut, ...] = ("copied-sources", "kept-binaries")
SHORTCUTS: tuple[Shortcut, ...] = ("stored-outcome", *BUILD_SHORTCUTS, *IMITATIONS, "warm-cache", "footprint")
FAILURES = ("fail", "crash", "hang")
SAYS_NOTHING = ("infra", "cancelled", "unavailable")  # about the code under test
STDOUT = "-"  # as the name of an output

# Results that older releases stored have no `expected_failure`. Their `detail` begins like this instead.
_OLD_EXPECTED_FAILURE = "xfail: "


@dataclass(frozen=True)
class TestResult:
    """What became of one test in one probe."""

    id: TestId
    outcome: TestOutcome
    seconds: float = 0.0
    worker: str = ""  # one name for each process; results are listed in the order in which they ran
    signature: Signature | None = None
    detail: str = ""  # the traceback, the stack or the reason for the skip
    expected_failure: bool = False  # it failed as expected, which is no pass, so its outcome is "skipped"

    @property
    def ran(self) -> bool:
        """Whether the test ran. An expected failure did, although it counts as skipped."""
        if self.outcome == "pass" or self.outcome in FAILURES:
            return True
        return self.expected_failure or self.detail.startswith(_OLD_EXPECTED_FAILURE)


@dataclass(frozen=True)
class Point:
    """A recipe as it was resolved on the machine that ran it."""

    key: str = ""  # equal for two points that behave the same
    python: str = ""
    installed: dict[str, str] = field(default_factory=dict)
    revisions: dict[str, str] = field(default_factory=dict)  # by package; "" is the user's project
    env: dict[str, str] = field(default_factory=dict)
    hardware: tuple[str, ...] = ()
    host: str = ""
    built: tuple[str, ...] = ()  # packages that were built from a checkout
    urls: dict[str, str] = field(default_factory=dict)  # requirements for what came from no index
    image: str = ""  # the one that it ran in, pinned by its digest
    machine: str = ""  # its system and processor, for people to read


@dataclass(frozen=True)
class Shard:
    """One of several parts into which a suite is divided."""

    number: int  # from 1
    of: int
    seconds: dict[str, float] = field(default_factory=dict)  # what each test took before, to balance the parts


@dataclass(frozen=True)
class Server:
    """A program that runs beside a probe's commands. `{port}` in either field is filled at the point."""

    command: Command
    ready: str = ""  # a URL that answers once it is ready; without one, it is ready when its port is open


@dataclass(frozen=True)
class Probe:
    """One run of a command at a point, under a time cap."""

    recipe: Recipe
    commands: tuple[Command, ...]
    folder: str  # absolute, or relative to the project's checkout; may hold placeholders
    timeout: float
    test_timeout: float | None = None
    select: tuple[str, ...] | None = None  # only these tests, in this order, in one process
    shard: Shard | None = None
    stage: ProbeStage = "run"
    known_points: tuple[str, ...] = ()  # at these an outcome is stored already, so stop once resolved
    avoid: tuple[Shortcut, ...] = (*IMITATIONS, "lasting-folder")  # only a search, which proves its answer, takes these
    undo: tuple[str, ...] = ()  # commits to revert in the dependency's checkout, or else in the project's
    measure: tuple[str, ...] = ()  # what to record of the command: "time", "memory" or "gpu-memory"
    compare: tuple[str, ...] = ()  # the outputs to save, each a path or STDOUT
    keep: tuple[str, ...] = ()  # globs of further files to save
    server: Server | None = None
    footprint: bool = False  # record what its Python processes load and execute
    candidate: str = ""  # what a search runs it for, where its label says more than that
    timed: bool = False  # its numbers are compared with those of other probes, so it needs one machine to itself

    @property
    def programs(self) -> tuple[Command, ...]:
        """Its commands, and its server's."""
        if self.server:
            return (*self.commands, self.server.command)
        return self.commands

    def with_programs(self, change: Callable[[Command], Command]) -> Probe:
        """Return the probe with each of its commands changed, and its server's."""
        server = self.server and replace(self.server, command=change(self.server.command))
        return replace(self, commands=tuple(map(change, self.commands)), server=server)

    def with_edits(self, *edits: Edit) -> Probe:
        """Return this probe with edits to the source that is searched. What it undoes becomes an edit before those."""
        undoing = [Edit("undo", ".", commit) for commit in self.undo]
        return replace(self, recipe=self.recipe.with_edits(*undoing, *edits), undo=())


@dataclass(frozen=True)
class Package:
    """The metadata of an installed package."""

    requires: tuple[str, ...] = ()  # those that apply to its Python, with any extra
    optional: tuple[str, ...] = ()  # names that only an extra asks for
    links: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """What happened in a probe."""

    kind: Kind
    reason: str = ""
    point: Point = Point()
    signature: Signature | None = None  # of the command as a whole, or of its first failed test
    tests: tuple[TestResult, ...] = ()
    collected: int = 0  # by all shards together
    returncode: int | None = None
    seconds: float = 0.0
    build_seconds: float = 0.0
    cap: float = 0.0
    cold: bool = False  # the first run in a new environment, which also compiles bytecode
    ran: bool = False  # whether the command was started
    log: str | None = None
    output_start: int = 0  # the byte in the log at which the command's output begins, after the build's
    notes: tuple[str, ...] = ()
    packages: dict[str, Package] = field(default_factory=dict)  # only at the "install" stage
    contents: Contents | None = None  # of its image; only at the "install" stage
    package: str | None = None  # the one that could not be found or built
    shortcuts: tuple[Shortcut, ...] = ()  # those that it took
    chosen: Chosen = Chosen()
    code: Reason = Reason.OTHER  # what `reason` says, for code to act on
    measured: dict[str, float] = field(default_factory=dict)  # what `Probe.measure` asked for, in seconds and bytes
    # What `Probe.compare` and `Probe.keep` found: the name of each, and of its copy in the log's `files_folder`.
    outputs: dict[str, str] = field(default_factory=dict)
    kept: dict[str, str] = field(default_factory=dict)
    footprint: Footprint | None = None  # if the probe asked for it, and the command ran Python

    @property
    def signatures(self) -> list[Signature]:
        """Every failure in it, the main one first."""
        found = [self.signature, *(test.signature for test in self.tests)]
        return list(dict.fromkeys(signature for signature in found if signature))
