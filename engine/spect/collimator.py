"""Resolution, efficiency and septal penetration of a parallel-hole lead collimator at 140 keV."""

from math import exp, hypot, log, sqrt
from typing import NamedTuple

LEAD_PER_MM = 2.72
INTRINSIC_FWHM_MM = 3.8
REFERENCE_DISTANCE_MM = 100.0
MAX_PENETRATION = 0.05
"""Upper limit of validity of the geometric response model, which has no penetration tails."""
COUNTS_PER_DECAY = 0.885 * 0.90
"""The photon yield of Tc-99m times the camera's detection efficiency."""

_HEXAGONAL_SHAPE_FACTOR = 0.26
_DECAYS_PER_MINUTE_PER_UCI = 2.22e6


class ParallelHoles(NamedTuple):
    """A collimator with hexagonal holes of diameter d and length l, and septa of thickness t."""

    hole_diameter_mm: float
    septal_thickness_mm: float
    hole_length_mm: float

    def compute_fwhm_mm(
        self, distance_mm: float = REFERENCE_DISTANCE_MM, intrinsic_fwhm_mm: float = INTRINSIC_FWHM_MM
    ) -> float:
        """Return the system FWHM sqrt((d (l_e + z) / l_e)^2 + intrinsic^2) at z = `distance_mm` from the
        face.
        """
        return hypot(
            self.hole_diameter_mm * _compute_magnification(self.hole_length_mm, distance_mm),
            intrinsic_fwhm_mm,
        )

    @property
    def efficiency(self) -> float:
        """The geometric efficiency, independent of distance: (0.26 d / l_e)^2 (d / (d + t))^2."""
        d, t, length = self
        return (_HEXAGONAL_SHAPE_FACTOR * d / _compute_effective_length_mm(length) * d / (d + t)) ** 2

    @property
    def sensitivity_cpm_per_uci(self) -> float:
        return self.efficiency * COUNTS_PER_DECAY * _DECAYS_PER_MINUTE_PER_UCI

    @property
    def penetration(self) -> float:
        """Transmission along the shortest path through a septum: exp(-mu t l / (2 d + t))."""
        d, t, length = self
        return exp(-LEAD_PER_MM * t * length / (2 * d + t))


PRESETS = {
    "siemens-lehs": ParallelHoles(2.54, 0.36, 24.05),
    "siemens-leap": ParallelHoles(1.45, 0.20, 24.05),
    "siemens-lehr": ParallelHoles(1.11, 0.16, 24.05),
    "siemens-leuhr": ParallelHoles(1.16, 0.13, 35.8),
    "ge-lehr": ParallelHoles(1.50, 0.20, 35.0),
    "ge-legp": ParallelHoles(1.90, 0.20, 35.0),
    "philips-lehr": ParallelHoles(1.22, 0.152, 27.0),
    "philips-legp": ParallelHoles(1.40, 0.18, 24.7),
}


def compute_hole_diameter_mm(
    fwhm_mm: float, hole_length_mm: float, intrinsic_fwhm_mm: float = INTRINSIC_FWHM_MM
) -> float:
    """Return the hole diameter in mm that gives `fwhm_mm` at 10 cm with holes of `hole_length_mm`."""
    return sqrt(fwhm_mm**2 - intrinsic_fwhm_mm**2) / _compute_magnification(
        hole_length_mm, REFERENCE_DISTANCE_MM
    )


def compute_min_septal_thickness_mm(hole_diameter_mm: float, hole_length_mm: float) -> float:
    """Return the septal thickness in mm at which these holes have penetration `MAX_PENETRATION`."""
    path_mm = -log(MAX_PENETRATION) / LEAD_PER_MM
    return 2 * hole_diameter_mm * path_mm / (hole_length_mm - path_mm)


def _compute_effective_length_mm(hole_length_mm: float) -> float:
    """Return l_e = l - 2 / mu, which accounts for penetration of the septal edges at both ends of a hole."""
    return hole_length_mm - 2 / LEAD_PER_MM


def _compute_magnification(hole_length_mm: float, distance_mm: float) -> float:
    return 1 + distance_mm / _compute_effective_length_mm(hole_length_mm)
