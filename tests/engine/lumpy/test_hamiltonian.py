"""Tests on one high-contrast lump near the signal, where the evidence is an integral over a single centre."""

from functools import cache

import numpy as np
import pytest
from scipy.special import logsumexp

from idealobs.engine.lumpy.hamiltonian import HamiltonianSampler
from idealobs.engine.lumpy.mode_search import ModeSearch
from idealobs.engine.lumpy.posterior import Posterior
from idealobs.engine.lumpy.replica import Replica
from idealobs.engine.noise import GaussianNoise
from idealobs.engine.scores import run_to_completion
from tests.engine.lumpy.reference_problems import make_imaging, render_flat_images

IMAGING = make_imaging((16, 14), GaussianNoise(1.0), peak=10.0, signal=2.0, width=2.0)
TRUE_CENTRES = np.array([[7.5, 6.0]])
IMAGE = IMAGING.noise.sample_image(
    IMAGING.render_background(TRUE_CENTRES) + IMAGING.render_signal(), np.random.default_rng(1)
)


@cache
def integrate_log_evidences():
    """Return the signal-absent and signal-present log evidences, relative to the prior P(lump_count = 0)."""
    spacing = 0.05
    positions = TRUE_CENTRES + spacing * (np.array(list(np.ndindex(41, 41))) - 20)
    residuals = IMAGE.ravel() - render_flat_images(IMAGING.lump, IMAGING.shape, positions)
    signal = render_flat_images(IMAGING.signal, IMAGING.shape, np.array(IMAGING.signal_centre))
    log_cell_mass = np.log(IMAGING.mean_lumps * spacing**2 / IMAGE.size)
    return [log_cell_mass + logsumexp(-0.5 * ((residuals - s) ** 2).sum(axis=1)) for s in (0, signal)]


@pytest.mark.parametrize("signal_fraction", [0.0, 1.0])
def test_replica_started_under_either_hypothesis_matches_quadrature_evidences(signal_fraction):
    posterior, rng = Posterior(IMAGING, IMAGE), np.random.default_rng(2)
    mode = run_to_completion(ModeSearch(posterior, signal_fraction, rng).find_modes(10_000))[0]
    replica = Replica(posterior, mode, rng)
    list(replica.tune_parameters(1000))
    for _ in range(100):
        replica.run_sweep(0.0)
    replica.update_estimate()
    assert abs(replica.log_ratio) > 2
    # The Laplace approximation is accurate to 0.1 at this lump contrast.
    assert replica.compute_log_evidences() == pytest.approx(
        integrate_log_evidences(), abs=0.1 + 4 * replica.error
    )


def test_pooled_error_over_seeds_bounds_rms_error_and_inverse_variance_limit():
    run_count, (absent, present) = 40, integrate_log_evidences()
    samplers = [
        HamiltonianSampler(IMAGING, IMAGE, np.random.default_rng(seed), target_error=1.0, step_budget=10**5)
        for seed in range(run_count)
    ]
    values, errors, _ = np.array([run_to_completion(sampler.score_image()) for sampler in samplers]).T
    rms_error = np.sqrt(np.mean((values - (present - absent)) ** 2))
    assert rms_error < np.sqrt(np.mean(errors**2)) * (1 + 4 / np.sqrt(2 * run_count))
    for sampler, error in zip(samplers, errors, strict=True):
        # Inverse-variance weighting has the minimum variance of any weighted mean of independent estimates.
        assert error**-2 <= 1.001 * sum(replica.error**-2 for replica in sampler._replicas)
