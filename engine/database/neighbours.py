"""A nearest-neighbour graph of anatomies in LV radius and body size, for the chain's local proposals."""

from math import isqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.jit import inline_kernel, kernel

_STEPS_PER_DIRECTION = 6
_SPAN_SDS = 6.0


class SizeGrid(NamedTuple):
    """Points in the plane of the two sizes, sorted into a square grid, column by column."""

    points: Float64Array
    """Shape (anatomy_count, 2), in SDs from the mean."""
    cell_count: int
    """The cell count along each axis."""
    cell_offsets: Int64Array
    """The index of each cell's first point, followed by the point count."""


class NeighbourGraph(NamedTuple):
    """A graph with one node per anatomy, sorted by grid cell and so approximately by the first size."""

    anatomy_indices: Int64Array
    """Each node's index in the pool."""
    sizes: SizeGrid
    edge_offsets: Int64Array
    edge_targets: Int64Array
    """Node k's neighbours are edge_targets[edge_offsets[k]:edge_offsets[k + 1]]. Edges are symmetric."""


def build_neighbour_graph(
    anatomy_indices: Int64Array, sizes: Float64Array, weights: Float64Array, step_sds: float
) -> NeighbourGraph:
    """Connect each anatomy to the nearest anatomies after Gaussian steps along either size axis.

    Every edge is also added in reverse, so a uniformly random edge is a proposal whose Hastings ratio is
    exactly the ratio of the two nodes' degrees.

    Parameters
    ----------
    anatomy_indices, weights
        Pool indices and prior weights, shape (anatomy_count,).
    sizes
        Shape (anatomy_count, 2), in any unit.
    step_sds
        The SD of a step, in SDs of `sizes`.
    """
    centred = sizes - np.average(sizes, axis=0, weights=weights)
    sds = np.sqrt(np.average(centred**2, axis=0, weights=weights))
    scaled = centred / np.where(sds > 1e-9 * np.abs(sizes).max(axis=0), sds, np.inf)
    cell_count = 2 * isqrt(len(sizes))
    cell_indices = _compute_cell_indices(scaled, cell_count)
    order = np.argsort(cell_indices, kind="stable")
    grid = SizeGrid(
        scaled[order], cell_count, np.searchsorted(cell_indices[order], np.arange(cell_count**2 + 1))
    )
    steps = step_sds * ndtri((np.arange(2 * _STEPS_PER_DIRECTION) + 0.5) / (2 * _STEPS_PER_DIRECTION))
    targets = _find_step_targets(grid, steps).ravel()
    sources = np.repeat(np.arange(len(sizes)), 2 * steps.size)
    heads, tails = np.concatenate([sources, targets]), np.concatenate([targets, sources])
    edge_offsets = np.concatenate([[0], np.cumsum(np.bincount(heads))])
    return NeighbourGraph(anatomy_indices[order], grid, edge_offsets, tails[np.argsort(heads, kind="stable")])


@inline_kernel
def find_nearest_node(sizes: SizeGrid, start_index: int, axis: int, step: float) -> int:
    """Return the node nearest to node `start_index` displaced by `step` SDs along size `axis` (0 or 1)."""
    points, cell_count, cell_offsets = sizes
    x, y = points[start_index, 0] + step * (1 - axis), points[start_index, 1] + step * axis
    nearest_index, min_squared_distance, radius = start_index, step * step, _SPAN_SDS / cell_count
    while True:
        low, high = _compute_cell_index(y - radius, cell_count), _compute_cell_index(y + radius, cell_count)
        for column_index in range(
            _compute_cell_index(x - radius, cell_count), _compute_cell_index(x + radius, cell_count) + 1
        ):
            for k in range(
                cell_offsets[column_index * cell_count + low],
                cell_offsets[column_index * cell_count + high + 1],
            ):
                squared_distance = (points[k, 0] - x) ** 2 + (points[k, 1] - y) ** 2
                nearest_index = k if squared_distance < min_squared_distance else nearest_index
                min_squared_distance = min(squared_distance, min_squared_distance)
        if min_squared_distance <= radius * radius:
            return nearest_index
        radius *= 2


@inline_kernel
def _compute_cell_index(size: float, cell_count: int) -> int:
    """Return the cell index of `size` along one axis. The outermost cells are unbounded."""
    return int(min(max((size / _SPAN_SDS + 0.5) * cell_count, 0), cell_count - 1))


@kernel
def _compute_cell_indices(points: Float64Array, cell_count: int) -> Int64Array:
    return np.array(
        [
            _compute_cell_index(x, cell_count) * cell_count + _compute_cell_index(y, cell_count)
            for x, y in points
        ]
    )


@kernel
def _find_step_targets(sizes: SizeGrid, steps: Float64Array) -> Int64Array:
    targets = np.empty((len(sizes.points), 2, steps.size), np.int64)
    for start_index in range(len(targets)):
        for axis in range(2):
            for i in range(steps.size):
                targets[start_index, axis, i] = find_nearest_node(sizes, start_index, axis, steps[i])
    return targets
