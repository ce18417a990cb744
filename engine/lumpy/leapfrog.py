"""Leapfrog integration of unit-mass lump centres, with forces evaluated on a `QuadratureGrid`."""

import math
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float32Array, Float64Array, Int64Array
from idealobs.engine.jit import inline_kernel, kernel
from idealobs.engine.lumpy.quadrature_grid import QuadratureGrid
from idealobs.engine.simd import (
    LANE_COUNT,
    allocate_aligned_zeros,
    broadcast_scalar,
    compute_exp2,
    load_broadcast,
    load_vector,
    select_maximum,
    store_vector,
    sum_lanes,
)

_MIN_EXPONENT = -38.0
"""Lower bound on log2 of a profile, so that no product of three is subnormal, which would be slow."""
_MIN_POISSON_MEAN = 1e-9
"""Lower bound on a Poisson mean, as a fraction of the lump peak, so that lump truncation exerts no force."""


class SwitchingSchedule(NamedTuple):
    """Parameters of one trajectory, over which the signal and up to two lumps are switched on or off."""

    step_count: int
    step_size: float
    signal_before: float
    signal_after: float
    birth_index: int = -1
    death_index: int = -1
    """Indices of the lumps that are switched on and off; -1 for none."""
    log_contrast: float = 0.0
    """log(1 + s/b) at the signal peak. The signal is interpolated linearly in log(b + s) there."""
    friction: float = 0.0
    """Fraction of momentum lost per step. If positive, the trajectory is an optimisation, not a proposal."""
    ramp_step_count: float = 0.5
    """The number of steps over which the step size rises at the start and falls at the end; 0.5 for none."""


class _Workspace(NamedTuple):
    profiles: Float32Array
    """Shape (lump_count, 3, window_stride), indexed from the start of the lump's window."""
    slopes: Float32Array
    """Each profile multiplied by the signed distance from the lump centre."""
    tiles: Int64Array
    """Shape (max_tile_count, 5): for each tile, the lump index, the flat index of the first node, and the
    flat index into `profiles` for each axis.
    """
    background: Float32Array
    gradient: Float32Array
    """Derivative of the log likelihood with respect to the background at each node."""
    filtered: Float32Array


@kernel
def integrate_leapfrog(
    grid: QuadratureGrid, schedule: SwitchingSchedule, centres: Float64Array, momenta: Float64Array
) -> None:
    """Integrate one trajectory, updating `centres` and `momenta` in place.

    Without friction the map preserves volume and the reversed schedule inverts it, so the acceptance ratio
    depends only on the energy change.

    Parameters
    ----------
    grid : the image, reduced to quadrature nodes.
    schedule : step count, step size, and the amplitudes to switch.
    centres, momenta : shape (lump_count, dimension_count); centres in pixels.
    """
    lump_count, dimension_count = centres.shape
    workspace = _allocate_workspace(grid, lump_count)
    amplitudes, forces = np.ones(lump_count), np.empty((lump_count, 3))
    step_size = 0.0
    for step_index in range(schedule.step_count):
        previous_step_size, step_size = step_size, _compute_step_size(schedule, step_index)
        duration = (previous_step_size + step_size) / 2
        _advance_positions(grid.field, centres, momenta, duration, schedule.friction > 0)
        progress = _compute_smoothstep((step_index + 0.5) / schedule.step_count)
        if schedule.birth_index >= 0:
            amplitudes[schedule.birth_index] = progress
        if schedule.death_index >= 0:
            amplitudes[schedule.death_index] = 1 - progress
        tile_count = _compute_tiles(grid, centres, workspace)
        _compute_background(amplitudes, tile_count, workspace)
        signal_fraction = schedule.signal_before + progress * (schedule.signal_after - schedule.signal_before)
        _compute_gradient(
            grid,
            math.expm1(schedule.log_contrast * signal_fraction) / math.expm1(schedule.log_contrast)
            if schedule.log_contrast
            else signal_fraction,
            workspace,
        )
        _compute_forces(tile_count, dimension_count, workspace, forces)
        force_scale = step_size / grid.width**2
        for lump_index in range(lump_count):
            for axis in range(dimension_count):
                impulse = (
                    force_scale * amplitudes[lump_index] * forces[lump_index, 3 - dimension_count + axis]
                )
                momenta[lump_index, axis] = (1 - schedule.friction) * momenta[lump_index, axis] + impulse
    _advance_positions(grid.field, centres, momenta, step_size / 2, schedule.friction > 0)


@inline_kernel
def _compute_step_size(schedule: SwitchingSchedule, step_index: int) -> float:
    """Return the size of step `step_index`. The sequence is symmetric, so the trajectory is reversible.

    Leapfrog conserves a modified energy that differs from the true one by O(step_size^2). A gradual change of
    the step size is adiabatic, so the energy error stays small even near the stability limit.
    """
    distance_to_end = min(step_index + 0.5, schedule.step_count - step_index - 0.5)
    fraction = min(distance_to_end / schedule.ramp_step_count, 1.0)
    return schedule.step_size * fraction * (2 - fraction)


