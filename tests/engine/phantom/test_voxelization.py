import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import center_of_mass

from idealobs.engine.phantom.heart import WALL_ANGLES_DEG, Heart
from idealobs.engine.phantom.population import Sizes
from idealobs.engine.phantom.solids import Cut, RegionLabel, Solid, build_scenes
from idealobs.engine.phantom.torso_geometry import build_torsos
from idealobs.engine.phantom.voxelization import SOURCES, compute_grid_shape, project_torso, voxelize_torso
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import PRESETS
from idealobs.engine.spect.projector import project_volume
from idealobs.studies.models.anatomy.spec.population import SIZE_RANGES

WALLS = [*WALL_ANGLES_DEG, "apical"]
TYPICAL_SIZES = Sizes(*np.array([0, 34.8, 25.7, 176, 8.3, 2.7, 1, 52, 23, 1, 0])[:, None])
any_sizes = st.builds(
    lambda **sizes: Sizes(
        female=np.zeros(1, bool), **{name: np.array([size]) for name, size in sizes.items()}
    ),
    **{name: st.floats(*bounds) for name, bounds in SIZE_RANGES.items()},
)


def voxelize_sources(torso, voxel_mm, length_mm):
    """Return each source's voxel array, keyed by source name."""
    volume = voxelize_torso(
        torso, voxel_mm, (round(length_mm / voxel_mm), *compute_grid_shape(torso, voxel_mm))
    )
    return dict(zip(SOURCES, volume.sources, strict=True))


def compute_centroid_mm(voxels, voxel_mm):
    """Return the centroid (x, y, z) of `voxels`, relative to the grid centre."""
    return voxel_mm * (np.array(center_of_mass(voxels)) - (np.array(voxels.shape) - 1) / 2)[::-1]


def integrate_left_ventricle_mm3(sizes):
    """Integrate the myocardial cross-section from base to apex by the trapezoidal rule."""
    length, radius, wall = 10 * sizes.lv_length_cm[0], 10 * sizes.lv_radius_cm[0], 10 * sizes.lv_wall_cm[0]
    long_semi_axis = length / 1.45
    axial_positions = np.linspace(long_semi_axis - length, long_semi_axis, 2000)
    outer = (radius + wall / 2) ** 2 * (1 - (axial_positions / long_semi_axis) ** 2)
    inner = (radius - wall / 2) ** 2 * np.maximum(1 - (axial_positions / (long_semi_axis - wall)) ** 2, 0)
    return np.pi * np.trapezoid(outer - inner, axial_positions)


def test_voxelized_rotated_half_ellipsoid_matches_analytic_volume_and_centroid():
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    centre = np.array([[21.3, -10.7, 5.1]])
    half = Solid(RegionLabel.SKIN, centre, np.array([[60.0, 40, 25]]), axes, cuts=[Cut(centre, -axes[0])])
    (torso,) = build_torsos(TYPICAL_SIZES, "anterior", 0.1)
    body = voxelize_sources(
        torso._replace(scene=build_scenes([half])[0], defect_centroid_mm=np.zeros(3)), 2.0, 160
    )["body"]
    assert 8 * body.sum() == pytest.approx(2 / 3 * np.pi * 60 * 40 * 25, rel=0.002)
    assert compute_centroid_mm(body, 2.0) == pytest.approx(centre[0] + 3 / 8 * 60 * axes[0], abs=0.05)


def test_typical_torso_has_correct_organ_positions_and_adult_volumes():
    organs = voxelize_sources(build_torsos(TYPICAL_SIZES, "anterior", 0.1)[0], 4.0, 480)
    heart, liver = compute_centroid_mm(organs["heart"], 4.0), compute_centroid_mm(organs["liver"], 4.0)
    assert heart[0] > 20 and heart[1] < -20
    assert liver[0] < -30 and liver[2] < heart[2] - 40
    right_lung, left_lung = np.split(organs["lung"], 2, axis=2)
    assert right_lung.sum() > left_lung.sum()
    litres = {organ: 64e-6 * voxels.sum() for organ, voxels in organs.items()}
    assert 0.12 < litres["heart"] < 0.2 and 1.3 < litres["liver"] < 2.2 and 3 < litres["lung"] < 5.5


