"""What a user does with the page on the morning after a sweep, in real Chromium. Run with `pytest -m browser`."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import pytest

from matrix_bisect.model.results import ProbeCount
from matrix_bisect.report.outputs import FORMATS
from report import sample_results as samples

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.browser

CELLS = "#cells .entry:visible"
over_both = pytest.mark.parametrize("over", ["file", "http"])

MATRIX = 'root = ".."\naxes.lib = { package = "lib", values = ["latest"] }'
TESTS = """
    import pytest, lib
    def test_launch(): lib.launch()
    @pytest.mark.skipif(not hasattr(lib, "fast"), reason="no fast path")
    def test_fast(): pass
"""


@pytest.fixture
def morning(tmp_path):
    return samples.morning_sweep(tmp_path)


def pasted(tab):
    """Return what is in the clipboard, by pasting it as a user would."""
    tab.evaluate("document.body.append(Object.assign(document.createElement('textarea'), {id: 'pasted'}))")
    tab.press("#pasted", "Control+v")
    text = tab.input_value("#pasted")
    tab.evaluate("document.querySelector('#pasted').remove()")
    return text


def is_uncovered(element):
    """Return whether the middle of an element can be seen: on the screen, and under no bar or edge of a box."""
    return element.evaluate("""element => {
        const {x, y, width, height} = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }""")


def expect_to_see(element):
    expect(element).to_be_in_viewport()
    assert is_uncovered(element)


def middle(element, axis):
    box = element.bounding_box()
    return box[axis] + box["width" if axis == "x" else "height"] / 2


def tabs_to(tab, selector):
    """Press Tab until an element has the focus, and return how often that was."""
    for presses in range(1, 100):
        tab.keyboard.press("Tab")
        if tab.evaluate("selector => document.activeElement.matches(selector)", selector):
            return presses
    raise AssertionError(f"Tab never reaches {selector}")


def test_a_real_night_with_a_crash_and_a_lost_test(bisect, repo, index, open_page, tmp_path):
    repo.commit({"matrices/default.toml": MATRIX, "test_it.py": TESTS})
    sweep = ("sweep", "--deterministic", "--repeats", "1", "--out", tmp_path / "out")
    index.add("lib", "1.0", "fast = 1\ndef launch(): pass")
    assert bisect(*sweep).status == 0
    index.add("lib", "1.1", "import ctypes\ndef launch(): ctypes.string_at(0)")
    night = bisect(*sweep).json
    crash, _ = night["findings"]

    tab = open_page("out/index.html", over="http")
    expect(tab.locator("#grid thead")).to_contain_text("latest (1.1)")
    tab.fill("#filter", "test_fast")
    expect(tab.locator("#shown")).to_have_text("1 of 2 findings, 1 of 1 cell")
    tab.locator("#grid").get_by_text(f"red since {night['started'][:10]}").click()
    finding = tab.locator(".finding:target")
    finding.get_by_text("Copy report").click()
    expect(finding.get_by_text("Copied")).to_be_visible()
    assert pasted(tab) == Path(crash["draft"]).read_text()
    finding.get_by_text("Stack", exact=True).click()
    expect(finding.locator("mark")).to_contain_text("in launch")
    finding.get_by_label("log of lib=latest").click()
    expect_to_see(tab.locator("mark", has_text="in launch"))
    tab.go_back()
    reproducer = tab.locator(".finding:target .draft p code").inner_text()
    assert (tmp_path / "out" / reproducer / "run.sh").is_file()


def test_a_stack_opens_at_its_frame_and_has_only_whole_lines(visit, morning):
    finding = visit(morning).locator(".finding", has_text="SIGSEGV in gemm.py")
    finding.get_by_text("Stack", exact=True).click()
    finding.locator("pre.traceback").scroll_into_view_if_needed()
    expect_to_see(finding.locator("mark", has_text="line 6 in launch"))
    shown = finding.locator("pre.traceback").text_content().splitlines()
    assert set(shown) <= set(morning.findings[0].detail.splitlines())
    assert not any("pluggy" in line for line in shown)


def test_a_long_traceback_opens_at_its_error(visit, morning):
    calls = "".join(f'  File "net.py", line {number}, in layer\n    call()\n' for number in range(500))
    failing = replace(morning.findings[0], signature=samples.FAILURE, detail=calls + samples.FAILURE.text)
    finding = visit(replace(morning, findings=(failing,))).locator(".finding")
    finding.get_by_text("Traceback", exact=True).click()
    finding.locator("pre.traceback").scroll_into_view_if_needed()
    expect_to_see(finding.locator("mark", has_text="make_fragment"))


@pytest.mark.parametrize(
    ("site", "over", "scripts"),
    [(True, "http", True), (True, "file", False), (False, "file", True), (False, "http", False)],
)
def test_each_link_to_a_long_log_lands_on_its_own_frame(visit, morning, site, over, scripts):
    tab = visit(morning, site=site, over=over, java_script_enabled=scripts)
    for title, frame in (("SIGSEGV in gemm.py", "line 6 in launch"), ("TIMEOUT", "line 6 in wait")):
        tab.locator(".finding", has_text=title).get_by_label("log of lib=latest,python=3.12").click()
        expect_to_see(tab.locator("mark:has(:target)", has_text=frame))
        tab.go_back()


def test_a_lost_test_finds_its_cells_which_name_it(visit, morning):
    tab = visit(morning)
    for test, cells in (("test_fast[0]", 2), ("test_fast[299]", 2), ("test_gone", 1), ("test_two_gpus", 4)):
        tab.fill("#filter", test)
        expect(tab.locator(CELLS)).to_have_count(cells)
        expect(tab.locator(".finding:visible")).to_have_count(0 if test == "test_two_gpus" else 1)
    tab.fill("#filter", "")
    for tile, line in ((0, r"skipped \S+test_two_gpus needs two GPUs"), (2, r"lost \S+test_fast\[0\] no fast path")):
        tab.locator(".tile .open").nth(tile).click()
        expect(tab.locator(".entry:target li", has_text=re.compile(line))).to_be_visible()


def test_red_since_is_a_date_that_a_finger_can_follow(visit, morning):
    tab = visit(morning, site=True, over="http", width=400, has_touch=True)
    expect(tab.locator("#grid .since, #cells .since")).to_have_text(["red since 2026-03-02"] * 2)
    tab.locator("#grid .since").tap()
    expect_to_see(tab.locator(".finding:target[open] h3", has_text="test_swiglu"))
    tab.locator(".tile.good").get_by_text("lost").tap()
    expect_to_see(tab.locator(".finding:target h3", has_text="301 tests"))
    tab.locator(".tile.bad .open").tap()
    expect(tab.locator(".entry:target li", has_text="crash 2026-07-14")).to_be_visible()


def test_the_grid_says_what_latest_was_and_shows_whole_numbers(visit, morning):
    tab = visit(morning, width=400)
    expect(tab.locator("#grid tbody th")).to_have_text(["1.0", "latest (1.3, 1.4)"])
    expect(tab.locator(".tile.bad")).to_contain_text("lib 1.4")
    for number in tab.locator(".tile.bad .metric b").all():
        number.scroll_into_view_if_needed()
        assert number.evaluate(
            "b => b.getBoundingClientRect().right <= b.closest('.tile').getBoundingClientRect().right"
        )
    expect(tab.locator(".tile.bad .metric b")).to_have_text(["26 ms", "51,200"])
    expect(tab.locator(".tile.bad")).to_contain_text("and 1 more")


@over_both
def test_a_draft_is_read_and_copied_in_the_page(visit, morning, over):
    tab = visit(morning, site=True, over=over)
    assert tab.evaluate("isSecureContext") == (over == "file")
    tab.get_by_text("Bug report, ready to file").click()
    expect(tab.locator(".draft pre", has_text="lib 1.3 → 1.4 <b>")).to_be_visible()
    for button, text in (("Copy report", samples.DRAFT), ("Copy title", "gemm crashes ≥ 1.4")):
        tab.get_by_text(button).press("Enter")
        expect(tab.locator(":focus")).to_have_text("Copied")
        assert pasted(tab) == text


def test_a_search_and_a_triage_have_their_bug_reports_too(visit, tmp_path):
    for result in (samples.run_result(tmp_path), samples.triage_result(tmp_path)):
        tab = visit(result, over="http")
        tab.get_by_text("Copy report").click()
        expect(tab.get_by_text("Copied")).to_be_visible()
        assert pasted(tab) == FORMATS["markdown"](result)


@over_both
def test_the_filter_survives_a_reload_and_a_visit_to_a_log(visit, morning, over):
    tab = visit(morning, site=True, over=over)
    tab.locator(".tile .open").first.click()  # the address now names a cell that the filter will hide
    tab.fill("#filter", "test_fast[7]")
    tab.click("button[data-filter=crash]")
    tab.reload()
    expect(tab.locator("#shown")).to_have_text("1 of 4 findings, 1 of 4 cells")
    tab.locator(f"{CELLS} > a.log").click()
    tab.go_back()
    expect(tab.locator("#filter")).to_have_value("test_fast[7]")
    expect(tab.locator(CELLS)).to_have_count(1)
    tab.keyboard.press("Escape")
    tab.reload()
    expect(tab.locator(CELLS)).to_have_count(4)


def test_every_copy_button_is_a_few_keys_away(visit, tmp_path):
    tab = visit(samples.troubled_sweep(tmp_path), site=True)
    assert tabs_to(tab, ".copy") <= 6
    tab.keyboard.press("j")
    expect(tab.locator(":focus")).to_contain_text("new-lane")
    tab.keyboard.press("k")
    assert tabs_to(tab, ".copy") == 1

    tabs_to(tab, ".probe .log")
    tab.keyboard.press("ArrowDown")
    expect(tab.locator(".probe:has(:focus) .number")).to_have_text("2")
    assert tabs_to(tab, "summary") == 1
    tabs_to(tab, ".tile a")
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        tab.keyboard.press(key)
    expect(tab.locator(".entry:target .name")).to_contain_text("cutlass=4.6.1,cudnn=9.13,arch=sm_100a")


def test_each_count_of_the_filter_is_that_of_one_list(visit, tmp_path):
    tab = visit(samples.triage_result(tmp_path))
    tab.click("button[data-filter=hang]")
    expect(tab.locator("h1")).to_contain_text("8 tests")
    expect(tab.locator("#shown")).to_have_text("1 of 1 failure, 3 of 8 tests")


def test_a_word_that_findings_and_cells_share_filters_only_its_own_kind(visit, tmp_path):
    sweep = samples.sweep_result(tmp_path)
    known, *others = sweep.findings
    in_a_red_cell_too = replace(known, cells=(*known.cells, others[0].cells[0]))
    tab = visit(replace(sweep, findings=(in_a_red_cell_too, *others)))
    tab.get_by_label("Cells by status").get_by_text("2 known").click()
    expect(tab.locator(CELLS)).to_have_count(2)


def test_the_probes_of_the_charts_add_up(visit, tmp_path):
    run = samples.run_result(tmp_path)
    releases, commits = run.levels
    ends = [
        replace(trial, reused=True, log=above.log)
        for trial, above in zip(commits.samples, releases.samples[:2], strict=False)
    ]
    commits = replace(commits, samples=(*ends, *commits.samples[2:]))
    tab = visit(replace(run, levels=(releases, commits), probes=ProbeCount(run=13, reused=1)))
    expect(tab.locator("#answer")).to_contain_text("after 14 probes (13 run, 1 reused)")
    captions = ["4 candidates4 probes", "93 candidates8 probes, and 2 from above"]
    expect(tab.locator("figcaption .meta")).to_have_text(captions)
    expect(tab.locator(".uncharted")).to_contain_text("2 probes")
    assert " ".join(tab.locator(".probe .number").all_inner_texts()) == "1 2 3 4 (1) (2) 5 6 7 8 9 10 11 12"


def test_untestable_commits_are_counted_and_all_listed(visit, tmp_path):
    commits = tuple(map(samples.sha, range(40)))
    reasons = {"the build failed": commits[:37], "no such module": commits[36:]}
    tab = visit(replace(samples.run_result(tmp_path), other_failures=reasons))
    for text in ("40 candidates in all", "37 candidates: the build failed"):
        expect(tab.locator("#answer")).to_contain_text(text)
    tab.get_by_text("33 more").click()
    expect(tab.get_by_text(commits[30][:10])).to_be_visible()


def test_a_zoom_is_announced_even_if_it_began_in_the_fold(visit, tmp_path):
    run = samples.long_run(tmp_path)
    (level,) = run.levels
    slow_start = level.samples[:2] * 10 + level.samples
    tab = visit(replace(run, levels=(replace(level, samples=slow_start),)))
    expect(tab.locator(".rescale:visible")).to_have_text([re.compile(r"Zoomed in.* \d+ of the 99,999 candidates")])


@pytest.mark.parametrize("site", [False, True])
def test_the_good_log_is_no_lucky_pass_of_the_culprit(visit, tmp_path, site):
    run = samples.run_result(tmp_path)
    releases = run.levels[0]
    lucky = replace(releases.samples[-1], judgement="good", outcome="pass", log=samples.log(tmp_path, "luck"))
    tab = visit(replace(run, levels=(replace(releases, samples=(*releases.samples, lucky)),)), site=site)
    expect(tab.locator(".probe").last).to_contain_text(re.compile(r"4\.8\.0\s+lucky pass"))
    tab.locator(".probe.good .log").last.click()
    expect(tab.get_by_text("the log of version 4.7.2")).to_be_visible()


def test_a_plot_has_its_dots_at_their_labels_and_its_step_at_the_culprit(visit, tmp_path):
    tab = visit(samples.measured_run(tmp_path), width=400)
    expect(tab.locator(".chain")).to_contain_text("time 20 ms → 26 ms (+30%)")
    dots = {name: tab.locator("circle", has_text=name) for name in ("v0", "v5", "v9")}
    for label, name in (("20 ms", "v0"), ("26 ms", "v5"), ("nan", "v9")):
        beside = tab.locator(".heights").get_by_text(label)
        assert middle(dots[name], "y") == pytest.approx(middle(beside, "y"), abs=2)
    assert middle(dots["v5"], "x") == pytest.approx(middle(tab.locator("line.step").first, "x"), abs=2)
    tab.get_by_text("5 readings").click()
    expect(tab.locator(".plot li", has_text="v8: 26 ms")).to_be_visible()
