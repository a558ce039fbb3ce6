"""What each command answers. The JSON documents are these classes, field for field."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from .numbers import Reading, Series, Unit
from .probe import Point, TestResult
from .signature import Signature

RunStatus = Literal[
    "found",
    "range",
    "good-end-fails",
    "no-culprit",
    "not-reproduced",
    "inconclusive",
    "cannot-run",
    "gradual",
    "waiting",
]
MarkWord = Literal["good", "bad", "skip"]
Verdict = Literal["hang", "crash", "fail", "flaky", "collateral", "pass", "skipped", "missing"]
State = Literal["new", "new-lane", "lost", "ongoing", "fixed", "known", "flaky", "infra"]

CELL_FAILURES = ("fail", "crash", "hang", "empty", "conflict", "unbuildable")
ALARMS = ("new", "new-lane", "lost")
_FAULT = 3  # the exit status for a fault of the machine or an index
_SHORT_COMMIT = 10  # the digits of a commit that are shown
_INTERRUPTED = 130  # the exit status that a shell gives for Ctrl-C


@dataclass(frozen=True, kw_only=True)
class Result:
    """What every document has."""

    schema: int = 1
    id: str = ""
    started: str = ""
    seconds: float = 0.0
    notes: tuple[str, ...] = ()
    interrupted: bool = False
    error: str = ""  # the fault of the machine or an index that cut the work short

    @property
    def exit_status(self) -> int:
        """The status with which the command exits."""
        if self.interrupted:
            return _INTERRUPTED
        if self.error:
            return _FAULT
        return self._status()

    @property
    def is_complete(self) -> bool:
        """Whether the work ran to its end, so that nothing is left to resume."""
        return not self.interrupted and not self.error

    def _status(self) -> int:
        """Return the exit status of work that ran to its end."""
        return 0

    @property
    def summary(self) -> str:
        """The few words that `bisect history` shows."""
        return ""


def tally(words: Iterable[str | None]) -> str:
    """Return how often each word occurs, as in "3 pass, 1 fail"."""
    counts = Counter(word for word in words if word)
    return ", ".join(f"{number} {word}" for word, number in counts.items())


@dataclass(frozen=True, kw_only=True)
class Culprit:
    """The change that one level of a search blames."""

    kind: str  # named by its space, such as "axis", "pin", "version", "commit", "value" or "variable"
    name: str  # empty where the thing that changed has no name
    value: str | None  # None for a pin that was removed, or a variable that was unset
    previous: str | None  # None for a pin that was added, or a variable that was not set before
    moved_with: tuple[str, ...] = ()  # package names
    moves: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)  # theirs: from, to
    detail: str = ""  # a commit's subject, author and date; a release's date
    yanked: bool = False
    direction: Literal["introduced", "fixed"] | None = None  # None in results that an earlier release stored
    cause: int = 1  # culprits with the same number are levels of one cause
    failure: str = ""  # the test that it breaks or fixes, or else the message
    inside: str = ""  # the commit whose bump led to it, which is a culprit too
    pull_request: int | None = None  # the one that a commit names
    pull_request_url: str = ""
    url: str = ""  # the page of the release or the commit
    previous_url: str = ""
    # Where a number was judged:
    metric: str = ""
    unit: Unit = ""
    before: Reading | None = None  # at `previous`
    after: Reading | None = None  # at `value`
    share: float | None = None  # of the change between the user's ends; None beside a reading that is no number

    def __post_init__(self) -> None:
        # Results that an earlier release stored have only the names. The class is frozen, hence the detour.
        object.__setattr__(self, "moved_with", tuple(self.moves) or self.moved_with)

    def __str__(self) -> str:
        """Return a few words that name the culprit. A kind that has no wording of its own gets a general one."""
        if self.kind == "commit":
            return f"{self.name} commit {(self.value or '')[:_SHORT_COMMIT]}"
        if self.kind == "variable" and self.value is None:
            return f"{self.name} (unset)"
        if self.kind in ("axis", "variable"):
            return f"{self.name}={self.value}"
        subject = self.name or self.kind
        if self.value is None:
            return f"{subject} {self.previous} (removed)"
        if self.previous is None:
            return f"{subject} {self.value} (added)"
        return f"{subject} {self.value}"


@dataclass(frozen=True, kw_only=True)
class Bump:
    """The move of a submodule, or of a pin in a file, through which a culprit commit is guilty."""

    commit: str
    kind: str  # "submodule" or "file"
    path: str
    previous: str
    value: str
    deeper: str = ""  # the command that searches inside it, where that needs a --source


@dataclass(frozen=True, kw_only=True)
class TrialSummary:
    """One outcome, as evidence in a search."""

    candidate: str
    position: int  # among the candidates, oldest first
    judgement: str
    outcome: str
    reason: str = ""
    seconds: float = 0.0
    measure: float | None = None  # the number that was judged
    readings: dict[str, Reading] = field(default_factory=dict)  # every metric, by name
    reused: bool = False
    log: str | None = None
    left: tuple[int, int] = (0, 0)  # the first and last position that could still be the culprit
    suspects: int = 0  # how many of those could; where a history has merges, some between them are cleared


@dataclass(frozen=True, kw_only=True)
class Transition:
    """A place where a scan saw the result change."""

    value: str
    previous: str
    to: str  # "good" or "bad"
    untestable: tuple[str, ...] = ()  # between the two


@dataclass(frozen=True, kw_only=True)
class Level:
    """One search of a descent."""

    kind: str
    name: str
    status: RunStatus
    size: int = 0
    reason: str = ""
    candidates: tuple[str, ...] = ()
    samples: tuple[TrialSummary, ...] = ()
    series: tuple[Series, ...] = ()  # one for each metric that was measured
    cleared: tuple[str, ...] = ()  # among mixes: the changes that the failure does not need


@dataclass(frozen=True, kw_only=True)
class ProbeCount:
    """How many probes were run, and how many outcomes were taken from the history instead."""

    run: int = 0
    reused: int = 0


@dataclass(frozen=True, kw_only=True)
class Check:
    """Runs that were made to confirm an answer."""

    kind: Literal["before", "after", "undone", "dependencies", "bump"]
    candidate: str
    judgement: str
    text: str
    is_in_reason: bool = False  # the answer's reason says it too
    undid_more: bool = False  # than the culprits: another commit, or later changes to their lines


@dataclass(frozen=True, kw_only=True)
class Proof:
    """What was run to confirm an answer, and whether it did."""

    proven: bool  # False where a shortcut was taken on trust, or a check could not be made
    checks: tuple[Check, ...] = ()


@dataclass(frozen=True, kw_only=True)
class OutputDifference:
    """A place where the output on the bad side of the boundary differs from the good end's."""

    where: str
    good: str  # empty where there was nothing
    bad: str
    amount: str = ""
    relative: float | None = None  # for numbers: the largest difference, as a share of the larger number


