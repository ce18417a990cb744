"""Projector kernels: accumulate one view's voxels on depth planes, and convolve those onto the detector.

Projecting together with a wider collimator lengthens the loops over slices and nodes. Those loops use IEEE
arithmetic and have no reduction along their length, so each collimator's projections remain bit-identical.
"""

from math import floor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from idealobs.engine.array_types import BoolArray, Float32Array, Int64Array
from idealobs.engine.jit import kernel, strict_kernel
from idealobs.engine.spect.detector_response import Response


class Columns(NamedTuple):
    """Sparse storage of each source's non-zero voxel columns along z. Most have one or two sources."""

    starts: Int64Array
    """Index of each source's first column, then the total column count; shape (source_count + 1,)."""
    yx_indices: NDArray[np.uint32]
    """The (y, x) indices of each column, shape (column_count, 2)."""
    values: Float32Array

    @classmethod
    def from_sources(cls, sources: Float32Array) -> "Columns":
        """Extract the non-zero columns of the C-ordered `sources`, shape (source_count, z, y, x)."""
        occupied = np.asarray((sources != 0).any(axis=1))
        starts = np.cumsum([0, *map(np.count_nonzero, occupied)])
        yx_indices = np.empty((starts[-1], 2), np.uint32)
        values = np.empty((starts[-1], sources.shape[1]), np.float32)
        _copy_columns(sources, occupied, yx_indices, values)
        return cls(starts, yx_indices, values)


class View(NamedTuple):
    """One view's transmission, and affine maps (y slope, x slope, intercept) to node and plane indices."""

    node: tuple[float, float, float]
    plane: tuple[float, float, float]
    transmission: Float32Array
    y_stride: int
    x_stride: int


@strict_kernel
def _copy_columns(
    sources: Float32Array, occupied: BoolArray, yx_indices: NDArray[np.uint32], values: Float32Array
) -> None:
    first = 0
    for source_index in range(occupied.shape[0]):
        for y in range(occupied.shape[1]):
            stop = first
            for x in range(occupied.shape[2]):
                if occupied[source_index, y, x]:
                    yx_indices[stop, 0], yx_indices[stop, 1] = y, x
                    stop += 1
            for z in range(sources.shape[1]):
                for column_index in range(np.uint64(first), np.uint64(stop)):
                    values[column_index, z] = sources[source_index, z, y, yx_indices[column_index, 1]]
            first = stop


@strict_kernel
def project_view(
    columns: Columns, view: View, response: Response, planes: Float32Array, image: Float32Array
) -> None:
    """Add the projection of `columns` in `view`, blurred by `response`, to `image`.

    Parameters
    ----------
    planes : scratch buffer, shape (plane_count, node_count * slice_count); zero on entry and on return.
    image : shape (collimator_count, source_count, row_count, bin_count).
    """
    slice_count = columns.values.shape[1]
    node_count = planes.shape[1] // slice_count
    spans = np.empty((len(planes), 2), np.int64)
    transposed_plane, line = np.empty((slice_count, node_count), np.float32), np.zeros(node_count, np.float32)
    for source_index in range(image.shape[1]):
        _accumulate_planes(columns, source_index, view, response.margin, planes, spans)
        for plane_index in range(len(planes)):
            start, stop = spans[plane_index, 0], spans[plane_index, 1]
            if start >= stop:
                continue
            _transpose_and_clear(
                planes[plane_index, start * slice_count : stop * slice_count], transposed_plane
            )
            for collimator_index in range(image.shape[0]):
                taps = response.taps[
                    collimator_index, plane_index, : response.tap_counts[collimator_index, plane_index]
                ]
                origin = response.margin - response.lead_node_counts[collimator_index, plane_index]
                for row_index in range(image.shape[2]):
                    bins = image[collimator_index, source_index, row_index]
                    _convolve_axially(
                        transposed_plane,
                        response.axial[collimator_index, plane_index, row_index],
                        line[start:stop],
                    )
                    _convolve_transaxially(
                        line[origin:], start - origin, stop - origin, taps, response.nodes_per_bin, bins
                    )
            line[start:stop] = 0


