"""Holds a night against history: one finding for each cause, and its state."""

from __future__ import annotations

import base64
import json
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from matrix_bisect.commands.matrix.cells import distance
from matrix_bisect.config.matrix import Matrix, matches_test
from matrix_bisect.failures.comparison import is_distinctive, masked, same_cause
from matrix_bisect.failures.messages import is_masked, mask, normalise, words
from matrix_bisect.model.probe import Point, Signature
from matrix_bisect.model.results import Finding, Sighting, State, TrackerMatch
from matrix_bisect.model.test_id import TestId
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.secrets import redact_data
from matrix_bisect.support.serial import digest, from_data, to_data
from matrix_bisect.support.text import shorten
from matrix_bisect.support.units import count

from .lanes import Lane, changes_between, hardware_change
from .tracker import Tracker

_MOST_GROUPS = 60
_VERIFIED = 3
_MOST_FUNCTIONS = 50


@dataclass(frozen=True)
class Case:
    """All that the triage and the search of a finding need, even on a runner with no history."""

    fingerprint: str
    cell: str
    signature: Signature
    tests: tuple[str, ...]  # a few that stand for the rest; none where the cell failed as a whole
    order: tuple[str, ...]
    bad: Point
    bad_commit: str | None
    good: Point | None = None
    good_commit: str | None = None
    good_cell: str | None = None  # for a new lane
    new_test: bool = False
    others: tuple[str, ...] = ()  # one test of each further function that fails alike


def ticket_id(case: Case) -> str:
    return digest(case.fingerprint, case.cell, case.bad.key, case.bad_commit, case.good_commit)


def write_ticket(case: Case) -> str:
    """A case as one word for a command line."""
    data = redact_data(to_data(replace(case, order=case.order[-300:])))
    return base64.urlsafe_b64encode(zlib.compress(json.dumps(data).encode(), 9)).decode()


def read_ticket(ticket: str) -> Case:
    try:
        return from_data(json.loads(zlib.decompressobj().decompress(base64.urlsafe_b64decode(ticket), 16 << 20)), Case)
    except (ValueError, zlib.error, RecursionError):
        raise UsageError("--finding takes a ticket that `bisect export --pending` wrote") from None


@dataclass(frozen=True)
class Tracked:
    """An open finding, as it is kept from night to night."""

    finding: Finding
    signatures: tuple[Signature, ...]
    seen: dict[str, tuple[str, ...]]  # the tests in each cell
    case: Case | None = None


@dataclass
class _Group:
    signature: Signature
    seen: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def tests(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(test for tests in self.seen.values() for test in tests if test))


def alike(one: Signature, other: Signature) -> bool:
    if one.kind in ("fail", "crash", "hang"):
        return same_cause(one, other)
    return (one.kind, one.cause, _steady_words(one)) == (other.kind, other.cause, _steady_words(other))


def _steady_words(signature: Signature) -> list[str]:
    """Return the words of the message that are the same every night. Fingerprints that users hold rest on them."""
    if signature.kind in ("fail", "crash"):
        return words(mask(signature.message))
    if signature.kind in ("lost", "unbuildable"):  # these quote a skip's reason or a build's error
        return words(normalise(signature.message))
    return words(signature.message)


def fingerprint(matrix: Matrix, signature: Signature, tests: Sequence[str]) -> str:
    """The same on every machine and every night, and as more cells are hit."""
    telling = signature.kind != "lost" and is_distinctive(signature)
    where = signature.place if telling else min((test.partition("[")[0] for test in tests), default="")
    what = (signature.kind, signature.cause, _steady_words(signature), where, *signature.codes)
    return "mb-" + digest(matrix.file.stem, *what)[:12]


def title(signature: Signature, tests: Sequence[str], cells: Sequence[str]) -> str:
    what = tests[0].rpartition("/")[2] if len(tests) == 1 else count(len(tests), "test") if tests else cells[0]
    return f"{shorten(what, 90)}: {shorten(signature.text, 130)}"