@dataclass(frozen=True, kw_only=True)
class KeptFile:
    """A file that --keep saved beside the boundary."""

    name: str
    status: str  # "changed", "unchanged", "added" on the bad side, or "removed" there
    good: str | None = None  # the path of the good side's copy
    bad: str | None = None
    diff: str = ""


@dataclass(frozen=True, kw_only=True)
class NextProbe:
    """A probe that a search by hand waits to have judged."""

    label: str
    value: str  # the candidate: a value, a version, a whole commit, a cell or the name of a mix
    command: str  # a line for a shell that runs the user's command there; without one, it is `shell`
    shell: str  # a line that opens a shell there, or runs what follows `--`
    point: str  # one word that names it, and no other probe so far, to `bisect mark` and `bisect shell`
    kind: str
    name: str = ""  # what it is a candidate of, such as a package
    detail: str = ""  # a commit's subject, author and date; the changes in a mix
    requirements: tuple[str, ...] = ()  # what it installs, beside a commit and what that declares
    image: str = ""  # the one that it runs in, with its digest if that is known


@dataclass(frozen=True, kw_only=True)
class GivenMark:
    """The user's judgement of one probe."""

    label: str
    mark: MarkWord


@dataclass(frozen=True, kw_only=True)
class Reproducer:
    """How to see a failure without this tool: plain commands, and a folder with run.sh if one was asked for."""

    status: Literal["not-run", "confirmed", "failed"] = "not-run"  # whether both sides were run from the folder
    reason: str = ""  # why it failed
    commands: str = ""
    scripts: dict[str, str] = field(default_factory=dict)  # the small ones that the commands run, by name
    folder: str = ""
    needs: tuple[str, ...] = ()  # beyond Python and pip
    in_an_image: bool = False  # it needs a container runtime in their place
    has_good_side: bool = False
    holds_source: bool = False  # the folder has a copy of a whole project


