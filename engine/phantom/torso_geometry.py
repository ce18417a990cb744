"""Torso geometry: the position and shape of each organ, as a function of the anatomy sizes.

Lengths are in mm. x points to the patient's left and y posterior, from the centre of the trunk; z points
superior, from the default centre of the left ventricle. The proportions are our own, from no atlas.
"""

from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.phantom.heart import Heart
from idealobs.engine.phantom.population import Sizes
from idealobs.engine.phantom.solids import Cut, RegionLabel, Scene, Solid, build_scenes, build_unit_circle

_LEFT, _ANTERIOR, _SUPERIOR = np.diag([1.0, -1.0, 1.0])
_UNBOUNDED_SEMI_AXIS = 1e4
_STANDARD_HEIGHT_CM = 170.0
_TOP_MM, _BOTTOM_MM = 195.0, -300.0
_TRUNK_SQUARENESS = 0.4
_HEART_GAP_MM = 4.0
_DIAPHRAGM_MM = 4.0
_OUTLINE_POINT_COUNT = 64


class Torso(NamedTuple):
    """The geometry of one anatomy, as input to voxelization."""

    scene: Scene
    outline_mm: Float64Array
    """Points (x, y) on the boundary of its projection along z, shape (point_count, 2); they limit the orbit.
    """
    defect_centroid_mm: Float64Array
    half_length_mm: float
    """Upper bound on the axial distance from the defect centroid to any point of the torso."""


def build_torsos(
    sizes: Sizes, wall: str, extent: float, heart_offsets_cm: Float64Array | None = None
) -> list[Torso]:
    """Build one torso per anatomy.

    Parameters
    ----------
    sizes : arrays of shape (anatomy_count,).
    wall : the defect location, a key of `WALL_ANGLES_DEG` or "apical".
    extent : the defect's fraction of the left ventricular myocardium.
    heart_offsets_cm : see `build_heart`.
    """
    chest = _Chest.from_sizes(sizes)
    heart = build_heart(sizes, heart_offsets_cm)
    defect, centroids = heart.build_defect(wall, extent)
    skin = chest.build_skin(breast_mm=10 * sizes.breast_cm)
    # Where solids overlap, the earlier one takes precedence.
    solids = [
        *skin,
        defect,
        *heart.ventricles,
        *chest.bones,
        chest.rib_cage,
        heart.pericardium,
        *chest.paraspinal_tissue,
        *chest.build_abdomen(liver_dome_mm=10 * sizes.liver_dome_cm, heart_bottom_mm=heart.bottom_mm),
        *chest.mediastinum,
        *chest.lungs,
    ]
    outlines = np.concatenate([solid.compute_equator(_OUTLINE_POINT_COUNT) for solid in skin], axis=1)
    half_lengths = -_BOTTOM_MM * chest.scale[:, 2] + np.abs(centroids[:, 2])
    return [
        Torso(*parts) for parts in zip(build_scenes(solids), outlines, centroids, half_lengths, strict=True)
    ]


def build_heart(sizes: Sizes, heart_offsets_cm: Float64Array | None = None) -> Heart:
    """Build each anatomy's heart at its position in the chest.

    `heart_offsets_cm`, shape (anatomy_count, 3), holds offsets (left, posterior, superior) from the default
    position. The left offset moves the heart along the rib cage, and saturates at the lateral chest wall.
    """
    offsets_mm = np.zeros((1, 3)) if heart_offsets_cm is None else 10 * heart_offsets_cm
    heart = _position_heart(_Chest.from_sizes(sizes).rib_cage, Heart.from_sizes(sizes), offsets_mm[:, :1])
    return heart._replace(centre=heart.centre + offsets_mm * (0, 1, 1))


def build_digestive_solids(sizes: Sizes, heart: Heart) -> list[Solid]:
    """Return the gallbladder, then the segments of the gut. They follow the liver and the left diaphragm."""
    chest, liver_dome_mm = _Chest.from_sizes(sizes), 10 * sizes.liver_dome_cm
    return chest.build_digestive_solids(liver_dome_mm, heart.bottom_mm)


