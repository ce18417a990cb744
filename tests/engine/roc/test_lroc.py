import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from idealobs.engine.roc.auc import auc
from idealobs.engine.roc.lroc import (
    compute_localization_placements,
    compute_lroc_curve,
    compute_lroc_placements,
    select_locations,
)
from idealobs.engine.roc.paired import compute_differences

RATINGS = st.sampled_from([-np.inf, -1.0, 0.0, 0.5, 2.0, np.inf])
ABSENT_CASES = st.lists(RATINGS, min_size=2, max_size=12)
PRESENT_CASES = st.lists(st.tuples(RATINGS, st.booleans()), min_size=2, max_size=12)


def compute_pair_scores(absent, present_cases):
    return np.array(
        [[is_localized * ((y > x) + 0.5 * (y == x)) for y, is_localized in present_cases] for x in absent]
    )


def simulate_search(detectability, location_count, pair_count, replicate_count):
    """Return ratings and localization results for independent normal scores; the signal is at index 0."""
    scores = np.random.default_rng(1).standard_normal((2, replicate_count, pair_count, location_count))
    scores[1, ..., 0] += detectability
    return *scores.max(axis=-1), scores[1].argmax(axis=-1) == 0


def integrate_over_signal_score(detectability, exponent):
    """Return the probability that the signal's score exceeds `exponent` signal-absent scores."""
    return stats.norm(detectability).expect(lambda x: stats.norm.cdf(x) ** exponent)


def compute_coverage(estimate, expected):
    return np.mean((estimate.low <= expected) & (expected <= estimate.high))


@given(ABSENT_CASES, PRESENT_CASES)
def test_lroc_placements_with_ties_and_infinities_match_double_loop(absent, present_cases):
    expected = compute_pair_scores(absent, present_cases)
    actual = compute_lroc_placements(np.array(absent), *map(np.array, zip(*present_cases, strict=True)))
    assert actual.absent[0] == pytest.approx(expected.mean(axis=1))
    assert actual.present[0] == pytest.approx(expected.mean(axis=0))
    area = auc(actual)
    assert area.value == pytest.approx(expected.mean())
    assert 0 <= area.low < area.high <= 1


@given(ABSENT_CASES, PRESENT_CASES)
def test_lroc_curve_without_thinning_encloses_double_loop_area(absent, present_cases):
    present, is_localized = map(np.array, zip(*present_cases, strict=True))
    x, y = compute_lroc_curve(np.array(absent), present, is_localized, 100)
    assert np.trapezoid(y, x) == pytest.approx(compute_pair_scores(absent, present_cases).mean())
    assert (x[0], y[0], x[-1], y[-1]) == pytest.approx((0, 0, 1, is_localized.mean()))


def test_lroc_curve_with_thinning_ends_at_fraction_localized():
    absent, present, is_localized = (values[0] for values in simulate_search(1.0, 4, 500, 1))
    x, y = compute_lroc_curve(absent, present, is_localized, 20)
    assert len(x) <= 20
    assert (x[-1], y[-1]) == (1, is_localized.mean())


@pytest.mark.parametrize(("detectability", "location_count"), [(0.5, 9), (1.5, 6), (3.0, 4)])
def test_intervals_in_4000_replicates_cover_93_to_97_percent(detectability, location_count):
    absent, present, is_localized = simulate_search(detectability, location_count, 100, 4000)
    area = auc(compute_lroc_placements(absent, present, is_localized))
    expected = integrate_over_signal_score(detectability, 2 * location_count - 1)
    assert 0.93 <= compute_coverage(area, expected) <= 0.97


def test_fraction_localized_in_4000_replicates_has_binomial_error_and_covers():
    is_localized = simulate_search(1.5, 6, 100, 4000)[2]
    fraction = auc(compute_localization_placements(is_localized, 80))
    assert fraction.value == pytest.approx(is_localized.mean(axis=1))
    assert fraction.standard_error == pytest.approx(stats.sem(is_localized, axis=1))
    assert 0.93 <= compute_coverage(fraction, integrate_over_signal_score(1.5, 5)) <= 0.97


def test_lroc_difference_between_arms_matches_double_loop_variance():
    absent, present, is_localized = simulate_search(1.5, 4, 30, 2)
    first, second = (
        compute_pair_scores(absent[arm], list(zip(present[arm], is_localized[arm], strict=True)))
        for arm in (0, 1)
    )
    (actual,) = compute_differences(compute_lroc_placements(absent, present, is_localized), [0], [1], 1)
    assert actual.difference == pytest.approx(np.mean(first - second))
    assert actual.standard_error == pytest.approx(
        np.hypot(*(stats.sem(np.mean(first - second, axis=axis)) for axis in (0, 1)))
    )


def test_lroc_placements_with_nan_in_mislocalized_case_are_nan_for_that_arm():
    present = np.array([[np.nan, 1.0], [1.0, 1.0]])
    actual = compute_lroc_placements(np.zeros((2, 2)), present, np.array([[False, True]] * 2))
    np.testing.assert_array_equal(actual.present, [[np.nan, np.nan], [0, 1]])


def test_lroc_placements_with_mismatched_shapes_raise():
    with pytest.raises(ValueError, match=r"is_localized has shape \(1,\); expected \(3,\)"):
        compute_lroc_placements(np.zeros(3), np.ones(3), np.array([True]))


def test_select_locations_with_several_variants_per_location_maximises_sum():
    log_ratios = 1000 + np.log([[3.0, 4.0, 2.0], [1.0, 4.0, 2.0]])
    ratings, locations = select_locations(log_ratios, np.array([0, 1, 0]))
    assert ratings == pytest.approx(1000 + np.log([5, 4]))
    assert locations.tolist() == [0, 1]