@dataclass(frozen=True, kw_only=True)
class RunResult(Result):
    """The answer of `bisect run`."""

    kind: Literal["run"] = "run"
    status: RunStatus
    direction: Literal["introduced", "fixed"] = "introduced"
    reason: str = ""
    culprits: tuple[Culprit, ...] = ()
    candidates: tuple[str, ...] = ()
    confidence: float = 0.0
    failure_rate: float | None = None
    signature: Signature | None = None
    probes: ProbeCount = ProbeCount()
    reproduce: str = ""
    constraint: str | None = None
    latest: str = ""  # what --check-latest saw
    transitions: tuple[Transition, ...] = ()
    other_failures: dict[str, tuple[str, ...]] = field(default_factory=dict)  # reason: candidates
    levels: tuple[Level, ...] = ()
    proof: Proof | None = None
    changed_outside: bool = False  # the machine or a service changed while it ran
    environment: str = ""  # what was made of the project's declarations
    differences: tuple[OutputDifference, ...] = ()  # under --compare; the one that was hunted comes first
    kept: tuple[KeptFile, ...] = ()
    bumps: tuple[Bump, ...] = ()
    by_hand: bool = False  # it rests on `marks`, and on no run of ours
    marks: tuple[GivenMark, ...] = ()
    next: tuple[NextProbe, ...] = ()  # while the status is "waiting"
    rules: tuple[Rule, ...] = ()  # between two cells: what the last run of their matrix said of its failing cells
    traceback: str = ""  # as the bad side of the boundary printed it
    point: Point = Point()  # of that side
    reproducer: Reproducer | None = None

    def _status(self) -> int:
        return 0 if self.status in ("found", "waiting") else 1

    @property
    def is_complete(self) -> bool:
        return super().is_complete and self.status != "waiting"

    @property
    def summary(self) -> str:
        # A pin whose releases were searched is only the way there. Its own version may be later than the culprit.
        searched = {level.name for level in self.levels if level.kind == "version"}
        released = {culprit.name for culprit in self.culprits if culprit.kind == "version"}
        names = []
        for culprit in self.culprits:
            is_pin = culprit.kind == "pin"
            if is_pin and culprit.name in released:
                continue
            if is_pin and culprit.name in searched:
                names.append(culprit.name)
            else:
                names.append(str(culprit))
        if not names:
            return self.status
        return f"{self.status}: {', '.join(dict.fromkeys(names))}"


@dataclass(frozen=True, kw_only=True)
class CellResult:
    """What happened in one cell of a matrix."""

    id: str
    status: str
    reason: str = ""
    values: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)  # by axis: what a value such as `latest` came to
    installed: dict[str, str] = field(default_factory=dict)
    point: Point = Point()
    signature: Signature | None = None
    tests: tuple[TestResult, ...] = ()
    known: dict[str, str] = field(default_factory=dict)  # test id ("" for the command): reason
    seconds: float = 0.0
    log: str | None = None
    notes: tuple[str, ...] = ()
    job_urls: tuple[str, ...] = ()
    commit: str | None = None  # of the repository around the matrix's root
    dirty: bool = False
    sources: dict[str, str] = field(default_factory=dict)  # a digest of each test file
    collected: int = 0  # in a shard: by all shards together
    complete: bool = True  # False where a shard is missing, so that absent tests prove nothing
    metrics: dict[str, Reading] = field(default_factory=dict)  # those that the matrix file asks for
    units: dict[str, Unit] = field(default_factory=dict)  # of the metrics whose unit is known
    since: str = ""  # in a sweep: the first of the nights in a row on which it has failed, or has been known to


@dataclass(frozen=True, kw_only=True)
class Rule:
    """The simplest description of the cells that show a failure."""

    text: str
    cells: tuple[str, ...]
    signature: str = ""  # empty for the rule about all failing cells
    deeper: str = ""


@dataclass(frozen=True, kw_only=True)
class MatrixResult(Result):
    """The answer of `bisect matrix`."""

    kind: Literal["matrix"] = "matrix"
    file: str = ""
    cells: tuple[CellResult, ...] = ()
    rules: tuple[Rule, ...] = ()
    left_out: tuple[str, ...] = ()
    shard: str | None = None
    listed: bool = False

    def _status(self) -> int:
        statuses = {cell.status for cell in self.cells}
        if self.listed:
            return 0
        if statuses.intersection(CELL_FAILURES):
            return 1
        if "infra" in statuses:
            return _FAULT
        anything_ran = "pass" in statuses or "known" in statuses
        return 0 if anything_ran else 1

    @property
    def summary(self) -> str:
        return tally(cell.status for cell in self.cells)


