"""The `[background.activity]` table: how much tracer each organ takes up."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from idealobs.studies.errors import FieldError
from idealobs.studies.spec.distribution import Distribution
from idealobs.studies.spec.section import define_setting

HEART = "heart"

_RESERVED = ("defect", "weight", "lv_radius", "body_size")
_RANGE = 1e-12, 1e12


class Uptake(Distribution):
    """One organ's activity, or the ratio of its activity to the heart's. Organs vary independently."""

    ratio: bool = define_setting(False, "Whether these are ratios to the heart's activity.")

    @model_validator(mode="after")
    def _check_scale(self) -> Self:
        if self.min < 0:
            raise FieldError(f"an activity cannot be negative; use 0 or more, not {self.min:g}.", "min")
        for key, value in (("max", self.max), ("sd", self.sd)):
            if value and not _RANGE[0] <= value <= _RANGE[1]:
                raise FieldError(f"must lie between {_RANGE[0]:g} and {_RANGE[1]:g}; use another unit.", key)
        return self


def check_organs(uptakes: dict[str, Uptake]) -> dict[str, Uptake]:
    if HEART not in uptakes:
        raise FieldError(f"the defect lies in the organ named {HEART!r}; give its activity too.")
    if uptakes[HEART].ratio:
        raise FieldError(
            "ratios are to the heart, so its own activity is absolute; remove this.", HEART, "ratio"
        )
    if uptakes[HEART].max == 0:
        raise FieldError("a heart with no activity shows no defect; use more than 0.", HEART)
    for name in _RESERVED:
        if name in uptakes:
            raise FieldError("this names another array of a database, and no organ; remove it.", name)
    # Sorted, because the order of the organs determines which random number each one uses.
    return {name: uptakes[name] for name in sorted(uptakes, key=lambda name: (name != HEART, name))}


Uptakes = Annotated[dict[str, Uptake], Field(max_length=24), AfterValidator(check_organs)]

TYPICAL_UPTAKES = {
    HEART: Uptake(mean=1, sd=0.57, min=0.35, max=3),
    "body": Uptake(mean=0.11, sd=0.05, min=0.02, max=0.29, ratio=True),
    "liver": Uptake(mean=0.44, sd=0.19, min=0.16, max=1.3, ratio=True),
    "lung": Uptake(mean=0.14, sd=0.04, min=0.05, max=0.25, ratio=True),
}
"""The default for each organ of the generated torsos."""

DIGESTIVE_UPTAKES = {
    "gallbladder": Uptake(mean=2, sd=1, min=0.3, max=5, ratio=True),
    "gut": Uptake(mean=0.7, sd=0.35, min=0.1, max=1.8, ratio=True),
}
"""The defaults for the organs that `background.digestive_organs` adds. They are our assumption."""
