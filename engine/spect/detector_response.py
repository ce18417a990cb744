"""The collimator-detector response, tabulated on planes at fixed distances from the collimator face.

A voxel is distributed linearly over its two nearest planes, and over three nodes of each by a quadratic
B-spline. The spline adds a variance that is independent of position, which the tables subtract.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from idealobs.engine.array_types import Float32Array, Float64Array, Int64Array
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import INTRINSIC_FWHM_MM, ParallelHoles
from idealobs.engine.spect.detector import FWHM_PER_SIGMA

PLANE_SPACING_MM = 16.0

_MAX_NODE_SPACING_MM = 2.0
CUTOFF_IN_SIGMAS = 4.0
_MIN_VARIANCE_MM2 = 0.01
_LANE_COUNT = 16
ML_PER_MM3 = 1e-3


class Sampling(NamedTuple):
    """The voxel grid for which a response is tabulated."""

    voxel_mm: tuple[float, float, float]
    slices: range
    centre_slice: float
    partial_volumes: bool


class Response(NamedTuple):
    """Response tables, whose first two axes are collimator and plane."""

    axial: Float32Array
    """Efficiency * voxel volume in mL * the fraction of photons in the row, indexed by row and slice."""
    taps: Float32Array
    """The fraction of a node's photons in a bin, starting `lead_node_counts` nodes before the bin."""
    tap_counts: Int64Array
    lead_node_counts: Int64Array
    nodes_per_bin: int
    margin: int
    """The number of padding nodes on each side of the detector, sufficient for the widest response."""


def compute_plane_count(camera: Camera, outline_mm: Float64Array) -> int:
    """Return the plane count that covers `outline_mm`, shape (point_count, 2), in every view of `camera`."""
    far_side_mm = camera.compute_radii_mm(outline_mm) - (camera.normals @ outline_mm.T).min(axis=1)
    return ceil(float(far_side_mm.max()) / PLANE_SPACING_MM) + 2


def compute_slice_count(
    camera: Camera,
    collimators: Sequence[ParallelHoles],
    outline_mm: Float64Array,
    slice_mm: float,
    intrinsic_fwhm_mm: float = INTRINSIC_FWHM_MM,
) -> int:
    """Return the number of central slices of thickness `slice_mm` that contribute to the projections.

    `outline_mm`, shape (point_count, 2), gives the maximum depth, and hence the widest response of
    `collimators`.
    """
    if camera.row_count is None:
        return 1
    farthest_mm = PLANE_SPACING_MM * (compute_plane_count(camera, outline_mm) - 1)
    sigma_mm = (
        max(holes.compute_fwhm_mm(farthest_mm, intrinsic_fwhm_mm) for holes in collimators) / FWHM_PER_SIGMA
    )
    length_mm = camera.row_count * camera.bin_width_mm + 2 * CUTOFF_IN_SIGMAS * sigma_mm
    return _round_up_to_lanes(length_mm / slice_mm + 2)


@lru_cache(maxsize=8)
def tabulate_response(
    camera: Camera,
    collimators: tuple[ParallelHoles, ...],
    sampling: Sampling,
    plane_count: int,
    intrinsic_fwhm_mm: float = INTRINSIC_FWHM_MM,
) -> Response:
    """Tabulate the response of `collimators` on `plane_count` planes, for `camera` and the grid `sampling`.

    Each entry depends only on its collimator, plane, row and slice, and not on the table's size.
    """
    fwhms = np.array(
        [
            [
                holes.compute_fwhm_mm(PLANE_SPACING_MM * plane_index, intrinsic_fwhm_mm)
                for plane_index in range(plane_count)
            ]
            for holes in collimators
        ]
    )
    variances = (fwhms / FWHM_PER_SIGMA) ** 2
    axial = [
        (holes.efficiency * _compute_axial_response_ml(camera, sampling, plane_variances)).astype(np.float32)
        for holes, plane_variances in zip(collimators, variances, strict=True)
    ]
    return Response(np.stack(axial), *_compute_transaxial_response(camera, sampling, variances))


