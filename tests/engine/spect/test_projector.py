import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates
from scipy.special import ndtr

from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import PRESETS
from idealobs.engine.spect.projector import Volume, project_volume

LEHR, LEHS = PRESETS["siemens-lehr"], PRESETS["siemens-lehs"]
WATER_PER_MM = 0.0154
FWHM_PER_SIGMA = np.sqrt(8 * np.log(2))


def compute_centres(count, width):
    return width * (np.arange(count) - (count - 1) / 2)


def make_circular_camera(angles, radius_mm, **settings):
    return Camera(tuple(angles), circular=True, clearance_mm=0.0, min_radius_mm=radius_mm, **settings)


def make_point_source(x_mm, y_mm, z_mm=0):
    """Return a volume with a 1 mm^3 source at the given position and no attenuation."""
    sources = np.zeros((1, 11, 121, 121), np.float32)
    sources[0, 5 + z_mm, 60 + y_mm, 60 + x_mm] = 1
    return Volume(sources, np.zeros_like(sources[0]), (1.0, 1.0, 1.0), 5.0)


def make_disc(radius_mm, pixel_mm):
    axis = compute_centres(2 * int(radius_mm / pixel_mm) + 5, pixel_mm)
    return np.clip(0.5 + (radius_mm - np.hypot(*np.meshgrid(axis, axis))) / pixel_mm, 0, 1)[None]


def make_asymmetric_volume(shape, voxel_mm, centre_slice, seed=0):
    """Return a volume of Gaussian activity and attenuation blobs at random positions."""
    rng = np.random.default_rng(seed)
    positions = np.stack(np.meshgrid(*map(compute_centres, shape, voxel_mm), indexing="ij"), axis=-1)
    blobs = [np.exp(-(((positions - rng.uniform(-25, 25, 3)) / 18) ** 2).sum(axis=-1)) for _ in range(4)]
    return Volume(np.array(blobs[:2]), 0.03 * (blobs[2] + blobs[3]), voxel_mm, centre_slice)


def measure_centroid_and_fwhm(profile):
    """Return the centroid and FWHM of `profile` from its moments, corrected for 1 mm bins and voxels."""
    axis, fractions = compute_centres(len(profile), 1.0), profile / profile.sum()
    centroid = fractions @ axis
    return centroid, FWHM_PER_SIGMA * np.sqrt(fractions @ (axis - centroid) ** 2 - 2 / 12)


@pytest.mark.parametrize("holes", [LEHR, LEHS])
def test_point_source_at_each_depth_matches_analytic_centroid_fwhm_and_counts(holes):
    angles = [0.0, 33.0, 90.0, 135.0, 180.0, 290.0]
    camera = make_circular_camera(angles, 150.0, bin_count=220, bin_width_mm=1.0, row_count=100)
    for angle, image in zip(
        np.radians(angles), project_volume(make_point_source(30, -50, 4), camera, [holes])[0, 0], strict=True
    ):
        fwhm_mm = holes.compute_fwhm_mm(150 - 30 * np.sin(angle) - 50 * np.cos(angle))
        transaxial, transaxial_fwhm = measure_centroid_and_fwhm(image.sum(axis=0))
        axial, axial_fwhm = measure_centroid_and_fwhm(image.sum(axis=1))
        assert (transaxial, axial) == pytest.approx((30 * np.cos(angle) - 50 * np.sin(angle), -4), abs=0.01)
        assert (transaxial_fwhm, axial_fwhm) == pytest.approx((fwhm_mm, fwhm_mm), rel=0.003)
        assert image.sum() == pytest.approx(1e-3 * holes.efficiency, rel=2e-4)


def test_point_source_on_patient_left_has_high_anterior_bin_index_and_higher_left_peak():
    camera = make_circular_camera([0.0, 90.0, 270.0], 100.0, bin_count=128, bin_width_mm=1.0)
    front, left, right = project_volume(make_point_source(50, 0), camera, [LEHR])[0, 0]
    assert front.argmax() > 100
    assert left.max() > 1.5 * right.max()


