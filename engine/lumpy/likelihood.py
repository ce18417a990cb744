"""The exact likelihood of one image, in double precision, used in both samplers' acceptance tests.

A mean image is a matrix with one row per index of the leading axes, so a lump is an outer product in any
number of dimensions. Correlated noise is independent between Hartley coefficients, so in that case every
image is stored as its Hartley transform, in which a lump is the sum of two outer products.
"""

import math
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.jit import inline_kernel, kernel
from idealobs.engine.lumpy.imaging import Imaging, compute_row_outer_products
from idealobs.engine.noise import MIN_POISSON_MEAN, GaussianNoise
from idealobs.engine.vector_math import compute_log_float64

_PROFILE_CUTOFF = 1e-24
"""Truncation threshold of a lump profile, as a fraction of its peak."""


class Likelihood(NamedTuple):
    """An image and its noise model, as flat arrays for the kernels."""

    field: Float64Array
    """The length of each image axis, in pixels."""
    peak: float
    width: float
    stray_counts: float
    image: Float64Array
    signal: Float64Array
    precision: Float64Array
    """The inverse noise variance of each element; empty for Poisson noise."""
    fourier_basis: Float64Array
    """DFT matrices, indexed by axis, real or imaginary part, pixel and frequency; empty for independent
    noise.
    """


def build_likelihood(imaging: Imaging, image: Float64Array) -> Likelihood:
    """Convert `image`, shape `imaging.shape`, and its noise model to the kernels' representation."""
    signal, noise = imaging.render_signal(), imaging.noise
    precision, fourier_basis = np.empty(0), np.empty((0, 0, 0, 0))
    if isinstance(noise, GaussianNoise):
        precision = np.full(image.size, 1 / float(noise.sd) ** 2)
        if noise.spectrum is not None:
            impulse = np.eye(1, image.size).reshape(image.shape)
            precision = (
                _compute_hartley_transform(noise.apply_covariance_power(impulse, -1)).ravel() / image.size
            )
            image, signal, fourier_basis = (
                _compute_hartley_transform(image),
                _compute_hartley_transform(signal),
                _build_fourier_basis(image.shape),
            )
    peak, width = imaging.lump
    flat = [np.array(array, np.float64).ravel() for array in (image, signal)]
    field = np.array(imaging.shape, np.float64)
    return Likelihood(
        field,
        float(peak),
        float(width),
        float(imaging.stray_counts),
        flat[0],
        flat[1],
        precision,
        fourier_basis,
    )


def _compute_hartley_transform(image: Float64Array) -> Float64Array:
    transform = np.fft.fftn(image)
    return transform.real - transform.imag


def _build_fourier_basis(shape: tuple[int, ...]) -> Float64Array:
    fourier_basis = np.zeros((len(shape), 2, max(shape), max(shape)))
    for axis, side_length in enumerate(shape):
        transform = np.fft.fft(np.eye(side_length))
        fourier_basis[axis, :, :side_length, :side_length] = transform.real, transform.imag
    return fourier_basis


@kernel
def compute_log_likelihood(likelihood: Likelihood, background: Float64Array, signal_fraction: float) -> float:
    """Return log p(g | b + signal_fraction * s) up to a constant. `background` b has shape (pixel_count,)."""
    image, signal, precision = likelihood.image, likelihood.signal, likelihood.precision
    total = 0.0
    if precision.size == 0:
        for pixel_index in range(image.size):
            mean = (
                max(background[pixel_index] + signal_fraction * signal[pixel_index], 0.0) + MIN_POISSON_MEAN
            )
            total += image[pixel_index] * compute_log_float64(mean) - mean
    else:
        for pixel_index in range(image.size):
            total -= (
                0.5
                * precision[pixel_index]
                * (image[pixel_index] - background[pixel_index] - signal_fraction * signal[pixel_index]) ** 2
            )
    return total


def compute_background(likelihood: Likelihood, centres: Float64Array) -> Float64Array:
    """Return the mean image, shape (pixel_count,), for `centres`, shape (lump_count, dimension_count)."""
    if likelihood.fourier_basis.size:
        return sum_lumps(likelihood, centres)
    *leading, last = (
        compute_axis_profiles(centres, axis, int(side_length), likelihood.width)
        for axis, side_length in enumerate(likelihood.field.tolist())
    )
    background = (compute_row_outer_products(leading).T @ (likelihood.peak * last)).ravel()
    return background + likelihood.stray_counts if likelihood.stray_counts else background


@kernel
def compute_axis_profiles(centres: Float64Array, axis: int, side_length: int, width: float) -> Float64Array:
    """Return the unit-peak profiles of `centres` along `axis`, shape (lump_count, side_length)."""
    profiles = np.empty((len(centres), side_length))
    for lump_index in range(len(centres)):
        _fill_profile(profiles[lump_index], side_length, centres[lump_index, axis], width)
    return profiles


@kernel
def sum_lumps(likelihood: Likelihood, centres: Float64Array) -> Float64Array:
    """Return the result of `compute_background` by `add_lump`, which is slower but callable from kernels."""
    background = np.empty(likelihood.image.size)
    for pixel_index in range(background.size):
        background[pixel_index] = likelihood.stray_counts
    profiles = allocate_profiles(likelihood)
    for lump_index in range(len(centres)):
        add_lump(likelihood, background, centres[lump_index], 1.0, profiles)
    return background


