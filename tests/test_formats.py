"""Golden values of the names and keys that users' files and programs depend on.

A failure means that a format changed. Adding a name is compatible; renaming or removing one is not.
"""

import json
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
import typer

from idealobs.dashboard.cli import app
from idealobs.engine.scores import Flag
from idealobs.studies import Study
from idealobs.studies.execution.plan import Plan
from idealobs.studies.importers.phantom import Phantom
from idealobs.studies.limits import Limit
from idealobs.studies.store.array_store import ArrayStore
from idealobs.studies.store.migrations import apply_migrations
from idealobs.studies.summary import case_scores, compute_summary
from tests.support.process_helpers import run_cli
from tests.support.study_factories import make_lumpy_study
from tests.support.synthetic_scores import make_systems_table

SUMMARY_COLUMNS = {
    "arms": (
        "system observer database_size protocol pairs auc standard_error auc_low auc_high flagged arm "
        "point label principal best bound d_a efficiency sharper_auc sharper_low sharper_high verdict "
        "reason"
    ),
    "checks": (
        "system observer database_size protocol arm check value standard_error expected z judged failed"
    ),
    "rivals": (
        "system observer arm ideal_arm ideal_label efficiency efficiency_low efficiency_high difference "
        "standard_error low high p_value adjusted_low adjusted_high adjusted_p_value resolved more_pairs "
        "note"
    ),
    "ranking": (
        "system observer protocol database_size arm design rank auc best_arm tied difference "
        "standard_error low high p_value adjusted_low adjusted_high adjusted_p_value resolved more_pairs"
    ),
    "detectability_ranking": (
        "system observer protocol arm design rank detectability best_arm tied difference standard_error low "
        "high p_value adjusted_low adjusted_high adjusted_p_value resolved more_pairs detectability_low "
        "detectability_high"
    ),
    "best": (
        "system observer database_size protocol arm condition design auc tied more_pairs firm reason edge "
        "held_out_design basis optimum ranked_by"
    ),
    "doses": (
        "system observer database_size protocol arm design reference reference_arm reference_dose dose "
        "dose_low dose_high ratio note"
    ),
    "gaps": ("system database_size arm lower_arm auc_lower auc_upper gap standard_error gap_low gap_high"),
    "sizes": ("system arm answer size_needed largest_size gap gap_low gap_high"),
    "fixed_subsets": ("system observer database_size protocol arm repeats auc_mean auc_sd auc_min auc_max"),
    "chain_seeds": ("system observer database_size protocol arm repeats auc_mean auc_sd auc_min auc_max"),
    "audit": (
        "system observer database_size protocol arm cases mean_difference rms_difference "
        "largest_difference within_two_errors disagreeing"
    ),
}
SQL_COLUMNS = {
    "studies": (
        "id name notes owner created kind score_version fingerprint settings pairs attempt state "
        "for_server failure progress pairs_done headline revision"
    ),
    "layouts": ("study layout"),
    "batches": ("study point first_case cases scores localizations"),
    "summaries": ("study version summary"),
    "accounts": ("name admin password_hash"),
}
RELEASED_OPTIONS = {
    "serve": "--host --port --workers --scheduler --browser --no-browser --folder --public-url "
    "--certificate --key --plain-http",
    "run": "--pairs --fresh --workers --scheduler --csv",
    "score": "--system --seed --workers --scheduler --csv",
    "roc": "--truth --csv",
    "preview": "--png",
    "export": "",
    "report": "",
    "population": "--phantoms",
    "presets": "",
    "backup": "",
    "list": "",
    "users add": "--admin",
    "users remove": "",
    "users password": "",
    "users list": "",
}
RELEASED_FINGERPRINTS = {
    "cardiac": "c573e16690e6d1d380f116d108f29e58",
    "collimator_sweep": "20c5c65591ddb19f3c5d5fb11581dfc7",
    "faint_lumps": "62b812b6753ca8d7d4ce3bdd1d1c7c3c",
    "gaussian_noise": "eb36b009f7a19b08269822b671cf2bbe",
    "imported_database": "d8dcdfd332165131136f9e23c0e33de0",
    "three_collimators": "936572ec79e6ccb28ef111af7d09386b",
}


def read_cli_header(directory, *arguments):
    result = run_cli(*arguments, "--csv", directory / "output.csv")
    assert result.returncode == 0, result.stderr
    return " ".join(pd.read_csv(directory / "output.csv"))


