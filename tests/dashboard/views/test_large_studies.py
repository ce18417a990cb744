"""The views in Chromium with long names, large sweeps, narrow windows and history navigation."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.chart_helpers import (
    choose_option,
    get_marks,
    get_y_tick_labels,
    scroll_to_chart,
    wait_for_chart,
)
from tests.support.page_actions import assert_fits_window, download_file, get_button, get_link
from tests.support.synthetic_studies import CARDIAC, LUMPY, ONE_KEY, create_synthetic_study

pytestmark = pytest.mark.xdist_group("browser")

LONG_NAMES = [f"Siemens Symbia Intevo {model} parallel-hole collimator" for model in "ABCDEFGH"]
COUNTS = [1000, 2500, 5000, 10_000, 20_000]


def test_results_view_long_names_in_narrow_window_has_distinct_labels_that_fit(
    open_page, page, served_workspace
):
    handle = create_synthetic_study(
        served_workspace, LUMPY | {"systems": [{"name": name} for name in LONG_NAMES]}
    )
    page.set_viewport_size({"width": 390, "height": 800})
    open_page(f"study={handle.id}")
    wait_for_chart(page, "auc-by-design")
    ticks = get_y_tick_labels(page, "auc-by-design")
    assert sorted(re.search(r"\b[A-H]\b", tick)[0] for tick in ticks) == list("ABCDEFGH")
    wait_for_chart(page, "roc-curves")
    legend_labels = page.locator(".bk-label").filter(has_text="Siemens")
    assert len(set(legend_labels.all_inner_texts())) == 8
    for width in (390, 768):
        page.set_viewport_size({"width": width, "height": 800})
        assert_fits_window(page, page.locator(".bk-label, .headline, [data-figure], .MuiSelect-select"))

    scroll_to_chart(page, "score-histograms")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download SVG: Scores of").click()
    expected = "score-histograms-siemens-symbia-intevo-h-parallel-hole-collimator-ideal-observer.svg"
    assert download.value.suggested_filename == expected
    assert f"{LONG_NAMES[-1]}, ideal observer" in download.value.path().read_text(encoding="utf-8")
    svg = download_file(page, get_button(page, "Download SVG: ROC curves")).read_text(encoding="utf-8")
    assert set(re.findall(r"Siemens[^<]*?\b([A-H])\b", svg)) == set("ABCDEFGH")


def test_results_view_five_doses_ranks_each_condition_and_marks_ties(open_page, page, served_workspace):
    sweep = {"acquisition.counts": COUNTS} | ONE_KEY["sweep"]
    settings = ONE_KEY | {"sweep": sweep, "observers": ["ideal", "channelized_hotelling"], "pairs": 30}
    summary = (handle := create_synthetic_study(served_workspace, settings)).summary
    open_page(f"study={handle.id}")
    wait_for_chart(page, "auc-by-design")
    conditions = page.get_by_role("heading", level=4).all_inner_texts()
    assert sorted(conditions) == sorted(f"At counts {counts:,}" for counts in COUNTS)
    expect(page.get_by_role("heading", name=conditions[0].replace("At", "FWHM, at")).first).to_be_visible()
    assert page.locator(".badge.tied").count() == len(summary.ranking.query("tied and rank > 1")) > 0
    assert "Tied for the lead" in get_marks(page, "auc-by-design", "hover")
    assert "star" not in get_marks(page, "auc-by-design", "marker")
    expect(page.get_by_text("The leader is")).to_contain_text("The ranking table gives every condition")
    expect(page.get_by_role("columnheader", name="Reference's dose (counts)")).to_be_visible()
    expect(page.get_by_text("channelized_hotelling")).to_have_count(0)
    notes = page.locator("h3:text('What else to know') ~ .warning, h3:text('What else to know') ~ ul li")
    expect(notes).to_have_text([*summary.warnings, *summary.findings])
    assert len(set(notes.all_inner_texts())) == notes.count() <= 8


def test_url_reload_and_back_keep_tab_arm_filters_search_and_ticked_studies(
    open_page, page, served_workspace
):
    handle = create_synthetic_study(served_workspace, CARDIAC, pairs=20)
    arm_label = "LEHR, ideal observer, held out, 100 anatomies"
    arm_select = page.get_by_role("combobox", name="Arm").filter(visible=True)
    open_page()
    page.get_by_role("searchbox").fill("hearts")
    page.get_by_label("Select Hearts").check()
    page.wait_for_url(f"**/?search=hearts&selected={handle.id}")
    get_link(page, "Hearts").click()
    choose_option(page, "Arm", arm_label)
    choose_option(page, "Filter by system", "LEHR")
    page.mouse.click(5, 400)  # Dismisses the multiple-choice menu.
    page.get_by_role("tab", name="Diagnostics").click()
    page.wait_for_url(re.compile(r"tab=diagnostics&arm=\d+&system=LEHR$"))
    expect(page.locator(".headline:visible")).to_have_text(arm_label)

    page.reload()
    expect(page.locator(".headline:visible")).to_have_text(arm_label)
    page.get_by_role("tab", name="Results").click()
    expect(page.get_by_role("combobox", name="Filter by system")).to_contain_text("LEHR")
    expect(arm_select).to_have_text(arm_label)
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("hearts")
    expect(page.get_by_label("Select Hearts")).to_be_checked()


def test_compare_view_similar_names_stay_distinct_and_filter_names_excluded_study(
    open_page, page, served_workspace
):
    full, double = (f"Cardiac SPECT, {dose} dose, LEHR against LEHS" for dose in ("full", "double"))
    changes = {"name": double, "observers": ["ideal"], "pairs": 20, "signal": {"amplitude": 0.3}}
    changes["channels"] = {"count": 3}  # It has no effect.
    handles = [create_synthetic_study(served_workspace, LUMPY | keys) for keys in ({"name": full}, changes)]
    open_page(f"compare={handles[0].id},{handles[1].id}")
    wait_for_chart(page, "compared-auc")
    assert ["double" in label for label in page.locator(".bk-label").all_inner_texts()] == [False, True]
    expect(get_button(page, "Download CSV: Settings that differ")).to_be_visible()
    settings = page.get_by_role("table").filter(has_text="Setting").locator("td:first-child")
    expect(settings).to_have_text(["signal.amplitude", "pairs", "observers"])
    page.set_viewport_size({"width": 390, "height": 800})
    assert_fits_window(page, page.locator(".badge:visible").first)
    assert_fits_window(page, page.locator(".bk-label, [data-figure], .MuiSelect-select"))
    choose_option(page, "Observer or protocol", "Hotelling")
    expect(page.get_by_text("Left out, with no Hotelling arm")).to_contain_text(double)
    page.wait_for_url("**series=Hotelling")


def test_results_view_three_swept_keys_charts_a_slice_and_ranks_each_dose(open_page, page, served_workspace):
    sweep = {"acquisition.counts": COUNTS[:2], "acquisition.views": [3, 6]} | ONE_KEY["sweep"]
    handle = create_synthetic_study(served_workspace, ONE_KEY | {"sweep": sweep, "pairs": 30})
    assert len(handle.summary.ranking.drop_duplicates(list(sweep))) == 12
    open_page(f"study={handle.id}")
    wait_for_chart(page, "auc-by-design")
    conditions = page.get_by_role("heading", level=4).all_inner_texts()
    assert sorted(conditions) == ["At counts 1,000", "At counts 2,500"]
