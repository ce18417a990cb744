"""Channels: the linear image features to which the channelized Hotelling observer is restricted."""

from collections.abc import Sequence
from itertools import islice, product

import numpy as np
from scipy.special import eval_genlaguerre, eval_hermite

from idealobs.engine.array_types import Float64Array

MAX_SECTOR_COUNT = 8
"""Above this view count, adjacent views share channels, so memory is linear in the views, not quadratic."""

_MIN_WIDTH_PIXELS = 1.0


def build_laguerre_gauss_channels(
    shape: Sequence[int], centre: Sequence[float], width: float, channel_count: int
) -> Float64Array:
    """Return rotationally symmetric unit-norm channels in D dimensions, shape (channel_count, *shape).

        u_p(r) = exp(-r^2 / (2 width^2)) L_p^(D/2 - 1)(r^2 / width^2)

    They are orthogonal, and the first is a Gaussian with sigma `width`. `centre` and `width` are in pixels,
    and pixel i is centred at i + 0.5.
    """
    squared = sum(offset**2 for offset in _compute_offsets(shape, centre)) / np.float64(width**2)
    envelope = np.exp(-squared / 2)
    channels = [
        envelope * eval_genlaguerre(order, len(shape) / 2 - 1, squared) for order in range(channel_count)
    ]
    return _normalise_channels(np.array(channels))


def build_projection_channels(signal: Float64Array, channel_count: int) -> Float64Array:
    """Return `channel_count` channels per sector of views, shape (total channel count, *signal.shape).

    `signal` is the mean signal, with the views on its first axis. Neither a defect's projection nor its
    background is symmetric, so the channels are Hermite-Gauss functions, odd orders included, with the
    centroid and SD of the signal in each view.
    """
    views = np.abs(np.atleast_2d(signal))
    sector_count = min(len(views), MAX_SECTOR_COUNT)
    channels = np.zeros((sector_count, channel_count, *views.shape))
    for index, view in enumerate(views):
        if view.any():
            functions = _build_hermite_gauss_channels(view, channel_count)
            channels[index * sector_count // len(views), : len(functions), index] = view.max() * functions
    return _normalise_channels(channels.reshape(sector_count * channel_count, *signal.shape))


def _build_hermite_gauss_channels(view: Float64Array, channel_count: int) -> Float64Array:
    """Return the `channel_count` functions of lowest total degree, at most one per pixel of `view`."""
    weights = view / view.sum()
    scaled = []
    for position in _compute_offsets(view.shape, [0.0] * view.ndim):
        offset = position - np.sum(weights * position)
        scaled.append(offset / max(np.sqrt(np.sum(weights * offset**2)), _MIN_WIDTH_PIXELS))
    degrees = sorted(product(*(range(min(channel_count, length)) for length in view.shape)), key=sum)
    functions = np.ones((min(channel_count, len(degrees)), *view.shape))
    for function, degree in zip(functions, islice(degrees, channel_count), strict=True):
        for order, x in zip(degree, scaled, strict=True):
            function *= eval_hermite(order, x) * np.exp(-(x**2) / 2)
    return _normalise_channels(functions)


def _compute_offsets(shape: Sequence[int], centre: Sequence[float]) -> Sequence[Float64Array]:
    axes = [np.arange(length) + 0.5 - middle for length, middle in zip(shape, centre, strict=True)]
    return np.meshgrid(*axes, indexing="ij", sparse=True)


def _normalise_channels(channels: Float64Array) -> Float64Array:
    for channel in channels:
        channel /= np.linalg.norm(channel) or 1.0
    return channels
