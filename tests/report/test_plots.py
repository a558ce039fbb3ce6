"""Measurements along the history, in text and on the page."""

from matrix_bisect.model.numbers import Series, Shift
from matrix_bisect.model.results import Level, TrialSummary
from matrix_bisect.report.plot import plots
from matrix_bisect.report.text_plot import draw


def level_of(readings, *shifts):
    samples = tuple(
        TrialSummary(candidate=f"v{at}", position=at, judgement="good", outcome="pass", readings={"error": reading})
        for at, reading in readings.items()
    )
    series = (Series(metric="error", shifts=shifts),)
    return Level(kind="version", name="lib", status="found", samples=samples, series=series)


def shift(kind, start, end, before, after):
    return Shift(kind=kind, previous=f"v{start}", value=f"v{end}", positions=(start, end), before=before, after=after)


def test_a_step_is_marked_below_the_first_run_at_its_new_level():
    readings = {0: 1e-7, 4: 1e-7, 5: 1e-2, 8: 1e-1, 11: "nan"}
    (plot,) = plots(level_of(readings, shift("step", 4, 5, 1e-7, 1e-2), shift("creep", 5, 8, 1e-2, 1e-1)))
    title, words, top, second, *_, bottom, axis, ends, step, creep = draw(plot).splitlines()
    assert title == "error (log scale)"
    assert [line.split()[0] for line in (words, top, bottom)] == ["nan", "0.1", "1e-07"]
    assert bottom.rindex("o") < axis.index("^") == second.index("o") < axis.rindex("~") == top.index("o")
    assert words.index("x") == len(axis) - 1 and ends.split() == ["v0", "v11"]
    assert step.strip() == "^ v5: 1e-07 → 0.01 (100,000x)" and "creep from v5 to v8" in creep


def test_equal_numbers_take_one_row_and_one_candidate_gives_no_plot():
    (plot,) = plots(level_of({0: 3.0, 9: 3.0}))
    assert [line.count("o") for line in draw(plot).splitlines() if "|" in line] == [2]
    assert plots(level_of({0: 3.0})) == []
