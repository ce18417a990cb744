"""The prior on the organs' activities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from idealobs.engine.array_types import BoolArray, Float64Array
from idealobs.engine.truncated_normal import TruncatedNormal

HEART = 0
"""The heart's index on the organ axis."""

_TAIL_CUTOFF_SDS = 10.0
_MAX_UNIT_SD = 10.0
"""On the unit interval, a normal with this SD is uniform to a relative error of about 1e-3."""


def convert_to_activities(uptakes: Float64Array, is_ratio: ArrayLike) -> Float64Array:
    """Convert `uptakes`, shape (..., organ_count), to absolute activities of the same shape.

    `is_ratio`, shape (organ_count,), marks the uptakes that are relative to the heart's.
    """
    return np.where(is_ratio, uptakes * uptakes[..., HEART, None], uptakes)


class UnitPrior(NamedTuple):
    """The prior in the kernels' parametrisation: uptake = low + span z, for a position z in [0, 1].

    The positions are independent, with density exp(-precision (z - centre)^2 / 2). A fixed uptake has span 0,
    so it needs no special case. Each field has shape (organ_count,).
    """

    low: Float64Array
    span: Float64Array
    is_ratio: BoolArray
    centre: Float64Array
    precision: Float64Array

    def compute_activities(self, positions: Float64Array) -> Float64Array:
        """Convert `positions`, shape (..., organ_count), to absolute activities."""
        return convert_to_activities(self.low + self.span * positions, self.is_ratio)

    def compute_positions(self, activities: Float64Array) -> Float64Array:
        """Convert absolute `activities`, shape (..., organ_count), to positions clipped to [0, 1]."""
        max_heart = self.low[HEART] + self.span[HEART]
        heart = np.clip(activities[..., HEART, None], max(self.low[HEART], 1e-9 * max_heart), max_heart)
        uptakes = np.where(self.is_ratio, activities / heart, activities)
        return np.clip((uptakes - self.low) / np.where(self.span > 0, self.span, np.inf), 0, 1)


class ActivityPrior(NamedTuple):
    """Independent uptakes, each an organ's activity or the ratio of its activity to the heart's."""

    distributions: Sequence[TruncatedNormal]
    is_ratio: Sequence[bool]

    def sample_uptakes(self, uniforms: Float64Array) -> Float64Array:
        """Sample uptakes by inverting each organ's CDF at `uniforms`, shape (..., organ_count).

        With the same `uniforms`, similar priors give similar patients.
        """
        return np.stack(
            [
                distribution.compute_quantile(uniforms[..., organ_index])
                for organ_index, distribution in enumerate(self.distributions)
            ],
            axis=-1,
        )

    def sample_activities(self, uniforms: Float64Array) -> Float64Array:
        """Return `sample_uptakes(uniforms)` as absolute activities, shape (..., organ_count)."""
        return convert_to_activities(self.sample_uptakes(uniforms), self.is_ratio)

    def compute_mean(self) -> Float64Array:
        """Return E[a] for the absolute activities a, shape (organ_count,)."""
        return convert_to_activities(
            np.array([distribution.mean for distribution in self.distributions]), self.is_ratio
        )

    def compute_second_moments(self) -> Float64Array:
        """Return E[a a'], shape (organ_count, organ_count).

        Each activity is an independent factor times the heart's activity to the power 0 or 1.
        """
        means = np.array([distribution.mean for distribution in self.distributions])
        variances = np.array([distribution.variance for distribution in self.distributions])
        powers = np.array(self.is_ratio, dtype=int)
        heart = np.array([1, means[HEART], means[HEART] ** 2 + variances[HEART]])
        powers[HEART], means[HEART], variances[HEART] = 1, 1, 0
        moments: Float64Array = heart[np.add.outer(powers, powers)] * (
            np.outer(means, means) + np.diag(variances)
        )
        return moments

    def scale_activities(self, factor: float) -> "ActivityPrior":
        """Return the prior with every activity multiplied by `factor`, such as the scan time."""
        distributions = [
            distribution if is_ratio else TruncatedNormal(*(factor * value for value in distribution))
            for distribution, is_ratio in zip(self.distributions, self.is_ratio, strict=True)
        ]
        return ActivityPrior(distributions, self.is_ratio)

    def build_unit_prior(self) -> UnitPrior:
        """Reparametrise the prior on [0, 1] per organ, truncated at `_TAIL_CUTOFF_SDS` from the centre."""
        centre, width, low, high = np.array(self.distributions, dtype=np.float64).T
        low = np.maximum(low, centre - _TAIL_CUTOFF_SDS * width)
        span = np.minimum(high, centre + _TAIL_CUTOFF_SDS * width) - low
        unit_centre = np.divide(centre - low, span, out=np.full(span.size, 0.5), where=span > 0)
        precision = np.maximum(span / width, 1 / _MAX_UNIT_SD) ** 2
        return UnitPrior(low, span, np.array(self.is_ratio, dtype=np.bool_), unit_centre, precision)
