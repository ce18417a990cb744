"""An upper bound on an anatomy's log likelihood over all activities, from one float32 pass over the bins.

The logarithm is concave, so g log b <= g log(g / y) + y b - g for any y > 0. Take a step d from the
activities a, which changes the background b by the fraction r in each bin, and let y = (1 - r) g / b.
Then, with the gradient G and the curvature C at a, every a' satisfies

    l(a') <= l(a) + d'Cd / (2 (1 - max r)) + (G - Cd)'(a' - a).

The Newton step cancels the last term. Where the step is clipped, the prior's range bounds that term.
"""

from typing import Any, NamedTuple

import numpy as np

from idealobs.engine.array_types import Float32Array, Float64Array, Int64Array
from idealobs.engine.database.activity import HEART, UnitPrior
from idealobs.engine.database.database import Projections
from idealobs.engine.database.likelihood import allocate_stack_buffer, compute_taylor_expansion
from idealobs.engine.jit import inline_kernel, kernel

_MAX_RELATIVE_INCREASE = 0.6
"""The maximum relative increase of an activity in one step. The bound requires it to be below 1."""
_MAX_RELATIVE_DECREASE = 0.6
_MIN_ACTIVITY_FRACTION = 1e-4
"""The minimum activity as a fraction of the prior's maximum. It is positive because steps are relative."""
_RIDGE = 1e-5
_MAX_CURVATURE = 1e30


class BoundSettings(NamedTuple):
    """The arguments of `compute_likelihood_bounds` that are common to all pairings."""

    min_activities: Float64Array
    max_activities: Float64Array
    """The range of each organ's absolute activity, shape (organ_count,)."""
    severity: float
    stray_counts: float

    @staticmethod
    def from_prior(prior: UnitPrior, severity: float, stray_counts: float) -> "BoundSettings":
        """Take the activity range from the corners of the unit box of `prior`."""
        min_activities, max_activities = prior.compute_activities(np.outer([0, 1], np.ones(prior.low.size)))
        return BoundSettings(min_activities, max_activities, severity, stray_counts)


@kernel
def compute_likelihood_bounds(
    projections: Projections,
    anatomy_indices: Int64Array,
    images: Float32Array,
    image_indices: Int64Array,
    settings: BoundSettings,
    activities: Float32Array,
) -> tuple[Float64Array, Float64Array]:
    """Bound the log likelihood, under both hypotheses, of each pairing of an anatomy with an image.

    Parameters
    ----------
    anatomy_indices, image_indices
        Rows of `projections` and of `images`, shape (pairing_count,).
    images
        Counts, shape (image_count, bin_count).
    activities
        Expansion points, shape (pairing_count, organ_count). Updated in place by one Newton step.

    Returns
    -------
    The upper bounds and estimates of the maxima, each of shape (pairing_count,).
    """
    min_activities, max_activities, severity, stray_counts = settings
    source_count = len(projections)
    organ_count = source_count - 1
    upper_bounds, peak_estimates = np.empty(anatomy_indices.size), np.empty(anatomy_indices.size)
    for pairing_index in range(anatomy_indices.size):
        start = allocate_stack_buffer(projections, images)
        for i in range(organ_count):
            start[i] = min(
                max(
                    activities[pairing_index, i],
                    min_activities[i],
                    _MIN_ACTIVITY_FRACTION * max_activities[i],
                ),
                max_activities[i],
            )
        gradient = allocate_stack_buffer(projections, images)
        curvature = allocate_stack_buffer(projections, images)
        value = compute_taylor_expansion(
            projections,
            anatomy_indices[pairing_index],
            images,
            image_indices[pairing_index],
            stray_counts,
            start,
            gradient,
            curvature,
        )
        step = allocate_stack_buffer(projections, min_activities)
        _solve_newton_step(projections, gradient, curvature, start, min_activities, max_activities, step)

        linear_term = quadratic_term = max_increase = range_term = defect_term = 0.0
        for i in range(source_count):
            curvature_step = 0.0
            for j in range(organ_count):
                curvature_step += curvature[max(i, j) * source_count + min(i, j)] * step[j]
            residual = gradient[i] - curvature_step
            if i < organ_count:
                linear_term += step[i] * gradient[i]
                quadratic_term += step[i] * curvature_step / 2
                max_increase = max(max_increase, step[i] / max(start[i], 1 / _MAX_CURVATURE))
                range_term += max(
                    residual * (min_activities[i] - start[i]), residual * (max_activities[i] - start[i])
                )
                activities[pairing_index, i] = start[i] + step[i]
            else:
                defect_term = max(0.0, -residual * severity * (start[HEART] + max(step[HEART], 0.0)))
        upper_bounds[pairing_index] = value + quadratic_term / (1 - max_increase) + range_term + defect_term
        peak_estimates[pairing_index] = value + linear_term - quadratic_term + defect_term
    return upper_bounds, peak_estimates


@inline_kernel
def _solve_newton_step(
    projections: Projections,
    gradient: Any,
    curvature: Any,
    start: Any,
    min_activities: Float64Array,
    max_activities: Float64Array,
    step: Any,
) -> None:
    """Solve C d = G into `step` by Gaussian elimination, fixing each activity whose bound is active."""
    source_count = len(projections)
    organ_count = source_count - 1
    matrix = allocate_stack_buffer(projections, min_activities)
    for i in range(organ_count):
        step[i] = gradient[i]
        for j in range(organ_count):
            matrix[i * source_count + j] = curvature[max(i, j) * source_count + min(i, j)]
        is_at_bound = (
            start[i] >= max_activities[i] * (1 - _RIDGE)
            if step[i] > 0
            else start[i] <= min_activities[i] * (1 + _RIDGE)
        )
        # A weakly constrained organ gets the minimum curvature that keeps its step within the limit.
        min_curvature = abs(step[i]) / max(_MAX_RELATIVE_INCREASE * start[i], 1 / _MAX_CURVATURE)
        diagonal = max(matrix[i * source_count + i] * (1 + _RIDGE), min_curvature, 1 / _MAX_CURVATURE)
        matrix[i * source_count + i] = _MAX_CURVATURE if is_at_bound else diagonal
    for i in range(organ_count):
        matrix[i * source_count + i] = 1 / matrix[i * source_count + i]
        for j in range(organ_count):
            if j > i:
                factor = matrix[j * source_count + i] * matrix[i * source_count + i]
                step[j] -= factor * step[i]
                for k in range(organ_count):
                    if k > i:
                        matrix[j * source_count + k] -= factor * matrix[i * source_count + k]
    for reverse_index in range(organ_count):
        i = organ_count - 1 - reverse_index
        for j in range(organ_count):
            if j > i:
                step[i] -= matrix[i * source_count + j] * step[j]
        step[i] = min(
            max(step[i] * matrix[i * source_count + i], -_MAX_RELATIVE_DECREASE * start[i]),
            _MAX_RELATIVE_INCREASE * start[i],
        )
