"""Defaults of an anatomical study that depend on its other settings."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

from pydantic import ValidationError

from idealobs.studies.models.anatomy.spec.activity import DIGESTIVE_UPTAKES, TYPICAL_UPTAKES
from idealobs.studies.models.anatomy.spec.heart import HeartPosition
from idealobs.studies.models.anatomy.spec.population import Population


def add_default_uptakes(tables: Any) -> Any:
    """Return `tables` with the default uptake for each omitted organ of generated torsos."""
    match tables:
        case {"background": {"activity": Mapping() as given} as background, "systems": [{**system}, *_]}:
            if system.get("projections") is None and background.get("phantoms") is None:
                return {**tables, "background": {**background, "activity": {**TYPICAL_UPTAKES, **given}}}
    return tables


def inherit_observer_populations(tables: Any) -> Any:
    """Return `tables` with the patients' setting for each key that an `observer_population` omits."""
    match tables:
        case {"background": {"population": Mapping() as patients}, "systems": [*systems]} if any(
            isinstance(system, Mapping) and "observer_population" in system for system in systems
        ):
            with suppress(ValidationError):  # It is reported once, at `background.population`.
                Population.model_validate(patients)
                return {**tables, "systems": [_inherit_population(system, patients) for system in systems]}
    return tables


def _inherit_population(system: Any, patients: Mapping[str, Any]) -> Any:
    match system:
        case {"observer_population": Mapping() as assumed}:
            population = {**patients, **assumed}
            for sex in ("men", "women"):
                if isinstance(patients.get(sex), Mapping) and isinstance(assumed.get(sex), Mapping):
                    population[sex] = {**patients[sex], **assumed[sex]}
            return {**system, "observer_population": population}
    return system


def add_swept_tables(tables: dict[str, Any], swept_keys: Iterable[str]) -> dict[str, Any]:
    """Fill in each optional table of `tables` that is absent, but holds one of `swept_keys`."""
    background = tables["background"]
    for key in swept_keys:
        match key.split("."):
            case ["background", "activity", organ, _] if organ in DIGESTIVE_UPTAKES:
                background["activity"].setdefault(organ, DIGESTIVE_UPTAKES[organ].model_dump())
            case ["background", "heart_position", *_]:
                background.setdefault("heart_position", HeartPosition().model_dump())
            case ["systems", "observer_population", *_]:
                for system in tables["systems"]:
                    system.setdefault("observer_population", deepcopy(background["population"]))
    return tables