def _position_heart(rib_cage: Solid, heart: Heart, left_offset_mm: Float64Array) -> Heart:
    """Translate `heart` left in proportion to its size and the chest's, then anteriorly to `rib_cage`."""
    half_width = rib_cage.semi_axes[:, :1]
    max_apex_shift = 0.85 * half_width - heart.left_ventricle.compute_support(_LEFT[None])
    left_shift = np.minimum(0.35 * half_width, 1.5 * heart.radius) + left_offset_mm
    heart = heart._replace(centre=_LEFT * np.minimum(left_shift, max_apex_shift))
    anterior_directions = (circle := build_unit_circle(_OUTLINE_POINT_COUNT))[circle @ _ANTERIOR > 0.25]
    wall_x, wall_y = np.split(rib_cage.compute_equator(_OUTLINE_POINT_COUNT), 2, axis=-1)
    wall_support = (wall_x * anterior_directions[:, 0] + wall_y * anterior_directions[:, 1]).max(axis=1)
    heart_support = np.maximum(
        heart.left_ventricle.compute_support(anterior_directions),
        heart.right_ventricle.compute_support(anterior_directions),
    )
    max_shifts = (wall_support - heart_support - _HEART_GAP_MM) / (anterior_directions @ _ANTERIOR)
    return heart._replace(centre=heart.centre + _ANTERIOR * max_shifts.min(axis=1, keepdims=True))


