"""How the answer of a search reads, for culprits and levels of every kind."""

from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from matrix_bisect.model.results import Check, Culprit, Level, Proof, RunResult, TrialSummary
from matrix_bisect.report.bug_report.sections import cases_block
from matrix_bisect.report.html import chart, page
from matrix_bisect.report.layout import blocks
from matrix_bisect.report.markdown import markdown
from report.test_html import Parsed


def words(html):
    return " ".join(Parsed(html).text.split())


def report(result):
    return words(MarkdownIt("commonmark").enable("table").render(markdown(blocks(result))))


def level(kind, *trials):
    """A level that found its answer. Each trial is a candidate, its position and its judgement."""
    summaries = [
        TrialSummary(candidate=name, position=position, judgement=judgement, outcome="pass", left=(1, 1))
        for name, position, judgement in trials
    ]
    return Level(kind=kind, name="", status="found", size=3, samples=tuple(summaries))


def found(culprit, *levels):
    return RunResult(status="found", culprits=(culprit,), levels=levels)


@pytest.mark.parametrize(
    ("kind", "name", "previous", "value", "headline", "change"),
    [
        ("value", "", "0", "1", "value 1", "0 → 1"),
        ("variable", "FAST", None, "1", "FAST=1", "unset → 1"),
        ("variable", "FAST", "1", None, "FAST (unset)", "1 → unset"),
        ("variable", "FAST", "", "0", "FAST=0", '"" → 0'),
        ("firmware", "board", "7", "8", "board 8", "7 → 8"),
    ],
)
def test_a_culprit_of_any_kind_is_named_with_its_change(kind, name, previous, value, headline, change):
    result = found(Culprit(kind=kind, name=name, previous=previous, value=value), level(kind))
    assert f"Introduced by {headline} " in report(result)
    assert " ".join(f"{kind.capitalize()}: {name} {change}".split()) in report(result)
    shown = words(page(result))
    assert f"Introduced by {headline} " in shown and change in shown and f"{kind.capitalize()}s" in shown


@pytest.mark.parametrize("kind", ["value", "firmware"])
def test_a_level_whose_candidates_are_the_culprits_values_shows_both_sides(kind):
    trials = [("9", 2, "bad"), ("7", 0, "good"), ("8", 1, "bad"), ("8", 1, "good")]
    text = report(found(Culprit(kind=kind, name="", previous="7", value="8"), level(kind, *trials)))
    assert "Before: 7 was good in 1 of 1 run After: 8 was bad in 1 of 2 runs" in text


@pytest.mark.parametrize("kind", ["pin", "variable"])
def test_a_level_of_mixes_says_what_was_seen_of_each(kind):
    trials = [("the bad end", 2, "bad"), ("the good end", 0, "good"), ("the good end", 0, "good"), ("a", 1, "bad")]
    result = found(Culprit(kind=kind, name="a", previous="1", value="2"), level(kind, *trials))
    text = report(replace(result, status="range"))
    assert "Good: the good end was good in 2 of 2 runs" in text
    assert "Bad: a was bad in 1 of 1 run; the bad end was bad in 1 of 1 run" in text


def test_a_commit_that_was_not_run_names_the_one_that_stood_in():
    culprit = Culprit(kind="commit", name="app", previous="docs-only", value="breaks")
    result = found(culprit, level("commit", ("older", 0, "good"), ("breaks", 2, "bad")))
    proof = Proof(proven=True, checks=(Check(kind="before", candidate="older", judgement="good", text=""),))
    assert "Before: docs-only (run as older, which has the same files) was good" in report(replace(result, proof=proof))


def test_any_kind_of_level_is_drawn_in_rounds_once_it_renames_a_position():
    first_round = [("all", 2, "bad"), ("none", 0, "good")]
    assert [row.heading for row in chart.rows(level("variable", *first_round))] == ["", ""]
    rows = chart.rows(level("variable", *first_round, ("FAST", 0, "bad")))
    assert [row.heading for row in rows] == ["Round 1", "", "Round 2"]


def test_the_cases_block_takes_the_tests_of_any_runner_and_leaves_out_whole_files():
    tests = ["tests/test_a.py::TestA::test_b[x::y]", "Suite::Name", "tests/test_broken.py"]
    assert cases_block(tests).text.splitlines() == [
        "Cases:",
        "op_ut,tests.test_a.TestA,test_b[x::y]",
        "op_ut,Suite,Name",
    ]
