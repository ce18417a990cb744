"""A photon Monte Carlo: the reference for the scatter model, with which it shares no code.

Photons are followed by Woodcock tracking through voxels of water of varying density. An interaction is a
Compton scatter, sampled from the Klein-Nishina distribution, or an absorption (photoelectric or coherent).
Every emission and scatter is also forced toward each view, and scored with its probability.
"""

import math
from typing import NamedTuple

import numba
import numpy as np
import xraydb

_SOURCE_KEV = 140.5
_CUTOFF_KEV = 80.0
_MIN_ACCEPTANCE = 1e-5
_TABLE_KEV = np.arange(40.0, 142.0, 0.5)


class Experiment(NamedTuple):
    """A phantom on a centred grid (z, y, x) of cubic voxels, and a camera with a circular orbit."""

    activity: np.ndarray
    attenuation_per_mm: np.ndarray
    voxel_mm: float
    angles_deg: np.ndarray
    radius_mm: float
    row_count: int
    bin_count: int
    bin_mm: float
    hole_diameter_mm: float
    effective_hole_length_mm: float
    intrinsic_fwhm_mm: float
    windows_percent: np.ndarray
    resolutions_percent: np.ndarray


def simulate_images(experiment: Experiment, photon_count: int, seed: int) -> np.ndarray:
    """Return the primary and scatter counts per emitted photon and unit collimator efficiency.

    The shape is (2, window_count, view_count, row_count, bin_count).
    """
    rng = np.random.default_rng(seed)
    total, compton = (xraydb.material_mu("H2O", 1e3 * _TABLE_KEV, 1.0, kind) for kind in ("total", "incoh"))
    activity = experiment.activity.ravel().astype(float)
    counts = rng.multinomial(photon_count, activity / activity.sum())
    relative_total = total / np.interp(_SOURCE_KEV, _TABLE_KEV, total)
    return _track_photons(experiment, counts, relative_total, compton / total, rng) / photon_count


