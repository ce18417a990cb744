"""Affines, resampling and anatomy checks, on an asymmetric torso."""

from itertools import product

import nibabel
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.phantom import read_phantoms
from idealobs.studies.spec.imports import Phantoms
from tests.support.file_writers import AFFINE_SUFFIXES, make_asymmetric_phantom, write_interfile, write_volume

LIVER = 5
LABELS = make_asymmetric_phantom()
LABELS[3:10, 5:14, :3] = LIVER
ATTENUATION = np.float32([0, 0.15, 0.04, 0.16, 0.16, 0.17])[LABELS]
VOXEL_MM = np.array([12.5, 14.1, 16.0])
ORIGIN_MM = np.array([-140.3, 22.0, 905.5])
ORGANS = {"body": 1, "lung": 2, "heart": 3, "liver": LIVER}
BY_ORGAN = {"body": 0.15, "lung": 0.04, "heart": 0.16, "liver": 0.17}


def read_phantom(labels_path, attenuation_path=None, access=None, **keys):
    path, defaults = labels_path, {"attenuation_per_cm": BY_ORGAN}
    if attenuation_path:
        path, defaults = labels_path.with_name("phantoms.csv"), {"attenuation_unit": "per_cm"}
        path.write_text(f"labels,attenuation\n{labels_path.name},{attenuation_path.name}\n")
    settings = Phantoms(path=path, organs=ORGANS, defect_labels=4, **defaults | keys)
    (phantom,) = read_phantoms(path, access or FileAccess(), settings)
    return phantom


def assert_is_reference(phantom):
    np.testing.assert_array_equal(phantom.labels.T, np.array([0, 1, 4, 2, 2, 3])[LABELS])
    np.testing.assert_array_equal(phantom.defect.T, LABELS == 4)
    np.testing.assert_array_equal(phantom.attenuation_per_cm.T, ATTENUATION, strict=True)
    assert phantom.voxel_mm == tuple(VOXEL_MM[::-1])


@pytest.mark.parametrize(("labels_suffix", "map_suffix"), list(product(AFFINE_SUFFIXES, repeat=2)))
def test_read_phantoms_with_mixed_formats_orientations_and_origins_is_exact(
    tmp_path, labels_suffix, map_suffix
):
    padded = np.pad(ATTENUATION, ((2, 0), (1, 3), (0, 1)))
    padded_origin_mm = ORIGIN_MM - (2, 1, 0) * VOXEL_MM
    for first, second in (("RAS", "LPI"), ("ASL", "IRP")):
        labels, _ = write_volume(tmp_path / "labels", LABELS, VOXEL_MM, labels_suffix, first, ORIGIN_MM)
        attenuation, _ = write_volume(tmp_path / "mu", padded, VOXEL_MM, map_suffix, second, padded_origin_mm)
        assert_is_reference(read_phantom(labels, attenuation))


@pytest.mark.parametrize("file_format", ["raw", "interfile", "nifti"])
@pytest.mark.parametrize("orientation", ["RAI", "SLA"])
def test_read_phantoms_with_one_origin_missing_aligns_fields_of_view(tmp_path, file_format, orientation):
    for values, other_values, step in ((LABELS, ATTENUATION, 1), (ATTENUATION, LABELS, -1)):
        first, keys = write_volume(tmp_path / "first", values, VOXEL_MM, file_format)
        second, _ = write_volume(tmp_path / "second", other_values, VOXEL_MM, ".mha", orientation, ORIGIN_MM)
        keys.pop("orientation", None)
        assert_is_reference(read_phantom(*(first, second)[::step], **keys))


def test_read_phantoms_with_two_zero_origins_and_opposite_axes_aligns_fields_of_view(tmp_path):
    labels, _ = write_volume(tmp_path / "labels", LABELS, VOXEL_MM, "nifti", "LPS")
    attenuation, _ = write_volume(tmp_path / "mu", ATTENUATION, VOXEL_MM, "nifti", "RAS")
    assert_is_reference(read_phantom(labels, attenuation))


def test_read_phantoms_with_finer_map_interpolates_linearly(tmp_path):
    fine_mm = VOXEL_MM / 2
    gradient = 0.15 + 1e-4 * fine_mm[0] * np.indices(2 * np.array(LABELS.shape), np.float32)[0] - 0.02
    labels, _ = write_volume(tmp_path / "labels", LABELS, VOXEL_MM, ".nii", "LPS", ORIGIN_MM)
    attenuation, _ = write_volume(tmp_path / "mu", gradient, fine_mm, ".nrrd", "RAS", ORIGIN_MM - fine_mm / 2)
    expected = 0.13 + 1e-4 * (VOXEL_MM[0] * np.arange(len(LABELS)) + fine_mm[0] / 2)
    np.testing.assert_allclose(
        read_phantom(labels, attenuation).attenuation_per_cm[4, 5], expected, rtol=1e-5
    )


@pytest.mark.parametrize("file_format", ["interfile", ".nii"])
def test_read_phantoms_with_voxel_size_rounding_does_not_interpolate(tmp_path, file_format):
    labels, _ = write_volume(tmp_path / "labels", LABELS, VOXEL_MM, file_format)
    attenuation, _ = write_volume(tmp_path / "mu", ATTENUATION, VOXEL_MM + 2e-4, file_format)
    assert_is_reference(read_phantom(labels, attenuation))


def test_read_phantoms_with_different_grids_and_no_origin_raises(tmp_path):
    labels, _ = write_volume(tmp_path / "labels", LABELS, VOXEL_MM, "interfile")
    attenuation, _ = write_volume(tmp_path / "mu", ATTENUATION[:-1], VOXEL_MM, "interfile")
    with pytest.raises(InputError, match=r"23 x 18 x 10 voxels .* labels\.hv is 24 x 18 x 10 .* no origin"):
        read_phantom(labels, attenuation)


