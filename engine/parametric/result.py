"""What the parametric observer returns for one image."""

from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.parametric.model import ObjectParameters
from idealobs.engine.scores import Score


class PosteriorSamples(NamedTuple):
    """Weighted draws of the class and the parameters.

    In each method, `hypothesis` is 0 for signal-absent and j + 1 for variant j. None averages over the
    hypotheses, with a prior probability of 1/2 for a signal.
    """

    class_indices: Int64Array
    values: Float64Array
    """Of shape (count, parameter_count), in the order of `ObjectModel.parameter_names`."""
    hypothesis_weights: Float64Array
    """Of shape (count, hypothesis_count). Each column sums to 1."""
    log_evidences: Float64Array

    def compute_weights(self, hypothesis: int | None = None) -> Float64Array:
        """Return the weight of each draw."""
        if hypothesis is not None:
            return self.hypothesis_weights[:, hypothesis]
        probabilities = np.exp(self.log_evidences - self.log_evidences.max())
        probabilities[1:] /= probabilities.size - 1
        weights: Float64Array = self.hypothesis_weights @ probabilities / probabilities.sum()
        return weights

    def compute_moments(self, hypothesis: int | None = None) -> tuple[Float64Array, Float64Array]:
        """Return the posterior mean and SD of each parameter."""
        weights = self.compute_weights(hypothesis)
        mean = weights @ self.values
        return mean, np.sqrt(weights @ (self.values - mean) ** 2)


class ObserverResult(NamedTuple):
    """A score, with the posterior and the fit behind it."""

    score: Score
    """For the mean of the variants' likelihood ratios. Its error includes the surrogate's."""
    variant_log_ratios: Float64Array
    """Only the variants that contribute to `score` are refined; the others may be underestimated."""
    variant_errors: Float64Array
    posterior: PosteriorSamples
    fitted_parameters: ObjectParameters
    """The largest mode over all classes and hypotheses."""
    fitted_hypothesis: int
    exact_count: int
    approximate_count: int
