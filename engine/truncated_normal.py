"""The distribution of one size or activity: a truncated normal, or its limit, the uniform."""

from functools import cache
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from idealobs.engine.array_types import Float64Array

_CUTOFF_IN_SDS = 9.0


class TruncatedNormal(NamedTuple):
    """The density proportional to exp(-((x - centre) / width)^2 / 2) on [low, high], which contains `centre`.

    It is uniform if `width` is infinite, and a point mass if `low` equals `high`.
    """

    centre: float
    width: float
    low: float
    high: float

    def compute_quantile(self, probability: ArrayLike) -> Float64Array:
        """Return the inverse CDF at `probability`, an array of any shape with values in [0, 1]."""
        from scipy.special import erf, erfinv  # Slow to import, and reading a study file does not need it.

        probabilities: Float64Array = np.asarray(probability, dtype=np.float64)
        if self.width == inf:
            return self.low + (self.high - self.low) * probabilities
        scale = np.sqrt(2) * self.width
        erf_low, erf_high = erf((self.low - self.centre) / scale), erf((self.high - self.centre) / scale)
        quantiles = self.centre + scale * erfinv(erf_low + (erf_high - erf_low) * probabilities)
        clipped: Float64Array = np.clip(quantiles, self.low, self.high)
        return clipped

    @property
    def mean(self) -> float:
        """The mean after truncation."""
        nodes, weights = self._build_quadrature()
        return float(weights @ nodes)

    @property
    def variance(self) -> float:
        """The variance after truncation."""
        nodes, weights = self._build_quadrature()
        return float(weights @ (nodes - weights @ nodes) ** 2)

    def _build_quadrature(self) -> tuple[Float64Array, Float64Array]:
        """Return nodes and weights accurate to rounding; the closed forms cancel if `width` >> high - low."""
        low = max(self.low, self.centre - _CUTOFF_IN_SDS * self.width)
        high = min(self.high, self.centre + _CUTOFF_IN_SDS * self.width)
        nodes, weights = _build_legendre_rule()
        nodes = low + (high - low) * (nodes + 1) / 2
        weights = weights * np.exp(-0.5 * ((nodes - self.centre) / self.width) ** 2)
        return nodes, weights / weights.sum()


@cache
def _build_legendre_rule() -> tuple[Float64Array, Float64Array]:
    return np.polynomial.legendre.leggauss(64)
