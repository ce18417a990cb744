"""Compton scattering in water, reduced to the coefficients of the scatter model for one energy window."""

from functools import cache, lru_cache
from math import pi
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.spect.detector import PHOTOPEAK_KEV, EnergyWindow

_ELECTRON_REST_ENERGY_KEV = 510.999
_ENERGIES_KEV = np.linspace(60.0, PHOTOPEAK_KEV, 24)
_ANGLE_COUNT = 96


class ScatterCoefficients(NamedTuple):
    """Properties of the photons that scatter and are recorded inside the window."""

    single_probability: float
    """The probability that a primary photon's interaction is a Compton scatter into the window."""
    buildup: float
    """The same probability for two successive interactions, divided by `single_probability`."""
    exit_attenuation_ratio: float
    """The mean attenuation coefficient after scattering, relative to that at the photopeak."""
    near_field_per_mm: float
    """c, where a point source in water has scatter c / (2 pi r) per primary count at a small radius r."""


def compute_angular_density(window: EnergyWindow, cosines: Float64Array) -> Float64Array:
    """Return the probability per steradian that a primary's interaction scatters it into `window`.

    `cosines`, of any shape, holds cosines of the scattering angle.
    """
    density, energy_kev = _compute_scattering(np.array(PHOTOPEAK_KEV), cosines)
    return density * window.compute_acceptance(energy_kev)


@lru_cache(maxsize=64)
def compute_scatter_coefficients(window: EnergyWindow) -> ScatterCoefficients:
    """Integrate the Klein-Nishina cross section over the angles of one and of two scatters."""
    angles, solid_angles = _build_angle_quadrature()
    first_density, first_kev = _compute_scattering(np.array(PHOTOPEAK_KEV), np.cos(angles))
    second_density, second_kev = _compute_scattering(first_kev[:, None], np.cos(angles))
    single = solid_angles * first_density * window.compute_acceptance(first_kev)
    double = (
        (solid_angles * first_density)
        @ (second_density * window.compute_acceptance(second_kev))
        @ solid_angles
    )
    total_per_mm, _ = _load_water_coefficients()
    exit_per_mm = np.average(np.interp(first_kev, _ENERGIES_KEV, total_per_mm), weights=single)
    return ScatterCoefficients(
        single_probability=float(single.sum()),
        buildup=float(double / single.sum()),
        exit_attenuation_ratio=float(exit_per_mm / total_per_mm[-1]),
        near_field_per_mm=float(total_per_mm[-1] * (single / np.sin(angles)).sum()),
    )


def _compute_scattering(energy_kev: Float64Array, cosines: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the Compton probability per interaction and steradian, and the scattered energy in keV."""
    angles, solid_angles = _build_angle_quadrature()
    total_per_mm, compton_per_mm = _load_water_coefficients()
    albedo = np.interp(energy_kev, _ENERGIES_KEV, compton_per_mm / total_per_mm)
    normalization = _evaluate_klein_nishina(energy_kev[..., None], np.cos(angles))[0] @ solid_angles
    cross_section, scattered_kev = _evaluate_klein_nishina(energy_kev, cosines)
    return albedo * cross_section / normalization, scattered_kev


def _evaluate_klein_nishina(
    energy_kev: Float64Array, cosines: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return the differential cross section up to a constant factor, and the scattered energy in keV."""
    ratio = 1 / (1 + energy_kev / _ELECTRON_REST_ENERGY_KEV * (1 - cosines))
    return ratio**2 * (ratio + 1 / ratio - 1 + cosines**2), ratio * energy_kev


@cache
def _build_angle_quadrature() -> tuple[Float64Array, Float64Array]:
    """Return Gauss-Legendre nodes in the polar angle, and their solid angles."""
    nodes, weights = np.polynomial.legendre.leggauss(_ANGLE_COUNT)
    angles = pi / 2 * (nodes + 1)
    return angles, pi**2 * weights * np.sin(angles)


@cache
def _load_water_coefficients() -> tuple[Float64Array, Float64Array]:
    """Return the total and the Compton attenuation coefficients of water in 1/mm, at `_ENERGIES_KEV`."""
    import xraydb  # Slow to import, and only scatter needs it.

    total, compton = (
        xraydb.material_mu("H2O", 1000 * _ENERGIES_KEV, density=1.0, kind=kind) / 10
        for kind in ("total", "incoh")
    )
    return total, compton
