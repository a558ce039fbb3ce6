"""The HTML views, read as text. test_browser.py has what only a browser can show."""

from __future__ import annotations

import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from kit import write
from matrix_bisect.model.results import (
    CellResult,
    Level,
    MatrixResult,
    NextProbe,
    ProbeCount,
    RunResult,
    SweepResult,
    TableResult,
    TriageResult,
    TrialSummary,
)
from matrix_bisect.model.signature import Signature
from matrix_bisect.report.html import (
    chart,
    entries,
    figures,
    grid,
    logs,
    lookup,
    marks,
    outline,
    page,
    strip,
    words,
    write_site,
)
from report import sample_results as samples


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.tags and self.tags[-1][0] not in ("style", "script"):
            self.text += data

    def values(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]


def site(out, result, nights=None):
    write_site(out, result, nights or {})
    return Parsed((out / "index.html").read_text())


def failing(*paths):
    cells = (CellResult(id=f"n={at}", status="fail", log=str(path)) for at, path in enumerate(paths))
    return MatrixResult(cells=tuple(cells))


def in_order(text, *parts):
    places = [text.index(part) for part in parts]
    return places == sorted(places)


@pytest.mark.parametrize("build", samples.EVERY_KIND)
def test_every_link_leads_somewhere(build, tmp_path):
    result, out = build(tmp_path), tmp_path / "out"
    for parsed in (Parsed(page(result)), site(out, result)):
        ids = parsed.values("id")
        assert len(ids) == len(set(ids))
        assert not parsed.values("src")
        for href in parsed.values("href"):
            file, _, anchor = href.partition("#")
            if not href.startswith(("https://", "data:")):
                assert anchor in (Parsed((out / file).read_text()).values("id") if file else ids)


@pytest.mark.parametrize(
    "result",
    [RunResult(status="not-reproduced"), MatrixResult(), TriageResult(), SweepResult(), TableResult(kind="gc")],
)
def test_an_empty_result_still_says_why_it_is_empty(result):
    text = Parsed(page(replace(result, error="the disk is full", interrupted=True, notes=("a note",)))).text
    assert in_order(text, "the disk is full", "Interrupted", "a note")
    assert "None" not in text


@pytest.mark.parametrize("build", samples.EVERY_KIND)
def test_values_stay_text(build, tmp_path):
    html = page(samples.poisoned(build(tmp_path), tmp_path))
    parsed = Parsed(html)
    tags = [tag for tag, _ in parsed.tags]
    assert (tags.count("script"), tags.count("img"), parsed.values("onerror")) == (1, 0, [])
    assert samples.MARKUP in parsed.text
    assert not re.search("[\x00\x1b\u202e]", html)
    assert all(href.startswith(("#", "data:,")) for href in parsed.values("href"))


def test_a_name_that_is_not_unicode_can_be_written():
    assert "t\ufffd" in page(TableResult(kind="show", title="t\udcff")).encode().decode()


@pytest.mark.parametrize("url", ["javascript:f()", " https://a.example", "//a.example", "file:///x", "ftp://a"])
def test_only_web_addresses_become_links(url):
    cell = CellResult(id="", status="fail", job_urls=(url, "https://ci.example/1?a=b&c"))
    hrefs = Parsed(page(MatrixResult(cells=(cell,)))).values("href")
    assert hrefs == ["data:,", "https://ci.example/1?a=b&c"]


def test_a_sweep_tells_its_story_in_order(tmp_path):
    text = Parsed(page(samples.sweep_result(tmp_path))).text
    assert in_order(text, "is gone", "last good", "first bad", "Similar, not the same", "hangs with", "Same as")
    assert in_order(text, "Same as", "grid", "if and only if")


def test_hardware_comes_before_culprits_and_alarms_before_the_rest(tmp_path):
    text = Parsed(page(samples.troubled_sweep(tmp_path))).text
    assert in_order(text, "driver 575 to 580", "1 of 3 changed pins", "unfinished", "47 candidates left, from")
    assert in_order(text, "nearest passing", "300 tests now skip", "The index did not answer")


