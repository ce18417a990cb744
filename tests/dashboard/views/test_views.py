"""The Results, Diagnostics and Compare views in Chromium."""

import subprocess

import pandas as pd
import pytest
import tomli_w
from playwright.sync_api import expect

from idealobs.studies.csv_export import format_csv
from tests.support.chart_helpers import (
    choose_option,
    get_marks,
    get_screen_position,
    get_y_range,
    wait_for_chart,
    wait_for_marks,
)
from tests.support.page_actions import (
    LONG_RUNNING_STUDY,
    MARKUP,
    download_file,
    expect_state,
    get_button,
    run_study,
)
from tests.support.server_process import COMMAND
from tests.support.synthetic_studies import (
    CARDIAC,
    FLAGGED_CASE,
    LUMPY,
    create_synthetic_study,
    write_partial_summary,
)

pytestmark = pytest.mark.xdist_group("browser")

INJECTION_NAME = MARKUP[:60]


def get_heading(page, name):
    return page.get_by_role("heading", name=name, exact=True)


def test_results_view_running_study_streams_and_matches_cli(open_page, page, served_workspace, tmp_path):
    open_page()
    handle = served_workspace.open_study(run_study(page, LONG_RUNNING_STUDY))
    states = [""]
    for _ in range(3):
        wait_for_marks(page, "auc-by-design", f"data.y[0] + ' ' + data.y[1] != {states[-1]!r}")
        states.append(page.evaluate("y => y[0] + ' ' + y[1]", get_marks(page, "auc-by-design", "y")))
    assert handle.listing().state == "running"

    get_button(page, "Stop").click()
    expect_state(page, "stopped")
    download = download_file(page, get_button(page, "Download CSV: Every arm"))
    pairs = int(pd.read_csv(download).pairs[0])
    study, table = tmp_path / "study.toml", tmp_path / "arms.csv"
    study.write_text(tomli_w.dumps(LONG_RUNNING_STUDY | {"pairs": pairs}))
    subprocess.run(
        [*COMMAND, "run", study, "--workers", "1", "--csv", table], check=True, capture_output=True
    )
    assert download.read_text() == table.read_text()
    expect(page.get_by_role("cell", name=f"{handle.results.auc[0]:.4f}", exact=True).first).to_be_visible()


def test_results_view_long_chain_streams_running_estimate(open_page, page):
    open_page()
    run_study(page, LONG_RUNNING_STUDY | {"ideal": {"method": "metropolis", "iterations": 100_000_000}})
    expect(get_heading(page, "Running now: A, case 0")).to_be_visible()
    iterations = 0
    for _ in range(3):
        wait_for_marks(page, "running-estimate", f"data.x.at(-1) > {iterations}")
        iterations = get_marks(page, "running-estimate", "x")[-1]
    expect(get_heading(page, "Running now: A, case 0")).to_be_visible()


