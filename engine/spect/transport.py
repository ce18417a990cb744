"""Photon transport on a coarse grid by discrete ordinates: the scatter model's view-independent part."""

from functools import cache, lru_cache
from math import floor, pi
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float32Array, Float64Array, Int64Array
from idealobs.engine.jit import kernel
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.compton import compute_angular_density, compute_scatter_coefficients
from idealobs.engine.spect.detector import EnergyWindow

_AZIMUTH_COUNTS = (20, 16, 8)
"""The number of directions at each positive Gauss-Legendre node of sin(elevation), from the equator."""
_SUBDIVISION_COUNT = 4
_AXIAL_PADDING = 5
"""More than the number of cells that any direction advances along z in one step."""
_MAX_STEP_OPTICAL_DEPTH = 3.0
"""The rational approximation of a step's transmission reaches 0 here."""


class _Ordinates(NamedTuple):
    """Directions with z > 0. Each also represents its reflection in the xy plane."""

    directions: Float64Array
    """Unit vectors (x, y, z), shape (direction_count, 3)."""
    solid_angles: Float64Array
    subdirections: Float64Array
    """Vectors (x, y) that subdivide each direction's azimuth interval, shape (direction_count, n, 2)."""


def compute_track_lengths(
    emission: Float32Array, attenuation_per_cell: Float32Array, output_slices: range, axially_uniform: bool
) -> Float32Array:
    """Return the path length in each cell, in cell widths, if all photons were emitted along each ordinate.

    Parameters
    ----------
    emission : photons emitted in each cubic cell, shape (y, x, z, source_count).
    attenuation_per_cell : the attenuation coefficient times the cell width, shape (y, x, z).
    output_slices : the z indices of the result.
    axially_uniform : if True, the single slice extends without limit along z.

    Returns
    -------
    Shape (y * x, direction_count, len(output_slices) * source_count).
    """
    depth, width, _, source_count = emission.shape
    directions = _build_ordinates().directions
    lengths = np.empty((depth, width, len(directions), len(output_slices) * source_count), np.float32)
    # Photons do not reverse along z, so each sweep spans only its first source to the last output slice.
    slices = [output_slices[0], output_slices[-1], *np.flatnonzero(np.any(emission.any(axis=(0, 1)), axis=1))]
    sweep_ranges = np.array([(min(slices), output_slices.stop), (output_slices.start, max(slices) + 1)])
    _sweep_directions(
        emission.reshape(depth, width, -1),
        np.repeat(attenuation_per_cell, source_count, axis=2),
        directions * (1, 1, 0) if axially_uniform else directions,
        source_count,
        sweep_ranges * source_count,
        lengths,
    )
    return lengths.reshape(depth * width, len(directions), -1)


@lru_cache(maxsize=16)
def compute_view_weights(camera: Camera, window: EnergyWindow) -> Float32Array:
    """Return the relative probability of scatter from each ordinate into each view and into `window`.

    The shape is (view_count, direction_count), and each row sums to the exact integral over directions.
    """
    ordinates = _build_ordinates()
    density = compute_angular_density(window, ordinates.subdirections @ camera.normals.T).mean(axis=1)
    weights = density.T * ordinates.solid_angles
    weights *= compute_scatter_coefficients(window).single_probability / weights.sum(axis=1, keepdims=True)
    return np.ascontiguousarray(weights, np.float32)


@cache
def _build_ordinates() -> _Ordinates:
    ring_count = len(_AZIMUTH_COUNTS)
    nodes, weights = np.polynomial.legendre.leggauss(2 * ring_count)
    sines = np.repeat(nodes[ring_count:], _AZIMUTH_COUNTS)
    intervals = np.repeat(2 * pi / np.array(_AZIMUTH_COUNTS), _AZIMUTH_COUNTS)
    azimuths = intervals * (np.concatenate([np.arange(count) for count in _AZIMUTH_COUNTS]) + 0.5)
    offsets = (np.arange(_SUBDIVISION_COUNT) + 0.5) / _SUBDIVISION_COUNT - 0.5
    subazimuths, cosines = azimuths[:, None] + np.outer(intervals, offsets), np.sqrt(1 - sines**2)
    return _Ordinates(
        np.column_stack([cosines * np.cos(azimuths), cosines * np.sin(azimuths), sines]),
        2 * intervals * np.repeat(weights[ring_count:], _AZIMUTH_COUNTS),
        cosines[:, None, None] * np.stack([np.cos(subazimuths), np.sin(subazimuths)], axis=-1),
    )


