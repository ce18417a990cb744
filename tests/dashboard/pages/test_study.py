"""A study from creation to deletion, in Chromium."""

import re
import zipfile

import pytest
from playwright.sync_api import expect

from tests.support.page_actions import (
    LONG_RUNNING_STUDY,
    MARKUP,
    SMALL_STUDY,
    download_file,
    expect_state,
    get_button,
    get_field,
    get_link,
    run_study,
    submit_dialog,
)

pytestmark = pytest.mark.xdist_group("browser")


def wait_for_more_pairs(page, handle):
    """Wait until the page shows more pairs than `handle` has now."""
    initial_pairs, progress = handle.listing().pairs_done, page.locator("#progress small")
    while int(re.search(r"([\d,]+) of", text := progress.inner_text())[1].replace(",", "")) <= initial_pairs:
        expect(progress).not_to_have_text(text)


def test_study_page_lifecycle_commands_update_state(page, open_page, served_workspace):
    open_page()
    handle = served_workspace.open_study(run_study(page, LONG_RUNNING_STUDY))
    page.get_by_role("tab", name="Settings").click()  # Streaming charts are slow, and have their own test.
    get_button(page, "Rename").click()
    notes = get_field(page, "notes")
    notes.fill("half typ")
    wait_for_more_pairs(page, handle)
    expect(notes).to_be_focused()
    page.keyboard.type("ed")
    get_button(page, "Save").click()
    expect(page.locator("#notes")).to_have_text("half typed")

    get_button(page, "Pause").click()
    expect_state(page, "paused")
    get_button(page, "Resume").click()
    wait_for_more_pairs(page, handle)
    get_button(page, "Stop").click()
    expect_state(page, "stopped")
    assert handle.listing().state == "stopped"
    page.reload()
    page.get_by_role("tab", name="Results").click()
    expect(page.get_by_text("Every arm")).to_be_visible()

    get_link(page, "Clone").click()
    expect(get_field(page, "name")).to_have_value("Copy of Endless")
    get_field(page, "pairs").fill("4")
    get_field(page, "signal.amplitude").fill("0.35")
    get_button(page, "Run").click()
    expect_state(page, "finished")
    submit_dialog(page, "Extend", "Extend", pairs=8)
    expect(page.locator("#progress small")).to_have_text("8 of 8 pairs")

    get_link(page, "Studies").click()
    for name in ("Endless", "Copy of Endless"):
        page.get_by_label(f"Select {name}", exact=True).check()
    get_link(page, "Compare 2 selected").click()
    expect(page.get_by_role("row", name="signal.amplitude")).to_contain_text(re.compile(r"0\.15.*0\.35"))
    get_link(page, "Endless").click()
    submit_dialog(page, "Delete", "Delete")
    expect(page.locator("tbody a.clamp")).to_have_text(["Copy of Endless"])


def test_pages_and_exports_with_markup_in_names_escape_it(page, open_page, served_workspace):
    open_page()
    run_study(
        page, SMALL_STUDY | {"name": MARKUP, "notes": MARKUP, "systems": [{"name": MARKUP}, {"name": "B"}]}
    )
    expect_state(page, "finished")
    with zipfile.ZipFile(download_file(page, get_button(page, "Export"))) as archive:
        assert any(name.endswith("study.toml") for name in archive.namelist())
    assert "&lt;img src=x" in download_file(page, get_button(page, "Report")).read_text()

    def expect_escaped(locator):
        expect(locator.first).to_be_visible()
        expect(page.locator('img[src="x"]')).to_have_count(0)

    expect_escaped(page.get_by_role("heading", name=MARKUP, level=1))
    expect_escaped(page.get_by_role("cell", name=MARKUP))
    page.get_by_role("tab", name="Settings").click()
    expect_escaped(page.locator("pre", has_text="<img src=x"))
    get_button(page, "Rename").click()
    expect(get_field(page, "notes")).to_have_value(MARKUP)
    get_button(page, "Cancel").click()
    get_link(page, "Clone").click()
    expect_escaped(page.get_by_role("heading", name=MARKUP, level=3))
    get_field(page, "pairs").fill(MARKUP)
    expect_escaped(page.get_by_role("alert").filter(has_text="<img src=x"))
    get_link(page, "Studies").click()
    expect_escaped(get_link(page, MARKUP))
    page.get_by_label("Search").fill(f"{MARKUP} nowhere")
    expect_escaped(page.get_by_role("cell", name=f"No study matches “{MARKUP}"))
    get_link(page, "Compare").click()
    page.get_by_label("Add a study").select_option(index=1)
    expect_escaped(get_link(page, MARKUP))
