"""Priors in normal scores: z = Phi^-1(CDF(value)) is N(0, I), with no boundary."""

from collections.abc import Sequence

import numpy as np
from scipy.special import erf, erfinv

from idealobs.engine.array_types import Float64Array
from idealobs.engine.truncated_normal import TruncatedNormal

_UNIFORM_WIDTH_IN_RANGES = 1e4
"""A normal that is this much wider than its range is uniform to 1e-9."""
_MAX_SCORE = 7.5
"""Beyond this, erf(z / sqrt(2)) is within a few rounding errors of 1."""
_ROOT_2 = np.sqrt(2)


class ClassPrior:
    """One discrete class of objects, such as a sex, with an independent prior for each parameter.

    Parameters
    ----------
    name : the label of the class.
    weight : its prior probability, which is positive.
    distributions : one for each parameter. Infinite bounds give a normal, an infinite width a uniform,
        and equal bounds a fixed value.

    Attributes
    ----------
    free_indices : the parameters that are not fixed. A score vector has one entry for each of them.
    """

    def __init__(self, name: str, weight: float, distributions: Sequence[TruncatedNormal]) -> None:
        self.name, self.weight, self.distributions = name, weight, tuple(distributions)
        table = np.array(self.distributions, dtype=np.float64).reshape(-1, 4)
        self.free_indices = np.flatnonzero(table[:, 2] < table[:, 3])
        self._fixed_values = table[:, 2]
        self._centre, width, self._low, self._high = table[self.free_indices].T
        self._width = np.minimum(width, _UNIFORM_WIDTH_IN_RANGES * (self._high - self._low))
        self._is_unbounded = np.isinf(self._low) & np.isinf(self._high)
        erf_low, erf_high = self._compute_erf(self._low), self._compute_erf(self._high)
        self._erf_midpoint, self._mass = (erf_high + erf_low) / 2, (erf_high - erf_low) / 2

    @property
    def dimension(self) -> int:
        """The number of free parameters."""
        return self.free_indices.size

    def compute_values(self, scores: Float64Array) -> Float64Array:
        """Map scores of shape (..., dimension) to values of shape (..., parameter_count)."""
        values = np.full((*scores.shape[:-1], self._fixed_values.size), self._fixed_values)
        free_values = self._centre + self._width * self._compute_deviates(scores)
        values[..., self.free_indices] = np.minimum(np.maximum(free_values, self._low), self._high)
        return values

    def compute_scores(self, values: Float64Array) -> Float64Array:
        """Invert `compute_values`. A value on or outside a bound gets a large finite score."""
        centred = (self._compute_erf(values[..., self.free_indices]) - self._erf_midpoint) / self._mass
        scores: Float64Array = np.clip(_ROOT_2 * erfinv(np.clip(centred, -1, 1)), -_MAX_SCORE, _MAX_SCORE)
        return scores

    def compute_derivatives(self, scores: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return value'(z) and value''(z) / value'(z) for each free parameter."""
        scores = np.clip(scores, -_MAX_SCORE, _MAX_SCORE)
        deviates = self._compute_deviates(scores)
        slopes = self._mass * np.exp((deviates**2 - scores**2) / 2)
        return self._width * slopes, deviates * slopes - scores

    def _compute_erf(self, free_values: Float64Array) -> Float64Array:
        result: Float64Array = erf((free_values - self._centre) / (_ROOT_2 * self._width))
        return result

    def _compute_deviates(self, scores: Float64Array) -> Float64Array:
        """Return (value - centre) / width."""
        centred = erf(np.clip(scores, -_MAX_SCORE, _MAX_SCORE) / _ROOT_2)
        deviates = _ROOT_2 * erfinv(self._erf_midpoint + self._mass * centred)
        return np.where(self._is_unbounded, scores, deviates)
