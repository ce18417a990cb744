"""The parallel-hole projector, for slices and volumes, with attenuation and depth-dependent blur.

In each view, voxels are attenuated and accumulated on planes parallel to the detector. All collimators reuse
those planes, and convolve them axially and transaxially with their own response.
"""

from collections.abc import Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from idealobs.engine.array_types import Float32Array, Float64Array
from idealobs.engine.spect.attenuation import AttenuationMap
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import INTRINSIC_FWHM_MM, ParallelHoles
from idealobs.engine.spect.detector_response import (
    PLANE_SPACING_MM,
    Response,
    Sampling,
    compute_plane_count,
    compute_slice_count,
    tabulate_response,
)
from idealobs.engine.spect.projection_kernels import Columns, View, project_view

_MAX_AIR_ATTENUATION_PER_MM = 0.001
"""A quarter of the attenuation of lung. A CT-derived map is non-zero outside the patient."""


class Volume(NamedTuple):
    """Voxels on a (z, y, x) grid in camera coordinates. The rotation axis is at each slice's centre."""

    sources: NDArray[Any]
    """Each source's activity or volume fraction per voxel, shape (source_count, z, y, x)."""
    attenuation_per_mm: NDArray[Any]
    voxel_mm: tuple[float, float, float]
    centre_slice: float
    """The z index aligned with the detector centre. A camera without rows images the nearest slice."""
    outline_mm: Float64Array | None = None
    """Points (x, y) that limit the orbit; if None, the outline of the active or non-air voxels."""
    partial_volumes: bool = False
    """True if voxels are averages of a finer object, which is then imaged; False if they are uniform blocks.
    """


def project_volume(
    volume: Volume,
    camera: Camera,
    collimators: Sequence[ParallelHoles],
    intrinsic_fwhm_mm: float = INTRINSIC_FWHM_MM,
) -> Float32Array:
    """Project `volume`; return shape (len(collimators), source_count, *camera.image_shape).

    Each value is the sum over voxels of source value * voxel volume in mL * the probability that a photon
    emitted there passes the collimator into the bin without scattering.
    """
    outline_mm = get_outline_mm(volume)
    leading_shape = len(collimators), len(volume.sources)
    images = np.zeros(
        (len(camera.angles_deg), *leading_shape, camera.row_count or 1, camera.bin_count), np.float32
    )
    if slices := _select_slices(
        volume, compute_slice_count(camera, collimators, outline_mm, volume.voxel_mm[0], intrinsic_fwhm_mm)
    ):
        sampling = Sampling(volume.voxel_mm, slices, volume.centre_slice, volume.partial_volumes)
        # Round up, so that most patients reuse one cached response table.
        plane_count = 8 * ceil(compute_plane_count(camera, outline_mm) / 8)
        response = tabulate_response(camera, tuple(collimators), sampling, plane_count, intrinsic_fwhm_mm)
        _project_views(
            _crop_volume(volume, slices), camera, camera.compute_radii_mm(outline_mm), response, images
        )
    return np.moveaxis(images, 0, 2).reshape(*leading_shape, *camera.image_shape)


def get_outline_mm(volume: Volume) -> Float64Array:
    """Return the points (x, y) that limit the orbit around `volume`, shape (point_count, 2)."""
    return _compute_outline_mm(volume) if volume.outline_mm is None else volume.outline_mm


def _compute_outline_mm(volume: Volume) -> Float64Array:
    """Return the outer corners (x, y) of the first and last occupied voxel in each row."""
    dense = volume.attenuation_per_mm.max(axis=0) > _MAX_AIR_ATTENUATION_PER_MM
    occupied = np.asarray(dense | volume.sources.any(axis=(0, 1)))
    if not (rows := np.flatnonzero(occupied.any(axis=1))).size:
        return np.zeros((1, 2))
    depth, width = occupied.shape
    sides = occupied[rows].argmax(axis=1), width - occupied[rows, ::-1].argmax(axis=1)
    corners = np.concatenate([np.column_stack([x, y]) for x in sides for y in (rows, rows + 1)])
    outline: Float64Array = (corners - (width / 2, depth / 2)) * (volume.voxel_mm[2], volume.voxel_mm[1])
    return outline


def _select_slices(volume: Volume, slice_count: int) -> range:
    first = ceil(volume.centre_slice - slice_count / 2)
    return range(max(first, 0), min(first + slice_count, len(volume.attenuation_per_mm)))


def _crop_volume(volume: Volume, slices: range) -> Volume:
    return volume._replace(
        sources=np.ascontiguousarray(volume.sources[:, slices.start : slices.stop], np.float32),
        attenuation_per_mm=np.asarray(volume.attenuation_per_mm[slices.start : slices.stop], np.float32),
        centre_slice=volume.centre_slice - slices.start,
    )


def _project_views(
    volume: Volume, camera: Camera, radii_mm: Float64Array, response: Response, images: Float32Array
) -> None:
    columns = Columns.from_sources(volume.sources)
    absorber = AttenuationMap(volume.attenuation_per_mm, *volume.voxel_mm[1:])
    slice_count, node_count = len(volume.attenuation_per_mm), camera.bin_count * response.nodes_per_bin
    node_mm = camera.bin_width_mm / response.nodes_per_bin
    planes = np.zeros((response.taps.shape[1], (node_count + 2 * response.margin) * slice_count), np.float32)
    unattenuated = np.ones(slice_count, np.float32), 0, 0
    for normal, across, radius_mm, image in zip(
        camera.normals, camera.bin_directions, radii_mm, images, strict=True
    ):
        node = _compute_affine_coefficients(volume, across / node_mm, on_axis=(node_count - 1) / 2)
        plane = _compute_affine_coefficients(
            volume, -normal / PLANE_SPACING_MM, on_axis=radius_mm / PLANE_SPACING_MM
        )
        transmission = absorber.compute_transmission(normal) if camera.attenuation else unattenuated
        project_view(columns, View(node, plane, *transmission), response, planes, image)


def _compute_affine_coefficients(
    volume: Volume, gradient_per_mm: Float64Array, on_axis: float
) -> tuple[float, float, float]:
    """Express an affine function of position (x, y) in voxel indices, as (y slope, x slope, intercept)."""
    _, depth, width = volume.attenuation_per_mm.shape
    y_slope, x_slope = gradient_per_mm[1] * volume.voxel_mm[1], gradient_per_mm[0] * volume.voxel_mm[2]
    return y_slope, x_slope, on_axis - y_slope * (depth - 1) / 2 - x_slope * (width - 1) / 2
