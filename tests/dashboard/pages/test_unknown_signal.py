"""A signal of unknown location, from the form to the Results page, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.page_actions import (
    download_file,
    expect_state,
    get_button,
    get_field,
    get_link,
    load_study_file,
)

pytestmark = pytest.mark.xdist_group("browser")

SETTINGS = {
    "name": "Unknown location",
    "pairs": 60,
    "observers": ["hotelling", "non_prewhitening"],
    "background": {"kind": "lumpy", "field_of_view": [16, 16], "mean_lumps": 2},
    "signal": {"amplitude": 0.2, "width": 1.5, "centre": {"choices": [[4, 4], [12, 12]]}},
    "systems": [{"name": "A"}, {"name": "B", "width": 3}],
    "comparison": {"rank_by": "lroc"},
}


def test_form_with_edited_choices_runs_and_shows_lroc_results(page, open_page):
    open_page("page=new&start=three_collimators")
    load_study_file(page, SETTINGS)
    centre = get_field(page, "signal.centre")
    expect(centre).to_have_value("one of [[4.0, 4.0], [12.0, 12.0]]")
    centre.fill("one of [[4, 4], [12, 12], [4, 12]]")
    get_field(page, "signal.width").fill("one of 1, 2")
    get_button(page, "Run").click()
    for title in ("LROC area by system", "LROC area of every arm", "Localization by location"):
        expect(page.get_by_text(title, exact=True)).to_be_visible()
    expect(page.get_by_text("LROC curves", exact=True)).to_be_attached()
    expect(page.get_by_role("columnheader", name="LROC area minus the leader's")).to_be_visible()
    expect_state(page, "finished")
    assert "Localization by location" in download_file(page, get_button(page, "Report")).read_text("utf-8")
    get_link(page, "Compare").click()
    page.get_by_label("Add a study").select_option(index=1)
    expect(page.get_by_text("LROC area by design", exact=True)).to_be_attached()
    expect(page.get_by_role("columnheader", name="LROC area", exact=True)).to_be_attached()


def test_form_with_several_walls_ticked_previews_each_candidate_location(page, open_page):
    open_page("page=new&start=defect_localization")
    expect(page.get_by_role("checkbox", name="inferoseptal")).to_be_checked()
    for wall in ("anterolateral", "inferolateral", "inferoseptal", "anteroseptal"):
        page.get_by_role("checkbox", name=wall).uncheck()
    thumbnails = page.locator("#preview:not(.stale) .gallery").first.get_by_text("Candidate location")
    expect(thumbnails).to_have_text(["Candidate location: anterior", "Candidate location: inferior"])
    expect(page.locator("#forecast-refusal")).to_contain_text("needs a known signal")
