"""Voxelization and projection of a `Patient`.

The thin myocardium has fine voxels, in its bounding box only. The other organs and the attenuation map have
voxels twice as wide. Both grids are fixed to the detector centre, so projections are continuous in the sizes.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil, floor, hypot
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float32Array, Float64Array, Int64Array
from idealobs.engine.phantom.patient import Patient
from idealobs.engine.phantom.voxelization import (
    ORGANS,
    compute_coverages,
    compute_grid_shape,
    select_voxel_mm,
    voxelize_myocardium,
    voxelize_torso,
)
from idealobs.engine.spect.acquisition import Projections, check_scatter_settings
from idealobs.engine.spect.block_projector import BlurredSources, compute_axial_reach_mm, project_blocks
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import ParallelHoles
from idealobs.engine.spect.detector import FWHM_PER_SIGMA, Detector
from idealobs.engine.spect.projector import Volume
from idealobs.engine.spect.scatter import CELL_MM, SOURCE_MARGIN_MM, ScatterGrid, compute_scatter
from idealobs.engine.spect.voxel_block import VoxelBlock


class _HeartVoxels(NamedTuple):
    """Sparse storage of the heart, the uptake modes and the defect sources, in source order."""

    box: VoxelBlock
    """The myocardium in its bounding box."""
    flat_indices: Int64Array
    values: Float32Array
    """Shape (heart_source_count, len(flat_indices))."""

    def build_block(self, values: Float32Array) -> VoxelBlock:
        """Return `values`, shape (channel_count, len(flat_indices)), as a dense block."""
        dense = np.zeros((len(values), self.box.values.size), np.float32)
        dense[:, self.flat_indices] = values
        return self.box._replace(values=dense.reshape(len(values), *self.box.values.shape[1:]))


def project_patient(
    patient: Patient,
    camera: Camera,
    collimators: Sequence[ParallelHoles],
    detector: Detector,
    weights: Float64Array | None = None,
) -> Projections:
    """Project each source of `patient`, or weighted sums of the sources.

    Parameters
    ----------
    patient : the geometry. `patient.settings` gives the order of the sources.
    camera, collimators, detector : the imaging systems. There is scatter if `detector` has an energy window.
    weights : shape (sum_count, source_count). If given, the result's source axis holds these sums, and the
        cost is that of `sum_count` sources.
    """
    check_scatter_settings(camera, detector)
    settings, outline_mm, voxel_mm = patient.settings, patient.torso.outline_mm, select_voxel_mm(camera)
    if weights is not None and (weights.ndim != 2 or weights.shape[1] != settings.source_count):
        raise ValueError(
            f"weights must have shape (sum_count, {settings.source_count}), not {weights.shape}."
        )
    blur_mm = hypot(detector.intrinsic_fwhm_mm, settings.motion_fwhm_mm)
    reach_mm = compute_axial_reach_mm(camera, collimators, outline_mm, blur_mm) + 2 * voxel_mm
    if detector.window is not None:
        reach_mm = max(reach_mm, camera.half_height_mm + SOURCE_MARGIN_MM + 1.5 * CELL_MM)
    is_slice = camera.row_count is None
    slice_count = (
        1
        if is_slice
        else 2 * ceil(min(reach_mm, patient.torso.half_length_mm + 2 * voxel_mm) / (2 * voxel_mm))
    )
    organs, attenuation = _voxelize_organs(patient, 2 * voxel_mm, slice_count)
    heart = _voxelize_heart(patient, voxel_mm, is_slice)
    blocks, channels = _group_sources(patient, organs, heart, weights)
    sources = [
        BlurredSources(blocks[0]),
        *(BlurredSources(block, settings.motion_fwhm_mm) for block in blocks[1:]),
    ]
    images = project_blocks(sources, attenuation, camera, collimators, detector.intrinsic_fwhm_mm, outline_mm)
    primary = _merge_channels(images, channels, axis=1)
    if detector.window is None:
        return Projections(primary, np.zeros(primary.shape, np.float32))
    grid = ScatterGrid.from_attenuation(attenuation, camera)
    emission = _merge_channels([grid.deposit_sources(block) for block in blocks], channels, axis=3)
    scatter = compute_scatter(grid, emission, primary, collimators, detector, outline_mm)
    primary *= detector.primary_acceptance
    return Projections(primary, scatter)


def voxelize_patient(
    patient: Patient, voxel_mm: float, shape: tuple[int, int, int], weights: Float64Array
) -> Volume:
    """Return weighted sums of the sources on one grid, with the motion blur applied, for display and export.

    `voxel_mm` and `shape` are as in `voxelize_torso`. `weights` has shape (sum_count, source_count).
    """
    from scipy.ndimage import gaussian_filter  # Slow to import, and projection does not need it.

    organs, attenuation = _voxelize_organs(patient, voxel_mm, *shape)
    heart = _voxelize_heart_in_box(patient, organs)
    (organs, myocardium), _ = _group_sources(patient, organs, heart, weights)
    sigma = patient.settings.motion_fwhm_mm / FWHM_PER_SIGMA / voxel_mm
    sources = organs.values + gaussian_filter(myocardium.values, (0, sigma, sigma, sigma))
    return Volume(
        sources,
        attenuation.values[0],
        organs.voxel_mm,
        (shape[0] - 1) / 2,
        patient.torso.outline_mm,
        partial_volumes=True,
    )


def _group_sources(
    patient: Patient, organs: VoxelBlock, heart: _HeartVoxels, weights: Float64Array | None
) -> tuple[list[VoxelBlock], list[slice]]:
    """Return the block of the other organs, then the heart's blocks, and each block's output channels."""
    settings, organ_count = patient.settings, len(organs.values)
    other_organs = slice(1, 1 + organ_count)
    if weights is not None:
        single_weights = weights.astype(np.float32)
        organ_sums = organs._replace(
            values=np.tensordot(single_weights[:, other_organs], organs.values, axes=1)
        )
        heart_sums = heart.build_block(np.delete(single_weights, other_organs, axis=1) @ heart.values)
        return [organ_sums, heart_sums], [slice(0, len(weights))] * 2
    # Sources share a block if they have the same support, because a block's zero columns are skipped.
    starts = {
        settings.mode_sources.start,
        *(settings.get_defect_sources(index).start for index in range(len(settings.defects))),
    }
    channels = [slice(*bounds) for bounds in pairwise([*sorted(starts), settings.source_count])]
    blocks = [
        heart.build_block(heart.values[part.start - organ_count : part.stop - organ_count])
        for part in channels
    ]
    return [organs, heart.build_block(heart.values[:1]), *blocks], [other_organs, slice(0, 1), *channels]


def _merge_channels(arrays: Sequence[Float32Array], channels: Sequence[slice], axis: int) -> Float32Array:
    """Add each of `arrays` to its `channels` along `axis` of one array."""
    shape = list(arrays[0].shape)
    shape[axis] = max(part.stop for part in channels)
    merged = np.zeros(shape, np.float32)
    for array, part in zip(arrays, channels, strict=True):
        merged[(*[slice(None)] * axis, part)] += array
    return merged


def _voxelize_organs(
    patient: Patient, voxel_mm: float, slice_count: int, *slice_shape: int
) -> tuple[VoxelBlock, VoxelBlock]:
    """Return the organs other than the heart, and the attenuation. By default the slices fit the torso."""
    depth, width = slice_shape or compute_grid_shape(patient.torso, voxel_mm)
    volume = voxelize_torso(patient.torso, voxel_mm, (slice_count, depth, width))
    organs, attenuation = (
        VoxelBlock.centre_on_axis(values, volume.voxel_mm, volume.centre_slice)
        for values in (volume.sources[1 : len(ORGANS)], volume.attenuation_per_mm[None])
    )
    if patient.settings.digestive_organs:
        coverages = compute_coverages(
            patient.digestive_scene, _compute_torso_coordinates_mm(patient, organs), voxel_mm
        )
        lung, liver, body = organs.values
        # The gallbladder displaces liver and body, and the gut displaces only body.
        gallbladder = coverages[0] * (liver + body)
        liver, body = liver * (1 - coverages[0]), body * (1 - coverages[0])
        gut = body * coverages[1:].max(axis=0)
        organs = organs._replace(values=np.stack([lung, liver, body - gut, gallbladder, gut]))
    return organs, attenuation


def _voxelize_heart(patient: Patient, voxel_mm: float, is_slice: bool) -> _HeartVoxels:
    directions = np.eye(3)[::-1]
    ventricles = patient.heart.left_ventricle, patient.heart.right_ventricle
    centre_mm = np.array([patient.torso.defect_centroid_mm[2], 0, 0])
    lows = np.min([-solid.compute_support(-directions)[0] for solid in ventricles], axis=0) - centre_mm
    highs = np.max([solid.compute_support(directions)[0] for solid in ventricles], axis=0) - centre_mm
    starts = [floor(low / voxel_mm) - 1 for low in lows]
    shape = [ceil(high / voxel_mm) + 1 - start for high, start in zip(highs, starts, strict=True)]
    z_mm, y_mm, x_mm = (voxel_mm * (start + 0.5) for start in starts)
    if is_slice:
        z_mm, shape[0] = 0.0, 1
    return _voxelize_heart_in_box(
        patient, VoxelBlock(np.empty((0, *shape)), (z_mm, y_mm, x_mm), (voxel_mm, voxel_mm, voxel_mm))
    )


def _voxelize_heart_in_box(patient: Patient, box: VoxelBlock) -> _HeartVoxels:
    """Voxelize the heart's sources on the grid of `box`, whose values are ignored."""
    settings, coordinates_mm = patient.settings, _compute_torso_coordinates_mm(patient, box)
    myocardium, left, regions = voxelize_myocardium(patient.heart_scene, coordinates_mm, box.voxel_mm[0])
    indices = np.flatnonzero(myocardium)
    left, modes = left.ravel()[indices], np.empty((0, len(indices)), np.float32)
    if settings.uptake_variation is not None:
        z_mm, y_mm, x_mm = map(np.take, coordinates_mm, np.unravel_index(indices, myocardium.shape))
        modes = settings.uptake_variation.evaluate_modes(patient.heart, np.column_stack([x_mm, y_mm, z_mm]))
    rows = [myocardium.ravel()[indices], left * modes]
    for region in regions:
        defect = left * region.ravel()[indices]
        rows += [defect, defect * modes[: settings.sources_per_defect - 1]]
    return _HeartVoxels(box._replace(values=myocardium[None]), indices, np.vstack(rows))


def _compute_torso_coordinates_mm(patient: Patient, block: VoxelBlock) -> list[Float64Array]:
    """Return the voxel centres of `block` along z, y and x, in the coordinates of the patient's solids."""
    z_mm, y_mm, x_mm = block.coordinates_mm
    return [z_mm + patient.torso.defect_centroid_mm[2], y_mm, x_mm]
