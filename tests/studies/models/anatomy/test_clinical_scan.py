from math import erf, log, sqrt

import numpy as np
import pytest

from idealobs.engine.phantom import patient
from idealobs.studies import Study
from idealobs.studies.errors import InputError, StudyError
from idealobs.studies.models.anatomy.model import AnatomyModel
from idealobs.studies.models.anatomy.spec import heart
from idealobs.studies.models.anatomy.spec.population import Population
from idealobs.studies.models.registry import create_model
from idealobs.studies.population_export import export_population
from tests.support.import_factories import make_phantom_study, resolve_study

LEHR = {"name": "LEHR", "collimator": "siemens-lehr"}
STUDY = Study.from_dict(
    {
        "background": {"kind": "anatomy", "anatomies": 2, "protocols": ["pooled"]},
        "acquisition": {"geometry": "slice", "views": 2, "activity_mbq": 900, "seconds": 60},
        "systems": [LEHR],
    }
)
SCATTER = {"acquisition.scatter": True}
POPULATION = {"background.protocols": ["population"]}
PATIENT_SETTINGS = {
    "background.heart_position": {},
    "background.heartbeat_fwhm_mm": 8,
    "background.digestive_organs": True,
}


def create_point_model(arrays, changes):
    return create_model(STUDY.replace(changes).points[0].study, arrays)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (SCATTER | {"acquisition.energy_window_percent": 5}, "window_percent: .* from 10 to 40, not at 5"),
        ({"acquisition.intrinsic_fwhm_mm": 11}, "from 1 to 10"),
        ({"systems.acquisition.intrinsic_fwhm_mm": 11}, "from 1 to 10"),
        ({"background.heart_position.heart_left_cm": 3}, "-2 to 2 cm"),
        ({"acquisition.energy_window_percent": 15}, "only a scan with scatter"),
        ({"systems.acquisition.energy_window_percent": 15}, r"systems\[0\].*only a scan with scatter"),
        ({"systems.acquisition.counts": 15}, "unknown key"),
        ({"systems.acquisition.radius_mm": 200}, r"systems\[0\]\.acquisition\.radius_mm: only a circle"),
        ({"systems.acquisition.views": 4, "sweep": {"acquisition.views": [2, 3]}}, "overrides the sweep"),
        (SCATTER | {"acquisition.attenuation": False}, "set attenuation = true"),
        ({"ideal.model_scatter": False}, "the images have no scatter"),
        ({"background.activity.gut": 1}, "needs background.digestive_organs"),
        (
            {"acquisition.intrinsic_fwhm_mm": 7, "systems.collimator": {"fwhm_mm": 6, "hole_length_mm": 25}},
            "fwhm_mm: must be above the camera's intrinsic 7 mm",
        ),
    ],
)
def test_study_unsupported_setting_is_refused(changes, message):
    with pytest.raises(StudyError, match=message):
        STUDY.replace(changes)


def test_heartbeat_range_in_spec_equals_the_engine_range():
    assert heart.MOTION_FWHM_RANGE_MM == patient.MOTION_FWHM_RANGE_MM


def test_points_system_acquisition_equal_the_swept_acquisition():
    study = STUDY.replace({"acquisition": {"counts": 9000, "scatter": True}})
    changes = {"views": [0, 90], "energy_window_percent": 30}
    (point,) = study.replace({"systems.acquisition": changes}).points
    expected = study.replace(
        {f"acquisition.{key}": value for key, value in changes.items()}
        | {"reference_acquisition": {"scatter": True}}
    )
    assert point.study.fingerprint == expected.fingerprint
    (swept,) = study.replace({"sweep": {"acquisition.energy_window_percent": [30]}}).points
    assert swept.study.dose_acquisition == point.study.dose_acquisition == study.acquisition


def test_collimator_fwhm_on_another_detector_is_the_system_resolution(arrays):
    changes = {"acquisition.intrinsic_fwhm_mm": 2, "systems.collimator": {"fwhm_mm": 8, "hole_length_mm": 25}}
    holes = create_point_model(arrays, changes).source.holes
    assert holes.compute_fwhm_mm(intrinsic_fwhm_mm=2) == pytest.approx(8)


