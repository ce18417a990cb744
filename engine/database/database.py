"""The ideal observer's database of anatomies, and its forward model."""

from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float32Array, Float64Array
from idealobs.engine.database.activity import HEART, ActivityPrior

Projections = tuple[Float32Array, ...]
"""One array of shape (anatomy_count, bin_count) per source: the heart, the other organs, then the defect."""


class Database(NamedTuple):
    """Projected anatomies with their prior weights and the activity prior.

    Anatomy k with activities a has background b = sum_i a_i B_ik + stray_counts and signal
    s = -severity a_heart D_k.
    """

    projections: Projections
    totals: Float64Array
    """Each organ's projection summed over the bins, shape (anatomy_count, organ_count)."""
    weights: Float64Array
    """Each anatomy's prior probability."""
    prior: ActivityPrior
    """Scaled, so that an activity times a projection is an expected count."""
    severity: float
    stray_counts: float

    def compute_background(self, anatomy_index: int, activities: Float64Array) -> Float64Array:
        """Return b in counts, shape (bin_count,), for absolute `activities` of shape (organ_count,)."""
        organs = np.array([projection[anatomy_index] for projection in self.projections[:-1]])
        # Not a matrix product, whose rounding differs between CPU types and could change a Poisson sample.
        background: Float64Array = (activities[:, None] * organs).sum(axis=0) + self.stray_counts
        return background

    def compute_signal(self, anatomy_index: int, activities: Float64Array) -> Float64Array:
        """Return s in counts, shape (bin_count,), for absolute `activities` of shape (organ_count,)."""
        signal: Float64Array = (
            -self.severity * activities[HEART] * self.projections[-1][anatomy_index].astype(np.float64)
        )
        return signal