def test_a_draft_is_linked_only_inside_the_site_and_no_other_file_is_read(tmp_path):
    sweep = samples.sweep_result(tmp_path)
    drafts = {"out/a #1/mb-1.md": "inside", "mb-1.md": "outside", "notes.md": "no draft at all"}
    write(tmp_path, drafts)
    findings = tuple(replace(sweep.findings[-1], fingerprint="mb-1", draft=str(tmp_path / name)) for name in drafts)
    parsed = site(tmp_path / "out", replace(sweep, findings=findings))
    assert [href for href in parsed.values("href") if href.endswith(".md")] == ["a%20%231/mb-1.md"]
    assert in_order(parsed.text, "inside", "outside", "notes.md")
    assert "no draft at all" not in parsed.text


def test_a_missing_log_is_not_linked(tmp_path):
    result = failing(tmp_path / "gone.log", tmp_path)
    assert Parsed(page(result)).values("href") == site(tmp_path / "out", result).values("href") == ["data:,"]


def test_a_page_embeds_the_evidence_on_both_sides_and_no_other_probe(tmp_path):
    embedded = re.findall(r"the log of version (\S+)", page(samples.run_result(tmp_path)))
    assert embedded == ["4.7.2", "4.8.0"]


def test_embedded_logs_are_bounded(tmp_path):
    text = "beginning\n" + ("x" * 99 + "\n") * 400 + "the error\n"
    html = page(failing(*(samples.log(tmp_path, str(number), text) for number in range(150))))
    assert "beginning" not in html
    assert "the error" in html
    assert "Left out to keep this page small" in html
    assert len(html) < logs.EMBEDDED_IN_ALL + 200_000


def test_a_copied_log_is_its_end_without_credentials(tmp_path):
    source = tmp_path / "a <b>.html"
    source.write_text("beginning\n" + "line\n" * 500_000 + "\x1b[31mGET https://me:hunter22@index.example/\n")
    site(tmp_path / "out", failing(source))
    (copy,) = (tmp_path / "out" / "logs").iterdir()
    assert re.fullmatch(r"log-\w+\.html", copy.name)
    text = Parsed(re.search("(?s)<pre>.*</pre>", copy.read_text())[0]).text
    assert len(text) < logs.COPIED_EACH + 100
    assert text.startswith("[the last 2.0 MiB of 2.4 MiB]\nline\n")
    assert text.endswith("line\nGET https://****@index.example/\n")


def test_a_new_site_removes_only_its_own_old_logs(tmp_path):
    out = tmp_path / "out"
    site(out, failing(samples.log(tmp_path, "monday")))
    (out / "logs" / "log-mine.txt").write_text("mine")
    (out / "logs" / "log-0123456789abcdef.txt").write_text("as an older release wrote it")
    site(out, failing(samples.log(tmp_path, "tuesday")))
    copy, mine = sorted((out / "logs").iterdir())
    assert "the log of tuesday" in copy.read_text() and mine.read_text() == "mine"


def test_a_copied_log_stays_text(tmp_path):
    site(tmp_path / "out", samples.poisoned(failing(samples.log(tmp_path, "any")), tmp_path))
    (copy,) = (tmp_path / "out" / "logs").iterdir()
    parsed = Parsed(copy.read_text())
    assert not {"script", "img"} & {tag for tag, _ in parsed.tags}
    assert samples.MARKUP in parsed.text


def test_500_cells_of_5000_tests_make_a_small_page(tmp_path):
    sweep = samples.large_sweep(tmp_path)
    write_site(tmp_path / "out", sweep, samples.history(sweep.cells))
    html = (tmp_path / "out" / "index.html").read_text()
    assert len(html) < 3 << 20
    assert html.count('<a class="open"') == 500
    assert "more not listed here" in html


@pytest.mark.parametrize("sizes", [(1,), (4,), (30,), (2, 3), (2, 20), (4, 2, 3), (3, 2, 2, 2, 5)])
def test_the_grid_places_each_cell_once_under_its_own_headings(sizes):
    axes = {f"a{number}": [str(9 - value) for value in range(size)] for number, size in enumerate(sizes)}
    cells = samples.cells(axes, lambda *_: {"status": "pass"})
    cells = cells[:1] + cells[2:]  # one is excluded
    table = grid.pivot(cells)
    across = [[head.value for head in heads for _ in range(head.span)] for heads in table.heads]
    down, placed = [], []
    for row in table.rows:
        down = down[: len(table.row_axes) - len(row.heads)] + [head.value for head in row.heads]
        for at, cell in enumerate(row.cells):
            if cell:
                assert list(cell.values.values()) == down + [values[at] for values in across]
                placed.append(cell.id)
    assert sorted(placed) == sorted(cell.id for cell in cells)
    assert page(MatrixResult(cells=cells)).count('<a class="open"') == len(cells)


