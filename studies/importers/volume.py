"""Reading a volume with its affine, in LPS order: x to the patient's left, y posterior, z superior."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from idealobs.engine.array_types import Float64Array
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.formats import select_array
from idealobs.studies.importers.lazy_array import (
    FileError,
    HeaderGeometry,
    LazyArray,
    check_values,
    format_shape,
    translate_read_errors,
)
from idealobs.studies.importers.manifest import round_values
from idealobs.studies.importers.orientation import CANONICAL_ORIENTATION, build_directions, get_orientation
from idealobs.studies.importers.xcat import RAW_SUFFIXES, list_raw_volume
from idealobs.studies.limits import Limit
from idealobs.studies.spec.imports import Phantoms

WORKING_BYTES_PER_VOXEL = 32

_MAX_VOXEL_MM = 100
_MIN_TORSO_WIDTH_MM = 100
_INTEGER_TOLERANCE = 1e-3
_MAX_INTEGER_TOLERANCE = 0.3


class Volume(NamedTuple):
    """A volume whose axes are permuted and flipped to the nearest LPS order."""

    file: Path
    values: NDArray[Any]
    """Shape (z, y, x)."""
    voxel_mm: tuple[float, ...]
    """Along z, y and x."""
    affine: Float64Array
    """Shape (4, 4); maps (x, y, z) indices to RAS millimetres."""
    frame: tuple[str, str] | None
    """The name and variant of the affine's coordinate frame. None if the file has no origin."""
    file_orientation: str
    """The axis codes with which the file was read."""
    file_voxel_mm: tuple[float, ...]
    """Along the file's own x, y and z."""

    def format_grid(self) -> str:
        sizes = " x ".join(map(str, self.voxel_mm[::-1]))
        return f"{format_shape(self.values.shape[::-1])} voxels of {sizes} mm"


def list_volume(path: Path, access: FileAccess, settings: Phantoms, column: str) -> LazyArray:
    """List the volume of a manifest `column`, and check its dimensions and size without loading it."""
    if path.suffix.lower() in RAW_SUFFIXES:
        dtype_name = settings.dtype if column == "labels" else None
        array = list_raw_volume(path, access, settings.shape, dtype_name, settings.byte_order)
    else:
        array = select_array(path, access, "volume")
    if array.geometry is None:
        raise FileError(
            path,
            f"{array.format_name} is not read as a phantom volume; use NIfTI, Analyze, MetaImage, NRRD, "
            "Interfile, or a raw .bin or .raw file.",
        )
    if len(array.shape) < 3 or any(length > 1 for length in array.shape[:-3]):
        raise FileError(
            path, f"the shape is {format_shape(array.shape[::-1])}; save one volume with three axes."
        )
    with translate_read_errors(path):
        Limit.DATABASE_BYTES.check_amount(WORKING_BYTES_PER_VOXEL * array.size)
    return array


def read_volume(path: Path, access: FileAccess, settings: Phantoms, column: str) -> Volume:
    """Read the volume of a manifest `column`. `settings.voxel_mm` and `orientation` override the header."""
    from nibabel import orientations
    from nibabel.affines import from_matvec

    array = list_volume(path, access, settings, column)
    geometry = array.geometry or HeaderGeometry()
    directions = _get_directions(path, geometry, settings)
    voxel_mm = _get_voxel_mm(array, geometry, settings)
    origin_mm, frame = _get_origin(geometry, directions, voxel_mm)
    values = array.read().reshape(array.shape[-3:])
    check_values(path, "the volume", values, signed=True)
    if column != "attenuation":
        values = _round_near_integers(values, array.quantization_step)
    orientation = get_orientation(directions)
    transform = orientations.ornt_transform(
        orientations.axcodes2ornt(orientation), orientations.axcodes2ornt(CANONICAL_ORIENTATION)
    )
    affine = from_matvec(directions * voxel_mm, origin_mm)
    return Volume(
        path,
        np.ascontiguousarray(orientations.apply_orientation(values.T, transform).T),
        tuple(voxel_mm[axis] for axis in transform[:, 0].argsort()[::-1]),
        affine @ orientations.inv_ornt_aff(transform, values.T.shape),
        frame,
        orientation,
        voxel_mm,
    )


def _get_directions(path: Path, geometry: HeaderGeometry, settings: Phantoms) -> Float64Array:
    if settings.orientation is not None:
        return build_directions(settings.orientation)
    if geometry.directions is None or not abs(np.linalg.det(geometry.directions)) > 0.1:
        raise FileError(
            path,
            f"{geometry.orientation_error}; set the directions of x, y and z, "
            'as in orientation = "LPS" (left, posterior, superior).',
        )
    return geometry.directions


def _get_voxel_mm(array: LazyArray, geometry: HeaderGeometry, settings: Phantoms) -> tuple[float, ...]:
    sizes = settings.voxel_mm or geometry.voxel_mm
    if geometry.voxel_mm and settings.shape not in (None, array.shape[:-4:-1]):
        sizes = geometry.voxel_mm  # The setting describes the grid of the raw volumes, which is another one.
    if sizes is None:
        raise FileError(array.file, f"{geometry.voxel_size_error}; set voxel_mm = [x, y, z].")
    max_extent_mm = max(size * length for size, length in zip(sizes, array.shape[::-1], strict=False))
    is_in_cm = max(sizes) < 1 and max_extent_mm < _MIN_TORSO_WIDTH_MM and settings.check_anatomy is not False
    if is_in_cm or not all(0 < size <= _MAX_VOXEL_MM for size in sizes):
        raise FileError(
            array.file,
            f"a voxel size of {' x '.join(f'{size:g}' for size in sizes)} mm is implausible for a torso; "
            "set voxel_mm = [x, y, z] in millimetres (XCAT's widths are in cm).",
        )
    return tuple(round_values(size, 6) for size in sizes)  # NIfTI stores float32.


def _get_origin(
    geometry: HeaderGeometry, directions: Float64Array, voxel_mm: tuple[float, ...]
) -> tuple[Float64Array, tuple[str, str] | None]:
    """Return the origin and its frame, preserving the offset in voxels if settings override the header."""
    if geometry.origin_mm is None or geometry.directions is None:
        return np.zeros(3), None
    header_matrix = geometry.directions * (geometry.voxel_mm or voxel_mm)
    header_to_world = (directions * voxel_mm) @ np.linalg.pinv(header_matrix)
    # Two origins are comparable only if the same override was applied to both.
    variant = str(header_to_world.round(2) + 0.0)
    if not geometry.origin_mm.any():  # Writers also store 0 when the origin is unknown.
        variant += f" zero origin {get_orientation(directions)}"
    return header_to_world @ geometry.origin_mm, (geometry.frame, variant)


def _round_near_integers(values: NDArray[Any], quantization_step: float) -> NDArray[Any]:
    """Remove the error of storing integers with a scale factor; leave any other values unchanged."""
    if values.dtype.kind != "f":
        return values
    tolerance = min(quantization_step / 2, _MAX_INTEGER_TOLERANCE) + _INTEGER_TOLERANCE
    integers = np.empty(values.shape, np.int32)
    for plane, integer_plane in zip(values, integers, strict=True):  # One plane fits in the CPU cache.
        with np.errstate(invalid="ignore"):  # A value that overflows fails the comparison below.
            integer_plane[:] = np.rint(plane)
        if not np.array_equal(plane, integer_plane) and np.abs(plane - integer_plane).max() > tolerance:
            return values
    return integers if integers.any() else values
