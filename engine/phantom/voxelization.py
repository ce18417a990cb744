"""Voxelization of a torso, with partial-volume edges."""

from collections.abc import Sequence
from math import ceil, floor, sqrt

import numpy as np

from idealobs.engine.array_types import Float32Array, Float64Array
from idealobs.engine.jit import inline_kernel, kernel
from idealobs.engine.phantom.solids import RegionLabel, Scene
from idealobs.engine.phantom.torso_geometry import Torso
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import ParallelHoles
from idealobs.engine.spect.detector_response import compute_slice_count
from idealobs.engine.spect.projector import Volume, project_volume

ORGANS = ("heart", "lung", "liver", "body")
SOURCES = (*ORGANS, "defect")
"""The order of a phantom's source axis. The defect is also included in the heart."""

SLICE_PIXEL_COUNT = 256
PIXEL_MM = 2.0

SOFT_TISSUE_PER_MM = 0.0154
LUNG_PER_MM = 0.0043
BONE_PER_MM = 0.029

_UNASSIGNED_LAYER = int(RegionLabel.RIB_CAGE)
"""Index of the layer that holds the voxel fraction not yet assigned to a solid."""
_LAYER_COUNT = len(RegionLabel)
_LANE_COUNT = 16
"""Rows are processed in blocks of this many voxels, so that vector loops have no remainder."""


def project_torso(torso: Torso, camera: Camera, collimators: Sequence[ParallelHoles]) -> Float32Array:
    """Voxelize `torso` and project it with `camera`, with the detector rows centred on the defect.

    The result has shape (len(collimators), len(SOURCES), *camera.image_shape), as `project_volume` does.
    """
    voxel_mm = select_voxel_mm(camera)
    slice_count = compute_slice_count(camera, collimators, torso.outline_mm, voxel_mm)
    slice_count = min(slice_count, 2 * ceil(torso.half_length_mm / voxel_mm + 1))
    return project_volume(
        voxelize_torso(torso, voxel_mm, (slice_count, *compute_grid_shape(torso, voxel_mm))),
        camera,
        collimators,
    )


def select_voxel_mm(camera: Camera) -> float:
    """Return the voxel size for `camera`. Wide bins cannot resolve coarser voxels, which are much cheaper."""
    return 2 * PIXEL_MM if camera.row_count is not None and camera.bin_width_mm >= 3 * PIXEL_MM else PIXEL_MM


def compute_grid_shape(torso: Torso, voxel_mm: float) -> tuple[int, int]:
    """Return the even (row_count, column_count) of a centred grid of `voxel_mm` voxels that contains `torso`.

    The grid includes the partial-volume edge.
    """
    half_width, half_depth = np.abs(torso.outline_mm).max(axis=0) / voxel_mm + 1.5
    return 2 * ceil(half_depth), 2 * ceil(half_width)


def voxelize_torso(torso: Torso, voxel_mm: float, shape: tuple[int, int, int]) -> Volume:
    """Compute the fraction of each voxel that each source of `torso` fills, and the attenuation map.

    Parameters
    ----------
    torso : the geometry.
    voxel_mm : the side length of a cubic voxel.
    shape : voxel counts (z, y, x). The grid is axially centred on the defect.
    """
    centre_slice = (shape[0] - 1) / 2
    heights_mm = torso.defect_centroid_mm[2] + voxel_mm * (np.arange(shape[0]) - centre_slice)
    sources, attenuation = np.empty((len(SOURCES), *shape), np.float32), np.empty(shape, np.float32)
    _voxelize_scene(torso.scene, heights_mm, float(voxel_mm), sources, attenuation)
    voxel = (voxel_mm, voxel_mm, voxel_mm)
    return Volume(sources, attenuation, voxel, centre_slice, torso.outline_mm, partial_volumes=True)


def compute_coverages(scene: Scene, coordinates_mm: Sequence[Float64Array], voxel_mm: float) -> Float32Array:
    """Return the fraction of each voxel inside each solid of `scene`, shape (solid_count, z, y, x).

    `coordinates_mm` holds the voxel centres along z, y and x, `voxel_mm` apart. Labels are ignored.
    """
    z_mm, y_mm, x_mm = coordinates_mm
    coverages = np.zeros((len(scene.labels), len(z_mm), len(y_mm), len(x_mm)), np.float32)
    _fill_coverages(scene, z_mm, y_mm, x_mm.astype(np.float32), float(voxel_mm), coverages)
    return coverages


