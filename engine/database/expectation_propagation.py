"""The integral of a Gaussian likelihood over the prior on activities, by expectation propagation.

Each organ's truncated prior is approximated by a Gaussian site that matches the mass, mean and variance of
that organ's posterior (Minka 2001). So a fit with an active bound needs no constrained optimiser, and the
integral includes the effect of the bound.
"""

import math

import numpy as np

from idealobs.engine.array_types import BoolArray, Float64Array
from idealobs.engine.database.activity import HEART, UnitPrior
from idealobs.engine.database.truncated_moments import compute_truncated_moments
from idealobs.engine.jit import inline_kernel, kernel

_MAX_SWEEP_COUNT = 30
_MIN_UPTAKE_RATIO = 0.3
"""A step scales an uptake by at least this factor. Newton's method overshoots a logarithm from above."""
_LINEAR_RANGE_FRACTION = 0.05
"""This relative change in an uptake causes about the same expansion error as a step of one SD."""
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(3)
_WEIGHTS /= _WEIGHTS.sum()


@kernel
def integrate_expansions(
    expansions: tuple[Float64Array, Float64Array, Float64Array],
    prior: UnitPrior,
    severity: float,
    positions: Float64Array,
    sites: Float64Array,
    tolerances: Float64Array,
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Integrate each second-order expansion of a log likelihood over `prior`.

    Parameters
    ----------
    expansions
        The result of `compute_taylor_expansions` at `positions`. The derivatives are overwritten.
    severity
        The fraction of the heart's activity that the defect removes; 0 for signal-absent.
    positions
        Shape (fit_count, organ_count). Moved in place towards the posterior mean.
    sites
        Precision and precision times mean, shape (fit_count, organ_count, 2). Updated in place.
    tolerances
        Convergence tolerances in squared SDs, shape (fit_count,).

    Returns
    -------
    The log integral, the log integrand at the posterior mean, and the squared step length in SDs, each of
    shape (fit_count,).
    """
    values, gradients, curvatures = expansions
    low, span, is_ratio, centre, precision = prior
    fit_count, organ_count = positions.shape
    log_integrals, log_peaks, squared_steps = np.empty(fit_count), np.empty(fit_count), np.empty(fit_count)
    covariance = np.empty((organ_count, organ_count))
    mean = np.empty(organ_count)
    column = np.empty(organ_count)
    for fit_index in range(fit_count):
        _transform_derivatives(gradients, curvatures, fit_index, prior, severity, positions)
        for i in range(organ_count):
            # From here on, the origin is the current position.
            sites[fit_index, i, 1] -= sites[fit_index, i, 0] * positions[fit_index, i]
            for j in range(organ_count):
                covariance[i, j] = curvatures[fit_index, i, j]
            covariance[i, i] += sites[fit_index, i, 0]
        _invert_matrix(covariance)
        for i in range(organ_count):
            mean[i] = 0.0
            for j in range(organ_count):
                mean[i] += covariance[i, j] * (gradients[fit_index, j] + sites[fit_index, j, 1])

        exponent = mass = 0.0
        for _ in range(_MAX_SWEEP_COUNT):
            exponent, mass, change = 0.0, 1.0, 0.0
            for i in range(organ_count):
                inverse = 1 / covariance[i, i]
                cavity_precision = max(inverse - sites[fit_index, i, 0], 0.0)
                cavity_precision_mean = mean[i] * inverse - sites[fit_index, i, 1]
                offset = centre[i] - positions[fit_index, i]
                log_scale, scaled_mass, tilted_mean, tilted_variance = compute_truncated_moments(
                    cavity_precision + precision[i],
                    cavity_precision_mean + precision[i] * offset,
                    -positions[fit_index, i],
                )
                tilted_precision = 1 / tilted_variance
                sites[fit_index, i, 0] = tilted_precision - cavity_precision
                sites[fit_index, i, 1] = tilted_mean * tilted_precision - cavity_precision_mean
                exponent += log_scale - (precision[i] * offset**2 + tilted_mean**2 * tilted_precision) / 2
                mass *= scaled_mass * scaled_mass * tilted_precision
                shift, variance_ratio = tilted_mean - mean[i], tilted_variance * inverse
                change += shift * shift * tilted_precision + (1 - variance_ratio) ** 2
                _set_marginal(covariance, mean, column, i, shift, variance_ratio)
            if change < 10 * tolerances[fit_index]:
                break

        heart = low[HEART] + span[HEART] * positions[fit_index, HEART]
        marginal = mean[HEART], covariance[HEART, HEART]
        exponent += _integrate_heart_uptake(
            gradients,
            curvatures,
            sites,
            fit_index,
            is_ratio,
            span[HEART] / heart,
            marginal,
            covariance,
            column,
        )
        log_peak, squared_step, relative_step = values[fit_index], 0.0, 0.0
        for i in range(organ_count):
            sites[fit_index, i, 1] += sites[fit_index, i, 0] * positions[fit_index, i]
            log_peak += (
                gradients[fit_index, i] * mean[i]
                - precision[i] * (positions[fit_index, i] + mean[i] - centre[i]) ** 2 / 2
            )
            uptake = low[i] + span[i] * (positions[fit_index, i] + max(mean[i], 0.0))
            relative_step += (span[i] * mean[i] / max(_LINEAR_RANGE_FRACTION * uptake, 1e-300)) ** 2
            for j in range(organ_count):
                squared_step += mean[i] * curvatures[fit_index, i, j] * mean[j]
        log_integrals[fit_index] = values[fit_index] + exponent + math.log(mass) / 2
        log_peaks[fit_index], squared_steps[fit_index] = (
            log_peak - squared_step / 2,
            squared_step + relative_step,
        )
        _update_positions(positions, fit_index, mean, low, span, is_ratio)
    return log_integrals, log_peaks, squared_steps


@inline_kernel
def _transform_derivatives(
    gradients: Float64Array,
    curvatures: Float64Array,
    fit_index: int,
    prior: UnitPrior,
    severity: float,
    positions: Float64Array,
) -> None:
    """Apply the first-order chain rule in place, from projection coefficients to positions."""
    low, span, is_ratio, _, _ = prior
    organ_count = low.size
    for i in range(organ_count, 0, -1):
        # The heart's uptake also scales the defect and each organ that is given as a ratio.
        factor = -severity if i == organ_count else is_ratio[i] * (low[i] + span[i] * positions[fit_index, i])
        gradients[fit_index, HEART] += factor * gradients[fit_index, i]
        for j in range(organ_count + 1):
            curvatures[fit_index, HEART, j] += factor * curvatures[fit_index, i, j]
        for j in range(organ_count + 1):
            curvatures[fit_index, j, HEART] += factor * curvatures[fit_index, j, i]
    heart = low[HEART] + span[HEART] * positions[fit_index, HEART]
    for i in range(organ_count):
        factor = span[i] * heart if is_ratio[i] else span[i]
        gradients[fit_index, i] *= factor
        for j in range(organ_count):
            curvatures[fit_index, i, j] *= factor
            curvatures[fit_index, j, i] *= factor


@inline_kernel
def _invert_matrix(matrix: Float64Array) -> None:
    """Invert a positive definite matrix in place."""
    size = len(matrix)
    for i in range(size):
        pivot = 1 / matrix[i, i]
        matrix[i, i] = 1.0
        for k in range(size):
            matrix[i, k] *= pivot
        for j in range(size):
            if j != i:
                factor = matrix[j, i]
                matrix[j, i] = 0.0
                for k in range(size):
                    matrix[j, k] -= factor * matrix[i, k]


@inline_kernel
def _set_marginal(
    covariance: Float64Array,
    mean: Float64Array,
    column: Float64Array,
    i: int,
    shift: float,
    variance_ratio: float,
) -> None:
    """Shift variable `i` and scale its variance, preserving the others' conditional distribution."""
    variance = covariance[i, i]
    inverse = 1 / variance
    for j in range(mean.size):
        column[j] = covariance[i, j] * inverse
    for j in range(mean.size):
        mean[j] += column[j] * shift
        for k in range(mean.size):
            covariance[j, k] -= column[j] * column[k] * variance * (1 - variance_ratio)
    # Recompute row and column i: the subtraction above cancels when a bound greatly reduces the variance.
    for j in range(mean.size):
        covariance[i, j] = covariance[j, i] = column[j] * variance * variance_ratio


@inline_kernel
def _update_positions(
    positions: Float64Array,
    fit_index: int,
    step: Float64Array,
    low: Float64Array,
    span: Float64Array,
    is_ratio: BoolArray,
) -> None:
    """Apply `step` along a line in absolute activities, in which the likelihood is closest to Gaussian."""
    step_scale = 1.0
    heart_change = span[HEART] * step[HEART] / (low[HEART] + span[HEART] * positions[fit_index, HEART])
    if heart_change < _MIN_UPTAKE_RATIO - 1:
        step_scale = (_MIN_UPTAKE_RATIO - 1) / heart_change
    for i in range(step.size):
        displacement = (
            step_scale * step[i] / (1 + step_scale * heart_change) if is_ratio[i] else step_scale * step[i]
        )
        min_position = _MIN_UPTAKE_RATIO * positions[fit_index, i] - (1 - _MIN_UPTAKE_RATIO) * low[i] / max(
            span[i], 1e-300
        )
        positions[fit_index, i] = min(max(positions[fit_index, i] + displacement, min_position, 0.0), 1.0)


@inline_kernel
def _integrate_heart_uptake(
    gradients: Float64Array,
    curvatures: Float64Array,
    sites: Float64Array,
    fit_index: int,
    is_ratio: BoolArray,
    relative_slope: float,
    marginal: tuple[float, float],
    matrix: Float64Array,
    precision_mean: Float64Array,
) -> float:
    """Return the log integral of the expansion times the sites, by Gauss-Hermite quadrature over the heart.

    The activity of an organ given as a ratio is a product of two uptakes, which the chain rule linearised. At
    a fixed heart uptake it is exactly linear, and the Gaussian integral over the other organs is exact.
    """
    mean, variance = marginal
    organ_count, sd = precision_mean.size, math.sqrt(variance)
    max_exponent = total = 0.0
    for node_index in range(_NODES.size):
        offset = mean + sd * _NODES[node_index]
        heart_ratio = max(1 + relative_slope * offset, _MIN_UPTAKE_RATIO)
        heart_precision = curvatures[fit_index, HEART, HEART] + sites[fit_index, HEART, 0]
        exponent = offset * (
            gradients[fit_index, HEART] + sites[fit_index, HEART, 1] - heart_precision * offset / 2
        )
        for i in range(1, organ_count):
            scale = heart_ratio if is_ratio[i] else 1.0
            precision_mean[i] = (
                scale * (gradients[fit_index, i] - curvatures[fit_index, i, HEART] * offset)
                + sites[fit_index, i, 1]
            )
            for j in range(1, i + 1):
                matrix[i, j] = scale * curvatures[fit_index, i, j] * (heart_ratio if is_ratio[j] else 1.0)
            matrix[i, i] += sites[fit_index, i, 0]
        determinant = variance
        for i in range(1, organ_count):
            inverse = 1 / matrix[i, i]
            determinant *= inverse
            exponent += precision_mean[i] * precision_mean[i] * inverse / 2
            for j in range(i + 1, organ_count):
                precision_mean[j] -= matrix[j, i] * inverse * precision_mean[i]
                for k in range(i + 1, j + 1):
                    matrix[j, k] -= matrix[j, i] * inverse * matrix[k, i]
        exponent += _NODES[node_index] ** 2 / 2
        if node_index == 0 or exponent > max_exponent:
            max_exponent, total = exponent, total * math.exp(min(max_exponent - exponent, 0.0))
        total += _WEIGHTS[node_index] * math.sqrt(determinant) * math.exp(exponent - max_exponent)
    return max_exponent + math.log(total)
