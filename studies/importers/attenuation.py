"""A phantom's attenuation in 1/cm, from a map or from values by organ and label."""

from collections.abc import Mapping, Sequence
from math import log
from pathlib import Path

import numpy as np

from idealobs.engine.array_types import BoolArray, Float32Array
from idealobs.studies.importers.lazy_array import FileError, check_values
from idealobs.studies.importers.volume import Volume
from idealobs.studies.spec.imports import Phantoms

_MUSCLE_PER_CM = 0.154
_MUSCLE_RANGE_PER_CM = (0.11, 0.20)
"""From the broad-beam value at 140 keV to the narrow-beam value at 70 keV."""


def convert_attenuation_map(volume: Volume, heart: BoolArray, unit: str) -> Float32Array:
    """Convert a map from `unit` to 1/cm, and check that the heart attenuates like muscle."""
    factors = {"per_cm": 1.0, "per_mm": 10.0, "per_pixel": 10.0 / volume.file_voxel_mm[0]}
    median = float(np.median(volume.values[heart]))
    if not _is_muscle(median * factors[unit]):
        valid_units = [other for other in factors if _is_muscle(median * factors[other])]
        valid_units.sort(key=lambda other: abs(log(median * factors[other] / _MUSCLE_PER_CM)))
        hint = (
            f'set attenuation_unit = "{valid_units[0]}"'
            if valid_units
            else "convert the map to 1/cm at 140 keV, and check that it is aligned with the labels"
        )
        raise FileError(volume.file, f"read as {unit}, {_format_unit_error(median * factors[unit])}; {hint}.")
    with np.errstate(over="ignore"):  # check_values reports an overflow as infinite.
        attenuation: Float32Array = (volume.values * factors[unit]).astype(np.float32)
    check_values(volume.file, "the attenuation", attenuation)
    return attenuation


def get_attenuation_by_label(
    file: Path, present_labels: Sequence[int], organ_by_label: Mapping[int, str], settings: Phantoms
) -> dict[int, float]:
    """Expand `settings.attenuation_per_cm` to a value for each label."""
    configured, organs = settings.attenuation_per_cm or {}, settings.organs or {}
    if missing_organs := [organ for organ in organs if organ not in configured]:
        raise FileError(
            file, f"attenuation_per_cm has no {', '.join(missing_organs)}; give a value for each organ."
        )
    values = {label: configured[organ] for label, organ in organ_by_label.items()}
    values |= {int(label): value for label, value in configured.items() if label not in organs}
    if missing_labels := [label for label in present_labels if label and label not in values]:
        raise FileError(
            file,
            f"attenuation_per_cm has no {str(missing_labels)[1:-1]:.100}; "
            "a label without activity still attenuates, so give each a value.",
        )
    return values


def check_heart_attenuation(file: Path, heart_values_per_cm: Float32Array) -> None:
    if not _is_muscle(median := float(np.median(heart_values_per_cm))):
        raise FileError(file, f"{_format_unit_error(median)}; give attenuation_per_cm in 1/cm.")


def _is_muscle(per_cm: float) -> bool:
    return _MUSCLE_RANGE_PER_CM[0] <= per_cm <= _MUSCLE_RANGE_PER_CM[1]


def _format_unit_error(per_cm: float) -> str:
    return f"the heart attenuates by {per_cm:.3g}/cm, not about {_MUSCLE_PER_CM}/cm, so the unit is wrong"
