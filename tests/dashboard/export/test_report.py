from dataclasses import replace

import pytest
from typer.testing import CliRunner

from idealobs.dashboard.cli import app
from idealobs.dashboard.export.snapshot import ExportSnapshot
from idealobs.studies import Study
from idealobs.studies.errors import InputError
from idealobs.studies.store.snapshot import State
from idealobs.studies.summary import compute_summary
from idealobs.studies.summary.auxiliary import update_auxiliary_rows
from tests.support.server_process import store_study
from tests.support.synthetic_studies import CARDIAC, create_idle_workspace, create_synthetic_study

pytestmark = pytest.mark.xdist_group("browser")


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_report_offline_shows_headline_first_escaped_names_and_printed_study_file(
    imported_handle, injection_name, page, tmp_path, monkeypatch
):
    monkeypatch.setenv("IDEALOBS_HOME", str(imported_handle.arrays.root.parent))
    invoke_cli("report", imported_handle.id, tmp_path / "report.html")
    page.context.set_offline(True)
    page.goto((tmp_path / "report.html").as_uri())
    text = page.inner_text("body")
    assert page.title() == page.inner_text("h1") == injection_name
    assert page.inner_text(".notes") == imported_handle.study.notes
    assert text.index(imported_handle.summary.headline) < text.index("Figures") < text.index("Methods")
    assert f"System {injection_name} had imported projections." in text
    assert all(f"{auc:.4f}" in text for auc in imported_handle.results["auc"])
    is_loaded = page.evaluate("[...document.images].map((image) => image.naturalWidth > 0)")
    assert len(is_loaded) >= 3
    assert all(is_loaded)
    page.emulate_media(media="print")
    assert imported_handle.study.to_toml().strip() in page.inner_text("body")


def test_export_snapshot_unfinished_study_warns_and_uses_scored_pairs(imported_handle):
    export = ExportSnapshot.from_handle(imported_handle)
    requested = export.snapshot.study.replace({"pairs": 1000, "precision": {"width": 0.01}})
    stopped = export._replace(
        snapshot=replace(export.snapshot, state=State.STOPPED, pairs=1000, study=requested)
    )
    assert export.warnings == []
    assert "30 of the 1,000 pairs" in stopped.warnings[0]
    assert stopped.study.to_toml() == export.study.to_toml()


def test_export_snapshot_database_ahead_of_population_uses_the_exported_scores(home):
    with create_idle_workspace(home) as workspace:
        handle = create_synthetic_study(
            workspace, CARDIAC | {"background": {"kind": "anatomy", "anatomies": 10}}
        )
        scores = handle.scores()
        partial_summary = compute_summary(scores.take_pairs(20))
        workspace.runner.store.results.set_summary(handle.id, update_auxiliary_rows(partial_summary, scores))
        assert set(handle.results.pairs) == {20, 400}
        export = ExportSnapshot.from_handle(handle)
    assert export.scores.pairs == 20
    assert export.summary.arms.auc.tolist() == partial_summary.arms.auc.tolist()


@pytest.mark.parametrize("command", ["export", "report"])
def test_export_command_failure_keeps_existing_file(command, home, tmp_path):
    (file := tmp_path / "earlier").write_text("kept")
    with pytest.raises(InputError, match="no scores yet"):
        invoke_cli(command, store_study(home, "Empty"), file)
    with pytest.raises(InputError, match="no study 'unknown'"):
        invoke_cli(command, "unknown", file)
    assert file.read_text() == "kept"
    assert not list(tmp_path.glob(".draft*"))


def test_population_command_writes_one_row_per_anatomy(tmp_path):
    (study := tmp_path / "small.toml").write_text(
        'background = {kind = "anatomy", anatomies = 3}\n'
        'acquisition.geometry = "slice"\n'
        'reference_acquisition.geometry = "slice"\n'
        'systems = [{name = "LEHR", collimator = "siemens-lehr"}]\n'
    )
    assert "study.toml" in invoke_cli("population", study, tmp_path / "torsos", "--phantoms", 0).stdout
    assert len((tmp_path / "torsos" / "anatomies.csv").read_text().splitlines()) == 1 + 3
    assert Study.load(tmp_path / "torsos" / "study.toml").has_imports
