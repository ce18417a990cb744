"""A `[[systems]]` table of an anatomical study."""

from typing import Self

from pydantic import model_validator

from idealobs.studies.errors import FieldError
from idealobs.studies.models.anatomy.spec.acquisition import SystemAcquisition
from idealobs.studies.models.anatomy.spec.collimator import Collimator
from idealobs.studies.models.anatomy.spec.population import Population
from idealobs.studies.spec.imports import Projections
from idealobs.studies.spec.section import define_setting
from idealobs.studies.spec.study import System


class AnatomySystem(System):
    """A collimator, or projections that were made elsewhere."""

    collimator: Collimator | None = define_setting(None, "A preset's name, or a design.")
    projections: Projections | None = define_setting(
        None, "Your own projection database, in place of a collimator."
    )
    acquisition: SystemAcquisition | None = define_setting(
        None, "This system's own camera, at the study's scan time.", fingerprint_default=False
    )
    observer_population: Population | None = define_setting(
        None,
        "The population that the population observer assumes. A key that it omits is as for the patients.",
        fingerprint_default=False,
        inherits=True,
    )

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if (self.collimator is None) == (self.projections is None):
            raise FieldError('give either a collimator, such as collimator = "siemens-lehr", or projections.')
        if self.projections is not None and self.acquisition is not None:
            raise FieldError("imported projections already fix the camera; remove this.", "acquisition")
        return self
