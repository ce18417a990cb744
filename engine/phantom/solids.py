"""Rounded solids cut by planes: the geometric primitives of a torso."""

from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array, Int64Array

MAX_CUT_COUNT = 4


class RegionLabel(IntEnum):
    """The tissue type or mask that a solid assigns to the voxels inside it."""

    LV = 0
    """The first six labels fill their coverage of the voxel fraction that earlier solids left unassigned."""
    RV = 1
    LUNG = 2
    LIVER = 3
    BONE = 4
    SOFT = 5
    RIB_CAGE = 6
    """Clips all later solids to the interior of this one."""
    SKIN = 7
    """The last two labels are masks: the body, and the defect region of the left ventricle."""
    DEFECT = 8


class Cut(NamedTuple):
    """A clipping plane through `point`, which removes the half-space that the unit `normal` points into."""

    point: Float64Array
    normal: Float64Array


class Solid(NamedTuple):
    """One solid in several anatomies: the points with sum_i q_i^2 (1 - m + m q_i^2) < 1.

    q_i is the offset from the centre along axis i, divided by that semi-axis. The squareness m is 0 for an
    ellipsoid and approaches 1 for a rounded box. Vectors are in mm, with shape (anatomy_count, 3).
    """

    label: RegionLabel
    centre: Float64Array
    semi_axes: Float64Array
    axes: Float64Array = np.eye(3)
    """Unit row vectors."""
    squareness: float = 0.0
    cuts: Sequence[Cut] = ()

    def compute_support(self, directions: Float64Array) -> Float64Array:
        """Return the support function of the uncut ellipsoid in mm, shape (anatomy_count, direction_count).

        `directions` holds unit vectors, shape (direction_count, 3).
        """
        axis_components = (self.axes[..., None, :, :] * directions[:, None, :]).sum(axis=-1)
        offset = (self.centre[:, None, :] * directions).sum(axis=-1)
        reach: Float64Array = offset + np.linalg.norm(axis_components * self.semi_axes[:, None, :], axis=-1)
        return reach

    def compute_equator(self, point_count: int) -> Float64Array:
        """Return points (x, y) on an unrotated solid's equator, shape (anatomy_count, point_count, 2)."""
        circle = build_unit_circle(point_count)[:, :2]
        quadratic, quartic = 1 - self.squareness, self.squareness * (circle**4).sum(axis=1, keepdims=True)
        section = circle * np.sqrt(2 / (quadratic + np.sqrt(quadratic**2 + 4 * quartic)))
        equator: Float64Array = self.centre[:, None, :2] + self.semi_axes[:, None, :2] * section
        return equator


@cache
def build_unit_circle(point_count: int) -> Float64Array:
    """Return evenly spaced unit vectors in the xy plane, shape (point_count, 3). Do not modify them."""
    angles = np.linspace(0, 2 * np.pi, point_count, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles), np.zeros(point_count)])


class Scene(NamedTuple):
    """The solids of one anatomy in order of precedence, as arrays for the voxelization kernel."""

    labels: Int64Array
    squareness: Float64Array
    cut_counts: Int64Array
    centres: Float64Array
    scaled_axes: Float64Array
    """Each unit axis divided by its semi-axis, shape (solid_count, 3, 3)."""
    cuts: Float64Array
    """Each cut's normal, then dot(normal, point); shape (solid_count, MAX_CUT_COUNT, 4)."""


def build_scenes(solids: Sequence[Solid]) -> list[Scene]:
    """Convert `solids`, in order of precedence, to one scene per anatomy."""
    centres = np.stack([solid.centre for solid in solids], axis=1)
    scaled_axes = np.stack([solid.axes / solid.semi_axes[:, :, None] for solid in solids], axis=1)
    cuts = np.zeros((len(centres), len(solids), MAX_CUT_COUNT, 4))
    for solid_index, solid in enumerate(solids):
        for cut_index, (point, normal) in enumerate(solid.cuts):
            cuts[:, solid_index, cut_index, :3] = normal
            cuts[:, solid_index, cut_index, 3] = (point * normal).sum(axis=-1)
    paints = np.array([solid.label for solid in solids], dtype=np.int64)
    squareness = np.array([solid.squareness for solid in solids], dtype=np.float64)
    cut_counts = np.array([len(solid.cuts) for solid in solids], dtype=np.int64)
    return [
        Scene(paints, squareness, cut_counts, *anatomy_arrays)
        for anatomy_arrays in zip(centres, scaled_axes, cuts, strict=True)
    ]
