import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from idealobs.engine.database.exact_sum import compute_evidence_exhaustively
from idealobs.engine.database.truncated_moments import compute_truncated_moments
from tests.support.database_reference import (
    ABSOLUTE,
    RATIOS,
    compute_sum_scores,
    integrate_log_ratio,
    load_reference_images,
    make_database,
    make_prior,
    simulate_cases,
)

UNIFORM = make_prior(*[(high / 2, np.inf, 0, high) for high in (3, 0.5, 2, 0.5)])
PARTLY_FIXED = make_prior(
    (1, 0.57, 0.35, 3), *[(a, np.inf, a, a) for a in (0.14, 0)], RATIOS.distributions[3], ratios=True
)


def test_exact_sum_reference_images_matches_reference_scores():
    images, expected = load_reference_images()
    assert compute_sum_scores(make_database(ABSOLUTE), images) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    ("prior", "counts"), [(RATIOS, 500), (RATIOS, 5000), (RATIOS, 5e6), (UNIFORM, 2000), (PARTLY_FIXED, 2000)]
)
def test_exact_sum_each_prior_matches_brute_force(prior, counts):
    database = make_database(prior, counts, anatomy_slice=slice(4))
    _, images = simulate_cases(database, 4, seed=1)
    expected = [integrate_log_ratio(database, image) for image in images]
    assert compute_sum_scores(database, images) == pytest.approx(expected, abs=0.02)


def test_exact_sum_activities_outside_prior_bounds_matches_brute_force():
    database = make_database(ABSOLUTE, anatomy_slice=slice(2))
    means = database.compute_background(0, np.array([2.0, 0.05, 0.9, 0.18]))
    images = np.random.default_rng(2).poisson(means, (2, means.size)).astype(float)
    expected = [integrate_log_ratio(database, image, point_count=1 << 16) for image in images]
    assert compute_sum_scores(database, images) == pytest.approx(expected, abs=0.02)


def test_evidence_fixed_activities_equals_likelihood():
    activities = np.array([1.0, 0.1, 0.4, 0.1])
    database = make_database(make_prior(*[(a, np.inf, a, a) for a in activities]), anatomy_slice=slice(20))
    _, images = simulate_cases(database, 1, seed=3)
    backgrounds = np.array([database.compute_background(k, activities) for k in range(20)])
    signals = np.array([database.compute_signal(k, activities) for k in range(20)])
    expected = stats.poisson.logpmf(images[0], [backgrounds, backgrounds + signals]).sum(axis=2)
    assert np.ptp(compute_evidence_exhaustively(database, images).log_terms - expected) < 1e-4


def test_exact_sum_zero_projection_is_independent_of_organ_prior():
    database = make_database(RATIOS, 1000, anatomy_slice=slice(10))
    database.projections[2][:] = 0
    _, images = simulate_cases(database, 4, seed=4)
    distributions = list(database.prior.distributions)
    distributions[2] = distributions[2]._replace(low=distributions[2].centre, high=distributions[2].centre)
    fixed = database._replace(prior=database.prior._replace(distributions=distributions))
    assert compute_sum_scores(database, images) == pytest.approx(compute_sum_scores(fixed, images), abs=0.002)


def test_exact_sum_zero_counts_matches_closed_form():
    """With no counts and a uniform heart, I is the mean of exp(-a T), independent of the other organs."""
    database = make_database(UNIFORM, 100, anatomy_slice=slice(1), stray_counts=0)
    totals = database.totals[0, 0] - np.array([0, 0.25]) * database.projections[-1].sum()
    absent, present = -np.expm1(-database.prior.distributions[0].high * totals) / totals
    assert compute_sum_scores(database, np.zeros((1, 192)))[0] == pytest.approx(
        np.log(present / absent), abs=1e-3
    )


@given(st.floats(-2, 6), st.floats(-1, 1), st.floats(0, 5), st.floats(-1, 0))
def test_truncated_moments_any_mode_match_quadrature(log_precision, direction, log_precision_mean, start):
    precision, precision_mean = 10**log_precision, direction * 10**log_precision_mean
    mode = np.clip(precision_mean / precision, start, start + 1)
    radius = 40 / (abs(precision_mean - precision * mode) + np.sqrt(precision))
    low, high = max(start, mode - radius), min(start + 1, mode + radius)
    x = low + (high - low) * (np.arange(20_000) + 0.5) / 20_000
    log_scale, scaled_mass, mean, variance = compute_truncated_moments(precision, precision_mean, start)
    density = np.exp(precision_mean * x - precision * x**2 / 2 - log_scale)
    assert scaled_mass == pytest.approx(density.mean() * (high - low), rel=1e-4)
    assert mean == pytest.approx(np.average(x, weights=density), abs=1e-3 * np.sqrt(variance))
    assert variance == pytest.approx(np.average((x - mean) ** 2, weights=density), rel=2e-3)
