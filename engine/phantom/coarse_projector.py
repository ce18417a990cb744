"""A fast approximation of `project_torso` for volumes, for searches and differences.

The heart keeps fine voxels, because its thin wall would alias. The other organs and the attenuation map get
voxels twice as wide. Each view gathers voxels onto a few planes, and two matrix products blur those.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil, floor, log, sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from idealobs.engine.array_types import Float32Array, Float64Array
from idealobs.engine.jit import inline_kernel, kernel
from idealobs.engine.phantom.solids import RegionLabel, Scene
from idealobs.engine.phantom.torso_geometry import Torso
from idealobs.engine.phantom.voxelization import (
    ORGANS,
    compute_grid_shape,
    select_voxel_mm,
    voxelize_myocardium,
    voxelize_torso,
)
from idealobs.engine.simd import LANE_COUNT, load_vector, store_vector
from idealobs.engine.spect.attenuation import AttenuationMap
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import ParallelHoles
from idealobs.engine.spect.voxel_block import compute_centres_mm

_PLANE_SPACING_MM = 48.0
_AXIAL_REACH_SIGMAS = 2.5
_FWHM_PER_SIGMA = sqrt(8 * log(2))
_MIN_VARIANCE_MM2 = 1.0
_ML_PER_MM3 = 1e-3
_VIEWS_PER_BATCH = 6
_COARSE_SOURCES = list(range(1, len(ORGANS)))
"""All organs but the heart."""


class _VoxelColumns(NamedTuple):
    """The nonempty columns along z of some sources, with `subdivision` slices for each coarse slice."""

    positions_mm: Float64Array
    """(x, y), of shape (column_count, 2)."""
    values: Float32Array
    """Of shape (column_count, source_count x subdivision, padded slice count). See `_pad_slice_count`."""
    voxel_mm: float
    subdivision: int
    coarse_slice_count: int


def project_torso_coarsely(
    torso: Torso, camera: Camera, collimators: Sequence[ParallelHoles], heart_scene: Scene | None = None
) -> Float32Array:
    """Return projections of shape (collimator_count, source_count, view_count, row_count, bin_count).

    The sources are `ORGANS`, then the defect of `torso` or else each defect of `Patient.heart_scene`.
    """
    assert camera.row_count is not None
    coarse_mm = 2 * select_voxel_mm(camera)
    # The same for all patients, so that the projections are continuous in the sizes.
    reach_mm = (
        _AXIAL_REACH_SIGMAS * max(holes.compute_fwhm_mm(200) for holes in collimators) / _FWHM_PER_SIGMA
    )
    slice_count = 4 * ceil((camera.row_count * camera.bin_width_mm / 2 + reach_mm) / coarse_mm / 2)
    slice_count = min(slice_count, 2 * ceil(torso.half_length_mm / coarse_mm + 1))
    volume = voxelize_torso(torso, coarse_mm, (slice_count, *compute_grid_shape(torso, coarse_mm)))
    heart_scene = heart_scene or _select_heart_scene(torso.scene)
    heart = _voxelize_heart(heart_scene, torso.defect_centroid_mm[2], coarse_mm / 2, 2 * slice_count)
    source_count = len(ORGANS) + len(heart_scene.labels) - 4
    groups = [
        (_COARSE_SOURCES, _extract_columns(volume.sources[_COARSE_SOURCES], np.zeros(2), coarse_mm, 1)),
        ([0, *range(len(ORGANS), source_count)], heart),
    ]
    absorber = AttenuationMap(volume.attenuation_per_mm, coarse_mm, coarse_mm)
    images = np.empty((len(collimators), source_count, *camera.image_shape), np.float32)
    normals, across, radii_mm = (
        camera.normals,
        camera.bin_directions,
        camera.compute_radii_mm(torso.outline_mm),
    )
    for start in range(0, len(normals), _VIEWS_PER_BATCH):
        views = slice(start, start + _VIEWS_PER_BATCH)
        shape = len(normals[views]), *volume.attenuation_per_mm.shape[1:], _pad_slice_count(slice_count)
        transmissions = np.zeros(shape, np.float32)
        for transmission, normal in zip(transmissions[..., :slice_count], normals[views], strict=True):
            transmission[:] = absorber.compute_transmission_map(normal) if camera.attenuation else 1
        for sources, columns in groups:
            offsets_mm = across[views] @ columns.positions_mm.T
            distances_mm = np.maximum(radii_mm[views, None] - normals[views] @ columns.positions_mm.T, 0)
            images[:, sources, views] = _project_columns(
                columns, offsets_mm, distances_mm, transmissions, camera, collimators
            )
    return images


def _select_heart_scene(scene: Scene) -> Scene:
    """Return the ventricles of a torso's `scene`, then its defect region."""
    labels = scene.labels.tolist()
    left_wall = labels.index(RegionLabel.LV)
    indices = np.array([*range(left_wall - 1, left_wall + 3), labels.index(RegionLabel.DEFECT)])
    return Scene._make(array[indices] for array in scene)


