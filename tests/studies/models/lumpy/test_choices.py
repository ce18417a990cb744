"""Lumpy studies whose signal is one of several variants."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

from idealobs.engine.lumpy import variant_sampler
from idealobs.engine.scores import run_to_completion
from idealobs.studies import InputError, Study
from idealobs.studies.execution.batch_scorer import BatchScorer
from idealobs.studies.execution.in_process import build_artifacts_in_process
from idealobs.studies.models.lumpy.spec import MAX_VARIANT_COUNT
from idealobs.studies.store.array_store import ArrayStore

DATA_DIRECTORY = Path(__file__).parents[3] / "data"
CENTRES = [[4, 4], [4, 12], [12, 8]]
EXACT_OBSERVERS = ["background_known", "hotelling", "channelized_hotelling", "non_prewhitening"]


def create_study(signal, **settings):
    return Study.from_dict(
        {
            "name": "Choices",
            "background": {"kind": "lumpy", "field_of_view": [16, 16], "mean_lumps": 2, "width": 4},
            "signal": {"amplitude": 0.4, "width": 1.5, **signal},
            "noise": {"kind": "gaussian", "sd": 10},
            "systems": [{"name": "A"}],
            "observers": EXACT_OBSERVERS,
            **settings,
        }
    )


def score_cases(study, directory, case_count):
    scorer = BatchScorer(study, ArrayStore(directory))
    build_artifacts_in_process(scorer.dependencies, scorer.model.arrays)
    return scorer.model, run_to_completion(scorer.score_batch(range(case_count)))


def test_scores_with_one_choice_equal_known_signal_scores(tmp_path):
    known = {"amplitude": 0.4, "width": 1.5, "centre": [4, 12]}
    expected, actual = (
        score_cases(create_study(signal, observers=["ideal", *EXACT_OBSERVERS]), tmp_path, 2)[1]
        for signal in (known, {key: {"choices": [value]} for key, value in known.items()})
    )
    np.testing.assert_array_equal(actual, expected)


def test_scanning_observers_without_lumps_match_closed_form(tmp_path):
    signal = {"centre": {"choices": CENTRES}, "amplitude": {"choices": [0.2, 0.4]}}
    background = {"kind": "lumpy", "field_of_view": [16, 16], "mean_lumps": 0}
    model, scores = score_cases(create_study(signal, background=background), tmp_path, 40)
    simulated, signals = model.simulate_cases(range(40)), model.render_variant_signals(None)
    outputs = np.tensordot(simulated.images, signals, ((1, 2), (1, 2))) - (signals**2).sum(axis=(1, 2)) / 2
    log_ratios = outputs / 10**2
    ratings = logsumexp(log_ratios.reshape(40, 2, 3), axis=1)
    localizations = pickle.loads(pickle.dumps(scores)).localizations
    for arm in range(3):
        np.testing.assert_allclose(scores.values[arm], logsumexp(log_ratios, axis=1, b=1 / 6), atol=0.02)
        np.testing.assert_allclose(localizations["rating"][arm], ratings.max(axis=1), atol=0.02)
    np.testing.assert_array_equal(localizations["location"][0], ratings.argmax(axis=1))
    np.testing.assert_allclose(scores.values[3], outputs.max(axis=1))
    peaks = [np.unravel_index(image.argmax(), image.shape) for image in simulated.signals]
    assert np.abs(np.array(CENTRES)[localizations["true_location"][0]] - peaks).max() <= 1
    assert set(localizations["true_location"][0]) == {0, 1, 2}


def test_image_observer_on_reference_images_matches_ratios_and_locations(tmp_path):
    scorer = BatchScorer(Study.load(DATA_DIRECTORY / "studies/unknown_signal.toml"), ArrayStore(tmp_path))
    images = np.load(DATA_DIRECTORY / "reference/unknown_signal.npy")[:6].astype(float)
    expected = pd.read_csv(DATA_DIRECTORY / "reference/unknown_signal.csv")[:6]
    scores = run_to_completion(scorer.image_observer.score_images(range(6), images))
    assert np.sqrt(np.mean((scores.values[0] - expected["log_ratio"]) ** 2)) < 0.13
    np.testing.assert_array_equal(scores.localizations["location"][0], expected["location_index"])


@pytest.mark.parametrize(
    ("signal", "settings", "message"),
    [
        ({"width": {"choices": []}}, {}, "at least one"),
        ({"width": {"choices": [2, 2]}}, {}, "only once"),
        ({"width": {"choices": [2, 0.1]}}, {}, "0.25"),
        ({"width": {"choices": [2, True]}}, {}, "not true"),
        ({"width": {"choice": [2]}}, {}, "did you mean 'choices'"),
        ({"centre": {"choices": [[4, 4], [4, 40]]}}, {}, "outside the field"),
        ({"centre": {"choices": [[4, 4], [4]]}}, {}, "give 2 numbers"),
        ({"width": {"choices": list(range(1, 300))}}, {}, "limit is 256"),
        ({"amplitude": {"choices": [1, -1]}}, {"noise": {"kind": "poisson"}}, "negative Poisson mean"),
        ({"width": {"choices": [1, 2]}}, {"ideal": {"method": "metropolis"}}, "needs a known signal"),
        ({"width": {"choices": [1, 2]}}, {"sweep": {"signal.width": [1, 2]}}, "also swept"),
    ],
)
def test_study_with_invalid_choices_names_cause(signal, settings, message):
    with pytest.raises(InputError, match=message):
        create_study(signal, **settings)


def test_study_with_choices_round_trips_through_toml(tmp_path):
    study = create_study({"centre": {"choices": CENTRES}, "width": {"choices": [1, 2]}})
    (path := tmp_path / "study.toml").write_text(study.to_toml())
    assert Study.load(path).signal == study.signal


def test_variant_limit_of_spec_equals_sampler_limit():
    assert MAX_VARIANT_COUNT == variant_sampler.MAX_VARIANT_COUNT
