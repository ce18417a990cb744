import numpy as np
import pytest
from scipy.special import kl_div, logsumexp, softmax

from idealobs.engine.database.deviance import compute_half_deviance_bounds
from idealobs.engine.database.exact_sum import compute_evidence_exhaustively
from idealobs.engine.database.metropolis import ChainSettings, run_chain
from idealobs.engine.database.neighbours import build_neighbour_graph, find_nearest_node
from tests.support.database_reference import (
    ABSOLUTE,
    RATIOS,
    compute_sum_scores,
    load_torsos,
    make_database,
    make_prior,
    simulate_cases,
)

SETTINGS = ChainSettings(400_000, 20_000, 500, 0.3, 0.2, 0.5, as_published=False)
SHORT_SETTINGS = SETTINGS._replace(iterations=10_000, burn_in=10)
FIXED = make_prior(*[(value, np.inf, value, value) for value in (1, 0.14, 0.44, 0.11)])
SIZES = np.column_stack([load_torsos()["body_size"], load_torsos()["lv_radius"]])


def run_chain_to_completion(database, image, settings, seed):
    anatomy_count = len(database.weights)
    graph = build_neighbour_graph(
        np.arange(anatomy_count), SIZES[:anatomy_count], database.weights, settings.size_step
    )
    *_, last = run_chain(database, graph, image, settings, np.random.default_rng(seed))
    return last


def measure_total_variation(weights, **overrides):
    """Return the total variation distance between visit frequencies and `weights`, for a flat likelihood."""
    database = make_database(RATIOS, anatomy_slice=slice(len(weights)))
    flat_database = database._replace(
        projections=(np.zeros((len(weights), 1), np.float32),) * 5, weights=weights
    )
    settings = SETTINGS._replace(iterations=4_000_000, block_iterations=50, **overrides)
    visit_counts = np.bincount(
        run_chain_to_completion(flat_database, np.zeros(1), settings, seed=1).anatomy_indices,
        minlength=len(weights),
    )
    return np.abs(visit_counts / visit_counts.sum() - weights).sum() / 2


@pytest.mark.parametrize("jump_share", [0.05, 1.0])
def test_chain_flat_likelihood_recovers_prior_weights(jump_share):
    weights = np.random.default_rng(0).uniform(0.2, 1, 40)
    assert measure_total_variation(weights / weights.sum(), jump_share=jump_share) < 0.03


def test_published_chain_flat_likelihood_deviates_from_prior_weights():
    assert measure_total_variation(np.full(40, 1 / 40), as_published=True) > 0.1


@pytest.mark.parametrize(("prior", "counts"), [(ABSOLUTE, 5000), (RATIOS, 1000)])
def test_chain_nonuniform_weights_matches_sum_within_three_standard_errors(prior, counts):
    weights = np.arange(1, 101) / 5050
    database = make_database(prior, counts, anatomy_slice=slice(100))._replace(weights=weights)
    _, images = simulate_cases(database, 4, seed=2)
    for seed, (image, expected) in enumerate(zip(images, compute_sum_scores(database, images), strict=True)):
        chain = run_chain_to_completion(database, image, SETTINGS, seed)
        assert chain.standard_error < 0.05
        assert chain.log_ratio == pytest.approx(expected, abs=3 * chain.standard_error)


@pytest.mark.parametrize("prior", [ABSOLUTE, RATIOS], ids=["absolute", "ratios"])
def test_chain_background_equals_posterior_mean_of_likeliest_anatomy(prior):
    database = make_database(prior, 5000, anatomy_slice=slice(10))
    for seed, image in enumerate(simulate_cases(database, 4, seed=6)[1]):
        evidence = compute_evidence_exhaustively(database, image[None])
        best_index = evidence.log_terms[0].argmax()
        expected = database.compute_background(
            evidence.flat_indices[best_index], evidence.activities[0, best_index]
        )
        chain = run_chain_to_completion(database, image, SETTINGS, seed)
        # In units of the Poisson noise, a draw's distance from the mean is chi-distributed (4 dof): about 2.
        draw_distance, draw_count = (
            2,
            np.count_nonzero(chain.anatomy_indices == evidence.flat_indices[best_index]),
        )
        assert np.linalg.norm(
            (chain.background - expected) / np.sqrt(expected)
        ) < 4 * draw_distance / np.sqrt(draw_count)


