"""The example notebooks and the manual's Python run as they are written."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from playwright.sync_api import expect

from tests.support.process_helpers import start_process

ROOT = Path(__file__).parents[2]
NOTEBOOK_VALUES = {
    "collimator_ranking": ("summary.arms.query('protocol == \"matched\"').auc.iloc[-1]", 0.91, 0.05),
    "database_size": ("handle.summary.sizes.gap.iloc[-1]", 0.08, 0.04),
    "own_data": ("handle.results.auc.iloc[-1]", 0.8, 0.04),
    "parametric_model": ("rms_error", 0, 0.15),
}
"""An expression to evaluate after each notebook, its value, and about three standard errors. The last value
is from a closed form, and the others guard against regressions."""


@pytest.fixture(autouse=True)
def shared_home(tmp_path_factory, monkeypatch):
    """Shared, so that the app finds its study finished."""
    monkeypatch.setenv("IDEALOBS_HOME", str(tmp_path_factory.getbasetemp() / "examples"))


@pytest.mark.parametrize("name", [path.stem for path in sorted(ROOT.glob("examples/*.ipynb"))])
def test_notebook_run_to_its_end_gives_expected_values(name, tmp_path):
    notebook = nbformat.read(ROOT / "examples" / f"{name}.ipynb", as_version=4)
    expression, expected, tolerance = NOTEBOOK_VALUES[name]
    notebook.cells.append(nbformat.v4.new_code_cell(f"print(float({expression}))"))
    NotebookClient(notebook).execute(cwd=tmp_path)
    assert float(notebook.cells[-1].outputs[0].text) == pytest.approx(expected, abs=tolerance)


def test_notebook_under_panel_serve_shows_headline(page):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    notebook = ROOT / "examples" / "collimator_ranking.ipynb"
    command = sys.executable, "-u", "-m", "panel", "serve", notebook, "--address", "127.0.0.1", "--port", port
    with start_process(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        next(line for line in server.stdout if "running at" in line)
        page.goto(f"http://localhost:{port}/collimator_ranking")
        expect(page.get_by_text(re.compile("a (firm|provisional) result")).first).to_be_visible()
        page.goto("about:blank")  # Otherwise it logs errors when the server exits.


def test_python_manual_page_run_as_script_prints_background_known_auc(tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / "python.md").read_text(), re.M | re.S)
    blocks.append(
        "print(np.mean(known[1::2, None] > known[::2]), *auc(placements(known[::2], known[1::2])).value)"
    )
    (tmp_path / "script.py").write_text("\n".join(["import numpy as np", *blocks]))
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    expected, actual = map(float, output.splitlines()[-1].split())
    assert 0.5 < actual == pytest.approx(expected)
