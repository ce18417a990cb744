"""The result type of every reader: a lazily loaded array whose shape is known from its header."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.limits import Limit

Shape = tuple[int, ...]
AcquisitionKeys = Mapping[str, tuple[float | str, ...]]
"""Acquisition parameters by Interfile key. A key has several values if heads or energy windows differ."""

REAL_KINDS = "biuf"
"""NumPy dtype kinds of real numbers: boolean, signed, unsigned and floating."""


class FileError(InputError):
    """An input error whose message is prefixed with the path of the invalid file."""

    def __init__(self, file: Path, message: str) -> None:
        super().__init__(file, message)

    def __str__(self) -> str:
        return "{}: {}".format(*self.args)


@contextmanager
def translate_read_errors(file: Path, format_name: str = "") -> Iterator[None]:
    """Convert any exception in the block to a `FileError` for `file`, whose format is `format_name`."""
    try:
        yield
    except FileError:
        raise
    except InputError as error:
        raise FileError(file, str(error).removeprefix(f"{file}: ")) from None
    except PermissionError:
        raise FileError(file, "permission denied; make the file readable.") from None
    except Exception as error:  # Each library has its own exception types for a corrupt file.
        cause = " ".join(str(error).split())[-200:] or type(error).__name__
        expected = f"{format_name} format" if format_name else "the format that its suffix indicates"
        raise FileError(
            file, f"the file is truncated, damaged or not in {expected} ({cause}); save or copy it again."
        ) from error


@dataclass(frozen=True)
class HeaderGeometry:
    """The geometry that a header specifies, for the file's x, y and z axes (array axes last to first)."""

    voxel_mm: tuple[float, ...] | None = None
    directions: NDArray[np.float64] | None = None
    """Shape (3, 3); column i is the unit vector of axis i in RAS coordinates."""
    origin_mm: NDArray[np.float64] | None = None
    """The centre of the first voxel in RAS coordinates."""
    frame: Literal["patient", "scanner"] = "patient"
    """The coordinate frame of `origin_mm`."""
    voxel_size_error: str = "the file does not specify the voxel size"
    """Why `voxel_mm` is None."""
    orientation_error: str = "the header does not specify the orientation"
    """Why `directions` is None."""


@dataclass(frozen=True)
class LazyArray:
    """One array of real numbers in a file. Its last axis varies fastest in raw data."""

    file: Path
    shape: Shape
    load_values: Callable[[], NDArray[Any]]
    geometry: HeaderGeometry | None = None
    """None for formats that cannot hold a phantom volume."""
    acquisition: AcquisitionKeys = field(default_factory=dict)
    quantization_step: float = 0.0
    """The scale factor, if the file stores scaled integers."""
    format_name: str = ""

    @property
    def size(self) -> int:
        return prod(self.shape)

    def read(self) -> NDArray[Any]:
        """Check the size limit, then load the values."""
        with translate_read_errors(self.file, self.format_name):
            Limit.DATABASE_BYTES.check_amount(4 * self.size)
            values = self.load_values()
            if values.dtype.kind not in REAL_KINDS:
                raise InputError(f"the array has dtype {values.dtype}; save real numbers.")
            return values.reshape(self.shape)


def find_data_file(header_path: Path, name: str, access: FileAccess) -> Path:
    """Return the real path of the data file that a header references as `name`."""
    relative_path = Path(name.strip('"').replace("\\", "/"))
    with suppress(InputError):
        return access.resolve_path(header_path.parent / relative_path)
    # GATE writes a path relative to its working directory, although the data is next to the header.
    for directory in (header_path.parent, access.resolve_path(header_path).parent):
        with suppress(InputError):
            return access.resolve_path(directory / relative_path.name)
    try:
        return access.resolve_path(header_path.parent / relative_path.name)
    except InputError as error:
        raise InputError(f"its data file cannot be read. {error}") from None


def check_length(file: Path, actual_bytes: int, expected_bytes: int, layout: str) -> None:
    """Raise `FileError` unless the data has exactly the length that `layout` implies."""
    if actual_bytes != expected_bytes:
        cause = "it is truncated" if actual_bytes < expected_bytes else "it is longer than declared"
        raise FileError(
            file,
            f"{max(actual_bytes, 0):,} bytes of data, but {layout} takes {expected_bytes:,}: {cause}. "
            "Check the sizes and number format, or copy the file again.",
        )


def check_values(file: Path, name: str, values: NDArray[Any], *, signed: bool = False) -> None:
    """Raise `FileError`, with the first index, for NaN, infinite and (unless `signed`) negative values."""
    minimum, maximum = values.min(), values.max()
    if not (np.isfinite(minimum) and np.isfinite(maximum)):
        invalid, cause, hint = ~np.isfinite(values), "NaN or infinite values", "replace them with numbers"
    elif minimum < 0 and not signed:
        invalid, cause, hint = values < 0, "negative values", "if they are rounding errors, set them to 0"
    else:
        return
    index = find_first_index(invalid)
    raise FileError(file, f"{name} has {cause}, such as {values[index]:g} at index {list(index)}; {hint}.")


def find_first_index(mask: NDArray[np.bool_]) -> Shape:
    return tuple(int(index) for index in np.unravel_index(mask.argmax(), mask.shape))


def squeeze_shape(shape: Shape) -> Shape:
    """Remove axes of length 1, which file formats do not preserve."""
    return tuple(length for length in shape if length != 1)


def format_shape(shape: Shape) -> str:
    """Format a shape as "3 x 4"."""
    return " x ".join(map(str, shape)) or "1"