@numba.njit(cache=True, fastmath=True)
def _track_photons(experiment, counts, relative_total, compton_fraction, rng):
    mu, voxel_mm = experiment.attenuation_per_mm, experiment.voxel_mm
    nz, ny, nx = mu.shape
    view_count, majorant = len(experiment.angles_deg), mu.max()
    images = np.zeros(
        (2, len(experiment.windows_percent), view_count, experiment.row_count, experiment.bin_count)
    )
    sines, cosines = np.sin(np.radians(experiment.angles_deg)), np.cos(np.radians(experiment.angles_deg))
    for voxel_index in np.flatnonzero(counts):
        for _ in range(counts[voxel_index]):
            x = (voxel_index % nx + rng.random() - nx / 2) * voxel_mm
            y = (voxel_index // nx % ny + rng.random() - ny / 2) * voxel_mm
            z = (voxel_index // (nx * ny) + rng.random() - nz / 2) * voxel_mm
            for view in range(view_count):
                _score_photon(
                    experiment,
                    x,
                    y,
                    z,
                    sines[view],
                    cosines[view],
                    _SOURCE_KEV,
                    1.0,
                    1.0,
                    images[0, :, view],
                    rng,
                )
            u, v, w = _rotate_direction(1.0, 0.0, 0.0, 2 * rng.random() - 1, rng)
            energy, weight = _SOURCE_KEV, 1.0
            while energy > _CUTOFF_KEV:
                step = rng.exponential() / (majorant * relative_total[_find_energy_index(energy)])
                x, y, z = x + step * u, y + step * v, z + step * w
                local = _look_up_attenuation(mu, voxel_mm, x, y, z)
                if local < 0:
                    break
                if rng.random() * majorant >= local:
                    continue
                weight *= compton_fraction[_find_energy_index(energy)]
                total_cross_section = _integrate_cross_section(energy)
                for view in range(view_count):
                    cross_section, scattered = _compute_cross_section(
                        energy, u * sines[view] - v * cosines[view]
                    )
                    forced_weight = weight * 4 * math.pi * cross_section / total_cross_section
                    scale = relative_total[_find_energy_index(scattered)]
                    _score_photon(
                        experiment,
                        x,
                        y,
                        z,
                        sines[view],
                        cosines[view],
                        scattered,
                        scale,
                        forced_weight,
                        images[1, :, view],
                        rng,
                    )
                while True:
                    cosine = 2 * rng.random() - 1
                    cross_section, scattered = _compute_cross_section(energy, cosine)
                    if rng.random() < cross_section:
                        break
                u, v, w = _rotate_direction(u, v, w, cosine, rng)
                energy = scattered
    return images


@numba.njit(cache=True, fastmath=True, inline="always")
def _score_photon(experiment, x, y, z, sine, cosine, energy, attenuation_scale, weight, images, rng):
    """Add a photon that travels along (sine, -cosine, 0) to `images`, shape (window, row, bin)."""
    distance_mm = experiment.radius_mm - (x * sine - y * cosine)
    geometric_mm = experiment.hole_diameter_mm * (1 + distance_mm / experiment.effective_hole_length_mm)
    sigma_mm = math.sqrt(geometric_mm**2 + experiment.intrinsic_fwhm_mm**2) / 2.35482
    row = math.floor(experiment.row_count / 2 - (z + sigma_mm * rng.standard_normal()) / experiment.bin_mm)
    across_mm = x * cosine + y * sine + sigma_mm * rng.standard_normal()
    column = math.floor(experiment.bin_count / 2 + across_mm / experiment.bin_mm)
    if not (0 <= row < experiment.row_count and 0 <= column < experiment.bin_count):
        return
    transmission = -1.0
    for window in range(len(images)):
        half_width_kev = _SOURCE_KEV * experiment.windows_percent[window] / 200
        sigma_kev = experiment.resolutions_percent[window] / 235.482 * math.sqrt(_SOURCE_KEV * energy)
        lower = (_SOURCE_KEV - half_width_kev - energy) / (math.sqrt(2) * sigma_kev)
        upper = (_SOURCE_KEV + half_width_kev - energy) / (math.sqrt(2) * sigma_kev)
        acceptance = (math.erf(upper) - math.erf(lower)) / 2
        if acceptance < _MIN_ACCEPTANCE:
            continue
        if transmission < 0:
            transmission = math.exp(
                -attenuation_scale
                * _integrate_ray(
                    experiment.attenuation_per_mm, experiment.voxel_mm, x, y, z, sine, -cosine, rng.random()
                )
            )
        images[window, row, column] += weight * acceptance * transmission


@numba.njit(cache=True, fastmath=True, inline="always")
def _integrate_ray(mu, voxel_mm, x, y, z, u, v, jitter):
    """Return the optical depth along (u, v, 0), sampled one voxel apart from a random `jitter` in [0, 1)."""
    total, distance_mm = 0.0, jitter * voxel_mm
    while True:
        local = _look_up_attenuation(mu, voxel_mm, x + distance_mm * u, y + distance_mm * v, z)
        if local < 0:
            return total * voxel_mm
        total += local
        distance_mm += voxel_mm


@numba.njit(cache=True, fastmath=True, inline="always")
def _look_up_attenuation(mu, voxel_mm, x, y, z):
    """Return the attenuation at a point, or -1 outside the grid."""
    nz, ny, nx = mu.shape
    i, j, k = z / voxel_mm + nz / 2, y / voxel_mm + ny / 2, x / voxel_mm + nx / 2
    return mu[int(i), int(j), int(k)] if 0 <= i < nz and 0 <= j < ny and 0 <= k < nx else -1.0


@numba.njit(cache=True, fastmath=True)
def _find_energy_index(energy):
    return int(2 * (energy - 40.0) + 0.5)


@numba.njit(cache=True, fastmath=True)
def _compute_cross_section(energy, cosine):
    """Return the Klein-Nishina cross section in squared electron radii per steradian, and the new energy."""
    loss = energy / 511.0 * (1 - cosine)
    return (1 + cosine**2 + loss**2 / (1 + loss)) / (2 * (1 + loss) ** 2), energy / (1 + loss)


@numba.njit(cache=True, fastmath=True)
def _integrate_cross_section(energy):
    """Return the total Klein-Nishina cross section in squared electron radii, in closed form."""
    k = energy / 511.0
    logarithm = math.log(1 + 2 * k)
    first_term = (1 + k) / k**2 * (2 * (1 + k) / (1 + 2 * k) - logarithm / k)
    return 2 * math.pi * (first_term + logarithm / (2 * k) - (1 + 3 * k) / (1 + 2 * k) ** 2)


@numba.njit(cache=True, fastmath=True)
def _rotate_direction(u, v, w, cosine, rng):
    """Deflect the unit vector (u, v, w), which is not along z, by acos(`cosine`) at a random azimuth."""
    sine, azimuth = math.sqrt(1 - cosine**2), 2 * math.pi * rng.random()
    a, b, norm = sine * math.cos(azimuth), sine * math.sin(azimuth), math.sqrt(u * u + v * v)
    return (
        u * cosine + (a * u * w - b * v) / norm,
        v * cosine + (a * v * w + b * u) / norm,
        w * cosine - a * norm,
    )
