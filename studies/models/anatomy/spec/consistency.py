"""Checks that the tables of an anatomical study agree with each other."""

from typing import TYPE_CHECKING

from pydantic import ValidationError

from idealobs.studies.errors import FieldError
from idealobs.studies.models.anatomy.spec.acquisition import Acquisition
from idealobs.studies.models.anatomy.spec.activity import (
    DIGESTIVE_UPTAKES,
    TYPICAL_UPTAKES,
)
from idealobs.studies.models.anatomy.spec.collimator import Collimator
from idealobs.studies.models.anatomy.spec.defect import (
    MAX_DEFECT_COUNT,
    MAX_DEFECT_COUNT_WITH_UPTAKE_VARIATION,
    MAX_VARIANT_COUNT,
)
from idealobs.studies.spec.choices import check_chain_signal, check_choices
from idealobs.studies.spec.section import format_suggestion
from idealobs.studies.spec.validation_errors import convert_validation_error

if TYPE_CHECKING:
    from idealobs.studies.models.anatomy.spec.study import AnatomyStudy

_GENERATED_TORSO_KEYS = ("signal.extent", "signal.wall", "background.anatomies", "background.population")


def check_consistency(study: "AnatomyStudy") -> None:
    """Raise `FieldError` for the first key of `study` that contradicts another."""
    _check_population_protocol(study)
    _check_variants(study)
    _check_cameras(study)
    if study.has_imports:
        _check_imports(study)
    else:
        for organ in study.background.activity.keys() - TYPICAL_UPTAKES.keys():
            if organ in DIGESTIVE_UPTAKES:
                if study.background.digestive_organs:
                    continue
                message = "this organ needs background.digestive_organs = true."
                raise FieldError(message, "background", "activity", organ)
            hint = format_suggestion(organ, list(TYPICAL_UPTAKES))
            raise FieldError(f"generated torsos have no such organ; {hint}", "background", "activity", organ)


def _check_variants(study: "AnatomyStudy") -> None:
    tables = [system.projections for system in study.systems if system.projections]
    for index, table in enumerate(tables):
        names, first_names = table.defect_names, tables[0].defect_names
        is_reordered = any(
            name != first_name and name in first_names
            for name, first_name in zip(names, first_names, strict=False)
        )
        if is_reordered or len(names) != len(first_names):
            message = "list the first system's defects here, in the same order."
            raise FieldError(message, "systems", index, "projections", "defect")
    variant_count = study.defect_count * len(study.signal.severities)
    check_choices(study.signal, study.sweep, variant_count, MAX_VARIANT_COUNT)
    check_chain_signal(study.ideal.method, variant_count)
    has_uptake_variation = study.background.uptake_variation is not None
    if study.defect_count > (
        limit := MAX_DEFECT_COUNT_WITH_UPTAKE_VARIATION if has_uptake_variation else MAX_DEFECT_COUNT
    ):
        scope = " with background.uptake_variation" * has_uptake_variation
        raise FieldError(
            f"the choices give {study.defect_count} defect regions; the limit{scope} is {limit}.", "signal"
        )


def _check_cameras(study: "AnatomyStudy") -> None:
    for index, system in enumerate(study.systems):
        try:
            acquisition = study.resolve_acquisition(system)
        except ValidationError as error:
            key, message = convert_validation_error(error, {})[0]
            raise FieldError(message, "systems", index, "acquisition", *key) from None
        if system.collimator is not None:
            _check_collimator(system.collimator, acquisition, "systems", index, "collimator")
    dose = study.dose_acquisition
    _check_collimator(dose.reference_collimator, dose, "acquisition", "reference_collimator")


def _check_population_protocol(study: "AnatomyStudy") -> None:
    if study.has_imports and "population" in study.protocols:
        raise FieldError(
            "population needs generated torsos, whose parameters it integrates over; for imported anatomies "
            'list "held_out" and "matched".',
            "background",
            "protocols",
        )
    for index, system in enumerate(study.systems):
        if system.observer_population is not None and study.protocols != ("population",):
            raise FieldError(
                'only the population observer uses this; set background.protocols = ["population"].',
                "systems",
                index,
                "observer_population",
            )


def _check_imports(study: "AnatomyStudy") -> None:
    for key in study.background.clinical_keys:
        raise FieldError(
            "this key applies to generated torsos, not imported ones; remove it.", "background", key
        )
    projected = [system.projections is not None for system in study.systems]
    if any(projected) and not all(projected):
        raise FieldError(
            "systems in one study share their anatomies, so give projections to all of them or to none.",
            "systems",
            projected.index(False),
        )
    if any(projected) and study.background.phantoms is not None:
        raise FieldError(
            "phantoms need collimators; remove them or the projections.", "background", "phantoms"
        )
    for key in study.sweep:
        changes_camera = any(projected) and key.startswith("acquisition.") and key != "acquisition.counts"
        if changes_camera or key.startswith(_GENERATED_TORSO_KEYS):
            raise FieldError("the imported files already fix this; sweep another key.", "sweep", key)


def _check_collimator(collimator: Collimator, acquisition: Acquisition, *key: str | int) -> None:
    try:
        collimator.check_detector(acquisition.intrinsic_fwhm_mm)
    except FieldError as error:
        raise FieldError(str(error), *key, *error.key) from None