def voxelize_myocardium(
    heart_scene: Scene, coordinates_mm: Sequence[Float64Array], voxel_mm: float
) -> tuple[Float32Array, Float32Array, Float32Array]:
    """Return each voxel's fraction in both ventricles' walls, in the left one's, and in each defect region.

    `heart_scene` holds `Heart.ventricles` and then the regions. See `compute_coverages` for the rest.
    """
    coverages = compute_coverages(heart_scene, coordinates_mm, voxel_mm)
    left_pool, left_wall, right_pool, right_wall = coverages[:4]
    left = (1 - left_pool) * left_wall
    return left + (1 - left_pool) * (1 - left_wall) * (1 - right_pool) * right_wall, left, coverages[4:]


@kernel
def _fill_coverages(
    scene: Scene,
    z_mm: Float64Array,
    y_mm: Float64Array,
    x_mm: Float32Array,
    voxel_mm: float,
    out: Float32Array,
) -> None:
    coverage = np.empty(x_mm.size, np.float32)
    for solid_index in range(scene.labels.size):
        for z in range(z_mm.size):
            for y in range(y_mm.size):
                start, stop = _compute_row_coverage(
                    scene, solid_index, x_mm, y_mm[y], z_mm[z], voxel_mm, coverage
                )
                for x in range(start, stop):
                    out[solid_index, z, y, x] = max(coverage[x], np.float32(0))


