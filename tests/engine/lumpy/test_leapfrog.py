import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from idealobs.engine.lumpy.leapfrog import SwitchingSchedule
from idealobs.engine.lumpy.likelihood import (
    allocate_profiles,
    build_likelihood,
    compute_background,
    compute_gain_upper_bound,
    fill_profiles,
)
from idealobs.engine.lumpy.posterior import Posterior
from idealobs.engine.lumpy.quadrature_grid import build_axes
from idealobs.engine.noise import GaussianNoise, PoissonNoise
from tests.engine.lumpy.reference_problems import (
    ANISOTROPIC_CORRELATION,
    REFERENCE_PROBLEMS,
    compute_log_probability,
    make_correlated_noise,
    make_imaging,
    render_flat_images,
    sample_case,
)

COARSE_GRID_PROBLEMS = {
    "poisson": make_imaging((60, 70), PoissonNoise(), width=8, peak=30, stray_counts=20),
    "white": make_imaging((70, 50), GaussianNoise(5.0), width=8),
    "correlated": make_imaging(
        (40, 60), make_correlated_noise((40, 60), 2.0, correlation=ANISOTROPIC_CORRELATION), width=8
    ),
    "volume": make_imaging(
        (24, 20, 40), make_correlated_noise((24, 20, 40), 2.0, correlation_width=1.0), width=7
    ),
}
NARROW_LUMP_PROBLEM = make_imaging((90, 100), PoissonNoise(), width=0.8, peak=50, stray_counts=0.1)


def make_posterior(imaging, lump_count=3):
    centres, image = sample_case(imaging, lump_count, np.random.default_rng(1))
    return Posterior(imaging, image), centres


@pytest.mark.parametrize(
    "imaging", [*REFERENCE_PROBLEMS.values(), NARROW_LUMP_PROBLEM], ids=[*REFERENCE_PROBLEMS, "narrow"]
)
def test_log_likelihood_difference_matches_scipy(imaging):
    posterior, centres = make_posterior(imaging)
    signal = render_flat_images(imaging.signal, imaging.shape, np.array(imaging.signal_centre))
    means = [
        render_flat_images(imaging.lump, imaging.shape, c).sum(0) + imaging.stray_counts
        for c in (centres, centres[1:])
    ]
    expected = compute_log_probability(imaging, posterior.image, np.array([means[0], means[1] + signal]))
    actual = posterior.compute_log_likelihood(centres, 0.0) - posterior.compute_log_likelihood(
        centres[1:], 1.0
    )
    assert actual == pytest.approx(expected[0] - expected[1], rel=1e-9)


@pytest.mark.parametrize(
    ("imaging", "tolerance"),
    [
        *((imaging, 1e-4) for imaging in [*REFERENCE_PROBLEMS.values(), NARROW_LUMP_PROBLEM]),
        *((imaging_model, 0.01) for imaging_model in COARSE_GRID_PROBLEMS.values()),
    ],
)
@pytest.mark.parametrize("signal_fraction", [0.0, 1.0])
def test_leapfrog_forces_match_finite_differences(imaging, tolerance, signal_fraction):
    posterior, centres = make_posterior(imaging)
    while tolerance < 0.01 and posterior.refine_grid():
        pass
    momenta = np.zeros(centres.shape)
    posterior.integrate_leapfrog(
        SwitchingSchedule(1, 1e-6, signal_fraction, signal_fraction), centres.copy(), momenta
    )
    shifts = 1e-4 * np.eye(centres.size).reshape(-1, *centres.shape)
    differences = [
        posterior.compute_log_likelihood(centres + h, signal_fraction)
        - posterior.compute_log_likelihood(centres - h, signal_fraction)
        for h in shifts
    ]
    gradient = np.array(differences) / 2e-4
    assert momenta.ravel() / 1e-6 == pytest.approx(gradient, abs=tolerance * np.abs(gradient).max())


