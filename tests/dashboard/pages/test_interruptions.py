"""Double clicks, waiting studies, ended logins and narrow windows, in Chromium."""

import pytest
from playwright.sync_api import expect

from idealobs.studies.store.store import Attempt
from tests.support.page_actions import (
    LONG_RUNNING_STUDY,
    SMALL_STUDY,
    expect_state,
    get_button,
    get_link,
    store_paused_study,
)

pytestmark = pytest.mark.xdist_group("browser")


def test_study_page_double_click_keeps_pause_and_logout_closes_dialog(page, open_page, served_workspace):
    handle = served_workspace.open_study(store_paused_study(served_workspace, LONG_RUNNING_STUDY))
    open_page(f"study={handle.id}")
    get_button(page, "Resume").click()
    get_button(page, "Pause").click()
    get_button(page, "Resume").hover()
    page.mouse.down(click_count=2)  # The second click of a double click, after the button has changed.
    page.mouse.up(click_count=2)
    get_button(page, "Rename").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    assert handle.listing().state == "paused"

    page.request.get(page.url.partition("?")[0] + "logout")
    expect(page.get_by_role("alert").filter(has_text="Your login has ended")).to_be_visible()
    expect(page.get_by_role("dialog")).to_be_hidden()
    get_link(page, "Log in again").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_pages_in_narrow_windows_keep_content_inside_viewport(page, open_page, served_workspace):
    study_id = store_paused_study(
        served_workspace, SMALL_STUDY | {"name": "Long name " * 15, "precision": {"width": 0.5}}
    )
    served_workspace.runner.store.start_attempt(study_id, for_server=False)
    served_workspace.runner.store.end_attempt(Attempt(study_id, 1))
    open_page()
    expect_state(page, "finished")
    expect(page.get_by_text("Met its precision at")).to_be_visible()
    for link, selector in [
        ("Studies", ".studies td:nth-child(5), .search, #new, .commands"),
        ("New study", ".form .box, #run"),
        ("Cluster", "#workers table, .tiles"),
        ("Compare", "#add"),
    ]:
        get_link(page.get_by_role("navigation"), link).click()
        elements = page.locator(selector).filter(visible=True)
        expect(elements.first).to_be_visible()
        for width in (768, 390):
            page.set_viewport_size({"width": width, "height": 900})
            boxes = elements.evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")
            assert all(box["width"] > 40 and box["right"] <= width for box in boxes), (link, width, boxes)
            if link == "New study":
                assert boxes[-1]["top"] >= boxes[-2]["bottom"]  # The preview is below the form.
