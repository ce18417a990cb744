"""Interfile 3.3, as written by SIMIND, GATE, STIR and MedCon: a text header and a raw data file."""

import re
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from math import isclose, isfinite, prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.acquisition import ANATOMY_KEYS, DATABASE_KEYS
from idealobs.studies.importers.lazy_array import (
    AcquisitionKeys,
    HeaderGeometry,
    LazyArray,
    Shape,
    check_length,
    find_data_file,
    format_shape,
)
from idealobs.studies.importers.orientation import CANONICAL_ORIENTATION, build_directions

_MAX_HEADER_BYTES = 1 << 20
_BLOCK_BYTES = 2048
_BYTE_ORDERS = {"bigendian": ">", "littleendian": "<"}
_NUMBER_FORMATS = {  # NumPy dtype kind, and the valid bytes per pixel with the default first.
    "signedinteger": ("i", (2, 1, 4, 8)),
    "unsignedinteger": ("u", (2, 1, 4, 8)),
    "shortfloat": ("f", (4,)),
    "longfloat": ("f", (8,)),
    "double": ("f", (8,)),
    "float": ("f", (4, 8)),
}
_SLOPE_KEYS = ("NUD/rescale slope", "image scaling factor [1]")
_POSTURE_KEYS = ("patient orientation", "patient rotation", "slice orientation")
_NONSTANDARD_POSTURES = ("feetin", "prone", "coronal", "sagittal")
_MAX_SLICE_SPACING_MM = 25
_MAX_PIXEL_TO_SLICE_RATIO = 4


@lru_cache(maxsize=1024)
def _normalize_text(text: str) -> str:
    return re.sub(r"[\s_!]", "", text).lower().replace("center", "centre")


def _parse_number(text: str) -> float | None:
    with suppress(ValueError):
        if isfinite(number := float(text.strip("{}"))):
            return number
    return None


class Header:
    """A parsed header. Keys ignore case, spaces, `_` and `!`, and repeat for each head and energy window."""

    def __init__(self, text: str) -> None:
        self._values: dict[str, list[str]] = defaultdict(list)
        for line in text.partition("\x1a")[0].splitlines():
            key, _, value = line.partition(";")[0].partition(":=")
            if (key := _normalize_text(key)) == "endofinterfile":
                break
            if value.strip():
                self._values[key].append(value.strip())
        if not self._values:
            raise InputError("there are no 'key := value' lines; name an Interfile header, not its data.")

    def __contains__(self, key: str) -> bool:
        return _normalize_text(key) in self._values

    def get_all(self, key: str) -> list[str]:
        return self._values.get(_normalize_text(key), [])

    def get_text(self, key: str, default: str | None = None) -> str:
        """Return the key's value, which must be equal in all blocks. Without `default` it is required."""
        if key not in self:
            if default is None:
                raise InputError(f"the key '{key}' is missing; add it to the Interfile header.")
            return default
        first, *others = self.get_all(key)
        for other in others:
            if _normalize_text(other) != _normalize_text(first):
                raise InputError(
                    f"'{key}' is both {first!r:.40} and {other!r:.40}; "
                    "save blocks that differ as separate files."
                )
        return first

    def get_number(self, key: str, default: float | None = None) -> float:
        text = self.get_text(key, None if default is None else str(default))
        if (number := _parse_number(text)) is None:
            raise InputError(f"'{key}' is {text!r:.40}; it must be one number.")
        return number

    def get_integer(self, key: str, default: int | None = None, *, minimum: int = 1) -> int:
        number = self.get_number(key, default)
        if not (number.is_integer() and minimum <= number < 1 << 48):
            raise InputError(f"'{key}' is {number:g}; it must be an integer of at least {minimum}.")
        return int(number)

    def find_key(self, *keys: str) -> str:
        """Return the first of `keys` that is present, or else the last."""
        return next((key for key in keys if key in self), keys[-1])

    def is_written_by(self, *programs: str) -> bool:
        keys = ("originating system", "version of keys", "conversion program")
        text = " ".join(value for key in keys for value in self.get_all(key))
        return bool(re.search(rf"(?i)(?<![a-z])({'|'.join(programs)})(?![a-z])", text))


