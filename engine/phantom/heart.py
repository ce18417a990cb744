"""The solids of the heart, and the defect region of the left ventricle."""

from math import pi, radians, sqrt
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.jit import strict_kernel
from idealobs.engine.phantom.population import Sizes
from idealobs.engine.phantom.solids import Cut, RegionLabel, Solid

WALL_ANGLES_DEG = {
    "anterior": 0,
    "anterolateral": 60,
    "lateral": 90,
    "inferolateral": 120,
    "inferior": 180,
    "inferoseptal": 240,
    "septal": 270,
    "anteroseptal": 300,
}
"""Angles about the long axis; the six mid-cavity segments are 60 degrees apart. "apical" has no angle."""

BASE_FRACTION = 0.45
"""Distance from the centre of the left ventricle to the valve plane, as a fraction of the long semi-axis."""
_RV_WALL_MM = 4.0
_VALVE_OVERLAP_MM = 4.0
_BISECTION_COUNT = 20


class Heart(NamedTuple):
    """The hearts of several anatomies, in mm. Each length has shape (anatomy_count, 1)."""

    centre: Float64Array
    """The common centre of the left ventricle's two ellipsoids, shape (anatomy_count, 3)."""
    axes: Float64Array
    """Unit row vectors toward the apex, lateral wall and anterior wall, shape (anatomy_count, 3, 3)."""
    long_semi_axis: Float64Array
    """The outer ellipsoid's long semi-axis."""
    radius: Float64Array
    """The outer ellipsoid's short semi-axes."""
    wall: Float64Array

    @classmethod
    def from_sizes(cls, sizes: Sizes) -> "Heart":
        """Build one heart per anatomy of `sizes`, centred at the origin."""
        azimuth, elevation = np.radians(sizes.lv_azimuth_deg), np.radians(sizes.lv_elevation_deg)
        apex = np.column_stack(
            [np.cos(elevation) * np.cos(azimuth), -np.cos(elevation) * np.sin(azimuth), -np.sin(elevation)]
        )
        lateral = np.column_stack([np.sin(azimuth), np.cos(azimuth), np.zeros_like(azimuth)])
        axes = np.stack([apex, lateral, np.cross(apex, lateral)], axis=1)
        wall = 10 * sizes.lv_wall_cm[:, None]
        long = 10 * sizes.lv_length_cm[:, None] / (1 + BASE_FRACTION)
        return cls(np.zeros_like(apex), axes, long, 10 * sizes.lv_radius_cm[:, None] + wall / 2, wall)

    @property
    def bottom_mm(self) -> Float64Array:
        """The z coordinate one short semi-axis below the centre, shape (anatomy_count,)."""
        return self.centre[:, 2] - self.radius[:, 0]

    @property
    def left_ventricle(self) -> Solid:
        return self._build_ellipsoid(RegionLabel.LV, self.centre, 1, 1, 1)._replace(cuts=[self._valve_plane])

    @property
    def right_ventricle(self) -> Solid:
        """An ellipsoid that the left ventricle, which takes precedence, reduces to a crescent."""
        centre = self._compute_point(-0.15 * self.long_semi_axis, -0.75 * self.radius, -0.1 * self.radius)
        return self._build_ellipsoid(RegionLabel.RV, centre, 0.95, 1.1, 0.95)._replace(
            cuts=[self._valve_plane]
        )

    @property
    def ventricles(self) -> list[Solid]:
        """The blood pool and then the wall of each ventricle, in order of precedence."""
        left, right = self.left_ventricle, self.right_ventricle
        return [_build_blood_pool(left, self.wall), left, _build_blood_pool(right, _RV_WALL_MM), right]

    @property
    def pericardium(self) -> Solid:
        """The atria and pericardial fat, which displace the lungs and liver."""
        centre = self._compute_point(-0.35 * self.long_semi_axis, -0.5 * self.radius, 0.05 * self.radius)
        return self._build_ellipsoid(RegionLabel.SOFT, centre, 1.3, 1.65, 1.15)._replace(squareness=0.15)

    def build_defect(self, wall: str, extent: float) -> tuple[Solid, Float64Array]:
        """Return the defect region and the centroid of its myocardium in mm, shape (anatomy_count, 3).

        An apical defect is a cap. Any other spans the central sqrt(2 extent) of the myocardium along the axis
        and sqrt(extent / 2) of the circumference, so that both dimensions scale equally.

        Parameters
        ----------
        wall : a key of `WALL_ANGLES_DEG`, or "apical".
        extent : the defect's fraction of the left ventricular myocardium.
        """
        if wall == "apical":
            fractions, angle, half_angle = (1 - extent, 1.0), 0.0, pi
        else:
            fractions = (0.5 - sqrt(extent / 2), 0.5 + sqrt(extent / 2))
            angle, half_angle = radians(WALL_ANGLES_DEG[wall]), pi * sqrt(extent / 2)
        lengths_mm = np.hstack([self.long_semi_axis, self.radius, self.wall])
        start, stop = _find_volume_quantiles(lengths_mm, fractions).T[:, :, None]
        apex = self.axes[:, 0]
        cuts = [Cut(self._compute_point(start), -apex), Cut(self._compute_point(stop), apex)]
        if wall != "apical":
            cuts += [
                Cut(self.centre, self._compute_radial_direction(angle + side * (half_angle + pi / 2)))
                for side in (-1, 1)
            ]
        axial_mm, radius = self._compute_band_centroid(start, stop)
        centroid = self._compute_point(axial_mm) + radius * np.sinc(
            half_angle / pi
        ) * self._compute_radial_direction(angle)
        return self._build_ellipsoid(RegionLabel.DEFECT, self.centre, 1.3, 1.3, 1.3)._replace(
            cuts=cuts
        ), centroid

    @property
    def _valve_plane(self) -> Cut:
        return Cut(self._compute_point(-BASE_FRACTION * self.long_semi_axis), -self.axes[:, 0])

    def _compute_point(self, *offsets: Float64Array) -> Float64Array:
        """Return the point at `offsets` from the centre toward the apex, lateral wall and anterior wall."""
        return self.centre + sum(offset * self.axes[:, axis] for axis, offset in enumerate(offsets))

    def _compute_radial_direction(self, angle: float) -> Float64Array:
        radial: Float64Array = np.cos(angle) * self.axes[:, 2] + np.sin(angle) * self.axes[:, 1]
        return radial

    def _build_ellipsoid(self, label: RegionLabel, centre: Float64Array, *scales: float) -> Solid:
        return Solid(
            label, centre, np.hstack([self.long_semi_axis, self.radius, self.radius]) * scales, self.axes
        )

    def _compute_wall_radii(self, axial_positions_mm: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return the inner and outer radii of the left ventricle at `axial_positions_mm` from its centre."""
        inner, outer = (
            (self.radius - inset)
            * np.sqrt(np.maximum(1 - (axial_positions_mm / (self.long_semi_axis - inset)) ** 2, 0))
            for inset in (self.wall, 0.0)
        )
        return inner, outer

    def _compute_band_centroid(
        self, start: Float64Array, stop: Float64Array, sample_count: int = 32
    ) -> tuple[Float64Array, Float64Array]:
        """Return the mean axial position and mean radius of the myocardium between `start` and `stop`."""
        axial_positions_mm = start + (stop - start) * (np.arange(sample_count) + 0.5) / sample_count
        inner, outer = self._compute_wall_radii(axial_positions_mm)
        area = outer**2 - inner**2
        total, axial_mm, radius = (
            moment.sum(axis=1, keepdims=True)
            for moment in (area, area * axial_positions_mm, 2 / 3 * (outer**3 - inner**3))
        )
        return axial_mm / total, radius / total


@strict_kernel
def _find_volume_quantiles(lengths_mm: Float64Array, fractions: tuple[float, float]) -> Float64Array:
    """Bisect for the axial positions that have `fractions` of the myocardium toward the base.

    Each row of `lengths_mm` is one heart's long semi-axis, radius and wall. The result has two columns.
    """
    quantiles_mm = np.empty((len(lengths_mm), 2))
    for row in range(len(lengths_mm)):
        for column, fraction in enumerate(fractions):
            low, high = -BASE_FRACTION * lengths_mm[row, 0], lengths_mm[row, 0]
            target = (1 - fraction) * _integrate_myocardium(lengths_mm[row], low)
            target += fraction * _integrate_myocardium(lengths_mm[row], high)
            for _ in range(_BISECTION_COUNT):
                middle = (low + high) / 2
                is_below_target = _integrate_myocardium(lengths_mm[row], middle) < target
                low, high = (middle, high) if is_below_target else (low, middle)
            quantiles_mm[row, column] = high
    return quantiles_mm


@strict_kernel
def _integrate_myocardium(lengths_mm: Float64Array, axial_mm: float) -> float:
    """Return the signed myocardial volume between the centre and `axial_mm`, divided by pi."""
    volume = 0.0
    for sign, inset_mm in ((1.0, 0.0), (-1.0, lengths_mm[2])):
        semi_axis, radius = lengths_mm[0] - inset_mm, lengths_mm[1] - inset_mm
        position = min(max(axial_mm, -semi_axis), semi_axis)
        volume += sign * radius**2 * (position * (1 - (position / semi_axis) ** 2 / 3))
    return volume


def _build_blood_pool(ventricle: Solid, wall_mm: Float64Array | float) -> Solid:
    # Extend the pool past the valve plane: two coplanar partial-volume edges would leave residual myocardium.
    cuts = [Cut(point + _VALVE_OVERLAP_MM * normal, normal) for point, normal in ventricle.cuts]
    return ventricle._replace(label=RegionLabel.SOFT, semi_axes=ventricle.semi_axes - wall_mm, cuts=cuts)
