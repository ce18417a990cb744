"""Projection databases: an array of shape (anatomies, *image shape) for each organ and for the defect."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float32Array, Float64Array
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.acquisition import AcquisitionValidator
from idealobs.studies.importers.formats import list_arrays, select_array
from idealobs.studies.importers.lazy_array import (
    FileError,
    LazyArray,
    Shape,
    check_values,
    find_first_index,
    format_shape,
    squeeze_shape,
    translate_read_errors,
)
from idealobs.studies.importers.manifest import (
    DESCRIPTORS,
    Manifest,
    build_descriptor,
    index_by_normalized_name,
    is_manifest,
    normalize_name,
)
from idealobs.studies.limits import Limit
from idealobs.studies.models.anatomy.spec.activity import HEART
from idealobs.studies.models.anatomy.spec.defect import DEFECT, list_defect_keys
from idealobs.studies.store.array_store import Arrays

_DEFECT_TOLERANCE = 1e-5
"""The maximum excess of the defect over the heart in a bin, as a fraction of the heart's peak."""


class DatabaseListing(NamedTuple):
    """The arrays of a database file by normalized name, not yet loaded."""

    file: Path
    projections: Mapping[str, LazyArray]
    vectors: Mapping[str, LazyArray]
    lines: Sequence[int] = ()
    """Each anatomy's line number in a manifest."""
    check_column: Callable[[str], object] = lambda name: None
    """Raises the reason why a manifest column that is absent from `projections` could not be listed."""

    @property
    def defects(self) -> list[str]:
        return [name for name in self.projections if name.startswith(DEFECT)]

    @property
    def organs(self) -> list[str]:
        return [name for name in self.projections if not name.startswith(DEFECT)]

    def format_anatomy(self, index: int) -> str:
        return f"anatomy {index}" + (f" (line {self.lines[index]})" if self.lines else "")


def list_database(path: Path, access: FileAccess) -> DatabaseListing:
    if is_manifest(path):
        return _list_manifest(Manifest(path, access), access)
    found = list_arrays(path, access)
    arrays = {
        normalized: found[name] for normalized, name in index_by_normalized_name(path, list(found)).items()
    }
    # MATLAB has no vectors, only matrices of one row or column.
    vectors = {
        name: a for name, a in arrays.items() if len(a.shape) <= 2 and len(squeeze_shape(a.shape)) <= 1
    }
    return DatabaseListing(path, {name: a for name, a in arrays.items() if name not in vectors}, vectors)


def read_database(
    listing: DatabaseListing, organs: Collection[str], defects: Sequence[str] = ("",)
) -> Arrays:
    """Load and validate the arrays, as float32 with no image axis of length 1 in every format.

    `defects` names the defects to read, which get the keys of `list_defect_keys`; "" is the only one.
    """
    _check_organs(listing, organs)
    defect_keys, selected = (
        list_defect_keys(len(defects)),
        [_select_defect(listing, name) for name in defects],
    )
    if len(set(selected)) < len(selected):
        raise FileError(
            listing.file, f"two of the choices {', '.join(defects):.300} are one array; list each once."
        )
    names = {organ: normalize_name(organ) for organ in sorted(organs)}
    names |= dict(zip(defect_keys, selected, strict=True))
    shape = _get_common_shape(listing, list(names.values()))
    with translate_read_errors(listing.file):
        Limit.PIXELS.check_amount(prod(shape[1:]))
        Limit.DATABASE_BYTES.check_amount(4 * len(names) * prod(shape))
    descriptors = _read_descriptors(listing, shape[0])
    database = {
        name: _read_counts(listing.projections[normalized], normalized).reshape(shape)
        for name, normalized in names.items()
    }
    for key in defect_keys:
        _clip_defect_to_heart(listing, database[key], database[HEART])
    return database | {name: values for name, values in descriptors.items() if name not in defect_keys}


def compute_mean_totals(database: Arrays) -> dict[str, float]:
    """Return the total of each organ's and the defect's projections, averaged over the anatomies."""
    return {
        name: float(np.average(compute_totals(array), weights=database.get("weight")))
        for name, array in database.items()
        if array.ndim > 1
    }


def compute_totals(projections: Float32Array) -> Float64Array:
    """Return each anatomy's sum over all bins."""
    sums: Float64Array = projections.reshape(len(projections), -1).sum(axis=1, dtype=np.float64)
    return sums


def _list_manifest(manifest: Manifest, access: FileAccess) -> DatabaseListing:
    validator = AcquisitionValidator()

    def list_column(column: str) -> LazyArray:
        files = manifest.list_files(column)
        shape = (len(files), *squeeze_shape(select_array(files[0], access, column).shape))
        return LazyArray(
            manifest.path, shape, partial(_stack_projections, files, access, column, shape, validator)
        )

    def check_column(column: str) -> None:
        if column in manifest:
            list_column(column)

    projections = {column: list_column(column) for column in manifest.list_file_columns()}
    vectors = {
        name: LazyArray(manifest.path, values.shape, values.copy)
        for name, values in manifest.read_descriptors().items()
    }
    return DatabaseListing(manifest.path, projections, vectors, manifest.lines, check_column)