@inline_kernel
def allocate_profiles(likelihood: Likelihood) -> Float64Array:
    """Allocate one lump's profile buffer, shape (3, 3, max(likelihood.field)).

    The first index is the image axis; the second selects the profile or the real or imaginary part of its
    DFT.
    """
    field = likelihood.field
    profiles = np.zeros((3, 3, int(max(field[0], field[1], field[-1]))))
    # A 2-D image is a single plane.
    profiles[0, 0, 0] = profiles[0, 1, 0] = 1.0
    return profiles


@kernel
def add_lump(
    likelihood: Likelihood,
    background: Float64Array,
    centre: Float64Array,
    amplitude: float,
    profiles: Float64Array,
) -> None:
    """Add `amplitude` times one lump to `background` in place.

    Parameters
    ----------
    background : mean image, shape (pixel_count,).
    centre : in pixels, shape (dimension_count,).
    profiles : scratch buffer from `allocate_profiles`.
    """
    field, fourier_basis = likelihood.field, likelihood.fourier_basis
    fill_profiles(likelihood, centre, profiles)
    row_count, column_count, peak = int(field[-2]), int(field[-1]), amplitude * likelihood.peak
    for i in range(int(field[0]) if field.size == 3 else 1):
        for j in range(row_count):
            row_offset = np.uint64((i * row_count + j) * column_count)
            if fourier_basis.size:
                real = peak * (profiles[0, 1, i] * profiles[1, 1, j] - profiles[0, 2, i] * profiles[1, 2, j])
                imaginary = peak * (
                    profiles[0, 1, i] * profiles[1, 2, j] + profiles[0, 2, i] * profiles[1, 1, j]
                )
                for k in range(np.uint64(column_count)):
                    background[row_offset + k] += (real - imaginary) * profiles[2, 1, k]
                    background[row_offset + k] -= (real + imaginary) * profiles[2, 2, k]
            elif profiles[0, 0, i] * profiles[1, 0, j] != 0:
                height = peak * profiles[0, 0, i] * profiles[1, 0, j]
                for k in range(np.uint64(column_count)):
                    background[row_offset + k] += height * profiles[2, 0, k]


@inline_kernel
def compute_gain_upper_bound(
    likelihood: Likelihood, background: Float64Array, old_profiles: Float64Array, new_profiles: Float64Array
) -> float:
    """Return a logarithm-free upper bound on the Poisson log likelihood increase when one lump moves.

    For all x > -1, log(1 + x) <= x - x^2 / 2 + x^3 / 3, and the bound is tight for a small displacement.

    Parameters
    ----------
    background : mean counts before the move, shape (pixel_count,).
    old_profiles, new_profiles : from `fill_profiles`, before and after the move.
    """
    field, image, total = likelihood.field, likelihood.image, 0.0
    row_count, column_count = int(field[-2]), int(field[-1])
    for i in range(int(field[0]) if field.size == 3 else 1):
        for j in range(row_count):
            row_offset = np.uint64((i * row_count + j) * column_count)
            old_height = likelihood.peak * old_profiles[0, 0, i] * old_profiles[1, 0, j]
            new_height = likelihood.peak * new_profiles[0, 0, i] * new_profiles[1, 0, j]
            for k in range(np.uint64(column_count)):
                change = new_height * new_profiles[2, 0, k] - old_height * old_profiles[2, 0, k]
                x = change / (max(background[row_offset + k], 0.0) + MIN_POISSON_MEAN)
                total += image[row_offset + k] * x * (1 + x * (x * (1 / 3) - 0.5)) - change
    return total


@inline_kernel
def fill_profiles(likelihood: Likelihood, centre: Float64Array, profiles: Float64Array) -> None:
    """Fill `profiles`, from `allocate_profiles`, for a lump at `centre`, shape (dimension_count,)."""
    field, fourier_basis = likelihood.field, likelihood.fourier_basis
    for axis in range(field.size):
        parts = profiles[3 - field.size + axis]
        _fill_profile(parts[0], int(field[axis]), centre[axis], likelihood.width)
        if fourier_basis.size:
            _transform_profile(parts, fourier_basis[axis])


@inline_kernel
def _fill_profile(profile: Float64Array, side_length: int, centre: float, width: float) -> None:
    """Evaluate a Gaussian by recurrence, outward from the peak so that underflow affects only the tails."""
    peak_index = min(int(centre), side_length - 1)
    offset, curvature = peak_index + 0.5 - centre, 1 / width**2
    peak_value, ratio_decay = math.exp(-0.5 * curvature * offset**2), math.exp(-curvature)
    profile[peak_index] = peak_value
    for direction, end in ((1, side_length), (-1, -1)):
        value, ratio = peak_value, math.exp(-curvature * (0.5 + direction * offset))
        for i in range(peak_index + direction, end, direction):
            if value > _PROFILE_CUTOFF:
                value *= ratio
                ratio *= ratio_decay
                profile[i] = value
            else:
                profile[i] = 0.0


@kernel
def _transform_profile(parts: Float64Array, fourier_basis: Float64Array) -> None:
    for part_index in range(2):
        for k in range(parts.shape[1]):
            total = 0.0
            for i in range(parts.shape[1]):
                total += fourier_basis[part_index, k, i] * parts[0, i]
            parts[1 + part_index, k] = total
