"""Adaptive importance sampling of all hypotheses at once, from a growing mixture of Student-t densities."""

from collections.abc import Generator, Sequence
from math import lgamma
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.parametric.model import ObjectModel
from idealobs.engine.parametric.posterior import LaplaceFit, Posterior
from idealobs.engine.parametric.shear import Shear

_MIN_DEGREES_OF_FREEDOM = 12
_MAX_HEAVY_TAIL_DIMENSION = 18
_VALUES_PER_BATCH = 400_000
_MIN_BATCH_SIZE = 96
"""With fewer samples, reading a large surrogate from memory takes longer than the arithmetic."""
_MIN_PROPOSAL_SAMPLE_COUNT = 8
_LOCAL_FRACTION = 0.3
"""The fraction of an adaptive round that is drawn around the samples with the largest weights."""
_LOCAL_PROPOSAL_COUNT = 3


class Proposal(NamedTuple):
    """A Student-t density over one class's straightened scores, and the number of samples drawn from it."""

    class_index: int
    centre: Float64Array
    cholesky: Float64Array
    sample_count: int

    @property
    def degrees_of_freedom(self) -> int:
        """Larger in many dimensions, where heavy tails put most samples at the wrong radius."""
        return _MIN_DEGREES_OF_FREEDOM + 3 * max(self.centre.size - _MAX_HEAVY_TAIL_DIMENSION, 0)

    def draw_scores(self, rng: np.random.Generator) -> Float64Array:
        normals = rng.standard_normal((self.sample_count, self.centre.size))
        radii = np.sqrt(
            self.degrees_of_freedom / rng.chisquare(self.degrees_of_freedom, (self.sample_count, 1))
        )
        return self.centre + radii * normals @ self.cholesky.T

    def compute_log_intensities(self, scores: Float64Array) -> Float64Array:
        """Return log(`sample_count` x density x (2 pi)^(dimension / 2)) at each row of `scores`."""
        half_freedom, half_dimension = self.degrees_of_freedom / 2, self.centre.size / 2
        whitened = (scores - self.centre) @ np.linalg.inv(self.cholesky).T
        constant = lgamma(half_freedom + half_dimension) - lgamma(half_freedom)
        constant += np.log(self.sample_count) - half_dimension * np.log(half_freedom)
        constant -= np.log(self.cholesky.diagonal()).sum()
        tail = (half_freedom + half_dimension) * np.log1p(
            np.vecdot(whitened, whitened) / self.degrees_of_freedom
        )
        log_intensities: Float64Array = constant - tail
        return log_intensities


class WeightedSamples(NamedTuple):
    """Samples with a weight under each hypothesis. Each column of `weights` is one, and sums to 1."""

    log_evidences: Float64Array
    weights: Float64Array
    strata: Int64Array
    """The index of the density that each sample was drawn from."""

    @classmethod
    def from_log_weights(cls, log_weights: Float64Array, strata: Int64Array) -> "WeightedSamples":
        weights = np.exp(log_weights - (peaks := log_weights.max(axis=0)))
        return cls(peaks + np.log(weights.sum(axis=0)), weights / weights.sum(axis=0), strata)

    @property
    def variant_log_ratios(self) -> Float64Array:
        log_ratios: Float64Array = self.log_evidences[1:] - self.log_evidences[0]
        return log_ratios

    @property
    def log_ratio(self) -> float:
        """The log of the mean likelihood ratio of the variants."""
        return float(np.logaddexp.reduce(self.variant_log_ratios) - np.log(self.variant_log_ratios.size))

    @property
    def variant_probabilities(self) -> Float64Array:
        probabilities: Float64Array = np.exp(
            self.variant_log_ratios - np.logaddexp.reduce(self.variant_log_ratios)
        )
        return probabilities

    @property
    def absent_and_present_weights(self) -> Float64Array:
        """Of shape (count, 2): the weights under hypothesis 0, and under the mixture of the variants."""
        return np.column_stack([self.weights[:, 0], self.weights[:, 1:] @ self.variant_probabilities])

    @property
    def effective_count(self) -> float:
        """The smaller of the effective sample sizes with and without a signal."""
        return float(1 / np.sum(self.absent_and_present_weights**2, axis=0).max())

    def estimate_variances(self) -> Float64Array:
        """Return the sampling variance of `log_ratio` and then of each variant's, by the delta method."""
        influences = (
            np.hstack([self.absent_and_present_weights[:, 1:], self.weights[:, 1:]]) - self.weights[:, :1]
        )
        counts = np.bincount(self.strata)
        stratum_sums = np.column_stack([np.bincount(self.strata, column) for column in influences.T])
        variances: Float64Array = np.sum(influences**2, axis=0) - np.sum(
            stratum_sums**2 / counts[:, None], axis=0
        )
        return np.maximum(variances, 0)


