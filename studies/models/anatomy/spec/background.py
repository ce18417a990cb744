"""The `[background]` table of an anatomical study: the patients, and the observer's database."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from idealobs.studies.errors import FieldError
from idealobs.studies.models.anatomy.spec.activity import (
    DIGESTIVE_UPTAKES,
    TYPICAL_UPTAKES,
    Uptakes,
    check_organs,
)
from idealobs.studies.models.anatomy.spec.heart import MOTION_FWHM_RANGE_MM, HeartPosition, UptakeVariation
from idealobs.studies.models.anatomy.spec.population import Population
from idealobs.studies.spec.imports import Phantoms
from idealobs.studies.spec.section import Section, define_bounded_setting, define_setting

ProtocolName = Literal["population", "pooled", "held_out", "matched"]
DEFAULT_ANATOMY_COUNT = 2000
FIXED_SUBSET_COUNT = 3
CLINICAL_KEYS = ("heart_position", "uptake_variation", "heartbeat_fwhm_mm", "digestive_organs")


class AnatomyBackground(Section):
    """The pool of anatomies, and which of them the observer knows."""

    kind: Literal["anatomy"] = define_setting("anatomy", "The kind of background.")
    anatomies: int | None = define_setting(
        None,
        f"Number of torsos to generate; by default {DEFAULT_ANATOMY_COUNT:,}. Imports bring their own.",
        ge=1,
    )
    database_sizes: tuple[Annotated[int, Field(ge=1)], ...] | None = define_setting(
        None,
        "Sizes of the observer's database. By default 10, 30, 100 and so on up to the pool if both bounds "
        "are asked for, and otherwise the whole pool.",
        min_length=1,
        max_length=50,
    )
    protocols: tuple[ProtocolName, ...] | None = define_setting(
        None,
        "Whether the observer integrates over all possible torsos (population), or sums over a database that "
        "may hold the patient (pooled), never does (held_out: a lower bound) or always does (matched: an "
        "upper bound). By default all four for torsos, the last three for imports, and pooled for the chain.",
        min_length=1,
    )
    fixed_subsets: int | None = define_setting(
        None,
        f"Databases of each size that all cases share; by default {FIXED_SUBSET_COUNT}, "
        "or none for the chain.",
        ge=0,
        le=20,
    )
    activity: Uptakes = define_setting(TYPICAL_UPTAKES, "Each organ's uptake of tracer.")
    population: Population = define_setting(Population(), "The patients from whom torsos are drawn.")
    heart_position: HeartPosition | None = define_setting(
        None, "Vary the heart's position in the chest (our assumption).", fingerprint_default=False
    )
    uptake_variation: UptakeVariation | None = define_setting(
        None, "Vary the uptake within the healthy left ventricle (our assumption).", fingerprint_default=False
    )
    heartbeat_fwhm_mm: float = define_bounded_setting(
        0.0,
        "FWHM of a Gaussian blur of the myocardium, which represents the heartbeat (our assumption).",
        MOTION_FWHM_RANGE_MM,
        unit="mm",
        fingerprint_default=False,
    )
    digestive_organs: bool = define_setting(
        False,
        "Add the organs gallbladder and gut. Their shapes and default activities are our assumption.",
        fingerprint_default=False,
    )
    phantoms: Phantoms | None = define_setting(None, "Your own label volumes, in place of our torsos.")

    @field_validator("database_sizes", "protocols")
    @classmethod
    def _check_distinct(cls, values: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
        if values is not None and len(set(values)) < len(values):
            raise FieldError("list each only once.")
        return values

    @property
    def clinical_keys(self) -> list[str]:
        """The keys that switch on an optional effect in the generated torsos."""
        return [key for key in self.changed_keys if key in CLINICAL_KEYS]

    @property
    def uptakes(self) -> Uptakes:
        """`activity`, with the default for each digestive organ that it omits."""
        return check_organs(DIGESTIVE_UPTAKES | self.activity) if self.digestive_organs else self.activity