def test_point_source_in_disc_is_attenuated_by_path_length():
    water = make_disc(100, 2.0)
    sources = np.zeros((1, *water.shape))
    middle = water.shape[1] // 2
    sources[0, 0, middle - 25, middle + 15] = 1
    volume = Volume(sources, WATER_PER_MM * water, (2.0, 2.0, 2.0), 0.0)
    camera = make_circular_camera(np.arange(0.0, 360, 15), 150.0, bin_count=64, bin_width_mm=4.0)
    attenuated, unattenuated = (
        project_volume(volume, camera._replace(attenuation=on), [LEHR])[0, 0].sum(axis=1)
        for on in (True, False)
    )
    normal_offset_mm = camera.normals @ (30, -50)
    path_mm = np.sqrt(100**2 - 30**2 - 50**2 + normal_offset_mm**2) - normal_offset_mm
    tolerance_mm = 0.2
    np.testing.assert_allclose(-np.log(attenuated / unattenuated) / WATER_PER_MM, path_mm, atol=tolerance_mm)


@pytest.mark.parametrize("pixel_mm", [2.0, 4.0])
@pytest.mark.parametrize("attenuation", [True, False])
def test_projection_of_uniform_disc_matches_chord_integrals(attenuation, pixel_mm):
    water = make_disc(100, pixel_mm)
    volume = Volume(water[None], WATER_PER_MM * water, (pixel_mm,) * 3, 0.0, partial_volumes=True)
    camera = make_circular_camera(
        [0.0, 20.0, 45.0, 250.0], 120.0, bin_count=16, bin_width_mm=8.0, attenuation=attenuation
    )
    chords_mm = 2 * np.sqrt(100**2 - compute_centres(16, 8.0) ** 2)
    effective_chords_mm = -np.expm1(-WATER_PER_MM * chords_mm) / WATER_PER_MM if attenuation else chords_mm
    for view in project_volume(volume, camera, [LEHR])[0, 0]:
        np.testing.assert_allclose(view, LEHR.efficiency * 8 * 8 * effective_chords_mm / 1000, rtol=0.006)


def test_projection_with_anisotropic_voxels_matches_ray_tracing():
    volume = make_asymmetric_volume((12, 30, 44), (5.0, 4.0, 3.0), centre_slice=6.3)
    camera = make_circular_camera(
        [20.0, 115.0, 200.0, 305.0], 110.0, bin_count=24, bin_width_mm=7.0, row_count=5
    )
    z, y, x = np.indices(volume.attenuation_per_mm.shape).reshape(3, -1, 1)
    z_mm, y_mm, x_mm = 5 * (z - 6.3), 4 * (y - 14.5), 3 * (x - 21.5)
    steps_mm = np.arange(1.5, 180, 3.0)
    images = project_volume(volume, camera, [LEHS])[0, 0]
    for angle, image in zip(np.radians(camera.angles_deg), images, strict=True):
        sin, cos = np.sin(angle), np.cos(angle)
        ray = np.broadcast_arrays(z, y - cos * steps_mm / 4, x + sin * steps_mm / 3)
        depth = 3 * map_coordinates(volume.attenuation_per_mm, ray, order=1).sum(axis=1)
        sigma_mm = np.vectorize(LEHS.compute_fwhm_mm)(110 - x_mm * sin + y_mm * cos) / FWHM_PER_SIGMA
        rows = np.diff(ndtr((compute_centres(6, 7.0) + z_mm) / np.sqrt(sigma_mm**2 + 25 / 12)))
        bins = np.diff(ndtr((compute_centres(25, 7.0) - x_mm * cos - y_mm * sin) / np.sqrt(sigma_mm**2 + 1)))
        expected = LEHS.efficiency * 0.06 * (rows.T * volume.sources[0].ravel() * np.exp(-depth)) @ bins
        np.testing.assert_allclose(image, expected, atol=0.005 * expected.max())


