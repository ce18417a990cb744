"""The primary and scatter projections of a voxel volume, for a given detector."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float32Array
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import ParallelHoles
from idealobs.engine.spect.detector import Detector
from idealobs.engine.spect.projector import Volume, get_outline_mm, project_volume
from idealobs.engine.spect.scatter import CELL_MM, SOURCE_MARGIN_MM, ScatterGrid, compute_scatter
from idealobs.engine.spect.voxel_block import VoxelBlock


class Projections(NamedTuple):
    """Arrays of shape (collimator_count, source_count, *image_shape), in the units of `project_volume`."""

    primary: Float32Array
    """The unscattered photons that are recorded inside the window."""
    scatter: Float32Array

    @property
    def total(self) -> Float32Array:
        return self.primary + self.scatter


def check_scatter_settings(camera: Camera, detector: Detector) -> None:
    """Raise ValueError if `detector` has an energy window and `camera` has no attenuation."""
    if detector.window is not None and not camera.attenuation:
        raise ValueError("An energy window requires attenuation=True: scatter is part of the attenuation.")


def acquire_volume(
    volume: Volume, camera: Camera, collimators: Sequence[ParallelHoles], detector: Detector
) -> Projections:
    """Project `volume`, with scatter if `detector` has an energy window.

    There is no activity or tissue outside `volume`. A camera without rows images the slice nearest to
    `volume.centre_slice`, as if the patient were uniform along z.
    """
    check_scatter_settings(camera, detector)
    volume = volume._replace(outline_mm=(outline_mm := get_outline_mm(volume)))
    primary = project_volume(volume, camera, collimators, detector.intrinsic_fwhm_mm)
    scatter = np.zeros_like(primary)
    if detector.window is not None:
        attenuation, sources = (
            _crop_block(
                VoxelBlock.centre_on_axis(values, volume.voxel_mm, volume.centre_slice), volume, camera
            )
            for values in (volume.attenuation_per_mm[None], volume.sources)
        )
        if attenuation.values.size:
            grid = ScatterGrid.from_attenuation(attenuation, camera)
            scatter = compute_scatter(
                grid, grid.deposit_sources(sources), primary, collimators, detector, outline_mm
            )
    return Projections(detector.primary_acceptance * primary, scatter)


def _crop_block(block: VoxelBlock, volume: Volume, camera: Camera) -> VoxelBlock:
    if camera.row_count is None:
        nearest_index = ceil(volume.centre_slice - 0.5)
        return block.crop_slices(max(nearest_index, 0), max(nearest_index + 1, 0))
    return block.crop_axially(camera.half_height_mm + SOURCE_MARGIN_MM + CELL_MM)