@inline_kernel
def _compute_smoothstep(fraction: float) -> float:
    """Return smoothstep(`fraction`). Its zero end slopes excite less oscillation than linear switching."""
    return fraction * fraction * (3 - 2 * fraction)


@kernel
def _allocate_workspace(grid: QuadratureGrid, lump_count: int) -> _Workspace:
    line_count, column_count = grid.image.shape
    by_lump = allocate_aligned_zeros(6 * lump_count * grid.window_stride).reshape(
        (2, lump_count, 3, grid.window_stride)
    )
    # A window can extend past the last row, where its profile is 0.
    padded_shape = 3, line_count + LANE_COUNT, column_count
    by_node = allocate_aligned_zeros(3 * padded_shape[1] * column_count).reshape(padded_shape)
    # A 2-D image is a single plane.
    for lump_index in range(lump_count):
        by_lump[0, lump_index, 0, 0] = 1
    tiles = np.empty((lump_count * grid.max_tile_count, 5), np.int64)
    return _Workspace(
        by_lump[0],
        by_lump[1],
        tiles,
        by_node[0][:line_count],
        by_node[1][:line_count],
        by_node[2][:line_count],
    )


@inline_kernel
def _advance_positions(
    field: Float64Array, centres: Float64Array, momenta: Float64Array, duration: float, is_inelastic: bool
) -> None:
    """Move `centres`. A coordinate that would leave the field keeps its value and reverses its momentum.

    That is a reflection at the midpoint of the step, which conserves energy under a constant force; one at
    the boundary itself has a first-order error. If `is_inelastic`, the coordinate stops at the boundary.
    """
    for lump_index in range(len(centres)):
        for axis in range(field.size):
            position = centres[lump_index, axis] + duration * momenta[lump_index, axis]
            if 0 <= position <= field[axis]:
                centres[lump_index, axis] = position
            elif is_inelastic:
                centres[lump_index, axis] = field[axis] if position > 0 else 0.0
                momenta[lump_index, axis] = 0.0
            else:
                momenta[lump_index, axis] = -momenta[lump_index, axis]


@inline_kernel
def _compute_tiles(grid: QuadratureGrid, centres: Float64Array, workspace: _Workspace) -> int:
    """Evaluate the profiles, cover each lump's window with tiles, and return the tile count.

    A tile is `LANE_COUNT` rows of one vector each, so the loops over its rows are unrolled completely.
    """
    stride, column_count, tiles = grid.window_stride, grid.image.shape[1], workspace.tiles
    tile_index = np.uint64(0)
    for lump_index in range(len(centres)):
        offset, last_axis = 3 * lump_index * stride, np.uint64(centres.shape[1] - 1)
        first_plane, plane_count = 0, 1
        if last_axis == 2:
            first_plane, plane_count = _compute_profile(grid, 0, centres[lump_index, 0], offset, workspace)
        first_row, row_count = _compute_profile(
            grid, 1, centres[lump_index, last_axis - np.uint64(1)], offset + stride, workspace
        )
        first_column, window_width = _compute_profile(
            grid, 2, centres[lump_index, last_axis], offset + 2 * stride, workspace
        )
        i = j = k = 0
        while i < plane_count:
            line_index = (first_plane + i) * grid.row_count + first_row + j
            tiles[tile_index, 0] = lump_index
            tiles[tile_index, 1] = line_index * column_count + first_column + k
            tiles[tile_index, 2] = offset + i
            tiles[tile_index, 3] = offset + stride + j
            tiles[tile_index, 4] = offset + 2 * stride + k
            tile_index, k = tile_index + np.uint64(1), k + LANE_COUNT
            if k >= window_width:
                j, k = j + LANE_COUNT, 0
                if j >= row_count:
                    i, j = i + 1, 0
    return int(np.int64(tile_index))


@inline_kernel
def _compute_profile(
    grid: QuadratureGrid, axis: int, centre: float, offset: int, workspace: _Workspace
) -> tuple[int, int]:
    """Store a lump's profile and slope on `axis` at flat index `offset`; return its window there."""
    # Clamp the index, so that a divergent trajectory stays within the array bounds.
    pixel_index = np.uint64(min(max(int(centre), 0), grid.windows.shape[1] - 1))
    start, length = grid.windows[axis, pixel_index, 0], grid.windows[axis, pixel_index, 1]
    curvature, k = -0.5 * math.log2(math.e) / grid.width**2, 0
    while k < length:
        distance = load_vector(grid.nodes, axis * grid.nodes.shape[1] + start + k) - centre
        exponent = select_maximum(curvature * distance * distance, _MIN_EXPONENT)
        profile = compute_exp2(exponent) - 2.0**_MIN_EXPONENT
        store_vector(workspace.profiles, offset + k, profile)
        store_vector(workspace.slopes, offset + k, profile * distance)
        k += LANE_COUNT
    return start, length


