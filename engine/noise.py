"""Noise models: sampling, covariance, and the background-known log likelihood ratio."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from idealobs.engine.array_types import Float64Array
from idealobs.engine.jit import strict_kernel

MIN_POISSON_MEAN = 1e-12
"""Offset added to every Poisson mean in a likelihood, so that a zero background has a finite logarithm."""

_MIN_EXPANSION_MEAN = 64.0
"""Minimum mean for which the normal expansion of the Poisson quantile is accurate to one count."""


class PoissonNoise:
    """Independent Poisson noise in each bin. Means and images are in counts."""

    def sample_image(self, mean: Float64Array, rng: np.random.Generator) -> Float64Array:
        """Sample counts with the shape of `mean`, by inverse CDF from one uniform variate per bin.

        Systems with similar means therefore get correlated noise from the same `rng` state.
        """
        return compute_poisson_quantile(rng.random(mean.shape), mean)

    def log_ratio(
        self, images: Float64Array, backgrounds: Float64Array, signals: Float64Array
    ) -> Float64Array:
        """Return sum(g log(1 + s/b) - s) for each image, shape (image_count,).

        Parameters
        ----------
        images : counts g, shape (image_count, *image_shape).
        backgrounds, signals : mean counts b and s, broadcastable to `images`.
        """
        absent_mean = backgrounds + MIN_POISSON_MEAN
        present_mean = np.maximum(absent_mean + signals, MIN_POISSON_MEAN)
        return _sum_over_pixels(images * np.log(present_mean / absent_mean) - signals)

    def compute_variance(self, mean: Float64Array) -> Float64Array:
        """Return the noise variance of each bin, which equals `mean`."""
        return mean

    def apply_covariance(self, mean: Float64Array, images: Float64Array) -> Float64Array:
        """Multiply `images`, shape (..., *mean.shape), by the noise covariance diag(`mean`)."""
        return mean * images


class GaussianNoise(NamedTuple):
    """Additive stationary Gaussian noise. Correlations are periodic, so the covariance K is circulant."""

    sd: float
    spectrum: Float64Array | None = None
    """Eigenvalues of the correlation matrix in `rfftn` layout; None for white noise."""

    def sample_image(self, mean: Float64Array, rng: np.random.Generator) -> Float64Array:
        """Return `mean` plus one noise sample from `rng`, with the shape of `mean`."""
        return mean + self.apply_covariance_power(rng.standard_normal(mean.shape), 0.5)

    def log_ratio(
        self, images: Float64Array, backgrounds: Float64Array, signals: Float64Array
    ) -> Float64Array:
        """Return (g - b - s/2)' K^-1 s for each image, shape (image_count,).

        Parameters
        ----------
        images : g, shape (image_count, *image_shape), in the units of `sd`.
        backgrounds, signals : b and s, broadcastable to `images`.
        """
        return _sum_over_pixels(
            (images - backgrounds - signals / 2) * self.apply_covariance_power(signals, -1)
        )

    def compute_variance(self, mean: Float64Array) -> Float64Array:
        """Return the noise variance `sd`^2 of each bin, with the shape of `mean`."""
        return np.full(mean.shape, self.sd**2)

    def apply_covariance(self, mean: Float64Array, images: Float64Array) -> Float64Array:
        """Multiply `images`, shape (..., *image_shape), by K, which is independent of `mean`."""
        return self.apply_covariance_power(images, 1)

    def apply_covariance_power(self, images: Float64Array, exponent: float) -> Float64Array:
        """Multiply `images`, shape (..., *image_shape), by K^`exponent`."""
        scaled: Float64Array = images * float(self.sd) ** (2 * exponent)
        if self.spectrum is None:
            return scaled
        axes = tuple(range(-self.spectrum.ndim, 0))
        filtered = np.fft.rfftn(scaled, axes=axes) * self.spectrum**exponent
        return np.fft.irfftn(filtered, images.shape[axes[0] :], axes)


Noise = PoissonNoise | GaussianNoise


def compute_poisson_quantile(probability: Float64Array, mean: Float64Array) -> Float64Array:
    """Return the minimum count whose Poisson CDF is at least `probability`, which has the shape of `mean`."""
    counts = np.empty(mean.shape)
    is_small = mean < _MIN_EXPANSION_MEAN
    counts[is_small] = _compute_quantile_by_summation(
        probability[is_small], mean[is_small].astype(np.float64)
    )
    counts[~is_small] = _compute_quantile_by_expansion(
        probability[~is_small], mean[~is_small].astype(np.float64)
    )
    return counts


@strict_kernel
def _compute_quantile_by_summation(probability: Float64Array, mean: Float64Array) -> Float64Array:
    counts = np.empty(mean.size)
    for bin_index in range(mean.size):
        count, term = 0.0, math.exp(-mean[bin_index])
        remainder = probability[bin_index] - term
        # Rounding can keep the CDF just below 1, so also stop when the tail terms are negligible.
        while remainder > 0 and (count < mean[bin_index] or term > 1e-17):
            count += 1
            term *= mean[bin_index] / count
            remainder -= term
        counts[bin_index] = count
    return counts


def _compute_quantile_by_expansion(probability: Float64Array, mean: Float64Array) -> Float64Array:
    """Evaluate a Cornish-Fisher expansion, and check the CDF where its error could change the count."""
    w = special.ndtri(np.maximum(probability, 2.0**-54))
    square, sd = w * w, np.sqrt(mean)
    quantile = mean + sd * w + (2 + square) / 6 - w * (2 + square) / (72 * sd)
    error = (4 + square * (2 + square)) / (160 * mean)
    counts: Float64Array = np.floor(quantile + error)
    ambiguous_indices = np.flatnonzero(quantile - error < counts)
    counts[ambiguous_indices] -= (
        special.pdtr(counts[ambiguous_indices] - 1, mean[ambiguous_indices]) >= probability[ambiguous_indices]
    )
    return counts


def _sum_over_pixels(terms: Float64Array) -> Float64Array:
    total: Float64Array = terms.sum(axis=tuple(range(1, terms.ndim)))
    return total
