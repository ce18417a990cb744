"""An anatomy's evidence: the likelihood of an image, integrated over the prior on activities.

    I_k = integral of p(g | anatomy k, a) p(a) da

Each iteration expands the log likelihood to second order about the posterior mean and integrates the
expansion, until the mean converges. Factors common to all anatomies and both hypotheses are omitted.
"""

from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.database.activity import HEART, UnitPrior
from idealobs.engine.database.database import Database
from idealobs.engine.database.expectation_propagation import integrate_expansions
from idealobs.engine.database.likelihood import compute_taylor_expansions
from idealobs.engine.database.truncated_moments import compute_truncated_moments
from idealobs.engine.noise import MIN_POISSON_MEAN

_MAX_STEP_COUNT = 60
_MIN_TOLERANCE = 0.001
"""The squared step length, in SDs, below which a fit at or above its threshold has converged."""
_INITIAL_TOLERANCE = 1.0
_MAX_TOLERANCE = 15.0
_BOUNDARY_MARGIN = 1e-3


class Pairings(NamedTuple):
    """Anatomy and image indices, each of shape (pairing_count,)."""

    anatomy_indices: Int64Array
    image_indices: Int64Array

    def select_subset(self, pairing_indices: Int64Array) -> "Pairings":
        """Return the pairings at `pairing_indices`."""
        return Pairings(self.anatomy_indices[pairing_indices], self.image_indices[pairing_indices])


class Fits(NamedTuple):
    """Fit results. Each array has the hypothesis (absent, present) on axis 0 and the pairing on axis 1."""

    log_evidence: Float64Array
    log_peak: Float64Array
    """The log likelihood plus log(prior density / its maximum), at the posterior mean."""
    activities: Float64Array


def fit_pairings(
    database: Database,
    prior: UnitPrior,
    images: Float64Array,
    pairings: Pairings,
    initial_activities: Float64Array,
    thresholds: Float64Array,
) -> Fits:
    """Compute the log evidence of each of `pairings` under both hypotheses.

    Parameters
    ----------
    prior
        `database.prior` on the unit box.
    images
        Counts, shape (image_count, bin_count).
    initial_activities
        Shape (pairing_count, organ_count).
    thresholds
        The log evidence that each pairing is compared with, shape (pairing_count,). A fit far below its
        threshold stops early, since its error has a small weight in the sum.
    """
    positions = np.clip(prior.compute_positions(initial_activities), _BOUNDARY_MARGIN, 1 - _BOUNDARY_MARGIN)
    sites = np.tile(_compute_prior_sites(prior), (len(initial_activities), 1, 1))
    hypotheses = []
    for severity in (0.0, database.severity):
        result = _fit_hypothesis(
            database._replace(severity=severity), prior, images, pairings, positions, sites, thresholds
        )
        hypotheses.append((*result, prior.compute_activities(positions)))
    return Fits(*(np.array(by_hypothesis) for by_hypothesis in zip(*hypotheses, strict=True)))


def _fit_hypothesis(
    database: Database,
    prior: UnitPrior,
    images: Float64Array,
    pairings: Pairings,
    positions: Float64Array,
    sites: Float64Array,
    thresholds: Float64Array,
) -> tuple[Float64Array, Float64Array]:
    """Return the log evidence and log peak at convergence. Updates `positions` and `sites` in place."""
    pairing_count = len(positions)
    log_evidence = np.empty(pairing_count)
    log_peaks = np.empty(pairing_count)
    tolerances = np.full(pairing_count, _INITIAL_TOLERANCE)
    stray_counts = database.stray_counts + MIN_POISSON_MEAN
    active = np.arange(pairing_count)
    for _ in range(_MAX_STEP_COUNT):
        active_positions, active_sites = positions[active], sites[active]
        activities = prior.compute_activities(active_positions)
        coefficients = np.column_stack([activities, -database.severity * activities[:, HEART]])
        anatomy_indices, image_indices = pairings.select_subset(active)
        expansions = compute_taylor_expansions(
            database.projections, anatomy_indices, images, image_indices, stray_counts, coefficients
        )
        log_evidence[active], log_peaks[active], squared_steps = integrate_expansions(
            expansions, prior, database.severity, active_positions, active_sites, tolerances[active]
        )
        positions[active], sites[active] = active_positions, active_sites
        previous_tolerances = tolerances[active]
        deficits = np.clip(thresholds[active] - log_evidence[active], 0, 20)
        tolerances[active] = np.minimum(_MIN_TOLERANCE * np.exp(1.5 * deficits), _MAX_TOLERANCE)
        active = active[
            (squared_steps > tolerances[active]) | (previous_tolerances > 10 * tolerances[active])
        ]
        if not active.size:
            break
    return log_evidence, log_peaks


def _compute_prior_sites(prior: UnitPrior) -> Float64Array:
    """Return the Gaussian sites that match each organ's prior mean and variance, shape (organ_count, 2)."""
    moments = [
        compute_truncated_moments(p, p * c, 0.0) for p, c in zip(prior.precision, prior.centre, strict=True)
    ]
    return np.array([(1 / variance, mean / variance) for _, _, mean, variance in moments])
