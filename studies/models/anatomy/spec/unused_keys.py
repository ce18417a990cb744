"""Checks that every key of an anatomical study has an effect."""

from typing import TYPE_CHECKING, cast

from idealobs.studies.errors import FieldError
from idealobs.studies.models.anatomy.spec.acquisition import DOSE_FIELDS, Acquisition
from idealobs.studies.models.anatomy.spec.population import Population
from idealobs.studies.models.anatomy.spec.system import AnatomySystem

if TYPE_CHECKING:
    from idealobs.studies.models.anatomy.spec.study import AnatomyStudy


def check_unused_keys(study: "AnatomyStudy") -> None:
    """Raise `FieldError` for the first changed key that the other settings leave without effect."""
    if not study.database_protocols:
        _check_keys_unused_by_population(study)
    if study.ideal.method == "sum":
        for key in study.ideal.changed_keys:
            if key != "model_scatter":
                raise FieldError(
                    'this belongs to the chain; remove it, or set method = "metropolis".', "ideal", key
                )
    if not study.ideal.model_scatter and not any(scan.scatter for scan in _list_acquisitions(study)):
        raise FieldError(
            "the images have no scatter; remove this key, or set acquisition.scatter = true.",
            "ideal",
            "model_scatter",
        )
    for index, system in enumerate(study.systems):
        _check_system_acquisition(study, index, system)
    if study.ideal.as_published and "jump_share" in study.ideal.changed_keys:
        raise FieldError("the published chain makes no jumps; remove this key.", "ideal", "jump_share")
    if study.reference_acquisition is not None:
        _check_reference_acquisition(study, study.reference_acquisition)
    if study.has_imports:
        _check_keys_unused_by_imports(study)


def list_ineffective_keys(study: "AnatomyStudy") -> list[str]:
    """Return the dotted keys of the chain and of the database, if `study` has none."""
    keys = []
    if study.ideal.method == "sum":
        keys += [
            f"ideal.{key}" for key in type(study.ideal).model_fields if key not in ("method", "model_scatter")
        ]
    if not study.database_protocols:
        keys += ["background.database_sizes", "background.fixed_subsets"]
        keys += ["background.anatomies"] * (not study.has_linear_observer)
    return keys


def _check_keys_unused_by_population(study: "AnatomyStudy") -> None:
    if study.ideal.method != "sum":
        raise FieldError(
            'only the database protocols use the chain; remove this key, or list "pooled".', "ideal", "method"
        )
    for key in list_ineffective_keys(study):
        if key in study.sweep:
            raise FieldError("the population observer has no database; sweep another key.", "sweep", key)


def _list_acquisitions(study: "AnatomyStudy", system_name: str | None = None) -> list[Acquisition]:
    """Return the acquisition of each point, or of each point of the system `system_name`."""
    points = [point for point in study.points if system_name in (None, point.system)]
    return [cast("AnatomyStudy", point.study).acquisition for point in points]


def _check_system_acquisition(study: "AnatomyStudy", index: int, system: AnatomySystem) -> None:
    prefix = "systems.acquisition."
    swept_keys = [key.removeprefix(prefix) for key in study.sweep if key.startswith(prefix)]
    for key in (*swept_keys, *(system.acquisition.changed_keys if system.acquisition else ())):
        reasons = [scan.unused_keys.get(key) for scan in _list_acquisitions(study, system.name)]
        if f"acquisition.{key}" in study.sweep:
            reasons = [f"this overrides the sweep of acquisition.{key}"]
        if all(reasons):
            raise FieldError(f"{reasons[0]}; remove this key.", "systems", index, "acquisition", key)


def _check_reference_acquisition(study: "AnatomyStudy", reference: Acquisition) -> None:
    if study.systems[0].projections is not None or study.acquisition.reference_counts is None:
        raise FieldError(
            "only collimators with a dose in counts use this; remove it.", "reference_acquisition"
        )
    for key in reference.changed_keys:
        if key in DOSE_FIELDS:
            raise FieldError("acquisition sets the dose; move this key there.", "reference_acquisition", key)


def _check_keys_unused_by_imports(study: "AnatomyStudy") -> None:
    if study.background.population != Population():
        raise FieldError(
            "this key applies to generated torsos, not imported ones; remove it.", "background", "population"
        )
    for key in study.signal.changed_keys:
        if key != "severity":
            raise FieldError(
                "the imported files hold the defect; remove this key. Projections with several defects "
                "select them with their key defect.",
                "signal",
                key,
            )
    for key in study.acquisition.changed_keys if study.systems[0].projections else ():
        if key != "counts":
            raise FieldError(
                "imported projections take only counts from here; remove this key.", "acquisition", key
            )
