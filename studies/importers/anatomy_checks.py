"""Plausibility checks that detect a misread torso and suggest the setting that corrects it."""

from collections.abc import Mapping
from math import prod

import numpy as np

from idealobs.engine.array_types import BoolArray, Float32Array, Float64Array
from idealobs.studies.importers.lazy_array import FileError
from idealobs.studies.importers.resampling import compute_misalignment
from idealobs.studies.importers.volume import Volume
from idealobs.studies.models.anatomy.spec.activity import HEART

MAX_AIR_PER_CM = 0.02
"""Attenuation below this is air; inflated lung has about twice as much."""
MAX_UNLABELLED_BORDER_FRACTION = 0.1
MM3_PER_ML = 1000

_VOLUME_LIMITS_ML = {HEART: (30, 1800), "liver": (0, 6000), "lung": (0, 12_000), "lungs": (0, 12_000)}
"""The heart may be the myocardium alone. The field of view may crop the other organs to any size."""
_MIDLINE_TOLERANCE_MM = 10
_MIN_MIRROR_IMPROVEMENT = 2
_MIN_MISALIGNMENT = 0.01
_OPPOSITE_CODES = dict(zip("LRPASI", "RLAPIS", strict=True))
_DISABLE_HINT = "If the phantom is intended to be like this, set check_anatomy = false."


def find_border(mask: BoolArray) -> tuple[np.ndarray, ...]:
    """Return the (z, y, x) indices of the voxels outside `mask` that share a face with it."""
    border = np.zeros_like(mask)
    for axis in range(3):
        source, target = np.moveaxis(mask, axis, 0), np.moveaxis(border, axis, 0)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    border[mask] = False
    return np.unravel_index(np.flatnonzero(border), mask.shape)


def check_heart_border(labels: Volume, is_empty: BoolArray, has_map: bool) -> None:
    """Require tissue around the heart. `is_empty` has one element per voxel that borders the heart."""
    if is_empty.size and (fraction := is_empty.mean()) > MAX_UNLABELLED_BORDER_FRACTION:
        hint = (
            'Set other_labels to the organ that receives the attenuation map\'s unlabelled tissue, or "none"'
            if has_map
            else "Label the whole body, or add an attenuation map and set other_labels to the body's organ"
        )
        raise FileError(
            labels.file,
            f"the heart borders air: {fraction:.0%} of the adjacent voxels have label 0. {hint}. "
            + _DISABLE_HINT,
        )


def check_organ_volumes(labels: Volume, voxel_counts: Mapping[str, int]) -> None:
    """Require the volumes of the heart, liver and lungs to be within human limits."""

    def find_violation(voxel_mm: tuple[float, ...]) -> str | None:
        for organ, voxel_count in voxel_counts.items():
            min_ml, max_ml = _VOLUME_LIMITS_ML.get(organ.lower(), (0, np.inf))
            if not min_ml <= (volume_ml := voxel_count * prod(voxel_mm) / MM3_PER_ML) <= max_ml:
                return f"the {organ} is {volume_ml:,.1f} mL, outside {min_ml:,} to {max_ml:,} mL"
        return None

    x, y, z = labels.file_voxel_mm
    if violation := find_violation((x, y, z)):
        # A slice thickness in the wrong unit, then all sizes in the wrong unit.
        candidates = [(x, y, z / x), (x, y, z * x), (x * 10, y * 10, z * 10), (x / 10, y / 10, z / 10)]
        valid = next((sizes for sizes in candidates if not find_violation(sizes)), None)
        hint = "voxel_mm = [{:g}, {:g}, {:g}] would pass".format(*valid) if valid else "check voxel_mm"
        raise FileError(
            labels.file,
            f"{violation}, with voxels of {x:g} x {y:g} x {z:g} mm; {hint}; also check the labels in organs. "
            + _DISABLE_HINT,
        )


def check_heart_position(labels: Volume, heart: BoolArray, liver: BoolArray | None, body: BoolArray) -> None:
    """Require the heart to be left of and above the liver, and not in the posterior half of the body."""
    heart_mm = _compute_centroid_mm(heart, labels)
    _, posterior_mm, left_mm = heart_mm - _compute_centroid_mm(body, labels)
    violations = {}
    if liver is not None:
        superior_mm, _, left_mm = heart_mm - _compute_centroid_mm(liver, labels)
        if left_mm < 0:
            violations["LR"] = f"{-left_mm:.0f} mm to the patient's right of the liver"
        if superior_mm < 0:
            violations["SI"] = f"{-superior_mm:.0f} mm below the liver"
    elif left_mm < -_MIDLINE_TOLERANCE_MM:
        violations["LR"] = f"{-left_mm:.0f} mm to the patient's right of the body's centroid"
    if posterior_mm > _MIDLINE_TOLERANCE_MM:
        violations["PA"] = f"{posterior_mm:.0f} mm posterior to the body's centroid"
    if violations:
        flipped_codes = "".join(violations)
        suggestion = "".join(
            _OPPOSITE_CODES[code] if code in flipped_codes else code for code in labels.file_orientation
        )
        raise FileError(
            labels.file,
            f"read as {labels.file_orientation}, the heart is {' and '.join(violations.values())}; "
            f'orientation = "{suggestion}" would pass. {_DISABLE_HINT}',
        )


def check_map_alignment(labels: Volume, attenuation: Volume, attenuation_per_cm: Float32Array) -> None:
    """Reject an attenuation map that matches the labels much better when it is mirrored."""
    misalignment = compute_misalignment(labels.values, attenuation_per_cm)
    if misalignment < _MIN_MISALIGNMENT:
        return
    for axes in ((2,), (1,), (0,), (1, 2), (0, 2), (0, 1), (0, 1, 2)):
        mirrored = np.flip(attenuation_per_cm, axes)
        if _MIN_MIRROR_IMPROVEMENT * compute_misalignment(labels.values, mirrored) < misalignment:
            names = " and ".join(("head-feet", "front-back", "left-right")[axis] for axis in axes)
            raise FileError(
                attenuation.file,
                f"read as {attenuation.file_orientation}, the map is mirrored {names} relative to "
                f"{labels.file.name}, read as {labels.file_orientation}; save both with the same axes, or "
                f"with correct headers, since the orientation key applies to all files. {_DISABLE_HINT}",
            )


def _compute_centroid_mm(mask: BoolArray, labels: Volume) -> Float64Array:
    counts_yx = mask.sum(axis=0, dtype=np.uint32)
    profiles = [
        np.array([np.count_nonzero(plane) for plane in mask]),
        counts_yx.sum(axis=1),
        counts_yx.sum(axis=0),
    ]
    indices = [np.average(np.arange(len(profile)), weights=profile) for profile in profiles]
    return np.multiply(indices, labels.voxel_mm)