def test_read_phantoms_with_oblique_affine_preserves_organ_positions(tmp_path):
    rotation = Rotation.from_euler("z", 15, degrees=True).as_matrix()
    affine = nibabel.affines.from_matvec(np.diag([-1, -1, 1]) @ rotation * VOXEL_MM / 3)
    fine_labels = LABELS.repeat(3, 0).repeat(3, 1).repeat(3, 2)
    nibabel.save(nibabel.Nifti1Image(fine_labels, affine), tmp_path / "oblique.nii")
    organs = read_phantom(tmp_path / "oblique.nii").labels.T

    def compute_offset_mm(heart, liver):
        return (np.argwhere(heart).mean(axis=0) - np.argwhere(liver).mean(axis=0)) * VOXEL_MM / 3

    expected_mm = rotation @ compute_offset_mm(np.isin(fine_labels, (3, 4)), fine_labels == LIVER)
    np.testing.assert_allclose(compute_offset_mm(organs == 2, organs == 3), expected_mm, atol=1)


@pytest.mark.parametrize("orientation", ["".join(codes) for codes in product("LR", "PA", "SI")][1:])
def test_anatomy_check_with_mirrored_axes_suggests_true_orientation(tmp_path, orientation):
    path, _ = write_volume(tmp_path / "labels", LABELS, VOXEL_MM, "interfile", orientation)
    with pytest.raises(InputError, match=f'orientation = "{orientation}" would pass.*check_anatomy = false'):
        read_phantom(path)
    assert read_phantom(path, check_anatomy=False).defect.sum() == np.sum(LABELS == 4)


def test_anatomy_check_with_scaled_slice_spacing_suggests_voxel_size(tmp_path):
    path, _ = write_volume(tmp_path / "labels", LABELS, (10, 10, 100), ".nii")
    with pytest.raises(InputError, match=r"heart is 1,980\.0 mL.* voxel_mm = \[10, 11, 10\] would pass"):
        read_phantom(path, voxel_mm=(10, 11, 100))


@pytest.mark.parametrize("key", [{"originating system": "simind"}, {"!version of keys": "STIR3.0"}])
def test_read_phantoms_from_stir_or_simind_defaults_to_lpi(tmp_path, key):
    path = write_interfile(tmp_path / "labels.hv", LABELS[:, :, ::-1].T, key)
    assert_is_reference(read_phantom(path, voxel_mm=tuple(VOXEL_MM)))


def test_read_phantoms_without_body_label_assigns_map_tissue_to_other_labels(tmp_path):
    labels, _ = write_volume(tmp_path / "labels", np.where(LABELS == 1, 0, LABELS), VOXEL_MM, ".nii")
    attenuation, _ = write_volume(tmp_path / "mu", ATTENUATION, VOXEL_MM, ".nii")
    assert_is_reference(read_phantom(labels, attenuation, other_labels="body"))


def test_read_phantoms_with_body_label_leaves_couch_inactive(tmp_path):
    with_couch = ATTENUATION.copy()
    with_couch[:, -1] = 0.05
    labels, _ = write_volume(tmp_path / "labels", LABELS, VOXEL_MM, ".nii")
    attenuation, _ = write_volume(tmp_path / "mu", with_couch, VOXEL_MM, ".nii")
    assert not read_phantom(labels, attenuation, other_labels="body").labels[:, -1].any()


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("byte_order", ["little", "big"])
def test_read_phantoms_with_any_raw_dtype_is_exact(tmp_path, dtype, byte_order):
    path = tmp_path / "labels.raw"
    path.write_bytes(LABELS.astype(np.dtype(dtype).newbyteorder(byte_order)).tobytes(order="F"))
    keys = {"shape": LABELS.shape, "voxel_mm": tuple(VOXEL_MM), "byte_order": byte_order}
    assert_is_reference(read_phantom(path, dtype=np.dtype(dtype).name, **keys))
    if dtype != "f2":
        assert_is_reference(read_phantom(path, **keys))


@pytest.mark.parametrize("suffix", AFFINE_SUFFIXES)
def test_read_phantoms_through_symbolic_links_to_unnamed_blobs_is_exact(tmp_path, suffix):
    path, _ = write_volume(tmp_path / "labels", LABELS, VOXEL_MM, suffix)
    for index, file in enumerate(list(tmp_path.iterdir())):
        file.symlink_to(file.rename(tmp_path / f"blob{index}"))
    assert_is_reference(read_phantom(path))


@pytest.mark.parametrize("suffix", [".mhd", ".nhdr", ".hdr"])
def test_read_phantoms_with_data_outside_allowed_directories_raises(tmp_path, suffix):
    (uploads := tmp_path / "uploads").mkdir()
    path, _ = write_volume(uploads / "labels", LABELS, VOXEL_MM, suffix)
    (data_path,) = set(uploads.iterdir()) - {path}
    data_path.symlink_to(data_path.rename(tmp_path / "private"))
    with pytest.raises(InputError, match="data file cannot be read"):
        read_phantom(path, access=FileAccess((uploads,)))


@pytest.mark.parametrize("suffix", AFFINE_SUFFIXES)
def test_read_phantoms_with_truncated_data_raises(tmp_path, suffix):
    path, _ = write_volume(tmp_path / "labels", LABELS, VOXEL_MM, suffix)
    (data_path,) = set(tmp_path.iterdir()) - {path} or {path}
    data_path.write_bytes(data_path.read_bytes()[:-40])
    with pytest.raises(InputError, match="truncated"):
        read_phantom(path)
