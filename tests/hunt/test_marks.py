"""Which marks a search by hand asks for, and what it makes of them."""

import math
import random

import pytest

from matrix_bisect.config.options import Options
from matrix_bisect.config.project import Request
from matrix_bisect.hunt.candidates import Candidates, Changes
from matrix_bisect.hunt.judges.failure import FailureJudge
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.hunt.settings import SearchSettings
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.runtime.marks import Mark, Waiting
from matrix_bisect.runtime.session import Session

PROBE = Probe(Recipe(), (), "/", 60)


@pytest.fixture
def play(tmp_path, monkeypatch):
    """A function that replays a search until it ends. It returns the search, and the labels that each round had."""
    monkeypatch.setenv("BISECT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("BISECT_CACHE", str(tmp_path / "cache"))

    def play(search, judge, *, marks_in_a_round=None, **more):
        options = Options(by_hand=True, **more)
        rounds = []
        with Session(Request("run", str(tmp_path), options)) as session:
            while len(rounds) < 200:
                try:
                    return search(Progress(session, SearchSettings.from_options(options, FailureJudge(), ()))), rounds
                except Waiting as waiting:
                    session.marks.offer(waiting.offers)
                questions = session.marks.open
                rounds.append([question.label for question in questions])
                for question in questions[:marks_in_a_round]:
                    session.marks.add(Mark(question, judge(question.label)), replaces=not options.flaky)
        raise AssertionError("the search does not end")

    return play


def line(size, *, fix=False):
    candidates = Candidates.in_line("value", "", list(map(str, range(size + 1))), lambda _: PROBE, fix=fix)
    return lambda progress: progress.hunt(candidates)


def bad_from(culprit, skipped=()):
    return lambda label: "skip" if int(label) in skipped else "bad" if int(label) >= culprit else "good"


def asked(rounds):
    return [label for labels in rounds for label in labels]


@pytest.mark.parametrize("culprit", range(1, 12))
def test_it_halves_and_asks_for_an_end_only_beside_the_culprit(play, culprit):
    hunt, rounds = play(line(11), bad_from(culprit))
    assert (hunt.answer.status, hunt.answer.nodes) == ("found", (culprit,))
    sides = {str(culprit - 1), str(culprit)}
    ends = {"0", "11"} & set(asked(rounds))
    assert sides <= set(asked(rounds)) and ends <= sides
    assert len(asked(rounds)) <= math.ceil(math.log2(11)) + len(ends)


def test_a_fix_is_found_too(play):
    hunt, rounds = play(line(16, fix=True), lambda label: "good" if int(label) >= 6 else "bad")
    assert (hunt.answer.nodes, hunt.boundary.good, len(asked(rounds))) == ((6,), 6, 4)


@pytest.mark.parametrize(("mark", "status"), [("bad", "good-end-fails"), ("good", "not-reproduced")])
def test_an_end_that_is_not_as_claimed_blames_nothing(play, mark, status):
    hunt, _ = play(line(8), lambda _: mark)
    assert hunt.answer.status == status


def test_skips_are_worked_around_or_else_leave_a_range(play):
    hunt, _ = play(line(16), bad_from(3, skipped={7, 8, 9}))
    assert (hunt.answer.status, hunt.answer.nodes) == ("found", (3,))
    hunt, _ = play(line(16), bad_from(8, skipped={7, 8, 9}))
    assert (hunt.answer.status, hunt.answer.nodes) == ("range", (7, 8, 9, 10))


def test_several_open_probes_take_fewer_rounds(play):
    hunt, rounds = play(line(64), bad_from(23), jobs=3)
    assert hunt.answer.nodes == (23,)
    assert [len(set(labels)) for labels in rounds] == [3, 3, 3]


def test_an_open_probe_stays_open_for_as_long_as_it_matters(play):
    hunt, rounds = play(line(64), bad_from(60), jobs=3, marks_in_a_round=1)
    assert hunt.answer.nodes == (60,)
    marked = int(rounds[0][0])
    assert {label for label in rounds[0] if int(label) > marked} <= set(rounds[1])
    assert all(int(label) > marked for label in rounds[1]) and len(rounds[1]) == 3


def test_a_flaky_failure_is_not_judged_by_one_good_mark(play):
    def flaky():
        luck = random.Random(1)
        return lambda label: "bad" if int(label) >= 3 and luck.random() < 0.6 else "good"

    hunt, rounds = play(line(8), flaky(), flaky=True)
    assert hunt.answer.nodes == (3,) and hunt.answer.confidence >= 0.99
    assert asked(rounds).count("2") > 3


def test_a_scan_asks_for_every_candidate(play):
    _, rounds = play(line(5), bad_from(2), scan=True, jobs=4)
    assert sorted(asked(rounds)) == list("012345")


def test_changes_that_fail_only_together_are_found_and_no_mix_is_asked_for_twice(play):
    def label(mix):
        return "+" + "".join(sorted(mix))

    changes = Changes("pin", list("abcdefgh"), lambda _: PROBE, label=label)
    search, rounds = play(
        lambda progress: progress.hunt_mixes(changes, ""), lambda label: "bad" if {"b", "f"} <= set(label) else "good"
    )
    assert (search.status, search.failing) == ("found", {"b", "f"})
    assert len(asked(rounds)) == len(set(asked(rounds)))
