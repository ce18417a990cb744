"""Studies of users' own object models."""

import numpy as np
import pytest

from idealobs.studies import (
    GaussianNoise,
    InputError,
    ParametricModel,
    PoissonNoise,
    Study,
    create_normal_prior,
)
from idealobs.studies.models.parametric.storage import compute_digest, store_model
from idealobs.studies.models.registry import list_form_templates
from idealobs.studies.store.data_directory import DataDirectory

BASIS = np.random.default_rng(0).standard_normal((2, 12))
SIGNAL = np.linspace(0, 1, 12)
PRIORS = {"a": create_normal_prior(1, 2), "b": create_normal_prior(0, 0.5)}


def make_study(workspace, compute_images, **settings):
    key = store_model(
        ParametricModel(PRIORS, compute_images, GaussianNoise(1.0)), workspace.runner.store.home.arrays
    )
    systems = [{"name": "A", "code": key}]
    return Study.from_dict({"background": {"kind": "parametric"}, "systems": systems, **settings})


def test_run_linear_gaussian_model_on_dask_matches_closed_form(workspace):
    basis, signal = BASIS, SIGNAL
    study = make_study(workspace, lambda a, b: (a * basis[0] + b * basis[1], signal), pairs=3)
    scores = workspace.submit_study(study).wait().scores().scores
    images = workspace.get_scorer(study, "A").model.simulate_cases(range(6)).images
    covariance = np.eye(12) + BASIS.T @ np.diag([4, 0.25]) @ BASIS
    expected = (images - BASIS[0] - SIGNAL / 2) @ np.linalg.solve(covariance, SIGNAL)
    assert (abs(scores.values[0] - expected) < 4 * scores.errors[0] + 1e-6).all()
    assert scores.errors[0].max() < 0.2


def test_fingerprint_function_with_changed_global_differs(workspace, monkeypatch):
    study = make_study(workspace, compute_images_from_globals)
    submitted = workspace.plan_study(study).study
    assert workspace.plan_study(study).study.fingerprint == submitted.fingerprint
    monkeypatch.setitem(globals(), "SIGNAL", -SIGNAL)
    assert workspace.plan_study(study).study.fingerprint != submitted.fingerprint
    with pytest.raises(InputError, match="other images than when the study was submitted"):
        workspace.plan_resolved(submitted).scorers[0].model.simulate_cases(range(1))


def test_digest_equal_poisson_models_is_equal():
    models = [ParametricModel(PRIORS, lambda a, b: ([9, 9], [1, 0]), PoissonNoise()) for _ in range(2)]
    assert compute_digest(models[0], "A") == compute_digest(models[1], "A")


def test_backup_parametric_study_includes_its_model(workspace, tmp_path):
    store = workspace.runner.store
    plan = workspace.plan_study(make_study(workspace, compute_images_from_globals))
    store.create_study(plan.study, plan.layout, "owner", 1)
    store.write_backup(tmp_path / "copy")
    assert plan.study.systems[0].code in DataDirectory(tmp_path / "copy").arrays


def compute_images_from_globals(a, b):
    return a * BASIS[0], SIGNAL


@pytest.mark.parametrize(
    ("compute_images", "expected"),
    [
        (lambda a, b: 1 / 0, "ZeroDivisionError"),
        (lambda a, b: (np.ones(3), np.ones(4)), "arrays of one shape"),
        (lambda a, b: (np.full(3, np.nan), np.ones(3)), "NaN or infinity"),
    ],
)
def test_submit_study_invalid_function_raises(workspace, compute_images, expected):
    with pytest.raises(InputError, match=expected):
        workspace.submit_study(make_study(workspace, compute_images))


def test_study_file_naming_imported_array_or_module_as_code_raises(workspace):
    key = workspace.runner.store.home.arrays.put_imported_arrays({"pickle": np.zeros(4, np.uint8)})
    settings = {"background": {"kind": "parametric"}}
    with pytest.raises(InputError, match="code"):
        Study.from_dict(settings | {"systems": [{"name": "A", "code": key}]})
    with pytest.raises(InputError, match="No installed package has the parametric model 'os:getcwd'"):
        workspace.plan_study(Study.from_dict(settings | {"systems": [{"name": "A", "model": "os:getcwd"}]}))


def test_plan_study_with_entry_point_loads_the_installed_model(workspace, tmp_path, monkeypatch):
    (tmp_path / "lab_models.py").write_text(
        "from idealobs.studies import ParametricModel, create_uniform_prior\n"
        "FLAT = ParametricModel({'x': create_uniform_prior(5, 9)}, lambda x: ([x] * 3, [0, 2, 0]))"
    )
    (metadata := tmp_path / "lab_models-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: lab-models\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[idealobs.parametric_models]\nflat = lab_models:FLAT\n")
    monkeypatch.syspath_prepend(tmp_path)
    study = Study.from_dict(
        {"background": {"kind": "parametric"}, "systems": [{"name": "A", "model": "flat"}]}
    )
    assert workspace.get_scorer(study, "A").model.simulate_cases(range(1)).signals.tolist() == [[0, 2, 0]]


def test_form_templates_without_installed_model_omit_the_kind():
    assert "parametric" not in list_form_templates()
