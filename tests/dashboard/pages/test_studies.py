"""The list of studies and the page shell, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from idealobs.studies.spec.files import list_presets
from idealobs.studies.spec.study import Study
from idealobs.studies.store.store import Attempt
from tests.support.page_actions import (
    SMALL_STUDY,
    expect_state,
    get_button,
    get_field,
    get_link,
    store_paused_study,
    submit_dialog,
)

pytestmark = pytest.mark.xdist_group("browser")


@pytest.mark.parametrize("preset", ["three_collimators", "cardiac"])
def test_studies_page_preset_click_starts_study(page, open_page, served_workspace, preset):
    study = Study.load(preset)
    open_page()
    card = page.get_by_role("article", name=study.name, exact=True)
    expect(page.locator(".run-time")).to_have_text([re.compile(r"About [\d.]+ \w+")] * len(list_presets()))
    get_button(card, "Run").click()
    expect_state(page, "running")
    (record,) = served_workspace.list_study_records()
    assert page.url.endswith(f"?study={record.id}")
    expect(page.locator("canvas").first).to_be_attached()
    assert served_workspace.open_study(record.id).study == study
    get_link(page, "Cluster").click()
    expect(page.get_by_role("region", name="Workers").locator("strong")).to_have_text("1")
    expect(page.get_by_role("row", name=study.name)).to_contain_text(f"of {study.pairs:,} pairs")


def test_studies_page_search_pagination_and_keyboard_preserve_selection(page, open_page, served_workspace):
    for number in range(23):
        store_paused_study(
            served_workspace, SMALL_STUDY | {"name": f"Study {number}", "notes": "odd" if number % 2 else ""}
        )
    open_page()
    names = page.locator("tbody a.clamp")
    expect(names).to_have_count(20)
    get_button(page, "Older").click()
    expect(names).to_have_text(["Study 2", "Study 1", "Study 0"])

    page.get_by_label("Search").fill("ODD study")
    expect(names).to_have_count(11)
    page.get_by_label("Select Study 21").check()
    store_paused_study(served_workspace, SMALL_STUDY | {"name": "Study that is odd, and new"})
    expect(names).to_have_count(12)
    expect(page.get_by_label("Search")).to_have_value("ODD study")
    expect(page.get_by_label("Select Study 21")).to_be_checked()
    expect(page.get_by_label("Select Study 21")).to_be_focused()

    dialog = page.get_by_role("dialog")
    for key in ["Tab"] * 7 + ["Enter"]:  # Past its name, Resume, Stop, Extend, Clone and Rename.
        page.keyboard.press(key)
    expect(dialog).to_contain_text("Study 21 and the scores")
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)
    assert len(served_workspace.list_study_records()) == 24
    page.keyboard.press("Enter")
    get_button(dialog, "Delete").press("Enter")
    expect(names).to_have_count(11)
    assert "Study 21" not in {record.name for record in served_workspace.list_study_records()}


def test_study_page_failed_deleted_or_outdated_study_shows_reason(page, open_page, served_workspace):
    store = served_workspace.runner.store
    failed = store_paused_study(served_workspace)
    store.start_attempt(failed, for_server=False)
    store.end_attempt(Attempt(failed, 1), "The disk is full.")
    open_page(f"study={failed}")
    expect(page.get_by_role("alert")).to_contain_text("The disk is full.")
    get_button(page, "Resume").click()
    expect_state(page, "finished")
    get_button(page, "Extend").click()
    get_field(page, "pairs").fill("3")
    get_field(page, "pairs").press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("has 6 pairs already")
    get_button(page, "Cancel").click()
    submit_dialog(page, "Delete", "Delete")
    expect(page.get_by_role("heading", name="Studies")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("heading", name="There is no such study")).to_be_visible()

    old = store_paused_study(served_workspace, version_offset=1)
    get_link(page, "See all studies.").click()
    get_link(page, "Quick").click()
    expect(page.get_by_text("Another version of idealobs")).to_be_visible()
    expect(get_button(page, "Resume")).to_have_count(0)
    get_button(page, "Rerun as new").click()
    expect_state(page, "finished")
    expect(page).not_to_have_url(re.compile(old))


def test_theme_after_reload_is_restored(page, open_page):
    open_page("page=cluster")
    heading = page.get_by_role("heading", name="Cluster")
    expect(heading).to_have_css("color", "rgba(0, 0, 0, 0.87)")
    page.get_by_label("Toggle theme").click()
    expect(heading).to_have_css("color", "rgb(255, 255, 255)")
    page.reload()
    expect(heading).to_have_css("color", "rgb(255, 255, 255)")
