"""Writing a study's imported content back into files, so that an exported study reruns anywhere."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from numpy.lib.format import write_array
from numpy.typing import NDArray

from idealobs.studies.importers.database import get_defect_array_name
from idealobs.studies.importers.manifest import normalize_name
from idealobs.studies.importers.phantom import COLUMNS, Phantom
from idealobs.studies.models.anatomy.spec.defect import list_defect_keys
from idealobs.studies.models.anatomy.spec.study import AnatomyStudy
from idealobs.studies.models.anatomy.staging import get_projection_tables, replace_imports
from idealobs.studies.spec.imports import DefectChoices, Phantoms, Projections
from idealobs.studies.spec.study import Study
from idealobs.studies.store.array_store import ArrayStore

_DATA_DIRECTORY = Path("data")


def export_imported_data(study: Study, arrays: ArrayStore, output_directory: Path) -> Study:
    """Write a resolved study's imports to `output_directory/data`; return a study that references them.

    Its paths are relative to `output_directory`. Importing it gives the same fingerprint.
    """
    if not isinstance(study, AnatomyStudy) or not study.has_imports:
        return study
    (output_directory / _DATA_DIRECTORY).mkdir(parents=True, exist_ok=True)
    if (phantoms := study.background.phantoms) is not None:
        return replace_imports(study, (), _copy_phantoms(phantoms, arrays, output_directory))
    return replace_imports(
        study,
        [_copy_projections(table, arrays, output_directory) for table in get_projection_tables(study)],
        None,
    )


def _copy_projections(table: Projections, arrays: ArrayStore, output_directory: Path) -> Projections:
    path, patients = (
        None if content is None else _write_archive(content, table.defect_names, arrays, output_directory)
        for content in (table.content, table.patients_content)
    )
    cleared = dict.fromkeys(("content", "patients_content", "outline"))
    defect = DefectChoices(choices=table.defect_names) if table.defect_count > 1 else None
    return table.model_copy(update=cleared | {"path": path, "patients": patients, "defect": defect})


def _write_archive(
    content: str, defect_names: Sequence[str], arrays: ArrayStore, output_directory: Path
) -> Path:
    path, defect_keys = _DATA_DIRECTORY / f"{content}.npz", list_defect_keys(len(defect_names))
    file_names = dict(zip(defect_keys, map(get_defect_array_name, defect_names), strict=True))
    # Not numpy.savez, whose own arguments would clash with a descriptor named `file`.
    with ZipFile(output_directory / path, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays[content].items():
            with archive.open(
                f"{normalize_name(file_names.get(name, name))}.npy", "w", force_zip64=True
            ) as stream:
                write_array(stream, array, allow_pickle=False)
    return path


def _copy_phantoms(table: Phantoms, arrays: ArrayStore, output_directory: Path) -> Phantoms:
    rows = [
        _write_phantom(content, arrays, output_directory / _DATA_DIRECTORY) for content in table.content or ()
    ]
    path = _DATA_DIRECTORY / "phantoms.csv"
    with (output_directory / path).open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    organs = Phantom.from_arrays(arrays[(table.content or ())[0]]).organs
    labels = {organ: (code,) for code, organ in enumerate(organs, start=1)}
    # The copies are in canonical form, and were accepted under the settings of the original import.
    settings = {"path": path, "organs": labels, "attenuation_unit": "per_cm", "check_anatomy": False}
    return table.model_copy(update=dict.fromkeys((*table.reading_keys, "content", "applied_keys")) | settings)


def _write_phantom(content: str, arrays: ArrayStore, output_directory: Path) -> dict[str, str | float]:
    """Write a phantom's volumes, and return its row of the manifest."""
    from idealobs.studies.importers.nifti import write_nifti

    phantom = Phantom.from_arrays(arrays[content])
    volumes: list[NDArray[Any]] = [phantom.labels, phantom.attenuation_per_cm, phantom.defect.view(np.uint8)]
    files = {column: f"{content}-{column}.nii.gz" for column in COLUMNS}
    for name, values in zip(files.values(), volumes, strict=True):
        write_nifti(output_directory / name, values, phantom.voxel_mm)
    return {**phantom.descriptors, **files}
