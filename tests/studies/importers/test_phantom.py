from itertools import permutations, product

import nibabel
import numpy as np
import pandas as pd
import pytest

from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.phantom import read_phantoms
from idealobs.studies.spec.imports import Phantoms
from tests.support.file_writers import VOLUME_FORMATS, make_asymmetric_phantom, write_interfile, write_volume

LABELS = make_asymmetric_phantom()
MU = np.float32([0, 0.15, 0.04, 0.16, 0.16])[LABELS]
VOXEL_MM = (12.5, 14.1, 16.0)
ORGANS = {"body": 1, "lung": 2, "heart": 3}
BY_ORGAN = {"body": 0.15, "lung": 0.04, "heart": 0.16}
ORIENTATIONS = ["".join(order) for letters in product("LR", "PA", "SI") for order in permutations(letters)]


def read_phantom(path, **keys):
    defaults = {"organs": ORGANS, "defect_labels": 4, "attenuation_per_cm": BY_ORGAN}
    (phantom,) = read_phantoms(path, FileAccess(), Phantoms(path=path, **defaults | keys))
    return phantom


def read_manifest(directory, keys, file_format="nifti", **volumes):
    files = {
        name: write_volume(directory / name, values, VOXEL_MM, file_format)
        for name, values in volumes.items()
    }
    (path := directory / "all.csv").write_text(
        f"{','.join(files)}\n{','.join(p.name for p, _ in files.values())}"
    )
    return read_phantom(path, **files["labels"][1] | keys)


@pytest.mark.parametrize("file_format", VOLUME_FORMATS)
def test_read_phantoms_in_all_48_orientations_returns_same_phantom(tmp_path, file_format):
    for orientation in ORIENTATIONS:
        path, keys = write_volume(tmp_path / "labels", LABELS, VOXEL_MM, file_format, orientation)
        phantom = read_phantom(path, **keys)
        assert (phantom.organs, phantom.voxel_mm) == (("body", "heart", "lung"), VOXEL_MM[::-1])
        np.testing.assert_array_equal(phantom.labels.T, np.array([0, 1, 3, 2, 2])[LABELS])
        np.testing.assert_array_equal(phantom.defect.T, LABELS == 4)
        np.testing.assert_array_equal(phantom.attenuation_per_cm.T, MU)


@pytest.mark.parametrize(("unit", "factor"), [("per_cm", 1), ("per_mm", 0.1), ("per_pixel", 1.25)])
def test_read_phantoms_with_map_and_defect_volume_matches_labels(tmp_path, unit, factor):
    keys = {"attenuation_per_cm": None, "attenuation_unit": unit, "defect_labels": None}
    volumes = {"labels": np.minimum(LABELS, 3), "attenuation": MU * factor, "defect": 75.0 * (LABELS == 4)}
    phantom = read_manifest(tmp_path, keys, "raw", **volumes)
    np.testing.assert_allclose(phantom.attenuation_per_cm.T, MU, rtol=1e-6)
    np.testing.assert_array_equal(phantom.defect.T, LABELS == 4)


@pytest.mark.parametrize(("other_labels", "expected"), [("body", 1), ("none", 0)])
def test_read_phantoms_with_other_labels_assigns_organ_and_attenuation(tmp_path, other_labels, expected):
    labels = LABELS.copy()
    labels[10, 15] = 77
    path, _ = write_volume(tmp_path / "labels", labels, VOXEL_MM, "nifti")
    phantom = read_phantom(path, other_labels=other_labels, attenuation_per_cm=BY_ORGAN | {"77": 0.25})
    assert set(phantom.labels[:, 15, 10]) == {expected}
    assert set(phantom.attenuation_per_cm[:, 15, 10]) == {0.25}