def test_leapfrog_with_reversed_schedule_and_reflections_returns_to_start():
    posterior, start = make_posterior(REFERENCE_PROBLEMS["poisson"])
    start_momenta = np.random.default_rng(2).normal(0, 4, start.shape)
    centres, momenta = start.copy(), start_momenta.copy()
    posterior.integrate_leapfrog(
        SwitchingSchedule(
            30, 0.1, 0.0, 1.0, birth_index=2, death_index=0, log_contrast=2.0, ramp_step_count=5.0
        ),
        centres,
        momenta,
    )
    assert np.all((centres >= 0) & (centres <= posterior.imaging.shape))
    momenta *= -1
    posterior.integrate_leapfrog(
        SwitchingSchedule(
            30, 0.1, 1.0, 0.0, birth_index=0, death_index=2, log_contrast=2.0, ramp_step_count=5.0
        ),
        centres,
        momenta,
    )
    assert centres == pytest.approx(start, abs=1e-3)
    assert -momenta == pytest.approx(start_momenta, abs=1e-3)


def measure_energy_errors(posterior, centres, schedule, trajectory_count):
    """Return the energy change of each trajectory of an HMC chain from `centres`."""
    rng, errors = np.random.default_rng(3), []
    for _ in range(trajectory_count):
        moved, momenta = centres.copy(), rng.standard_normal(centres.shape)
        energy = np.sum(momenta**2) / 2 - posterior.compute_log_likelihood(centres, 1.0)
        posterior.integrate_leapfrog(schedule, moved, momenta)
        errors.append(np.sum(momenta**2) / 2 - posterior.compute_log_likelihood(moved, 1.0) - energy)
        centres = moved if rng.standard_exponential() > errors[-1] else centres
    return np.array(errors)


@pytest.mark.parametrize("refinement_count", [0, 1])
def test_leapfrog_with_step_size_ramp_conserves_energy_near_stability_limit(refinement_count):
    posterior, centres = make_posterior(
        make_imaging((90, 110), PoissonNoise(), mean_lumps=60, peak=40, width=7), 60
    )
    for _ in range(refinement_count):
        posterior.refine_grid()
    constant = SwitchingSchedule(60, 1.5 * posterior.min_length_scale, 1.0, 1.0)
    with_ramp, without_ramp = (
        np.mean(measure_energy_errors(posterior, centres, schedule, 60) ** 2)
        for schedule in (constant._replace(ramp_step_count=18.0), constant)
    )
    assert with_ramp < 0.15 < without_ramp / 3


@given(st.integers(1, 200), st.floats(0.3, 40), st.floats(1.7, 5))
def test_quadrature_axis_for_any_field_interpolates_lump_profile(side_length, width, nodes_per_width):
    axis = build_axes(make_imaging((side_length, 1), PoissonNoise(), width=width), nodes_per_width)[0]
    centres = np.linspace(0, side_length, 11)[:, None]
    at_nodes, expected = (
        np.exp(-0.5 * ((positions - centres) / width) ** 2)
        for positions in (axis.nodes, np.arange(side_length) + 0.5)
    )
    assert np.abs(at_nodes @ axis.interpolation.T - expected).max() < 0.01


@given(st.sampled_from(["poisson", "volume"]), st.lists(st.floats(0, 1), min_size=3, max_size=3))
def test_gain_upper_bound_for_any_move_is_at_least_exact_gain(name, position):
    posterior, centres = make_posterior(REFERENCE_PROBLEMS[name])
    moved = np.vstack([np.array(position[: centres.shape[1]]) * posterior.imaging.shape, centres[1:]])
    likelihood = build_likelihood(posterior.imaging, posterior.image)
    before, after = allocate_profiles(likelihood), allocate_profiles(likelihood)
    fill_profiles(likelihood, centres[0], before), fill_profiles(likelihood, moved[0], after)
    gain = posterior.compute_log_likelihood(moved, 0.0) - posterior.compute_log_likelihood(centres, 0.0)
    assert (
        compute_gain_upper_bound(likelihood, compute_background(likelihood, centres), before, after)
        >= gain - 1e-9
    )
