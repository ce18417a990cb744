"""The Metropolis chain's inner loop: half the Poisson deviance of a mean image b, given the counts g.

    half deviance = sum b - g - g log(b / g)

It is a constant minus the log likelihood. Its terms are of order 1 where those of the log likelihood are of
order g log g, so float32 suffices except at high counts.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.database.activity import convert_to_activities
from idealobs.engine.database.database import Database, Projections
from idealobs.engine.database.likelihood import FLOAT32_ERROR_PER_COUNT
from idealobs.engine.database.likelihood_bound import BoundSettings, compute_likelihood_bounds
from idealobs.engine.jit import inline_kernel
from idealobs.engine.noise import MIN_POISSON_MEAN
from idealobs.engine.vector_math import compute_log

_MAX_FLOAT32_COUNTS = 20_000
"""Up to this image total, float32 changes a log likelihood ratio by less than 0.01."""
_MAX_FLOAT32_SEVERITY = 0.99
"""At a higher severity, a bin's mean can be less than the rounding error of its background."""
_MIN_NONZERO_COUNT = 1e-9
_BOUND_ITERATION_COUNT = 3


class DevianceWorkspace(NamedTuple):
    """An image and a buffer for its mean. All fields have shape (bin_count,) and one dtype."""

    counts: Any
    inverses: Any
    """1 / g, or 1 where there are no counts."""
    mean: Any

    @classmethod
    def from_image(cls, image: Float64Array, severity: float) -> "DevianceWorkspace":
        """Allocate for `image` (counts), in float32 if its total and `severity` allow, else in float64."""
        is_float32 = image.sum() <= _MAX_FLOAT32_COUNTS and severity <= _MAX_FLOAT32_SEVERITY
        float_type = np.float32 if is_float32 else np.float64
        inverses = 1 / np.where(image > _MIN_NONZERO_COUNT, image, 1)
        return cls(image.astype(float_type), inverses.astype(float_type), np.empty(image.size, float_type))


def compute_half_deviance_bounds(
    database: Database, anatomy_indices: Int64Array, image: Float64Array
) -> Float64Array:
    """Return a lower bound over all activities on the signal-absent half deviance of `image`.

    `image` holds counts, shape (bin_count,). The result has the shape of `anatomy_indices`.
    """
    bounds = np.array(
        [(distribution.low, distribution.high) for distribution in database.prior.distributions], np.float64
    ).T.copy()
    min_activities, max_activities = convert_to_activities(bounds, database.prior.is_ratio)
    settings = BoundSettings(min_activities, max_activities, 0.0, database.stray_counts + MIN_POISSON_MEAN)
    activities = np.tile(database.prior.compute_mean().astype(np.float32), (anatomy_indices.size, 1))
    images, image_indices = image[None].astype(np.float32), np.zeros_like(anatomy_indices)
    for _ in range(_BOUND_ITERATION_COUNT):
        upper_bounds, _ = compute_likelihood_bounds(
            database.projections, anatomy_indices, images, image_indices, settings, activities
        )
    lower_bounds: Float64Array = (
        np.sum(xlogy(image, image) - (1 + FLOAT32_ERROR_PER_COUNT) * image) - upper_bounds
    )
    return lower_bounds


@inline_kernel
def set_background(
    workspace: DevianceWorkspace,
    projections: Projections,
    anatomy_index: int,
    activities: Any,
    stray_counts: float,
) -> None:
    """Write the background of `anatomy_index` at absolute `activities` to `workspace.mean`."""
    mean = workspace.mean
    for bin_index in range(mean.size):
        total = mean.dtype.type(stray_counts)
        for organ_index in range(len(projections) - 1):
            total += activities[organ_index] * projections[organ_index][anatomy_index, bin_index]
        mean[bin_index] = total


@inline_kernel
def subtract_defect(
    workspace: DevianceWorkspace,
    projections: Projections,
    anatomy_index: int,
    defect_activity: float,
    min_mean: float,
) -> None:
    """Subtract `defect_activity` times the defect's projection from `workspace.mean`.

    The result is clamped at `min_mean`: at severity 1, rounding can subtract more than the heart's counts.
    """
    mean, float_type = workspace.mean, workspace.mean.dtype.type
    for bin_index in range(mean.size):
        mean[bin_index] = max(
            mean[bin_index] - float_type(defect_activity) * projections[-1][anatomy_index, bin_index],
            float_type(min_mean),
        )


@inline_kernel
def compute_half_deviance(workspace: DevianceWorkspace) -> float:
    """Return half the deviance of `workspace.mean`, given `workspace.counts`."""
    counts, inverses, mean = workspace
    total = mean.dtype.type(0)
    for bin_index in range(mean.size):
        total += (
            mean[bin_index]
            - counts[bin_index]
            - counts[bin_index] * compute_log(mean[bin_index] * inverses[bin_index])
        )
    return float(total)
