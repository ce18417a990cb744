"""A change of coordinates with unit Jacobian that straightens a curved posterior.

At high counts the product of two linear parameters is known far better than either, so the posterior is a
thin curved ridge, which an elliptical proposal mostly misses.
"""

from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.parametric.posterior import LaplaceFit, Posterior


class Shear(NamedTuple):
    """scores = straightened + curvatures * (straightened[axis] - origin)^2, with curvatures[axis] = 0."""

    axis: int
    origin: float
    curvatures: Float64Array

    @classmethod
    def from_mode(cls, posterior: Posterior, mode: LaplaceFit, axis: int) -> "Shear":
        """Fit the ridge by one Newton step of the other scores, one SD to each side of `mode` in `axis`."""
        covariance = mode.covariance
        step, others = covariance[axis] / np.sqrt(covariance[axis, axis]), np.arange(len(covariance)) != axis
        curvatures = np.zeros(len(covariance))
        for scores in (mode.scores + step, mode.scores - step):
            fit = posterior.expand(mode.class_index, mode.hypothesis, scores)
            shift = np.linalg.solve(fit.precision[others][:, others], fit.gradient[others])
            curvatures[others] += shift / (2 * covariance[axis, axis])
        return cls(axis, float(mode.scores[axis]), curvatures)

    def compute_offsets(self, points: Float64Array) -> Float64Array:
        """Return scores minus straightened scores. `points`, of shape (..., dimension), may be either."""
        return self.curvatures * (points[..., self.axis, None] - self.origin) ** 2

    def straighten_fit(self, fit: LaplaceFit) -> tuple[Float64Array, Float64Array]:
        """Return the centre and covariance of `fit` in straightened scores."""
        jacobian = np.eye(fit.scores.size)
        jacobian[:, self.axis] -= 2 * self.curvatures * (fit.scores[self.axis] - self.origin)
        return fit.scores - self.compute_offsets(fit.scores), jacobian @ fit.covariance @ jacobian.T
