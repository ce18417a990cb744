import pytest

from idealobs.studies.errors import StudyError
from idealobs.studies.spec.study import Study


def make_gaussian_noise(**keys):
    return {"noise": {"kind": "gaussian", "sd": 1} | keys}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"background.width": -7}, r"background\.width: must be greater"),
        ({"background.field_of_view": [64]}, r"background\.field_of_view: "),
        ({"background.field_of_view": [4000, 4000, 4000]}, "IDEALOBS_MAX_PIXELS"),
        ({"background.mean_lumps": 1e9}, "IDEALOBS_MAX_MEAN_LUMPS"),
        (
            {"signal.amplitude": -0.1},
            r"signal\.amplitude: .*negative Poisson mean.*stray_counts to at least 5\.93",
        ),
        ({"signal.centre": [1, 2, 3]}, r"signal\.centre: give 2 numbers"),
        ({"signal.centre": [1, 65]}, r"signal\.centre: lies outside"),
        ({"systems.height": 1e11}, r"systems\[0\]\.height: gives .* counts"),
        ({"systems.width": 0, "systems.reference_width": 1}, r"systems\[0\]\.width: collects no counts"),
        ({"noise.kind": "gausian"}, r"noise\.kind: .*did you mean 'gaussian'"),
        ({"noise": {"kind": "gaussian"}}, r"^noise\.sd: this key is required\.$"),
        (make_gaussian_noise(sd=-1), r"^noise\.sd: must be greater[^\n]*$"),
        (make_gaussian_noise(correlation=[[0.9, 1, 0.9]]), r"noise\.correlation: its power spectrum"),
        (make_gaussian_noise(correlation=[[0.1, 1, 0.2]]), r"noise\.correlation: opposite lags"),
        (make_gaussian_noise(correlation=[[1, 0.2]]), r"noise\.correlation: needs sides of odd length"),
        (make_gaussian_noise(correlation=[[[1]]]), r"noise\.correlation: has sides \[1, 1, 1\]"),
        (
            make_gaussian_noise(correlation_width=1) | {"background.field_of_view": [90, 90, 8]},
            "MAX_CORRELATED_LINES",
        ),
        (make_gaussian_noise(sd=1e-9), r"noise\.sd: is too small .* at least 0\.000133"),
        (
            make_gaussian_noise(white_fraction=0.5),
            r"noise\.white_fraction: only noise with a correlation_width",
        ),
        ({"ideal.as_published": True}, r'ideal\.as_published: only method = "metropolis" uses this; remove'),
        ({"ideal": {"method": "metropolis", "budget": 50_000}}, r'ideal\.budget: only method = "hamil'),
        (
            make_gaussian_noise() | {"sweep": {"noise.white_fraction": [0.2, 0.5]}},
            "white_fraction.*sweep another key",
        ),
    ],
)
def test_study_with_invalid_setting_names_key_and_fix(changes, message):
    with pytest.raises(StudyError, match=message):
        Study.load("three_collimators").replace(changes)


def test_study_with_swept_correlation_width_accepts_white_fraction():
    changes = make_gaussian_noise(white_fraction=0.5) | {"sweep": {"noise.correlation_width": [1, 2]}}
    points = Study.load("three_collimators").replace(changes).points
    assert {point.study.noise.white_fraction for point in points} == {0.5}


def test_study_with_suggested_stray_counts_accepts_cold_signal():
    study = Study.load("three_collimators").replace({"signal.amplitude": -0.1, "noise.stray_counts": 5.93})
    assert (
        min(study.compute_imaged_blob(study.signal_variants[0], system)[0] for system in study.systems)
        > -5.93
    )


def test_sensitivity_with_reference_width_follows_width_squared():
    systems = [point.study.systems[0] for point in Study.load("lumpy_resolution_sweep").points]
    assert [system.sensitivity for system in systems] == pytest.approx([16 * s.width**2 for s in systems])
    assert len({system.width for system in systems}) > 4


@pytest.mark.parametrize("preset", ["three_collimators", "three_collimators_chain"])
def test_preset_has_published_settings(preset, data):
    study, published = Study.load(preset), Study.load(data / "studies" / "three_collimators.toml")
    assert (study.background, study.signal, study.systems) == (
        published.background,
        published.signal,
        published.systems,
    )