@pytest.mark.parametrize(
    ("volumes", "cause"),
    [
        ({"attenuation": MU / 10}, r'attenuation\.nii\.gz: .*unit is wrong; set attenuation_unit = "per_mm"'),
        ({"attenuation": (MU / 0.154 - 1) * 1000}, "unit is wrong; convert the map"),
        ({"attenuation": np.where(LABELS == 2, np.nan, MU)}, r"attenuation\.nii\.gz: .*NaN"),
        ({"attenuation": MU[:-5]}, r"labelled voxels of labels\.nii\.gz are outside this attenuation map"),
        ({"attenuation": MU[:, :, ::-1]}, "the map is mirrored head-feet"),
        ({"defect": np.uint8(4) * (LABELS > 1)}, r"defect\.nii\.gz: the defect is larger than its heart"),
        ({"defect": 0 * LABELS}, "no voxel belongs to the defect"),
        ({"labels": LABELS * 0.3}, "0.3 is not a label"),
        ({"labels": np.where(LABELS == 0, 9, LABELS)}, "labels 9 belong to no organ"),
        ({"labels": np.where(LABELS == 2, 1, LABELS)}, "no voxel has a label of lung"),
        ({"lesion": LABELS}, "unknown column of files 'lesion'"),
    ],
)
def test_read_phantoms_with_invalid_volume_names_file_and_cause(tmp_path, volumes, cause):
    keys = {"attenuation_per_cm": None, "attenuation_unit": "per_cm", "organs": ORGANS | {"heart": [3, 4]}}
    with pytest.raises(InputError, match=cause):
        read_manifest(tmp_path, keys, **{"labels": LABELS, "attenuation": MU} | volumes)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shape": None}, "has no header"),
        ({"shape": (24, 18, 11)}, "truncated"),
        ({"voxel_mm": None}, "does not specify the voxel size"),
        ({"voxel_mm": (0.3125,) * 3}, "widths are in cm"),
        ({"attenuation_per_cm": {organ: mu / 10 for organ, mu in BY_ORGAN.items()}}, "unit is wrong"),
        ({"attenuation_per_cm": {"heart": 0.15}}, "has no body, lung"),
        ({"attenuation_per_cm": None}, "give either maps"),
        ({"defect_labels": None}, "there is no defect"),
    ],
)
def test_read_phantoms_with_invalid_raw_settings_raises(tmp_path, change, cause):
    path, keys = write_volume(tmp_path / "labels", LABELS, VOXEL_MM, "raw")
    with pytest.raises(InputError, match=rf"labels\.bin: .*{cause}"):
        read_phantom(path, **keys | change)


def test_read_phantoms_with_ambiguous_orientation_requires_key(tmp_path):
    nibabel.save(nibabel.Nifti1Image(LABELS, None), tmp_path / "bare.nii")
    write_volume(tmp_path / "analyze", LABELS, VOXEL_MM, "analyze")
    write_interfile(tmp_path / "prone.hv", LABELS.T, {"patient rotation": "prone"})
    for name in ("bare.nii", "analyze.hdr", "analyze.img", "prone.hv"):
        with pytest.raises(InputError, match='as in orientation = "LPS"'):
            read_phantom(tmp_path / name)
        phantom = read_phantom(tmp_path / name, orientation="lps", voxel_mm=VOXEL_MM)
        np.testing.assert_array_equal(phantom.defect.T, LABELS == 4)


@pytest.mark.parametrize(
    ("name", "save"), [("a.csv", pd.DataFrame.to_csv), ("a.xlsx", pd.DataFrame.to_excel)]
)
def test_read_phantoms_with_single_column_manifest_accepts_spaces(tmp_path, name, save):
    path, _ = write_volume(tmp_path / "patient one", LABELS, VOXEL_MM, "nifti")
    save(pd.DataFrame({"Labels": [path.name]}), tmp_path / name, index=False)
    np.testing.assert_array_equal(read_phantom(tmp_path / name).defect.T, LABELS == 4)


def test_read_phantoms_with_inactive_label_requires_attenuation(tmp_path):
    labels = LABELS.copy()
    labels[10, 15] = 77
    path, _ = write_volume(tmp_path / "labels", labels, VOXEL_MM, "nifti")
    with pytest.raises(InputError, match="attenuation_per_cm has no 77"):
        read_phantom(path, other_labels="none")
