from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import kstest

from idealobs.engine.phantom.patient import DefectShape, PatientSettings, build_patients
from idealobs.engine.phantom.patient_projection import project_patient, voxelize_patient
from idealobs.engine.phantom.population import HEART_OFFSET_RANGES_CM, Sizes
from idealobs.engine.phantom.torso_geometry import build_heart
from idealobs.engine.phantom.uptake_variation import UptakeVariation
from idealobs.engine.phantom.voxelization import compute_grid_shape, project_torso
from idealobs.engine.spect.acquisition import acquire_volume
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import PRESETS
from idealobs.engine.spect.detector import Detector, EnergyWindow
from idealobs.engine.truncated_normal import TruncatedNormal
from idealobs.studies.models.anatomy.spec.population import SIZE_RANGES, Population

COLLIMATORS = [PRESETS["siemens-lehr"], PRESETS["siemens-lehs"]]
CAMERA = Camera((-45.0, 20.0, 100.0), 64, 8.0, 16)
DETECTOR = Detector(window=EnergyWindow())
SIZES = Sizes(*np.array([0, 34.8, 25.7, 176, 7.83, 2.5, 1, 52, 23, 1, 0])[:, None])
"""Its ventricle has the semi-axes `REFERENCE_SEMI_AXES_MM`."""
DEFECTS = (DefectShape("anterior", 0.1), DefectShape("inferior", 0.2))
DEFAULT_SETTINGS = PatientSettings(DEFECTS[:1])
CLINICAL = PatientSettings(DEFECTS, UptakeVariation(0.1, 30.0), digestive_organs=True, motion_fwhm_mm=10.0)


def build_patient(patient_settings, sizes=SIZES, offsets_cm=None):
    return build_patients(sizes, patient_settings, offsets_cm)[0]


def voxelize_sums(patient, weights, voxel_mm=4.0, slice_count=110):
    return voxelize_patient(
        patient, voxel_mm, (slice_count, *compute_grid_shape(patient.torso, voxel_mm)), weights
    )


def compute_relative_errors(actual, expected):
    """Return the relative RMS error of each collimator and source."""
    difference, expected = (array.reshape(*array.shape[:2], -1) for array in (actual - expected, expected))
    return np.linalg.norm(difference, axis=2) / np.maximum(np.linalg.norm(expected, axis=2), 1e-30)


def sample_mid_wall_points(heart, count=300):
    rng = np.random.default_rng(0)
    cosines, azimuths = rng.uniform(-0.5, 1, count), rng.uniform(0, 2 * np.pi, count)
    sines = np.sqrt(1 - cosines**2)
    directions = np.column_stack([cosines, sines * np.cos(azimuths), sines * np.sin(azimuths)])
    semi_axes = np.hstack([heart.long_semi_axis, heart.radius, heart.radius]) - heart.wall / 2
    return heart.centre + (directions * semi_axes) @ heart.axes[0]


@pytest.mark.parametrize("length_mm", [10.0, 17.0, 60.0])
def test_uptake_modes_reproduce_sd_and_gaussian_correlation(length_mm):
    points_mm = sample_mid_wall_points(heart := build_heart(SIZES))
    modes = UptakeVariation(0.15, length_mm).evaluate_modes(heart, points_mm) / 0.15
    expected = np.exp(-((points_mm[:, None] - points_mm) ** 2).sum(axis=-1) / (2 * length_mm**2))
    np.testing.assert_allclose((modes**2).sum(axis=0), 1, atol=1e-3)
    assert np.sqrt(np.mean((modes.T @ modes - expected) ** 2)) < 0.02


def test_uptake_modes_at_corresponding_points_are_independent_of_ventricle_geometry():
    other_sizes = SIZES._replace(lv_radius_cm=np.array([3.4]), lv_azimuth_deg=np.array([30.0]))
    first, second = (
        UptakeVariation().evaluate_modes(heart, sample_mid_wall_points(heart))
        for heart in (build_heart(SIZES), build_heart(other_sizes, np.ones((1, 3))))
    )
    np.testing.assert_allclose(first, second, atol=1e-6)