def test_projection_of_axially_uniform_volume_matches_slice_in_every_row():
    flat = make_asymmetric_volume((1, 40, 50), (4.0, 4.0, 4.0), centre_slice=0.0)
    extruded = Volume(
        flat.sources.repeat(64, axis=1), flat.attenuation_per_mm.repeat(64, axis=0), flat.voxel_mm, 31.2
    )
    camera = Camera((-45.0, 15.0, 75.0), 32, 8.0)
    slices = project_volume(flat, camera, [LEHR, LEHS])
    for row in np.moveaxis(project_volume(extruded, camera._replace(row_count=4), [LEHR, LEHS]), -2, 0):
        np.testing.assert_allclose(row, slices, rtol=1e-4, atol=1e-9 * slices.max())


def test_projection_without_rows_uses_nearest_slice():
    volume = make_asymmetric_volume((9, 20, 20), (6.0, 6.0, 6.0), centre_slice=5.6)
    single_slice = Volume(volume.sources[:, 6:7], volume.attenuation_per_mm[6:7], volume.voxel_mm, 0.0)
    camera = Camera((10.0,), 32, 8.0)
    np.testing.assert_array_equal(
        project_volume(volume, camera, [LEHR]), project_volume(single_slice, camera, [LEHR])
    )


def test_orbit_radius_is_per_view_for_contour_and_maximum_for_circle():
    outline = np.array([[170.0, 0], [-150, 0], [0, 120], [0, -100]])
    camera = Camera((0.0, 90.0, 180.0), 64, 8.0, clearance_mm=10.0)
    assert camera.compute_radii_mm(outline) == pytest.approx([110, 180, 130])
    assert camera._replace(circular=True, min_radius_mm=150.0).compute_radii_mm(outline) == pytest.approx(
        [180] * 3
    )
    assert camera._replace(circular=True, min_radius_mm=250.0).compute_radii_mm(outline) == pytest.approx(
        [250] * 3
    )


def test_orbit_without_outline_uses_occupied_voxels():
    camera = Camera((0.0, 90.0), 160, 1.0, clearance_mm=60.0)
    for profile in project_volume(make_point_source(30, -50), camera, [LEHS])[0, 0]:
        assert measure_centroid_and_fwhm(profile)[1] == pytest.approx(LEHS.compute_fwhm_mm(60.5), rel=0.003)


@pytest.mark.parametrize(
    "volume",
    [
        make_point_source(0, 0)._replace(centre_slice=500.0),
        make_point_source(0, 0)._replace(sources=np.zeros((1, 11, 121, 121), bool)),
    ],
)
def test_projection_with_no_source_in_field_of_view_is_zero(volume):
    images = project_volume(volume, Camera((0.0,), 8, 8.0, row_count=2), [LEHR])
    assert images.shape == (1, 1, 1, 2, 8)
    assert not images.any()


@given(
    angle=st.floats(-360, 360),
    bin_count=st.integers(1, 40),
    bin_width_mm=st.floats(1, 20),
    row_count=st.none() | st.integers(1, 6),
    centre_slice=st.floats(0, 59),
)
def test_projection_with_additional_collimator_is_bit_identical(
    angle, bin_count, bin_width_mm, row_count, centre_slice
):
    volume = make_asymmetric_volume((60, 14, 17), (3.0, 7.0, 6.0), centre_slice)
    camera = Camera((angle,), bin_count, bin_width_mm, row_count)
    joint_projections = project_volume(volume, camera, [LEHS, LEHR])
    np.testing.assert_array_equal(joint_projections[1], project_volume(volume, camera, [LEHR])[0])
    assert joint_projections.min() >= 0


def test_orbit_with_nonzero_air_attenuation_matches_vacuum():
    """A CT-derived attenuation map is non-zero outside the patient."""
    body = np.pad(make_disc(60, 4.0), ((0, 0), (40, 40), (40, 40)))
    camera = Camera((0.0, 90.0), 64, 4.0)
    in_vacuum, in_air = (
        project_volume(
            Volume(body[None], np.maximum(WATER_PER_MM * body, air), (4.0,) * 3, 0.0), camera, [LEHS]
        )
        for air in (0.0, 2e-5)
    )
    assert np.abs(in_air - in_vacuum).max() < 0.01 * in_vacuum.max()
