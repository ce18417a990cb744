"""The New study page, in Chromium."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from idealobs.studies.spec.study import Study
from tests.support.import_factories import make_phantom_study
from tests.support.page_actions import (
    SMALL_STUDY,
    download_file,
    expect_state,
    get_button,
    get_field,
    get_link,
    load_study_file,
)

pytestmark = pytest.mark.xdist_group("browser")


def test_new_study_edits_update_errors_preview_and_download(page, open_page, served_workspace):
    open_page("page=new&start=three_collimators")
    preview = page.get_by_role("region", name="Preview")
    expect(preview.get_by_role("heading", level=3)).to_have_text(["A", "B", "C"])
    expect(page.get_by_role("status")).to_contain_text("About")

    width = get_field(page, "systems.1.width")
    width.fill("-2")
    expect(page.locator(".field", has=width).get_by_role("alert")).to_contain_text(
        "greater than or equal to 0"
    )
    expect(width).to_be_focused()
    get_button(page, "Run").click()
    expect(page.get_by_role("status")).to_contain_text("Not ready")
    width.fill("2")

    get_button(page, "Remove system 3").click()
    get_button(page, "Add a system").click()
    get_field(page, "noise.kind").select_option("gaussian")
    get_field(page, "noise.sd").fill("30")
    get_button(page, "Add a key to sweep").click()
    get_field(page, "sweep.0.name").fill("signal.width")
    get_field(page, "sweep.0").fill("2, 4")
    expect(preview.get_by_role("heading", level=3).last).to_have_text("System 3 (signal width 4 pixels)")
    preview.get_by_role("button", name="Signal").last.click()
    expect(page.locator("canvas").first).to_be_visible()

    study = Study.load(download_file(page, get_button(page, "Download TOML")))
    assert [(system.name, system.width) for system in study.systems] == [
        ("A", 0.5),
        ("B", 2),
        ("System 3", 2),
    ]
    assert (study.noise.sd, study.sweep) == (30, {"signal.width": (2, 4)})
    assert not served_workspace.list_study_records()

    load_study_file(page, SMALL_STUDY)
    get_field(page, "study file").set_input_files(
        {"name": "a.toml", "mimeType": "", "buffer": b"pairs = = 1"}
    )
    expect(page.get_by_role("alert")).to_contain_text("a.toml: this is not valid TOML")


def test_new_study_uploaded_projections_are_previewed_before_import(
    page, open_page, served_workspace, data, tmp_path
):
    database = dict(np.load(data / "reference" / "anatomy_database.npz"))
    larger_than_a_chunk = {name: np.concatenate([array] * 3) for name, array in database.items()}
    np.savez(tmp_path / "good.npz", **larger_than_a_chunk)
    np.savez(tmp_path / "bad.npz", **database | {"lung": -database["lung"]})
    open_page("page=new")
    get_link(page, "My own projections").click()
    path, upload = (
        get_field(page, "systems.0.projections.path"),
        get_field(page, "systems.0.projections.path files"),
    )
    field_error = page.get_by_role("region", name="Projections").get_by_role("alert")

    path.fill(str(tmp_path / "good.npz"))
    expect(field_error).to_contain_text("outside the directories that the server may read")
    upload.set_input_files(tmp_path / "bad.npz")
    expect(field_error).to_contain_text("negative")
    upload.set_input_files(tmp_path / "bad.npz")  # The next file is selected during this upload.
    upload.set_input_files(tmp_path / "good.npz")
    expect(page.get_by_role("row", name="System 1: heart")).to_contain_text("900 x 3 x 64")
    expect(page.get_by_role("status")).to_contain_text("About")
    assert not list(served_workspace.runner.store.home.arrays.root.glob("imported-*"))

    get_field(page, "pairs").fill("10")
    get_button(page, "Run").click()
    expect_state(page, "finished")
    get_link(page, "Clone").click()
    expect(page.get_by_text("Imported from good.npz")).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text("About")


def test_new_study_uploaded_phantom_directory_previews_and_runs(page, open_page, tmp_path):
    settings = make_phantom_study(tmp_path / "torsos").to_dict() | {"name": "Phantoms", "pairs": 10}
    settings["background"]["phantoms"]["path"] = "not yet.csv"
    open_page("page=new")
    load_study_file(page, settings)
    expect(page.get_by_role("alert")).to_contain_text("not yet.csv: no such file")

    get_field(page, "background.phantoms.path folder").set_input_files(tmp_path / "torsos")
    expect(get_field(page, "background.phantoms.path")).to_have_value("torsos/phantoms.csv")
    expect(page.get_by_role("row", name="heart").first).to_contain_text("volume (mL)")
    get_button(page, "Run").click()
    expect_state(page, "finished")


def test_new_study_with_two_file_volume_selects_header_and_clones_label_mapping(page, open_page, data):
    settings = Study.load(data / "inputs/mirrored/right.toml").to_dict() | {"name": "Two files", "pairs": 10}
    settings["acquisition"] |= {"views": [0, 90]}
    settings["background"]["phantoms"] |= {"path": "missing.hdr", "orientation": "LPS"}
    open_page("page=new")
    load_study_file(page, settings)
    get_field(page, "background.phantoms.path files").set_input_files(
        sorted((data / "inputs/wrong-cause-hdr").iterdir())
    )
    expect(get_field(page, "background.phantoms.path")).to_have_value(re.compile(r"torso\.hdr$"))
    expect(page.get_by_role("row", name="heart").first).to_contain_text("274")
    get_button(page, "Run").click()
    expect_state(page, "finished")
    page.get_by_text("Settings", exact=True).first.click()
    expect(page.locator("pre").first).to_contain_text("lung = 0.043")
    get_link(page, "Clone").click()
    expect(get_field(page, "background.phantoms.defect_labels")).to_have_value("[5]")
    expect(page.get_by_role("status")).to_contain_text("About")


def test_new_study_page_easy_torso_task_shows_forecast_with_warning(page, open_page):
    open_page("page=new")
    settings = {
        "name": "Easy",
        "background": {"kind": "anatomy"},
        "signal": {"severity": 0.9},
        "acquisition": {"geometry": "slice", "activity_mbq": 1000, "seconds": 600},
        "systems": [{"name": "LEHR", "collimator": "siemens-lehr"}],
    }
    load_study_file(page, settings)
    forecast = page.get_by_role("region", name="Forecast")
    expect(forecast.get_by_role("alert")).to_contain_text("too easy to rank")
    expect(forecast.get_by_role("row", name="LEHR")).to_contain_text("1.000 (1.000 to 1.000)")
    expect(page.locator("#run")).to_contain_text(re.compile(r"MB of memory a worker, [\d.]+ MB of disk"))
