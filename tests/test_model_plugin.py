"""The example plug-in, installed as a separate package and run in a new process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from scipy.special import ndtr
from typer.testing import CliRunner
from uv import find_uv_bin

from idealobs.dashboard.cli import app
from idealobs.studies.execution.runner import is_outdated
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store

pytestmark = pytest.mark.xdist_group("plugin")

PACKAGE = Path(__file__).parents[1] / "examples" / "toy_model"
SCRIPT = """
import json, sys
from idealobs.dashboard.cli import app
from idealobs.dashboard.pages.form import Form
from idealobs.studies import InputError, Study, run
from idealobs.studies.models.registry import list_form_templates

def get_error(settings):
    try:
        run(settings, workers=1)
    except InputError as error:
        return str(error)

if __name__ == "__main__":
    settings = Form(list_form_templates()["toy"]).get_settings()
    systems = [{"name": "Quiet", "noise_sd": 1.0}, {"name": "Noisy", "noise_sd": 2.0}]
    changes = {"systems": systems, "pairs": 2000, "observers": ["ideal", "background_known"]}
    handle = run(settings | changes, workers=1)
    app(["report", handle.id, "report.html"], standalone_mode=False)
    ideal = handle.results.query("observer == 'ideal'")
    print(json.dumps({
        "id": handle.id,
        "aucs": dict(zip(ideal["system"], ideal["auc"])),
        "templates": list(list_form_templates()),
        "unsupported": get_error(settings | {"observers": ["hotelling"]}),
        "broken": get_error(settings | {"background": {"kind": "broken"}}),
    }))
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("plugin")


@pytest.fixture(scope="module")
def output(directory):
    """The output of `SCRIPT`, with the toy model and a plug-in that fails to import both registered."""
    site_packages = directory / "site"
    options = [
        "--quiet",
        "--offline",
        "--no-deps",
        "--no-cache",
        "--python",
        sys.executable,
        "--target",
        site_packages,
    ]
    subprocess.run([find_uv_bin(), "pip", "install", *options, PACKAGE], check=True)
    (broken := site_packages / "broken-1.dist-info").mkdir()
    (broken / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    (broken / "entry_points.txt").write_text("[idealobs.models]\nbroken = missing_module:PLUGIN\n")
    (directory / "script.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": str(site_packages), "IDEALOBS_HOME": str(directory / "home")}
    stdout = subprocess.check_output([sys.executable, "script.py"], cwd=directory, env=environment, text=True)
    return json.loads(stdout.splitlines()[-1])


def test_toy_model_source_has_under_100_lines():
    paths = [PACKAGE / "pyproject.toml", *PACKAGE.rglob("*.py")]
    assert sum(len(path.read_text().splitlines()) for path in paths) < 100


@pytest.mark.parametrize(("system", "variance"), [("Quiet", 1), ("Noisy", 4)])
def test_toy_model_on_dask_matches_closed_form_auc(output, system, variance):
    squared_snr = (4 - 4**2 / (variance + 64)) / variance  # By the Sherman-Morrison formula.
    assert output["aucs"][system] == pytest.approx(ndtr((squared_snr / 2) ** 0.5), abs=4 * 0.0075)


def test_toy_model_report_has_charts_and_methods_text(output, directory):
    report = (directory / "report.html").read_text()
    assert "Images were simulated by the model toy." in report
    assert "Quiet" in report and "data:image/" in report


def test_form_templates_include_toy_model_and_omit_broken_plugin(output):
    assert sorted(output["templates"]) == ["phantoms", "projections", "toy"]
    assert "'broken' failed to load from missing_module:PLUGIN" in output["broken"]


def test_unsupported_observer_raises_error_at_observers(output):
    assert "observers: the model 'toy' does not support 'hotelling'" in output["unsupported"]


def test_study_list_with_uninstalled_plugin_includes_the_study(output, directory, monkeypatch):
    monkeypatch.setenv("IDEALOBS_HOME", str(directory / "home"))
    assert output["id"] in CliRunner().invoke(app, ["list"], catch_exceptions=False).output
    assert is_outdated(Store(DataDirectory(directory / "home")).get_study_record(output["id"]))
