"""NumPy's `.npy` files and `.npz` archives. Nothing is ever unpickled."""

from collections.abc import Callable
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from numpy.lib import format as npy
from numpy.typing import NDArray

from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.lazy_array import LazyArray, check_length, format_shape

_TEXT_KINDS = "SU"


def list_npy(path: Path, access: FileAccess) -> dict[str, LazyArray]:
    real_path = access.resolve_path(path)
    with real_path.open("rb") as stream:
        return _list_stream(path, path.stem, stream, real_path.stat().st_size, partial(_load_file, real_path))


def list_npz(path: Path, access: FileAccess) -> dict[str, LazyArray]:
    real_path = access.resolve_path(path)
    arrays: dict[str, LazyArray] = {}
    with ZipFile(real_path) as archive:
        for member in archive.infolist():
            # zipfile bounds the decompressed chunk size for these two methods only.
            if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
                raise InputError("NumPy does not use this compression; save it with numpy.savez_compressed.")
            load_values = partial(_load_member, real_path, member.filename)
            with archive.open(member.filename) as stream:
                arrays |= _list_stream(
                    path, member.filename.removesuffix(".npy"), stream, member.file_size, load_values
                )
    return arrays


def _list_stream(
    path: Path, name: str, stream: IO[bytes], byte_count: int, load_values: Callable[[], NDArray[Any]]
) -> dict[str, LazyArray]:
    """List a stream's array from its header alone. Text arrays are skipped."""
    if npy.read_magic(stream) != (1, 0):  # Later versions are for records, and their headers may be huge.
        raise InputError(f"{name} is not a plain array of numbers; save it again with numpy.save.")
    shape, _, dtype = npy.read_array_header_1_0(stream)
    if dtype.hasobject:
        raise InputError(f"{name} holds Python objects, which are unsafe to load; save plain numbers.")
    if dtype.kind in _TEXT_KINDS:
        return {}
    if dtype.itemsize > 16:
        raise InputError(f"{name} holds records; save real numbers.")
    check_length(
        path, byte_count - stream.tell(), prod(shape) * dtype.itemsize, f"{name} ({format_shape(shape)})"
    )
    return {name: LazyArray(path, shape, load_values)}


def _load_file(real_path: Path) -> NDArray[Any]:
    with real_path.open("rb") as stream:
        return npy.read_array(stream, allow_pickle=False)


def _load_member(real_path: Path, name: str) -> NDArray[Any]:
    with ZipFile(real_path) as archive, archive.open(name) as stream:
        return npy.read_array(stream, allow_pickle=False)
