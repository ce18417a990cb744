"""Reader for MATLAB files. Arrays have the shape that MATLAB's `size` reports, in every file version.

SciPy reads version 5 files (MATLAB's -v6 and -v7). It does not validate the tag of a variable's data: an
invalid type code causes a segmentation fault, and any declared byte count is allocated. Each tag is therefore
checked here before `loadmat` is called.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.io import loadmat, whosmat

from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.lazy_array import LazyArray, check_length, format_shape

_FILE_HEADER_BYTES = 128
_TAG_BYTES = 8
_VARIABLE_HEADER_BYTES = 4096
_VERSION_7_3 = b"\x00\x02IM"
_BYTE_ORDER_BY_VERSION = {b"\x00\x01IM": "<", b"\x01\x00MI": ">"}
_COMPRESSED_TYPE = 15
_NUMERIC_CLASSES = range(6, 16)
_COMPLEX_FLAG = 0x800
_ITEM_BYTES_BY_TYPE = {1: 1, 2: 1, 3: 2, 4: 2, 5: 4, 6: 4, 7: 4, 9: 8, 12: 8, 13: 8}


def list_matlab(path: Path, access: FileAccess) -> dict[str, LazyArray]:
    """Return the numeric variables of `path` by name, without loading their data."""
    resolved_path = access.resolve_path(path)
    with resolved_path.open("rb") as stream:
        file_header = stream.read(_FILE_HEADER_BYTES)
    version = file_header[_FILE_HEADER_BYTES - 4 :]
    if version == _VERSION_7_3:
        from idealobs.studies.importers.hdf5 import list_hdf5

        return list_hdf5(path, access, matlab=True)
    if (byte_order := _BYTE_ORDER_BY_VERSION.get(version)) is None:
        raise InputError("the file is truncated or not in MATLAB format 5 or 7.3; save it with -v7.")
    arrays = {}
    for header in _read_variable_headers(resolved_path, byte_order):
        (flags,) = struct.unpack_from(f"{byte_order}I", header, 2 * _TAG_BYTES)
        if flags & 0xFF not in _NUMERIC_CLASSES:
            continue
        # One variable at a time: `whosmat` fails on a file that contains an object, such as a string.
        name, shape, _ = whosmat(io.BytesIO(file_header + header))[0]
        if name == "__function_workspace__":
            continue
        data_type, byte_count = _read_data_tag(header, byte_order)
        if data_type not in _ITEM_BYTES_BY_TYPE:
            raise InputError(f"{name} has invalid data type {data_type}; save or copy the file again.")
        expected_bytes = prod(shape) * _ITEM_BYTES_BY_TYPE[data_type]
        check_length(path, byte_count, expected_bytes, f"{name} ({format_shape(shape)})")
        load = partial(_load_variable, resolved_path, name, is_complex=bool(flags & _COMPLEX_FLAG))
        arrays[name] = LazyArray(path, shape, load)
    return arrays


def _read_variable_headers(path: Path, byte_order: str) -> Iterator[bytes]:
    """Yield the first `_VARIABLE_HEADER_BYTES` bytes of each variable, decompressed."""
    file_bytes = path.stat().st_size
    with path.open("rb") as stream:
        offset = stream.seek(_FILE_HEADER_BYTES)
        while offset < file_bytes:
            tag = stream.read(_TAG_BYTES)
            element_type, byte_count = struct.unpack(f"{byte_order}II", tag)
            offset += _TAG_BYTES + byte_count
            if offset > file_bytes or not byte_count:
                raise InputError("the file is truncated or damaged; save or copy it again.")
            content = stream.read(min(byte_count, _VARIABLE_HEADER_BYTES))
            if element_type == _COMPRESSED_TYPE:
                yield zlib.decompressobj().decompress(content, _VARIABLE_HEADER_BYTES)
            else:
                yield tag + content
            stream.seek(offset)


def _read_data_tag(header: bytes, byte_order: str) -> tuple[int, int]:
    """Return the type code and byte count of a numeric variable's data."""
    offset = 3 * _TAG_BYTES  # The variable's tag and its array flags have fixed sizes.
    for _ in ("dimensions", "name", "data"):
        element_type, byte_count = struct.unpack_from(f"{byte_order}II", header, offset)
        offset += _TAG_BYTES
        if element_type >> 16:  # Small element: the tag contains the byte count and up to 4 data bytes.
            byte_count, element_type = divmod(element_type, 1 << 16)
        else:
            offset += byte_count + -byte_count % _TAG_BYTES
    return element_type, byte_count


def _load_variable(path: Path, name: str, *, is_complex: bool) -> NDArray[Any]:
    if is_complex:
        raise InputError(f"{name} is complex; save real numbers.")
    return np.asarray(loadmat(path, appendmat=False, variable_names=[name])[name])
