import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from idealobs.engine.roc import consistency
from idealobs.engine.roc.auc import auc, placements
from idealobs.engine.roc.log_ratios import (
    build_log_ratios,
    compute_mean_distances,
    estimate_auc_loss,
    estimate_posterior_auc,
)
from tests.support import coverage_simulation, synthetic_scores


def make_log_ratios(values, error=0.0):
    return build_log_ratios(values[:, 0::2], values[:, 1::2], error**2)


def test_posterior_auc_exact_ratios_equals_mean_pairwise_distance():
    values = synthetic_scores.simulate_log_ratios(0.8, 30)
    ratios = make_log_ratios(values)
    expected = 0.5 + np.abs(expit(values) - expit(values).T).mean()
    assert estimate_posterior_auc(ratios, compute_mean_distances(ratios)).value == pytest.approx(expected)


@pytest.mark.parametrize("area", [0.7, 0.97])
def test_posterior_auc_interval_with_monte_carlo_error_has_nominal_coverage(area):
    assert 0.93 < coverage_simulation.simulate_sharper_coverage(area, replicates=2000) < 0.97


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (3, 1), (0.3, 1.5), (0, 0.4), (-1, 4), (0, -1)])
def test_calibration_affine_scores_matches_scipy_minimize(shift, scale):
    values = shift + scale * synthetic_scores.simulate_log_ratios(0.8, 400)
    sign = np.tile([1, -1], 400)
    expected = minimize(
        lambda coefficients: np.logaddexp(0, sign * (coefficients[0] + coefficients[1] * values[0])).sum(),
        [0, 0],
    ).x
    intercept, slope = consistency.check_calibration(make_log_ratios(values))
    assert (intercept.value[0], slope.value[0]) == pytest.approx(expected, abs=1e-4)


def test_checks_true_ratios_give_standard_normal_z_scores():
    values = synthetic_scores.simulate_log_ratios([0.7] * 600, 500)
    ratios, placement_values = make_log_ratios(values), placements(values[:, 0::2], values[:, 1::2])
    for check in (
        consistency.check_moments(ratios)[0],
        consistency.check_root_identity(ratios),
        *consistency.check_calibration(ratios),
        consistency.check_posterior_auc(compute_mean_distances(ratios), placement_values),
    ):
        z = (check.value - check.expected) / check.standard_error
        assert (z.mean(), z.std()) == pytest.approx((0, 1), abs=0.2)


def test_moment_checks_heavy_tailed_ratios_have_low_false_positive_rate():
    for check in consistency.check_moments(
        make_log_ratios(synthetic_scores.simulate_log_ratios([0.87] * 600, 500))
    ):
        assert np.mean(np.abs(check.value - 1) > 3 * check.standard_error) < 0.02


def test_auc_loss_noisy_ratios_matches_measured_loss():
    exact = synthetic_scores.simulate_log_ratios(0.75, 100_000)
    values = np.vstack([exact, exact + np.random.default_rng(1).normal(0, 0.8, exact.shape)])
    area = auc(placements(values[:, 0::2], values[:, 1::2])).value
    assert estimate_auc_loss(make_log_ratios(values[1:], 0.8)) == pytest.approx(area[0] - area[1], abs=0.003)
