"""Identities that every true likelihood ratio L satisfies, each estimated with its standard error."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from idealobs.engine.array_types import Float64Array
from idealobs.engine.roc.auc import Placements, apply_error_floor
from idealobs.engine.roc.log_ratios import LogRatios
from idealobs.engine.roc.variance import compute_error_of_means

_LOG_RATIO_TOLERANCE = 0.05
"""An offset or scale error in log L below this is within the samplers' accuracy, even if significant."""

_MIN_OVERLAP = 8.0
"""The minimum sum of p (1 - p) at which the regression's errors are approximately normal."""

_MAX_STEP_COUNT = 30
_TRUTH = np.array([[0.0], [1.0]])


class Check(NamedTuple):
    """The test of one identity, shape (arm_count,). It is NaN where the scores cannot test it."""

    value: Float64Array
    standard_error: Float64Array
    expected: Float64Array | float
    tolerance: Float64Array | float = np.inf
    """The acceptable deviation from `expected`; infinite for a check that is too noisy for a verdict."""


def check_moments(ratios: LogRatios) -> tuple[Check, Check]:
    """Test E[L|H0] = 1 and E[L|H1] - Var[L|H0] = 1 for each arm of `ratios`.

    Both depend on large values of L that are rare in a signal-absent sample, so its variance underestimates
    their errors. The signal-present sample contains them, and is used through E[f(L)|H0] = E[f(L) / L|H1].
    """
    absent, present = np.exp(ratios.values).swapaxes(0, 1)
    mean, mean_present, variance = absent.mean(axis=1), present.mean(axis=1), absent.var(axis=1, ddof=1)
    ratio_variance = np.maximum(variance, mean_present - 1)
    sample_variance = ((absent - mean[:, None]) ** 2).var(axis=1)
    floored = np.maximum(present, 1)
    square_variance = np.maximum(
        sample_variance, (np.square((floored - 1) ** 2) / floored).mean(axis=1) - (mean_present - 1) ** 2
    )
    pair_count = absent.shape[1]
    return (
        Check(mean, np.sqrt(ratio_variance / pair_count), 1.0),
        Check(
            mean_present - variance,
            np.sqrt((square_variance + present.var(axis=1, ddof=1)) / pair_count),
            1.0,
        ),
    )


def check_root_identity(ratios: LogRatios) -> Check:
    """Test E[sqrt(L)|H0] - E[1/sqrt(L)|H1] = 0: both terms are the Bhattacharyya coefficient B."""
    roots = np.exp(ratios.values * (0.5 - _TRUTH))
    coefficient = (2 * roots / (1 + roots**2)).mean(axis=(1, 2))
    # Each term's true variance is 1 - B^2, much of it from cases so rare that a sample may lack them.
    theoretical_error = np.sqrt(2 * np.maximum(1 - coefficient**2, 0) / roots.shape[2])
    error = np.maximum(compute_error_of_means(roots[:, 0], roots[:, 1]), theoretical_error)
    return Check((roots[:, 0] - roots[:, 1]).mean(axis=1), error, 0.0, _LOG_RATIO_TOLERANCE * coefficient)


def check_calibration(ratios: LogRatios) -> tuple[Check, Check]:
    """Test that the logistic regression of truth on log L has intercept 0 and slope 1.

    Monte Carlo error attenuates the slope to `ratios.reliability`. The errors are sandwich estimates for
    fixed class sizes, which makes the intercept's several times smaller than the inverse-information error.
    """
    x = ratios.values
    coefficients = _fit_discriminant(ratios)
    for _ in range(_MAX_STEP_COUNT):
        fitted = expit(coefficients[0, :, None, None] + coefficients[1, :, None, None] * x)
        weights, residuals = fitted * (1 - fitted), _TRUTH - fitted
        overlap = _sum_cases(weights) + 1e-12
        centre = _sum_cases(weights * x) / overlap
        offsets = x - centre[:, None, None]
        slope_information = _sum_cases(weights * offsets**2) + 1e-12
        slope_influence = residuals * offsets / slope_information[:, None, None]
        intercept_influence = residuals / overlap[:, None, None] - centre[:, None, None] * slope_influence
        step = np.array([_sum_cases(intercept_influence), _sum_cases(slope_influence)])
        coefficients += step / np.maximum(np.abs(step).max(axis=0), 1)
        is_converged = np.abs(step).max(axis=0) < 1e-3
        if not (~is_converged & (overlap > 1)).any():
            break
    intercept_error, slope_error = (
        x.shape[2] * compute_error_of_means(influence[:, 0], influence[:, 1])
        for influence in (intercept_influence, slope_influence)
    )
    testable = np.where(is_converged & (overlap >= _MIN_OVERLAP) & (slope_information > 1e-6), 1.0, np.nan)
    slope_error = np.maximum(slope_error, slope_information**-0.5)
    return (
        Check(coefficients[0] * testable, intercept_error * testable, 0.0, _LOG_RATIO_TOLERANCE),
        Check(
            coefficients[1] * testable,
            slope_error * testable,
            ratios.reliability,
            _LOG_RATIO_TOLERANCE + 1 - ratios.reliability,
        ),
    )


def _fit_discriminant(ratios: LogRatios) -> Float64Array:
    """Return the linear discriminant's intercept and slope, with the slope clipped to [-1, 1].

    Newton's method converges reliably from a slope that is too small.
    """
    absent, present = ratios.values.mean(axis=2).T
    slope = np.clip((present - absent) / ratios.variance, -1, 1)
    return np.array([-slope * (absent + present) / 2, slope])


def _sum_cases(values: Float64Array) -> Float64Array:
    total: Float64Array = values.sum(axis=(1, 2))
    return total


def check_posterior_auc(distances: Float64Array, placement_values: Placements) -> Check:
    """Test that the posterior AUC minus the Wilcoxon AUC of the same cases is 0.

    `distances` is the result of `compute_mean_distances`, shape (arm_count, 2, pair_count).
    """
    difference = 0.5 + distances.mean(axis=(1, 2)) - placement_values.present.mean(axis=1)
    error = compute_error_of_means(
        distances[:, 0] - placement_values.absent, distances[:, 1] - placement_values.present
    )
    return Check(difference, apply_error_floor(error, placement_values.pairs), 0.0)
