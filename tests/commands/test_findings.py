"""How a sweep turns the cells of its nights into findings. The results are built here, so nothing runs."""

from dataclasses import replace

import pytest

from kit import write
from matrix_bisect.commands.sweep import causes
from matrix_bisect.commands.sweep.findings import UNCOMMITTED_CHANGES
from matrix_bisect.commands.sweep.now_passing import now_passing
from matrix_bisect.commands.sweep.tickets import read_ticket, write_ticket
from matrix_bisect.commands.sweep.tracker import Tracker
from matrix_bisect.model.results import CellResult, Culprit
from matrix_bisect.store.history import History
from matrix_bisect.support.errors import UsageError
from nights import COLOUR, SHAPE, A, B, C, Nights, cell, issue


@pytest.fixture
def night(tmp_path):
    with History(tmp_path / "home") as history:
        yield Nights(tmp_path, history)


def test_a_finding_is_new_then_ongoing_then_fixed(night):
    assert night(cell({A: "pass"})) == []
    assert night(cell({A: SHAPE}, lib="2")) == [("new", A)]
    (new,) = night.findings
    assert (new.changes, new.last_good.run) == ({"lib": ("1", "2")}, "run1")
    assert night(cell({A: SHAPE}, lib="2")) == [("ongoing", A)]
    assert (night.findings[0].fingerprint, night.findings[0].since) == (new.fingerprint, new.since)
    assert night(cell({A: "pass"}, lib="3")) == [("fixed", A)]
    assert night.findings[0].changes == {"lib": ("2", "3")}
    assert night(cell({A: "pass"}, lib="3")) == []


def test_failures_are_grouped_by_cause_across_tests_and_cells(night):
    cells = [cell({A: SHAPE, B: SHAPE, C: COLOUR}, arch) for arch in ("old", "mid")]
    assert night(*cells) == [("new-lane", A, B), ("new-lane", C)]
    assert night.findings[0].cells == ("arch=old", "arch=mid")
    assert night.open[0].case.order == (A, B)


def test_a_night_on_which_nothing_ran_fixes_nothing(night):
    night(cell({A: SHAPE}))
    down = CellResult(id="arch=old", status="infra", reason="the index answers 503")
    assert night(down) == [("ongoing", A), ("infra",)]
    assert not night.comparison.was_seen(night.open[0])
    assert night(cell({A: "skipped", B: "pass"})) == [("ongoing", A)]


def test_a_test_that_passed_while_a_finding_was_open_is_a_new_finding(night):
    night(cell({A: SHAPE, B: "pass"}))
    assert night(cell({A: SHAPE, B: SHAPE, C: SHAPE})) == [("new", B), ("ongoing", A, C)]
    assert len({finding.fingerprint for finding in night.findings}) == 2


def test_a_new_lane_is_compared_with_the_nearest_cell_that_passes(night):
    assert night(cell({A: "pass"}, "old"), cell({A: "pass"}, "mid"), cell({A: SHAPE}, "new")) == [("new-lane", A)]
    assert night.open[0].case.good_cell == "arch=mid"


def test_a_new_test_that_fails_is_held_against_the_night_before_it_came(night):
    night(cell({A: "pass"}))
    assert night(cell({A: "pass", B: SHAPE}, dirty=True)) == [("new", B)]
    assert night.open[0].case.new_test
    assert night.findings[0].notes == (UNCOMMITTED_CHANGES,)


@pytest.mark.parametrize("tonight", [{A: "pass", B: "skipped"}, {A: "pass"}])
def test_a_test_that_stops_running_is_lost_for_as_long_as_it_stays_away(night, tonight):
    night(cell({A: "pass", B: "pass"}))
    assert night(cell(tonight)) == [("lost", B)]
    for _ in range(4):
        assert night(cell(tonight)) == [("ongoing", B)]
    assert night.comparison.was_seen(night.open[0])


