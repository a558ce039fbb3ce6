"""The HTML views in real Chromium. Run with `pytest -m browser`."""

from __future__ import annotations

import pytest

from report import sample_results as samples

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.browser

CELLS = "#cells .entry:visible"
OPEN_ALL = "document.querySelectorAll('details').forEach(details => details.open = true)"


@pytest.fixture
def sweep(tmp_path):
    return samples.sweep_result(tmp_path, tmp_path)


def overflow(tab):
    return tab.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")


def test_text_and_status_filters_combine(visit, sweep):
    tab = visit(sweep, site=True)
    expect(tab.locator(CELLS)).to_have_count(22)
    tab.click("button[data-filter=fail]")
    expect(tab.locator(CELLS)).to_have_count(4)
    expect(tab.locator(".finding:visible")).to_have_count(1)
    tab.fill("#filter", "SM_120a swiglu")
    expect(tab.locator(CELLS)).to_have_count(2)
    expect(tab.locator(".tile[data-cell]:not(.faded)")).to_have_count(2)
    tab.fill("#filter", "no such thing")
    expect(tab.locator("#cells .no-match")).to_be_visible()


def test_the_keyboard_is_enough(visit, sweep):
    tab = visit(sweep)
    for key in ("Tab", "Tab", "ArrowRight", "Space"):
        tab.keyboard.press(key)
    expect(tab.locator("button[aria-pressed=true]")).to_contain_text("ongoing")
    expect(tab.locator(CELLS)).to_have_count(1)
    tab.keyboard.press("Escape")
    tab.keyboard.type("/cutlass=4.7.0")
    expect(tab.locator(CELLS)).to_have_count(6)


def test_a_tile_opens_its_cell_even_if_a_filter_hid_it(visit, sweep):
    tab = visit(sweep)
    tab.click("button[data-filter=pass]")
    tab.locator(".tile .open", has_text="hang").click()
    expect(tab.locator(".entry:target").locator(".failures").get_by_text("test_paged")).to_be_in_viewport()


@pytest.mark.parametrize("site", [False, True])
@pytest.mark.parametrize("scripts", [False, True])
def test_a_log_opens_with_one_click(visit, sweep, site, scripts):
    tab = visit(sweep, site=site, java_script_enabled=scripts)
    tab.locator("#cells .entry > a.log").first.click()
    expect(tab.get_by_text("the log of cutlass=4.6.1,cudnn=9.14,arch=sm_90a")).to_be_visible()


def test_without_scripts_everything_but_the_filters_is_there(visit, sweep):
    tab = visit(sweep, site=True, java_script_enabled=False)
    expect(tab.locator(".chain")).to_be_visible()
    expect(tab.locator(CELLS)).to_have_count(22)
    expect(tab.locator("#filter")).to_be_hidden()


@pytest.mark.parametrize("build", samples.EVERY_KIND)
def test_hostile_names_run_no_script(visit, build, tmp_path):
    # With the policy off, so that this tests the escaping alone.
    tab = visit(samples.poisoned(build(tmp_path), tmp_path), width=400, bypass_csp=True)
    tab.evaluate(OPEN_ALL)
    assert tab.evaluate("[window.hit, document.images.length, document.scripts.length]") == [None, 0, 1]
    assert samples.MARKUP in tab.inner_text("main")
    assert overflow(tab) == 0


@pytest.mark.parametrize("build", [*samples.EVERY_KIND, samples.long_run])
def test_a_phone_does_not_scroll_sideways(visit, build, tmp_path):
    result = build(tmp_path)
    tab = visit(result, site=result.kind == "sweep", width=400)
    tab.evaluate(OPEN_ALL)
    assert overflow(tab) == 0


def test_dark_mode_is_dark(visit, sweep):
    def brightness(scheme):
        colours = "(({backgroundColor, color}) => [backgroundColor, color])(getComputedStyle(document.body))"
        found = visit(sweep, color_scheme=scheme).evaluate(colours)
        return [sum(map(int, colour[4:-1].split(","))) / 3 for colour in found]

    (light_page, light_ink), (dark_page, dark_ink) = brightness("light"), brightness("dark")
    assert min(light_page, dark_ink) > 200
    assert max(dark_page, light_ink) < 60


def test_500_cells(visit, tmp_path):
    tab = visit(samples.large_sweep(tmp_path), site=True)
    expect(tab.locator(".tile .open")).to_have_count(500)
    expect(tab.locator("#cells .strip[role=img]")).to_have_count(500)
    tab.fill("#filter", "cutlass=4.9.0 python=3.12")
    expect(tab.locator(CELLS)).to_have_count(25)
    tab.locator(".tile .open").last.click()
    expect(tab.locator(".entry:target").get_by_text("test_op[0]")).to_be_visible()
    tab.set_viewport_size({"width": 400, "height": 900})
    assert overflow(tab) == 0