def _stack_projections(
    files: Sequence[Path], access: FileAccess, column: str, shape: Shape, validator: AcquisitionValidator
) -> Float32Array:
    stack = np.empty(shape, np.float32)
    for anatomy_index, file in enumerate(files):
        stored = select_array(file, access, column)
        if squeeze_shape(stored.shape) != shape[1:]:
            raise FileError(
                file,
                f"the shape is {format_shape(stored.shape)}, but that of {files[0].name} is "
                f"{format_shape(shape[1:])}; all projections must have one shape.",
            )
        validator.check_array(stored, anatomy_index)
        stack[anatomy_index] = _read_counts(stored, column).reshape(shape[1:])
    return stack


def _read_counts(stored: LazyArray, name: str) -> Float32Array:
    with np.errstate(over="ignore", invalid="ignore"):  # check_values reports an overflow as infinite.
        counts = np.require(stored.read(), np.float32, ["C", "W"])
    check_values(stored.file, name, counts)
    return counts


def _check_organs(listing: DatabaseListing, organs: Collection[str]) -> None:
    expected = [normalize_name(organ) for organ in dict.fromkeys([HEART, *organs])]
    if missing := [organ for organ in expected if organ not in listing.organs]:
        listing.check_column(missing[0])
        raise FileError(
            listing.file,
            f"there are no projections of {', '.join(missing)} "
            f"(found: {', '.join(listing.projections) or 'none':.300}); "
            "give one array of shape (anatomies, ...), "
            "or one column of files, for each organ in [background.activity].",
        )
    if extra := [organ for organ in listing.organs if organ not in expected]:
        raise FileError(
            listing.file,
            f"[background.activity] has no {', '.join(extra):.300}; add each organ there or remove it here. "
            "The name of a defect must begin with 'defect'.",
        )


def get_defect_array_name(choice: str) -> str:
    """Return the normalized name of the array that `choice`, a value of the key defect, selects."""
    name = normalize_name(choice or DEFECT)
    return name if name.startswith(DEFECT) else f"{DEFECT}_{name}"


def _select_defect(listing: DatabaseListing, choice: str) -> str:
    defects = listing.defects
    if not defects:
        listing.check_column(DEFECT)
        raise FileError(listing.file, "there is no defect; add its projections, under the name 'defect'.")
    if not choice and len(defects) == 1:
        return defects[0]
    for name in (get_defect_array_name(choice), f"{DEFECT}_{normalize_name(choice)}"):
        if name in defects:
            return name
    cause = f"there is no defect {choice!r}" if choice else "there are several defects"
    raise FileError(listing.file, f"{cause}; set the key defect to one of {', '.join(defects):.300}.")


def _get_common_shape(listing: DatabaseListing, names: Sequence[str]) -> Shape:
    shapes = {name: listing.projections[name].shape for name in names}
    heart = shapes[HEART]
    for name, shape in shapes.items():
        if (shape[0], squeeze_shape(shape[1:])) != (heart[0], squeeze_shape(heart[1:])):
            raise FileError(
                listing.file,
                f"{name} is {format_shape(shape)}, but heart is {format_shape(heart)}; "
                "all must have one shape, with the anatomies first.",
            )
    return (heart[0], *(squeeze_shape(heart[1:]) or (1,)))


def _read_descriptors(listing: DatabaseListing, anatomy_count: int) -> dict[str, Float64Array]:
    """Read the vectors with one value per anatomy. Others, such as the view angles, are ignored."""
    descriptors = {}
    for name, stored in sorted(listing.vectors.items()):
        if stored.size == anatomy_count and name not in (DEFECT, *listing.projections):
            descriptors[name] = build_descriptor(listing.file, name, stored.read().astype(np.float64).ravel())
        elif name in DESCRIPTORS:
            raise FileError(
                listing.file,
                f"{name} has {stored.size} values, but the projections' first axis has {anatomy_count}; "
                "give one value for each anatomy, and put the anatomies first.",
            )
    return descriptors


def _clip_defect_to_heart(listing: DatabaseListing, defects: Float32Array, hearts: Float32Array) -> None:
    """Clip rounding errors in place, and reject larger excesses, which would give negative mean counts."""
    for index, (defect, heart) in enumerate(zip(defects, hearts, strict=True)):
        if not defect.any():
            raise FileError(
                listing.file,
                f"the defect of {listing.format_anatomy(index)} is 0 everywhere; "
                "give its projections, and check that the anatomies are the first axis.",
            )
        if (excess := defect - heart > _DEFECT_TOLERANCE * heart.max()).any():
            bin_index = find_first_index(excess)
            raise FileError(
                listing.file,
                f"the defect of {listing.format_anatomy(index)} is larger than its heart: "
                f"{defect[bin_index]:g} against {heart[bin_index]:g} in bin {list(bin_index)}. "
                "Project both at unit activity; with Monte Carlo noise, form the heart as the defect "
                "plus the rest of the heart.",
            )
        np.minimum(defect, heart, out=defect)
