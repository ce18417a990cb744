"""Manifests: CSV or Excel tables with one row for each anatomy, whose cells name its files."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.formats import get_reader, is_supported_file
from idealobs.studies.importers.lazy_array import FileError, translate_read_errors
from idealobs.studies.importers.xcat import RAW_SUFFIXES

DESCRIPTORS = ("weight", "lv_radius", "body_size")
"""The per-anatomy values that affect results. Other numeric columns are only displayed."""

_MAX_NAME_COUNT = 100


def is_manifest(path: Path) -> bool:
    """Return whether `path` has the suffix of a table."""
    return path.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")


def normalize_name(name: str) -> str:
    """Normalize a column or array name for matching: `LV radius` becomes `lv_radius`."""
    return re.sub(r"\W+", "_", name.lower()).strip("_") or "unnamed"


def index_by_normalized_name(file: Path, names: Sequence[str]) -> dict[str, str]:
    """Map each normalized name to its original in `names`, which must stay distinct."""
    if len(names) > _MAX_NAME_COUNT:
        raise FileError(
            file,
            f"{len(names):,} arrays or columns exceeds the limit of {_MAX_NAME_COUNT}; give one per organ.",
        )
    original_names: dict[str, str] = {}
    for name in names:
        if (other_name := original_names.setdefault(normalize_name(name), name)) != name:
            raise FileError(file, f"{other_name!r} and {name!r} count as one name; rename or remove one.")
    return original_names


def build_descriptor(file: Path, name: str, values: Float64Array) -> Float64Array:
    """Validate `values`, shape (anatomy_count,), and round them to 12 digits (spreadsheets keep 15)."""
    if name in ("weights", "prior", "prior_weight"):
        raise FileError(file, f"{name} would be ignored; if these are prior weights, name them weight.")
    is_invalid = ~np.isfinite(values) | (values <= 0)
    if name in DESCRIPTORS and is_invalid.any():
        index = is_invalid.argmax()
        raise FileError(
            file, f"{name} is {values[index]:g} for anatomy {index}; it must be a number above 0."
        )
    return np.array([round_values(value, 12) for value in values])


def round_values(value: float, digits: int) -> float:
    """Round `value` to `digits` significant digits."""
    return float(f"{value:.{digits}g}")


class Manifest:
    """A parsed manifest. A column contains file paths, numeric descriptors, or text, which is ignored."""

    def __init__(self, path: Path, access: FileAccess) -> None:
        from idealobs.studies.importers.table import read_table

        with translate_read_errors(path):
            table = read_table(access.resolve_path(path)).cells
        self.path = path
        self.lines: list[int] = table.index.tolist()
        self._columns = {
            key: table[name] for key, name in index_by_normalized_name(path, table.columns).items()
        }

    def __contains__(self, column: str) -> bool:
        return column in self._columns

    def list_file_columns(self) -> list[str]:
        """Return the columns that name a readable file, and those of defects in any known format.

        Any other column is a note, even if it names files such as thumbnails.
        """
        return [
            name
            for name, cells in self._columns.items()
            if any(map(_is_array_path if name.startswith("defect") else _is_readable_path, cells))
        ]

    def list_files(self, column: str) -> list[Path]:
        """Return the paths in `column`, resolved against the manifest's directory."""
        for line, cell in self._columns[column].items():
            if not _is_array_path(cell):
                cause = (
                    f"{cell!r:.80} is not a file of a known format" if cell == cell else "the cell is empty"
                )
                raise FileError(self.path, f"line {line}, column {column}: {cause}; name an array file.")
        return [self.path.parent / cell.replace("\\", "/") for cell in self._columns[column]]

    def read_descriptors(self) -> dict[str, Float64Array]:
        """Return the numeric columns by name, each of shape (anatomy_count,)."""
        from idealobs.studies.importers.table_numbers import parse_numbers

        descriptors = {}
        for name, cells in self._columns.items():
            numbers = parse_numbers(cells)
            if numbers.notna().all():
                descriptors[name] = build_descriptor(self.path, name, numbers.to_numpy(np.float64))
            elif name in DESCRIPTORS:
                line = numbers.isna().idxmax()
                cause = (
                    "the cell is empty"
                    if cells.isna()[line]
                    else f"{cells[line]!r:.40} is not an unambiguous number"
                )
                raise FileError(
                    self.path, f"line {line}, column {name}: {cause}; write a number such as 2.5."
                )
        return descriptors


def _is_readable_path(cell: object) -> bool:
    return isinstance(cell, str) and (is_supported_file(cell) or cell.lower().endswith(RAW_SUFFIXES))


def _is_array_path(cell: object) -> bool:
    return isinstance(cell, str) and (get_reader(cell) is not None or cell.lower().endswith(RAW_SUFFIXES))
