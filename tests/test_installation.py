"""An installed package is complete, and works without the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

CHECKOUT = Path(__file__).parents[1]


def run_uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


def build_wheel(directory):
    run_uv("build", "--out-dir", directory, CHECKOUT)  # Built from the sdist, which tests that too.
    return next(directory.glob("*.whl"))


def get_git_url(directory):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [build_wheel, get_git_url])
def test_installed_package_has_every_file_and_matches_reference_scores(source, tmp_path, data):
    site = tmp_path / "site"
    run_uv("pip", "install", "--python", sys.executable, "--no-deps", "--target", site, source(tmp_path))
    tracked = subprocess.check_output(
        ["git", "ls-files", "engine", "studies", "dashboard"], cwd=CHECKOUT, text=True
    )
    assert [name for name in tracked.split() if not (site / "idealobs" / name).exists()] == []
    np.save(tmp_path / "images.npy", np.load(data / "reference" / "lumpy_A.npy")[:2])
    command = [site / "bin" / "idealobs", "score", "three_collimators", "images.npy", "--system", "A"]
    installed_first = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run(
        [*command, "--workers=1", "--csv=scores.csv"], cwd=tmp_path, env=installed_first, check=True
    )
    actual, expected = (
        pd.read_csv(tmp_path / "scores.csv"),
        pd.read_csv(data / "reference" / "lumpy_A.csv")[:2],
    )
    tolerance = 4 * np.hypot(actual["standard_error"], expected["standard_error"])
    assert (abs(actual["log_ratio"] - expected["log_ratio"]) < tolerance).all()
