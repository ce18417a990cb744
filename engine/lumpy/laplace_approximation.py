"""The Laplace approximation of a mode's evidence, and a goodness-of-fit test."""

import itertools
import math
from functools import reduce

import numpy as np
from scipy.linalg import cholesky
from scipy.spatial.distance import cdist

from idealobs.engine.array_types import Float64Array
from idealobs.engine.goodness_of_fit import compute_poisson_deviances, is_deviance_plausible
from idealobs.engine.lumpy.imaging import (
    Imaging,
    apply_kronecker_product,
    build_block_sum_matrices,
    compute_pixel_centres,
)
from idealobs.engine.lumpy.likelihood import compute_axis_profiles
from idealobs.engine.noise import GaussianNoise

_MAX_SD_IN_WIDTHS = 0.3
"""Standard deviation, in lump widths, assigned to directions in the null space of the Fisher matrix."""


def compute_log_occam_factor(imaging: Imaging, centres: Float64Array, signal_fraction: float) -> float:
    """Return a mode's log prior mass by the Laplace approximation: N log(density) + log det(2 pi F^-1) / 2.

    The noise is assumed constant across each lump, so the Fisher matrix F is separable by axis. The error in
    the difference between two modes is about 1.

    Parameters
    ----------
    imaging : the object and noise model.
    centres : the mode in pixels, shape (lump_count, dimension_count).
    signal_fraction : 0 for signal-absent, 1 for signal-present.
    """
    if centres.size == 0:
        return 0.0
    scales = imaging.lump.peak / _compute_noise_sd(imaging, centres, signal_fraction)
    fisher = _compute_derivative_gram_matrix(imaging, centres, scales)
    fisher.flat[:: centres.size + 1] += _compute_max_sd(imaging) ** -2 + 1e-12 * fisher.diagonal()
    factor = cholesky(fisher.T, lower=True, overwrite_a=True, check_finite=False)
    log_volume = centres.size / 2 * math.log(2 * math.pi) - np.log(factor.diagonal()).sum()
    return len(centres) * _compute_log_density(imaging) + float(log_volume)


def compute_lump_occam_range(imaging: Imaging, min_length_scale: float) -> tuple[float, float]:
    """Return the approximate minimum and maximum contribution of one lump to the log Occam factor.

    `min_length_scale` is the position error of an isolated lump, in pixels.
    """
    minimum, maximum = (
        _compute_log_density(imaging) + len(imaging.shape) * math.log(math.sqrt(2 * math.pi) * sd)
        for sd in (min_length_scale, _compute_max_sd(imaging))
    )
    return minimum, maximum


def _compute_log_density(imaging: Imaging) -> float:
    return math.log(imaging.mean_lumps) - math.log(math.prod(imaging.shape))


def _compute_max_sd(imaging: Imaging) -> float:
    return _MAX_SD_IN_WIDTHS * min(imaging.lump.width, *imaging.shape)


def passes_deviance_test(imaging: Imaging, image: Float64Array, mean: Float64Array) -> bool:
    """Return whether `image` - `mean` is consistent with the noise, per pixel and per lump-sized block.

    Both arrays have shape `imaging.shape`.
    """
    return all(
        _passes_block_deviance_test(imaging, image, mean, block_size)
        for block_size in {1, math.ceil(imaging.lump.width)}
    )


def _passes_block_deviance_test(
    imaging: Imaging, image: Float64Array, mean: Float64Array, block_size: int
) -> bool:
    block_sum_matrices = build_block_sum_matrices(image.shape, block_size)
    if isinstance(imaging.noise, GaussianNoise):
        whitened = apply_kronecker_product(
            block_sum_matrices, imaging.noise.apply_covariance_power(image - mean, -0.5)
        )
        deviances = whitened**2 / apply_kronecker_product(block_sum_matrices, np.ones(image.shape))
    else:
        counts = apply_kronecker_product(block_sum_matrices, image)
        deviances = compute_poisson_deviances(apply_kronecker_product(block_sum_matrices, mean), counts)
    # For any bin mean, the deviance has expectation at most 1.16 and variance below 2.4.
    return is_deviance_plausible(deviances.sum(), 1.16 * deviances.size, 2.4 * deviances.size, sd_count=4)


def _compute_derivative_gram_matrix(
    imaging: Imaging, centres: Float64Array, peaks: Float64Array
) -> Float64Array:
    """Return the inner products of the derivatives of lumps with `peaks`, ordered by axis and then by lump.

    Only the upper triangle is valid.
    """
    (lump_count, dimension_count), width = centres.shape, imaging.lump.width
    products = []
    for axis, side_length in enumerate(imaging.shape):
        profiles = compute_axis_profiles(centres, axis, side_length, float(width))
        if axis == 0:
            profiles *= peaks[:, None]
        slopes = profiles * ((compute_pixel_centres(side_length) - centres[:, axis, None]) / width**2)
        mixed = slopes @ profiles.T
        products.append(((profiles @ profiles.T, mixed.T), (mixed, slopes @ slopes.T)))
    gram_matrix = np.zeros((dimension_count, lump_count, dimension_count, lump_count))
    for left, right in itertools.combinations_with_replacement(range(dimension_count), 2):
        factors = (by_axis[left == axis][right == axis] for axis, by_axis in enumerate(products))
        gram_matrix[left, :, right] = reduce(np.multiply, factors)
    return gram_matrix.reshape(centres.size, centres.size)


def _compute_noise_sd(imaging: Imaging, centres: Float64Array, signal_fraction: float) -> Float64Array:
    lump, signal = imaging.lump, imaging.signal
    if isinstance(imaging.noise, GaussianNoise):
        lump_image = lump.render_image(imaging.shape, np.array([imaging.shape]) / 2)
        variance = np.vdot(lump_image, lump_image) / np.vdot(
            lump_image, imaging.noise.apply_covariance_power(lump_image, -1)
        )
        return np.full(len(centres), math.sqrt(variance))
    squared_lump_distances = np.minimum(cdist(centres, centres, "sqeuclidean"), (10 * lump.width) ** 2)
    squared_signal_distances = ((centres - imaging.signal_centre) ** 2).sum(axis=1)
    # A lump's gradient peaks one width from its centre, where its own counts are below the peak value.
    mean = (
        lump.evaluate_at_squared_distances(squared_lump_distances).sum(axis=1)
        - 0.75 * lump.peak
        + imaging.stray_counts
    )
    mean += signal_fraction * np.maximum(signal.evaluate_at_squared_distances(squared_signal_distances), 0)
    sd: Float64Array = np.sqrt(mean)
    return sd
