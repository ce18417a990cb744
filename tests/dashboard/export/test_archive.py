import io
import json
from importlib.metadata import version
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

from idealobs.dashboard.cli.options import open_workspace
from idealobs.dashboard.export import archive, study_archive
from idealobs.studies import Study
from idealobs.studies.csv_export import format_csv
from idealobs.studies.errors import InputError
from idealobs.studies.summary import case_scores

pytestmark = pytest.mark.xdist_group("browser")


@pytest.fixture(scope="module")
def archive_directory(imported_handle, tmp_path_factory):
    directory = tmp_path_factory.mktemp("unpacked")
    ZipFile(io.BytesIO(study_archive(imported_handle))).extractall(directory)
    return directory


def test_archive_rerun_in_new_data_directory_gives_identical_scores(imported_handle, archive_directory):
    with open_workspace(workers=1) as workspace:
        assert workspace.runner.store.home.arrays.root != imported_handle.arrays.root
        rerun = workspace.submit_study(Study.load(archive_directory / "study.toml")).wait()
    assert rerun.study.fingerprint == imported_handle.study.fingerprint
    for actual, expected in zip(rerun.scores().scores, imported_handle.scores().scores, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_archive_scores_reproduce_exported_aucs(imported_handle, archive_directory):
    scores = pd.read_csv(archive_directory / "scores.csv")
    arms = pd.read_csv(archive_directory / "summary" / "arms.csv")
    assert len(arms) == 4
    for arm, auc in zip(arms["arm"], arms["auc"], strict=True):
        cases = scores[scores["arm"] == arm]
        np.testing.assert_array_equal(cases["score"], imported_handle.scores().scores.values[arm])
        absent, present = (cases["score"][cases["truth"] == truth].to_numpy() for truth in (0, 1))
        assert auc == pytest.approx(np.mean(np.sign(present[:, None] - absent) + 1) / 2)


def test_archive_contains_tables_versions_and_figures(imported_handle, archive_directory):
    assert {path.stem for path in archive_directory.glob("summary/*.csv")} == set(
        imported_handle.summary.tables
    )
    assert imported_handle.summary.headline in (archive_directory / "summary.txt").read_text(encoding="utf-8")
    versions = json.loads((archive_directory / "versions.json").read_text())
    assert (versions["numba"], versions["study"]["id"]) == (version("numba"), imported_handle.id)
    figures = list(archive_directory.glob("figures/*.svg"))
    assert len(figures) >= 3
    assert all(ElementTree.parse(figure).getroot().tag.endswith("svg") for figure in figures)


def test_archive_formula_in_system_name_is_escaped(archive_directory, injection_name):
    assert set(pd.read_csv(archive_directory / "scores.csv")["system"]) == {"imported", f"'{injection_name}"}


def test_format_score_chunks_one_arm_per_chunk_equals_whole_csv(imported_handle, monkeypatch):
    monkeypatch.setattr(archive, "_ROWS_PER_CHUNK", 1)
    assert "".join(archive._format_score_chunks(imported_handle.scores())) == format_csv(
        case_scores(imported_handle.scores())
    )


def test_study_archive_above_upload_limit_names_export_command(imported_handle, monkeypatch):
    monkeypatch.setenv("IDEALOBS_MAX_UPLOAD_BYTES", "100000")
    with pytest.raises(InputError, match=f"idealobs export {imported_handle.id}"):
        study_archive(imported_handle)
