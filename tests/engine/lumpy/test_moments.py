import numpy as np
import pytest

from idealobs.engine.lumpy.moments import compute_moments, compute_variant_moments
from tests.engine.lumpy.reference_problems import REFERENCE_PROBLEMS, make_variants, render_flat_images


@pytest.mark.parametrize("name", REFERENCE_PROBLEMS)
def test_moments_match_single_lump_quadrature(name):
    imaging = REFERENCE_PROBLEMS[name]
    positions = (np.array(list(np.ndindex(*(6 * side_length for side_length in imaging.shape)))) + 0.5) / 6
    lump_images = render_flat_images(imaging.lump, imaging.shape, positions)
    signal = render_flat_images(imaging.signal, imaging.shape, np.array(imaging.signal_centre))
    mean = (imaging.mean_lumps * lump_images.mean(axis=0) + imaging.stray_counts + signal / 2).reshape(
        imaging.shape
    )
    unit_images = np.eye(signal.size).reshape(-1, *imaging.shape)
    noise = imaging.noise.apply_covariance(mean, unit_images).reshape(signal.size, -1)
    expected = imaging.mean_lumps * lump_images.T @ lump_images / len(lump_images) + noise

    actual = compute_moments(imaging)
    assert actual.signal.ravel() == pytest.approx(signal)
    assert actual.variance.ravel() == pytest.approx(expected.diagonal(), rel=2e-3)
    assert actual.covariance(unit_images).reshape(expected.shape) == pytest.approx(expected, rel=2e-3)


def test_variant_moments_midpoints_match_mean_of_simulated_classes():
    variants, rng = make_variants(REFERENCE_PROBLEMS["poisson"]), np.random.default_rng(1)
    backgrounds = np.array(
        [variants[0].render_background(variants[0].sample_centres(rng)) for _ in range(4000)]
    )
    tolerance = 4 * backgrounds.std(axis=0).max() / np.sqrt(len(backgrounds))
    for imaging, moments, midpoint in zip(variants, *compute_variant_moments(variants), strict=True):
        signal = render_flat_images(imaging.signal, imaging.shape, np.array(imaging.signal_centre))
        assert moments.signal.ravel() == pytest.approx(signal)
        assert midpoint.ravel() == pytest.approx(backgrounds.mean(axis=0).ravel() + signal / 2, abs=tolerance)
