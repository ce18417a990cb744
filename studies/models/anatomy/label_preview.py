"""The preview of a label volume whose organs are not assigned yet, with suggested settings."""

from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from idealobs.studies.errors import FieldError, InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.anatomy_checks import MM3_PER_ML
from idealobs.studies.importers.manifest import Manifest, is_manifest
from idealobs.studies.importers.volume import Volume, read_volume
from idealobs.studies.models.base import FileInspection, LabeledImage
from idealobs.studies.spec.imports import Phantoms

_GEOMETRY_KEYS = ("path", "shape", "voxel_mm", "orientation", "dtype", "byte_order")
_MAX_LABELS = 300
_MIN_LARGE_ORGAN_ML = 500
_MAX_DEFECT_FRACTION = 0.25
_ATTENUATION_PER_CM = {"heart": 0.154, "body": 0.154, "liver": 0.154, "lung": 0.043}
"""Narrow-beam values at 140 keV."""


def inspect_label_volume(
    settings: Mapping[str, Any], base_directory: Path, access: FileAccess
) -> FileInspection | None:
    """Summarize the first label volume of the incomplete study `settings`.

    Returns None if they name no label volume. Raises `FieldError` at the path if it cannot be read.
    """
    try:
        return _inspect_phantoms(settings, base_directory, access)
    except InputError as error:
        raise FieldError(str(error), "background", "phantoms", "path") from None


def _inspect_phantoms(
    settings: Mapping[str, Any], base_directory: Path, access: FileAccess
) -> FileInspection | None:
    table = settings["background"].get("phantoms")
    if not isinstance(table, Mapping):
        return None
    geometry = {key: table[key] for key in _GEOMETRY_KEYS if key in table} | {"organs": {"heart": 1}}
    try:
        phantoms = Phantoms.model_validate(geometry, context={"base_directory": base_directory})
    except ValidationError:  # The form reports these errors.
        return None
    assert phantoms.path is not None
    path, columns = phantoms.path, {"labels"}
    if is_manifest(path):
        manifest = Manifest(path, access)
        if "labels" not in manifest:
            return None
        path, columns = manifest.list_files("labels")[0], set(manifest.list_file_columns())
    volume = read_volume(path, access, phantoms, "labels")
    if len(values := np.unique(volume.values)) > _MAX_LABELS or (values != np.round(values)).any():
        return None
    labels = _measure_labels(volume, [int(value) for value in values if value])
    suggestions: dict[str, Any] = {}
    if not any((table.get("organs") or {}).values()):
        suggestions = _suggest_organs(labels)
    note = "The organs' labels are guessed from their sizes and positions; check them." if suggestions else ""
    if "attenuation" not in columns:
        organs = table.get("organs") or _ATTENUATION_PER_CM
        suggestions["attenuation_per_cm"] = {
            organ: value for organ, value in _ATTENUATION_PER_CM.items() if organ in organs
        }
    if "defect" in columns:
        suggestions.pop("defect_labels", None)
    return FileInspection(
        labels[["label", "volume (mL)"]].astype({"label": str}),
        _slice_labels(volume, labels),
        {"background": {"phantoms": suggestions}},
        note,
    )


def _measure_labels(volume: Volume, labels: list[int]) -> pd.DataFrame:
    """Return each label's volume and mean z index, in descending order of volume."""
    counts = np.zeros((len(volume.values), len(labels)))
    for plane, plane_counts in zip(volume.values, counts, strict=True):
        values, value_counts = np.unique(plane[plane != 0], return_counts=True)
        plane_counts[np.searchsorted(labels, values)] = value_counts
    totals = counts.sum(axis=0)
    columns = {
        "label": labels,
        "volume (mL)": totals * prod(volume.voxel_mm) / MM3_PER_ML,
        "z": np.arange(len(counts)) @ counts / totals,
    }
    return pd.DataFrame(columns).sort_values("volume (mL)", ascending=False)


def _suggest_organs(labels: pd.DataFrame) -> dict[str, Any]:
    """Assign `labels` if they fit a body, a liver below one or two lungs, a heart and perhaps a defect."""
    is_large = labels["volume (mL)"] >= _MIN_LARGE_ORGAN_ML
    large, small = labels[is_large], labels[~is_large]
    if len(large) not in (3, 4) or len(small) not in (1, 2):
        return {}
    heart, *defects = small["label"].tolist()
    if defects and small["volume (mL)"].iloc[1] > _MAX_DEFECT_FRACTION * small["volume (mL)"].iloc[0]:
        return {}  # The second label could be the blood pool.
    liver, *lungs = large[1:].sort_values("z")["label"].tolist()
    organs = {"heart": [heart], "body": large["label"].tolist()[:1], "liver": [liver], "lung": sorted(lungs)}
    return {"organs": organs, "defect_labels": defects or None}


def _slice_labels(volume: Volume, labels: pd.DataFrame) -> list[LabeledImage]:
    """Return a transaxial and a coronal slice through the smallest label."""
    if labels.empty:
        return []
    z, y, _ = np.median(np.argwhere(volume.values == labels["label"].iloc[-1]), axis=0).astype(int)
    depth, height, width = volume.voxel_mm
    slices = [
        ("Labels, from the feet", volume.values[z], "front to back (mm)", height),
        ("Labels, from the front", volume.values[::-1, y], "head to feet (mm)", depth),
    ]
    return [
        LabeledImage(
            title, values.astype(float), "label", "patient's right to left (mm)", axis, (width, size)
        )
        for title, values, axis, size in slices
    ]