def list_interfile(path: Path, access: FileAccess) -> dict[str, LazyArray]:
    """List the array that the header at `path` describes."""
    with access.resolve_path(path).open("rb") as stream:
        header = Header(stream.read(_MAX_HEADER_BYTES).decode("utf-8-sig", errors="replace"))
    shape, offset = _get_shape(header), _get_data_offset(header)
    slope, intercept = _get_slope(header), header.get_number("NUD/rescale intercept", 0)
    data_path = find_data_file(path, header.get_text("name of data file"), access)
    data_bytes = data_path.stat().st_size - offset
    dtype = _get_dtype(header, data_bytes / prod(shape))
    layout = f"{format_shape(shape)} in {dtype.name}, as the Interfile header {path.name} declares,"
    check_length(data_path, data_bytes, prod(shape) * dtype.itemsize, layout)

    def load_values() -> NDArray[Any]:
        values = np.fromfile(data_path, dtype, offset=offset)
        with np.errstate(all="ignore"):  # check_values reports non-finite values.
            return values if (slope, intercept) == (1, 0) else values * slope + intercept

    step = abs(slope) if slope != 1 and dtype.kind != "f" else 0.0
    geometry = _get_geometry(header, path.suffix.lower())
    return {path.stem: LazyArray(path, shape, load_values, geometry, _get_acquisition(header), step)}


def _get_shape(header: Header) -> Shape:
    """Return (frames, rows, columns), with frames ordered by head. Energy windows add a first axis."""
    axes = [1, 2, *(axis for axis in (3, 4, 5) if f"matrix size [{axis}]" in header)]
    matrix = tuple(header.get_integer(f"matrix size [{axis}]") for axis in reversed(axes))
    if len(matrix) > 2:
        return matrix
    window_count = header.get_integer("number of energy windows", 1)
    frame_count = _count_frames_per_window(header, window_count)
    return (window_count, frame_count, *matrix) if window_count > 1 else (frame_count, *matrix)


