"""Lumpy objects and their images. Lengths are in pixels, and pixel i is centred at i + 0.5."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.noise import MIN_POISSON_MEAN, GaussianNoise, Noise


class Blob(NamedTuple):
    """The Gaussian peak * exp(-|r - c|^2 / (2 width^2)) of a lump or a signal."""

    peak: float
    width: float

    def evaluate_at_squared_distances(self, squared_distances: Float64Array) -> Float64Array:
        """Return the value at each of `squared_distances` from the centre, in pixels^2."""
        return self.peak * np.exp(-0.5 * squared_distances / self.width**2)

    def compute_profiles(self, positions: Float64Array, centres: Float64Array) -> Float64Array:
        """Return 1-D unit-peak profiles, shape (len(centres), len(positions)). Both inputs are in pixels."""
        return np.exp(-0.5 * ((positions - centres[:, None]) / self.width) ** 2)

    def render_image(self, shape: Sequence[int], centres: Float64Array) -> Float64Array:
        """Return an image of `shape` that sums one blob per row of `centres`, shape (count, len(shape))."""
        *leading, last = (
            self.compute_profiles(compute_pixel_centres(side_length), centres[:, axis])
            for axis, side_length in enumerate(shape)
        )
        return self.peak * (compute_row_outer_products(leading).T @ last).reshape(shape)


class Imaging(NamedTuple):
    """The object, signal and noise model of one system, in image space."""

    shape: tuple[int, ...]
    mean_lumps: float
    lump: Blob
    signal: Blob
    signal_centre: tuple[float, ...]
    noise: Noise
    stray_counts: float = 0.0

    def sample_centres(self, rng: np.random.Generator) -> Float64Array:
        """Sample a Poisson number of uniform centres from `rng`, shape (lump_count, dimension_count)."""
        return rng.random((rng.poisson(self.mean_lumps), len(self.shape))) * self.shape

    def render_background(self, centres: Float64Array) -> Float64Array:
        """Return the signal-absent mean image for `centres`, shape (lump_count, dimension_count)."""
        return self.lump.render_image(self.shape, centres) + self.stray_counts

    def render_signal(self) -> Float64Array:
        """Return the mean image of the signal alone, of shape `shape`."""
        return self.signal.render_image(self.shape, np.array([self.signal_centre]))

    def compute_log_contrast(self, centres: Float64Array) -> float:
        """Return log(1 + s/b) at the signal peak for lumps at `centres`, shape (lump_count, dimension_count).

        This is the log ratio of the noise variances with and without the signal, so it is 0 for Gaussian
        noise.
        """
        if isinstance(self.noise, GaussianNoise):
            return 0.0
        lump_sum = self.lump.evaluate_at_squared_distances(
            ((centres - self.signal_centre) ** 2).sum(axis=1)
        ).sum()
        background = lump_sum + self.stray_counts + MIN_POISSON_MEAN
        return math.log1p(np.clip(self.signal.peak / background, -0.99, 1e9))

    def compute_signal_mass(self) -> float:
        """Return the integral of the signal relative to that of a lump."""
        return self.signal.peak / self.lump.peak * (self.signal.width / self.lump.width) ** len(self.shape)

    def compute_mean_overlap(self) -> float:
        """Return the approximate mean of the lumpy background, in units of the lump peak."""
        return self.mean_lumps * self._compute_field_fraction(math.sqrt(2 * math.pi) * self.lump.width)

    def compute_min_length_scale(self) -> float:
        """Return the approximate minimum length scale of the posterior of the centres, in pixels.

        It is the position error I^(-1/2) of an isolated lump with Fisher information I. In Gaussian noise,
        the joint motion of overlapping lumps changes the image more, which reduces the scale.
        """
        peak, width = self.lump
        dimension_count = len(self.shape)
        if isinstance(self.noise, GaussianNoise):
            field_centre = np.array([self.shape]) / 2
            difference = self.lump.render_image(
                self.shape, field_centre + 0.05 * width
            ) - self.lump.render_image(self.shape, field_centre)
            information = np.vdot(difference, self.noise.apply_covariance_power(difference, -1)) / (
                dimension_count * (0.05 * width) ** 2
            )
            information *= 1 + self.mean_lumps * self._compute_field_fraction(math.sqrt(4 * math.pi) * width)
        else:
            volume = math.prod(self.shape) * self._compute_field_fraction(math.sqrt(2 * math.pi) * width)
            information = peak / (peak + self.stray_counts) * peak * volume / width**2
        return 1 / math.sqrt(information + 4 / min(width, *self.shape) ** 2)

    def _compute_field_fraction(self, length: float) -> float:
        return math.prod(min(1.0, length / side_length) for side_length in self.shape)


def compute_pixel_centres(side_length: int) -> Float64Array:
    """Return the coordinates 0.5, 1.5, ... of the `side_length` pixels of one axis."""
    return np.arange(side_length, dtype=np.float64) + 0.5


def compute_row_outer_products(profiles: Sequence[Float64Array]) -> Float64Array:
    """Return each lump's flattened outer product of `profiles`, which have shape (lump_count, length)."""

    def compute_outer_product(left: Float64Array, right: Float64Array) -> Float64Array:
        return (left[:, :, None] * right[:, None, :]).reshape(len(left), left.shape[1] * right.shape[1])

    return reduce(compute_outer_product, profiles)


def apply_kronecker_product(matrices: Sequence[Float64Array], images: Float64Array) -> Float64Array:
    """Multiply `images`, shape (..., *image_shape), by the Kronecker product of `matrices`, one per axis."""
    first_axis = images.ndim - len(matrices)
    rotation = (*range(first_axis), *range(first_axis + 1, images.ndim), first_axis)
    for matrix in matrices:
        images = images.transpose(rotation) @ matrix.T
    return images


def build_block_sum_matrices(shape: Sequence[int], block_size: int) -> list[Float64Array]:
    """Return, for each axis of `shape`, the matrix that sums consecutive blocks of `block_size` pixels."""
    return [
        1.0 * (np.arange(side_length) // block_size == np.arange(0, side_length / block_size)[:, None])
        for side_length in shape
    ]