def test_outline_with_breasts_extends_anteriorly_by_breast_size():
    flat, full = (
        build_torsos(TYPICAL_SIZES._replace(breast_cm=np.array([cm])), "anterior", 0.1)[0]
        for cm in (0.0, 5.0)
    )
    assert flat.outline_mm[:, 1].min() == pytest.approx(-128.5)
    assert full.outline_mm[:, 1].min() == pytest.approx(-0.93 * 128.5 - 50)


@pytest.mark.parametrize("extent", [0.02, 0.1, 0.5])
@pytest.mark.parametrize("wall", ["anterior", "inferolateral", "septal", "apical"])
def test_voxelized_defect_has_requested_extent_and_is_axially_centred(wall, extent):
    (torso,) = build_torsos(TYPICAL_SIZES, wall, extent)
    defect = voxelize_sources(torso, 2.0, 110)["defect"]
    assert 8 * defect.sum() == pytest.approx(extent * integrate_left_ventricle_mm3(TYPICAL_SIZES), rel=0.015)
    assert compute_centroid_mm(defect, 2.0) == pytest.approx([*torso.defect_centroid_mm[:2], 0], abs=0.2)


def test_defect_walls_follow_standard_cardiac_orientation():
    heart = Heart.from_sizes(TYPICAL_SIZES)
    left, back, up = np.array([heart.build_defect(wall, 0.1)[1][0] for wall in WALLS]).T
    assert (WALLS[up.argmax()], WALLS[up.argmin()]) == ("anterior", "inferior")
    assert WALLS[(left + back).argmax()] == "lateral"
    assert WALLS[(left + back).argmin()] == "septal"
    assert WALLS[(left - back).argmax()] == "apical"


@pytest.mark.parametrize("side", ["lateral", "septal"])
@pytest.mark.parametrize(("prefix", "face"), [("antero", "anterior"), ("infero", "inferior")])
def test_compound_wall_angle_is_between_component_walls(prefix, face, side):
    heart = Heart.from_sizes(TYPICAL_SIZES)
    direction, toward_face, toward_side = (
        heart.axes[0, 1:] @ heart.build_defect(wall, 0.1)[1][0] for wall in (prefix + side, face, side)
    )
    cosines = np.array([toward_face, toward_side]) @ direction / (direction @ direction)
    assert np.degrees(np.arccos(cosines)) == pytest.approx([60, 30])


@given(sizes=any_sizes, wall=st.sampled_from(WALLS), extent=st.floats(0.01, 0.5))
def test_slice_for_any_sizes_has_disjoint_organs_and_contains_defect(sizes, wall, extent):
    (torso,) = build_torsos(sizes, wall, extent)
    *organs, defect = voxelize_sources(torso, 2.0, 2).values()
    filled = sum(organs)
    assert np.min(organs) >= 0 and filled.max() <= 1 + 1e-6
    assert not filled[:, [0, -1]].any() and not filled[:, :, [0, -1]].any()
    assert (defect <= organs[0]).all()
    assert defect.sum() > 2


def test_projection_with_coarse_voxels_matches_fine_voxels():
    (torso,) = build_torsos(TYPICAL_SIZES, "inferior", 0.1)
    camera, collimators = Camera((-45.0, 15.0, 90.0), 64, 8.0, row_count=4), [PRESETS["siemens-lehr"]]
    coarse = project_torso(torso, camera, collimators)[0]
    fine = project_volume(
        voxelize_torso(torso, 1.5, (80, *compute_grid_shape(torso, 1.5))), camera, collimators
    )[0]
    for source, expected in zip(coarse, fine, strict=True):
        assert np.linalg.norm(source - expected) < 0.02 * np.linalg.norm(expected)