def _compute_axial_response_ml(camera: Camera, sampling: Sampling, variances: Float64Array) -> Float64Array:
    dz, dy, dx = sampling.voxel_mm
    if camera.row_count is None:
        # Equivalent to one detector row imaging an axially uniform patient.
        return np.full((len(variances), 1, 1), ML_PER_MM3 * dx * dy * camera.bin_width_mm)
    rows_mm = camera.bin_width_mm * ((camera.row_count - 1) / 2 - np.arange(camera.row_count))
    offsets_mm = dz * (np.array(sampling.slices) - sampling.centre_slice) - rows_mm[:, None]
    sigmas = compute_sigmas_mm(variances, dz, sampling.partial_volumes)[:, None, None]
    return ML_PER_MM3 * dx * dy * dz * compute_bin_fraction(offsets_mm, sigmas, dz, camera.bin_width_mm)


def _compute_transaxial_response(
    camera: Camera, sampling: Sampling, variances: Float64Array
) -> tuple[Float32Array, Int64Array, Int64Array, int, int]:
    nodes_per_bin = ceil(camera.bin_width_mm / _MAX_NODE_SPACING_MM)
    node_mm = camera.bin_width_mm / nodes_per_bin
    _, dy, dx = sampling.voxel_mm
    voxel_mm = sqrt((dx**2 + dy**2) / 2)
    sigmas = compute_sigmas_mm(variances - node_mm**2 / 4, voxel_mm, sampling.partial_volumes)
    lead = np.ceil((CUTOFF_IN_SIGMAS * sigmas + voxel_mm / 2) / node_mm).astype(np.int64)
    tap_counts = np.vectorize(_round_up_to_lanes)(2 * lead + nodes_per_bin)
    offsets_mm = node_mm * (np.arange(tap_counts.max()) - lead[..., None] - (nodes_per_bin - 1) / 2)
    taps = compute_bin_fraction(offsets_mm, sigmas[..., None], voxel_mm, camera.bin_width_mm)
    return taps.astype(np.float32), tap_counts, lead, nodes_per_bin, int(lead.max()) + _LANE_COUNT


def compute_sigmas_mm(variances: Float64Array, voxel_mm: float, partial_volumes: bool) -> Float64Array:
    """Return Gaussian sigmas, less the blur of voxel averaging and uniform filling if `partial_volumes`."""
    voxel_variance = voxel_mm**2 / 6 if partial_volumes else 0.0
    return np.sqrt(np.maximum(variances - voxel_variance, _MIN_VARIANCE_MM2))


def compute_bin_fraction(
    offsets_mm: Float64Array, sigmas_mm: Float64Array, voxel_mm: float, bin_mm: float
) -> Float64Array:
    """Average a Gaussian over a voxel and sum it over a bin: a second difference of t Phi(t) + phi(t)."""

    def integrate_gaussian_twice(shift_mm: float) -> Float64Array:
        t = (shift_mm - np.abs(offsets_mm)) / sigmas_mm
        integral: Float64Array = sigmas_mm * (t * ndtr(t) + np.exp(-t * t / 2) / sqrt(2 * np.pi))
        return integral

    outer, inner = (bin_mm + voxel_mm) / 2, (bin_mm - voxel_mm) / 2
    second_difference = (
        integrate_gaussian_twice(outer)
        - integrate_gaussian_twice(inner)
        - integrate_gaussian_twice(-inner)
        + integrate_gaussian_twice(-outer)
    )
    return np.where(
        np.abs(offsets_mm) < outer + CUTOFF_IN_SIGMAS * sigmas_mm, second_difference / voxel_mm, 0.0
    )


def _round_up_to_lanes(count: float) -> int:
    """Round `count` up to a multiple of `_LANE_COUNT`, so that vector loops have no remainder."""
    return ceil(count / _LANE_COUNT) * _LANE_COUNT
