import numpy as np
import pytest
from scipy.special import logsumexp

from idealobs.engine.database.candidates import CandidateSet
from idealobs.engine.database.exact_sum import compute_evidence, compute_evidence_exhaustively
from idealobs.engine.database.protocols import HELD_OUT, MATCHED, POOLED, DatabaseSelection, SampledDatabases
from idealobs.engine.database.subspace_index import build_subspace_index
from idealobs.engine.goodness_of_fit import passes_deviance_test
from tests.support.database_reference import ABSOLUTE, RATIOS, make_database, make_prior, simulate_cases

WIDE = make_prior(*[(high / 2, np.inf, 0, high) for high in (5, 1, 3, 1)])
SELECTIONS = [
    DatabaseSelection(protocol, size) for protocol in (POOLED, HELD_OUT, MATCHED) for size in (1, 10, 54, 300)
]
SELECTIONS += [DatabaseSelection(HELD_OUT, size, fixed) for size in (10, 54) for fixed in (1, 2)]


def randomise_weights(database, seed=0):
    weights = np.random.default_rng(seed).exponential(size=len(database.weights)) ** 2
    weights[::7] = 0
    return database._replace(weights=weights / weights.sum())


@pytest.mark.parametrize("use_index", [False, True])
@pytest.mark.parametrize(("prior", "counts"), [(RATIOS, 500), (RATIOS, 5000), (RATIOS, 5e6), (WIDE, 1e5)])
def test_compute_evidence_any_size_or_protocol_matches_exhaustive_scores(prior, counts, use_index):
    database = randomise_weights(make_database(prior, counts))
    patients, images = simulate_cases(database, 30, seed=1)
    databases = SampledDatabases(SELECTIONS, 1, range(30), patients, database.weights)
    pruned = compute_evidence(
        database,
        images,
        databases.subsets,
        build_subspace_index(database.projections, prior) if use_index else None,
    )
    exhaustive = compute_evidence_exhaustively(database, images)
    assert databases.compute_log_ratios(pruned) == pytest.approx(
        databases.compute_log_ratios(exhaustive), abs=0.01
    )
    assert counts < 5000 or pruned.flat_indices.size < exhaustive.flat_indices.size / 4


@pytest.mark.parametrize("has_dependent_source", [False, True])
def test_estimate_losses_across_tiles_matches_least_squares(has_dependent_source):
    rng = np.random.default_rng(0)
    sources = rng.random((5, 70, 1100), np.float32)
    sources[:, :, :9] = 0
    if has_dependent_source:
        sources[2] = sources[1]
    images = rng.poisson(20, (3, 1100)).astype(np.float64)
    actual = build_subspace_index(tuple(sources), RATIOS).estimate_losses(tuple(sources), images)
    for anatomy_index in range(70):
        vectors = sources[:, anatomy_index, 9:].astype(np.float64)
        basis = (vectors / np.sqrt(RATIOS.compute_mean() @ vectors[:-1])).T
        fits = basis @ np.linalg.lstsq(basis, np.sqrt(2 * images[:, 9:]).T)[0]
        assert actual[:, anatomy_index] == pytest.approx(-np.square(fits).sum(axis=0), rel=1e-5)


