"""A reduced representation of the image, on which the leapfrog integrator evaluates forces.

Lumps are smooth, so a function f of the background can be interpolated from a few nodes y: f(x) = P f(y). The
log likelihood sum g log b - b then becomes sum (P'g) log b(y) - (P'1) b(y). The nodes are those of Gaussian
quadrature over each axis's pixels, in a mapped coordinate that spaces them almost evenly (Kosloff and
Tal-Ezer, 1993), and equal the pixel centres when the counts are equal. Proposals are accepted with the exact
likelihood, so force errors reduce efficiency but add no bias.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float32Array, Float64Array, Int64Array
from idealobs.engine.lumpy.imaging import Imaging, apply_kronecker_product, compute_pixel_centres
from idealobs.engine.noise import GaussianNoise
from idealobs.engine.simd import LANE_COUNT, allocate_aligned_zeros

_MARGIN_IN_WIDTHS = 1.4
"""The length added to an axis, in lump widths, to give its ends the extra nodes that they need."""
_MIN_WINDOW_FRACTION = 0.86
"""The fraction to which a window may be shortened on the last two axes, if that saves a vector."""


class QuadratureAxis(NamedTuple):
    """The quadrature nodes of one image axis, in pixels."""

    nodes: Float64Array
    interpolation: Float64Array
    """The interpolation matrix P, shape (pixel_count, node_count)."""


class QuadratureGrid(NamedTuple):
    """An image reduced to nodes on three axes; a 2-D image is one plane. Backgrounds are in lump peaks.

    An array over the nodes has shape (plane_count * row_count, column_count), with the last axis zero-padded
    to a multiple of `LANE_COUNT`.
    """

    field: Float64Array
    width: float
    nodes: Float32Array
    """Node positions in pixels, indexed by axis and node."""
    windows: Int64Array
    """The (start, length), in nodes, of the support of a lump, indexed by axis and centre pixel."""
    window_stride: int
    """The maximum window length, rounded up to a multiple of `LANE_COUNT`."""
    max_tile_count: int
    """The maximum number of blocks of 1 x `LANE_COUNT` x `LANE_COUNT` nodes that cover a window."""
    row_count: int
    is_poisson: bool
    stray_mean: float
    image: Float32Array
    signal: Float32Array
    """The signal component that is subtracted from the image: the whole signal for Gaussian noise."""
    signal_at_nodes: Float32Array
    """The component added to a Poisson mean. P's has ringing, which could make that mean negative."""
    weight: Float32Array
    line_factors: Float32Array
    column_factors: Float32Array
    """For correlated noise, P' K^-1 P = sum_i kron(line_factors[i], column_factors[i])."""


def build_axes(imaging: Imaging, nodes_per_width: float) -> list[QuadratureAxis]:
    """Return one quadrature axis per axis of `imaging`, with about `nodes_per_width` nodes per lump width."""
    margin = _MARGIN_IN_WIDTHS * imaging.lump.width
    node_counts = [
        math.ceil(nodes_per_width * (side_length + margin) / imaging.lump.width)
        for side_length in imaging.shape
    ]
    # Rows and columns are processed `LANE_COUNT` at a time, so fewer nodes would save nothing.
    node_counts[-2:] = [max(node_count, LANE_COUNT) for node_count in node_counts[-2:]]
    return [
        _build_quadrature_axis(
            side_length, min(side_length, node_count), math.pi / 2 * side_length / (side_length + margin)
        )
        for side_length, node_count in zip(imaging.shape, node_counts, strict=True)
    ]


def build_grid(
    imaging: Imaging, image: Float64Array, axes: Sequence[QuadratureAxis], cutoff_in_widths: float
) -> QuadratureGrid:
    """Reduce `image`, shape `imaging.shape`, to the nodes of `axes`. Lumps end at `cutoff_in_widths`."""
    (peak, width), noise = imaging.lump, imaging.noise

    def reduce_to_nodes(pixels: Float64Array) -> Float64Array:
        return apply_kronecker_product([axis.interpolation.T for axis in axes], pixels)

    node_weights, signal = reduce_to_nodes(np.ones(imaging.shape)), imaging.render_signal()
    at_nodes = imaging.signal.evaluate_at_squared_distances(
        _compute_squared_distances(axes, imaging.signal_centre)
    )
    factors = np.empty((0, 0, 0)), np.empty((0, 0, 0))
    if isinstance(noise, GaussianNoise):
        image, signal = (
            peak * reduce_to_nodes(noise.apply_covariance_power(pixels, -1)) for pixels in (image, signal)
        )
        weight = node_weights * (peak / noise.sd) ** 2
        if noise.spectrum is not None:
            factors = _compute_kronecker_factors(noise, axes, peak**2)
    else:
        image = reduce_to_nodes(image)
        signal = reduce_to_nodes(signal) - node_weights * at_nodes
        weight = node_weights * peak
    nodes, windows = _build_nodes_and_windows(axes, cutoff_in_widths * width)
    max_lengths = windows[..., 1].max(axis=1).tolist()
    return QuadratureGrid(
        np.array(imaging.shape, np.float64),
        float(width),
        nodes,
        windows,
        _round_up_to_lanes(max(max_lengths)),
        math.prod(max_lengths) // LANE_COUNT**2,
        axes[-2].nodes.size,
        not isinstance(noise, GaussianNoise),
        imaging.stray_counts / peak,
        _flatten_and_pad(image),
        _flatten_and_pad(signal),
        _flatten_and_pad(at_nodes / peak),
        _flatten_and_pad(weight),
        _pad_to_lanes(factors[0]),
        _pad_to_lanes(factors[1]),
    )


