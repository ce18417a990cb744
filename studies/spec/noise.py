"""The `[noise]` table."""

import math
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from idealobs.engine.array_types import Float64Array
from idealobs.studies.errors import FieldError
from idealobs.studies.limits import Limit
from idealobs.studies.spec.section import Section, define_setting

Table = tuple[tuple[float, ...], ...]


class PoissonNoise(Section):
    """Photon counting."""

    kind: Literal["poisson"] = define_setting("poisson", "The kind of noise.")
    stray_counts: float | None = define_setting(
        None,
        "Added to the mean of every bin, in simulation and observer alike. By default a thousandth of the "
        "mean bin for anatomy, and none for lumpy backgrounds.",
        unit="counts a bin",
        ge=0,
        le=1e9,
    )


class GaussianNoise(Section):
    """Additive noise, white unless it is given correlations. These wrap around the field."""

    kind: Literal["gaussian"] = define_setting("gaussian", "The kind of noise.")
    sd: float = define_setting(..., "Standard deviation in each pixel.", unit="image units", ge=1e-9, le=1e12)
    correlation_width: float | None = define_setting(
        None, "Sigma of a Gaussian-shaped correlation between pixels.", unit="pixels", ge=0.1, le=1000
    )
    white_fraction: float = define_setting(
        0.1, "With correlation_width, the fraction of the variance that stays uncorrelated.", ge=1e-4, le=1
    )
    correlation: Table | tuple[Table, ...] | None = define_setting(
        None, "Any stationary correlation: a table by lag, with sides of odd length and 1 in the middle."
    )

    @model_validator(mode="after")
    def _check_correlation(self) -> Self:
        if self.correlation is None:
            return self
        if self.correlation_width is not None:
            raise FieldError("give either correlation or correlation_width.", "correlation")
        try:
            table = np.array(self.correlation)
        except ValueError:
            raise FieldError("its rows differ in length; make them equal.", "correlation") from None
        if any(side % 2 == 0 for side in table.shape) or table.flat[table.size // 2] != 1:
            raise FieldError("needs sides of odd length, and 1 in the middle for lag 0.", "correlation")
        if not np.allclose(table, np.flip(table)):
            raise FieldError("opposite lags must have equal correlations.", "correlation")
        return self

    @property
    def unused_keys(self) -> dict[str, str]:
        if self.correlation_width is None:
            return {"white_fraction": "only noise with a correlation_width uses this"}
        return {}

    def check_field(self, shape: tuple[int, ...]) -> None:
        """Raise `FieldError` if `shape` is too large, or `correlation` is not positive definite."""
        if self.correlation is not None or self.correlation_width is not None:
            # The sampler's memory grows with the square of this.
            Limit.CORRELATED_LINES.check_amount(math.prod(shape[:-1]), "background", "field_of_view")
        if self.correlation is None:
            return
        key, sides = ("noise", "correlation"), np.shape(self.correlation)
        if len(sides) != len(shape) or np.any(np.greater(sides, shape)):
            raise FieldError(f"has sides {list(sides)}; it must fit the field's, {list(shape)}.", *key)
        if (
            min_power := np.fft.rfftn(_wrap_correlation(np.array(self.correlation), shape)).real.min()
        ) < 1e-6:
            raise FieldError(
                f"its power spectrum falls to {min_power:.2g}; weaken it until that is positive.", *key
            )

    def compute_spectrum(self, shape: tuple[int, ...]) -> Float64Array | None:
        """Return the unit-variance power spectrum for `shape`, in `rfftn` layout; None if white."""
        if self.correlation is not None:
            return np.fft.rfftn(_wrap_correlation(np.array(self.correlation), shape)).real
        if self.correlation_width is None:
            return None
        max_lag = int(8 * self.correlation_width)
        gaussian = np.exp(-0.5 * (np.arange(-max_lag, max_lag + 1) / self.correlation_width) ** 2)
        axes = [np.fft.fft(_wrap_correlation(gaussian, (side,))).real for side in shape]
        axes[-1] = axes[-1][: shape[-1] // 2 + 1]
        correlated: Float64Array = np.asarray(math.prod(np.ix_(*axes)))
        return self.white_fraction + (1 - self.white_fraction) * correlated


def _wrap_correlation(correlation: Float64Array, shape: tuple[int, ...]) -> Float64Array:
    """Wrap `correlation`, centred on lag 0, onto a periodic array of `shape` with lag 0 at index 0."""
    wrapped = np.zeros(shape)
    lags = [(np.arange(size) - size // 2) % side for size, side in zip(correlation.shape, shape, strict=True)]
    np.add.at(wrapped, np.ix_(*lags), correlation)
    return wrapped / float(wrapped.flat[0])
