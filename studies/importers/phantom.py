"""Phantoms: a label volume with its attenuation and defect, validated and converted to a canonical form."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from idealobs.engine.array_types import BoolArray, Float32Array
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers import anatomy_checks
from idealobs.studies.importers.attenuation import (
    check_heart_attenuation,
    convert_attenuation_map,
    get_attenuation_by_label,
)
from idealobs.studies.importers.lazy_array import FileError, translate_read_errors
from idealobs.studies.importers.manifest import Manifest, is_manifest
from idealobs.studies.importers.resampling import align_volumes
from idealobs.studies.importers.volume import Volume, list_volume, read_volume
from idealobs.studies.limits import Limit
from idealobs.studies.models.anatomy.spec.activity import HEART
from idealobs.studies.spec.imports import MAX_LABEL, Phantoms
from idealobs.studies.store.array_store import Arrays

COLUMNS = ("labels", "attenuation", "defect")

_DESCRIPTOR_PREFIX = "descriptor "
_STORED_BYTES_PER_VOXEL = 6


class Phantom(NamedTuple):
    """Volumes of shape (z, y, x), with x to the patient's left, y posterior and z superior.

    The array names in `to_arrays` are part of the content key.
    """

    organs: tuple[str, ...]
    labels: NDArray[np.uint8]
    """0 where there is no activity, and otherwise 1 plus the index in `organs`."""
    defect: BoolArray
    attenuation_per_cm: Float32Array
    voxel_mm: tuple[float, ...]
    descriptors: Mapping[str, float]

    def to_arrays(self) -> Arrays:
        fields = {
            "organs": np.asarray(self.organs),
            "labels": self.labels,
            "defect": self.defect,
            "attenuation_per_cm": self.attenuation_per_cm,
            "voxel_mm": np.asarray(self.voxel_mm),
        }
        descriptors = self.descriptors.items()
        return fields | {_DESCRIPTOR_PREFIX + name: np.array([value]) for name, value in descriptors}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        names = sorted(name for name in arrays if name.startswith(_DESCRIPTOR_PREFIX))
        return cls(
            tuple(arrays["organs"].tolist()),
            arrays["labels"],
            arrays["defect"],
            arrays["attenuation_per_cm"],
            tuple(arrays["voxel_mm"].tolist()),
            {name.removeprefix(_DESCRIPTOR_PREFIX): arrays[name].item() for name in names},
        )

    @property
    def defect_slice(self) -> float:
        """The z index of the defect's centroid or, if that slice has no defect, the nearest that has."""
        areas = self.defect.sum(axis=(1, 2))
        slices = np.flatnonzero(areas)
        centroid = float(np.average(slices, weights=areas[slices]))
        return centroid if areas[round(centroid)] else float(slices[np.abs(slices - centroid).argmin()])


def read_phantoms(path: Path, access: FileAccess, settings: Phantoms) -> Iterator[Phantom]:
    """Yield the phantom of each manifest row, or the phantom of a single label volume."""
    files, descriptors = {"labels": [path]}, {}
    if is_manifest(path):
        manifest = Manifest(path, access)
        _check_columns(manifest)
        files = {column: manifest.list_files(column) for column in COLUMNS if column in manifest}
        descriptors = manifest.read_descriptors()
    _check_sources(path, files, settings)
    with translate_read_errors(path):
        voxel_count = sum(list_volume(file, access, settings, "labels").size for file in files["labels"])
        Limit.DATABASE_BYTES.check_amount(_STORED_BYTES_PER_VOXEL * voxel_count)
    for row_index in range(len(files["labels"])):
        volumes = {
            column: read_volume(paths[row_index], access, settings, column) for column, paths in files.items()
        }
        labels, volumes = align_volumes(volumes.pop("labels"), volumes)
        row_descriptors = {name: float(values[row_index]) for name, values in descriptors.items()}
        yield _build_phantom(labels, volumes, settings, row_descriptors)


