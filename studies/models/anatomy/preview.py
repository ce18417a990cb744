"""Previews of imported data: shapes, counts for each organ, and images. Nothing is stored."""

from collections.abc import Sequence
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.anatomy_checks import MM3_PER_ML
from idealobs.studies.importers.database import (
    DatabaseListing,
    compute_totals,
    list_database,
    read_database,
)
from idealobs.studies.importers.formats import list_arrays
from idealobs.studies.importers.lazy_array import (
    FileError,
    LazyArray,
    check_values,
    format_shape,
    squeeze_shape,
)
from idealobs.studies.importers.manifest import Manifest, is_manifest
from idealobs.studies.importers.phantom import Phantom
from idealobs.studies.importers.xcat import RAW_SUFFIXES
from idealobs.studies.models.anatomy.phantoms import build_transaxial_image
from idealobs.studies.models.anatomy.projection_images import build_projection_image
from idealobs.studies.models.anatomy.spec.activity import HEART
from idealobs.studies.models.anatomy.spec.defect import DEFECT
from idealobs.studies.models.anatomy.spec.study import AnatomyStudy
from idealobs.studies.models.anatomy.staging import StagingArea, get_projection_tables, stage_imports
from idealobs.studies.models.base import LabeledImage
from idealobs.studies.spec.study import Study
from idealobs.studies.store.array_store import Arrays, ArrayStore

Row = dict[str, Any]

_MAX_IMAGE_COUNT = 24
_MAX_LABELS = 300


class Preview(NamedTuple):
    """Names in the table and in titles come from the user's files: show them as plain text."""

    table: pd.DataFrame
    """A row for each array: its `shape`, a `quantity`, and that quantity's `mean`, `min` and `max`."""
    pictures: Sequence[LabeledImage]


def preview(
    source: Study | Path | str, arrays: ArrayStore | None = None, access: FileAccess | None = None
) -> Preview:
    """Check and summarise all that a study imports, or else one data file by itself.

    Raises `InputError` for any input that an import rejects. `arrays` holds a stored study's content.
    """
    access = access or FileAccess()
    if not isinstance(source, Study) and Path(source).suffix.lower() == ".toml":
        source = Study.load(access.resolve_path(Path(source)))
    if isinstance(source, Study):
        return preview_study(source, arrays, access)[0]
    return _join_parts(_summarize_file(Path(source), access))


def preview_study(study: Study, arrays: ArrayStore | None, access: FileAccess) -> tuple[Preview, Study]:
    """Return the preview and the resolved study, which can be planned but not run."""
    if not isinstance(study, AnatomyStudy) or not study.has_imports:
        raise InputError("this study imports nothing; name its projections or phantoms, or a data file.")
    with (
        TemporaryDirectory() as empty_directory,
        stage_imports(study, arrays or ArrayStore(Path(empty_directory)), access) as (
            resolved,
            staging_area,
        ),
    ):
        if (phantoms := resolved.background.phantoms) is not None:
            return _join_parts([_summarize_phantoms(phantoms.content or (), staging_area)]), resolved
        return _join_parts(_summarize_systems(resolved, staging_area)), resolved


class _Part(NamedTuple):
    rows: Sequence[Row]
    pictures: Sequence[LabeledImage]


def _join_parts(parts: Sequence[_Part]) -> Preview:
    table = pd.DataFrame([row for part in parts for row in part.rows])
    return Preview(table, [image for part in parts for image in part.pictures][:_MAX_IMAGE_COUNT])


def _summarize_systems(study: AnatomyStudy, staging_area: StagingArea) -> list[_Part]:
    parts = []
    for system, table in zip(study.systems, get_projection_tables(study), strict=True):
        for name, content in (
            (system.name, table.content),
            (f"{system.name} patients", table.patients_content),
        ):
            if content is not None:
                parts.append(
                    _summarize_database(staging_area[content], table.units.replace("_", " "), f"{name}: ")
                )
    return parts


def _summarize_database(database: Arrays, units: str = "counts", prefix: str = "") -> _Part:
    rows, images = [], []
    for name, array in database.items():
        if array.ndim == 1:
            rows.append(
                _build_row(prefix + name, array.shape, "prior weight" if name == "weight" else "value", array)
            )
        else:
            rows.append(
                _build_row(
                    prefix + name, array.shape, f"total at unit activity ({units})", compute_totals(array)
                )
            )
            images.append(build_projection_image(f"{prefix}{name}, anatomy 0", array[0].astype(float), units))
    return _Part(rows, images)


def _summarize_phantoms(content_keys: Sequence[str], staging_area: StagingArea) -> _Part:
    """The shape and the images are those of the first phantom."""
    first = Phantom.from_arrays(staging_area[content_keys[0]])
    measurements = pd.DataFrame(
        [_measure_organs(Phantom.from_arrays(staging_area[content])) for content in content_keys]
    )
    shape = (len(content_keys), *first.labels.shape[::-1])
    rows = [
        _build_row(name, shape, quantity, values.to_numpy())
        for (name, quantity), values in measurements.items()
    ]
    return _Part(rows, _build_phantom_images(first))


