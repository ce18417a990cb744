import h5py
import numpy as np
import pandas as pd
import pytest

from idealobs.engine.spect.projector import Volume, project_volume
from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.models.anatomy.model import AnatomyModel
from idealobs.studies.population_export import export_population
from idealobs.studies.spec.study import Study

STUDY = Study.from_dict(
    {
        "background": {"kind": "anatomy", "anatomies": 5, "protocols": ["pooled", "held_out", "matched"]},
        "acquisition": {"geometry": "slice"},
        "systems": [
            {"name": "a/b", "collimator": "siemens-lehr"},
            {"name": "c", "collimator": "siemens-lehs"},
        ],
    }
)


def create_models(study, arrays):
    return [
        AnatomyModel(point.study, arrays)
        for point in AnatomyModel.resolve_imports(study, arrays, FileAccess()).points
    ]


@pytest.mark.parametrize("sweep", [{}, {"acquisition.counts": [1000, 4000]}])
def test_exported_study_simulates_same_cases(tmp_path, arrays, sweep):
    study = STUDY.replace({"sweep": sweep})
    exported = Study.load(export_population(study, tmp_path / "export", arrays, phantoms=0))
    for original, reimported in zip(
        create_models(study, arrays), create_models(exported, arrays), strict=True
    ):
        assert (
            reimported.create_ideal_observers()[0].list_arms()
            == original.create_ideal_observers()[0].list_arms()
        )
        expected, found = original.simulate_cases(range(6)), reimported.simulate_cases(range(6))
        np.testing.assert_allclose(found.backgrounds, expected.backgrounds, rtol=1e-5)
        np.testing.assert_allclose(found.signals, expected.signals, rtol=1e-5, atol=1e-12)
    assert Study.load(tmp_path / "export" / "generated.toml") == study


@pytest.mark.parametrize("geometry", ["slice", "volume"])
def test_exported_phantoms_project_to_exported_projections(tmp_path, arrays, geometry):
    dose = {"acquisition.activity_mbq": 300, "acquisition.seconds": 10}
    study = STUDY.replace({"acquisition.geometry": geometry, **dose})
    output_directory = export_population(study, tmp_path / "export", arrays, phantoms=2).parent
    model = create_models(study, arrays)[0]
    with (
        h5py.File(output_directory / "phantoms.h5") as phantoms,
        h5py.File(output_directory / "projections-1.h5") as projections,
    ):
        assert len(phantoms["heart"]) == 2
        heart = phantoms["heart"][1:] * phantoms["heart"].attrs["scale_factor"]
        voxel_mm, middle = (phantoms.attrs["voxel_mm"],) * 3, (heart.shape[1] - 1) / 2
        volume = Volume(heart, phantoms["attenuation_per_cm"][1] / 10, voxel_mm, middle, partial_volumes=True)
        image = project_volume(volume, study.acquisition.camera, [study.systems[0].collimator.holes])[0, 0]
        expected = projections["heart"][1]
        np.testing.assert_allclose(
            model.source.compute_scale(model.mean_activities) * image, expected, atol=0.01 * expected.max()
        )
        np.testing.assert_allclose(
            pd.read_csv(output_directory / "anatomies.csv").lv_radius_cm, projections["lv_radius"]
        )


def test_export_to_nonempty_directory_raises(tmp_path, arrays):
    (tmp_path / "study.toml").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        export_population(STUDY, tmp_path, arrays)
    assert (tmp_path / "study.toml").read_text() == "mine"


def test_export_when_interrupted_leaves_no_files(tmp_path, arrays):
    def interrupt(activity, done, total):
        if activity == "writing phantoms":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        export_population(STUDY, tmp_path / "export", arrays, progress=interrupt)
    assert not any((tmp_path / "export").iterdir())


def test_export_without_single_generated_population_raises(tmp_path, arrays, data):
    with pytest.raises(InputError, match="generates no torsos"):
        export_population(Study.load(data / "studies/imported_database.toml"), tmp_path / "export", arrays)
    with pytest.raises(InputError, match=r"sweep.signal.extent: an export holds one population"):
        export_population(
            STUDY.replace({"sweep": {"signal.extent": [0.1, 0.2]}}), tmp_path / "export", arrays
        )
