"""Reading and validating all of a study's files before any of them is stored."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from idealobs.studies.errors import FieldError, InputError, StudyError, ValidationIssue
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.database import compute_mean_totals, list_database, read_database
from idealobs.studies.importers.lazy_array import format_shape
from idealobs.studies.importers.manifest import DESCRIPTORS
from idealobs.studies.importers.phantom import read_phantoms
from idealobs.studies.limits import Limit
from idealobs.studies.models.anatomy.spec.defect import DEFECT, list_defect_keys
from idealobs.studies.models.anatomy.spec.study import AnatomyStudy
from idealobs.studies.spec.imports import Outline, Phantoms, Projections
from idealobs.studies.spec.study import Study
from idealobs.studies.store.array_store import Arrays, ArrayStore


class StagingArea:
    """Holds new arrays on disk until they are published, so that one database at a time is in memory."""

    def __init__(self, store: ArrayStore, pending: ArrayStore) -> None:
        self._store = store
        self._pending = pending
        self._bytes_by_key: dict[str, int] = {}

    def add_arrays(self, arrays: Arrays) -> str:
        key = self._pending.put_imported_arrays(arrays)
        self._bytes_by_key[key] = sum(array.nbytes for array in arrays.values())
        Limit.DATABASE_BYTES.check_amount(sum(self._bytes_by_key.values()))
        return key

    def __getitem__(self, key: str) -> Arrays:
        for store in (self._pending, self._store):
            if key in store:
                return store[key]
        raise InputError(
            "this content was imported on another computer, or has been deleted; "
            "give the path of its file, or use an exported study, which includes its data."
        )

    def publish_arrays(self) -> None:
        for key in self._bytes_by_key:
            if key not in self._store:
                self._store.publish_entry(self._pending.root / key, key)


def get_projection_tables(study: AnatomyStudy) -> list[Projections]:
    """Return each system's table. Either all systems have one or none has."""
    return [system.projections for system in study.systems if system.projections is not None]


def replace_imports(
    study: AnatomyStudy, projections: Sequence[Projections], phantoms: Phantoms | None
) -> AnatomyStudy:
    """Return an unvalidated copy of `study` with these import tables."""
    if phantoms is not None:
        return study.model_copy(
            update={"background": study.background.model_copy(update={"phantoms": phantoms})}
        )
    pairs = zip(study.systems, projections, strict=True)
    return study.model_copy(
        update={"systems": [system.model_copy(update={"projections": table}) for system, table in pairs]}
    )


@contextmanager
def stage_imports(
    study: AnatomyStudy, arrays: ArrayStore, access: FileAccess
) -> Iterator[tuple[AnatomyStudy, StagingArea]]:
    """Yield the resolved study, and the staging area that holds its content until the block exits."""
    _check_sweep(study)
    organs = list(study.background.activity)
    with arrays.open_staging_directory() as staging_directory:
        staging_area = StagingArea(arrays, ArrayStore(staging_directory))
        if (phantoms := study.background.phantoms) is not None:
            with _attach_key_path("background", "phantoms"):
                changed = replace_imports(study, (), _stage_phantoms(phantoms, organs, staging_area, access))
        else:
            changed = replace_imports(study, _stage_systems(study, organs, staging_area, access), None)
        resolved = Study.from_dict(changed.to_dict())
        assert isinstance(resolved, AnatomyStudy)
        yield resolved, staging_area


