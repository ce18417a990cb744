import tracemalloc

import numpy as np
import pytest
from scipy.special import ndtr

from idealobs.studies.models.registry import create_model
from idealobs.studies.observers.registry import LINEAR_OBSERVERS, create_observers
from idealobs.studies.spec.study import Study


def compute_gaussian_auc(model, observer):
    """Return the AUC of the template of `observer`, assuming normally distributed scores."""
    weights, moments = (
        create_observers(observer, model)[0].templates.load_arrays(model.arrays)["templates"][0],
        model.compute_moments(),
    )
    return ndtr(
        np.sum(weights * moments.signal) / np.sqrt(2 * np.sum(weights * moments.covariance(weights[None])))
    )


@pytest.mark.parametrize(
    ("name", "point", "expected"),
    [
        ("three_collimators", 0, 0.766),
        ("three_collimators", 1, 0.706),
        ("three_collimators", 2, 0.577),
        ("gaussian_noise", 0, 0.731),
    ],
)
def test_hotelling_on_lumpy_has_reference_auc_and_ranks_first(data, arrays, name, point, expected):
    model = create_model(Study.load(data / "studies" / f"{name}.toml").points[point].study, arrays)
    hotelling, channelized, matched_filter = (
        compute_gaussian_auc(model, observer) for observer in LINEAR_OBSERVERS
    )
    assert hotelling == pytest.approx(expected, abs=0.001)
    assert matched_filter < hotelling - 0.02 < channelized < hotelling


def test_hotelling_on_large_field_allocates_no_covariance_matrix(data, arrays):
    study = Study.load(data / "studies" / "three_collimators.toml")
    large = study.replace({"background.field_of_view": [128, 128], "background.mean_lumps": 100})
    model = create_model(large.points[0].study, arrays)
    model.compute_moments()  # So that imports and compiling are not counted.
    tracemalloc.start()
    area = compute_gaussian_auc(model, "hotelling")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert area == pytest.approx(0.766, abs=0.002)
    assert peak < 50e6
