"""The distribution of a size or an activity across patients."""

from math import inf
from typing import Any, Self

from pydantic import model_validator

from idealobs.engine.truncated_normal import TruncatedNormal
from idealobs.studies.errors import FieldError
from idealobs.studies.spec.section import Section, define_setting


class Distribution(Section):
    """A truncated normal, or uniform if `mean` and `sd` are omitted. A bare number is a fixed value."""

    mean: float | None = define_setting(None, "The normal's mean, before truncation.")
    sd: float | None = define_setting(None, "The normal's standard deviation, before truncation.", gt=0)
    min: float = define_setting(..., "The smallest value.")
    max: float = define_setting(..., "The largest value.")

    @model_validator(mode="before")
    @classmethod
    def _parse_fixed_value(cls, value: Any) -> Any:
        if isinstance(value, bool):
            raise FieldError(f"must be a number or a table, not {str(value).lower()}.")
        return {"min": value, "max": value} if isinstance(value, int | float) else value

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.max < self.min:
            raise FieldError(f"must be at least min ({self.min:g}).", "max")
        if (self.mean is None) != (self.sd is None):
            missing = "sd" if self.sd is None else "mean"
            raise FieldError("give both mean and sd for a normal, or neither for a uniform.", missing)
        if self.mean is not None and not self.min <= self.mean <= self.max:
            raise FieldError(f"must lie between min ({self.min:g}) and max ({self.max:g}).", "mean")
        return self

    @property
    def truncated_normal(self) -> TruncatedNormal:
        """The equivalent engine distribution; a uniform has an infinite SD."""
        if self.mean is None or self.sd is None:
            return TruncatedNormal((self.min + self.max) / 2, inf, self.min, self.max)
        return TruncatedNormal(self.mean, self.sd, self.min, self.max)


def create_truncated_normal(mean: float, sd: float, low: float, high: float) -> Distribution:
    """Return the normal distribution with `mean` and `sd`, truncated to [`low`, `high`]."""
    return Distribution(mean=mean, sd=sd, min=low, max=high)
