"""A data directory written by a release opens and exports without loss.

Never regenerate the files in `data/released`: add one for each new store format.
"""

from zipfile import ZipFile

import pandas as pd
import pytest

from idealobs.dashboard.export import write_archive
from idealobs.studies import Study, list_studies, open_study, preview, run

STUDY_NAMES = ["lumpy", "torso", "projections", "phantoms"]


def open_study_by_name(name):
    return open_study(list_studies().set_index("name")["id"][name])


def test_list_studies_in_format_1_returns_every_study(format_1):
    studies = list_studies()
    assert studies["name"].tolist() == STUDY_NAMES[::-1]
    assert studies["pairs_done"].tolist() == [40, 40, 40, 6]
    assert open_study_by_name("lumpy").study.notes == "Notes written after the run."


@pytest.mark.parametrize("name", STUDY_NAMES)
def test_export_of_format_1_study_equals_released_export(format_1, name):
    write_archive(open_study_by_name(name), format_1 / "export.zip")
    ZipFile(format_1 / "export.zip").extractall(actual := format_1 / "export")
    expected = format_1 / "exports" / name
    for file in expected.rglob("*.*"):
        assert (actual / file.relative_to(expected)).is_file()
    for file in [expected / "scores.csv", *expected.glob("summary/*.csv")]:
        assert set(pd.read_csv(file)) <= set(pd.read_csv(actual / file.relative_to(expected)))

    expected_scores = pd.read_csv(expected / "scores.csv")
    actual_scores = pd.read_csv(actual / "scores.csv")[expected_scores.columns]
    pd.testing.assert_frame_equal(actual_scores, expected_scores, check_exact=True)
    columns = ["system", "observer", "database_size", "protocol", "pairs", "auc"]
    pd.testing.assert_frame_equal(
        *(pd.read_csv(directory / "summary" / "arms.csv")[columns] for directory in (actual, expected))
    )


@pytest.mark.parametrize("name", ["projections", "phantoms"])
def test_export_of_format_1_import_reads_back_as_stored(format_1, name):
    handle = open_study_by_name(name)
    write_archive(handle, format_1 / "export.zip")
    ZipFile(format_1 / "export.zip").extractall(format_1 / "export")
    pd.testing.assert_frame_equal(
        preview(format_1 / "export" / "study.toml").table, preview(handle.study, handle.arrays).table
    )


def test_run_of_released_lumpy_file_keeps_fingerprint_and_stores_new_score_version(format_1, monkeypatch):
    monkeypatch.setenv("LOGNAME", "lab")
    study = Study.load(format_1 / "exports" / "lumpy" / "study.toml")
    rows = run(study, workers=1)._runner.store.database.execute(
        "SELECT score_version, fingerprint FROM studies WHERE name = 'lumpy' ORDER BY score_version"
    )
    (released_version, released_fingerprint), (version, fingerprint) = rows
    assert released_version == 1 < version
    assert fingerprint == released_fingerprint