@pytest.mark.parametrize("counts", [500, 19_000, 45_000, 5e7])
def test_chain_fixed_background_returns_background_known_ratio(counts):
    database = make_database(FIXED, counts, anatomy_slice=slice(1))
    background, signal = (
        part(0, database.prior.compute_mean())
        for part in (database.compute_background, database.compute_signal)
    )
    for image in simulate_cases(database, 6, seed=4)[1]:
        expected = np.sum(image * np.log1p(signal / background) - signal)
        assert run_chain_to_completion(database, image, SHORT_SETTINGS, 0).log_ratio == pytest.approx(
            expected, abs=0.01
        )


@pytest.mark.parametrize(("prior", "counts"), [(ABSOLUTE, 50), (RATIOS, 5000), (RATIOS, 5e6)])
def test_half_deviance_bounds_hold_for_sampled_activities(prior, counts):
    database = make_database(prior, counts, anatomy_slice=slice(30))
    organs = np.array(database.projections[:-1], dtype=float)
    activities = database.prior.sample_activities(np.random.default_rng(5).random((500, 4)))
    means = np.einsum("ai,ikm->kam", activities, organs) + database.stray_counts
    for image in simulate_cases(database, 3, seed=5)[1]:
        lower_bounds = compute_half_deviance_bounds(database, np.arange(30), image)
        half_deviances = kl_div(image, means).sum(axis=2)
        assert (lower_bounds <= half_deviances.min(axis=1)).all()
        assert np.median(lower_bounds) > 0.5 * half_deviances.min()


def test_chain_activity_in_prior_tail_fits_image_total():
    narrow = make_prior((1, 0.01, 0.5, 2), *FIXED.distributions[1:])
    database = make_database(narrow, 5e6, anatomy_slice=slice(1))
    image = database.compute_background(0, database.prior.compute_mean() * [1.5, 1, 1, 1]).round()
    settings = SHORT_SETTINGS._replace(burn_in=10_000)
    assert run_chain_to_completion(database, image, settings, 0).background.sum() == pytest.approx(
        image.sum(), rel=0.01
    )


def test_published_chain_excludes_zero_background_bins():
    """Of two anatomies whose sizes are symmetric, the first cannot explain the count in the last bin."""
    hearts = np.float32([[4, 4, 0], [5, 3, 0.5]])
    projections = (hearts, *np.zeros((3, 2, 3), np.float32), np.float32([[4, 0, 0], [0, 3, 0]]))
    database = make_database(FIXED, anatomy_slice=slice(2), stray_counts=1e-6)._replace(
        projections=projections
    )
    image = np.array([5.0, 2, 1])
    absent, present = (
        np.sum(image * np.log(np.where(hearts > 0, mean, 1)) - mean, axis=1)
        for mean in (hearts, hearts - 0.25 * projections[-1])
    )
    graph = build_neighbour_graph(np.arange(2), np.array([[0.0, 0], [1, 0]]), database.weights, 3.0)
    settings = SETTINGS._replace(size_step=3.0, as_published=True)
    *_, chain = run_chain(database, graph, image, settings, np.random.default_rng(6))
    assert np.mean(chain.anatomy_indices == 0) == pytest.approx(softmax(absent)[0], abs=0.05)
    assert chain.log_ratio == pytest.approx(logsumexp(present) - logsumexp(absent), abs=0.01)


def test_find_nearest_node_random_steps_matches_exhaustive_search():
    sizes = build_neighbour_graph(np.arange(300), SIZES, np.ones(300), 0.2).sizes
    for start_index, step in enumerate(np.random.default_rng(3).normal(size=300)):
        target = sizes.points[start_index] + step * np.eye(2)[start_index % 2]
        assert (
            find_nearest_node(sizes, start_index, start_index % 2, step)
            == np.linalg.norm(sizes.points - target, axis=1).argmin()
        )
