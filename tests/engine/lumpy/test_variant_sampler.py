import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

from idealobs.engine.lumpy.hamiltonian import HamiltonianSampler
from idealobs.engine.lumpy.imaging import Blob, Imaging
from idealobs.engine.lumpy.variant_replica import VariantKernel
from idealobs.engine.lumpy.variant_sampler import MAX_VARIANT_COUNT, VariantSampler
from idealobs.engine.noise import GaussianNoise
from idealobs.engine.scores import Flag, run_to_completion
from tests.engine.lumpy.reference_problems import (
    REFERENCE_PROBLEMS,
    integrate_log_ratios,
    make_variants,
    render_flat_images,
    sample_case,
)

NINE_LOCATIONS = [
    Imaging((64, 64), 8, Blob(40 * 49 / 51.25, 51.25**0.5), Blob(12.8, 2.5), centre, GaussianNoise(20.0))
    for centre in itertools.product((16.0, 32.0, 48.0), repeat=2)
]


def create_sampler(variants, image, target_error=0.1, sampler_type=VariantSampler, step_budget=10**6):
    rng = np.random.default_rng(2)
    return sampler_type(variants, image, rng, target_error=target_error, step_budget=step_budget)


def score_variants(*args, **kwargs):
    sampler = create_sampler(*args, **kwargs)
    return run_to_completion(sampler.score_image()), sampler.get_variant_scores()


def assert_matches_brute_force(name):
    variants = make_variants(REFERENCE_PROBLEMS[name])
    image = sample_case(variants[0], 2, np.random.default_rng(4))[1]
    expected = integrate_log_ratios(variants, image, log2_point_count=13)
    score, actual = score_variants(variants, image, 0.05)
    tolerance = 4 * np.hypot(score.standard_error, 0.01)
    assert tolerance < 0.25
    assert abs(score.log_ratio - logsumexp(expected, b=1 / 3)) < tolerance, "incorrect total"
    assert np.all(np.abs(actual.log_ratios - expected) < 4 * actual.errors)
    assert logsumexp(actual.log_ratios, b=1 / 3) == pytest.approx(score.log_ratio)
    ratings = [logsumexp(expected[::2]), expected[1]]
    assert actual.location_index == np.argmax(ratings)
    assert actual.log_rating == pytest.approx(max(ratings), abs=0.2)


@pytest.mark.parametrize("name", ["poisson", "cold signal", "volume", "correlated"])
def test_variant_sampler_with_few_lumps_matches_brute_force(name):
    assert_matches_brute_force(name)


def test_variant_sampler_without_work_offsets_fails_brute_force_check(monkeypatch):
    monkeypatch.setattr(VariantKernel, "_get_work_offset", lambda *_: 0.0)
    with pytest.raises(AssertionError, match="incorrect total"):
        assert_matches_brute_force("cold signal")


@pytest.mark.parametrize("name", REFERENCE_PROBLEMS)
def test_variant_sampler_with_one_variant_equals_known_signal_score(name):
    imaging = REFERENCE_PROBLEMS[name]
    image = sample_case(imaging, 2, np.random.default_rng(4))[1]
    expected = run_to_completion(
        create_sampler(imaging, image, sampler_type=HamiltonianSampler).score_image()
    )
    score, actual = score_variants([imaging], image)
    assert score == expected
    assert actual.log_rating == expected.log_ratio


def test_variant_sampler_with_nine_locations_matches_reference(data):
    images = np.load(data / "reference" / "unknown_signal.npy").astype(np.float64)
    reference = np.genfromtxt(data / "reference" / "unknown_signal.csv", delimiter=",", names=True)
    log_ratios, _, flags = np.transpose([score_variants(NINE_LOCATIONS, image)[0] for image in images])
    assert np.sqrt(np.mean((log_ratios - reference["log_ratio"]) ** 2)) < 0.13
    assert not flags.any()
    # The two closest ratings differ by 0.22, which is 4 standard errors at this target error.
    locations = [score_variants(NINE_LOCATIONS, image, 0.04)[1].location_index for image in images]
    assert locations == reference["location_index"].tolist()


def test_variant_sampler_with_signal_identical_to_lump_matches_quadrature():
    """Two lumps lie at candidate locations, so either can be the signal, and each has its own mode."""
    lump = Blob(10.0, 2.0)
    variants = [Imaging((24, 24), 2, lump, lump, (x, x), GaussianNoise(3.0)) for x in (5.0, 12.0, 19.0)]
    mean = variants[0].render_background(np.array([[5.0, 5.0], [19.0, 19.0]]))
    image = variants[0].noise.sample_image(mean, np.random.default_rng(1))
    # L_j is the likelihood of a lump exactly at location j, over its prior-weighted integral around there.
    spacing, expected = 0.05, []
    shifts = spacing * (np.array(list(np.ndindex(41, 41))) - 20)
    for imaging in variants[::2]:
        centre = np.array(imaging.signal_centre)
        others = mean.ravel() - render_flat_images(lump, imaging.shape, centre)
        means = others + render_flat_images(lump, imaging.shape, centre + shifts)
        log_likelihoods = -0.5 * (((image.ravel() - means) / imaging.noise.sd) ** 2).sum(axis=1)
        log_integral = logsumexp(log_likelihoods, b=imaging.mean_lumps * spacing**2 / image.size)
        expected.append(log_likelihoods[len(shifts) // 2] - log_integral)
    score, actual = score_variants(variants, image, 0.2, step_budget=100_000)
    assert score.log_ratio == pytest.approx(logsumexp(expected, b=1 / 3), abs=0.5)
    assert actual.log_ratios[::2] == pytest.approx(expected, abs=1.0)


def test_variant_sampler_with_exhausted_budget_flags_score_and_reports_progress(data):
    image = np.load(data / "reference" / "unknown_signal.npy")[0].astype(np.float64)
    sampler = create_sampler(NINE_LOCATIONS, image, target_error=0.001, step_budget=20_000)
    estimates = [estimate for estimate in sampler.score_image() if estimate]
    score, _ = score_variants(NINE_LOCATIONS, image, target_error=0.001, step_budget=20_000)
    assert score.flag == Flag.IMPRECISE
    assert estimates[-1].log_ratio == score.log_ratio
    assert 20_000 <= estimates[-1].iterations < 24_000
    assert all(len(trace.values) >= 24 for trace in sampler.get_traces().values())


@pytest.mark.parametrize("variant_count", [0, MAX_VARIANT_COUNT + 1])
def test_variant_sampler_with_variant_count_out_of_range_raises(variant_count):
    with pytest.raises(ValueError, match=f"variants has {variant_count} elements"):
        create_sampler(NINE_LOCATIONS[:1] * variant_count, np.zeros((64, 64)))