@kernel
def _sweep_directions(
    emission: Float32Array,
    attenuation: Float32Array,
    directions: Float64Array,
    z_stride: int,
    sweep_ranges: Int64Array,
    lengths: Float32Array,
) -> None:
    """Write the path lengths to `lengths`, marching one line of cells at a time along x or y.

    The photons that enter a cell are interpolated bilinearly from those that leave the previous line. The
    last axis of each array is z and source, flattened. A direction whose z is set to 0 keeps its path length.
    `sweep_ranges` holds the (start, stop) along that axis for ascending and then for descending photons.
    """
    depth, width, column_size = emission.shape
    padding = _AXIAL_PADDING * z_stride
    outflow = np.empty((2, max(depth, width) + 2, column_size + 2 * padding), np.float32)
    inflow, cell_lengths = np.empty(column_size, np.float32), np.empty(column_size, np.float32)
    output_offset, output_size = np.uint64(sweep_ranges[1, 0]), np.uint64(lengths.shape[3])
    for index in range(len(directions)):
        dx, dy, dz = directions[index, 0], directions[index, 1], directions[index, 2]
        along_y = abs(dy) >= abs(dx)
        major, minor = (dy, dx) if along_y else (dx, dy)
        line_count, cell_count = (depth, width) if along_y else (width, depth)
        step, side = np.float32(1 / abs(major)), 1 if minor < 0 else -1
        side_weight = np.float32(abs(minor / major))
        reflection_count = 2 if dz > 0 else 1
        output_scale = step / np.float32(reflection_count)
        for reflection_index in range(reflection_count):
            z_shift = (2 * reflection_index - 1) * dz / abs(major)
            upper_weight = np.float32(z_shift - floor(z_shift))
            lower_start = np.uint64(padding + floor(z_shift) * z_stride)
            upper_start = lower_start + np.uint64(z_stride)
            start, stop = (
                np.uint64(sweep_ranges[reflection_index, 0]),
                np.uint64(sweep_ranges[reflection_index, 1]),
            )
            outflow[:] = 0
            for step_index in range(line_count):
                line_index = step_index if major > 0 else line_count - 1 - step_index
                previous, current = outflow[step_index % 2], outflow[1 - step_index % 2]
                for cell_index in range(cell_count):
                    y, x = (line_index, cell_index) if along_y else (cell_index, line_index)
                    row, side_row = np.uint64(cell_index + 1), np.uint64(cell_index + 1 + side)
                    for i in range(start, stop):
                        lower, upper = previous[row, lower_start + i], previous[row, upper_start + i]
                        lower += side_weight * (previous[side_row, lower_start + i] - lower)
                        upper += side_weight * (previous[side_row, upper_start + i] - upper)
                        inflow[i] = lower + upper_weight * (upper - lower)
                    for i in range(start, stop):
                        tau = min(step * attenuation[y, x, i], np.float32(_MAX_STEP_OPTICAL_DEPTH))
                        # A Pade approximant of (tau - 1 + exp(-tau)) / tau^2: the emitted photons' mean path.
                        emitted_path = np.float32(18) / (np.float32(36) + tau * (np.float32(12) + tau))
                        path = inflow[i] + emitted_path * (emission[y, x, i] - tau * inflow[i])
                        current[row, np.uint64(padding) + i] = inflow[i] + emission[y, x, i] - tau * path
                        cell_lengths[i] = path
                    if reflection_index == 0:
                        for i in range(output_size):
                            lengths[y, x, index, i] = output_scale * cell_lengths[output_offset + i]
                    else:
                        for i in range(output_size):
                            lengths[y, x, index, i] += output_scale * cell_lengths[output_offset + i]
