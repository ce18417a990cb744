"""Candidate (image, anatomy) pairings for a batch of images, with their likelihood bounds and fits."""

from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.database.database import Database
from idealobs.engine.database.likelihood import FLOAT32_ERROR_PER_COUNT
from idealobs.engine.database.likelihood_bound import BoundSettings, compute_likelihood_bounds
from idealobs.engine.database.marginal_likelihood import Pairings, fit_pairings
from idealobs.engine.noise import MIN_POISSON_MEAN

_MAX_OCCAM_PENALTY = 6.0
"""The Occam penalty is log peak minus log evidence; it depends on the fraction of the prior that the
posterior covers. An unfitted candidate is assumed to have the best fitted one's penalty, up to this maximum.
"""


class Evidence(NamedTuple):
    """The marginal likelihoods of the fitted (image, anatomy) pairings. All other pairings are negligible."""

    flat_indices: Int64Array
    """image_index * anatomy_count + anatomy_index, shape (fit_count,)."""
    log_terms: Float64Array
    """log w_k I_k, shape (2, fit_count): signal-absent, then signal-present."""
    activities: Float64Array
    """Posterior means, shape (2, fit_count, organ_count)."""

    def find_best_fits(self, database: Database) -> Int64Array:
        """Return the index of each image's fit with the largest log term, in image order."""
        return _find_group_argmax(self.flat_indices // len(database.weights), self.log_terms.max(axis=0))

    def compute_mean_image(self, database: Database, fit_index: int) -> Float64Array:
        """Return the expected counts of fit `fit_index` under its likelier hypothesis, shape (bin_count,)."""
        present = int(self.log_terms[:, fit_index].argmax())
        anatomy_index = self.flat_indices[fit_index] % len(database.weights)
        activities = self.activities[present, fit_index]
        return database.compute_background(anatomy_index, activities) + present * database.compute_signal(
            anatomy_index, activities
        )


class CandidateSet:
    """An append-only list of candidates, as parallel arrays. Every log likelihood includes the log weight.

    `images` holds counts, shape (image_count, bin_count).
    """

    def __init__(self, database: Database, images: Float64Array) -> None:
        self._database, self._images, self._float32_images = database, images, images.astype(np.float32)
        self._prior = database.prior.build_unit_prior()
        self._bound_settings = BoundSettings.from_prior(
            self._prior, database.severity, database.stray_counts + MIN_POISSON_MEAN
        )
        self._image_totals = images.sum(axis=1)
        mean_activities = database.prior.compute_mean()
        mean_counts = max(database.weights @ database.totals @ mean_activities, MIN_POISSON_MEAN)
        self._initial_activities = np.outer(self._image_totals / mean_counts, mean_activities).astype(
            np.float32
        )
        self._activities = self._initial_activities[:0]
        self._fits: list[Evidence] = []
        with np.errstate(divide="ignore"):
            self.log_weights = np.log(database.weights)
        self.flat_indices = np.empty(0, np.int64)
        self.upper_bounds = np.empty(0)
        """Upper bounds on the log likelihood over all activities and both hypotheses."""
        self.peak_estimates = np.empty(0)
        """Estimates of the maximum log likelihood."""
        self.pruning_thresholds = np.empty(0)
        """A candidate with a peak far below this is negligible under both hypotheses; -inf until fitted."""

    def add_candidates(self, flat_indices: Int64Array) -> Int64Array:
        """Append `flat_indices` and return their candidate indices. Zero-weight anatomies are skipped."""
        anatomy_indices = flat_indices % len(self.log_weights)
        # Group by anatomy, so that its projections are loaded from memory once.
        order = np.argsort(anatomy_indices.astype(np.min_scalar_type(len(self.log_weights))), kind="stable")
        flat_indices = flat_indices[order[self.log_weights[anatomy_indices[order]] > -np.inf]]
        first_index, infinities = len(self.flat_indices), np.full(len(flat_indices), np.inf)
        self.flat_indices = np.append(self.flat_indices, flat_indices)
        self.upper_bounds, self.peak_estimates = (
            np.append(self.upper_bounds, infinities),
            np.append(self.peak_estimates, -infinities),
        )
        self.pruning_thresholds = np.append(self.pruning_thresholds, -infinities)
        initial_activities = self._initial_activities.take(flat_indices // len(self.log_weights), axis=0)
        self._activities = np.concatenate([self._activities, initial_activities])
        return np.arange(first_index, len(self.flat_indices))

    def update_bounds(self, candidate_indices: Int64Array) -> None:
        """Compute `upper_bounds` and `peak_estimates` at `candidate_indices`. Each call tightens them."""
        anatomy_indices, image_indices = self._get_pairings(candidate_indices)
        activities = self._activities.take(candidate_indices, axis=0)
        upper_bounds, peak_estimates = compute_likelihood_bounds(
            self._database.projections,
            anatomy_indices,
            self._float32_images,
            image_indices,
            self._bound_settings,
            activities,
        )
        rounding_errors = FLOAT32_ERROR_PER_COUNT * self._image_totals[image_indices]
        self._activities[candidate_indices] = activities
        self.upper_bounds[candidate_indices] = (
            upper_bounds + rounding_errors + self.log_weights[anatomy_indices]
        )
        self.peak_estimates[candidate_indices] = peak_estimates + self.log_weights[anatomy_indices]

    def fit_candidates(
        self, candidate_indices: Int64Array, thresholds: Float64Array | float = -np.inf
    ) -> None:
        """Compute the log evidence at `candidate_indices`.

        The tolerance grows with a candidate's distance below its entry in `thresholds`.
        """
        pairings = self._get_pairings(candidate_indices)
        log_weights = self.log_weights[pairings.anatomy_indices]
        initial_activities = self._activities[candidate_indices].astype(np.float64)
        fits = fit_pairings(
            self._database,
            self._prior,
            self._images,
            pairings,
            initial_activities,
            thresholds - _MAX_OCCAM_PENALTY - log_weights,
        )
        self.pruning_thresholds[candidate_indices] = (
            np.minimum(fits.log_peak, fits.log_evidence + _MAX_OCCAM_PENALTY).min(axis=0) + log_weights
        )
        # For atypical activities, the few Newton steps of `update_bounds` can end far below the maximum.
        self.peak_estimates[candidate_indices] = np.maximum(
            self.peak_estimates[candidate_indices], fits.log_peak.max(axis=0) + log_weights
        )
        self._activities[candidate_indices] = fits.activities[0]
        self._fits.append(
            Evidence(self.flat_indices[candidate_indices], fits.log_evidence + log_weights, fits.activities)
        )

    def update_initial_activities(self) -> None:
        """Initialise later candidates with the activities of their image's current best candidate."""
        image_indices = self.flat_indices // len(self.log_weights)
        best_indices = _find_group_argmax(image_indices, self.peak_estimates)
        self._initial_activities[image_indices[best_indices]] = self._activities[best_indices]

    def collect_evidence(self) -> Evidence:
        """Concatenate the results of all calls to `fit_candidates`."""
        flat_indices, log_terms, activities = zip(*self._fits, strict=True)
        return Evidence(np.concatenate(flat_indices), np.hstack(log_terms), np.hstack(activities))

    def _get_pairings(self, candidate_indices: Int64Array) -> Pairings:
        image_indices, anatomy_indices = np.divmod(
            self.flat_indices[candidate_indices], len(self.log_weights)
        )
        return Pairings(anatomy_indices, image_indices)


def _find_group_argmax(groups: Int64Array, values: Float64Array) -> Int64Array:
    """Return the index of the maximum of `values` in each group, in ascending order of `groups`."""
    descending = np.argsort(-values)
    return descending[np.unique(groups[descending], return_index=True)[1]]