def resample_systematically(weights: Float64Array, count: int, rng: np.random.Generator) -> Int64Array:
    """Return `count` indices, each with an expected frequency in proportion to its weight."""
    cumulative = np.cumsum(weights)
    indices: Int64Array = np.searchsorted(
        cumulative, cumulative[-1] * (rng.random() + np.arange(count)) / count
    )
    return indices


class ImportanceSampler:
    """Keeps every sample, and weights it against the mixture of all proposals (the balance heuristic).

    Attributes
    ----------
    values : each sample's parameters, of shape (count, parameter_count).
    class_indices : each sample's class.
    log_likelihoods : of shape (count, hypothesis_count).
    """

    def __init__(self, model: ObjectModel, rng: np.random.Generator) -> None:
        self._model, self._rng = model, rng
        self._proposals: list[Proposal] = []
        self._scores = np.empty((0, len(model.parameter_names)))
        self._shears: dict[int, Shear] = {}
        self._log_priors = np.empty(0)
        self._strata = np.empty(0, np.int64)
        self._log_intensities = np.empty(0)
        self.values = np.empty_like(self._scores)
        self.class_indices = np.empty(0, np.int64)
        self.log_likelihoods = np.empty((0, model.variant_count + 1))

    def compute_weights(self) -> WeightedSamples:
        log_class_weights = np.log([prior.weight for prior in self._model.classes])
        log_factors = log_class_weights[self.class_indices] + self._log_priors - self._log_intensities
        return WeightedSamples.from_log_weights(self.log_likelihoods + log_factors[:, None], self._strata)

    def fit_shears(self, posterior: Posterior, modes: Sequence[LaplaceFit]) -> None:
        """Straighten each class's largest mode along `ObjectModel.ridge_parameter`, before any sampling."""
        model = self._model
        if model.ridge_parameter is None:
            return
        for mode in sorted(modes, key=lambda mode: -mode.log_evidence):
            names = [model.parameter_names[index] for index in model.classes[mode.class_index].free_indices]
            if mode.class_index not in self._shears and model.ridge_parameter in names:
                self._shears[mode.class_index] = Shear.from_mode(
                    posterior, mode, names.index(model.ridge_parameter)
                )

    def sample_modes(self, modes: Sequence[LaplaceFit], count: int) -> None:
        """Draw about `count` samples from the Laplace approximations, with more for the larger modes."""
        for group in (
            [mode for mode in modes if mode.hypothesis == 0],
            [mode for mode in modes if mode.hypothesis],
        ):
            log_evidences = np.array([mode.log_evidence for mode in group])
            # Laplace's approximation can be wrong by several units, so flatten its weights.
            fractions = np.exp((log_evidences - log_evidences.max()) / 2)
            for mode, fraction in zip(group, fractions / fractions.sum(), strict=True):
                self._add_proposal(mode.class_index, *self._straighten_fit(mode), fraction * count / 2)

    def sample_adaptively(self, posterior: Posterior, count: int) -> None:
        """Draw about `count` samples from the weighted samples' moments, and around the largest weights."""
        samples, class_indices, scores = self.compute_weights(), self.class_indices, self._scores
        hypothesis_fractions = np.append(1, samples.variant_probabilities) / 2
        for class_index, prior in enumerate(self._model.classes):
            in_class = class_indices == class_index
            class_scores = scores[in_class, : prior.dimension]
            for hypothesis, weights in enumerate(samples.weights[in_class].T):
                allocation = count * hypothesis_fractions[hypothesis] * weights.sum()
                if allocation < 1:
                    continue
                largest = np.argsort(-weights)[:_LOCAL_PROPOSAL_COUNT]
                fits = [
                    self._straighten_fit(posterior.expand(class_index, hypothesis, point))
                    for point in self._restore_scores(class_index, class_scores[largest])
                ]
                covariances = [covariance for _, covariance in fits]
                for centre, covariance in fits:
                    self._add_proposal(
                        class_index, centre, covariance, _LOCAL_FRACTION * allocation / len(fits)
                    )
                centre, covariance = _match_moments(class_scores, weights, np.mean(covariances, axis=0))
                self._add_proposal(class_index, centre, covariance, (1 - _LOCAL_FRACTION) * allocation)

    def evaluate_samples(self, posterior: Posterior, reuse: bool) -> Generator[None, None, None]:
        """Compute the log likelihoods: with `reuse` only those of new samples, and otherwise all."""
        batches = [self.log_likelihoods if reuse else self.log_likelihoods[:0]]
        batch_size = max(_VALUES_PER_BATCH // posterior.surrogate.bin_count, _MIN_BATCH_SIZE)
        for start in range(len(batches[0]), len(self.values), batch_size):
            batches.append(posterior.compute_log_likelihoods(self.values[start : start + batch_size]))
            yield
        self.log_likelihoods = np.concatenate(batches)

    def _straighten_fit(self, fit: LaplaceFit) -> tuple[Float64Array, Float64Array]:
        shear = self._shears.get(fit.class_index)
        return shear.straighten_fit(fit) if shear else (fit.scores, fit.covariance)

    def _restore_scores(self, class_index: int, straightened: Float64Array) -> Float64Array:
        shear = self._shears.get(class_index)
        return straightened + shear.compute_offsets(straightened) if shear else straightened

    def _add_proposal(
        self, class_index: int, centre: Float64Array, covariance: Float64Array, count: float
    ) -> None:
        sample_count = max(round(count), _MIN_PROPOSAL_SAMPLE_COUNT)
        proposal = Proposal(
            class_index, centre, np.linalg.cholesky(covariance).astype(np.float64), sample_count
        )
        scores = proposal.draw_scores(self._rng)
        in_class = self.class_indices == class_index
        added = proposal.compute_log_intensities(self._scores[in_class, : centre.size])
        self._log_intensities[in_class] = np.logaddexp(self._log_intensities[in_class], added)
        self._strata = np.append(self._strata, np.full(sample_count, len(self._proposals)))
        self._proposals.append(proposal)
        terms = [
            other.compute_log_intensities(scores)
            for other in self._proposals
            if other.class_index == class_index
        ]
        self._log_intensities = np.append(self._log_intensities, np.logaddexp.reduce(terms, axis=0))
        self._scores = np.vstack(
            [self._scores, np.pad(scores, ((0, 0), (0, self._scores.shape[1] - centre.size)))]
        )
        scores = self._restore_scores(class_index, scores)
        self._log_priors = np.append(self._log_priors, -np.vecdot(scores, scores) / 2)
        self.values = np.vstack([self.values, self._model.classes[class_index].compute_values(scores)])
        self.class_indices = np.append(self.class_indices, np.full(sample_count, class_index))


def _match_moments(
    scores: Float64Array, weights: Float64Array, default_covariance: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return the weighted mean and covariance, the latter shrunk toward a default when few samples count."""
    weights = weights / weights.sum()
    mean = weights @ scores
    covariance = (weights * (scores - mean).T) @ (scores - mean)
    shrinkage = 1 / (1 + 1 / (2 * max(mean.size, 1) * (weights @ weights)))
    return mean, (1 - shrinkage) * covariance + shrinkage * default_covariance