@pytest.mark.parametrize("counts", [5, 5000, 5e8])
def test_update_bounds_every_iteration_exceeds_fitted_likelihood(counts):
    database = make_database(RATIOS, counts, anatomy_slice=slice(40))
    _, images = simulate_cases(database, 2, seed=2)
    evidence = compute_evidence_exhaustively(database, images)
    log_likelihoods = []
    for fit_index, flat_index in enumerate(evidence.flat_indices):
        mean = evidence.compute_mean_image(database, fit_index)
        log_likelihoods.append(images[flat_index // 40] @ np.log(mean) - mean.sum() - np.log(40))
    candidates = CandidateSet(database, images)
    candidate_indices = candidates.add_candidates(evidence.flat_indices)
    for _ in range(8):
        candidates.update_bounds(candidate_indices)
        assert (candidates.upper_bounds >= log_likelihoods).all()
    assert np.median(candidates.upper_bounds - log_likelihoods) < 5 + 1e-3 * counts


def test_compute_log_ratios_each_selection_equals_sum_over_members():
    database = randomise_weights(make_database(ABSOLUTE))
    patients, images = simulate_cases(database, 4, seed=3)
    evidence = compute_evidence_exhaustively(database, images)
    terms = np.full((2, 4, 300), -np.inf)
    terms.reshape(2, -1)[:, evidence.flat_indices] = evidence.log_terms
    databases = SampledDatabases(SELECTIONS, 1, range(4), patients, database.weights)
    for (selection_index, image_index), score in np.ndenumerate(databases.compute_log_ratios(evidence)):
        selection, members = SELECTIONS[selection_index], databases.get_members(selection_index, image_index)
        absent, present = logsumexp(terms[:, image_index, members], axis=1)
        assert score == pytest.approx(present - absent, abs=1e-9)
        assert len(set(members)) == (
            min(selection.size, 299) if selection.protocol == HELD_OUT else selection.size
        )
        assert selection.protocol == POOLED or (patients[image_index] in members) == (
            selection.protocol == MATCHED
        )


def test_get_members_pooled_is_random_and_fixed_is_common_to_all_cases():
    selections = [DatabaseSelection(POOLED, 5), DatabaseSelection(HELD_OUT, 5, 1)]
    databases = SampledDatabases(selections, 1, range(800), np.arange(800) % 20, np.full(20, 0.05))
    has_patient = [case % 20 in databases.get_members(0, case) for case in range(800)]
    assert np.mean(has_patient) == pytest.approx(0.25, abs=4 * np.sqrt(0.25 * 0.75 / 800))
    assert len({anatomy for case in range(800) for anatomy in databases.get_members(1, case)}) == 6


def test_matched_protocol_nonuniform_weights_gives_calibrated_ratios():
    """For a true ratio, a logistic regression of the truth on log L has the slope 1."""
    database = randomise_weights(make_database(ABSOLUTE, severity=0.6))
    patients, images = simulate_cases(database, 3000, seed=4)
    databases = SampledDatabases(
        [DatabaseSelection(MATCHED, 20), DatabaseSelection(HELD_OUT, 3)],
        1,
        range(3000),
        patients,
        database.weights,
    )
    scores = databases.compute_log_ratios(compute_evidence(database, images, databases.subsets, None))
    posteriors, truth = 1 / (1 + np.exp(-scores)), np.arange(3000) % 2
    slopes = (truth - posteriors) * scores
    matched, held_out = slopes.mean(axis=1) / slopes.std(axis=1) * np.sqrt(3000)
    assert abs(matched) < 3 < abs(held_out)


@pytest.mark.parametrize("level", [0.01, 1, 1e4])
def test_deviance_test_accepts_poisson_samples_and_rejects_permuted_image(level):
    rng = np.random.default_rng(5)
    means = level * rng.exponential(size=5000) ** 3
    images = rng.poisson(means, (50, 5000)).astype(float)
    assert all(passes_deviance_test(means, image) for image in images)
    assert not passes_deviance_test(means, rng.permutation(images[0]))


@pytest.mark.parametrize(("sd_count", "expected"), [(5, True), (7, False)])
def test_deviance_test_high_counts_rejects_above_six_sds(sd_count, expected):
    """At many counts the deviance is chi-squared: its mean is the number of bins, its variance twice that."""
    bin_count, mean = 20_000, 1e6
    residual = np.sqrt(mean * (1 + sd_count * np.sqrt(2 / bin_count)))
    assert (
        passes_deviance_test(np.full(bin_count, mean), mean + residual * (-1) ** np.arange(bin_count))
        is expected
    )
