"""The `[background.heart_position]` and `[background.uptake_variation]` tables."""

from typing import Self

from pydantic import model_validator

from idealobs.engine.phantom import uptake_variation
from idealobs.engine.phantom.population import HEART_OFFSET_RANGES_CM, PopulationDistribution
from idealobs.studies.models.anatomy.spec.population import Population, check_size_ranges
from idealobs.studies.spec.distribution import Distribution, create_truncated_normal
from idealobs.studies.spec.section import Section, define_bounded_setting, define_setting

MOTION_FWHM_RANGE_MM = (0.0, 20.0)
"""As in `engine.phantom.patient`, which imports numba and is too slow to import for reading a study file."""


class HeartPosition(Section):
    """The heart's offset from its position against the rib cage. The defaults are our assumption."""

    heart_left_cm: Distribution = define_setting(
        create_truncated_normal(0, 0.7, -1.5, 1.5), "Offset to the left, up to the chest wall.", unit="cm"
    )
    heart_posterior_cm: Distribution = define_setting(
        create_truncated_normal(0.5, 0.5, 0, 1.5), "Offset toward the back.", unit="cm"
    )
    heart_superior_cm: Distribution = define_setting(
        create_truncated_normal(0, 0.7, -1.5, 1.5), "Offset toward the head.", unit="cm"
    )

    @model_validator(mode="after")
    def _check_offsets(self) -> Self:
        check_size_ranges(self, HEART_OFFSET_RANGES_CM)
        return self


class UptakeVariation(Section):
    """A Gaussian random field that multiplies the left ventricle's uptake. The defaults are our
    assumption.
    """

    sd: float = define_bounded_setting(
        0.1, "SD at every point, as a fraction of the heart's uptake.", uptake_variation.UPTAKE_SD_RANGE
    )
    correlation_length_mm: float = define_bounded_setting(
        17.0,
        "The length l of the correlation exp(-d² / 2l²) between points that are d apart.",
        uptake_variation.CORRELATION_LENGTH_RANGE_MM,
        unit="mm",
    )

    def build_field(self) -> uptake_variation.UptakeVariation | None:
        """Return the engine's random field, or None if `sd` is 0."""
        return uptake_variation.UptakeVariation(self.sd, self.correlation_length_mm) if self.sd else None


def build_distribution(population: Population, position: HeartPosition | None) -> PopulationDistribution:
    """Return the distribution of sex, sizes and, unless `position` is None, heart offsets."""
    offsets = {name: offset.truncated_normal for name, offset in position or ()}
    female_fraction, men, women = population.distribution
    return PopulationDistribution(female_fraction, {**men, **offsets}, {**women, **offsets})