def _count_frames_per_window(header: Header, window_count: int) -> int:
    if "total number of images" in header:
        return max(1, header.get_integer("total number of images") // window_count)
    key = header.find_key("number of slices", "number of images/energy window", "number of projections")
    head_count = header.get_integer("number of detector heads", 1) if key == "number of projections" else 1
    return head_count * header.get_integer(key, 1)


def _get_dtype(header: Header, bytes_per_value: float) -> np.dtype[Any]:
    """`bytes_per_value`, from the data file's length, sets an integer width that the header omits."""
    byte_order = header.get_text("imagedata byte order", "BIGENDIAN")  # The standard's default.
    name = header.get_text("number format")
    if _normalize_text(byte_order) not in _BYTE_ORDERS:
        raise InputError(f"'imagedata byte order' is {byte_order!r:.40}; use LITTLEENDIAN or BIGENDIAN.")
    if _normalize_text(name) not in _NUMBER_FORMATS:
        raise InputError(
            f"'number format' is {name!r:.40}; use float, double, signed integer or unsigned integer."
        )
    kind, widths = _NUMBER_FORMATS[_normalize_text(name)]
    default_width = int(bytes_per_value) if kind != "f" and bytes_per_value in widths else widths[0]
    width = header.get_integer("number of bytes per pixel", default_width)
    if width not in widths:
        raise InputError(f"'number of bytes per pixel' is {width}; for {name} it is one of {sorted(widths)}.")
    return np.dtype(f"{_BYTE_ORDERS[_normalize_text(byte_order)]}{kind}{width}")


def _get_data_offset(header: Header) -> int:
    key = header.find_key("data offset in bytes", "data offset in bytes [1]", "data starting block")
    return header.get_integer(key, 0, minimum=0) * (_BLOCK_BYTES if key == "data starting block" else 1)


def _get_slope(header: Header) -> float:
    """Return the scale factor. STIR and MedCon repeat it in 'quantification units', so only one applies."""
    slope = header.get_number(header.find_key(*_SLOPE_KEYS), 1)
    if slope != 1:
        return slope
    return _parse_number(header.get_text("quantification units", "")) or 1.0  # It may be a unit's name.


def _get_acquisition(header: Header) -> AcquisitionKeys:
    def parse_value(text: str) -> float | str:
        number = _parse_number(text.strip())
        return _normalize_text(text).upper() if number is None else number

    return {
        key: tuple(
            parse_value(item)
            for text in dict.fromkeys(header.get_all(key))
            for item in text.strip("{}").split(",")
        )
        for key in (*DATABASE_KEYS, *ANATOMY_KEYS)
        if key in header
    }


def _get_geometry(header: Header, suffix: str) -> HeaderGeometry:
    x_mm, y_mm, z_mm = (header.get_number(f"scaling factor (mm/pixel) [{axis}]", 0) for axis in (1, 2, 3))
    spacings = [z_mm] if z_mm else _list_slice_spacings(header, x_mm, suffix)
    voxel_mm = (x_mm, y_mm, spacings[0]) if x_mm and y_mm and len(spacings) == 1 else None
    voxel_size_error = HeaderGeometry.voxel_size_error
    if len(spacings) > 1:
        voxel_size_error = (
            f"'slice thickness (pixels)' means {spacings[0]:g} mm in the Interfile standard, "
            f"but {spacings[1]:g} mm as GATE and STIR write it"
        )
    postures = [f"{key} := {header.get_text(key)}" for key in _POSTURE_KEYS if key in header]
    postures = [text for text in postures if _normalize_text(text).endswith(_NONSTANDARD_POSTURES)]
    starts_at_head = header.is_written_by("stir", "simind") or suffix == ".hct"
    directions = build_directions("LPI" if starts_at_head else CANONICAL_ORIENTATION)
    offsets = [_parse_number(header.get_text(f"first pixel offset (mm) [{axis}]", "")) for axis in (1, 2, 3)]
    return HeaderGeometry(
        voxel_mm,
        None if postures else directions,
        None if None in offsets else directions @ np.array(offsets),
        "scanner",
        voxel_size_error,
        f"the header has '{', '.join(postures):.100}', for which Interfile defines no axis directions",
    )


def _list_slice_spacings(header: Header, pixel_mm: float, suffix: str) -> list[float]:
    """Return the possible slice spacings in mm: two if the unit is ambiguous, none if the key is absent."""
    if separation := header.get_number("centre-centre slice separation (pixels)", 0):
        return [separation * pixel_mm]
    if not (thickness := header.get_number("slice thickness (pixels)", 0)):
        return []
    standard_mm = thickness * pixel_mm
    # STIR adds 0.00001 to an integer thickness.
    literal_mm = float(round(thickness)) if abs(thickness - round(thickness)) < 2e-5 else thickness
    if suffix == ".ahv" or header.is_written_by("gate", "stir"):
        return [literal_mm]
    if header.is_written_by("medcon", "xmedcon") or thickness == 1 or isclose(pixel_mm, 1):
        return [standard_mm]
    # A thickness equal to the pixel size indicates cubic voxels, except that 2 pixels of 2 mm is also common.
    is_cubic = thickness > 2 and isclose(thickness, pixel_mm, rel_tol=1e-3)
    if is_cubic or standard_mm > _MAX_SLICE_SPACING_MM:
        return [literal_mm]
    if pixel_mm >= _MAX_PIXEL_TO_SLICE_RATIO * thickness:
        return [standard_mm]
    return [standard_mm, literal_mm]
