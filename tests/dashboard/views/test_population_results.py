"""The population observer's results in a narrow Chromium window."""

import zipfile

import numpy as np
import pytest
from playwright.sync_api import expect

from idealobs.studies import GaussianNoise, ParametricModel, Study, create_normal_prior
from idealobs.studies.models.parametric.storage import store_model
from tests.support.chart_helpers import wait_for_chart
from tests.support.page_actions import (
    assert_fits_window,
    download_file,
    expect_state,
    get_button,
    store_paused_study,
)
from tests.support.synthetic_studies import CARDIAC, create_synthetic_study

pytestmark = pytest.mark.xdist_group("browser")


@pytest.fixture(autouse=True)
def narrow_window(page):
    page.set_viewport_size({"width": 768, "height": 900})


def test_results_view_saturated_study_ranks_by_detectability_and_forecasts_the_dose(
    page, open_page, served_workspace
):
    background = {"kind": "anatomy", "protocols": ["population"]}
    settings = CARDIAC | {"background": background, "acquisition": {"geometry": "slice"}}
    handle = create_synthetic_study(served_workspace, settings, aucs=[0.995] * 2 + [0.9995] * 2)
    assert handle.start_saturation_forecast() is None
    handle.stop()
    open_page(f"study={handle.id}")
    wait_for_chart(page, "detectability-by-design")
    table = page.get_by_role("table").filter(has_text="Dose factor for target")
    expect(table.locator("td:first-child")).to_have_text(["LEHR", "LEHS"])
    assert_fits_window(page, table)


def test_study_page_parametric_model_shows_posterior_and_exports(page, open_page, served_workspace):
    priors = {"level": create_normal_prior(1, 2)}
    model = ParametricModel(priors, lambda level: (np.full(4, level), np.arange(4.0)), GaussianNoise(1.0))
    code = store_model(model, served_workspace.runner.store.home.arrays)
    settings = {"background": {"kind": "parametric"}, "pairs": 2, "systems": [{"name": "A", "code": code}]}
    open_page(f"study={store_paused_study(served_workspace, settings)}&tab=diagnostics")
    get_button(page, "Resume").click()
    expect_state(page, "finished")
    page.get_by_label("Case", exact=True).fill("1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("row", name="level")).to_be_visible()
    assert_fits_window(page, page.locator("[data-figure]:visible, table:visible"))
    page.get_by_role("tab", name="Settings").click()
    expect(page.locator("pre")).to_contain_text("parametric")
    assert_fits_window(page, page.locator("pre"))
    with zipfile.ZipFile(download_file(page, get_button(page, "Export"))) as archive:
        study_file = next(name for name in archive.namelist() if name.endswith("study.toml"))
        assert Study.from_toml(archive.read(study_file).decode()).kind == "parametric"
