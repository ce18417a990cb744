"""The detector's intrinsic resolution and energy window, and the ranges in which the model is valid."""

from dataclasses import dataclass
from math import log, sqrt

import numpy as np
from numpy.typing import ArrayLike

from idealobs.engine.array_types import Float64Array
from idealobs.engine.spect.collimator import INTRINSIC_FWHM_MM

PHOTOPEAK_KEV = 140.5
FWHM_PER_SIGMA = sqrt(8 * log(2))

WINDOW_RANGE_PERCENT = (10.0, 40.0)
"""A narrower window can accept only angles that the scatter grid does not resolve."""
ENERGY_RESOLUTION_RANGE_PERCENT = (3.0, 15.0)
INTRINSIC_FWHM_RANGE_MM = (1.0, 10.0)


def check_range(name: str, value: float, valid_range: tuple[float, float]) -> None:
    """Raise ValueError unless the parameter `name` has a `value` in the closed interval `valid_range`."""
    low, high = valid_range
    if not low <= value <= high:
        raise ValueError(f"{name} must be between {low:g} and {high:g}, not {value:g}.")


@dataclass(frozen=True)
class EnergyWindow:
    """A window centred on the photopeak. Both fields are percentages of `PHOTOPEAK_KEV`."""

    width_percent: float = 20.0
    resolution_percent: float = 9.5
    """The FWHM of the Gaussian energy response at the photopeak. In keV it scales as sqrt(energy)."""

    def __post_init__(self) -> None:
        check_range("width_percent", self.width_percent, WINDOW_RANGE_PERCENT)
        check_range("resolution_percent", self.resolution_percent, ENERGY_RESOLUTION_RANGE_PERCENT)

    def compute_acceptance(self, energy_kev: ArrayLike) -> Float64Array:
        """Return the probability that a photon of `energy_kev` is recorded inside the window."""
        from scipy.special import ndtr  # Slow to import, and reading a study file does not need it.

        energy = np.asarray(energy_kev) / PHOTOPEAK_KEV
        sigma = self.resolution_percent / 100 / FWHM_PER_SIGMA * np.sqrt(energy)
        half_width = self.width_percent / 200
        acceptance: Float64Array = ndtr((1 + half_width - energy) / sigma) - ndtr(
            (1 - half_width - energy) / sigma
        )
        return acceptance


@dataclass(frozen=True)
class Detector:
    """The properties of the crystal and its electronics."""

    intrinsic_fwhm_mm: float = INTRINSIC_FWHM_MM
    window: EnergyWindow | None = None
    """If None, every primary photon is counted and no scattered one is."""

    def __post_init__(self) -> None:
        check_range("intrinsic_fwhm_mm", self.intrinsic_fwhm_mm, INTRINSIC_FWHM_RANGE_MM)

    @property
    def primary_acceptance(self) -> float:
        """The fraction of primary photons that is counted."""
        return 1.0 if self.window is None else float(self.window.compute_acceptance(PHOTOPEAK_KEV))
