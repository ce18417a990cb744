"""The contract that every registered model, and every observer that it supports, must satisfy."""

import subprocess
import sys

import numpy as np
import pytest

from idealobs.engine.scores import run_to_completion
from idealobs.studies import InputError, ParametricModel, Study, create_uniform_prior
from idealobs.studies.execution.batch_scorer import BatchScorer
from idealobs.studies.file_access import FileAccess
from idealobs.studies.models.parametric.storage import store_model
from idealobs.studies.models.registry import get_model_class, list_model_kinds
from idealobs.studies.models.text_templates import merge_sentences
from idealobs.studies.observers.base import get_score
from idealobs.studies.observers.registry import get_observer_type, list_supported_observers
from idealobs.studies.store.array_store import ArrayStore
from tests.support.study_factories import make_imported_study, make_lumpy_study

SHORT_CHAIN = {"method": "metropolis", "iterations": 10_000, "burn_in": 1000}
# For each kind, one small study for each method of its ideal observer.
STUDIES = {
    "lumpy": {"hamiltonian": make_lumpy_study(ideal={}), "metropolis": make_lumpy_study()},
    "anatomy": {"sum": make_imported_study(), "metropolis": make_imported_study(ideal=SHORT_CHAIN)},
    "parametric": {
        "population": Study.from_dict(
            {"background": {"kind": "parametric"}, "systems": [{"name": "A", "code": "code-" + 32 * "0"}]}
        )
    },
}
PARAMETRIC_MODEL = ParametricModel(
    {"level": create_uniform_prior(20, 40)}, lambda level: (np.full((2, 3), level), 5 * np.eye(2, 3))
)
CASES = range(2, 6)


def list_studies(kind):
    default = {"background": {"kind": kind}, "systems": [{"name": "A"}]}
    return STUDIES.get(kind) or {"default": Study.from_dict(default)}


def list_observer_parameters():
    for kind in list_model_kinds():
        for index, (method, study) in enumerate(list_studies(kind).items()):
            for name in list_supported_observers(get_model_class(kind)):
                if index == 0 or name == "ideal":
                    yield pytest.param(study.replace({"observers": [name]}), id=f"{kind}-{method}-{name}")


@pytest.fixture(scope="module")
def create_scorer(tmp_path_factory):
    arrays = ArrayStore(tmp_path_factory.mktemp("contract"))

    def create(study):
        if study.kind == "parametric":
            study = study.replace({"systems.code": store_model(PARAMETRIC_MODEL, arrays)})
        resolved = get_model_class(study.kind).resolve_imports(study, arrays, FileAccess())
        return BatchScorer(resolved.points[0].study, arrays)

    return create


@pytest.fixture(params=list_model_kinds())
def model(request, create_scorer):
    return create_scorer(next(iter(list_studies(request.param).values()))).model


@pytest.fixture(params=list(list_observer_parameters()))
def scorer(request, create_scorer):
    return create_scorer(request.param)


def test_simulate_cases_in_any_batch_returns_the_same_arrays(model):
    batch, single = model.simulate_cases(CASES), model.simulate_cases(CASES[1:2])
    assert len(batch.truths) == len(CASES)
    for batch_array, single_array in zip(batch[:3], single[:3], strict=True):
        assert batch_array.shape == (len(CASES), *model.image_shape)
        np.testing.assert_array_equal(batch_array[1], single_array[0])


def test_simulate_cases_with_another_seed_returns_other_images(model):
    reseeded = type(model)(model.study.replace({"seed": model.study.seed + 1}), model.arrays)
    assert not np.array_equal(model.simulate_cases(CASES).images, reseeded.simulate_cases(CASES).images)


def test_model_preview_and_methods_text_are_complete(model):
    images = model.render_preview()
    assert images and all(image.values.ndim == 2 and np.isfinite(image.values).all() for image in images)
    sentences = merge_sentences([model.describe_methods(model.study)])
    assert sentences and all(sentence.endswith(".") and "{" not in sentence for sentence in sentences)


def test_score_batch_returns_one_reproducible_row_per_arm(scorer, create_scorer):
    scores = run_to_completion(scorer.score_batch(CASES))
    assert len(set(scorer.arms)) == len(scorer.arms)
    assert {array.shape for array in scores} == {(len(scorer.arms), len(CASES))}
    assert np.isfinite(scores.values[0]).all() and (scores.errors[0] >= 0).all()
    np.testing.assert_equal(run_to_completion(create_scorer(scorer.model.study).score_batch(CASES)), scores)
    assert scorer.seconds_per_pair > 0 and scorer.pairs_per_batch >= 1


def test_inspect_case_ends_with_the_batch_score(scorer):
    first, *_, last = scorer.inspect_case(CASES[1], scorer.arms[0])
    expected = get_score(run_to_completion(scorer.score_batch(CASES)), 0, 1)
    assert first.pictures and first.score is None
    assert last.score[:2] == pytest.approx(expected[:2], rel=1e-4, abs=1e-4)
    assert last.score.flag == expected.flag


def test_observer_with_linear_type_has_affine_scores(scorer):
    (observer, *_), simulated = scorer.observers, scorer.model.simulate_cases(CASES)
    assert hasattr(observer, "templates") == get_observer_type(scorer.arms[0].observer).is_linear
    if hasattr(observer, "templates"):
        scores = [observer.compute_scores(simulated._replace(images=k * simulated.images)) for k in range(3)]
        assert scores[2] - scores[1] == pytest.approx(scores[1] - scores[0])


def test_check_images_with_nan_raises_input_error(model, create_scorer):
    with pytest.raises(InputError, match="image 0"):
        create_scorer(model.study).image_observer.check_images(np.full((1, *model.image_shape), np.nan))


def test_loading_presets_imports_no_numba():
    code = (
        "import sys; from idealobs.studies import Study;"
        "from idealobs.studies.spec.files import list_presets;"
        "[Study.load(name) for name in list_presets()]; print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
