"""Uploads and dialogs that must not replace a user's data, in Chromium."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.page_actions import expect_state, get_button, get_field, store_paused_study

pytestmark = pytest.mark.xdist_group("browser")


def write_database(directory, data, scale, as_manifest):
    """Write the same file names for every `scale`, and return the paths."""
    directory.mkdir()
    database = np.load(data / "reference" / "anatomy_database.npz")
    arrays = {name: scale * database[name][:8] for name in ("heart", "body", "liver", "lung", "defect")}
    if as_manifest:
        rows = [list(arrays), *([f"{name}{index}.npy" for name in arrays] for index in range(8))]
        (directory / f"manifest{scale}.csv").write_text("\n".join(map(",".join, rows)))
        for name, array in arrays.items():
            for index, image in enumerate(array):
                np.save(directory / f"{name}{index}.npy", image)
    else:
        np.savez(directory / "database.npz", **arrays)
    return sorted(directory.iterdir())


@pytest.mark.parametrize("as_manifest", [False, True])
def test_upload_same_file_names_keeps_both_systems(
    page, open_page, served_workspace, data, tmp_path, as_manifest
):
    open_page("page=new&start=projections")
    get_button(page, "Add a system").click()
    for index in range(2):
        files = write_database(tmp_path / str(index), data, index + 1, as_manifest)
        get_field(page, f"systems.{index}.projections.path files").set_input_files(files)
        expect(get_field(page, f"systems.{index}.projections.path")).not_to_have_value("")
    get_field(page, "pairs").fill("4")
    get_button(page, "Run").click()
    expect(page.get_by_role("tab", name="Results")).to_be_visible()
    first, second = served_workspace.open_study(page.url.rpartition("=")[2]).study.systems
    assert first.projections.content != second.projections.content


def test_run_during_upload_waits_for_new_file(page, open_page, served_workspace, data, tmp_path):
    open_page("page=new&start=projections")
    upload = get_field(page, "systems.0.projections.path files")
    upload.set_input_files(write_database(tmp_path / "old", data, 1, as_manifest=False))
    expect(get_field(page, "systems.0.projections.path")).to_have_value("database.npz")
    get_field(page, "pairs").fill("4")
    page.evaluate(
        """() => {
            const read = Blob.prototype.arrayBuffer
            const released = new Promise((resolve) => { window.releaseUpload = resolve })
            Blob.prototype.arrayBuffer = function () { return released.then(() => read.call(this)) }
        }"""
    )
    (file,) = write_database(tmp_path / "new", data, 2, as_manifest=False)
    upload.set_input_files(file.rename(file.with_name("new.npz")))
    expect(get_button(page, "Run")).to_be_disabled()
    page.evaluate("releaseUpload()")
    get_button(page, "Run").click()
    expect(page.get_by_role("tab", name="Results")).to_be_visible()
    assert (
        served_workspace.open_study(page.url.rpartition("=")[2]).study.systems[0].projections.origin
        == "new.npz"
    )


def test_rename_stale_dialog_keeps_notes_saved_elsewhere(page, open_page, served_workspace):
    handle = served_workspace.open_study(store_paused_study(served_workspace))
    open_page(f"study={handle.id}")
    expect_state(page, "paused")
    get_button(page, "Rename").click()
    get_field(page, "name").fill("Renamed")
    handle.describe(notes="From another tab")
    get_button(page, "Save").click()
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert (handle.study.name, handle.study.notes) == ("Renamed", "From another tab")

    get_button(page, "Rename").click()
    get_field(page, "notes").fill("Mine")
    handle.describe(notes="Theirs")
    get_button(page, "Save").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Theirs")
    assert handle.study.notes == "Theirs"
    get_button(page, "Save").click()
    expect(page.locator("#notes")).to_have_text("Mine")
