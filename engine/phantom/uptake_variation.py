"""Smooth random variation of the left ventricle's uptake, as a truncated Karhunen-Loeve expansion.

The field is defined on the mid-wall surface of a reference ventricle, by polar angle and azimuth.
It is constant across the wall, and stretches and rotates with each patient's ventricle.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import acos, pi
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from idealobs.engine.array_types import Float32Array, Float64Array, Int64Array
from idealobs.engine.spect.detector import check_range

if TYPE_CHECKING:  # It imports numba, which reading a study file does not need.
    from idealobs.engine.phantom.heart import Heart

UPTAKE_SD_RANGE = (0.0, 0.2)
"""At the upper limit, a negative uptake is 5 SDs from the mean."""
CORRELATION_LENGTH_RANGE_MM = (10.0, 60.0)
RETAINED_VARIANCE = 0.98
"""The expansion has the fewest modes that hold this fraction of the field's variance."""
REFERENCE_SEMI_AXES_MM = (49.0, 25.0)
"""The long and short mid-wall semi-axes of the reference ventricle, near the default population's mean."""

_BASE_POLAR_ANGLE = acos(-0.5)
_QUADRATURE_NODE_COUNT = 32
_TABLE_ANGLES = np.linspace(0, pi, 257)
_MAX_ORDER = 16


class _Modes(NamedTuple):
    """Mode k is profiles[k] at the polar angle times cos(m azimuth) for m = orders[k] >= 0, or else sin."""

    orders: Int64Array
    profiles: Float32Array


@dataclass(frozen=True)
class UptakeVariation:
    """The uptake is multiplied by 1 + sum_k a_k mode_k, with independent standard normal amplitudes a_k."""

    sd: float = 0.1
    """The SD of that factor at every point of the left ventricle."""
    correlation_length_mm: float = 17.0
    """l in the correlation exp(-d^2 / (2 l^2)) of two points of the reference ventricle that are d apart."""

    def __post_init__(self) -> None:
        check_range("sd", self.sd, UPTAKE_SD_RANGE)
        check_range("correlation_length_mm", self.correlation_length_mm, CORRELATION_LENGTH_RANGE_MM)

    @property
    def mode_count(self) -> int:
        """The number of modes, which depends only on `correlation_length_mm`."""
        return len(_compute_modes(self.correlation_length_mm).orders)

    def evaluate_modes(self, heart: "Heart", points_mm: Float64Array) -> Float32Array:
        """Return the modes of one anatomy's `heart` at `points_mm`, shape (mode_count, point_count).

        `points_mm` holds positions (x, y, z), shape (point_count, 3).
        """
        orders, profiles = _compute_modes(self.correlation_length_mm)
        semi_axes = np.hstack([heart.long_semi_axis, heart.radius, heart.radius]) - heart.wall / 2
        apical, lateral, anterior = ((points_mm - heart.centre) @ heart.axes[0].T / semi_axes).T
        positions = np.arctan2(np.hypot(lateral, anterior), apical) / _TABLE_ANGLES[1]
        lower = np.minimum(positions.astype(np.int64), len(_TABLE_ANGLES) - 2)
        modes: Float32Array = profiles.take(lower, axis=1)
        modes += np.diff(profiles).take(lower, axis=1) * (positions - lower).astype(np.float32)
        azimuths = np.arctan2(lateral, anterior).astype(np.float32)
        for mode, order in zip(modes, orders.tolist(), strict=True):
            mode *= self.sd * (np.cos(order * azimuths) if order >= 0 else np.sin(-order * azimuths))
        return modes


@lru_cache(maxsize=16)
def _compute_modes(correlation_length_mm: float) -> _Modes:
    """Solve one eigenproblem in the polar angle for each azimuthal order, by the Nystrom method."""
    nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODE_COUNT)
    angles = _BASE_POLAR_ANGLE * (nodes + 1) / 2
    long_mm, short_mm = REFERENCE_SEMI_AXES_MM
    areas = weights * np.sin(angles) * np.hypot(long_mm * np.sin(angles), short_mm * np.cos(angles))
    roots = np.sqrt(areas / areas.sum())
    orders = np.arange(_MAX_ORDER + 1)
    covariances = _compute_azimuthal_covariances(angles, angles, correlation_length_mm)
    eigenvalues, eigenvectors = np.linalg.eigh(roots[:, None] * covariances * roots)
    # Each positive order has a cosine and a sine mode, and both are kept, so that the field is axisymmetric.
    multiplicities = np.where(orders > 0, 2, 1)
    ranking = np.argsort(-eigenvalues, axis=None)
    cumulative = np.cumsum((multiplicities[:, None] * eigenvalues).ravel()[ranking])
    retained = ranking[: np.searchsorted(cumulative, RETAINED_VARIANCE) + 1]
    table_covariances = _compute_azimuthal_covariances(_TABLE_ANGLES, angles, correlation_length_mm)
    signed_orders, profiles, variance = [], [], np.zeros(len(_TABLE_ANGLES))
    for order, index in zip(*np.unravel_index(retained, eigenvalues.shape), strict=True):
        vector = eigenvectors[order, :, index]
        scale = np.sqrt(multiplicities[order] / eigenvalues[order, index])
        # An eigenvector's sign is arbitrary. Its value at the base fixes it for every linear algebra library.
        profile = np.sign(vector[-1]) * scale * table_covariances[order] @ (roots * vector)
        variance += profile**2
        for signed_order in sorted({order, -order}):
            signed_orders.append(signed_order)
            profiles.append(profile)
    return _Modes(np.array(signed_orders), (np.array(profiles) / np.sqrt(variance)).astype(np.float32))


def _compute_azimuthal_covariances(
    row_angles: Float64Array, column_angles: Float64Array, length_mm: float
) -> Float64Array:
    """Return the correlation's azimuthal Fourier coefficients, shape (order, row, column)."""
    from scipy.special import ive  # Slow to import, and reading a study file does not need it.

    long, short = np.array(REFERENCE_SEMI_AXES_MM) / length_mm
    row_radii, column_radii = short * np.sin(row_angles)[:, None], short * np.sin(column_angles)
    squared_distances = (long * (np.cos(row_angles)[:, None] - np.cos(column_angles))) ** 2 + (
        row_radii - column_radii
    ) ** 2
    bessel = ive(np.arange(_MAX_ORDER + 1)[:, None, None], row_radii * column_radii)
    covariances: Float64Array = np.exp(-squared_distances / 2) * bessel
    return covariances