def test_a_matrix_without_axes_has_a_list_and_no_grid():
    parsed = Parsed(page(MatrixResult(cells=(CellResult(id="", status="pass"),))))
    assert "grid" not in parsed.values("id")
    assert "the only cell" in parsed.text


def test_each_status_of_a_cell_has_its_own_glyph():
    assert len({words.LOOKS[status].glyph for status in samples.STATUSES}) == len(samples.STATUSES)


def test_a_strip_ends_with_tonight():
    (nights,) = samples.history([CellResult(id="c", status="hang")], 8).values()
    drawn = strip.draw(nights, 10)
    assert [(part.start // strip.PITCH, part.end // strip.PITCH) for part in drawn.stretches] == [(5, 10), (2, 5)]
    assert drawn.stretches[0].when == "5 nights, 2026-07-10 to 2026-07-14"
    assert drawn.label == "Last 8 nights: 5 hang, 3 pass"


def test_a_stretch_that_began_before_the_strip_claims_no_first_night():
    (nights,) = samples.history([CellResult(id="c", status="hang")], 8).values()
    assert strip.draw(nights, 4).stretches[0].when == "more than 4 nights, up to 2026-07-14"
    assert strip.draw(nights, 5).stretches[0].when == "5 nights, 2026-07-10 to 2026-07-14"


@pytest.mark.parametrize(("earlier", "later"), [("good", "bad"), ("bad", "good")])
def test_the_evidence_on_each_side_of_a_break_or_a_fix_agrees_with_that_side(earlier, later):
    runs = [(0, earlier), (4, later), (2, earlier), (3, later), (3, later), (2, later), (3, earlier)]
    found = tuple(
        TrialSummary(candidate=f"v{at}", position=at, judgement=judgement, outcome="", left=(3, 3))
        for at, judgement in runs
    )
    rows = chart.rows(Level(kind="version", name="", status="found", size=5, samples=found))
    assert [row.number for row in rows if row.evidence] == [3, 5]
    assert [row.number for row in rows if row.is_lucky] == [7 if later == "bad" else 6]


def test_each_step_of_a_metric_is_drawn_and_has_a_log_on_both_sides(tmp_path):
    run = samples.measured_run(tmp_path)
    assert chart.rows(run.levels[0])[-1].culprits == [55, 95]
    assert sorted(re.findall(r"the log of (v\d)", page(run))) == ["v4", "v5", "v8", "v9"]


def test_a_frame_is_found_in_a_log_by_its_whole_file_name_and_function():
    lines = (samples.dump("my_gemm.py", "launch") + samples.dump("gemm.py", "launch_all")).splitlines()
    crash = Signature("crash", "SIGSEGV", place="gemm.py:launch")
    assert marks.failing_line(lines, crash) is None
    assert marks.failing_line(lines, replace(crash, place="my_gemm.py:launch")) == 1
    assert lines[marks.failing_line(lines, replace(crash, place=""))].endswith("launch_all")


def test_the_lookup_keeps_the_tests_of_findings_when_it_is_full(tmp_path, monkeypatch):
    sweep = samples.morning_sweep(tmp_path)
    monkeypatch.setattr(lookup, "_MOST_CHARACTERS", 100)
    text = Parsed(page(replace(sweep, findings=sweep.findings[:1]))).text
    assert re.search(
        r"Only the JSON report has the last 30\d tests\.\s+Clear the filter\s+test_ops.py::test_gemm", text
    )


def test_a_long_search_zooms_in_and_stays_inside_its_picture(tmp_path):
    rows = chart.rows(samples.long_run(tmp_path).levels[0])
    assert [row.number for row in rows] == list(range(1, 501))
    for row in rows:
        assert 0 <= row.x <= 100
        assert row.band.start <= row.culprits[0] <= row.band.start + row.band.width <= 100.01
    assert rows[-1].band.width > 1


def test_each_round_of_a_pin_search_has_its_own_scale():
    probes = [("all", 4, (1, 4)), ("none", 0, (1, 4)), ("a-c", 3, (4, 4)), ("d", 0, (1, 3)), ("a,d", 1, (1, 1))]
    found = tuple(
        TrialSummary(candidate=name, position=at, judgement="good", outcome="pass", left=left)
        for name, at, left in probes
    )
    rows = chart.rows(Level(kind="pin", name="", status="found", size=5, samples=found))
    assert [row.heading for row in rows] == ["Round 1", "", "", "Round 2", ""]
    assert [row.culprits for row in rows] == [[90], [90], [90], [37.5], [37.5]]


def test_a_level_without_probes_or_a_range_draws_no_band():
    sample = TrialSummary(candidate="a", position=0, judgement="bad", outcome="fail")
    level = Level(kind="side", name="", status="good-end-fails")
    assert chart.rows(level) == []
    assert [row.band for row in chart.rows(replace(level, samples=(sample,)))] == [None]


def test_confidence_is_never_rounded_up_to_certainty():
    assert [words.percent(share) for share in (0.25, 0.996, 0.99999, 1)] == ["25%", "99.6%", ">99.9%", "100%"]


def test_what_is_left_among_merged_branches_is_their_count_and_not_the_width_of_the_band(tmp_path):
    run = samples.run_result(tmp_path)
    commits = run.levels[1]
    assert "Merged branches" not in page(run)
    merged = replace(commits, samples=(replace(commits.samples[0], suspects=7), *commits.samples[1:]))
    assert [row.left for row in chart.rows(merged)[:2]] == [7, 93]
    assert "Merged branches" in page(replace(run, levels=(merged,)))


def test_the_last_row_of_a_range_counts_what_the_answer_lists(tmp_path):
    releases = samples.run_result(tmp_path).levels[0]
    assert chart.rows(replace(releases, status="range", candidates=("4.7.2", "4.8.0")))[-1].left == 2


def test_only_an_open_finding_is_said_to_be_so_since_its_first_night(tmp_path):
    sweep = samples.sweep_result(tmp_path)
    known, ongoing, _ = sweep.findings
    fixed = replace(ongoing, state="fixed", since="2026-07-01T02:00:00Z")
    text = page(replace(sweep, findings=(replace(known, since=sweep.started), ongoing, fixed)))
    assert "began 2026-07-01" in text
    assert set(re.findall(r"since (\d[\d-]+)", text)) == {"2026-07-10"}


def test_the_culprit_leads_the_list_of_changes(tmp_path):
    new = samples.sweep_result(tmp_path).findings[-1]
    (entry,) = outline.findings([replace(new, changes=dict(reversed(new.changes.items())))])
    assert entry.changes == [samples.DSL, "numpy", "cuda-python"]


def test_a_cell_that_hangs_leads_to_its_hang(tmp_path):
    sweep = samples.morning_sweep(tmp_path)
    hanging = replace(sweep.cells[-1], status="hang")
    entry = entries.cell_entries([hanging], outline.findings(sweep.findings[:2]))[hanging.id]
    assert entry.cause.finding.signature.kind == "hang"


def test_a_search_that_waits_says_what_to_judge_and_offers_no_report():
    probe = NextProbe(label="1.2", value="1.2", command="bisect shell 7 1.2", shell="", point="1.2", kind="version")
    text = " ".join(Parsed(page(RunResult(status="waiting", by_hand=True, next=(probe,)))).text.split())
    assert "bisect shell 7 1.2" in text and "bisect mark good 1.2" in text and "after 0 marks by hand" in text
    assert "Bug report" not in text


def test_runs_from_earlier_in_the_sweep_do_not_hide_the_probes_that_no_chart_has(tmp_path):
    run = samples.run_result(tmp_path)
    releases = run.levels[0]
    verified = tuple(replace(trial, reused=True) for trial in releases.samples[:2])
    releases = replace(releases, samples=verified + releases.samples[2:])
    counts = figures.figures(replace(run, levels=(releases,), probes=ProbeCount(run=3)))
    assert (counts.probes, counts.reused, counts.levels[0].probes, counts.uncharted) == (5, 2, 4, 1)


def test_a_matrix_file_is_named_by_the_end_of_its_path():
    assert words.file_label("/builds/7/shop/matrices/gpu.toml") == "shop/matrices/gpu.toml"
    assert words.file_label("gpu.toml") == "gpu.toml"