@contextmanager
def _attach_key_path(*key: str | int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        subkeys = error.key if isinstance(error, FieldError) else ()
        raise StudyError([ValidationIssue((*key, *subkeys), str(error))]) from None


def _check_sweep(study: AnatomyStudy) -> None:
    for key in study.sweep:
        if key.startswith(("systems.projections", "background.phantoms")):
            hint = (
                "files are read once; make a study for each value, or sweep acquisition.counts for the dose."
            )
            raise StudyError([ValidationIssue(("sweep", key), hint)])


def _stage_phantoms(
    phantoms: Phantoms, organs: Collection[str], staging_area: StagingArea, access: FileAccess
) -> Phantoms:
    if phantoms.path is None:
        for content in phantoms.content or ():
            _check_organs(np.ravel(staging_area[content].get("organs", [])).tolist(), organs, "content")
        return phantoms
    _check_organs(phantoms.organs or (), organs, "organs")
    keys = tuple(
        staging_area.add_arrays(phantom.to_arrays())
        for phantom in read_phantoms(phantoms.path, access, phantoms)
    )
    return phantoms.with_import_result(content=keys, origin=phantoms.path.name)


def _check_organs(actual: Collection[object], organs: Collection[str], key: str) -> None:
    if set(actual) != set(organs):
        raise FieldError(
            f"the organs are {', '.join(map(str, actual))}, but [background.activity] has "
            f"{', '.join(organs)}; list the same organs in both.",
            key,
        )


def _stage_systems(
    study: AnatomyStudy, organs: Collection[str], staging_area: StagingArea, access: FileAccess
) -> list[Projections]:
    _check_units(study)
    tables: list[Projections] = []
    for index, table in enumerate(get_projection_tables(study)):
        with _attach_key_path("systems", index, "projections"):
            tables.append(_stage_projections(table, organs, staging_area, access))
            _check_against_first(tables[-1], tables[0], staging_area)
    reference = next((table for table in tables if table.reference), tables[0])
    totals = compute_mean_totals(staging_area[str(reference.content)])
    counts = {organ: totals[organ] * reference.counts_per_unit for organ in sorted(organs)}
    names = get_projection_tables(study)[0].defect_names
    return [_add_outline(table, staging_area, counts, names) for table in tables]


def _check_units(study: AnatomyStudy) -> None:
    tables = get_projection_tables(study)
    has_counts = study.acquisition.counts is not None or "acquisition.counts" in study.sweep
    for index, table in enumerate(tables):
        with _attach_key_path("systems", index, "projections"):
            if (table.units == "arbitrary") != (tables[0].units == "arbitrary"):
                raise FieldError(
                    "arbitrary units cannot be compared with counts; use one kind for all.", "units"
                )
            if table.units == "arbitrary" and not has_counts:
                raise FieldError("arbitrary units set no count level; give acquisition.counts.", "units")
            if table.reference and not has_counts:
                raise FieldError(
                    "this names the system that gets acquisition.counts; give those, or remove it.",
                    "reference",
                )
            if table.reference and any(earlier.reference for earlier in tables[:index]):
                raise FieldError("an earlier system is the reference already; choose one.", "reference")


def _stage_projections(
    table: Projections, organs: Collection[str], staging_area: StagingArea, access: FileAccess
) -> Projections:
    if table.path is None:
        for key in ("content", "patients_content"):
            if (content := getattr(table, key)) is not None:
                database = staging_area[content]
                names = [name for name in database if database[name].ndim > 1]
                _check_organs([name for name in names if not name.startswith(DEFECT)], organs, key)
                if not set(list_defect_keys(table.defect_count)) <= set(names):
                    raise FieldError(
                        "the content has fewer defects; give path to import the file again.", key
                    )
        return table

    def stage_database(path: Path) -> str:
        return staging_area.add_arrays(read_database(list_database(path, access), organs, table.defect_names))

    origin = table.path.name + (f", defect {' or '.join(table.defect_names)}" if table.defect else "")
    origin += f", with patients from {table.patients.name}" if table.patients else ""
    return table.with_import_result(
        content=stage_database(table.path),
        patients_content=table.patients and stage_database(table.patients),
        origin=origin[:1000],
    )


def _check_against_first(table: Projections, first: Projections, staging_area: StagingArea) -> None:
    database = staging_area[str(table.content)]
    if difference := _describe_difference(database, staging_area[str(first.content)]):
        raise FieldError(
            f"{table.origin} and {first.origin} {difference}; "
            "all systems must hold the same anatomies, in the same order."
        )
    if table.patients_content is None:
        return
    patients = staging_area[table.patients_content]
    difference = _describe_difference(patients, database)
    if (shape := patients[DEFECT].shape) != database[DEFECT].shape:
        difference = f"are {format_shape(shape)} and {format_shape(database[DEFECT].shape)}"
    if difference:
        raise FieldError(
            f"{table.origin}: the patients and the database {difference}; "
            "they must be the same anatomies, in the same order and with the same bins.",
            "patients",
        )


def _describe_difference(one: Arrays, other: Arrays) -> str:
    """Describe how the anatomies of two databases differ, or return an empty string."""
    if len(one[DEFECT]) != len(other[DEFECT]):
        return f"have {len(one[DEFECT]):,} and {len(other[DEFECT]):,} anatomies"
    if ("weight" in one) != ("weight" in other):
        return "do not both have a weight"
    for name in DESCRIPTORS:
        # The tolerance accepts values rounded to five significant digits.
        if name in one and name in other and (differs := ~np.isclose(one[name], other[name], 1e-4, 0)).any():
            index = differs.argmax()
            return f"give anatomy {index} a {name} of {one[name][index]:g} and {other[name][index]:g}"
    return ""


def _add_outline(
    table: Projections,
    staging_area: StagingArea,
    reference_counts: dict[str, float],
    defect_names: tuple[str, ...],
) -> Projections:
    anatomy_count, *image_shape = staging_area[str(table.content)][DEFECT].shape
    outline = Outline(
        anatomies=anatomy_count,
        image_shape=tuple(image_shape),
        reference_counts=reference_counts,
        defects=defect_names if len(defect_names) > 1 else None,
    )
    return table.with_import_result(outline=outline)
