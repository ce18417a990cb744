"""The exact mean and covariance of lumpy images, by Campbell's theorem.

For lumps of image l(r - c) at density rho, the mean is rho times the integral of l(r - c) over the field,
and the covariance rho times that of l(r - c) l(r' - c). Both factor into one term for each axis.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from idealobs.engine.array_types import Float64Array
from idealobs.engine.lumpy.imaging import (
    Imaging,
    apply_kronecker_product,
    compute_pixel_centres,
    compute_row_outer_products,
)
from idealobs.engine.moments import Moments


def compute_moments(imaging: Imaging) -> Moments:
    """Return the image moments of `imaging`, with the covariance stored as one square matrix per axis."""
    peak, width = imaging.lump
    signal = imaging.render_signal()
    mean = compute_mean_background(imaging) + signal / 2
    factors = [_compute_axis_covariance(side_length, width) for side_length in imaging.shape]
    scale = imaging.mean_lumps * peak**2

    def apply_covariance(images: Float64Array) -> Float64Array:
        return scale * apply_kronecker_product(factors, images) + imaging.noise.apply_covariance(mean, images)

    variance = scale * _compute_outer_product(
        [factor.diagonal() for factor in factors]
    ) + imaging.noise.compute_variance(mean)
    return Moments(signal, variance, apply_covariance)


def compute_variant_moments(variants: Sequence[Imaging]) -> tuple[list[Moments], Float64Array]:
    """Return the moments of each of `variants`, which differ only in the signal, and their class midpoints.

    A scanning observer with template w_j scores variant j by w_j'(g - midpoints[j]). The midpoints are the
    mean background plus half of each signal, shape (variant_count, *image_shape).
    """
    moments = [compute_moments(imaging) for imaging in variants]
    signals = np.array([variant_moments.signal for variant_moments in moments])
    return moments, compute_mean_background(variants[0]) + signals / 2


def compute_mean_background(imaging: Imaging) -> Float64Array:
    """Return the signal-absent image averaged over objects, shape `imaging.shape`."""
    peak, width = imaging.lump
    axes = [
        _compute_mean_profile(compute_pixel_centres(side_length), side_length, width)
        for side_length in imaging.shape
    ]
    return imaging.mean_lumps * peak * _compute_outer_product(axes) + imaging.stray_counts


def _compute_mean_profile(positions: Float64Array, side_length: int, width: float) -> Float64Array:
    """Return the mean at `positions` of a unit-peak Gaussian with centre uniform on [0, side_length]."""
    inside: Float64Array = ndtr((side_length - positions) / width) - ndtr(-positions / width)
    return math.sqrt(2 * math.pi) * width / side_length * inside


def _compute_axis_covariance(side_length: int, width: float) -> Float64Array:
    """Return the mean product of the profile at two pixels, a narrower Gaussian about their midpoint."""
    x, y = compute_pixel_centres(side_length), compute_pixel_centres(side_length)[:, None]
    return np.exp(-(((x - y) / (2 * width)) ** 2)) * _compute_mean_profile(
        (x + y) / 2, side_length, width / math.sqrt(2)
    )


def _compute_outer_product(axes: list[Float64Array]) -> Float64Array:
    return compute_row_outer_products([axis[None] for axis in axes]).reshape([axis.size for axis in axes])