@inline_kernel
def _compute_background(amplitudes: Float64Array, tile_count: int, workspace: _Workspace) -> None:
    background, profiles, tiles = workspace.background, workspace.profiles, workspace.tiles
    for k in range(0, background.size, LANE_COUNT):
        store_vector(background, k, broadcast_scalar(0.0))
    for tile_index in range(tile_count):
        node_index, row_offset = tiles[tile_index, 1], tiles[tile_index, 3]
        height = amplitudes[np.uint64(tiles[tile_index, 0])] * load_broadcast(profiles, tiles[tile_index, 2])
        column_profile = height * load_vector(profiles, tiles[tile_index, 4])
        for j in range(LANE_COUNT):
            row = load_broadcast(profiles, row_offset + j) * column_profile
            store_vector(background, node_index, load_vector(background, node_index) + row)
            node_index += background.shape[1]


@inline_kernel
def _compute_gradient(grid: QuadratureGrid, signal_fraction: float, workspace: _Workspace) -> None:
    is_correlated = len(grid.line_factors) > 0
    for k in range(0, workspace.gradient.size, LANE_COUNT):
        background = load_vector(workspace.background, k)
        gradient = load_vector(grid.image, k) - signal_fraction * load_vector(grid.signal, k)
        if grid.is_poisson:
            mean = background + grid.stray_mean + signal_fraction * load_vector(grid.signal_at_nodes, k)
            gradient = gradient / select_maximum(mean, _MIN_POISSON_MEAN) - load_vector(grid.weight, k)
        elif not is_correlated:
            gradient -= load_vector(grid.weight, k) * background
        store_vector(workspace.gradient, k, gradient)
    for term_index in range(len(grid.line_factors)):
        _add_product(workspace.filtered, 0.0, workspace.background, grid.column_factors[term_index], 1.0)
        _add_product(workspace.gradient, 1.0, grid.line_factors[term_index], workspace.filtered, -1.0)


@kernel
def _add_product(
    result: Float32Array, result_scale: float, left: Float32Array, right: Float32Array, scale: float
) -> None:
    """Set result = result_scale * result + scale * left @ right. `left` may have padding columns."""
    column_count = result.shape[1]
    for i in range(len(result)):
        for k in range(0, column_count, LANE_COUNT):
            product = broadcast_scalar(0.0)
            for j in range(len(right)):
                product += left[i, j] * load_vector(right, j * column_count + k)
            scaled_result = (
                result_scale * load_vector(result, i * column_count + k)
                if result_scale
                else broadcast_scalar(0.0)
            )
            store_vector(result, i * column_count + k, scaled_result + scale * product)


@inline_kernel
def _compute_forces(
    tile_count: int, dimension_count: int, workspace: _Workspace, forces: Float64Array
) -> None:
    """Fill `forces` with the log likelihood gradient of each unit-amplitude lump, times width^2."""
    gradient, tiles = workspace.gradient, workspace.tiles
    profiles, slopes = workspace.profiles, workspace.slopes
    plane_force = row_force = column_force = broadcast_scalar(0.0)
    for tile_index in range(tile_count):
        node_index, row_offset = tiles[tile_index, 1], tiles[tile_index, 3]
        profile_sum = slope_sum = broadcast_scalar(0.0)
        for j in range(LANE_COUNT):
            row_gradient = load_vector(gradient, node_index)
            profile_sum += load_broadcast(profiles, row_offset + j) * row_gradient
            slope_sum += load_broadcast(slopes, row_offset + j) * row_gradient
            node_index += gradient.shape[1]
        plane_profile = load_broadcast(profiles, tiles[tile_index, 2])
        column_profile = load_vector(profiles, tiles[tile_index, 4])
        plane_force += load_broadcast(slopes, tiles[tile_index, 2]) * profile_sum * column_profile
        row_force += plane_profile * slope_sum * column_profile
        column_force += plane_profile * profile_sum * load_vector(slopes, tiles[tile_index, 4])
        lump_index = np.uint64(tiles[tile_index, 0])
        if tile_index == tile_count - 1 or tiles[tile_index + 1, 0] != tiles[tile_index, 0]:
            if dimension_count == 3:
                forces[lump_index, 0] = sum_lanes(plane_force)
            forces[lump_index, 1], forces[lump_index, 2] = sum_lanes(row_force), sum_lanes(column_force)
            plane_force = row_force = column_force = broadcast_scalar(0.0)
