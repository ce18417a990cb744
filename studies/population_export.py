"""Export of a generated population: its sizes, its phantoms and each system's projections."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import pandas as pd
import tomli_w

from idealobs.engine.phantom.torso_geometry import Torso
from idealobs.engine.phantom.voxelization import (
    SLICE_PIXEL_COUNT,
    SOURCES,
    compute_grid_shape,
    select_voxel_mm,
    voxelize_torso,
)
from idealobs.studies.csv_export import format_csv
from idealobs.studies.errors import InputError, StudyError, ValidationIssue
from idealobs.studies.execution.in_process import build_artifacts_in_process
from idealobs.studies.models.anatomy.model import AnatomyModel
from idealobs.studies.models.anatomy.spec.study import AnatomyStudy
from idealobs.studies.models.anatomy.torsos import Torsos
from idealobs.studies.spec.choices import list_choices
from idealobs.studies.spec.study import MAX_SYSTEM_NAME_LENGTH, Point, Study
from idealobs.studies.store.array_store import ArrayStore

ProgressCallback = Callable[[str, int, int], None]

_STUDY_FILE = "study.toml"
_UINT8_MAX = 255


class _System(NamedTuple):
    name: str
    file: str
    torsos: Torsos
    mean_activities: Mapping[str, float]


def export_population(
    study: Study,
    output_directory: Path,
    arrays: ArrayStore,
    phantoms: int | None = None,
    progress: ProgressCallback = lambda activity, done, total: None,
) -> Path:
    """Write a study's population to files, and return the path of the study file that imports them.

    Parameters
    ----------
    study : generates torsos. Each point of its sweep becomes a system.
    output_directory : must be new or empty.
    arrays : the artifact cache.
    phantoms : the number of anatomies to write as voxels; by default all.
    progress : called with the current step's label, its completed count and its total count.
    """
    _check_study(study)
    if phantoms is not None and phantoms < 0:
        raise InputError(f"phantoms must be at least 0, got {phantoms}.")
    if output_directory.exists() and not (output_directory.is_dir() and not any(output_directory.iterdir())):
        raise InputError(f"{output_directory}: this already exists; name a new or empty directory.")
    systems = [_build_system(number, point, arrays) for number, point in enumerate(study.points, 1)]
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        # Staged in the array cache, whose eviction removes what a killed export leaves behind.
        with arrays.open_staging_directory() as staging_directory:
            _build_missing_shards(systems, arrays, progress)
            _write_files(staging_directory, study, systems, phantoms, progress)
            for file in list(staging_directory.iterdir()):
                shutil.move(file, output_directory / file.name)
    except OSError as error:
        raise InputError(
            f"{output_directory}: cannot write the export ({error}); choose another directory."
        ) from None
    return output_directory / _STUDY_FILE


def _check_study(study: Study) -> None:
    if not isinstance(study, AnatomyStudy) or study.has_imports:
        raise InputError("this study generates no torsos; export an anatomical study that imports nothing.")
    unsupported_keys = [("background", key) for key in study.background.clinical_keys]
    unsupported_keys += [
        ("signal", key) for key in ("wall", "extent") if len(list_choices(getattr(study.signal, key))) > 1
    ]
    if not study.ideal.model_scatter:
        unsupported_keys.append(("ideal", "model_scatter"))
    if unsupported_keys:
        message = "the exported files cannot represent this; remove it."
        raise StudyError([ValidationIssue(key, message) for key in unsupported_keys])
    for key in study.sweep:
        if not key.startswith(("systems.", "acquisition.")):
            message = "an export holds one population, so it can sweep only systems and the acquisition."
            raise StudyError([ValidationIssue(("sweep", key), message)])


def _build_system(number: int, point: Point, arrays: ArrayStore) -> _System:
    assert isinstance(point.study, AnatomyStudy)
    model = AnatomyModel(point.study, arrays)
    assert isinstance(model.source, Torsos)
    values = ", ".join(map(str, point.swept.values()))
    name = f"{number}. {point.system}: {values}"[:MAX_SYSTEM_NAME_LENGTH] if point.swept else point.system
    return _System(name, f"projections-{number}.h5", model.source, model.mean_activities)


def _build_missing_shards(systems: Sequence[_System], arrays: ArrayStore, progress: ProgressCallback) -> None:
    dependencies = [
        shard
        for system in systems
        for shard in (*system.torsos.get_scale_dependencies(), *system.torsos.list_shards())
    ]
    build_artifacts_in_process(dependencies, arrays, progress)


def _write_files(
    output_directory: Path,
    study: Study,
    systems: Sequence[_System],
    phantoms: int | None,
    progress: ProgressCallback,
) -> None:
    (output_directory / "anatomies.csv").write_text(
        format_csv(_tabulate_anatomies(systems[0].torsos)), encoding="utf-8"
    )
    for done, system in enumerate(systems, 1):
        _write_projections(output_directory / system.file, system)
        progress("writing projections", done, len(systems))
    if phantoms != 0:
        finest = min((system.torsos for system in systems), key=_get_resolution_key)
        _write_phantoms(output_directory / "phantoms.h5", finest, phantoms, progress)
    (output_directory / "generated.toml").write_text(study.to_toml(), encoding="utf-8")
    (output_directory / _STUDY_FILE).write_text(
        tomli_w.dumps(_build_import_settings(study, systems)), encoding="utf-8"
    )


def _generate_torsos(torsos: Torsos) -> Iterator[Torso]:
    for builder in torsos.list_shard_builders():
        yield from builder.build_torsos()


def _tabulate_anatomies(torsos: Torsos) -> pd.DataFrame:
    sizes = pd.concat(
        [pd.DataFrame(builder.sample_sizes()._asdict()) for builder in torsos.list_shard_builders()],
        ignore_index=True,
    )
    centroids = [torso.defect_centroid_mm for torso in _generate_torsos(torsos)]
    sizes[["defect_x_mm", "defect_y_mm", "defect_z_mm"]] = np.array(centroids)
    return sizes.reset_index(names="anatomy")


def _write_projections(path: Path, system: _System) -> None:
    torsos = system.torsos
    scale, camera = torsos.compute_scale(system.mean_activities), torsos.acquisition.camera
    with h5py.File(path, "w") as file:
        file.attrs.update(torsos.describe_system().metrics)
        file.attrs.update(angles_deg=camera.angles_deg, bin_width_mm=camera.bin_width_mm)
        for builder, shard in zip(torsos.list_shard_builders(), torsos.list_shards(), strict=True):
            for name, values in shard.load_arrays(torsos.arrays).items():
                dataset = file.require_dataset(name, (torsos.anatomy_count, *values.shape[1:]), values.dtype)
                dataset[builder.start : builder.stop] = scale * values if name in SOURCES else values


def _get_resolution_key(torsos: Torsos) -> tuple[bool, float]:
    """Return a sort key that orders volumes before slices, and small voxels before large."""
    camera = torsos.acquisition.camera
    return camera.row_count is None, select_voxel_mm(camera)


def _write_phantoms(path: Path, torsos: Torsos, max_count: int | None, progress: ProgressCallback) -> None:
    """Write each source's voxel fractions as uint8, and the attenuation, on one common grid."""
    count = min(torsos.anatomy_count, max_count or torsos.anatomy_count)
    voxel_mm = select_voxel_mm(torsos.acquisition.camera)
    shape = _compute_common_grid_shape(torsos, voxel_mm)
    with h5py.File(path, "w") as file:
        file.attrs.update(
            voxel_mm=voxel_mm, axes="anatomy, z (to the head), y (to the back), x (to the left)"
        )
        layout = {"shape": (count, *shape), "chunks": (1, *shape), "compression": 1}
        attenuation = file.create_dataset("attenuation_per_cm", dtype=np.float32, **layout)
        sources = [file.create_dataset(name, dtype=np.uint8, **layout) for name in SOURCES]
        for dataset in sources:
            dataset.attrs["scale_factor"] = 1 / _UINT8_MAX
        for k, torso in enumerate(islice(_generate_torsos(torsos), count)):
            phantom = voxelize_torso(torso, voxel_mm, shape)
            attenuation[k] = 10 * phantom.attenuation_per_mm
            for dataset, fractions in zip(sources, phantom.sources, strict=True):
                dataset[k] = np.rint(_UINT8_MAX * fractions).astype(np.uint8)
            progress("writing phantoms", k + 1, count)