@lru_cache(maxsize=16)
def _build_quadrature_axis(side_length: int, node_count: int, angle: float) -> QuadratureAxis:
    """Apply the Golub-Welsch algorithm to polynomials in sin(`angle` x), where the axis spans -1 < x < 1."""
    pixels = compute_pixel_centres(side_length)
    if node_count == side_length:
        return QuadratureAxis(pixels, np.eye(side_length))
    mapped_pixels = np.sin(angle * (2 * pixels / side_length - 1))
    basis = np.full((side_length, node_count), side_length**-0.5)
    for degree in range(1, node_count):
        polynomial = mapped_pixels * basis[:, degree - 1]
        for _ in range(2):
            polynomial -= basis[:, :degree] @ (polynomial @ basis[:, :degree])
        basis[:, degree] = polynomial / np.linalg.norm(polynomial)
    mapped_nodes, at_nodes = np.linalg.eigh(basis.T * mapped_pixels @ basis)
    return QuadratureAxis(
        (np.arcsin(mapped_nodes) / angle + 1) * side_length / 2,
        math.sqrt(side_length) * basis @ (at_nodes * at_nodes[0]),
    )


def _build_nodes_and_windows(
    axes: Sequence[QuadratureAxis], cutoff: float
) -> tuple[Float32Array, Int64Array]:
    # A window can extend past the last node, into padding that is too distant for any lump to reach.
    node_stride = _round_up_to_lanes(max(axis.nodes.size for axis in axes) + LANE_COUNT - 1)
    nodes = np.full((3, node_stride), -3 * cutoff - 1)
    pixels = compute_pixel_centres(1 + max(len(axis.interpolation) for axis in axes))
    support_bounds = pixels + np.array([[-1], [1]]) * (cutoff + 0.5)
    windows = np.tile([0, 1], (3, pixels.size, 1))
    for axis_index, axis in enumerate(axes, start=3 - len(axes)):
        nodes[axis_index, : axis.nodes.size] = axis.nodes
        starts, stops = np.searchsorted(axis.nodes, support_bounds)
        starts = np.minimum(starts, axis.nodes.size - 1)
        lengths = np.maximum(stops - starts, 1)
        if axis_index > 0:
            lengths = LANE_COUNT * np.ceil(_MIN_WINDOW_FRACTION * lengths / LANE_COUNT).astype(np.int64)
            for length in set(lengths.tolist()):
                # Select the `length` nearest nodes: a window advances at each of these midpoints.
                midpoints = (axis.nodes[:-length] + axis.nodes[length:]) / 2
                starts[lengths == length] = np.searchsorted(midpoints, pixels[lengths == length])
        windows[axis_index] = np.column_stack([starts, lengths])
    return _pad_to_lanes(nodes), windows


def _compute_kronecker_factors(
    noise: GaussianNoise, axes: Sequence[QuadratureAxis], scale: float
) -> tuple[Float64Array, Float64Array]:
    """Factor K^-1, tabulated by lag, into a few products of a line filter and a column filter, by SVD."""
    *leading, last = (axis.interpolation for axis in axes)
    shape = tuple(len(axis.interpolation) for axis in axes)
    by_lag = noise.apply_covariance_power(np.eye(1, math.prod(shape)).reshape(shape), -1)
    line_filters, singular_values, column_filters = np.linalg.svd(
        by_lag.reshape(-1, shape[-1]), full_matrices=False
    )
    is_significant = singular_values >= min(singular_values[0], 1e-4 * np.fft.rfftn(by_lag).real.min())
    lines = [
        _reduce_filter_to_nodes(lags.reshape(shape[:-1]), leading)
        for lags in (line_filters * singular_values).T[is_significant]
    ]
    return scale * np.array(lines), np.array(
        [_reduce_filter_to_nodes(lags, [last]).T for lags in column_filters[is_significant]]
    )


def _reduce_filter_to_nodes(by_lag: Float64Array, interpolations: Sequence[Float64Array]) -> Float64Array:
    """Return P' C P, where C is the circulant of `by_lag` and P the Kronecker product of `interpolations`."""
    node_counts = [matrix.shape[1] for matrix in interpolations]
    pixels = apply_kronecker_product(interpolations, np.eye(math.prod(node_counts)).reshape(-1, *node_counts))
    axes = tuple(range(1, pixels.ndim))
    filtered = np.fft.ifftn(np.fft.fftn(pixels, axes=axes) * np.fft.fftn(by_lag), axes=axes).real
    return pixels.reshape(len(pixels), -1) @ filtered.reshape(len(pixels), -1).T


def _compute_squared_distances(axes: Sequence[QuadratureAxis], position: Sequence[float]) -> Float64Array:
    squares = [(axis.nodes - coordinate) ** 2 for axis, coordinate in zip(axes, position, strict=True)]
    return np.asarray(sum(np.ix_(*squares)))


def _flatten_and_pad(values: Float64Array) -> Float32Array:
    return _pad_to_lanes(values.reshape(-1, values.shape[-1]))


def _round_up_to_lanes(node_count: int) -> int:
    return LANE_COUNT * math.ceil(node_count / LANE_COUNT)


def _pad_to_lanes(values: Float64Array) -> Float32Array:
    shape = *values.shape[:-1], _round_up_to_lanes(values.shape[-1])
    padded = allocate_aligned_zeros(math.prod(shape)).reshape(shape)
    padded[..., : values.shape[-1]] = values
    return padded
