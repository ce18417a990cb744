"""The mass, mean and variance of a Gaussian on an interval, stable for a mode at any distance from it."""

import math

from idealobs.engine.jit import inline_kernel, kernel

_TAIL_CUTOFF_SDS = 5.0
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


@kernel
def compute_truncated_moments(
    precision: float, precision_mean: float, start: float
) -> tuple[float, float, float, float]:
    """Integrate exp(precision_mean x - precision x^2 / 2) over [start, start + 1].

    Returns (h, w, mean, variance). The integral is w exp(h), which stays accurate for a distant mode.
    """
    sd = 1 / math.sqrt(precision)
    mode = precision_mean * sd * sd
    edge, signed_sd = (start, sd) if mode < start + 0.5 else (start + 1, -sd)
    edge_z, length = (edge - mode) / signed_sd, 1 / sd
    if edge_z < -_TAIL_CUTOFF_SDS:
        return precision_mean * mode / 2, _ROOT_TWO_PI * sd, mode, sd * sd
    mass, first, second = _compute_tail_moments(edge_z)
    log_decay = length * (edge_z + length / 2)
    if log_decay < _TAIL_CUTOFF_SDS * _TAIL_CUTOFF_SDS / 2:
        cut_mass, cut_first, cut_second = _compute_tail_moments(edge_z + length)
        decay = math.exp(-log_decay)
        mass -= decay * cut_mass
        first -= decay * (cut_first + length * cut_mass)
        second -= decay * (cut_second + length * (2 * cut_first + length * cut_mass))
    mean_offset = first / mass
    log_scale = edge * (precision_mean - precision * edge / 2)
    return (
        log_scale,
        mass * sd,
        edge + signed_sd * mean_offset,
        (second / mass - mean_offset * mean_offset) * sd * sd,
    )


@inline_kernel
def _compute_tail_moments(z: float) -> tuple[float, float, float]:
    """Return the integrals of 1, t and t^2 times exp(-z t - t^2 / 2) over t > 0.

    The first is Mills' ratio.
    """
    if z < 2 * _TAIL_CUTOFF_SDS:
        mass = _ROOT_TWO_PI / 2 * math.erfc(z / math.sqrt(2)) * math.exp(z * z / 2)
        first = 1 - z * mass
        return mass, first, mass - z * first
    # For large z those differences cancel, and Laplace's continued fraction gives the ratios directly.
    second_to_first = 2 / (z + 3 / (z + 4 / (z + 5 / (z + 6 / z))))
    first_to_mass = 1 / (z + second_to_first)
    mass = 1 / (z + first_to_mass)
    return mass, mass * first_to_mass, mass * first_to_mass * second_to_first
