from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from idealobs.engine.noise import GaussianNoise
from idealobs.engine.parametric.model import Coefficient, ObjectModel
from idealobs.engine.parametric.observer import Effort, score_image
from idealobs.engine.parametric.prior import ClassPrior
from idealobs.engine.parametric.start_set import build_start_set
from idealobs.engine.parametric.user_model import (
    DEFAULT_EFFORT,
    ParametricModel,
    create_normal_prior,
    create_uniform_prior,
)
from idealobs.engine.scores import Flag, Score, run_to_completion
from tests.engine.parametric import linear_model
from tests.engine.parametric.linear_model import build_linear_model, compute_exact_log_ratios

POSITIONS = np.linspace(-4, 4, 40)


def run_observer(model, image, effort=DEFAULT_EFFORT, seed=0, **options):
    start_set = build_start_set(model, range(64))
    return run_to_completion(
        score_image(model, start_set, image, np.random.default_rng(seed), effort, **options)
    )


def compute_bump(centre, width=0.6):
    return np.exp(-0.5 * ((POSITIONS - np.asarray(centre)[..., None]) / width) ** 2)


def assert_matches(score, expected):
    assert score.flag == Flag.NONE
    assert score.standard_error < 0.15
    assert score.log_ratio == pytest.approx(expected, abs=4 * score.standard_error + 1e-6)


@pytest.mark.parametrize("noise", [linear_model.WHITE_NOISE, linear_model.CORRELATED_NOISE])
@pytest.mark.parametrize("case", [0, 1])
def test_score_image_with_linear_gaussian_model_matches_closed_form(noise, case):
    model = build_linear_model(noise)
    image = model.simulate_case(1, case).image
    score = run_observer(model, image, Effort(target_error=0.04)).score
    assert score.standard_error < 0.05
    assert_matches(score, compute_exact_log_ratios(image, noise)[0])


def test_score_image_with_linear_gaussian_model_reports_calibrated_errors():
    model, deviates = build_linear_model(), []
    for case in range(40):
        image = model.simulate_case(2, case).image
        score = run_observer(model, image, Effort(), seed=case).score
        expected = compute_exact_log_ratios(image, model.noise)[0]
        deviates.append((score.log_ratio - expected) / score.standard_error)
    assert stats.chi2.ppf(0.001, 40) < np.sum(np.square(deviates)) < stats.chi2.ppf(0.999, 40)


def test_score_image_with_variants_matches_closed_form_for_each():
    model = build_linear_model(variant_count=3)
    image = model.simulate_case(1, 3).image
    result, expected = run_observer(model, image), compute_exact_log_ratios(image, model.noise)
    assert_matches(result.score, logsumexp(expected) - np.log(3))
    assert np.all(np.abs(result.variant_log_ratios - expected) < 4 * result.variant_errors)


def test_posterior_with_linear_gaussian_model_matches_closed_form():
    model = build_linear_model()
    image = model.simulate_case(1, 0).image
    posterior = run_observer(model, image, Effort(target_error=0.03)).posterior
    basis, prior_precisions = linear_model.BASIS, linear_model.PRIOR_SDS**-2
    covariance = np.linalg.inv(basis @ basis.T / 1.5**2 + np.diag(prior_precisions))
    expected = covariance @ (basis @ image.ravel() / 1.5**2 + prior_precisions * linear_model.PRIOR_MEANS)
    expected_sds, (means, sds) = np.sqrt(covariance.diagonal()), posterior.compute_moments(hypothesis=0)
    tolerance = 4 * np.linalg.norm(posterior.compute_weights(0))
    assert np.abs((means - expected) / expected_sds).max() < tolerance
    assert sds == pytest.approx(expected_sds, rel=tolerance)


@pytest.mark.parametrize("case", [0, 1])
def test_score_image_with_two_modes_matches_quadrature(case):
    def compute_images(x):
        return 5 + 60 * compute_bump(np.abs(x)), 5 * (x > 0) * compute_bump(-2) + compute_bump(-2)

    model = ParametricModel({"x": create_uniform_prior(-3, 3)}, compute_images).build_object_model()
    image = model.simulate_case(3, case).image
    backgrounds, signals = np.array([compute_images(x) for x in np.linspace(-3, 3, 3000)]).swapaxes(0, 1)
    absent, present = (
        stats.poisson.logpmf(image, mean).sum(axis=1) for mean in (backgrounds, backgrounds + signals)
    )
    assert_matches(run_observer(model, image).score, logsumexp(present) - logsumexp(absent))


def compute_bump_components(points, width=0.6):
    bumps = compute_bump(points[:, 0], width)
    return np.stack([bumps, np.ones_like(bumps), compute_bump(points[:, 0] + 0.5, 0.3)], axis=1)


def build_two_class_model():
    amplitude = create_normal_prior(40, 15, 10, 90)
    return ObjectModel(
        ["centre"],
        ["amplitude"],
        [
            ClassPrior("left", 0.3, [create_normal_prior(-0.1, 0.15), amplitude]),
            ClassPrior("right", 0.7, [create_uniform_prior(-0.2, 1), amplitude]),
        ],
        POSITIONS.shape,
        ParametricModel({}, compute_bump).noise,
        compute_bump_components,
        source_coefficients=[Coefficient(1, ("amplitude",)), Coefficient(2)],
        signal_coefficients=[Coefficient(-0.3, ("amplitude",))],
        offset=0.5,
    )


