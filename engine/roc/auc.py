"""The Wilcoxon AUC, with a logit interval from DeLong's variance and that of the pool of patients."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtri, stdtrit

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.roc.chunking import split_arms
from idealobs.engine.roc.variance import Variance, estimate_variance

ALPHA = 0.05
Z_95 = float(ndtri(1 - ALPHA / 2))
_ZERO_ERROR = 1e-13


class Placements(NamedTuple):
    """For each arm and case, the fraction of the other class against which the case is correctly ordered.

    A tie counts 1/2. Either array's mean is the AUC, and their variances give its standard error (DeLong,
    DeLong and Clarke-Pearson, 1988).
    """

    absent: Float64Array
    present: Float64Array
    patients: Int64Array | None = None
    """Each case's patient index, signal-absent cases first, shape (arm_count, case_count) or, if all arms
    share them, (1, case_count). None for independent cases."""
    pool_factors: Float64Array | None = None
    """Each arm's multiplier of the pool variance, since the observer is also trained on the pool. A
    combination of arms uses the maximum. None if all are 1."""
    max_value: float = 1.0
    """The largest possible mean, which bounds the interval of a difference."""

    @property
    def pairs(self) -> int:
        """The size of the smaller class."""
        return int(min(self.absent.shape[1], self.present.shape[1]))


class Estimate(NamedTuple):
    """A value for each arm, with its 95% interval."""

    value: Float64Array
    standard_error: Float64Array
    low: Float64Array
    high: Float64Array


def placements(absent: Float64Array, present: Float64Array) -> Placements:
    """Compute placement values from `absent` and `present` scores, each of shape (arm_count, case_count).

    Each class needs at least 2 cases. An arm with a NaN score gets NaN placements.
    """
    absent, present = np.atleast_2d(absent, present)
    absent_count = absent.shape[1]
    if min(absent_count, present.shape[1]) < 2:
        raise ValueError(
            f"absent and present must each have at least 2 cases, got {absent_count} and {present.shape[1]}"
        )
    values = np.empty((len(absent), absent_count + present.shape[1]))
    for rows in split_arms(*values.shape):
        scores = np.hstack([absent[rows], present[rows]])
        values[rows] = _count_other_class_below(scores, absent_count)
        values[rows][np.isnan(scores).any(axis=1)] = np.nan
    values[:, :absent_count] = 1 - values[:, :absent_count] / present.shape[1]
    values[:, absent_count:] /= absent_count
    return Placements(values[:, :absent_count], values[:, absent_count:])


def _count_other_class_below(scores: Float64Array, absent_count: int) -> Float64Array:
    """Count the other class's scores below each score, with one sort. A tie counts 1/2."""
    order = np.argsort(scores, axis=1)
    ordered = np.take_along_axis(scores, order, axis=1)
    is_present = order >= absent_count
    present_below: Float64Array = np.cumsum(is_present, axis=1) - 0.5 * is_present
    all_below = np.broadcast_to(np.arange(scores.shape[1]) + 0.5, scores.shape)
    starts_tie = np.ones(scores.shape, bool)
    starts_tie[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    if not starts_tie.all():
        first = np.flatnonzero(starts_tie)
        sizes = np.diff(first, append=scores.size)

        def average_ties(below: Float64Array, weights: Float64Array) -> Float64Array:
            lower, upper = (below - weights / 2).ravel(), (below + weights / 2).ravel()
            return np.repeat((lower[first] + upper[first + sizes - 1]) / 2, sizes).reshape(scores.shape)

        present_below = average_ties(present_below, is_present.astype(np.float64))
        all_below = average_ties(all_below, np.ones(scores.shape))
    counts = np.empty(scores.shape)
    np.put_along_axis(counts, order, np.where(is_present, all_below - present_below, present_below), axis=1)
    return counts


def compute_zero_variance_bound(pair_count: float | Float64Array) -> Float64Array:
    """Return the upper confidence limit on the rate of an event seen in none of `pair_count` pairs.

    DeLong's variance is zero when the classes separate or all scores tie. This distribution-free bound, from
    (1 - rate)^pair_count = 2.5%, replaces the interval's half-width there.
    """
    bound: Float64Array = 1 - np.power(ALPHA / 2, 1 / pair_count)
    return bound


def apply_error_floor(error: Float64Array, pair_count: int) -> Float64Array:
    """Replace each zero in `error` by the standard error implied by `compute_zero_variance_bound`."""
    return np.where(error < _ZERO_ERROR, compute_zero_variance_bound(pair_count) / Z_95, error)


def combine_placements(
    placement_values: Placements, arm_indices: Sequence[Sequence[int]], weights: Float64Array
) -> tuple[Float64Array, Variance]:
    """Return sum_i weights[i, j] AUC[arm_indices[i][j]] for each column j, and its paired variance.

    `arm_indices` has shape (term_count, estimate_count), to which `weights` is broadcast.
    """
    indices = np.array(arm_indices, dtype=np.intp)
    weights = np.broadcast_to(weights, indices.shape)
    values, variances = [], []
    for chunk in split_arms(indices.shape[1], placement_values.pairs):
        rows, patients = indices[:, chunk], placement_values.patients
        absent, present = (
            weights[:, chunk, None] * class_values[rows]
            for class_values in (placement_values.absent, placement_values.present)
        )
        if patients is not None:
            patients = patients[None] if len(patients) == 1 else patients[rows]
        values.append(present.sum(axis=0).mean(axis=1))
        variance = estimate_variance(absent, present, patients)
        factors = (
            1.0 if placement_values.pool_factors is None else placement_values.pool_factors[rows].max(axis=0)
        )
        variances.append(variance._replace(pool=factors * variance.pool))
    return np.concatenate(values), Variance.concatenate_parts(variances)


def replace_zero_variance(variance: Variance, pair_count: int) -> Variance:
    """Replace each zero in `variance` by the variance whose 95% half-width is the zero-variance bound."""
    is_zero, critical = variance.standard_error < _ZERO_ERROR, get_critical_value(variance)
    pool = (compute_zero_variance_bound(variance.patient_count) / critical) ** 2 * (
        variance.patient_count < pair_count
    )
    cases = np.maximum((compute_zero_variance_bound(pair_count) / critical) ** 2 - pool, 0)
    return variance._replace(
        cases=np.where(is_zero, cases, variance.cases), pool=np.where(is_zero, pool, variance.pool)
    )


def get_critical_value(variance: Variance, alpha: float | Float64Array = ALPHA) -> Float64Array:
    """Return Student's two-sided quantile at level `alpha`; the normal quantile for independent cases."""
    critical: Float64Array = stdtrit(variance.degrees_of_freedom, 1 - alpha / 2)
    return critical


def estimate_auc_variance(placement_values: Placements) -> tuple[Float64Array, Variance]:
    """Return each arm's Wilcoxon statistic and its variance, shape (arm_count,)."""
    return combine_placements(placement_values, [range(len(placement_values.present))], np.ones(1))


def auc(placement_values: Placements) -> Estimate:
    """Return each arm's Wilcoxon statistic with its 95% interval, shape (arm_count,).

    A value below 0.5 is not reflected, and no interval has zero width.
    """
    value, variance = estimate_auc_variance(placement_values)
    error = replace_zero_variance(variance, placement_values.pairs).standard_error
    half_width = get_critical_value(variance) * error
    with np.errstate(divide="ignore", invalid="ignore"):
        low, high = (
            np.where(
                variance.standard_error < _ZERO_ERROR,
                np.clip(value + side * half_width, 0, 1),
                expit(logit(value) + side * half_width / (value * (1 - value))),
            )
            for side in (-1, 1)
        )
    return Estimate(value, error, low, high)


def compute_detectability(area: Float64Array) -> Float64Array:
    """Return d_a = sqrt(2) Phi^-1(area), elementwise.

    It is NaN where `area` is 0 or 1, since the data then do not bound it.
    """
    return np.where((area > 0) & (area < 1), np.sqrt(2) * ndtri(area), np.nan)


def compute_detectability_slope(d_a: Float64Array) -> Float64Array:
    """Return the derivative of d_a with respect to the AUC at `d_a`, elementwise."""
    slope: Float64Array = 2 * np.sqrt(np.pi) * np.exp(d_a**2 / 4)
    return slope