def test_a_test_that_was_deleted_or_renamed_is_neither_lost_nor_fixed(night):
    night(cell({f"{A}[1.0]": "pass", B: "pass", C: SHAPE}))
    write(night.folder, {"test_it.py": "def test_a(): ..."})
    assert night(cell({f"{A}[1.1]": "pass"})) == []


def test_a_test_is_not_lost_where_a_shard_is_missing(night):
    night(cell({A: "pass", B: "pass"}))
    gap = "shard 2/2 is missing"
    assert night(cell({A: "pass"}, status="infra", reason=gap, complete=False, notes=(gap,))) == [("infra",)]


def test_a_tracker_match_needs_the_test_and_the_failure(night):
    issues = [
        issue(1, "Shapes", f"Cases:\nop_ut,ci.test_it,test_a\n\nValueError: {SHAPE}"),
        issue(2, "test_c fails", f"{C} - OSError: out of memory"),
        issue(3, "The mid lane is slow", "since Monday"),
        issue(4, "Colours", f"{C} - ValueError: {COLOUR}", is_open=False),
    ]
    assert night(cell({A: SHAPE, C: COLOUR}, "mid"), issues=issues) == [("new-lane", C), ("known", A)]
    matches = [[(match.source, match.same) for match in finding.tracker] for finding in night.findings]
    assert matches == [[("#4", False), ("#2", False), ("#3", False)], [("#1", True)]]


def test_one_issue_may_carry_the_fingerprints_of_two_findings(night):
    failing = cell({A: SHAPE, C: COLOUR})
    night(failing)
    both = issue(1, "Two troubles", " and ".join(finding.fingerprint for finding in night.findings))
    night.open = []
    assert night(failing, issues=[both]) == [("known", A, C)]


def test_entries_and_issues_whose_tests_pass_are_pointed_out(night):
    tracker = Tracker([issue(4, "Trouble", f"`{A}`"), issue(5, "More", f"`{C}`")], [A, B, C])
    cells = [cell({A: "pass", B: "pass", C: "pass"}), cell({A: "pass", B: "pass", C: SHAPE}, "mid")]
    assert now_passing(night.matrix, cells, tracker) == [
        "[[known]] test_b (reported upstream) now passes in arch=old, arch=mid",
        "#4 (Trouble): every test that it names passed",
    ]
    assert now_passing(night.matrix, [cells[0], cell({A: SHAPE, B: SHAPE, C: SHAPE}, "mid")], tracker) == []


@pytest.mark.parametrize(("kind", "findings_left"), [("version", 1), ("commit", 1), ("pin", 2), ("axis", 2)])
def test_findings_are_joined_only_by_a_precise_culprit(night, kind, findings_left):
    night(cell({A: SHAPE, C: "pass"}))
    night(cell({A: SHAPE, C: SHAPE}))
    culprits = (Culprit(kind=kind, name="lib", value="2", previous="1"),)
    searched = [replace(tracked, finding=replace(tracked.finding, culprits=culprits)) for tracked in night.open]
    joined = causes.join(searched)
    assert len(joined) == findings_left
    assert joined[-1].finding.state == "ongoing"
    assert sorted(test for tracked in joined for test in tracked.finding.tests) == [A, C]


def test_the_functions_that_a_culprit_does_not_explain_get_a_finding_of_their_own(night):
    night(cell({A: SHAPE, f"{B}[1]": SHAPE, f"{B}[2]": SHAPE}))
    explained, rest = causes.split(night.open[0], [f"{B}[1]"])
    assert (explained.finding.tests, rest.finding.tests) == ((A,), (f"{B}[1]", f"{B}[2]"))
    assert rest.case.tests == (f"{B}[1]",)
    assert explained.finding.fingerprint != rest.finding.fingerprint == rest.case.fingerprint


def test_a_ticket_carries_a_whole_case(night):
    night(cell({A: "pass"}))
    night(cell({A: SHAPE}, lib="2"))
    case = night.open[0].case
    assert read_ticket(write_ticket(case)) == case
    with pytest.raises(UsageError, match="takes a ticket"):
        read_ticket(write_ticket(case)[:40])
