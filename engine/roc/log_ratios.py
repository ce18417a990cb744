"""Estimated log likelihood ratios: the AUC from their posteriors, and the AUC loss from Monte Carlo error."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.roc.auc import Estimate, apply_error_floor, get_critical_value
from idealobs.engine.roc.variance import estimate_variance

_MAX_LOG_RATIO = 30.0
_MIN_RELIABILITY = 0.25


class LogRatios(NamedTuple):
    """Estimates of log L, for classes of equal size."""

    values: Float64Array
    """Shape (arm_count, 2, pair_count), signal-absent first."""
    variance: Float64Array
    """The within-class variance, shape (arm_count,)."""
    reliability: Float64Array
    """The fraction of that variance which is not Monte Carlo error."""


def build_log_ratios(absent: Float64Array, present: Float64Array, error_variance: Float64Array) -> LogRatios:
    """Clip and stack `absent` and `present` scores, each of shape (arm_count, pair_count).

    `error_variance` is each arm's mean squared Monte Carlo error.
    """
    # Beyond the clip a posterior probability is 0 or 1 anyway, and L^2 stays finite.
    values = np.clip(np.stack([absent, present], axis=1), -_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    variance = values.var(axis=2, ddof=1).mean(axis=1) + 1e-30
    return LogRatios(values, variance, np.maximum(1 - error_variance / variance, _MIN_RELIABILITY))


def estimate_auc_loss(ratios: LogRatios) -> Float64Array:
    """Return each arm's AUC loss from Monte Carlo error, for normal log L, whose true variance is d^2."""
    squared = ratios.reliability * ratios.variance
    loss: Float64Array = ndtr(np.sqrt(squared / 2)) - ndtr(np.sqrt(ratios.reliability * squared / 2))
    return loss


def compute_mean_distances(ratios: LogRatios) -> Float64Array:
    """Return each case's mean |p - p'| over all cases, with p = L / (1 + L), shaped like `ratios.values`."""
    arm_count, _, pair_count = ratios.values.shape
    # Monte Carlo error inflates the variance, and so the AUC estimate. Shrink the scores to remove it.
    centre = ratios.values.mean(axis=2, keepdims=True)
    shrunk = centre + (ratios.values - centre) * np.sqrt(ratios.reliability)[:, None, None]
    posterior = expit(shrunk).reshape(arm_count, 2 * pair_count)
    order = np.argsort(posterior, axis=1)
    ordered = np.take_along_axis(posterior, order, axis=1)
    cumulative = np.cumsum(ordered, axis=1)
    sums = (
        ordered * (2 * np.arange(1, 2 * pair_count + 1) - 2 * pair_count)
        + cumulative[:, -1:]
        - 2 * cumulative
    )
    np.put_along_axis(posterior, order, sums / (2 * pair_count), axis=1)
    distances: Float64Array = posterior.reshape(ratios.values.shape)
    return distances


def estimate_posterior_auc(
    ratios: LogRatios, distances: Float64Array, patient_indices: Int64Array | None = None
) -> Estimate:
    """Estimate AUC = 1/2 + mean |p - p'|, which holds only for a true likelihood ratio.

    `distances` is `compute_mean_distances(ratios)`. `patient_indices` is `Placements.patients` of these arms.
    """
    pair_count = distances.shape[2]
    value = 0.5 + distances.mean(axis=(1, 2))
    clusters = None if patient_indices is None else patient_indices[None]
    variance = estimate_variance(distances[None, :, 0], distances[None, :, 1], clusters)
    sampling = variance.standard_error / ratios.reliability
    # The Monte Carlo correction is approximate, and its error does not decrease with the pair count.
    error = apply_error_floor(np.hypot(sampling, estimate_auc_loss(ratios) / 2), pair_count)
    half_width = get_critical_value(variance) * error
    return Estimate(value, error, np.maximum(value - half_width, 0.5), np.minimum(value + half_width, 1))