def _compute_common_grid_shape(torsos: Torsos, voxel_mm: float) -> tuple[int, int, int]:
    extents = [
        (torso.half_length_mm, *compute_grid_shape(torso, voxel_mm)) for torso in _generate_torsos(torsos)
    ]
    half_length_mm, rows, columns = map(max, zip(*extents, strict=True))
    if torsos.acquisition.camera.row_count is None:
        return 1, max(rows, SLICE_PIXEL_COUNT), max(columns, SLICE_PIXEL_COUNT)
    return 2 * ceil(half_length_mm / voxel_mm + 1), rows, columns


def _build_import_settings(study: Study, systems: Sequence[_System]) -> dict[str, Any]:
    """Return the study's tables with the exported files in place of the keys that generated them."""
    tables = study.to_dict()
    del tables["acquisition"], tables["sweep"], tables["background"]["population"]
    tables.pop("reference_acquisition", None)
    assert isinstance(study, AnatomyStudy)
    tables["background"]["protocols"] = list(study.database_protocols or ("held_out", "matched"))
    tables["signal"] = {"severity": tables["signal"]["severity"]}
    if study.sweep:
        tables["comparison"].pop("reference", None)
    return tables | {"systems": [_build_system_settings(system) for system in systems]}


def _build_system_settings(system: _System) -> dict[str, Any]:
    metrics = system.torsos.describe_system().metrics
    design = {key: metrics[key] for key in ("fwhm_mm", "sensitivity_cpm_per_uci")}
    return {"name": system.name, "projections": {"path": system.file, **design}}
