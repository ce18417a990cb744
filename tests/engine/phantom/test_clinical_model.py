from dataclasses import replace
from math import inf

import numpy as np
import pytest
from scipy.special import logsumexp

from idealobs.engine.database.activity import ActivityPrior
from idealobs.engine.parametric.bin_merging import BinMerger
from idealobs.engine.parametric.forecast import Forecast, compute_fisher_terms, get_difference_points
from idealobs.engine.parametric.observer import score_image
from idealobs.engine.phantom.patient import DefectShape, PatientSettings
from idealobs.engine.phantom.patient_projection import project_patient
from idealobs.engine.phantom.population import PopulationDistribution
from idealobs.engine.phantom.torso_model import (
    SIZE_NAMES,
    TorsoScan,
    build_torso_model,
    build_torso_start_sets,
    compute_torso_fisher_terms,
)
from idealobs.engine.phantom.uptake_variation import UptakeVariation
from idealobs.engine.scores import Flag, run_to_completion
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import PRESETS
from idealobs.engine.spect.detector import Detector, EnergyWindow
from idealobs.engine.truncated_normal import TruncatedNormal
from tests.support.population_systems import build_clinical_scan, build_population, build_scan_system

LEHR = PRESETS["siemens-lehr"]
CAMERA = Camera((-45.0, 15.0, 75.0), 32, 12.0, 6)
TYPICAL_SIZES = np.array([34, 24, 170, 8, 2.5, 1, 50, 25, 1, 3.0])
WALLS = tuple(DefectShape(wall, 0.1) for wall in ("anterior", "lateral", "inferior"))
UPTAKES = np.array([2, 0.28, 0.9, 0.2])
SCALE, STRAY_COUNTS = 2e5, 0.03


def build_radius_model(scan, severity):
    """Return a model and start set in which the LV radius is uniform, and other sizes and uptakes fixed."""
    sizes = {name: TruncatedNormal(x, inf, x, x) for name, x in zip(SIZE_NAMES, TYPICAL_SIZES, strict=True)}
    population = PopulationDistribution(
        1.0, {}, sizes | {"lv_radius_cm": TruncatedNormal(2.5, inf, 2.3, 2.7)}
    )
    activity = ActivityPrior([TruncatedNormal(x, inf, x, x) for x in UPTAKES], [False] * 4)
    model = build_torso_model(scan, LEHR, population, scan.organs, activity, SCALE, severity, STRAY_COUNTS)
    return model, build_torso_start_sets(scan, [LEHR], population, range(8))[0]


def project_radius_grid(scan):
    sizes = np.tile(TYPICAL_SIZES, (24, 1))
    sizes[:, SIZE_NAMES.index("lv_radius_cm")] = 2.3 + 0.4 * (np.arange(24) + 0.5) / 24
    return [project_patient(patient, CAMERA, [LEHR], scan.detector) for patient in scan.build_patients(sizes)]


def compute_log_evidence(image, sources, weights):
    """Sum the likelihood over `sources` (grid, source, ...) and `weights` (sample, source)."""
    means = SCALE * weights @ np.reshape(sources, (len(sources), weights.shape[1], -1)) + STRAY_COUNTS
    return logsumexp(np.log(means) @ image.ravel() - means.sum(axis=-1))


def score_case(model, start_set, image):
    return run_to_completion(score_image(model, start_set, image, np.random.default_rng(0)))


def test_score_image_with_walls_and_severities_matches_brute_force():
    scan = TorsoScan.from_settings(PatientSettings(WALLS, centre_on_ventricle=True), CAMERA, Detector())
    model, start_set = build_radius_model(scan, (0.1, 0.2))
    sources = [projections.total[0] for projections in project_radius_grid(scan)]
    signals = [-2 * severity * defect for defect in np.eye(3) for severity in (0.1, 0.2)]
    weights = np.array([[*UPTAKES, *signal] for signal in [np.zeros(3), *signals]])
    for case_index in range(4):
        case = model.simulate_case(1, case_index)
        absent, *present = (compute_log_evidence(case.image, sources, row[None]) for row in weights)
        expected, result = np.array(present) - absent, score_case(model, start_set, case.image)
        assert result.score.flag == Flag.NONE
        assert result.score.log_ratio == pytest.approx(
            logsumexp(expected) - np.log(6), abs=4 * result.score.standard_error + 0.02
        )
        assert np.all(np.abs(result.variant_log_ratios - expected) < 4 * result.variant_errors + 0.05)