def _check_columns(manifest: Manifest) -> None:
    if "labels" not in manifest:
        raise FileError(manifest.path, "there is no column named labels; add one that names the volumes.")
    for column in manifest.list_file_columns():
        if column not in COLUMNS:
            raise FileError(manifest.path, f"unknown column of files {column!r}; use {', '.join(COLUMNS)}.")
    for key in Phantoms.reading_keys:
        if key in manifest:
            raise FileError(manifest.path, f"{key} is the same for all rows; move it to the study file.")


def _check_sources(path: Path, files: Mapping[str, Any], settings: Phantoms) -> None:
    if ("attenuation" in files) == (settings.attenuation_per_cm is not None):
        raise FileError(
            path, "give either maps, in a manifest's attenuation column, or attenuation_per_cm by organ."
        )
    if "attenuation" in files and settings.attenuation_unit is None:
        raise FileError(
            path, 'give the maps\' attenuation_unit: "per_cm", "per_mm" or, for XCAT, "per_pixel".'
        )
    if "defect" not in files and settings.defect_labels is None:
        raise FileError(path, "there is no defect; give defect_labels, or a defect column in a manifest.")


def _build_phantom(
    labels: Volume, volumes: Mapping[str, Volume], settings: Phantoms, descriptors: Mapping[str, float]
) -> Phantom:
    """Combine `labels` with the attenuation and defect `volumes`, which are on the same grid."""
    _check_integer_labels(labels)
    label_values = labels.values.astype(np.int32, copy=False)
    labels = labels._replace(values=label_values)
    present_labels = _list_present_labels(label_values)
    organ_by_label = _map_labels_to_organs(labels.file, present_labels, settings, "defect" not in volumes)
    organs = tuple(sorted(settings.organs or ()))
    organ_codes = {label: organs.index(organ) + 1 for label, organ in organ_by_label.items()}
    organ_map = _apply_lookup_table(label_values, organ_codes, np.uint8)
    heart = organ_map == organs.index(HEART) + 1
    defect = _extract_defect(volumes.get("defect", labels), heart, settings)
    attenuation_map = volumes.get("attenuation")
    if attenuation_map is not None:
        attenuation = convert_attenuation_map(attenuation_map, heart, settings.attenuation_unit or "per_cm")
    else:
        values = get_attenuation_by_label(labels.file, present_labels, organ_by_label, settings)
        attenuation = _apply_lookup_table(label_values, values, np.float32)
        check_heart_attenuation(labels.file, attenuation[heart])

    border = anatomy_checks.find_border(heart)
    is_empty = (label_values[border] == 0) & (organ_map[border] == 0)
    if attenuation_map is None or settings.other_labels is not None:
        is_tissue = attenuation[border] > anatomy_checks.MAX_AIR_PER_CM
        # A segmentation of selected organs leaves fat and muscle at label 0. In a whole-body phantom,
        # attenuation at label 0 is the couch or a partial volume, and gets no activity.
        is_partial = (
            is_empty & is_tissue
        ).sum() > anatomy_checks.MAX_UNLABELLED_BORDER_FRACTION * is_empty.size
        if is_partial and attenuation_map is not None and settings.other_labels in organs:
            tissue = _find_connected_tissue(attenuation, heart)
            organ_map[tissue & (label_values == 0)] = organs.index(settings.other_labels) + 1
        is_empty &= ~is_tissue

    phantom = Phantom(organs, organ_map, defect, attenuation, labels.voxel_mm, descriptors)
    for code, organ in enumerate(organs, start=1):
        if organ == settings.other_labels and not (organ_map == code).any():
            raise FileError(labels.file, f"no voxel has a label of {organ}; check its labels in a preview.")
    if settings.check_anatomy is not False:
        if attenuation_map is not None:
            anatomy_checks.check_map_alignment(labels, attenuation_map, attenuation)
        anatomy_checks.check_heart_border(labels, is_empty, attenuation_map is not None)
        _check_organ_geometry(phantom, labels, heart)
    return phantom


def _check_organ_geometry(phantom: Phantom, labels: Volume, heart: BoolArray) -> None:
    codes = {organ.lower(): code for code, organ in enumerate(phantom.organs, start=1)}
    voxel_counts = {organ: int(np.count_nonzero(phantom.labels == code)) for organ, code in codes.items()}
    anatomy_checks.check_organ_volumes(labels, voxel_counts)
    liver = phantom.labels == codes["liver"] if "liver" in codes else None
    body = phantom.attenuation_per_cm > anatomy_checks.MAX_AIR_PER_CM
    anatomy_checks.check_heart_position(labels, heart, liver, body)