@strict_kernel
def _accumulate_planes(
    columns: Columns, source_index: int, view: View, margin: int, planes: Float32Array, spans: Int64Array
) -> None:
    """Add one source's attenuated voxels to the nodes of `planes`, and record each node range in `spans`."""
    values, transmission, slice_count = columns.values, view.transmission, columns.values.shape[1]
    node_count = planes.shape[1] // slice_count
    for span_index in range(len(planes)):
        spans[span_index, 0], spans[span_index, 1] = node_count, 0
    for column_index in range(
        np.uint64(columns.starts[source_index]), np.uint64(columns.starts[source_index + 1])
    ):
        y, x = columns.yx_indices[column_index, 0], columns.yx_indices[column_index, 1]
        node_position = view.node[0] * y + view.node[1] * x + view.node[2]
        nearest_node = floor(node_position + 0.5)
        first = nearest_node - 1 + margin
        if first < 0 or first + 3 > node_count:
            continue
        distance = min(max(view.plane[0] * y + view.plane[1] * x + view.plane[2], 0.0), len(planes) - 1.001)
        front, back = np.uint64(distance), np.uint64(distance) + np.uint64(1)
        for plane_index in (front, back):
            spans[plane_index, 0] = min(spans[plane_index, 0], first)
            spans[plane_index, 1] = max(spans[plane_index, 1], first + 3)
        back_weight = np.float32(distance - int(distance))
        weights = _compute_spline_weights(np.float32(node_position - nearest_node))
        transmission_offset = np.uint64(y * view.y_stride + x * view.x_stride)
        flat_index, stride = np.uint64(first * slice_count), np.uint64(slice_count)
        # For one slice, vector loop overhead would be several times the cost of the arithmetic.
        if slice_count == 1:
            value = values[column_index, 0] * transmission[transmission_offset]
            _add_to_nodes(planes, front, flat_index, stride, weights, (np.float32(1) - back_weight) * value)
            _add_to_nodes(planes, back, flat_index, stride, weights, back_weight * value)
            continue
        for plane_index, plane_weight in ((front, np.float32(1) - back_weight), (back, back_weight)):
            for z in range(stride):
                _add_to_nodes(
                    planes,
                    plane_index,
                    flat_index + z,
                    stride,
                    weights,
                    plane_weight * (values[column_index, z] * transmission[transmission_offset + z]),
                )


@strict_kernel
def _compute_spline_weights(offset: np.float32) -> tuple[np.float32, np.float32, np.float32]:
    half = np.float32(0.5)
    before, after = half - offset, half + offset
    return half * before * before, half + before * after, half * after * after


@strict_kernel
def _add_to_nodes(
    planes: Float32Array,
    plane_index: np.uint64,
    flat_index: np.uint64,
    stride: np.uint64,
    weights: tuple[np.float32, np.float32, np.float32],
    value: np.float32,
) -> None:
    planes[plane_index, flat_index] += weights[0] * value
    planes[plane_index, flat_index + stride] += weights[1] * value
    planes[plane_index, flat_index + stride + stride] += weights[2] * value


@strict_kernel
def _transpose_and_clear(plane: Float32Array, transposed_plane: Float32Array) -> None:
    """Copy `plane`, with z innermost, to `transposed_plane`, with nodes innermost, and zero `plane`."""
    slice_count = len(transposed_plane)
    for z in range(slice_count):
        for node_index in range(plane.size // slice_count):
            transposed_plane[z, node_index] = plane[np.uint64(node_index * slice_count + z)]
    plane[:] = 0


@strict_kernel
def _convolve_axially(transposed_plane: Float32Array, weights: Float32Array, line: Float32Array) -> None:
    line[:] = 0
    for z in range(weights.size):
        weight = weights[z]
        if weight != 0:
            for node_index in range(line.size):
                line[node_index] += weight * transposed_plane[z, node_index]


@kernel
def _convolve_transaxially(
    line: Float32Array, start: int, stop: int, taps: Float32Array, stride: int, bins: Float32Array
) -> None:
    """Add to each bin the dot product of `taps` with its segment of `line`, which is 0 outside start:stop."""
    for bin_index in range(max((start - taps.size) // stride + 1, 0), min(stop // stride + 1, bins.size)):
        first, total = np.uint64(bin_index * stride), np.float32(0)
        for tap_index in range(np.uint64(taps.size)):
            total += taps[tap_index] * line[first + tap_index]
        bins[bin_index] += total