def test_results_view_update_keeps_arm_and_zoom_and_applies_filter(open_page, page, served_workspace):
    handle = create_synthetic_study(served_workspace, CARDIAC, pairs=100)
    arm = int(handle.results.query("system == 'LEHR' and protocol == 'held_out'").arm.iloc[-1])
    open_page(f"study={handle.id}")
    expect(get_heading(page, "An example: LEHS")).to_be_visible()

    x, y = get_screen_position(page, "auc-by-design", arm)
    page.mouse.move(x, y)
    expect(page.get_by_text("100 pairs; flagged scores: 1")).to_be_visible()
    page.mouse.click(x, y)
    expect(get_heading(page, "Scores of LEHR")).to_be_visible()
    full_range = get_y_range(page, "auc-by-design")
    page.mouse.move(x - 30, y - 30)
    page.mouse.down()
    page.mouse.move(x + 60, y + 30, steps=3)
    page.mouse.up()
    zoomed_range = get_y_range(page, "auc-by-design")
    assert zoomed_range[1] - zoomed_range[0] < (full_range[1] - full_range[0]) / 2

    write_partial_summary(served_workspace, handle, 400)
    auc = handle.results.set_index("arm").auc[arm]
    wait_for_marks(page, "auc-by-design", f"data.y.includes({auc})")
    wait_for_marks(page, "score-histograms", "data.y.reduce((a, b) => a + b) == 800")
    assert get_y_range(page, "auc-by-design") == zoomed_range
    expect(page.get_by_role("combobox", name="Arm")).to_have_text(
        "LEHR, ideal observer, held out, 1,000 anatomies"
    )

    choose_option(page, "Filter by system", "LEHS")
    page.mouse.click(5, 400)  # Dismisses the multiple-choice menu.
    expect(page.locator(".MuiMenuItem-root")).to_have_count(0)
    expect(get_heading(page, "Scores of LEHS")).to_be_visible()
    expected = handle.results.query("system == 'LEHS'")
    wait_for_marks(
        page, "auc-by-database-size", f"[...data.arm].sort().join() == {expected.arm.tolist()}.sort().join()"
    )
    for _ in range(2):
        assert download_file(page, get_button(page, "Download CSV: Every arm")).read_text() == format_csv(
            expected
        )
    assert (
        b"LEHS"
        in download_file(page, get_button(page, "Download SVG: AUC against database size")).read_bytes()
    )


def test_diagnostics_view_shows_checks_and_case_with_escaped_names(open_page, page, served_workspace):
    handle = create_synthetic_study(
        served_workspace, LUMPY | {"systems": [{"name": "A"}, {"name": INJECTION_NAME}]}
    )
    open_page(f"study={handle.id}")
    expect(get_heading(page, f"Scores of {INJECTION_NAME}")).to_be_visible()
    page.mouse.move(*get_screen_position(page, "auc-by-design", int(handle.summary.best.arm[0])))
    expect(page.locator(".bk-tooltip-content")).to_contain_text(INJECTION_NAME)

    page.get_by_role("tab", name="Diagnostics").click()
    for name in ("auc-by-pairs", "consistency-checks", "mean-check", "variance-check"):
        wait_for_marks(page, name, "data.x.at(-1) == 400")
    expect(page.get_by_role("row").filter(has_text="stuck")).to_contain_text(f"{FLAGGED_CASE}present")
    case_field = page.get_by_label("Case", exact=True)
    for text in ("800", "-1", "3"):
        case_field.select_text()
        page.keyboard.type(f"{text}\n")
        if text != "3":
            expect(page.get_by_text(f"from 0 to 799, got '{text}'")).to_be_visible()
    expect(get_heading(page, f"Case 3, signal present: {INJECTION_NAME}")).to_be_visible()
    expect(get_heading(page, "Fitted background")).to_be_visible()
    for name in ("trace", "running-estimate", "block-estimates"):
        wait_for_marks(page, name, "data.y.length > 3")
    expect(page.locator(".readings")).to_contain_text("Split R-hat")


def test_compare_view_two_studies_overlays_aucs_and_lists_differences(open_page, page, served_workspace):
    first = create_synthetic_study(served_workspace, LUMPY)
    second = create_synthetic_study(
        served_workspace, LUMPY | {"name": MARKUP, "signal": {"amplitude": 0.3}}, pairs=100
    )
    open_page(f"compare={first.id},{second.id}")
    wait_for_chart(page, "compared-auc")
    expect(page.get_by_role("columnheader", name=MARKUP)).to_be_visible()
    differing = download_file(page, get_button(page, "Download CSV: Settings that differ")).read_text()
    assert differing.splitlines()[1:] == ["signal.amplitude,0.1,0.3"]
    for observer, option in (("ideal", None), ("hotelling", "Hotelling")):
        if option:
            choose_option(page, "Observer or protocol", option)
        aucs = [
            auc for handle in (first, second) for auc in handle.results.query(f"observer == {observer!r}").auc
        ]
        aucs = sorted(aucs)
        wait_for_marks(page, "compared-auc", f"[...data.y].sort().join() == {aucs}.join()")