@dataclass(frozen=True, kw_only=True)
class TestVerdict:
    """What triage concludes about one test."""

    id: str
    verdict: Verdict | None = None  # None under --list
    reason: str = ""
    caused_by: tuple[str, ...] = ()
    passes_after: tuple[str, ...] = ()  # the tests that it depends on, if it fails without them
    signature: Signature | None = None
    runs: int = 0
    failures: int = 0
    rate: float | None = None
    seconds: float = 0.0
    detail: str = ""  # the traceback, or the stack of a hang
    log: str | None = None
    sibling: bool = False
    reproduce: str = ""
    hunt: str = ""


@dataclass(frozen=True, kw_only=True)
class Pattern:
    """A word in tests' names that goes with a verdict: `matching` of the `total` tests with that word have it."""

    verdict: str
    token: str
    text: str
    matching: int
    total: int


@dataclass(frozen=True, kw_only=True)
class Group:
    """Tests that fail in the same way."""

    verdict: str
    signature: str
    tests: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class TriageResult(Result):
    """The answer of `bisect triage`."""

    kind: Literal["triage"] = "triage"
    tests: tuple[TestVerdict, ...] = ()
    unmatched: tuple[str, ...] = ()
    unmatched_reasons: dict[str, str] = field(default_factory=dict)
    unnamed: int = 0  # failures that the inputs count but do not name
    never_ran: int = 0
    patterns: tuple[Pattern, ...] = ()
    groups: tuple[Group, ...] = ()
    point: Point = Point()
    cap: float = 0.0
    listed: bool = False
    tested: tuple[str, ...] = ()  # the installed packages that the failing tests import
    pinned_by: str = ""  # the variable that gave each test its own devices
    reproducer: Reproducer | None = None

    def _status(self) -> int:
        found_a_test = any(test.id not in self.unmatched for test in self.tests)
        return 0 if found_a_test else 1

    @property
    def summary(self) -> str:
        return tally(test.verdict for test in self.tests)


@dataclass(frozen=True, kw_only=True)
class TrackerMatch:
    """An issue or a known failure that resembles a finding, and whether it is the same."""

    source: str  # "#123", or "[[known]]"
    title: str
    url: str = ""
    same: bool
    reason: str


@dataclass(frozen=True, kw_only=True)
class Sighting:
    """A cell on one night."""

    cell: str
    run: str
    time: str
    commit: str | None = None


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One failure that a sweep follows from night to night."""

    state: State
    fingerprint: str
    title: str
    cells: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    culprits: tuple[Culprit, ...] = ()
    draft: str | None = None
    signature: Signature | None = None
    detail: str = ""
    since: str = ""
    last_good: Sighting | None = None  # for a new lane: the nearest passing cell
    first_bad: Sighting | None = None
    changes: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    hardware_change: str = ""
    tracker: tuple[TrackerMatch, ...] = ()
    verdicts: tuple[TestVerdict, ...] = ()
    search: RunResult | None = None
    pending: bool = False  # its search is unfinished, and the next sweep goes on with it
    notes: tuple[str, ...] = ()
    reproduce: str = ""
    elsewhere: str = ""  # a reproducer that needs no history
    first_state: str = ""  # what an ongoing finding began as
    reproducer: Reproducer | None = None


@dataclass(frozen=True, kw_only=True)
class SweepResult(Result):
    """The answer of `bisect sweep`."""

    kind: Literal["sweep"] = "sweep"
    file: str = ""
    matrix: str = ""  # the name under which its history is kept
    findings: tuple[Finding, ...] = ()
    cells: tuple[CellResult, ...] = ()
    rules: tuple[Rule, ...] = ()
    now_passing: tuple[str, ...] = ()  # known entries and open issues whose tests passed
    trackers: tuple[str, ...] = ()

    def _status(self) -> int:
        if any(finding.state in ALARMS for finding in self.findings):
            return 1
        anything_ran = any(cell.status not in ("infra", "unavailable") for cell in self.cells)
        machine_failed = any(finding.state == "infra" for finding in self.findings)
        if machine_failed or not anything_ran:
            return _FAULT
        return 0

    @property
    def summary(self) -> str:
        return tally(finding.state for finding in self.findings) or "no findings"


@dataclass(frozen=True, kw_only=True)
class TableResult(Result):
    """The answer of a command that only lists things, such as `history` or `doctor`."""

    kind: str
    title: str = ""
    rows: tuple[dict[str, str], ...] = ()
    status: int = 0

    def _status(self) -> int:
        return self.status