def test_score_image_with_uptake_modes_matches_brute_force():
    settings = PatientSettings(WALLS[:1], UptakeVariation(0.1, 60))
    scan = TorsoScan.from_settings(settings, CAMERA, Detector())
    model, start_set = build_radius_model(scan, 0.25)
    sources = [projections.total[0] for projections in project_radius_grid(scan)]
    amplitudes = np.random.default_rng(0).standard_normal((1500, settings.mode_count))
    backgrounds = np.array([settings.compute_background_weights(UPTAKES, row) for row in amplitudes])
    signals = np.array([settings.compute_signal_weights(2, row, 0.25) for row in amplitudes])
    for case_index in range(2):
        image = model.simulate_case(1, case_index).image
        absent, present = (compute_log_evidence(image, sources, backgrounds + k * signals) for k in (0, 1))
        score = score_case(model, start_set, image).score
        assert score.flag == Flag.NONE
        assert score.log_ratio == pytest.approx(
            present - absent, abs=4 * np.hypot(score.standard_error, 0.05)
        )


def test_score_image_without_scatter_model_matches_brute_force_on_primary():
    scan = TorsoScan.from_settings(PatientSettings(WALLS[:1]), CAMERA, Detector(window=EnergyWindow()))
    image = build_radius_model(scan, 0.25)[0].simulate_case(1, 1).image
    sources = [projections.primary[0] for projections in project_radius_grid(scan)]
    absent, present = (compute_log_evidence(image, sources, np.array([[*UPTAKES, x]])) for x in (0, -0.5))
    score = score_case(*build_radius_model(scan._replace(model_scatter=False), 0.25), image).score
    assert score.flag == Flag.NONE
    assert score.log_ratio == pytest.approx(present - absent, abs=4 * score.standard_error + 0.1)


def test_from_settings_with_one_defect_and_defaults_returns_plain_scan():
    scan = TorsoScan.from_settings(PatientSettings(WALLS[:1]), CAMERA, Detector())
    assert scan == TorsoScan("anterior", 0.1, CAMERA)


def test_score_image_with_one_severity_choice_equals_known_signal():
    scan = TorsoScan("anterior", 0.1, CAMERA)
    (known, start_set), (choice, _) = (build_radius_model(scan, severity) for severity in (0.25, [0.25]))
    image = known.simulate_case(1, 1).image
    assert score_case(choice, start_set, image).score == score_case(known, start_set, image).score


def test_start_set_is_independent_of_other_collimators():
    scan = TorsoScan("anterior", 0.1, CAMERA)
    separate, combined = (
        build_torso_start_sets(scan, collimators, build_population(scan), range(2))[0].components
        for collimators in ([LEHR], [LEHR, PRESETS["siemens-lehs"]])
    )
    np.testing.assert_array_equal(separate, combined)


def test_project_cheaply_with_dense_views_is_within_three_percent_of_project():
    camera = CAMERA._replace(angles_deg=tuple(60.0 - 3 * index for index in range(12)))
    scan = TorsoScan.from_settings(PatientSettings(WALLS[:1], motion_fwhm_mm=8), camera, Detector())
    exact, approximate = (
        project(TYPICAL_SIZES[None], [LEHR]) for project in (scan.project, scan.project_approximately)
    )
    errors = np.linalg.norm(approximate - exact, axis=-1) / np.linalg.norm(exact, axis=-1)
    assert np.all((errors > 0) & (errors < 0.03))


def test_compute_torso_fisher_terms_matches_differences_of_all_sources():
    scan = build_clinical_scan(CAMERA)
    scan = scan._replace(settings=replace(scan.settings, uptake_variation=UptakeVariation(0.1, 60)))
    _, collimator, model = build_scan_system(scan, dose_factor=10)
    parameters = model.draw_parameters(1, 0)
    components = model.compute_components(get_difference_points(model, parameters))
    (terms,) = compute_torso_fisher_terms(scan, [collimator], [model], parameters)
    forecast = Forecast([terms, compute_fisher_terms(model, parameters, components)])
    actual, expected = forecast.compute_detectabilities()
    assert actual == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("model_scatter", "severity", "message"),
    [(True, (0.1, 0.2), "2 variants"), (False, 0.1, "model_scatter")],
)
def test_compute_torso_fisher_terms_with_unsupported_model_raises_value_error(
    model_scatter, severity, message
):
    scan = build_clinical_scan(CAMERA)._replace(model_scatter=model_scatter)
    _, collimator, model = build_scan_system(scan, severity=severity)
    with pytest.raises(ValueError, match=message):
        compute_torso_fisher_terms(scan, [collimator], [model], model.draw_parameters(1, 0))


def test_merge_bins_keeps_bright_bins_and_total():
    detail_image = np.zeros((8, 4, 4))
    detail_image[0, 0, :2] = 1
    image = np.arange(128.0)
    merged = BinMerger(detail_image).merge_bins(image)
    assert merged.size == 8 + 2
    assert merged.sum() == image.sum()
    assert merged[-2:].tolist() == [0, 1]