@pytest.mark.parametrize("row_count", [None, 16])
@pytest.mark.parametrize("attenuation", [False, True])
def test_project_patient_with_default_settings_matches_project_torso(row_count, attenuation):
    patient, camera = (
        build_patient(DEFAULT_SETTINGS),
        CAMERA._replace(row_count=row_count, attenuation=attenuation),
    )
    actual = project_patient(patient, camera, COLLIMATORS, Detector()).total
    assert compute_relative_errors(actual, project_torso(patient.torso, camera, COLLIMATORS)).max() < 0.04


def test_project_patient_with_all_features_matches_projection_of_single_grid():
    patient, weights = build_patient(CLINICAL), np.eye(CLINICAL.source_count)[[0, 4, 5, 8, -1]]
    camera = CAMERA._replace(row_count=40)
    expected = acquire_volume(voxelize_sums(patient, weights, slice_count=140), camera, COLLIMATORS, DETECTOR)
    actual = project_patient(patient, camera, COLLIMATORS, DETECTOR, weights)
    errors = compute_relative_errors(actual.total, expected.total)
    assert np.delete(errors, 1, axis=1).max() < 0.05
    assert errors[:, 1].max() < 0.08  # The gallbladder is less than four coarse voxels wide.


@pytest.mark.parametrize("row_count", [None, 16])
def test_weighted_projection_equals_weighted_sum_of_projections(row_count):
    patient, camera, rng = (
        build_patient(CLINICAL),
        CAMERA._replace(row_count=row_count),
        np.random.default_rng(1),
    )
    activities, amplitudes = np.array([1, 0.14, 0.44, 0.11, 2, 0.7]), rng.normal(size=CLINICAL.mode_count)
    weights = np.array(
        [
            CLINICAL.compute_background_weights(activities, amplitudes),
            CLINICAL.compute_signal_weights(1.0, amplitudes, 0.25, 1),
        ]
    )
    separate = project_patient(patient, camera, COLLIMATORS, DETECTOR).total
    combined = project_patient(patient, camera, COLLIMATORS, DETECTOR, weights).total
    assert compute_relative_errors(combined, np.einsum("ks,cs...->ck...", weights, separate)).max() < 1e-3


def test_signal_of_full_severity_removes_all_uptake_inside_defect():
    patient_settings = replace(CLINICAL, motion_fwhm_mm=0.0)
    amplitudes = np.random.default_rng(2).normal(size=CLINICAL.mode_count)
    background_weights = patient_settings.compute_background_weights(np.eye(6)[0], amplitudes)
    signal = patient_settings.compute_signal_weights(1.0, amplitudes, 1.0)
    region = np.eye(CLINICAL.source_count)[CLINICAL.get_defect_sources(0).start]
    weights = np.array([background_weights, background_weights + signal, region])
    before, after, defect = voxelize_sums(build_patient(patient_settings), weights, slice_count=8).sources
    assert before[defect == 1].std() > 0.01
    np.testing.assert_allclose(after[defect == 1], 0, atol=1e-6)


def test_defect_variants_centred_on_ventricle_equal_separate_patients():
    both = PatientSettings(DEFECTS, centre_on_ventricle=True)
    combined = project_patient(build_patient(both), CAMERA, COLLIMATORS, DETECTOR).total
    separate = project_patient(
        build_patient(replace(both, defects=DEFECTS[1:])), CAMERA, COLLIMATORS, DETECTOR
    ).total
    assert compute_relative_errors(combined[:, [0, 1, 2, 3, 5]], separate).max() < 1e-4


