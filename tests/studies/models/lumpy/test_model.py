import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from idealobs.engine.lumpy.imaging import Blob
from idealobs.engine.scores import Flag, run_to_completion
from idealobs.studies.errors import InputError
from idealobs.studies.models.base import AUDIT
from idealobs.studies.models.lumpy.model import LumpyModel
from idealobs.studies.observers.background_known import BackgroundKnownObserver
from idealobs.studies.spec.study import Study
from tests.support.study_factories import get_pairs_per_batch

SMALL = {"background.field_of_view": [24, 20], "background.mean_lumps": 4, "background.width": 4}
CHAIN = {"ideal.method": "metropolis", "ideal.iterations": 3000}


@pytest.fixture
def model(data, arrays):
    def build(changes=None, system=0, file="three_collimators"):
        study = Study.load(data / "studies" / f"{file}.toml").replace(changes or {})
        return LumpyModel(study.points[system].study, arrays)

    return build


def score_cases(model, cases):
    return run_to_completion(
        model.create_ideal_observers()[0].score_cases(cases, model.simulate_cases(cases))
    )


def score_images(model, images):
    return run_to_completion(model.create_ideal_observers()[0].score_images(range(len(images)), images))


@pytest.mark.parametrize(
    ("name", "system", "file"),
    [*((name, k, "three_collimators") for k, name in enumerate("ABC")), ("faint", 0, "faint_lumps")],
)
def test_score_images_without_truth_matches_reference_values(name, system, file, model, data):
    images = np.load(data / "reference" / f"lumpy_{name}.npy").astype(float)[: 4 if name == "faint" else None]
    reference = np.loadtxt(data / "reference" / f"lumpy_{name}.csv", delimiter=",", skiprows=1)
    scores = score_images(model(system=system, file=file), images)
    assert np.sqrt(np.mean((scores.values[0] - reference[: len(images), 2]) ** 2)) < 0.18
    assert scores.errors.max() < 0.1
    assert not scores.flags.any()


def test_model_current_score_version_gives_pinned_images_and_scores(model):
    """If this fails, the same settings give other results: raise `score_version` and pin the new ones."""
    assert LumpyModel.score_version == 2
    default, chain = model(), model(SMALL | CHAIN)
    assert [arm.observer for arm in default.create_ideal_observers()[0].list_arms()] == ["ideal", AUDIT]
    assert (get_pairs_per_batch(default), get_pairs_per_batch(chain)) == (7, 106)
    assert default.simulate_cases(range(2)).images.sum(axis=(1, 2)).tolist() == [207836, 283952]
    assert score_cases(chain, range(2)).values[0] == pytest.approx([-2.2593537, 0.0048418], abs=1e-6)
    # Rounding in float32 makes trajectories diverge between CPUs: these agree within their errors.
    assert score_cases(default, range(4)).values[0] == pytest.approx([-1.4, -0.18, 0.96, 1.08], abs=0.35)


def test_score_depends_only_on_image_and_case_index(model):
    scorer = model(SMALL)
    batched, images = score_cases(scorer, range(4)), scorer.simulate_cases(range(4)).images
    assert score_cases(scorer, range(2, 4)).values.tolist() == batched.values[:, 2:].tolist()
    assert score_images(scorer, images).values[0].tolist() == batched.values[0].tolist()


def test_audit_rescores_fixed_sample_and_repeats_use_other_seeds(model):
    scorer = model(SMALL | {"ideal.audit_every": 5, "ideal.repeats": 2})
    assert [(arm.observer, arm.repeat) for arm in scorer.create_ideal_observers()[0].list_arms()] == [
        ("ideal", 0),
        ("ideal", 1),
        (AUDIT, 0),
    ]
    (first, repeated, audit), errors, _ = score_cases(scorer, range(4, 12))
    audited = np.isfinite(audit)
    assert (4 + np.flatnonzero(audited)).tolist() == [4, 5, 10, 11]
    assert np.all(np.abs(audit - first)[audited] < 4 * np.hypot(errors[0], errors[2])[audited])
    assert np.all((first != repeated) & (np.abs(repeated - first) < 4 * np.hypot(errors[0], errors[1])))


def test_image_equals_object_convolved_with_response_of_integral_height(model):
    scorer, centre = model(system=1), np.array([[30.2, 33.9]])
    blurred = 100 * gaussian_filter(Blob(1.0, 7.0).render_image((64, 64), centre), 2.5, truncate=8)
    assert scorer.imaging.render_background(centre) == pytest.approx(blurred, abs=0.02)


