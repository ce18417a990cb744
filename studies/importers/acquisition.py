"""Consistency of the acquisition parameters of projections in one database."""

from math import isclose, remainder
from pathlib import Path

from idealobs.studies.importers.lazy_array import FileError, LazyArray

DATABASE_KEYS = (
    "start angle",
    "direction of rotation",
    "extent of rotation",
    "angular step",
    "scaling factor (mm/pixel) [1]",
    "scaling factor (mm/pixel) [2]",
)
"""Keys that define the bins, and so must be equal in all files of a database."""
ANATOMY_KEYS = (
    "orbit",
    "radius",
    "radii",
    "time per projection (sec)",
    "energy window lower level",
    "energy window upper level",
    "energy window lower level [1]",
    "energy window upper level [1]",
    "patient orientation",
    "patient rotation",
)
"""Keys that must be equal in the files of one anatomy, which are summed."""

_RELATIVE_TOLERANCE = 1e-3
_ANGLE_TOLERANCE_DEG = 0.05

_Values = tuple[float | str, ...]


class AcquisitionValidator:
    """Compares each header with the first one that specified the same key."""

    def __init__(self) -> None:
        self._references: dict[tuple[str, int | None], tuple[Path, _Values]] = {}

    def check_array(self, array: LazyArray, anatomy_index: int) -> None:
        """Raise `FileError`, listing every key that differs, if `array` conflicts with an earlier one."""
        differences = []
        for key, values in array.acquisition.items():
            scope = None if key in DATABASE_KEYS else anatomy_index
            file, expected = self._references.setdefault((key, scope), (array.file, values))
            if len(values) != len(expected) or not all(
                _is_equal(key, *pair) for pair in zip(values, expected, strict=True)
            ):
                differences.append(
                    f"'{key}' is {_format_values(values)}, but {_format_values(expected)} in {file.name}"
                )
        if differences:
            raise FileError(
                array.file,
                f"{'; '.join(differences)}. Projections are combined bin by bin, "
                "so simulate them with the same acquisition, or correct the headers.",
            )


def _is_equal(key: str, actual: float | str, expected: float | str) -> bool:
    if isinstance(actual, str) or isinstance(expected, str):
        return actual == expected
    if key == "start angle":
        return abs(remainder(actual - expected, 360)) <= _ANGLE_TOLERANCE_DEG
    return isclose(actual, expected, rel_tol=_RELATIVE_TOLERANCE)


def _format_values(values: _Values) -> str:
    return ", ".join(value if isinstance(value, str) else f"{value:g}" for value in values)[:80]
