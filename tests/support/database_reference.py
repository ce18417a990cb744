"""The reference torsos as a `Database`, and an independent integrator over their activities."""

from functools import cache
from pathlib import Path

import numpy as np
from scipy import special, stats

from idealobs.engine.database.activity import ActivityPrior
from idealobs.engine.database.database import Database
from idealobs.engine.database.exact_sum import compute_evidence, compute_evidence_exhaustively
from idealobs.engine.database.protocols import POOLED, DatabaseSelection, SampledDatabases
from idealobs.engine.truncated_normal import TruncatedNormal

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "data" / "reference"


def make_prior(*distributions, ratios=False):
    return ActivityPrior(
        [TruncatedNormal(*distribution) for distribution in distributions],
        [False] + [ratios] * (len(distributions) - 1),
    )


# Heart, lung, liver and body.
ABSOLUTE = make_prior(
    (1, 0.25, 0.7, 1.6), (0.14, 0.04, 0.08, 0.22), (0.44, 0.12, 0.25, 0.8), (0.11, 0.03, 0.07, 0.16)
)
RATIOS = make_prior(
    (1, 0.57, 0.35, 3),
    (0.14, 0.04, 0.05, 0.25),
    (0.44, 0.19, 0.16, 1.3),
    (0.11, 0.05, 0.02, 0.29),
    ratios=True,
)


@cache
def load_torsos():
    with np.load(REFERENCE_DIRECTORY / "anatomy_database.npz") as file:
        return dict(file)


def make_database(prior, counts=None, anatomy_slice=slice(None), severity=0.25, stray_counts=0.01):
    names = ("heart", "lung", "liver", "body", "defect")
    projections = tuple(load_torsos()[name].reshape(300, -1)[anatomy_slice].copy() for name in names)
    totals = np.column_stack([organ.sum(axis=1, dtype=float) for organ in projections[:-1]])
    scale = 1 if counts is None else counts / (totals.mean(axis=0) @ prior.compute_mean())
    weights = np.full(len(totals), 1 / len(totals))
    return Database(
        projections, totals, weights, prior.scale_activities(scale), severity, stray_counts * scale
    )


def simulate_cases(database, case_count, seed):
    """Return patient indices and images, shape (case_count, bin_count). Odd cases are signal-present."""
    rng = np.random.default_rng(seed)
    patient_indices = rng.choice(len(database.weights), case_count, p=database.weights)
    means = []
    for case_index, patient_index in enumerate(patient_indices):
        activities = database.prior.sample_activities(rng.random(len(database.prior.distributions)))
        means.append(
            database.compute_background(patient_index, activities)
            + case_index % 2 * database.compute_signal(patient_index, activities)
        )
    return patient_indices, rng.poisson(np.maximum(means, 0)).astype(float)


def load_reference_images():
    """Return images of the reference torsos under `ABSOLUTE`, and their expected log likelihood ratios."""
    expected = np.genfromtxt(REFERENCE_DIRECTORY / "anatomy.csv", delimiter=",", names=True)["log_ratio"]
    return np.load(REFERENCE_DIRECTORY / "anatomy.npy").reshape(len(expected), -1).astype(float), expected


def compute_sum_scores(database, images):
    """Return each image's log likelihood ratio from the exact sum over the whole database."""
    selections = [DatabaseSelection(POOLED, len(database.weights))]
    databases = SampledDatabases(
        selections, 0, range(len(images)), np.full(len(images), -1), database.weights
    )
    return databases.compute_log_ratios(compute_evidence(database, images, databases.subsets, None))[0]


def integrate_log_ratio(database, image, point_count=4096):
    """Return log L over the anatomies whose term exceeds about 1e-4 of the largest.

    Only the selection of those anatomies uses the code under test.
    """
    evidence = compute_evidence_exhaustively(database, image[None])
    is_significant = (evidence.log_terms > evidence.log_terms.max(axis=1, keepdims=True) - 9).any(axis=0)
    anatomy_indices = evidence.flat_indices[is_significant]
    terms = [
        [integrate_log_evidence(database, image, k, present, point_count) for k in anatomy_indices]
        for present in (0, 1)
    ]
    absent, present = special.logsumexp(terms, axis=1, b=database.weights[anatomy_indices])
    return present - absent


def integrate_log_evidence(database, image, anatomy_index, present, point_count):
    """Return log I_k by quasi-Monte Carlo on the exact integrand, with a proposal annealed from the prior."""
    centre, width, low, high = np.array(database.prior.distributions).T
    ratio, free = np.array(database.prior.is_ratio), high > low
    organs = np.array([projection[anatomy_index] for projection in database.projections], dtype=float)
    organs[0] -= present * database.severity * organs[-1]

    def compute_log_densities(free_activities):
        uptakes = np.tile(low, (len(free_activities), 1))
        uptakes[:, free] = free_activities
        factors = np.where(ratio, np.abs(uptakes[:, :1]), 1.0)
        uptakes[:, free] /= factors[:, free]
        inside = ((uptakes >= low) & (uptakes <= high)).all(axis=1)
        log_prior = -0.5 * (((uptakes - centre) / width) ** 2).sum(axis=1) - np.log(factors[:, free]).sum(
            axis=1
        )
        means = np.maximum((uptakes * factors) @ organs[:-1], 0) + database.stray_counts + 1e-12
        return np.where(inside, log_prior, -np.inf), np.log(means) @ image - means.sum(axis=1)

    def sample_proposal(mean, covariance, sample_count):
        samples, log_density = _sample_student_points(mean.size, sample_count)
        root = np.linalg.cholesky(covariance)
        activities = mean + samples @ root.T
        log_prior, log_likelihood = compute_log_densities(activities)
        return activities, log_prior - log_density + np.log(np.diag(root)).sum(), log_likelihood

    from_prior = database.prior.sample_activities(stats.qmc.Sobol(free.size, seed=2).random(1024))[:, free]
    mean, covariance = from_prior.mean(axis=0), np.atleast_2d(np.cov(from_prior.T))
    inverse_temperature, final_round_count = 1e-9, 0
    while final_round_count < 2:
        activities, log_weights, log_likelihood = sample_proposal(mean, covariance, 1024)
        while (
            inverse_temperature < 1
            and (special.softmax(log_weights + 1.3 * inverse_temperature * log_likelihood) ** 2).sum()
            < 1 / 40
        ):
            inverse_temperature = min(1.3 * inverse_temperature, 1)
        weights = special.softmax(log_weights + inverse_temperature * log_likelihood)
        mean, covariance = weights @ activities, np.atleast_2d(np.cov(activities.T, aweights=weights))
        inverse_temperature, final_round_count = (
            min(1.05 * inverse_temperature, 1),
            final_round_count + (inverse_temperature == 1),
        )
    _, log_weights, log_likelihood = sample_proposal(mean, covariance, point_count)
    return special.logsumexp(log_weights + log_likelihood) - np.log(point_count)


@cache
def _sample_student_points(dimension_count, sample_count):
    samples = stats.t.ppf(stats.qmc.Sobol(dimension_count, seed=1).random(sample_count), 6)
    return samples, stats.t.logpdf(samples, 6).sum(axis=1)
