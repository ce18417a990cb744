"""Removal of the surrogate's error: draws from its posteriors are reweighted by exact likelihoods."""

from collections.abc import Generator

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.parametric.design import Design
from idealobs.engine.parametric.importance import ImportanceSampler, WeightedSamples, resample_systematically
from idealobs.engine.parametric.likelihood import Likelihood

_DRAWS_PER_BATCH = 16
_DEFENSIVE_FRACTION = 0.4
"""The fraction of draws that follow the square roots of the weights, to cover surrogate underestimates."""


class ExactCorrection:
    """Estimates Z_h(exact) / Z_h(surrogate) from a subsample of `sampler`, which must stay unchanged."""

    def __init__(self, design: Design, likelihood: Likelihood, sampler: ImportanceSampler) -> None:
        self._design, self._likelihood, self._sampler = design, likelihood, sampler
        self._samples = sampler.compute_weights()
        weights = self._samples.absent_and_present_weights.mean(axis=1)
        roots = np.sqrt(weights)
        self._probabilities = (1 - _DEFENSIVE_FRACTION) * weights + _DEFENSIVE_FRACTION * roots / roots.sum()
        self._drawn_indices: list[int] = []
        self._log_likelihoods: dict[int, Float64Array] = {}

    def add_draws(self, count: int, rng: np.random.Generator) -> Generator[None, None, None]:
        """Draw samples until `count` more have been evaluated, or ten times as many have been drawn."""
        model, new_indices = self._design.model, set[int]()
        for _ in range(10):
            if (draw_count := count - len(new_indices)) <= count // 4:
                break
            drawn = resample_systematically(self._probabilities, draw_count, rng).tolist()
            self._drawn_indices += drawn
            new_indices |= set(drawn) - self._log_likelihoods.keys()
        for indices in np.array_split(sorted(new_indices), len(new_indices) // _DRAWS_PER_BATCH + 1):
            values = self._sampler.values[indices.astype(np.int64)]
            components = yield from self._design.evaluate(values[:, : model.nonlinear_count], is_exact=True)
            for index, coefficients, images in zip(
                indices, model.compute_coefficients(values), components, strict=True
            ):
                means = (coefficients * model.hypothesis_masks) @ images
                self._log_likelihoods[int(index)] = self._likelihood.compute_log_likelihoods(means)

    def estimate(self) -> tuple[WeightedSamples, Float64Array]:
        """Return the samples with corrected evidences, and the variances that the correction adds."""
        surrogate, exact = self._compute_weights()
        log_evidences = self._samples.log_evidences + exact.log_evidences - surrogate.log_evidences
        difference = WeightedSamples(log_evidences, exact.weights - surrogate.weights, exact.strata)
        return self._samples._replace(log_evidences=log_evidences), difference.estimate_variances()

    def get_worst_points(self, count: int) -> Float64Array:
        """Return the nonlinear parameters of the `count` draws whose weights the surrogate most misjudged."""
        surrogate, exact = self._compute_weights()
        order = np.argsort(-np.abs(exact.weights - surrogate.weights).sum(axis=1))[:count]
        return self._sampler.values[
            np.array(self._drawn_indices)[order], : self._design.model.nonlinear_count
        ]

    def _compute_weights(self) -> tuple[WeightedSamples, WeightedSamples]:
        """Return the draws' weights under the surrogate, and under the exact model."""
        indices = self._drawn_indices
        weights = self._samples.weights[indices] / self._probabilities[indices, None]
        log_weights = np.log(np.maximum(weights, np.finfo(np.float64).tiny))
        errors = (
            np.array([self._log_likelihoods[index] for index in indices])
            - self._sampler.log_likelihoods[indices]
        )
        strata = np.zeros(len(indices), np.int64)
        return (
            WeightedSamples.from_log_weights(log_weights, strata),
            WeightedSamples.from_log_weights(log_weights + errors, strata),
        )
