"""Every figure and download names the observer, protocol and database size that it shows."""

import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from idealobs.dashboard.charts import standard_figures
from idealobs.dashboard.charts.shortening import shorten_labels
from idealobs.dashboard.views.compare import CompareView
from idealobs.dashboard.views.differing_settings import find_differing_settings
from idealobs.studies import Study
from tests.support.synthetic_studies import CARDIAC, LUMPY, create_idle_workspace, create_synthetic_study


@pytest.fixture
def workspace(home):
    with create_idle_workspace(home) as workspace:
        yield workspace


def test_standard_figures_anatomy_study_name_their_arms(workspace):
    handle = create_synthetic_study(workspace, CARDIAC)
    figures = {figure.name: figure for figure in standard_figures(handle.scores(), handle.summary)}
    for name, figure in figures.items():
        table = pd.read_csv(io.BytesIO(figure.export("csv")))
        size_column = "size_needed" if name == "size-needed" else "database_size"
        assert {"observer", "protocol", size_column} <= set(table), name
        assert "ideal observer, " in figure.subtitle
        assert "ideal-observer" in figure.file_stem
    assert b"LEHS, ideal observer, matched, 1,000 anatomies" in figures["score-histograms"].export("svg")


def test_compare_default_choice_shows_both_bounds_with_labels(workspace):
    small = {"name": "Small", "background": CARDIAC["background"] | {"database_sizes": [10, 30]}}
    handles = [create_synthetic_study(workspace, CARDIAC), create_synthetic_study(workspace, CARDIAC | small)]
    view = CompareView(workspace, [handle.id for handle in handles])
    assert view.arms.table.bound.tolist() == ["lower", "upper"] * 4
    svg = view.charts.cards["compared-auc"].figure.export("svg")
    assert b"Hearts (1,000): held out" in svg
    assert b"Small (30): matched" in svg


@given(st.lists(st.text("ab …\n1.", max_size=30), max_size=8))
def test_shorten_labels_distinct_inputs_stay_distinct(labels):
    assert len(set(shorten_labels(labels, 8).values())) == len(set(labels))


def test_shorten_labels_similar_names_keep_differing_word():
    labels = [f"Cardiac SPECT, {dose} dose, LEHR against LEHS" for dose in ("full", "double")]
    assert list(shorten_labels(labels, 24).values()) == ["Cardiac SPECT, full…", "Cardiac SPECT, double…"]


def test_find_differing_settings_orders_signal_first_and_omits_unused_keys():
    metropolis = Study.from_dict(LUMPY)
    hamiltonian = Study.from_dict(LUMPY | {"pairs": 9, "ideal": {}, "signal": {"amplitude": 0.3}})
    table = find_differing_settings({"a": metropolis, "b": hamiltonian})
    assert table.Setting.tolist() == ["signal.amplitude", "pairs", "ideal.method"]


def test_find_differing_settings_population_studies_omit_database_keys_and_keep_precision():
    study = Study.from_dict(CARDIAC).replace({"background.protocols": ["population"]})
    changes = {"background.database_sizes": [5], "background.anatomies": 5, "channels.count": 3}
    other = study.replace(changes | {"precision.width": 0.05})
    assert find_differing_settings({"a": study, "b": other}).Setting.tolist() == ["precision.width"]
