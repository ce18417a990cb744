"""Reader for HDF5 files and MATLAB 7.3 files, which are HDF5 with reversed axes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.lazy_array import REAL_KINDS, LazyArray
from idealobs.studies.limits import Limit


def list_hdf5(path: Path, access: FileAccess, *, matlab: bool = False) -> dict[str, LazyArray]:
    """Return the top-level numeric datasets by name, without loading them. `matlab` reverses the axes."""
    resolved_path = access.resolve_path(path)
    arrays = {}
    with _open_without_lock(resolved_path) as file:
        for name in file:
            item = _get_internal_item(file, name)
            if isinstance(item, h5py.Dataset) and _is_numeric_dataset(item):
                Limit.DATABASE_BYTES.check_amount(prod(item.chunks or ()) * item.dtype.itemsize)
                reverse_axes = matlab or "MATLAB_class" in item.attrs
                shape = item.shape[::-1] if reverse_axes else item.shape
                load = partial(_load_dataset, resolved_path, name, reverse_axes)
                arrays[name] = LazyArray(path, shape, load)
    return arrays


@contextmanager
def _open_without_lock(path: Path) -> Iterator[h5py.File]:
    """Open `path` read-only, even if this or another process has it open for writing."""
    # Given a path, HDF5 would reuse this process's open handle and reject the different `locking` value.
    with path.open("rb") as stream, h5py.File(stream, "r", locking=False) as file:
        yield file


def _get_internal_item(file: h5py.File, name: str) -> Any:
    """Return `file[name]`. Links and external storage are rejected, since they bypass `FileAccess`."""
    if isinstance(file.get(name, getlink=True), h5py.HardLink):
        item = file[name]
        if not (isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)):
            return item
    raise InputError(f"{name} is a link, or keeps its data in another file; copy the data into this one.")


def _is_numeric_dataset(dataset: h5py.Dataset) -> bool:
    is_text = dataset.attrs.get("MATLAB_class") in (b"char", "char", b"string", "string")
    is_empty = dataset.shape is None or "MATLAB_empty" in dataset.attrs
    return dataset.dtype.kind in REAL_KINDS and not is_text and not is_empty


def _load_dataset(path: Path, name: str, reverse_axes: bool) -> NDArray[Any]:
    with _open_without_lock(path) as file:
        values = np.asarray(_get_internal_item(file, name)[()])
    return values.T if reverse_axes else values