def test_digestive_organs_displace_other_organs_and_have_anatomical_volumes():
    default_sources = voxelize_sums(build_patient(DEFAULT_SETTINGS), np.eye(5)[:4], 8.0, 70).sources
    organs = voxelize_sums(
        build_patient(replace(DEFAULT_SETTINGS, digestive_organs=True)), np.eye(7)[:6], 8.0, 70
    ).sources
    np.testing.assert_allclose(organs.sum(axis=0), default_sources.sum(axis=0), atol=1e-5)
    gallbladder_ml, gut_ml = 0.512 * organs[4:].sum(axis=(1, 2, 3))
    assert organs.min() >= 0 and 20 < gallbladder_ml < 50 and 250 < gut_ml < 500


def test_heart_offsets_translate_heart():
    offsets_cm = np.array([[-1.0, 0.0, 0.0], [0.0, 1.5, -0.7]])
    two_sizes = Sizes(*(np.repeat(field, 2) for field in SIZES))
    shifts_mm = build_heart(two_sizes, offsets_cm).centre - build_heart(SIZES).centre
    assert shifts_mm[0, 0] == pytest.approx(-10)
    np.testing.assert_allclose(shifts_mm[1], [0, 15, -7], atol=1e-9)


def test_heart_offsets_follow_their_distribution_and_do_not_change_sizes():
    default = Population().distribution
    offset = {"heart_superior_cm": TruncatedNormal(0, np.inf, -2, 2)}
    extended = default._replace(men={**default.men, **offset}, women={**default.women, **offset})
    np.testing.assert_array_equal(extended.sample_sizes(1, range(400)), default.sample_sizes(1, range(400)))
    for offsets_cm in (
        extended.sample_heart_offsets_cm(1, range(400)),
        extended.sample_latin_hypercube_heart_offsets_cm(range(200)),
    ):
        assert not offsets_cm[:, :2].any()
        assert kstest(offsets_cm[:, 2], "uniform", (-2, 4)).pvalue > 0.001


@pytest.mark.parametrize("name", ["body_width_cm", "lv_radius_cm"])
def test_projection_along_size_sweep_has_no_discontinuity(name):
    values = getattr(SIZES, name) * np.linspace(1, 1.05, 21)
    sizes = Sizes(*(np.repeat(field, len(values)) for field in SIZES))._replace(**{name: values})
    weights = np.ones((1, CLINICAL.source_count))
    images = [
        project_patient(patient, CAMERA, COLLIMATORS[:1], DETECTOR, weights).total.ravel()
        for patient in build_patients(sizes, CLINICAL)
    ]
    steps = np.linalg.norm(np.diff(images, axis=0), axis=1)
    assert steps.max() < 1.25 * np.median(steps)


@settings(max_examples=15, deadline=None)
@given(st.tuples(*(st.floats(*bounds) for bounds in (SIZE_RANGES | HEART_OFFSET_RANGES_CM).values())))
def test_projection_of_any_valid_patient_is_finite_and_non_negative(parameters):
    sizes = Sizes(np.zeros(1, bool), *np.array(parameters[:-3])[:, None])
    patient = build_patient(replace(CLINICAL, uptake_variation=None), sizes, np.array([parameters[-3:]]))
    projections = np.array(project_patient(patient, CAMERA, COLLIMATORS[:1], DETECTOR))
    assert np.isfinite(projections).all() and projections.min() >= 0 and projections[:, 0, 0].any()


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: UptakeVariation(sd=0.5), "sd must be between 0 and 0.2"),
        (lambda: UptakeVariation(correlation_length_mm=2), "correlation_length_mm must be between 10 and 60"),
        (lambda: replace(DEFAULT_SETTINGS, motion_fwhm_mm=-1), "motion_fwhm_mm must be between 0 and 20"),
        (lambda: PatientSettings(()), "at least one"),
        (
            lambda: project_patient(
                build_patient(DEFAULT_SETTINGS), CAMERA, COLLIMATORS, DETECTOR, np.ones(5)
            ),
            r"\(sum_count, 5\)",
        ),
    ],
)
def test_invalid_patient_setting_raises_value_error(create, message):
    with pytest.raises(ValueError, match=message):
        create()