def _find_connected_tissue(attenuation_per_cm: Float32Array, heart: BoolArray) -> BoolArray:
    """Return the attenuating voxels connected to the heart, which excludes a detached couch."""
    from scipy import ndimage

    components, _ = ndimage.label((attenuation_per_cm > anatomy_checks.MAX_AIR_PER_CM) | heart)
    return np.isin(components, np.unique(components[heart]))


def _check_integer_labels(volume: Volume) -> None:
    values = volume.values
    if values.dtype.kind != "f" and int(values.min()) >= 0 and int(values.max()) <= MAX_LABEL:
        return
    invalid = (values < 0) | (values > np.float64(MAX_LABEL)) | (values != np.round(values))
    if invalid.any():
        raise FileError(
            volume.file,
            f"{values[invalid][0]:.9g} is not a label, which is an integer from 0 to {MAX_LABEL:,}; "
            "check the number format (if raw, dtype and byte_order), and in XCAT set color_code = 1.",
        )


def _list_present_labels(labels: NDArray[np.int32]) -> list[int]:
    values = labels.ravel()
    run_starts = values[1:][values[1:] != values[:-1]]
    return sorted({int(values[0]), *np.unique(run_starts).tolist()})


def _map_labels_to_organs(
    file: Path, present_labels: Sequence[int], settings: Phantoms, includes_defect: bool
) -> dict[int, str]:
    """Return the organ of each label that has one. If `includes_defect`, defect labels map to the heart."""
    organ_by_label = dict.fromkeys(settings.defect_labels or (), HEART) if includes_defect else {}
    organ_by_label |= {label: organ for organ, labels in (settings.organs or {}).items() for label in labels}
    unmapped = [label for label in present_labels if label and label not in organ_by_label]
    if unmapped and settings.other_labels is None:
        is_byte_swapped = not any(label % 256 for label in present_labels)
        raise FileError(
            file,
            f"labels {str(unmapped)[1:-1]:.100} belong to no organ; "
            + ("all are multiples of 256, so check byte_order, or " if is_byte_swapped else "")
            + 'list them under organs, or set other_labels to an organ or to "none".',
        )
    if settings.other_labels not in (None, "none"):
        organ_by_label |= dict.fromkeys(unmapped, str(settings.other_labels))
    present_organs = {organ_by_label.get(label) for label in present_labels}
    if settings.attenuation_per_cm is None and settings.other_labels != HEART:
        present_organs.add(settings.other_labels)  # It may receive the map's unlabelled tissue.
    for organ, labels in (settings.organs or {}).items():
        if organ not in present_organs:
            raise FileError(
                file, f"no voxel has a label of {organ}, {list(labels)}; check them in a preview."
            )
    return organ_by_label


def _apply_lookup_table(
    labels: NDArray[np.int32], values: Mapping[int, float], dtype: type[Any]
) -> NDArray[Any]:
    table = np.zeros(max(int(labels.max()), *values) + 1, dtype)
    table[list(values)] = list(values.values())
    result = np.empty(labels.shape, dtype)
    for plane, result_plane in zip(labels, result, strict=True):  # take() copies its indices to int64.
        table.take(plane, out=result_plane, mode="clip")
    return result


def _extract_defect(volume: Volume, heart: BoolArray, settings: Phantoms) -> BoolArray:
    labels = settings.defect_labels
    defect: BoolArray = volume.values != 0 if labels is None else np.isin(volume.values, labels)
    if not defect.any():
        raise FileError(volume.file, "no voxel belongs to the defect; check defect_labels and this volume.")
    if outside_count := np.count_nonzero(defect & ~heart):
        raise FileError(
            volume.file,
            f"the defect is larger than its heart: {outside_count:,} of its {defect.sum():,} voxels are "
            "outside; check the heart's labels and the orientation, or trim the defect.",
        )
    return defect
