import numpy as np
import pytest

from idealobs.studies.errors import InputError
from idealobs.studies.execution.plan import Plan
from idealobs.studies.file_access import FileAccess
from idealobs.studies.models.anatomy.preview import preview, preview_study
from tests.support.file_writers import (
    make_asymmetric_phantom,
    make_small_database,
    write_database,
    write_volume,
)
from tests.support.import_factories import VOXEL_MM, make_phantom_study, make_projection_study, resolve_study

DATABASE = make_small_database(4, (3, 2, 8))


def test_preview_of_study_reports_shapes_and_counts_and_stores_nothing(tmp_path, arrays):
    table, images = preview(make_projection_study(write_database(tmp_path, DATABASE)), arrays)
    body = table.set_index("array").loc["S0: body"]
    assert (body["shape"], body["mean"]) == ("4 x 3 x 2 x 8", pytest.approx(DATABASE["body"].sum() / 4))
    np.testing.assert_allclose(images[0].values, DATABASE["body"][0].reshape(6, 8))
    assert not list(arrays.root.iterdir())


@pytest.mark.parametrize("file_format", ["matlab5", "csv of interfile"])
def test_preview_of_database_file_validates_all_defects(tmp_path, file_format):
    table, images = preview(
        write_database(tmp_path, DATABASE | {"defect_apex": DATABASE["heart"] / 2}, file_format)
    )
    assert list(table["array"]) == ["body", "heart", "defect", "defect_apex", "lv_radius"]
    assert len(images) == 4
    with pytest.raises(InputError, match="larger than its heart"):
        preview(write_database(tmp_path, DATABASE | {"defect_apex": DATABASE["heart"] * 2}, file_format))


def test_preview_of_phantoms_reports_volumes_and_radiological_orientation(tmp_path):
    table, (axial, coronal, _) = preview(make_phantom_study(tmp_path, "raw", "RAI"))
    volumes = table[table["quantity"] == "volume (mL)"].set_index("array")["mean"]
    assert volumes["heart"] == pytest.approx(6 * 6 * 5 * np.prod(VOXEL_MM) / 1000)
    assert np.argwhere(axial.values == 4).mean(axis=0).tolist() == [3.5, 17]
    assert np.argwhere(coronal.values == 4).mean(axis=0).tolist() == [5, 17]


def test_preview_of_label_volume_counts_labels(tmp_path):
    path, _ = write_volume(tmp_path / "labels", make_asymmetric_phantom(), VOXEL_MM, "nifti")
    assert list(preview(path).table["mean"][1:]) == np.bincount(make_asymmetric_phantom().ravel()).tolist()


def test_preview_outside_allowed_directories_raises(tmp_path):
    with pytest.raises(InputError, match="outside the directories"):
        preview(write_database(tmp_path, DATABASE), access=FileAccess((tmp_path / "uploads",)))


def test_preview_study_plan_equals_imported_plan(tmp_path, arrays):
    def get_plan_requirements(study):
        plan = Plan(study, arrays)
        return plan.dependencies, [system.seconds_per_pair for system in plan.scorers]

    for study in (make_projection_study(write_database(tmp_path, DATABASE)), make_phantom_study(tmp_path)):
        before_import = get_plan_requirements(preview_study(study, arrays, FileAccess())[1])
        assert before_import == get_plan_requirements(resolve_study(study, arrays))
