"""DICOM nuclear medicine (NM) multi-frame projections, read with pydicom."""

from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.pixels.utils import pixel_array

from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.lazy_array import AcquisitionKeys, LazyArray

_FRAME_VECTORS = ("EnergyWindowVector", "DetectorVector", "RotationVector", "AngularViewVector")
"""The sort keys of the frames, most significant first."""


def list_dicom(path: Path, access: FileAccess) -> dict[str, LazyArray]:
    """List projections of shape (frames, rows, columns), ordered by detector and then by view.

    Several energy windows add a first axis, as in Interfile.
    """
    real_path = access.resolve_path(path)
    dataset = pydicom.dcmread(real_path, stop_before_pixels=True)
    if (modality := dataset.get("Modality")) != "NM":
        raise InputError(
            f"the file is DICOM with modality {modality!r:.20}, but only NM projections are read; "
            "convert a CT or segmentation series to NIfTI."
        )
    for keyword in ("TimeSlotVector", "RRIntervalVector", "PhaseVector"):
        if len(set(_get_values(dataset, keyword))) > 1:
            raise InputError(f"the DICOM file is gated or dynamic ({keyword}); save one time frame.")
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    vectors = [values for keyword in _FRAME_VECTORS if (values := _get_values(dataset, keyword))]
    if any(len(values) != frame_count for values in vectors):
        raise InputError(f"a DICOM frame vector does not have NumberOfFrames = {frame_count} values.")
    _, window_sizes = np.unique(_get_values(dataset, "EnergyWindowVector"), return_counts=True)
    if len(set(window_sizes)) > 1:
        raise InputError(f"the DICOM energy windows have different frame counts, {window_sizes.tolist()}.")
    frame_axes = (len(window_sizes), int(window_sizes[0])) if len(window_sizes) > 1 else (frame_count,)
    slope, intercept = _get_rescaling(dataset)

    def load_values() -> NDArray[Any]:
        frames = pixel_array(real_path).reshape(frame_count, dataset.Rows, dataset.Columns)
        if vectors:
            frames = frames[np.lexsort(vectors[::-1])]
        return frames if (slope, intercept) == (1, 0) else frames * slope + intercept

    shape = (*frame_axes, dataset.Rows, dataset.Columns)
    return {path.stem: LazyArray(path, shape, load_values, acquisition=_get_acquisition(dataset))}


def _get_values(dataset: Any, keyword: str) -> list[Any]:
    """Return an attribute as a list, whatever its value multiplicity."""
    if keyword not in dataset or dataset[keyword].is_empty:
        return []
    element = dataset[keyword]
    return list(element.value) if element.VM > 1 or element.VR == "SQ" else [element.value]


def _get_rescaling(dataset: Any) -> tuple[float, float]:
    for mapping in _get_values(dataset, "RealWorldValueMappingSequence"):
        if "RescaleSlope" not in dataset and "RealWorldValueSlope" in mapping:
            return float(mapping.RealWorldValueSlope), float(mapping.get("RealWorldValueIntercept") or 0)
    return float(dataset.get("RescaleSlope") or 1), float(dataset.get("RescaleIntercept") or 0)


def _get_acquisition(dataset: Any) -> AcquisitionKeys:
    def collect_numbers(items: list[Any], keyword: str) -> tuple[float, ...]:
        return tuple(dict.fromkeys(float(value) for item in items for value in _get_values(item, keyword)))

    rotations = _get_values(dataset, "RotationInformationSequence")
    detectors = _get_values(dataset, "DetectorInformationSequence")
    windows = [
        energy_range
        for window in _get_values(dataset, "EnergyWindowInformationSequence")
        for energy_range in _get_values(window, "EnergyWindowRangeSequence")
    ]
    pixel_mm = tuple(map(float, _get_values(dataset, "PixelSpacing")))
    directions = [value for rotation in rotations for value in _get_values(rotation, "RotationDirection")]
    acquisition: AcquisitionKeys = {
        "start angle": collect_numbers(detectors, "StartAngle") or collect_numbers(rotations, "StartAngle"),
        "direction of rotation": tuple(dict.fromkeys("CW" if code == "CW" else "CCW" for code in directions)),
        "extent of rotation": collect_numbers(rotations, "ScanArc"),
        "angular step": collect_numbers(rotations, "AngularStep"),
        "scaling factor (mm/pixel) [1]": pixel_mm[1:],
        "scaling factor (mm/pixel) [2]": pixel_mm[:1],
        "radius": collect_numbers(detectors + rotations, "RadialPosition"),
        "energy window lower level [1]": collect_numbers(windows[:1], "EnergyWindowLowerLimit"),
        "energy window upper level [1]": collect_numbers(windows[:1], "EnergyWindowUpperLimit"),
    }
    return {key: values for key, values in acquisition.items() if values}