@pytest.mark.parametrize("mean_lumps", [0, 5e-324])
def test_ideal_observer_without_lumps_equals_background_known(model, mean_lumps):
    scorer = model(SMALL | {"background.mean_lumps": mean_lumps, "noise.stray_counts": 30})
    known = BackgroundKnownObserver(scorer).compute_scores(scorer.simulate_cases(range(2)))
    assert score_cases(scorer, range(2)).values[0] == pytest.approx(known)


def test_score_empty_image_equals_negative_signal_counts(model):
    scorer = model(SMALL)
    scores = score_images(scorer, np.zeros((1, 24, 20)))
    assert scores.values.item() == pytest.approx(-scorer.imaging.render_signal().sum())
    assert not scores.flags.any()


def test_score_strong_signal_in_empty_region_reaches_target_error(model):
    scorer, truth = model({"background.mean_lumps": 5}), np.array([[62.0, 34], [42, 5], [61, 20], [62, 42]])
    mean = scorer.imaging.render_background(truth) + scorer.imaging.render_signal()
    image = scorer.imaging.noise.sample_image(mean, np.random.default_rng(1))
    values, errors, flags = run_to_completion(
        scorer.create_ideal_observers()[0].score_images(range(2), np.array([image, image]))
    )
    assert values.min() > 300
    assert np.ptp(values) < 4 * np.hypot(*errors[0])
    assert not flags.any()


def test_score_lumps_bordering_empty_region_finds_them_under_both_hypotheses(model):
    scorer = model({"background.mean_lumps": 5, "ideal.audit_every": 1})
    values, errors, flags = score_cases(scorer, range(155, 156))
    assert np.ptp(values) < 4 * np.hypot(*errors)
    assert not flags.any()


def test_score_image_outside_model_is_flagged(model):
    scorer = model(SMALL | {"ideal.budget": 50_000})
    stripes = np.tile([200.0, 0.0], (24, 10))
    assert score_images(scorer, stripes[None]).flags.item() & Flag.POOR_FIT


def test_score_insufficient_budget_is_flagged(model):
    scores = score_cases(model({"ideal.budget": 20_000, "ideal.target_error": 0.01}), range(1))
    assert scores.flags[0, 0]
    assert scores.errors[0, 0] > 0.015


def test_score_images_without_required_truth_or_with_invalid_counts_raises(model):
    with pytest.raises(InputError, match="starts at the true lumps"):
        model(CHAIN).create_ideal_observers()[0].check_images(np.ones((1, 64, 64)))
    with pytest.raises(InputError, match="image 1 has negative or fractional"):
        model().create_ideal_observers()[0].check_images(np.ones((2, 64, 64)) * [[[1]], [[0.5]]])


def test_score_images_flags_outlier_pixel_and_rejects_missing_data_sentinel(model):
    scorer = model(SMALL | {"noise": {"kind": "gaussian", "sd": 5}, "ideal.budget": 20_000})
    images = scorer.simulate_cases(range(2)).images
    images[:, 3, 4] = 4e12, np.finfo(np.float32).min
    scores = score_images(scorer, images[:1])
    assert np.isfinite(scores.values.item())
    assert scores.flags.item() & Flag.POOR_FIT
    with pytest.raises(InputError, match=r"image 1 has values beyond 5e\+12"):
        scorer.create_ideal_observers()[0].check_images(images)


def test_printed_chain_is_checked_as_true_likelihood_ratio(model):
    arms = (
        model(CHAIN | {"ideal.as_published": True, "ideal.repeats": 2})
        .create_ideal_observers()[0]
        .list_arms()
    )
    assert [arm.true_ratio for arm in arms] == [True, True]


def test_published_chain_default_settings_streams_estimate_and_is_not_stuck(model):
    scorer = model({"ideal.method": "metropolis"}, system=2)
    views = list(
        scorer.create_ideal_observers()[0].inspect_case(0, scorer.create_ideal_observers()[0].list_arms()[0])
    )
    assert len(views[-1].running) >= 20
    assert views[-1].running[-1] == (150_000, pytest.approx(views[-1].score.log_ratio))
    assert views[-1].score.flag == Flag.NONE


@pytest.mark.parametrize("changes", [{}, CHAIN, {"background.field_of_view": [10, 12, 14]}])
def test_inspect_case_ends_at_its_score(model, changes):
    scorer = model(SMALL | changes)
    last = list(
        scorer.create_ideal_observers()[0].inspect_case(7, scorer.create_ideal_observers()[0].list_arms()[0])
    )[-1]
    assert last.score.log_ratio == score_cases(scorer, range(7, 8)).values[0, 0]
    assert min(last.blocks) < last.score.log_ratio < max(last.blocks)
    assert 0 < last.diagnostics["acceptance"] <= 1
    assert last.diagnostics["effective sample size"] > 1
    assert [image.values.shape for image in last.pictures] == [scorer.image_shape[-2:]] * 3
