"""Format errors, DICOM projections, and the acquisition keys of a database."""

import sys

import numpy as np
import pytest
from pydicom import Dataset
from pydicom.uid import NuclearMedicineImageStorage

from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.database import list_database, read_database
from idealobs.studies.importers.formats import select_array
from tests.support.file_writers import write_interfile

PROJECTIONS = np.arange(1, 6 * 3 * 4 + 1, dtype="<u2").reshape(6, 3, 4)


def write_dicom(path, frames, start_angle=0, **attributes):
    dataset, rotation = Dataset(), Dataset()
    rotation.StartAngle, rotation.RotationDirection = start_angle, "CC"
    dataset.SOPClassUID, dataset.Modality = NuclearMedicineImageStorage, "NM"
    dataset.RotationInformationSequence = [rotation]
    dataset.set_pixel_data(frames, "MONOCHROME2", 16)
    dataset.update(attributes)
    dataset.save_as(path, enforce_file_format=True)
    return path


def read_manifest(directory, rows):
    (path := directory / "files.csv").write_text("\n".join(rows))
    return read_database(list_database(path, FileAccess()), ["heart", "body"])


def test_list_dicom_with_interleaved_detectors_sorts_and_rescales_frames(tmp_path):
    vectors = {"DetectorVector": [1, 2] * 3, "AngularViewVector": [1, 1, 2, 2, 3, 3]}
    path = write_dicom(tmp_path / "a.dcm", PROJECTIONS[[0, 3, 1, 4, 2, 5]], RescaleSlope=0.5, **vectors)
    np.testing.assert_array_equal(select_array(path, FileAccess(), "").read(), PROJECTIONS / 2)


def test_list_dicom_with_two_energy_windows_adds_axis(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", PROJECTIONS, EnergyWindowVector=[1, 1, 1, 2, 2, 2])
    np.testing.assert_array_equal(
        select_array(path, FileAccess(), "").read(), PROJECTIONS.reshape(2, 3, 3, 4)
    )


def test_list_dicom_with_ct_modality_raises(tmp_path):
    with pytest.raises(InputError, match="DICOM with modality 'CT'"):
        select_array(write_dicom(tmp_path / "a.dcm", PROJECTIONS, Modality="CT"), FileAccess(), "")


def test_read_database_with_different_dicom_start_angles_raises(tmp_path):
    write_dicom(tmp_path / "a.dcm", PROJECTIONS)
    write_dicom(tmp_path / "b.dcm", PROJECTIONS, start_angle=90)
    with pytest.raises(InputError, match="'start angle' is 0, but 90"):
        read_manifest(tmp_path, ["heart,body,defect", "a.dcm,b.dcm,a.dcm"])


def test_read_database_compares_radius_within_anatomy_and_angles_across_anatomies(tmp_path):
    pixel_key = "scaling factor (mm/pixel) [1]"
    write_interfile(tmp_path / "a.hs", PROJECTIONS, {"start angle": 0, "radius": 150, pixel_key: 8})
    write_interfile(tmp_path / "b.hs", PROJECTIONS, {"start angle": 360, "radius": 180, pixel_key: 8.0002})
    write_interfile(tmp_path / "c.hs", PROJECTIONS, {"start angle": 45})
    rows = ["heart,body,defect", "a.hs,a.hs,a.hs"]
    assert len(read_manifest(tmp_path, [*rows, "b.hs,b.hs,b.hs"])["heart"]) == 2
    with pytest.raises(InputError, match="'radius' is 180, but 150"):
        read_manifest(tmp_path, [*rows, "b.hs,a.hs,b.hs"])
    with pytest.raises(InputError, match="'start angle' is 45, but 0"):
        read_manifest(tmp_path, [*rows, "c.hs,c.hs,c.hs"])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("b.a03", r"SIMIND data.*\.h03 header"),
        ("b.s", r"STIR data.*\.hs"),
        ("b.tif", "TIFF"),
        ("b.xyz", "xyz"),
    ],
)
def test_read_database_with_unsupported_organ_file_names_format(tmp_path, name, cause):
    write_interfile(tmp_path / "a.hs", PROJECTIONS)
    with pytest.raises(InputError, match=cause):
        read_manifest(tmp_path, ["heart,body,defect", f"a.hs,{name},a.hs"])


def test_read_database_with_unsupported_file_in_notes_column_ignores_it(tmp_path):
    write_interfile(tmp_path / "a.hs", PROJECTIONS)
    database = read_manifest(
        tmp_path, ["heart,body,defect,thumbnail", "a.hs,a.hs,a.hs,a.png", "a.hs,a.hs,a.hs,"]
    )
    assert set(database) == {"heart", "body", "defect"}


@pytest.mark.parametrize(
    ("name", "library", "module"), [("a.mha", "SimpleITK", "itk"), ("a.dcm", "pydicom", "dicom")]
)
def test_list_arrays_without_optional_library_names_extra(tmp_path, monkeypatch, name, library, module):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"idealobs.studies.importers.{module}", raising=False)
    monkeypatch.delattr(f"idealobs.studies.importers.{module}", raising=False)
    with pytest.raises(InputError, match=rf"requires {library}.*\[formats\]"):
        select_array(tmp_path / name, FileAccess(), "")
