"""A fast primary projector for sources on grids of different sizes that share one attenuation map.

A small organ can have fine voxels in its bounding box only, while the other organs have coarse ones. All
sources of a block are processed together, so the inner loops are long and the axial blur is a matrix product.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil, floor, hypot
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float32Array, Float64Array, Int64Array
from idealobs.engine.jit import inline_kernel, kernel
from idealobs.engine.spect.attenuation import AttenuationMap
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import ParallelHoles
from idealobs.engine.spect.detector import FWHM_PER_SIGMA
from idealobs.engine.spect.detector_response import (
    CUTOFF_IN_SIGMAS,
    ML_PER_MM3,
    PLANE_SPACING_MM,
    compute_bin_fraction,
    compute_plane_count,
    compute_sigmas_mm,
)
from idealobs.engine.spect.voxel_block import VoxelBlock, compute_centres_mm

_PLANE_SPACING_MM = 2 * PLANE_SPACING_MM
_PHASE_SPACING_MM = 0.25
_MIN_SIGMA_PER_VOXEL = 0.3
"""With less blur than this, a rotated voxel grid would alias against the bins."""


class BlurredSources(NamedTuple):
    """Partial-volume sources with cubic voxels, and the FWHM of an isotropic Gaussian blur of them."""

    block: VoxelBlock
    blur_fwhm_mm: float = 0.0


class _Columns(NamedTuple):
    """A block's non-zero columns along z."""

    values: Float32Array
    """Shape (column_count, source_count, slice_count)."""
    positions_mm: Float64Array
    """(x, y), shape (2, column_count)."""
    map_indices: Float64Array
    """Fractional indices (y, x) in the attenuation map, shape (2, column_count)."""
    map_slices: Float64Array
    """Fractional z indices in the attenuation map, shape (slice_count,)."""


class _Response(NamedTuple):
    """One collimator's response on planes `_PLANE_SPACING_MM` apart."""

    axial: Float32Array
    """Efficiency * voxel volume in mL * the fraction in each row, shape (plane, slice, row)."""
    taps: Float32Array
    """The fraction in each nearby bin, shape (plane, phase, tap). The phase is the position within a bin."""


def compute_axial_reach_mm(
    camera: Camera, collimators: Sequence[ParallelHoles], outline_mm: Float64Array, blur_fwhm_mm: float
) -> float:
    """Return the largest distance from the detector centre along z at which a point contributes primaries."""
    farthest_mm = PLANE_SPACING_MM * compute_plane_count(camera, outline_mm)
    fwhm_mm = max(holes.compute_fwhm_mm(farthest_mm, blur_fwhm_mm) for holes in collimators)
    return camera.half_height_mm + CUTOFF_IN_SIGMAS * fwhm_mm / FWHM_PER_SIGMA


def project_blocks(
    sources: Sequence[BlurredSources],
    attenuation: VoxelBlock,
    camera: Camera,
    collimators: Sequence[ParallelHoles],
    intrinsic_fwhm_mm: float,
    outline_mm: Float64Array,
) -> list[Float32Array]:
    """Return each block's primary projections, with the shape and units of `project_volume`.

    Parameters
    ----------
    sources : blocks inside `attenuation`. For a camera without rows, all blocks have one slice.
    attenuation : the attenuation in 1/mm. The transmission is interpolated linearly between its voxels.
    camera, collimators, intrinsic_fwhm_mm : the imaging systems.
    outline_mm : the points (x, y) that limit the orbit, shape (point_count, 2).
    """
    blurs_mm = [hypot(intrinsic_fwhm_mm, source.blur_fwhm_mm) for source in sources]
    reach_mm = compute_axial_reach_mm(camera, collimators, outline_mm, max(blurs_mm))
    attenuation = attenuation.crop_axially(reach_mm + attenuation.voxel_mm[0])
    plane_count = (
        4 * ceil(compute_plane_count(camera, outline_mm) * PLANE_SPACING_MM / _PLANE_SPACING_MM / 4) + 1
    )
    view_count, row_count = len(camera.angles_deg), camera.row_count or 1
    results, jobs = [], []
    for (block, _), blur_mm in zip(sources, blurs_mm, strict=True):
        images = np.zeros(
            (len(collimators), len(block.values), view_count, row_count, camera.bin_count), np.float32
        )
        results.append(images.reshape(*images.shape[:2], *camera.image_shape))
        block = block.crop_axially(reach_mm).crop_to_nonzero_slices()
        if block.values.size:
            columns = _extract_columns(block, attenuation)
            responses = [_build_response(camera, holes, blur_mm, block, plane_count) for holes in collimators]
            planes = np.zeros((plane_count, camera.bin_count, columns.values[0].size), np.float32)
            jobs.append((columns, responses, planes, images))
    absorber = AttenuationMap(attenuation.values[0], *attenuation.voxel_mm[1:])
    transmission = np.ones(attenuation.values[0].transpose(1, 2, 0).shape, np.float32)
    views = zip(camera.normals, camera.bin_directions, camera.compute_radii_mm(outline_mm), strict=True)
    for view_index, (normal, across, radius_mm) in enumerate(views):
        if camera.attenuation:
            transmission = np.ascontiguousarray(absorber.compute_transmission_map(normal))
        for columns, responses, planes, images in jobs:
            factors = _interpolate_transmission(transmission, columns.map_indices, columns.map_slices)
            bin_positions = across @ columns.positions_mm / camera.bin_width_mm + (camera.bin_count - 1) / 2
            plane_positions = (radius_mm - normal @ columns.positions_mm) / _PLANE_SPACING_MM
            for response, image in zip(responses, images, strict=True):
                spans = _accumulate_planes(
                    columns.values, factors, bin_positions, plane_positions, response.taps, planes
                )
                _convolve_planes(planes, spans, response.axial, view_index, image)
    return results


