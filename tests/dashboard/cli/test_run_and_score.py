import re

import numpy as np
import pandas as pd
import pytest

from tests.support.process_helpers import run_cli
from tests.support.study_factories import make_lumpy_study

COLUMNS = [
    "system",
    "observer",
    "database_size",
    "protocol",
    "pairs",
    "auc",
    "standard_error",
    "auc_low",
    "auc_high",
]


def test_run_writes_one_row_for_each_arm_and_keeps_names_as_text(tmp_path):
    systems = [{"name": "=1+1", "width": 0.5, "height": 40}, {"name": "[red]B", "width": 2.5, "height": 100}]
    study = make_lumpy_study(
        systems=systems, observers=["ideal", "hotelling"], sweep={"signal.amplitude": [0.1, 0.2]}
    )
    (tmp_path / "mine.toml").write_text(study.to_toml())
    done = run_cli("run", "mine.toml", "--pairs", 12, "--workers", 1, "--csv", "out.csv", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    table = pd.read_csv(tmp_path / "out.csv")
    assert {*COLUMNS, "flagged", "signal.amplitude"} <= set(table)
    assert len(table) == 8 and set(table["pairs"]) == {12} and set(table["system"]) == {"'=1+1", "[red]B"}
    assert "[red]B" in done.stdout and f"{table['auc'][0]:.4f}" in done.stdout
    assert "Small lumpy study" in run_cli("list").stdout


def test_score_matches_the_reference_for_anatomy(data, tmp_path):
    study, images = data / "studies" / "imported_database.toml", data / "reference" / "anatomy.npy"
    done = run_cli(
        "score", study, images, "--system", "imported", "--workers", 1, "--csv", tmp_path / "out.csv"
    )
    assert done.returncode == 0, done.stderr
    table, right = pd.read_csv(tmp_path / "out.csv"), pd.read_csv(images.with_suffix(".csv"))
    assert list(table) == ["image", "log_ratio", "standard_error", "flag"]
    assert np.sqrt(np.mean((table["log_ratio"] - right["log_ratio"]) ** 2)) < 0.02


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("three_collimators", "mean_lumps", "mean_lmups", "background.mean_lmups: unknown key; did you mean"),
        ("three_collimators", "width = 7.0", "width = -7.0", "background.width: must be greater than"),
        ("imported_database", "../reference/anatomy_database", "gone", "gone.npz: no such file"),
    ],
)
def test_run_with_invalid_study_file_exits_without_traceback(data, tmp_path, file, old, new, message):
    (tmp_path / "mine.toml").write_text((data / "studies" / f"{file}.toml").read_text().replace(old, new))
    done = run_cli("run", "mine.toml", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("mine.toml: ") and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run cardiak", "did you mean 'cardiac'?"),
        ("run cardiac --csv nowhere/out.csv", "name a file in a directory that exists"),
        ("score three_collimators reference/lumpy_A.npy --system D", "no system 'D'"),
        ("score three_collimators reference/anatomy.npy --system A", "anatomy.npy"),
        ("score three_collimators_chain reference/lumpy_A.npy --system A", "true lumps"),
    ],
)
def test_command_with_invalid_arguments_exits_with_message(data, arguments, message):
    done = run_cli(*arguments.split(), cwd=data)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


def test_run_dry_run_prints_estimates_and_stores_no_study(tmp_path):
    (tmp_path / "mine.toml").write_text(make_lumpy_study().to_toml())
    done = run_cli("run", "mine.toml", "--dry-run", "--workers", 1, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r"Estimated time: .+ on 1 core\. Memory: \d+ MB .+ Disk: .+B\.\n", done.stdout)
    assert "Small lumpy study" not in run_cli("list").stdout