@pytest.mark.parametrize(("name", "expected"), RELEASED_FINGERPRINTS.items())
def test_fingerprint_released_study_file_is_unchanged(data, name, expected):
    assert Study.load(data / "studies" / f"{name}.toml").fingerprint == expected


def test_summary_tables_and_json_have_pinned_names():
    summary = compute_summary(make_systems_table([0.7, 0.8], 40))
    assert {name: " ".join(table) for name, table in summary.tables.items()} == SUMMARY_COLUMNS
    text_keys = ["pairs", "headline", "verdict", "findings", "warnings", "caveats"]
    assert list(json.loads(summary.to_json())) == [*text_keys, *SUMMARY_COLUMNS]


def test_case_scores_has_pinned_columns():
    expected = "system observer database_size protocol repeat arm case truth score standard_error flag"
    assert " ".join(case_scores(make_systems_table([0.7], 2))) == expected


def test_layout_has_pinned_keys(arrays):
    expected = "point system observer database_size protocol repeat true_ratio width_pixels height"
    assert " ".join(Plan(make_lumpy_study(), arrays).layout.arms[0]) == expected


def test_flags_have_pinned_bits_and_names():
    expected = {1: "imprecise", 2: "stuck", 4: "poor fit", 8: "rival modes"}
    assert {flag.value: flag.format_names() for flag in Flag} == expected


def test_store_has_pinned_sql_columns():
    with closing(sqlite3.connect(":memory:")) as connection:
        apply_migrations(connection)
        for table, expected in SQL_COLUMNS.items():
            assert " ".join(row[1] for row in connection.execute(f"PRAGMA table_info({table})")) == expected


def test_limits_have_pinned_environment_variables():
    names = (
        "PIXELS MEAN_LUMPS CORRELATED_LINES PAIRS POINTS SCORES DATABASE_BYTES UPLOAD_BYTES QUEUED_STUDIES "
        "CACHE_BYTES"
    )
    assert {f"IDEALOBS_MAX_{name}" for name in names.split()} <= {limit.variable for limit in Limit}


@pytest.mark.parametrize(("name", "expected"), RELEASED_OPTIONS.items())
def test_cli_released_command_keeps_its_options(name, expected):
    command = typer.main.get_command(app)
    for part in name.split():
        command = command.commands[part]
    options = {option for parameter in command.params for option in parameter.opts + parameter.secondary_opts}
    assert set(expected.split()) <= options


def test_imported_arrays_stored_again_get_released_content_keys(format_1, arrays):
    directory = format_1 / "home" / "arrays"
    released = {path.name: ArrayStore(directory)[path.name] for path in directory.glob("imported-*")}
    assert {"labels" in entry for entry in released.values()} == {True, False}
    for key, entry in released.items():
        rewritten = Phantom.from_arrays(entry).to_arrays() if "labels" in entry else entry
        assert arrays.put_imported_arrays(rewritten) == key


def test_run_csv_has_pinned_header(tmp_path):
    (tmp_path / "study.toml").write_text(make_lumpy_study(pairs=2, observers=["background_known"]).to_toml())
    expected = SUMMARY_COLUMNS["arms"].replace("d_a", "width_pixels height d_a")
    assert read_cli_header(tmp_path, "run", tmp_path / "study.toml", "--workers", 1) == expected


def test_score_csv_has_pinned_header_and_import_has_released_content_key(data, home, tmp_path):
    study, images = data / "studies" / "imported_database.toml", data / "reference" / "anatomy.npy"
    header = read_cli_header(tmp_path, "score", study, images, "--system", "imported", "--workers", 1)
    assert header == "image log_ratio standard_error flag"
    (entry,) = (home / "arrays").glob("imported-*")
    assert entry.name == "imported-b1bddcee8cb9561dbb457af68db83f4b"
    assert set(ArrayStore(entry.parent)[entry.name]) == {
        "body",
        "heart",
        "liver",
        "lung",
        "defect",
        "body_size",
        "lv_radius",
    }


def test_roc_csv_has_pinned_header(tmp_path):
    (tmp_path / "scores.csv").write_text("truth,a\n0,1\n0,2\n0,4\n1,3\n1,5\n1,6\n")
    assert read_cli_header(tmp_path, "roc", tmp_path / "scores.csv") == (
        "column auc standard_error auc_low auc_high wald_low wald_high d_a absent present binormal_a "
        "binormal_b binormal_auc binormal_standard_error binormal_log_likelihood binormal_degenerate"
    )