def _extract_columns(block: VoxelBlock, attenuation: VoxelBlock) -> _Columns:
    y_indices, x_indices = np.nonzero(block.values.any(axis=(0, 1)))
    z_mm, y_mm, x_mm = block.coordinates_mm
    map_slices, map_y, map_x = (
        np.interp(positions, centres, np.arange(len(centres), dtype=np.float64))
        for positions, centres in zip(
            (z_mm, y_mm[y_indices], x_mm[x_indices]), attenuation.coordinates_mm, strict=True
        )
    )
    values = np.ascontiguousarray(block.values.transpose(2, 3, 0, 1)[y_indices, x_indices], np.float32)
    return _Columns(
        values, np.stack([x_mm[x_indices], y_mm[y_indices]]), np.stack([map_y, map_x]), map_slices
    )


def _build_response(
    camera: Camera, holes: ParallelHoles, blur_mm: float, block: VoxelBlock, plane_count: int
) -> _Response:
    voxel_mm, bin_mm = block.voxel_mm[0], camera.bin_width_mm
    sigmas_mm, taps = _tabulate_taps(holes, blur_mm, voxel_mm, bin_mm, plane_count)
    if camera.row_count is None:
        # Equivalent to one detector row imaging an axially uniform patient.
        fractions = np.full((plane_count, 1, 1), bin_mm / voxel_mm)
    else:
        offsets_mm = block.coordinates_mm[0][:, None] - compute_centres_mm(camera.row_count, bin_mm)[::-1]
        distances_mm, indices = np.unique(np.abs(offsets_mm), return_inverse=True)
        fractions = compute_bin_fraction(distances_mm, sigmas_mm[:, None], voxel_mm, bin_mm)[:, indices]
    return _Response(
        np.ascontiguousarray(holes.efficiency * ML_PER_MM3 * voxel_mm**3 * fractions, np.float32), taps
    )


@lru_cache(maxsize=256)
def _tabulate_taps(
    holes: ParallelHoles, blur_mm: float, voxel_mm: float, bin_mm: float, plane_count: int
) -> tuple[Float64Array, Float32Array]:
    """Return each plane's Gaussian sigma in mm, and `_Response.taps`."""
    fwhms_mm = np.array(
        [holes.compute_fwhm_mm(_PLANE_SPACING_MM * index, blur_mm) for index in range(plane_count)]
    )
    sigmas_mm = compute_sigmas_mm((fwhms_mm / FWHM_PER_SIGMA) ** 2, voxel_mm, partial_volumes=True)
    transaxial_mm = np.maximum(sigmas_mm, _MIN_SIGMA_PER_VOXEL * voxel_mm)
    half_count = ceil((CUTOFF_IN_SIGMAS * transaxial_mm[-1] + voxel_mm / 2) / bin_mm) + 1
    phases = np.linspace(0, 1, ceil(bin_mm / _PHASE_SPACING_MM) + 1)
    offsets_mm = bin_mm * (np.arange(-half_count, half_count + 1) - phases[:, None])
    taps = compute_bin_fraction(offsets_mm, transaxial_mm[:, None, None], voxel_mm, bin_mm)
    return sigmas_mm, taps.astype(np.float32)


@inline_kernel
def _split_index(position: float, count: int) -> tuple[np.uint64, np.uint64, np.float32]:
    """Return the two indices below `count` that bracket `position` >= 0, and the upper's weight."""
    lower = min(int(position), count - 1)
    return np.uint64(lower), np.uint64(min(lower + 1, count - 1)), np.float32(min(position - lower, 1.0))


