"""Detector geometry: view angles, orbit and binning.

x points to the patient's left, y posterior and z superior. The view at 0 degrees is anterior and that at 90
degrees is left lateral. Images are as seen from the detector: the first row is the most superior, and in the
anterior view the last bin is on the patient's left.
"""

from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array


class Camera(NamedTuple):
    """The projection parameters that are independent of the patient and the collimator."""

    angles_deg: tuple[float, ...]
    bin_count: int
    bin_width_mm: float
    row_count: int | None = None
    """Row height equals `bin_width_mm`. If None, one slice is imaged, with no axial blur."""
    attenuation: bool = True
    circular: bool = False
    clearance_mm: float = 20.0
    min_radius_mm: float = 0.0

    @property
    def image_shape(self) -> tuple[int, ...]:
        view_count = len(self.angles_deg)
        return (
            (view_count, self.bin_count)
            if self.row_count is None
            else (view_count, self.row_count, self.bin_count)
        )

    @property
    def half_height_mm(self) -> float:
        """Half of the detector's axial extent; 0 for a slice."""
        return (self.row_count or 0) * self.bin_width_mm / 2

    @property
    def normals(self) -> Float64Array:
        """Unit vectors (x, y) from the axis of rotation to the detector, shape (view_count, 2)."""
        angles = np.radians(self.angles_deg)
        return np.column_stack([np.sin(angles), -np.cos(angles)])

    @property
    def bin_directions(self) -> Float64Array:
        """Unit vectors (x, y) in the direction of increasing bin index, shape (view_count, 2)."""
        angles = np.radians(self.angles_deg)
        return np.column_stack([np.cos(angles), np.sin(angles)])

    def compute_radii_mm(self, outline_mm: Float64Array) -> Float64Array:
        """Return the distance from the axis to the collimator face, shape (view_count,).

        The face is at least `clearance_mm` from the points (x, y) of `outline_mm`, shape (point_count, 2).
        """
        radii: Float64Array = (self.normals @ outline_mm.T).max(axis=1) + self.clearance_mm
        return np.full_like(radii, max(radii.max(), self.min_radius_mm)) if self.circular else radii
