"""Statistical checks that both samplers must pass, with incorrect acceptance ratios as negative controls."""

from functools import cache

import numpy as np
import pytest

from idealobs.engine.lumpy.hamiltonian import HamiltonianSampler
from idealobs.engine.lumpy.metropolis import MetropolisChain, MetropolisSettings
from idealobs.engine.lumpy.posterior import Posterior
from idealobs.engine.lumpy.transition_kernels import NcmcKernel
from idealobs.engine.mcmc.diagnostics import estimate_effective_size
from idealobs.engine.noise import GaussianNoise
from idealobs.engine.scores import Flag, run_to_completion
from tests.engine.lumpy.reference_problems import (
    REFERENCE_PROBLEMS,
    integrate_log_ratios,
    make_imaging,
    sample_case,
)

FLAT_LIKELIHOOD = make_imaging((9, 6), GaussianNoise(1e9), mean_lumps=4.0)
FAST_MIXING_SETTINGS = MetropolisSettings(300_000, 1000, 1.0, 0.5, 100, 0.1, as_published=False)


def generate_ncmc_states():
    ncmc_kernel = NcmcKernel(
        Posterior(FLAT_LIKELIHOOD, np.zeros(FLAT_LIKELIHOOD.shape)),
        np.empty((0, 2)),
        0.0,
        np.random.default_rng(1),
    )
    for _ in range(3000):
        (
            ncmc_kernel.run_birth_death_step(4),
            ncmc_kernel.run_birth_death_step(4),
            ncmc_kernel.run_switch_step(4, bias=0.0),
            ncmc_kernel.run_hmc_step(4),
        )
        yield ncmc_kernel.state.centres


def generate_metropolis_states(settings=FAST_MIXING_SETTINGS):
    chain = MetropolisChain(
        FLAT_LIKELIHOOD, np.zeros(FLAT_LIKELIHOOD.shape), np.empty((0, 2)), settings, np.random.default_rng(1)
    )
    for _ in range(3000):
        chain.run_iterations(40)
        yield chain.centres


def matches_prior_moments(states):
    states = list(states)[50:]
    lump_counts = np.array([len(centres) for centres in states])
    corner_counts = np.array([np.all(centres < (3, 1.5), axis=1).sum() for centres in states])
    expectations = [(lump_counts, 4), ((lump_counts - 4) ** 2, 4), (corner_counts, 4 / 12)]
    return all(
        abs(x.mean() - mean) <= 4 * x.std() / np.sqrt(estimate_effective_size(x)) for x, mean in expectations
    )


@cache
def compute_brute_force_reference(name):
    """Return an image, its true centres, and its log L."""
    imaging = REFERENCE_PROBLEMS[name]
    true_centres, image = sample_case(imaging, 2, np.random.default_rng(4))
    return image, true_centres, integrate_log_ratios([imaging], image)[0]


def compute_hamiltonian_score(imaging, image, true_centres):
    rng = np.random.default_rng(2)
    return run_to_completion(
        HamiltonianSampler(imaging, image, rng, target_error=0.05, step_budget=10**6).score_image()
    )


def compute_metropolis_score(imaging, image, true_centres, settings=FAST_MIXING_SETTINGS):
    return run_to_completion(
        MetropolisChain(imaging, image, true_centres, settings, np.random.default_rng(2)).score_image()
    )


def matches_brute_force(name, sampler):
    image, true_centres, expected = compute_brute_force_reference(name)
    score = sampler(REFERENCE_PROBLEMS[name], image, true_centres)
    tolerance = 4 * np.hypot(score.standard_error, 0.005)
    return abs(score.log_ratio - expected) < tolerance < 0.25


@pytest.mark.parametrize("states", [generate_ncmc_states, generate_metropolis_states])
def test_chain_with_flat_likelihood_recovers_prior(states):
    assert matches_prior_moments(states())


@pytest.mark.parametrize("sampler", [compute_hamiltonian_score, compute_metropolis_score])
@pytest.mark.parametrize("name", REFERENCE_PROBLEMS)
def test_log_ratio_with_few_lumps_matches_brute_force(name, sampler):
    assert matches_brute_force(name, sampler)


def test_ncmc_with_off_by_one_birth_odds_fails_prior_check(monkeypatch):
    monkeypatch.setattr(
        NcmcKernel, "compute_log_birth_odds", lambda _, lump_count: np.log(4 / (lump_count + 2))
    )
    assert not matches_prior_moments(generate_ncmc_states())


def test_ncmc_with_quartered_work_fails_brute_force_check(monkeypatch):
    propose_state = NcmcKernel.propose_state

    def propose_with_quartered_work(*args, **kwargs):
        proposal = propose_state(*args, **kwargs)
        return proposal._replace(work=proposal.work / 4)

    monkeypatch.setattr(NcmcKernel, "propose_state", propose_with_quartered_work)
    assert not matches_brute_force("poisson", compute_hamiltonian_score)


def test_metropolis_with_published_acceptance_ratio_has_predicted_lump_count_bias():
    states = list(generate_metropolis_states(FAST_MIXING_SETTINGS._replace(as_published=True)))
    lump_counts, odds = np.array([len(centres) for centres in states[50:]]), 4 / (9 * 6)
    assert not matches_prior_moments(states)
    error = lump_counts.std() / np.sqrt(estimate_effective_size(lump_counts))
    assert lump_counts.mean() == pytest.approx(400 * odds / (1 + odds), abs=4 * error)


@pytest.mark.parametrize(("step_sd", "flag"), [(1e-4, Flag.STUCK), (0.5, Flag.NONE), (1000, Flag.STUCK)])
def test_metropolis_with_extreme_step_size_sets_stuck_flag(step_sd, flag):
    image, true_centres, _ = compute_brute_force_reference("poisson")
    settings = FAST_MIXING_SETTINGS._replace(iteration_count=20_000, step_sd=step_sd, mean_flip_count=0.04)
    assert compute_metropolis_score(REFERENCE_PROBLEMS["poisson"], image, true_centres, settings).flag == flag
