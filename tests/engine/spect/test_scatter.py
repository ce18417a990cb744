import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from idealobs.engine.spect.acquisition import acquire_volume
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import PRESETS, compute_hole_diameter_mm
from idealobs.engine.spect.compton import compute_scatter_coefficients
from idealobs.engine.spect.detector import Detector, EnergyWindow
from idealobs.engine.spect.projector import Volume, project_volume
from idealobs.engine.spect.transport import compute_track_lengths
from tests.support.scatter_reference import (
    REFERENCE_DEPTH_MM,
    REFERENCE_PATH,
    WINDOWS,
    build_camera,
    build_point_source,
)

LEHR, LEHS = PRESETS["siemens-lehr"], PRESETS["siemens-lehs"]
CAMERA = Camera((0.0, 70.0), 32, 8.0, 8)
DETECTOR = Detector(window=EnergyWindow())


def make_cylinder(slice_count):
    """Return a water cylinder of radius 100 mm with two sources: a rod, and all of the cylinder."""
    y_mm, x_mm = 8.0 * (np.mgrid[:28, :28] - 13.5)
    water = np.tile(np.hypot(x_mm, y_mm) < 100, (slice_count, 1, 1)).astype(np.float32)
    rod = water * (np.hypot(x_mm - 30, y_mm + 20) < 25)
    return Volume(np.stack([rod, water]), 0.0154 * water, (8.0, 8.0, 8.0), (slice_count - 1) / 2)


def test_scatter_of_point_source_in_water_matches_monte_carlo():
    volume, camera = build_point_source(REFERENCE_DEPTH_MM), build_camera((0.0,))
    for window, primary, scatter in zip(WINDOWS, *np.load(REFERENCE_PATH), strict=True):
        actual = acquire_volume(volume, camera, [LEHR], Detector(window=window))
        expected_fraction = scatter.sum() / (primary + scatter).sum()
        assert actual.primary.sum() == pytest.approx(primary.sum(), rel=0.01)
        assert actual.scatter.sum() / actual.total.sum() == pytest.approx(expected_fraction, rel=0.10)
        assert np.linalg.norm(actual.scatter[0, 0] - scatter) < 0.15 * np.linalg.norm(scatter)


def test_single_scatter_probability_with_sharp_window_matches_klein_nishina_integral():
    def compute_cross_section(cosine):
        loss = 140.5 / 511 * (1 - cosine)
        return (1 + cosine**2 + loss**2 / (1 + loss)) / (1 + loss) ** 2

    min_cosine = 1 - 511 / 140.5 * (1 / 0.85 - 1)
    expected = 0.976 * quad(compute_cross_section, min_cosine, 1)[0] / quad(compute_cross_section, -1, 1)[0]
    assert compute_scatter_coefficients(EnergyWindow(30, 3)).single_probability == pytest.approx(
        expected, rel=0.005
    )


def test_track_lengths_in_infinite_medium_equal_mean_free_path():
    emission = np.zeros((31, 31, 61, 1), np.float32)
    emission[15, 15, 30] = 1
    lengths = compute_track_lengths(emission, np.full((31, 31, 61), 0.7, np.float32), range(61), False)
    np.testing.assert_allclose(lengths.sum(axis=(0, 2)), 1 / 0.7, rtol=1e-3)


def test_primary_with_window_is_reduced_by_gaussian_tails():
    volume = make_cylinder(8)
    primary = acquire_volume(volume, CAMERA, [LEHR], Detector(window=EnergyWindow(10, 10))).primary
    expected = (1 - 2 * norm.sf(np.sqrt(2 * np.log(2)))) * project_volume(volume, CAMERA, [LEHR])
    np.testing.assert_allclose(primary, expected, rtol=1e-5)


def test_acquire_volume_with_default_detector_equals_project_volume():
    volume = make_cylinder(8)
    np.testing.assert_array_equal(
        acquire_volume(volume, CAMERA, [LEHR], Detector()).total, project_volume(volume, CAMERA, [LEHR])
    )


def test_scatter_of_signed_combination_equals_combination_of_scatter():
    volume, weights = make_cylinder(20), np.array([[3.0, -0.5]])
    separate = acquire_volume(volume, CAMERA, [LEHR], DETECTOR).scatter[0]
    combined = volume._replace(sources=np.tensordot(weights, volume.sources, 1))
    actual = acquire_volume(combined, CAMERA, [LEHR], DETECTOR).scatter[0]
    np.testing.assert_allclose(actual, np.tensordot(weights, separate, 1), atol=1e-3 * separate.max())


def test_scatter_of_collimator_is_independent_of_other_collimators():
    separate = acquire_volume(make_cylinder(20), CAMERA, [LEHR], DETECTOR).scatter[0]
    combined = acquire_volume(make_cylinder(20), CAMERA, [LEHS, LEHR], DETECTOR).scatter[1]
    np.testing.assert_allclose(combined, separate, atol=1e-5 * separate.max())


def test_scatter_of_slice_equals_central_row_of_long_cylinder():
    expected = acquire_volume(make_cylinder(60), CAMERA, [LEHR], DETECTOR).scatter[0, :, :, 4]
    actual = acquire_volume(make_cylinder(1), CAMERA._replace(row_count=None), [LEHR], DETECTOR).scatter[0]
    np.testing.assert_allclose(actual, expected, atol=0.01 * expected.max())


@pytest.mark.parametrize("row_count", [None, 8])
@pytest.mark.parametrize(
    "change", [{"attenuation_per_mm": np.zeros((8, 28, 28))}, {"centre_slice": 100.0}, {"centre_slice": 26.0}]
)
def test_scatter_without_tissue_near_detector_is_zero(change, row_count):
    volume = make_cylinder(8)._replace(**change)
    assert not acquire_volume(volume, CAMERA._replace(row_count=row_count), [LEHR], DETECTOR).scatter.any()


def test_intrinsic_resolution_adds_its_variance_to_point_response():
    sources = np.zeros((1, 1, 21, 21))
    sources[0, 0, 10, 10] = 1
    volume, camera = Volume(sources, 0 * sources[0], (1.0, 1.0, 1.0), 0.0), Camera((0.0,), 61, 1.0)
    variances = [
        np.average(
            np.arange(-30, 31) ** 2,
            weights=acquire_volume(volume, camera, [LEHR], Detector(fwhm_mm)).primary.ravel(),
        )
        for fwhm_mm in (2.0, 6.0)
    ]
    assert variances[1] - variances[0] == pytest.approx((6**2 - 2**2) / (8 * np.log(2)), rel=0.005)


def test_hole_diameter_with_intrinsic_resolution_inverts_fwhm():
    diameter_mm = compute_hole_diameter_mm(LEHR.compute_fwhm_mm(intrinsic_fwhm_mm=2.0), 24.05, 2.0)
    assert diameter_mm == pytest.approx(LEHR.hole_diameter_mm)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: EnergyWindow(60), "width_percent must be between 10 and 40, not 60"),
        (lambda: EnergyWindow(20, np.nan), "resolution_percent must be between 3 and 15"),
        (lambda: Detector(0), "intrinsic_fwhm_mm must be between 1 and 10"),
        (
            lambda: acquire_volume(make_cylinder(1), CAMERA._replace(attenuation=False), [LEHR], DETECTOR),
            "requires attenuation",
        ),
    ],
)
def test_setting_outside_valid_range_raises_value_error(create, message):
    with pytest.raises(ValueError, match=message):
        create()