def _measure_organs(phantom: Phantom) -> dict[tuple[str, str], float]:
    voxel_ml = prod(phantom.voxel_mm) / MM3_PER_ML
    masks = {organ: phantom.labels == code for code, organ in enumerate(phantom.organs, start=1)}
    measurements: dict[tuple[str, str], float] = {}
    for name, mask in (masks | {DEFECT: phantom.defect}).items():
        measurements[name, "volume (mL)"] = voxel_ml * int(np.count_nonzero(mask))
        measurements[name, "attenuation (1/cm)"] = float(phantom.attenuation_per_cm[mask].mean())
    return measurements


def _build_phantom_images(phantom: Phantom) -> list[LabeledImage]:
    """Return slices through the defect, in which a mirrored axis is visible."""
    z = round(phantom.defect_slice)
    y = int(phantom.defect[z].sum(axis=1).argmax())
    names = ("none", *phantom.organs, DEFECT)
    labels = np.where(phantom.defect, np.uint8(len(names) - 1), phantom.labels)
    legend = ", ".join(f"{label} {name}" for label, name in enumerate(names))
    axial = build_transaxial_image("Organs, from the feet", labels[z], legend, phantom)
    coronal = axial._replace(
        title="Organs, from the front",
        values=labels[::-1, y].astype(np.float64),
        y_label="head to feet (mm)",
        pixel_size=(phantom.voxel_mm[2], phantom.voxel_mm[0]),
    )
    attenuation = build_transaxial_image(
        "Attenuation", phantom.attenuation_per_cm[z], "attenuation (1/cm)", phantom
    )
    return [axial, coronal, attenuation]


def _summarize_file(path: Path, access: FileAccess) -> list[_Part]:
    if path.suffix.lower() in RAW_SUFFIXES or (is_manifest(path) and "labels" in Manifest(path, access)):
        raise FileError(
            path,
            "phantoms need their organs' labels; preview a study whose [background.phantoms] names this.",
        )
    listing = list_database(path, access)
    if is_manifest(path) or (HEART in listing.projections and len(listing.projections) > 1):
        return [_summarize_all_defects(listing)]
    if not (arrays := list_arrays(path, access)):
        raise FileError(path, "the file holds no arrays of numbers at its top level; save some there.")
    return [_summarize_array(name, stored) for name, stored in arrays.items()]


def _summarize_all_defects(listing: DatabaseListing) -> _Part:
    """Summarize a database with all of its defects."""
    first, *others = listing.defects or [DEFECT]
    database = dict(read_database(listing, listing.organs, [first]))
    database[first] = database.pop(DEFECT)
    for defect in others:
        database[defect] = read_database(
            listing._replace(projections=_select_heart_and_defect(listing, defect)), [HEART]
        )[DEFECT]
    return _summarize_database(dict(sorted(database.items(), key=lambda item: item[1].ndim == 1)))


def _select_heart_and_defect(listing: DatabaseListing, defect: str) -> dict[str, LazyArray]:
    return {name: listing.projections[name] for name in (HEART, defect)}


def _summarize_array(name: str, stored: LazyArray) -> _Part:
    values = stored.read()
    check_values(stored.file, name, values, signed=True)
    row = _build_row(name, stored.shape, "value", values) | {"sum": values.sum(dtype=np.float64)}
    rows = [row, *_build_label_rows(name, values)] if stored.geometry and stored.geometry.voxel_mm else [row]
    plane = values.reshape(squeeze_shape(values.shape))
    while plane.ndim > 2:
        plane = plane[len(plane) // 2]
    if plane.ndim < 2:
        return _Part(rows, [])
    return _Part(
        rows, [LabeledImage(f"{name}, middle plane", plane.astype(np.float64), "value", "column", "row")]
    )


def _build_label_rows(name: str, values: NDArray[Any]) -> list[Row]:
    """Count the voxels of each label, if the volume has few distinct values and all are integers."""
    labels, counts = np.unique(values, return_counts=True)
    if len(labels) > _MAX_LABELS or not np.allclose(
        labels, np.rint(labels.astype(np.float64)), rtol=1e-6, atol=0
    ):
        return []
    return [
        _build_row(f"{name}: label {label:.0f}", values.shape, "voxels", count)
        for label, count in zip(labels, counts, strict=True)
    ]


def _build_row(name: str, shape: tuple[int, ...], quantity: str, values: NDArray[Any]) -> Row:
    statistics = {
        "mean": values.mean(dtype=np.float64),
        "min": float(values.min()),
        "max": float(values.max()),
    }
    return {"array": name, "shape": format_shape(shape), "quantity": quantity, **statistics}