@pytest.mark.parametrize("approximate", [None, lambda points: compute_bump_components(points + 0.05, 0.66)])
def test_score_image_with_classes_and_linear_parameter_matches_quadrature(approximate):
    model = replace(build_two_class_model(), approximate_components=approximate)
    image = np.random.default_rng(0).poisson(2.5 + 35 * compute_bump(0.0) - 8 * compute_bump(0.5, 0.3))
    probabilities = (np.arange(200) + 0.5) / 200
    amplitudes = stats.truncnorm.ppf(probabilities, -2, 10 / 3, 40, 15)[:, None, None]
    log_evidences = np.empty((2, 2))
    for index, (weight, distribution) in enumerate(
        [(0.3, stats.norm(-0.1, 0.15)), (0.7, stats.uniform(-0.2, 1.2))]
    ):
        centres = distribution.ppf(probabilities)
        for hypothesis in (0, 1):
            means = 2.5 + amplitudes * (
                compute_bump(centres) - 0.3 * hypothesis * compute_bump(centres + 0.5, 0.3)
            )
            log_evidences[hypothesis, index] = np.log(weight) + logsumexp(
                np.log(means) @ image - means.sum(axis=-1)
            )
    result = run_observer(model, image, Effort(target_error=0.05))
    absent, present = logsumexp(log_evidences, axis=1)
    assert_matches(result.score, present - absent)
    tolerance = 2 * np.linalg.norm(result.posterior.compute_weights(0))
    class_probabilities = np.bincount(result.posterior.class_indices, result.posterior.compute_weights(0))
    assert class_probabilities == pytest.approx(np.exp(log_evidences[0] - absent), abs=tolerance)


def test_score_image_with_all_parameters_fixed_gives_known_background_ratio():
    model = ParametricModel(
        {"level": create_uniform_prior(7, 7)}, lambda level: (level + compute_bump(0), 2 * compute_bump(1))
    ).build_object_model()
    case = model.simulate_case(0, 1)
    (expected,) = model.noise.log_ratio(case.image[None], case.background[None], case.signals)
    assert run_observer(model, case.image).score[:2] == pytest.approx((expected, 0), abs=1e-6)


def test_score_image_with_true_parameters_finds_mode_that_start_set_misses():
    model = ParametricModel(
        {"x": create_uniform_prior(-3.5, 3.5)},
        lambda x: (30 * compute_bump(x, 0.12), compute_bump(x, 0.2)),
        GaussianNoise(1),
    ).build_object_model()
    case, start_set = model.simulate_case(0, 1), build_start_set(model, range(1))
    assert abs(start_set.points[0, 0] - case.parameters.values[0]) > 1
    unaudited, audited = (
        run_to_completion(
            score_image(model, start_set, case.image, np.random.default_rng(0), true_parameters=parameters)
        )
        for parameters in (None, case.parameters)
    )
    assert Flag.POOR_FIT in unaudited.score.flag
    assert audited.score.flag == Flag.NONE
    assert audited.fitted_parameters.values == pytest.approx(case.parameters.values, abs=0.03)


def test_score_image_with_small_budget_flags_imprecise_score():
    model = build_linear_model()
    image = model.simulate_case(1, 0).image
    result = run_observer(model, image, Effort(target_error=1e-3, max_sample_count=0))
    assert Flag.IMPRECISE in result.score.flag


def test_score_image_with_same_seed_repeats_exactly():
    model = build_two_class_model()
    image = model.simulate_case(0, 0).image
    assert run_observer(model, image).score == run_observer(model, image).score


@pytest.mark.parametrize(
    ("compute_images", "message"),
    [
        (lambda x: np.ones(5), "must return"),
        (lambda x: (np.ones(5), np.ones(4)), r"shape \(5,\) and a signal of shape \(4,\)"),
        (lambda x: (np.ones(5), np.full(5, np.nan)), "NaN"),
        (lambda x: (np.full(5, x + 1), np.zeros(5)), "cannot be negative"),
    ],
)
def test_parametric_model_with_invalid_images_raises_error_naming_cause(compute_images, message):
    with pytest.raises(ValueError, match=message):
        build_start_set(
            ParametricModel({"x": create_normal_prior(0, 1)}, compute_images).build_object_model(), range(64)
        )


@pytest.mark.parametrize(("second_error", "expected"), [(0.1, 2.0), (0.9, 1.0)])
def test_score_image_imprecise_attempt_is_repeated_and_smaller_error_counts(
    monkeypatch, second_error, expected
):
    scores = [Score(1.0, 0.5, Flag.IMPRECISE), Score(2.0, second_error, Flag.IMPRECISE)]

    def run_attempt(*arguments):
        yield
        return Mock(score=scores.pop(0))

    monkeypatch.setattr("idealobs.engine.parametric.observer._run_attempt", run_attempt)
    result = run_to_completion(score_image(Mock(image_shape=(1,)), None, np.zeros(1), None))
    assert (result.score.log_ratio, scores) == (expected, [])
