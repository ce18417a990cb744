"""Headerless raw volumes with x varying fastest, such as XCAT's little-endian float32."""

from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.lazy_array import (
    FileError,
    HeaderGeometry,
    LazyArray,
    Shape,
    check_length,
    format_shape,
    translate_read_errors,
)
from idealobs.studies.importers.orientation import CANONICAL_ORIENTATION, build_directions

RAW_SUFFIXES = (".bin", ".raw")

_DTYPE_BY_ITEM_SIZE = {1: "uint8", 2: "uint16", 4: "float32", 8: "float64"}


def list_raw_volume(
    path: Path, access: FileAccess, shape: Shape | None, dtype_name: str | None, byte_order: str | None
) -> LazyArray:
    """List a raw volume.

    Parameters
    ----------
    shape : voxel counts along x, y and z.
    dtype_name : a NumPy type name, or None to derive it from the file's bytes per voxel.
    byte_order : "little" (the default) or "big".
    """
    if shape is None:
        raise FileError(path, "a raw volume has no header; set shape = [x, y, z] and voxel_mm.")
    with translate_read_errors(path):
        real_path = access.resolve_path(path)
        file_bytes = real_path.stat().st_size
    item_size, remainder = divmod(file_bytes, prod(shape))
    inferred_name = "float32" if remainder else _DTYPE_BY_ITEM_SIZE.get(item_size, "float32")
    dtype = np.dtype(dtype_name or inferred_name).newbyteorder(">" if byte_order == "big" else "<")
    check_length(
        path, file_bytes, dtype.itemsize * prod(shape), f"shape {format_shape(shape)} in {dtype.name}"
    )

    def load_values() -> NDArray[Any]:
        values = np.fromfile(real_path, dtype)
        # Small non-negative integers have the bit patterns of subnormal floats.
        if dtype_name is None and dtype.kind == "f" and 0 < values.max() < np.finfo(dtype).smallest_normal:
            return values.view(dtype.str.replace("f", "i"))
        return values

    geometry = HeaderGeometry(directions=build_directions(CANONICAL_ORIENTATION))
    return LazyArray(path, shape[::-1], load_values, geometry, format_name="raw")
