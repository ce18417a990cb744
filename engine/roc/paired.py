"""Comparisons between arms that scored the same cases."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr

from idealobs.engine.array_types import Float64Array
from idealobs.engine.roc.auc import (
    ALPHA,
    Z_95,
    Estimate,
    Placements,
    combine_placements,
    compute_detectability,
    compute_detectability_slope,
    get_critical_value,
    replace_zero_variance,
)
from idealobs.engine.roc.variance import estimate_required_pairs

_POWER = 0.8
_PSEUDO_CASE = 0.5
"""Arms with nested databases differ in a few cases only, and a sample that misses those has too small a
variance. So each class gets one pseudo-case whose two placements differ by this much."""


class Difference(NamedTuple):
    """One arm's AUC minus another's."""

    difference: float
    standard_error: float
    low: float
    high: float
    """The 95% interval of this comparison alone."""
    p_value: float
    adjusted_low: float
    adjusted_high: float
    """Bonferroni's interval: those of all the comparisons made hold together with 95% confidence."""
    adjusted_p_value: float
    resolved: bool
    """Whether the adjusted interval excludes zero."""
    more_pairs: int | None
    """The additional pair count that resolves a true difference of this size with 80% power. None if no count
    does: the difference is zero, or too small for the pool of patients."""


def estimate_combination(
    placement_values: Placements, arm_indices: Sequence[Sequence[int]], weights: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return sum_i weights[i, j] AUC[arm_indices[i][j]] for each column j, and its paired standard error.

    The error is scaled by Student's quantile over `Z_95`, so that `Z_95` times it is the 95% half-width.
    """
    value, variance = combine_placements(placement_values, arm_indices, weights)
    return value, variance.standard_error * get_critical_value(variance) / Z_95


def compute_differences(
    placement_values: Placements,
    first_arms: Sequence[int],
    second_arms: Sequence[int],
    comparison_count: int | Sequence[int],
) -> list[Difference]:
    """Run a paired test of AUC[first_arms[j]] - AUC[second_arms[j]] for each j.

    `comparison_count` is the Bonferroni family size: one value, or one for each j.
    """
    value, variance = combine_placements(
        placement_values, [first_arms, second_arms], np.array([[1.0], [-1.0]])
    )
    variance = replace_zero_variance(variance, placement_values.pairs)
    if placement_values.patients is not None:
        variance = variance._replace(cases=variance.cases + 2 * (_PSEUDO_CASE / placement_values.pairs) ** 2)
    error, family_size = variance.standard_error, np.maximum(comparison_count, 1)
    unadjusted, critical = get_critical_value(variance), get_critical_value(variance, ALPHA / family_size)
    p_value = 2 * stdtr(variance.degrees_of_freedom, -np.abs(value) / error)
    resolved = np.abs(value) > critical * error
    additional_counts = (
        estimate_required_pairs(variance, placement_values.pairs, value / (critical + ndtri(_POWER)))
        - placement_values.pairs
    )

    def compute_limit(offset: Float64Array) -> Float64Array:
        return np.clip(value + offset, -placement_values.max_value, placement_values.max_value)

    unadjusted_columns = (compute_limit(-unadjusted * error), compute_limit(unadjusted * error), p_value)
    adjusted_columns = (
        compute_limit(-critical * error),
        compute_limit(critical * error),
        np.minimum(p_value * family_size, 1),
    )
    columns = [column.tolist() for column in (value, error, *unadjusted_columns, *adjusted_columns, resolved)]
    required_counts = [
        int(pair_count) if pair_count < 1e12 else None
        for pair_count in np.where(resolved, 0, additional_counts)
    ]
    return list(map(Difference._make, zip(*columns, required_counts, strict=True)))


def estimate_efficiency(
    placement_values: Placements, area: Estimate, arm_indices: Sequence[int], ideal_indices: Sequence[int]
) -> Estimate:
    """Return (d_a of `arm_indices` / d_a of `ideal_indices`)^2, with a paired delta-method interval.

    `area` is `auc(placement_values)`. The result is 0 for an AUC below 0.5, and NaN where the ideal
    observer's interval is not above 0.5.
    """
    observer_d_a = compute_detectability(area.value.take(arm_indices))
    ideal_d_a = np.where(
        area.low.take(ideal_indices) > 0.5, compute_detectability(area.value.take(ideal_indices)), np.nan
    )
    ratio = observer_d_a / ideal_d_a
    gradient = (
        np.array([compute_detectability_slope(observer_d_a), -ratio * compute_detectability_slope(ideal_d_a)])
        / ideal_d_a
    )
    _, error = estimate_combination(placement_values, [arm_indices, ideal_indices], gradient)
    value, low, high = (np.maximum(ratio + side * Z_95 * error, 0) ** 2 for side in (0, -1, 1))
    return Estimate(value, 2 * np.abs(ratio) * error, low, high)