class _Chest(NamedTuple):
    """Builds organs in patient-relative units: half-widths, half-depths, and mm at standard height."""

    scale: Float64Array

    @classmethod
    def from_sizes(cls, sizes: Sizes) -> "_Chest":
        height_ratio = sizes.height_cm / _STANDARD_HEIGHT_CM
        return cls(np.column_stack([5 * sizes.body_width_cm, 5 * sizes.body_depth_cm, height_ratio]))

    def build_skin(self, breast_mm: Float64Array) -> list[Solid]:
        end_cuts = [
            Cut(self.scale * _SUPERIOR * _TOP_MM, _SUPERIOR),
            Cut(self.scale * _SUPERIOR * _BOTTOM_MM, -_SUPERIOR),
        ]
        trunk = self._build_solid(
            RegionLabel.SKIN, (0, 0, 0), (1, 1, _UNBOUNDED_SEMI_AXIS), _TRUNK_SQUARENESS
        )._replace(cuts=end_cuts)
        flat_breasts = [
            self._build_solid(RegionLabel.SKIN, (0.48 * side, -0.63, 0), (0.26, 0.3, 45)) for side in (-1, 1)
        ]
        centre_offset = np.outer(breast_mm, (0, -0.4, 0))
        semi_axis_increase = np.outer(breast_mm, (0.45, 0.6, 0.5))
        return [
            trunk,
            *(
                Solid(RegionLabel.SKIN, breast.centre + centre_offset, breast.semi_axes + semi_axis_increase)
                for breast in flat_breasts
            ),
        ]

    @property
    def rib_cage(self) -> Solid:
        return self._build_solid(RegionLabel.RIB_CAGE, (0, 0, 0), (0.8, 0.78, _UNBOUNDED_SEMI_AXIS), 0.3)

    @property
    def bones(self) -> list[Solid]:
        vertebra = self._build_solid(
            RegionLabel.BONE, (0, 0.42, 0), (0.095, 0.115, _UNBOUNDED_SEMI_AXIS), 0.2
        )
        arch = self._build_solid(RegionLabel.BONE, (0, 0.67, 0), (0.14, 0.04, _UNBOUNDED_SEMI_AXIS))
        spinous_process = self._build_solid(
            RegionLabel.BONE, (0, 0.77, 0), (0.025, 0.11, _UNBOUNDED_SEMI_AXIS)
        )
        sternum = self._build_solid(RegionLabel.BONE, (0, -0.83, 65), (0.09, 0.04, 90), 0.8)
        return [vertebra, arch, spinous_process, sternum]

    @property
    def paraspinal_tissue(self) -> list[Solid]:
        descending_aorta = self._build_solid(
            RegionLabel.SOFT, (0.14, 0.28, 0), (0.085, 0.115, _UNBOUNDED_SEMI_AXIS)
        )
        back_muscles = self._build_solid(RegionLabel.SOFT, (0, 0.72, 0), (0.19, 0.45, _UNBOUNDED_SEMI_AXIS))
        return [descending_aorta, back_muscles]

    @property
    def mediastinum(self) -> list[Solid]:
        great_vessels = self._build_solid(
            RegionLabel.SOFT, (0.05, -0.12, 0), (0.19, 0.72, _UNBOUNDED_SEMI_AXIS)
        )
        atria = self._build_solid(RegionLabel.SOFT, (0.08, -0.2, 0), (0.33, 0.45, 65))
        return [great_vessels, atria]

    def build_abdomen(self, liver_dome_mm: Float64Array, heart_bottom_mm: Float64Array) -> list[Solid]:
        """Return the two lobes of the liver and the two domes of the diaphragm."""
        right_lobe = self._build_dome(RegionLabel.LIVER, liver_dome_mm, (-0.35, -0.02), (0.47, 0.7, 95))
        visceral_normal = np.array([0.55, 0.25, -0.8])
        visceral_surface = Cut(
            right_lobe.centre - 5 * _SUPERIOR, visceral_normal / np.linalg.norm(visceral_normal)
        )
        left_lobe = self._build_dome(
            RegionLabel.LIVER, heart_bottom_mm - _DIAPHRAGM_MM, (-0.05, -0.38), (0.5, 0.36, 32)
        )
        right_dome = right_lobe._replace(
            label=RegionLabel.SOFT, semi_axes=right_lobe.semi_axes + _DIAPHRAGM_MM
        )
        left_dome = self._build_dome(RegionLabel.SOFT, heart_bottom_mm + 18, (0.36, -0.1), (0.54, 0.8, 85))
        return [right_lobe._replace(cuts=[visceral_surface]), left_lobe, right_dome, left_dome]

    def build_digestive_solids(
        self, liver_dome_mm: Float64Array, heart_bottom_mm: Float64Array
    ) -> list[Solid]:
        soft, length_scale = RegionLabel.SOFT, self.scale[:, 2]
        gallbladder = self._build_dome(
            soft, liver_dome_mm - 105 * length_scale, (-0.33, -0.4), (0.08, 0.2, 18)
        )
        splenic_flexure = self._build_dome(soft, heart_bottom_mm - 25, (0.48, -0.2), (0.15, 0.22, 32))
        duodenum = self._build_dome(
            soft, liver_dome_mm - 125 * length_scale, (-0.14, -0.08), (0.08, 0.11, 40)
        )
        transverse_colon = self._build_dome(
            soft, liver_dome_mm - 150 * length_scale, (0.05, -0.45), (0.48, 0.14, 17)
        )
        jejunum = self._build_dome(soft, heart_bottom_mm - 95 * length_scale, (0.35, -0.05), (0.2, 0.25, 32))
        return [gallbladder, splenic_flexure, duodenum, transverse_colon, jejunum]

    @property
    def lungs(self) -> list[Solid]:
        base_normal = np.array([0, -0.25, -1])
        lung_base = Cut(self.scale * _SUPERIOR * -70, base_normal / np.linalg.norm(base_normal))
        lungs = [
            self._build_solid(RegionLabel.LUNG, (0.3 * side, 0.05, -40), (0.54, 0.9, 200), 0.15)
            for side in (-1, 1)
        ]
        return [lung._replace(cuts=[lung_base]) for lung in lungs]

    def _build_solid(
        self,
        label: RegionLabel,
        centre: tuple[float, ...],
        semi_axes: tuple[float, ...],
        squareness: float = 0.0,
    ) -> Solid:
        return Solid(label, self.scale * centre, self.scale * semi_axes, squareness=squareness)

    def _build_dome(
        self,
        label: RegionLabel,
        top_mm: Float64Array,
        position: tuple[float, float],
        semi_axes: tuple[float, float, float],
    ) -> Solid:
        dome_at_origin = self._build_solid(label, (*position, -semi_axes[2]), semi_axes, 0.2)
        return dome_at_origin._replace(centre=dome_at_origin.centre + np.outer(top_mm, _SUPERIOR))