def test_database_unmodelled_scatter_holds_the_primary_photons_in_the_window(arrays):
    blur = {"background.heartbeat_fwhm_mm": 4}  # All three models then use one projector.
    window = blur | SCATTER | {"acquisition.energy_window_percent": 10}
    scatter_free, matched, mismatched = (
        create_point_model(arrays, changes)
        for changes in (blur, window, window | {"ideal.model_scatter": False})
    )
    acceptance = erf(5 / (9 / sqrt(8 * log(2))) / sqrt(2))
    assert mismatched.database.totals == pytest.approx(acceptance * scatter_free.database.totals, rel=1e-5)
    assert (matched.database.totals.sum(axis=1) > 1.05 * mismatched.database.totals.sum(axis=1)).all()
    assert np.array_equal(*(model.simulate_cases(range(2)).backgrounds for model in (matched, mismatched)))
    arms = [model.create_ideal_observers()[0].list_arms()[0] for model in (matched, mismatched)]
    assert [arm.true_ratio for arm in arms] == [True, False]


def test_phantoms_unmodelled_scatter_is_only_in_the_patients(arrays, tmp_path):
    study = make_phantom_study(tmp_path, scatter=True).replace({"ideal.model_scatter": False})
    model = create_model(resolve_study(study, arrays).points[0].study, arrays)
    assert (model.patient_pool.map_arrays(arrays).totals > model.database.totals).all()


def test_population_model_clinical_settings_projects_as_the_database(arrays):
    changes = SCATTER | PATIENT_SETTINGS
    pool, population = (
        create_point_model(arrays, overrides) for overrides in (changes, changes | POPULATION)
    )
    (builder,) = pool.source.list_shard_builders()
    offsets_cm = builder.sample_heart_offsets_cm()
    points = np.column_stack([*builder.sample_sizes()[1:], offsets_cm])
    components = population.patient_model.compute_components(points)
    assert offsets_cm.all()
    assert pool.organs == ("heart", "body", "gallbladder", "gut", "liver", "lung")
    for organ, projections in zip(pool.organs, pool.database.projections, strict=False):
        assert np.array_equal(projections, components[:, population.scan.organs.index(organ)])


def test_moments_with_uptake_variation_predict_the_variance_of_new_patients(arrays):
    """Only the uptake modes vary, so a covariance without them would predict the noise alone."""
    sizes = {key: (size.min + size.max) / 2 for key, size in Population().men}
    changes = POPULATION | {
        "background.population": {"female_fraction": 0, "men": sizes},
        "background.activity": {"heart": 1, "liver": 0.4, "lung": 0.1, "body": 0.1},
        "background.uptake_variation": {"sd": 0.2},
        "acquisition.seconds": 6000,
    }
    model, case_count = create_point_model(arrays, changes | {"signal.severity": 0.01}), 150
    moments = model.compute_moments()
    predicted = np.vdot(moments.signal, moments.covariance(moments.signal[None]))
    outputs = np.tensordot(model.simulate_cases(range(case_count)).images, moments.signal, 2)
    relative_error = sqrt(2 / case_count + 2 / model.study.training_anatomy_count)
    assert predicted > 10 * np.vdot(moments.signal**2, moments.mean)
    assert outputs.var(ddof=1) == pytest.approx(predicted, rel=3 * relative_error)


def test_population_model_uptake_variation_reaches_parameters_pictures_and_methods(arrays):
    changes = SCATTER | PATIENT_SETTINGS | POPULATION | {"background.uptake_variation": {}}
    volume = {"acquisition.geometry": "volume", "acquisition.rows": 2}
    model = create_point_model(arrays, changes | volume | {"ideal.model_scatter": False})
    assert "uptake_mode_1" in model.patient_model.linear_names
    assert model.observer_model.is_misspecified
    assert not model.patient_model.is_misspecified
    assert not model.is_observer_matched
    assert model.render_case(0, model.simulate_cases(range(1)))[0].title == "Activity through the defect"
    methods = str(list(AnatomyModel.describe_methods(model.study)))
    assert methods.count("e assumed") == 4
    assert "omitted the scatter" in methods
    with pytest.raises(InputError, match=r"does not model scatter"):
        AnatomyModel.list_fisher_terms([model.study], arrays, 2)


def test_export_population_patient_setting_is_refused(arrays, tmp_path):
    with pytest.raises(StudyError, match="digestive_organs: the exported files cannot"):
        export_population(STUDY.replace(PATIENT_SETTINGS), tmp_path / "export", arrays)