@dataclass
class Comparison:
    matrix: Matrix
    lanes: Mapping[str, Lane]
    tonight: Sighting
    tracker: Tracker
    open: Sequence[Tracked]
    fresh: list[Tracked] = field(default_factory=list)  # new, new-lane and lost
    still_open: list[Tracked] = field(default_factory=list)
    reported: list[Finding] = field(default_factory=list)  # all the other findings of the night

    def __post_init__(self) -> None:
        self._again: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._tests_of = [{test for tests in tracked.seen.values() for test in tests} for tracked in self.open]
        self._known: dict[TrackerMatch, _Group] = {}
        self._groups: list[_Group] = []
        self._homes: dict[tuple[Signature, bool], int | _Group] = {}

    def compare(self) -> Comparison:
        for lane in self.lanes.values():
            for test, signature in self._symptoms(lane):
                self._place(lane, test, signature)
        for group in self._groups:
            self._open(group)
        for number, tracked in enumerate(self.open):
            self._follow(tracked, self._again[number])
        for match, group in self._known.items():
            self.reported.append(replace(self._finding("known", group), tracker=(match,), detail=match.title))
        self._infra()
        return self

    def _symptoms(self, lane: Lane) -> Iterator[tuple[str, Signature]]:
        lost = dict(lane.losses)
        for tracked in self.open:  # a loss lasts for longer than the nights that are looked at
            if tracked.signatures[0].kind == "lost" and lane.ran:
                lost |= {
                    t: found
                    for t in tracked.seen.get(lane.cell.id, ())
                    if t not in lost and not lane.passed(t) and (found := lane.loss(t, {}))
                }
        yield from lost.items()
        yield from ((test, s) for test, s in lane.failures.items() if not (lost and s.kind in ("empty", "must-run")))

    def _place(self, lane: Lane, test: str, signature: Signature) -> None:
        cell = lane.cell
        listed = cell.known.get(test) if signature.kind != "lost" else None
        match = (
            TrackerMatch(source="[[known]]", title=listed, same=True, reason="it is listed in the matrix file")
            if listed
            else None
        )
        owners = [n for n, tests in enumerate(self._tests_of) if test in tests and self._fits(n, signature)]
        if match := match or self.tracker.same(test, signature):
            self._known.setdefault(match, _Group(signature)).seen[cell.id].append(test)
            return
        here = [n for n in owners if test in self.open[n].seen.get(cell.id, ())]
        # If it passed while a finding was open, that is not its cause, unless a search shows it to be.
        adopt = bool(here) or not self.open or not lane.passed_last_night(test)
        home = (here or owners)[0] if owners and adopt else self._home(signature, adopt=adopt)
        (self._again[home] if isinstance(home, int) else home.seen)[cell.id].append(test)

    def _fits(self, number: int, signature: Signature) -> bool:
        tracked = self.open[number]
        # Its search ran the failure several times, and so knows which parts of the message are random.
        searched = tracked.finding.search and tracked.finding.search.signature
        if searched and alike(searched, signature):
            return True
        return any(alike(known, signature) for known in tracked.signatures)

    def _home(self, signature: Signature, *, adopt: bool) -> int | _Group:
        """An open finding takes in a test that it has not seen only on a failure that is telling."""
        key = replace(masked(signature), test=signature.test and TestId("?")), adopt
        if key not in self._homes:
            telling = adopt and signature.kind != "lost" and is_distinctive(signature)
            home: int | _Group | None = next(
                (n for n in range(len(self.open)) if telling and self._fits(n, signature)), None
            )
            if home is None:
                home = next((group for group in self._groups if alike(group.signature, signature)), None)
            if home is None and len(self._groups) >= _MOST_GROUPS:
                home = self._groups[-1]
            if home is None:
                self._groups.append(home := _Group(signature))
            self._homes[key] = home
        return self._homes[key]

    def _finding(self, state: State, group: _Group) -> Finding:
        tests, cells = group.tests, tuple(group.seen)
        return Finding(
            state=state, fingerprint=fingerprint(self.matrix, group.signature, tests), cells=cells, tests=tests,
            title=title(group.signature, tests, cells), signature=group.signature, since=self.tonight.time,
        )  # fmt: skip

    def _open(self, group: _Group) -> None:
        lost = group.signature.kind == "lost"
        pasts = ((self.lanes[id], self.lanes[id].last_good(tests[0], lost=lost)) for id, tests in group.seen.items())
        lane, good = next(((lane, good) for lane, good in pasts if good), (self.lanes[next(iter(group.seen))], None))
        cell, tests = lane.cell, [test for test in group.seen[lane.cell.id] if test]
        finding = self._finding("lost" if lost else "new" if good else "new-lane", group)
        while any(finding.fingerprint == other.finding.fingerprint for other in (*self.fresh, *self.open)):
            finding = replace(finding, fingerprint="mb-" + digest(finding.fingerprint, finding.tests[:1])[:12])
        # An issue that was drafted by an older version carries a fingerprint that leaves error codes out.
        older = fingerprint(self.matrix, replace(group.signature, codes=()), group.tests)
        filed = self.tracker.filed(finding.fingerprint)
        if not filed and group.signature.codes:
            filed = self.tracker.filed(older, group.signature.codes)
        if filed:
            self._known.setdefault(filed, group)
            return
        signature = group.signature if lost else lane.failures[tests[0] if tests else ""]
        order = lane.order_before(tests[:_VERIFIED][-1]) if tests else ()
        case = Case(finding.fingerprint, cell.id, signature, tuple(tests[:_VERIFIED]), order, cell.point, cell.commit)
        functions = {test.partition("[")[0]: test for test in reversed(tests) if "::" in test}
        case = replace(case, others=tuple(list(functions.values())[::-1][:_MOST_FUNCTIONS]))
        if good:
            sighting, before = good
        elif nearest := self._nearest_passing(lane, tests[0] if tests else ""):
            before = nearest.cell
            sighting = replace(self.tonight, cell=before.id, commit=before.commit)
            case = replace(case, good_cell=before.id)
            missed = (lane.loss(t.id, before.sources) for t in before.tests if t.outcome == "pass")
            if signature.kind in ("empty", "must-run") and (loss := next(filter(None, missed), None)):
                case = replace(case, signature=loss, tests=(loss.test or "",))
        if good or case.good_cell:
            new_test = bool(good and tests and "::" in tests[0] and all(t.id != tests[0] for t in before.tests))
            case = replace(case, good=before.point, good_commit=before.commit, new_test=new_test)
            changed = hardware_change(before.point, cell.point) if good else ""
            finding = replace(
                finding, last_good=sighting, changes=changes_between(before, cell), hardware_change=changed
            )
        values = {value for id in group.seen for value in self.lanes[id].cell.values.values()}
        finding = replace(
            finding,
            first_bad=replace(self.tonight, cell=cell.id, commit=cell.commit),
            first_state=finding.state,
            detail=lane.results[tests[0]].detail if tests and tests[0] in lane.results else "",
            tracker=self.tracker.similar(finding.tests, signature, sorted(values)),
            notes=("The working tree had uncommitted changes, which no commit search can see.",) if cell.dirty else (),
            pending=True,
        )
        seen = {id: tuple(some) for id, some in group.seen.items()}
        self.fresh.append(Tracked(finding, tuple(dict.fromkeys([signature, group.signature])), seen, case))

    def _nearest_passing(self, lane: Lane, test: str) -> Lane | None:
        passing = [other for other in self.lanes.values() if other.passed(test) and other.cell.status != "empty"]
        return min(passing, key=lambda other: distance(other.cell.values, lane.cell.values, self.matrix), default=None)

    def _follow(self, tracked: Tracked, again: Mapping[str, list[str]]) -> None:
        """A test that did not run is not fixed."""
        left = {cell: dict.fromkeys(tests) for cell, tests in again.items()}
        cells, mended = {cell.id for cell in self.matrix.cells()}, []
        for cell, tests in tracked.seen.items():
            lane = self.lanes.get(cell)
            for test in tests if cell in cells else ():
                if test in left.get(cell, ()):
                    continue
                if lane and lane.passed(test):
                    mended.append(lane)
                elif not (lane and lane.has_dropped(test)):
                    left.setdefault(cell, {})[test] = None
        finding = replace(tracked.finding, draft=None)
        if not left:
            if mended:
                changes = next((changes_between(cell, mended[0].cell) for _, cell in mended[0].past()), {})
                self.reported.append(replace(finding, state="fixed", changes=changes, pending=False, notes=()))
            return
        seen = {cell: tuple(tests) for cell, tests in left.items()}
        tests = tuple(dict.fromkeys(test for some in seen.values() for test in some if test))
        filed = self.tracker.filed(finding.fingerprint)
        finding = replace(
            finding, state="ongoing", cells=tuple(seen), tests=tests, tracker=(filed,) if filed else finding.tracker
        )
        self.still_open.append(replace(tracked, finding=self._in_real_words(finding, again), seen=seen))

    def _in_real_words(self, finding: Finding, again: Mapping[str, list[str]]) -> Finding:
        """Return the finding with tonight's message, if an older version stored it with its numbers masked."""
        if not finding.signature or not is_masked(finding.signature.text):
            return finding
        for tonight in (self.lanes[cell].failures.get(test) for cell, tests in again.items() for test in tests):
            if tonight and alike(finding.signature, tonight):
                search = finding.search
                if search and search.signature:
                    search = replace(search, signature=tonight)
                heading = title(tonight, finding.tests, finding.cells)
                return replace(finding, signature=tonight, title=heading, search=search)
        return finding

    def is_quiet(self, tracked: Tracked) -> bool:
        """Its cells were not part of tonight, or another finding speaks for its tests."""
        known = {(cell, test) for group in self._known.values() for cell, tests in group.seen.items() for test in tests}
        return all(
            cell not in self.lanes or (cell, test) in known for cell, tests in tracked.seen.items() for test in tests
        )

    def was_seen(self, tracked: Tracked) -> bool:
        again = self._again.values()
        return any(set(tests) & set(seen.get(cell, ())) for seen in again for cell, tests in tracked.seen.items())

    def _infra(self) -> None:
        groups: dict[tuple[str, ...], _Group] = {}
        for lane in self.lanes.values():
            cell = lane.cell
            # A lane that used to run and now cannot has lost its hardware or its index.
            if cell.status == "infra" or not cell.complete or (cell.status == "unavailable" and lane.nights):
                reason = cell.reason if not lane.ran else cell.notes[-1]
                signature = Signature("infra", reason, message=reason)
                groups.setdefault(tuple(words(reason)[:6]), _Group(signature)).seen[cell.id].append("")
        self.reported += [
            replace(self._finding("infra", group), detail=group.signature.text) for group in groups.values()
        ]

    def now_passing(self) -> list[str]:
        """Known entries that cover tests which ran tonight, and passed."""
        lines, cells = [], {cell.id: cell for cell in self.matrix.cells()}
        for known in self.matrix.known:
            lanes = [
                lane
                for id, lane in self.lanes.items()
                if id in cells and cells[id].is_selected(known.cells, lane.cell.installed)
            ]
            passing = []
            for lane in lanes:
                outcomes = {t.outcome for t in lane.cell.tests if known.test and matches_test(known.test, t.id)}
                if outcomes - {"skipped"} == {"pass"} or (not known.test and lane.cell.status == "pass"):
                    passing.append(lane.cell.id)
            if passing and (known.cells or len(passing) == sum(lane.ran for lane in lanes)):
                lines.append(f"[[known]] {known.test or ''} ({known.reason}) now passes in {', '.join(passing)}")
        results = [test for lane in self.lanes.values() for test in lane.cell.tests]
        clean = {t.id for t in results if t.outcome == "pass"} - {t.id for t in results if t.signature}
        return [*lines, *self.tracker.now_passing(clean)]