@kernel
def _interpolate_transmission(
    transmission: Float32Array, map_indices: Float64Array, map_slices: Float64Array
) -> Float32Array:
    """Interpolate `transmission`, shape (y, x, z), at each column's voxels; return shape (column, slice)."""
    depth, width, height = transmission.shape
    factors = np.empty((map_indices.shape[1], map_slices.size), np.float32)
    brackets = [_split_index(position, height) for position in map_slices]
    first, stop = brackets[0][0], brackets[-1][1] + np.uint64(1)
    is_aligned = map_slices[0] == first and map_slices[-1] == first + map_slices.size - 1
    line = np.empty(height, np.float32)
    for column in range(len(factors)):
        y0, y1, y_weight = _split_index(map_indices[0, column], depth)
        x0, x1, x_weight = _split_index(map_indices[1, column], width)
        if is_aligned and y_weight == 0 and x_weight == 0:
            for z in range(np.uint64(map_slices.size)):
                factors[column, z] = transmission[y0, x0, first + z]
            continue
        for z in range(first, stop):
            front = transmission[y0, x0, z] + x_weight * (transmission[y0, x1, z] - transmission[y0, x0, z])
            back = transmission[y1, x0, z] + x_weight * (transmission[y1, x1, z] - transmission[y1, x0, z])
            line[z] = front + y_weight * (back - front)
        for index, (z0, z1, z_weight) in enumerate(brackets):
            factors[column, index] = line[z0] + z_weight * (line[z1] - line[z0])
    return factors


@kernel
def _accumulate_planes(
    values: Float32Array,
    factors: Float32Array,
    bin_positions: Float64Array,
    plane_positions: Float64Array,
    taps: Float32Array,
    planes: Float32Array,
) -> Int64Array:
    """Add the attenuated, transaxially blurred columns to `planes`; return each plane's range of bins."""
    column_count, source_count, slice_count = values.shape
    plane_count, phase_count, tap_count = taps.shape
    bin_count, size = planes.shape[1], np.uint64(planes.shape[2])
    spans = np.zeros((plane_count, 2), np.int64)
    spans[:, 0] = bin_count
    attenuated = np.empty(size, np.float32)
    for column in range(column_count):
        for source in range(np.uint64(source_count)):
            for z in range(np.uint64(slice_count)):
                attenuated[source * np.uint64(slice_count) + z] = (
                    values[column, source, z] * factors[column, z]
                )
        lower_bin = floor(bin_positions[column])
        phase0, phase1, phase_weight = _split_index(
            (bin_positions[column] - lower_bin) * (phase_count - 1), phase_count
        )
        front, back, back_weight = _split_index(max(plane_positions[column], 0.0), plane_count)
        first_bin = lower_bin - tap_count // 2
        for plane, plane_weight in ((front, np.float32(1) - back_weight), (back, back_weight)):
            for bin_index in range(max(first_bin, 0), min(first_bin + tap_count, bin_count)):
                tap = np.uint64(bin_index - first_bin)
                weight = taps[plane, phase0, tap]
                weight = plane_weight * (weight + phase_weight * (taps[plane, phase1, tap] - weight))
                if weight > 0:
                    spans[plane, 0] = min(spans[plane, 0], bin_index)
                    spans[plane, 1] = max(spans[plane, 1], bin_index + 1)
                    for i in range(size):
                        planes[plane, np.uint64(bin_index), i] += weight * attenuated[i]
    return spans


@kernel
def _convolve_planes(
    planes: Float32Array, spans: Int64Array, axial: Float32Array, view_index: int, image: Float32Array
) -> None:
    """Blur `planes` axially into one view of `image`, shape (source, view, row, bin), and zero them."""
    source_count, _, row_count, bin_count = image.shape
    sums = np.zeros(bin_count * source_count * row_count, np.float32)
    for plane in range(len(planes)):
        start, stop = spans[plane, 0], spans[plane, 1]
        if start < stop:
            columns = planes[plane, start:stop].reshape(-1)
            rows = np.dot(columns.reshape(-1, axial.shape[1]), axial[plane]).reshape(-1)
            target = sums[start * source_count * row_count :]
            for i in range(rows.size):
                target[i] += rows[i]
            columns[:] = 0
    start, stop = spans[:, 0].min(), spans[:, 1].max()
    for source in range(source_count):
        for row in range(row_count):
            for bin_index in range(start, stop):
                image[source, view_index, row, bin_index] = sums[
                    (bin_index * source_count + source) * row_count + row
                ]
