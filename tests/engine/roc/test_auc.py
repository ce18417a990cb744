import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr
from scipy.stats import mannwhitneyu

from idealobs.engine.roc.auc import auc, compute_detectability, placements
from idealobs.engine.roc.curve import compute_empirical_curve
from idealobs.engine.roc.paired import compute_differences, estimate_efficiency
from tests.support import coverage_simulation
from tests.support.synthetic_scores import compute_true_detectability, simulate_log_ratios

ratings = st.lists(st.sampled_from([-np.inf, -1.0, 0.0, 0.5, 2.0, 3.0, np.inf]), min_size=2, max_size=25)


def compute_interleaved_placements(values):
    return placements(values[:, 0::2], values[:, 1::2])


@given(ratings, ratings)
def test_placements_tied_scores_equal_pairwise_comparison(absent, present):
    absent, present = np.array(absent), np.array(present)
    placement_values = placements(np.array([absent, -absent]), np.array([present, -present]))
    comparisons = (present[:, None] > absent) + 0.5 * (present[:, None] == absent)
    assert placement_values.absent == pytest.approx(
        np.array([comparisons.mean(axis=0), 1 - comparisons.mean(axis=0)])
    )
    assert placement_values.present == pytest.approx(
        np.array([comparisons.mean(axis=1), 1 - comparisons.mean(axis=1)])
    )


@given(ratings, ratings)
def test_auc_any_ratings_equals_curve_area_with_positive_interval_width(absent, present):
    value, error, low, high = auc(placements(np.array(absent), np.array(present)))
    fpf, tpf = compute_empirical_curve(np.array(absent), np.array(present), 100)
    assert value == pytest.approx(np.trapezoid(tpf, fpf))
    assert 0 <= low <= value <= high <= 1
    assert low < high
    assert error > 0


def test_auc_arms_above_and_below_chance_match_scipy():
    values = simulate_log_ratios([0.7] * 40, 2000).round(1) * np.resize([1, -1], (40, 1))
    expected = mannwhitneyu(values[:, 1::2], values[:, 0::2], axis=1).statistic / 2000**2
    assert auc(compute_interleaved_placements(values)).value == pytest.approx(expected)


def test_auc_nan_score_returns_nan_for_that_arm():
    values = simulate_log_ratios([0.7, 0.7], 20)
    values[0, 3] = np.nan
    assert np.isnan(auc(compute_interleaved_placements(values)).value).tolist() == [True, False]


def test_auc_separated_classes_uses_distribution_free_bound():
    value, _, low, high = auc(placements(np.arange(50.0), np.arange(80.0) + 100))
    assert (value, high) == (1, 1)
    assert low**50 == pytest.approx(0.025)
    assert np.isnan(compute_detectability(value))


def test_empirical_curve_downsampled_preserves_endpoints_and_area():
    values = simulate_log_ratios(0.8, 20_000)
    fpf, tpf = compute_empirical_curve(values[0, 0::2], values[0, 1::2], 100)
    assert len(fpf) <= 100
    assert (fpf[0], tpf[0], fpf[-1], tpf[-1]) == (0, 0, 1, 1)
    assert np.trapezoid(tpf, fpf) == pytest.approx(
        auc(compute_interleaved_placements(values)).value[0], abs=5e-4
    )


@pytest.mark.parametrize("area", [0.55, 0.7, 0.87, 0.97])
def test_auc_interval_normal_scores_has_nominal_coverage(area):
    assert 0.93 < coverage_simulation.simulate_auc_coverage(area) < 0.97


@pytest.mark.parametrize(("areas", "correlation"), [((0.87, 0.7), 0.0), ((0.7, 0.69), 0.95)])
def test_difference_interval_normal_scores_has_nominal_coverage(areas, correlation):
    assert 0.93 < coverage_simulation.simulate_difference_coverage(areas, correlation) < 0.97


def test_differences_equal_aucs_control_familywise_error_rate():
    placement_values = compute_interleaved_placements(simulate_log_ratios([0.75] * 6000, 100))
    results = compute_differences(placement_values, range(0, 6000, 2), range(1, 6000, 2), 10)
    resolved = np.array([result.resolved for result in results])
    assert resolved.reshape(300, 10).any(axis=1).mean() < 0.05 + 3 * 0.013
    assert resolved.tolist() == [result.adjusted_p_value < 0.05 for result in results]
    assert np.mean([result.p_value < 0.05 for result in results]) == pytest.approx(0.05, abs=0.012)


def test_differences_recommended_pair_count_has_80_percent_power():
    (pilot,) = compute_differences(
        compute_interleaved_placements(simulate_log_ratios([0.75, 0.72], 150, seed=4)), [0], [1], 1
    )
    areas = [0.735 + pilot.difference / 2, 0.735 - pilot.difference / 2]
    placement_values = compute_interleaved_placements(
        simulate_log_ratios(areas * 200, 150 + pilot.more_pairs)
    )
    results = compute_differences(placement_values, range(0, 400, 2), range(1, 400, 2), 1)
    assert np.mean([result.resolved for result in results]) == pytest.approx(0.8, abs=0.1)


def test_efficiency_interval_covers_squared_detectability_ratio():
    areas = [ndtr(0.6 * compute_true_detectability(0.85) / np.sqrt(2)), 0.85]
    placement_values = compute_interleaved_placements(
        np.vstack([simulate_log_ratios(areas, 300, seed, shared=0.6) for seed in range(1000)])
    )
    result = estimate_efficiency(
        placement_values, auc(placement_values), range(0, 2000, 2), range(1, 2000, 2)
    )
    assert coverage_simulation.compute_coverage(result.low, 0.36, result.high) == pytest.approx(
        0.95, abs=0.021
    )
