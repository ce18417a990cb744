"""Resampling the volumes of one phantom onto the grid of its labels."""

from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealobs.engine.array_types import Float64Array
from idealobs.studies.importers.lazy_array import FileError, Shape, translate_read_errors
from idealobs.studies.importers.orientation import CANONICAL_ORIENTATION, build_directions
from idealobs.studies.importers.volume import WORKING_BYTES_PER_VOXEL, Volume
from idealobs.studies.limits import Limit

_MIN_AXIS_COSINE = np.cos(np.radians(1))
_VOXEL_SIZE_TOLERANCE = 1e-3
_OFFSET_TOLERANCE_VOXELS = 0.02
_MAX_UNCOVERED_FRACTION = 0.02
_MAX_SAMPLES_PER_AXIS = 64
_MIN_MISALIGNMENT_DIFFERENCE = 0.02


def align_volumes(labels: Volume, others: dict[str, Volume]) -> tuple[Volume, dict[str, Volume]]:
    """Return the labels and the other volumes, by manifest column, on one axis-aligned grid.

    The grid is that of `labels` unless it is oblique by more than 1 degree. Attenuation is interpolated
    linearly, and everything else by nearest neighbour.
    """
    upright = _resample_upright(labels)
    aligned = {}
    for column, volume in others.items():
        is_map = column == "attenuation"
        matrices = [_map_indices(upright.affine, affine) for affine in _list_affines(volume, labels)]
        candidates = [
            (_resample(volume.values, matrix, upright.values.shape, is_map), matrix) for matrix in matrices
        ]
        values, matrix = candidates[0]
        for other_values, other_matrix in candidates[1:]:
            if other_values is not values and (
                compute_misalignment(upright.values, other_values) + _MIN_MISALIGNMENT_DIFFERENCE
                < compute_misalignment(upright.values, values)
            ):
                values, matrix = other_values, other_matrix
        if is_map and values is not volume.values:
            _check_coverage(volume, upright, matrix)
        aligned[column] = volume._replace(values=values, voxel_mm=upright.voxel_mm, affine=upright.affine)
    return upright, aligned


def compute_misalignment(labels: NDArray[Any], values: NDArray[Any]) -> float:
    """Return the fraction of the variance of `values` that `labels` leave unexplained, on a subsample."""
    sample = tuple(slice(None, None, -(-length // _MAX_SAMPLES_PER_AXIS)) for length in labels.shape)
    _, groups = np.unique(labels[sample].ravel(), return_inverse=True)
    samples = values[sample].ravel().astype(np.float64)
    means = np.bincount(groups, samples) / np.bincount(groups)
    variance = samples.var()
    return float(np.mean((samples - means[groups]) ** 2) / variance) if variance else 1.0


def _list_affines(volume: Volume, labels: Volume) -> list[Float64Array]:
    """Return the possible affines of `volume` in the coordinate frame of `labels`, the default first."""
    if volume.frame is not None and volume.frame == labels.frame:
        return [volume.affine]
    # Without a common frame, volumes with equal fields of view are taken to coincide.
    affines = []
    size_ratios = np.divide(labels.values.shape, volume.values.shape)
    if np.allclose(volume.voxel_mm, size_ratios * labels.voxel_mm, rtol=_VOXEL_SIZE_TOLERANCE):
        index_matrix = np.diag([*size_ratios[::-1], 1])
        index_matrix[:3, 3] = (size_ratios[::-1] - 1) / 2
        affines.append(labels.affine @ index_matrix)
    if volume.frame is not None and labels.frame is not None:
        is_patient_frame = volume.frame[0] == labels.frame[0] == "patient"
        affines.insert(0 if is_patient_frame else len(affines), volume.affine)
    if not affines:
        raise FileError(
            volume.file,
            f"the grid is {volume.format_grid()}, but that of {labels.file.name} is {labels.format_grid()}, "
            "and at least one has no origin; use one field of view, or NIfTI, MetaImage or NRRD for both.",
        )
    return affines


def _resample_upright(labels: Volume) -> Volume:
    """Resample an oblique volume onto the axis-aligned grid that encloses it."""
    voxel_mm = np.array(labels.voxel_mm[::-1])
    if np.all(np.abs(np.diag(labels.affine)[:3]) > _MIN_AXIS_COSINE * voxel_mm):
        return labels
    affine = np.eye(4)
    affine[:3, :3] = build_directions(CANONICAL_ORIENTATION) * voxel_mm
    corners = np.array(list(product(*((0, length - 1) for length in labels.values.shape[::-1]), [1])))
    indices = np.linalg.solve(affine, labels.affine @ corners.T)[:3]
    affine[:3, 3] = affine[:3, :3] @ indices.min(axis=1)
    shape = tuple(int(extent) + 1 for extent in np.ceil(np.ptp(indices, axis=1))[::-1])
    with translate_read_errors(labels.file):
        Limit.DATABASE_BYTES.check_amount(WORKING_BYTES_PER_VOXEL * prod(shape))
    values = _resample(labels.values, _map_indices(affine, labels.affine), shape, is_linear=False)
    return labels._replace(values=values, affine=affine)


def _resample(values: NDArray[Any], matrix: Float64Array, shape: Shape, is_linear: bool) -> NDArray[Any]:
    """Sample `values` on a grid of `shape`. `matrix` maps its (x, y, z) indices to those of `values`."""
    linear, offset = matrix[2::-1, 2::-1], matrix[2::-1, 3]
    if np.allclose(linear, np.eye(3), rtol=0, atol=_VOXEL_SIZE_TOLERANCE):
        # A flipped axis moves a voxel size's rounding error into the offset.
        tolerance = _OFFSET_TOLERANCE_VOXELS + np.abs(linear - np.eye(3)) @ shape
        if np.all(np.abs(offset - offset.round()) <= tolerance):
            linear, offset, is_linear = np.eye(3), offset.round(), False
            if values.shape == shape and not offset.any():
                return values
    from scipy.ndimage import affine_transform

    source = values.astype(np.result_type(values.dtype.newbyteorder("="), np.float32), copy=False)
    # Nearest-neighbour sampling is 0 exactly outside the field of view, and so also serves as its mask.
    nearest: NDArray[Any] = affine_transform(source, linear, offset, shape, order=0, mode="grid-constant")
    if not is_linear:
        return nearest
    return np.where(nearest != 0, affine_transform(source, linear, offset, shape, order=1, mode="nearest"), 0)


def _map_indices(source_affine: Float64Array, target_affine: Float64Array) -> Float64Array:
    """Return the 4 x 4 matrix from voxel indices under `source_affine` to those under `target_affine`."""
    return np.asarray(np.linalg.solve(target_affine, source_affine), np.float64)


def _check_coverage(attenuation: Volume, labels: Volume, matrix: Float64Array) -> None:
    is_covered = _resample(np.ones(attenuation.values.shape, np.uint8), matrix, labels.values.shape, False)
    is_labelled = labels.values != 0
    fraction = np.count_nonzero(is_labelled & (is_covered == 0)) / (np.count_nonzero(is_labelled) or 1)
    if fraction > _MAX_UNCOVERED_FRACTION:
        raise FileError(
            attenuation.file,
            f"by the origins in the headers, {fraction:.0%} of the labelled voxels of {labels.file.name} are "
            "outside this attenuation map; correct the origins, or crop the labels to the map.",
        )