def _voxelize_heart(scene: Scene, centre_z_mm: float, voxel_mm: float, slice_count: int) -> _VoxelColumns:
    """Voxelize the heart and each defect in their bounding box, on the lattice of the exact projector."""
    walls = slice(1, 4, 2)
    half_extents_mm = np.linalg.norm(np.linalg.inv(scene.scaled_axes[walls]), axis=2)
    low = (scene.centres[walls] - half_extents_mm).min(axis=0)[:2] / voxel_mm
    high = (scene.centres[walls] + half_extents_mm).max(axis=0)[:2] / voxel_mm
    centre_mm = voxel_mm * np.round((low + high) / 2)
    column_count, row_count = 2 * np.ceil((high - low) / 2 + 1).astype(int)
    coordinates_mm = [
        centre + compute_centres_mm(count, voxel_mm)
        for centre, count in zip(
            (centre_z_mm, *centre_mm[::-1]), (slice_count, row_count, column_count), strict=True
        )
    ]
    myocardium, left, regions = voxelize_myocardium(scene, coordinates_mm, voxel_mm)
    return _extract_columns(np.concatenate([myocardium[None], left * regions]), centre_mm, voxel_mm, 2)


def _extract_columns(
    sources: Float32Array, centre_mm: Float64Array, voxel_mm: float, subdivision: int
) -> _VoxelColumns:
    source_count, slice_count, row_count, column_count = sources.shape
    is_occupied = sources.reshape(-1, row_count, column_count).sum(axis=0) > 0
    is_occupied[0, 0] = True  # So that no array is empty.
    rows, columns = np.nonzero(is_occupied)
    indices = np.column_stack([columns - (column_count - 1) / 2, rows - (row_count - 1) / 2])
    split = sources.reshape(source_count, slice_count // subdivision, subdivision, row_count, column_count)
    padded_count = _pad_slice_count(coarse_count := slice_count // subdivision)
    values = np.zeros((len(rows), source_count, subdivision, padded_count), np.float32)
    values[..., :coarse_count] = split.transpose(3, 4, 0, 2, 1)[rows, columns]
    parts = values.reshape(len(rows), -1, padded_count)
    return _VoxelColumns(centre_mm + voxel_mm * indices, parts, voxel_mm, subdivision, coarse_count)


def _pad_slice_count(slice_count: int) -> int:
    """Round up to whole SIMD vectors. The further slices hold zeros."""
    return LANE_COUNT * ceil(slice_count / LANE_COUNT)


def _project_columns(
    columns: _VoxelColumns,
    offsets_mm: Float64Array,
    distances_mm: Float64Array,
    transmissions: Float32Array,
    camera: Camera,
    collimators: Sequence[ParallelHoles],
) -> Float32Array:
    """`offsets_mm` along the detector and `distances_mm` from it have shape (view_count, column_count)."""
    view_count, row_count, column_count, padded_slice_count = transmissions.shape
    coarse_mm = columns.voxel_mm * columns.subdivision
    nodes, planes = offsets_mm / (coarse_mm / 2), distances_mm / _PLANE_SPACING_MM
    node_range = range(8 * floor((nodes.min() - 2) / 8), 8 * ceil((nodes.max() + 3) / 8))
    plane_range = range(floor(planes.min()), floor(planes.max()) + 2)
    grid_indices = columns.positions_mm / coarse_mm + ((column_count - 1) / 2, (row_count - 1) / 2)
    grid_indices = np.clip(grid_indices, 0, (column_count - 1.001, row_count - 1.001))
    gathered = np.zeros((len(plane_range), len(node_range), view_count, columns.values[0].size), np.float32)
    _gather_columns(
        columns.values,
        grid_indices,
        nodes - node_range.start,
        planes - plane_range.start,
        transmissions,
        gathered,
    )
    gathered = gathered.reshape(len(plane_range), -1, columns.subdivision * padded_slice_count)
    images = []
    for holes in collimators:
        sampling = columns.voxel_mm, columns.subdivision, columns.coarse_slice_count
        axial, transverse = _tabulate_response(camera, holes, *sampling, plane_range, node_range)
        image = transverse @ (gathered @ axial).reshape(transverse.shape[1], -1)
        images.append(image.reshape(camera.bin_count, view_count, -1, axial.shape[-1]).transpose(2, 1, 3, 0))
    return np.array(images)


@lru_cache(maxsize=128)
def _tabulate_response(
    camera: Camera,
    holes: ParallelHoles,
    voxel_mm: float,
    subdivision: int,
    coarse_slice_count: int,
    plane_range: range,
    node_range: range,
) -> tuple[Float32Array, Float32Array]:
    """Return the axial response (plane, slice, row) and the transverse response (bin, plane x node)."""
    assert camera.row_count is not None
    fwhms_mm = np.array([holes.compute_fwhm_mm(_PLANE_SPACING_MM * plane) for plane in plane_range])
    # Averaging into voxels, their two points and the spline are blurs that the camera does not make.
    variances = (fwhms_mm[:, None, None] / _FWHM_PER_SIGMA) ** 2 - voxel_mm**2 * (1 / 12 + 1 / 16)
    node_mm, slice_count = voxel_mm * subdivision / 2, subdivision * coarse_slice_count

    def integrate_over_bins(
        positions_mm: Float64Array, bin_count: int, variances: Float64Array
    ) -> Float64Array:
        edges_mm = camera.bin_width_mm * (np.arange(bin_count + 1) - bin_count / 2)
        sigmas_mm = np.sqrt(np.maximum(variances, _MIN_VARIANCE_MM2))
        # Two points for each voxel, since one would beat against bins of another width.
        offsets_mm = edges_mm - positions_mm[:, None]
        fractions = np.diff(sum(ndtr((offsets_mm + side * voxel_mm / 4) / sigmas_mm) for side in (-1, 1))) / 2
        return np.where(fractions > 1e-7, fractions, 0)  # Subnormal numbers would slow the matrix products.

    slice_indices = np.arange(slice_count).reshape(-1, subdivision).T.ravel()
    axial = integrate_over_bins(
        voxel_mm * ((slice_count - 1) / 2 - slice_indices), camera.row_count, variances
    )
    axial *= holes.efficiency * _ML_PER_MM3 * voxel_mm**3
    padding = (0, 0), (0, 0), (0, _pad_slice_count(coarse_slice_count) - coarse_slice_count), (0, 0)
    axial = np.pad(axial.reshape(len(axial), subdivision, coarse_slice_count, -1), padding)
    axial = axial.reshape(len(axial), -1, camera.row_count)
    transverse = integrate_over_bins(
        node_mm * np.array(node_range), camera.bin_count, variances - node_mm**2 / 4
    )
    return axial.astype(np.float32), transverse.reshape(-1, camera.bin_count).T.astype(np.float32)


@kernel
def _gather_columns(
    values: Float32Array,
    grid_indices: Float64Array,
    nodes: Float64Array,
    planes: Float64Array,
    transmissions: Float32Array,
    gathered: Float32Array,
) -> None:
    """Share each attenuated column between two planes, and between three nodes by a quadratic B-spline."""
    column_count, part_count, slice_count = values.shape
    _, node_count, view_count, column_size = gathered.shape
    node_stride = view_count * column_size
    plane_stride = node_count * node_stride
    for view in range(view_count):
        for column in range(column_count):
            node, plane = int(nodes[view, column] + 0.5), int(planes[view, column])
            offset, far_fraction = nodes[view, column] - node, planes[view, column] - plane
            spline = 0.5 * (0.5 - offset) ** 2, 0.75 - offset**2, 0.5 * (0.5 + offset) ** 2
            origin = plane * plane_stride + (node - 1) * node_stride + view * column_size
            x, y = grid_indices[column, 0], grid_indices[column, 1]
            for z in range(0, slice_count, LANE_COUNT):
                transmission = _interpolate_vector(transmissions, view, x, y, z)
                for part in range(part_count):
                    index = part * slice_count + z
                    attenuated = load_vector(values, column * column_size + index) * transmission
                    far, near = attenuated * far_fraction, attenuated * (1 - far_fraction)
                    for tap in range(3):
                        target = origin + tap * node_stride + index
                        store_vector(gathered, target, load_vector(gathered, target) + near * spline[tap])
                        target += plane_stride
                        store_vector(gathered, target, load_vector(gathered, target) + far * spline[tap])


@inline_kernel
def _interpolate_vector(volumes: Float32Array, view: int, x: float, y: float, z: int) -> Any:
    """Interpolate `volumes[view]` bilinearly at (y, x), for `LANE_COUNT` slices from `z`."""
    _, row_count, column_count, slice_count = volumes.shape
    left, top = int(x), int(y)
    start = ((view * row_count + top) * column_count + left) * slice_count + z
    upper, upper_right = load_vector(volumes, start), load_vector(volumes, start + slice_count)
    start += column_count * slice_count
    lower, lower_right = load_vector(volumes, start), load_vector(volumes, start + slice_count)
    upper += (upper_right - upper) * (x - left)
    lower += (lower_right - lower) * (x - left)
    return upper + (lower - upper) * (y - top)
