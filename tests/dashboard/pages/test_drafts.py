"""Drafts, invalid study files and label volumes on the New study page, in Chromium."""

import re
import shutil
import tomllib

import pytest
import tomli_w
from playwright.sync_api import expect

from idealobs.dashboard.pages.drafts import Draft, DraftStore
from idealobs.dashboard.pages.form import Form
from idealobs.studies.spec.study import Study
from tests.support.page_actions import (
    SMALL_STUDY,
    download_file,
    get_button,
    get_field,
    get_link,
    load_study_file,
)

pytestmark = pytest.mark.xdist_group("browser")


def get_field_error(page, key):
    return page.locator(".field", has=get_field(page, key)).get_by_role("alert")


def test_draft_with_errors_shows_all_and_survives_navigation_reload_and_download(page, open_page):
    open_page("page=new")
    load_study_file(page, SMALL_STUDY | {"pairs": -3, "counts": 5})
    expect(get_field_error(page, "counts")).to_contain_text("unknown key; choose from")
    expect(get_field_error(page, "pairs")).to_contain_text("not -3")
    get_field(page, "counts").fill("")
    get_field(page, "signal.amplitude").fill("0,5")
    get_field(page, "systems.1.name").fill("A")

    def expect_draft():
        expect(get_field(page, "signal.amplitude")).to_have_value("0,5")
        expect(get_field_error(page, "signal.amplitude")).to_contain_text("type a decimal point")
        expect(get_field_error(page, "pairs")).to_contain_text("not -3")
        expect(get_field_error(page, "systems.1.name")).to_contain_text("also named 'A'")

    expect_draft()
    expect(page.locator("#issues")).to_contain_text("System 2, Name: an earlier system")
    for return_to_form in (page.go_back, get_link(page.get_by_role("navigation"), "New study").click):
        get_link(page, "Cluster").click()
        expect(page.get_by_role("heading", name="Cluster")).to_be_visible()
        return_to_form()
        expect_draft()
    page.reload()
    expect_draft()
    settings = tomllib.loads(download_file(page, get_button(page, "Download TOML")).read_text())
    assert (settings["pairs"], settings["signal"]["amplitude"]) == (-3, "0,5")


def test_study_file_with_data_subdirectory_loads_from_directory_or_files(page, open_page, data, tmp_path):
    (directory := tmp_path / "study" / "data").mkdir(parents=True)
    shutil.copy(data / "reference" / "anatomy_database.npz", directory / "a.npz")
    settings = Study.load(data / "studies" / "imported_database.toml").to_dict()
    settings |= {"name": "Nested", "systems": [{"name": "A", "projections": "data/a.npz"}]}
    (directory.parent / "study.toml").write_text(tomli_w.dumps(settings))
    open_page("page=new&start=projections")
    get_field(page, "study folder").set_input_files(directory.parent)
    expect(get_field(page, "systems.0.projections.path")).to_have_value("study/data/a.npz")
    expect(page.get_by_role("row", name="A: heart")).to_be_visible()
    load_study_file(
        page, settings | {"systems": [{"name": "B", "projections": "data/a.npz"}]}, directory / "a.npz"
    )
    expect(page.get_by_role("row", name="B: heart")).to_be_visible()


def test_label_volume_upload_shows_labels_and_prefills_organs(page, open_page, data):
    expected = Study.load(data / "inputs/mirrored/right.toml").background.phantoms
    open_page("page=new&start=phantoms")
    expect(get_field(page, "background.phantoms.defect_labels")).to_be_visible()
    expect(get_field(page, "background.phantoms.orientation")).to_be_hidden()
    files = sorted((data / "inputs/wrong-cause-hdr").iterdir())
    get_field(page, "background.phantoms.path files").set_input_files(files)
    expect(get_field_error(page, "background.phantoms.path")).to_contain_text("“Orientation”")
    get_field(page, "background.phantoms.orientation").fill("LPS")
    expect(page.locator("#prefill-note")).to_contain_text("guessed")
    expect(page.get_by_role("status")).to_contain_text("About")
    expect(page.get_by_role("button", name=re.compile("from the feet"))).to_be_visible()
    table = tomllib.loads(download_file(page, get_button(page, "Download TOML")).read_text())
    phantoms = Study.from_dict(table).background.phantoms
    assert (phantoms.organs, phantoms.defect_labels) == (expected.organs, expected.defect_labels)
    assert phantoms.attenuation_per_cm["lung"] == expected.attenuation_per_cm["lung"]


def test_draft_store_reopened_draft_keeps_uploads_until_last_tab_closes(tmp_path):
    drafts = {}
    closed_tab, reloaded_tab = DraftStore(drafts, tmp_path), DraftStore(drafts, tmp_path)
    closed_tab.uploads.write_chunk("a", 0, 1, b"x")
    closed_tab.save_draft("id", Draft(Form(SMALL_STUDY), closed_tab.uploads))
    form, uploads = reloaded_tab.open_draft("id")
    form.root.fields["name"].set_input("Edited")
    assert drafts["id"].form.get_settings()["name"] == "Quick"
    closed_tab.close()
    assert uploads.get_path("a").exists()
    reloaded_tab.close()
    assert not uploads.get_path("a").exists()