@kernel
def _voxelize_scene(
    scene: Scene, heights_mm: Float64Array, voxel_mm: float, sources: Float32Array, attenuation: Float32Array
) -> None:
    _, row_count, column_count = attenuation.shape
    padded_column_count = -(-column_count // _LANE_COUNT) * _LANE_COUNT
    x_mm = np.empty(padded_column_count, np.float32)
    for column_index in range(padded_column_count):
        x_mm[column_index] = voxel_mm * (column_index - (column_count - 1) / 2)
    layers = np.empty((_LAYER_COUNT, padded_column_count), np.float32)
    coverage = np.empty(padded_column_count, np.float32)
    for z in range(heights_mm.size):
        for row_index in range(row_count):
            _reset_layers(layers)
            for solid_index in range(scene.labels.size):
                y_mm = voxel_mm * (row_index - (row_count - 1) / 2)
                start, stop = _compute_row_coverage(
                    scene, solid_index, x_mm, y_mm, heights_mm[z], voxel_mm, coverage
                )
                _apply_coverage(scene.labels[solid_index], coverage, start, stop, layers)
            _write_row(layers, z, row_index, sources, attenuation)


@inline_kernel
def _reset_layers(layers: Float32Array) -> None:
    for layer_index in range(_LAYER_COUNT):
        for x in range(layers.shape[1]):
            layers[layer_index, x] = layer_index == _UNASSIGNED_LAYER


@inline_kernel
def _compute_row_coverage(
    scene: Scene,
    solid_index: int,
    x_mm: Float32Array,
    y_mm: float,
    z_mm: float,
    voxel_mm: float,
    coverage: Float32Array,
) -> tuple[np.uint64, np.uint64]:
    """Fill `coverage` with each voxel's fraction inside a solid, and return the column range written.

    The fraction falls from 1 to 0 over one voxel width of signed distance to the surface. For the surface f =
    1 that distance is (f - 1) / |grad f|, to first order.
    """
    squareness = scene.squareness[solid_index]
    a, a_step, a_sharpness = _compute_axis_coefficients(scene, solid_index, 0, y_mm, z_mm, voxel_mm)
    b, b_step, b_sharpness = _compute_axis_coefficients(scene, solid_index, 1, y_mm, z_mm, voxel_mm)
    c, c_step, c_sharpness = _compute_axis_coefficients(scene, solid_index, 2, y_mm, z_mm, voxel_mm)
    # The solid and its partial-volume edge lie within the ellipsoid |q| = bound; intersect that with the row.
    bound = sqrt(1 + squareness) + sqrt(max(a_sharpness, b_sharpness, c_sharpness))
    curvature = a_step**2 + b_step**2 + c_step**2
    middle_mm = float(-(a * a_step + b * b_step + c * c_step) / curvature)
    half_chord_squared = middle_mm**2 + (bound**2 - a * a - b * b - c * c) / curvature
    if half_chord_squared <= 0:
        return np.uint64(0), np.uint64(0)
    start, stop = _find_block_range(x_mm, middle_mm, sqrt(half_chord_squared), voxel_mm)
    m = np.float32(squareness)
    for x in range(start, stop):
        fa, ga = _evaluate_axis_term(a + a_step * x_mm[x], m)
        fb, gb = _evaluate_axis_term(b + b_step * x_mm[x], m)
        fc, gc = _evaluate_axis_term(c + c_step * x_mm[x], m)
        slope = np.sqrt(ga * a_sharpness + gb * b_sharpness + gc * c_sharpness + np.float32(1e-12))
        coverage[x] = min(np.float32(0.5) + (np.float32(1) - fa - fb - fc) / slope, np.float32(1))
    for cut_index in range(scene.cut_counts[solid_index]):
        plane = scene.cuts
        plane_distance_mm = (
            plane[solid_index, cut_index, 1] * y_mm
            + plane[solid_index, cut_index, 2] * z_mm
            - plane[solid_index, cut_index, 3]
        )
        intercept = np.float32(0.5 - plane_distance_mm / voxel_mm)
        x_slope = np.float32(plane[solid_index, cut_index, 0] / voxel_mm)
        for x in range(start, stop):
            coverage[x] = min(coverage[x], intercept - x_slope * x_mm[x])
    return start, stop


@inline_kernel
def _compute_axis_coefficients(
    scene: Scene, solid_index: int, axis: int, y_mm: float, z_mm: float, voxel_mm: float
) -> tuple[np.float32, np.float32, np.float32]:
    """Return one scaled coordinate q at x = 0, dq/dx, and (voxel_mm / semi-axis)^2."""
    axes, centres = scene.scaled_axes, scene.centres
    dx, dy, dz = axes[solid_index, axis, 0], axes[solid_index, axis, 1], axes[solid_index, axis, 2]
    q = (
        -dx * centres[solid_index, 0]
        + dy * (y_mm - centres[solid_index, 1])
        + dz * (z_mm - centres[solid_index, 2])
    )
    return np.float32(q), np.float32(dx), np.float32(voxel_mm**2 * (dx * dx + dy * dy + dz * dz))


@inline_kernel
def _find_block_range(
    x_mm: Float32Array, middle_mm: float, half_mm: float, voxel_mm: float
) -> tuple[np.uint64, np.uint64]:
    """Return the block-aligned column range around an interval; unsigned, to skip numba's sign checks."""
    start = floor((middle_mm - half_mm - x_mm[0]) / voxel_mm / _LANE_COUNT) * _LANE_COUNT
    stop = ceil(((middle_mm + half_mm - x_mm[0]) / voxel_mm + 1) / _LANE_COUNT) * _LANE_COUNT
    return np.uint64(min(max(start, 0), x_mm.size)), np.uint64(min(max(stop, 0), x_mm.size))


@inline_kernel
def _evaluate_axis_term(q: np.float32, squareness: np.float32) -> tuple[np.float32, np.float32]:
    """Return one axis's term q^2 (1 - m + m q^2), with m = `squareness`, and the square of its derivative."""
    quartic = squareness * q * q
    factor = np.float32(1) - squareness + quartic
    derivative = np.float32(2) * q * (factor + quartic)
    return q * q * factor, derivative * derivative


@inline_kernel
def _apply_coverage(
    label: int, coverage: Float32Array, start: np.uint64, stop: np.uint64, layers: Float32Array
) -> None:
    zero = np.float32(0)
    if label < _UNASSIGNED_LAYER:
        for x in range(start, stop):
            assigned = max(coverage[x], zero) * layers[_UNASSIGNED_LAYER, x]
            layers[label, x] += assigned
            layers[_UNASSIGNED_LAYER, x] -= assigned
    elif label == _UNASSIGNED_LAYER:
        for x in range(np.uint64(coverage.size)):
            layers[_UNASSIGNED_LAYER, x] *= max(coverage[x], zero) if start <= x < stop else zero
    else:
        for x in range(start, stop):
            layers[label, x] = max(layers[label, x], coverage[x])


@inline_kernel
def _write_row(
    layers: Float32Array, z: int, row_index: int, sources: Float32Array, attenuation: Float32Array
) -> None:
    """Write `layers` to one output row. The body is the remainder: muscle, fat, bone and blood."""
    for x in range(attenuation.shape[2]):
        skin = layers[RegionLabel.SKIN.value, x]
        heart = skin * (layers[RegionLabel.LV.value, x] + layers[RegionLabel.RV.value, x])
        lung, liver = skin * layers[RegionLabel.LUNG.value, x], skin * layers[RegionLabel.LIVER.value, x]
        sources[0, z, row_index, x] = heart
        sources[1, z, row_index, x] = lung
        sources[2, z, row_index, x] = liver
        sources[3, z, row_index, x] = max(skin - heart - lung - liver, np.float32(0))
        sources[4, z, row_index, x] = min(
            skin * layers[RegionLabel.LV.value, x] * layers[RegionLabel.DEFECT.value, x], heart
        )
        attenuation[z, row_index, x] = (
            np.float32(SOFT_TISSUE_PER_MM) * skin
            + np.float32(LUNG_PER_MM - SOFT_TISSUE_PER_MM) * lung
            + np.float32(BONE_PER_MM - SOFT_TISSUE_PER_MM) * skin * layers[RegionLabel.BONE.value, x]
        )
