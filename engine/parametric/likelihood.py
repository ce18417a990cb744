"""The likelihood of one image as a function of its mean, for independent Poisson or Gaussian bins."""

from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.goodness_of_fit import passes_deviance_test
from idealobs.engine.jit import kernel
from idealobs.engine.noise import MIN_POISSON_MEAN, GaussianNoise
from idealobs.engine.parametric.model import Components, ObjectModel
from idealobs.engine.vector_math import compute_log_float64

_MIN_POISSON_VARIANCE = 1e-3
"""Bounds the Fisher weight of an empty bin. It affects searches and proposals, never the likelihood."""
_FIT_TEST_SDS = 6.0
_FIT_TEST_ALLOWANCE = 20.0


class PoissonLikelihood(NamedTuple):
    """Counts of shape (bin_count,). `offset` is added to every mean that a method receives."""

    image: Float64Array
    offset: Float64Array

    def compute_log_likelihoods(self, means: Components) -> Float64Array:
        """Return minus half the deviance of each of `means`, of shape (count, bin_count)."""
        # An interpolated mean can be slightly negative in a bin that the object does not reach.
        return _compute_poisson_log_likelihoods(
            self.image, means, self.offset, self.offset / 2 + MIN_POISSON_MEAN
        )

    def compute_information(self, mean: Components) -> Float64Array:
        """Return the Fisher information of each bin."""
        information: Float64Array = 1 / np.maximum(mean + self.offset, self.offset / 2 + MIN_POISSON_MEAN)
        return information

    def differentiate(self, mean: Components) -> tuple[Float64Array, Float64Array]:
        """Return the gradient of the log likelihood and the information of each bin, bounded for searches."""
        bounded = np.minimum(self.compute_information(mean), 1 / _MIN_POISSON_VARIANCE)
        return self.image * bounded - 1, bounded

    def passes_fit_test(self, mean: Components) -> bool:
        return passes_deviance_test(np.maximum(mean + self.offset, self.offset / 2), self.image)


class GaussianLikelihood(NamedTuple):
    """An image of shape (bin_count,) with white noise. `offset` is added to every mean, as above."""

    image: Float64Array
    offset: Float64Array
    variance: Float64Array

    def compute_log_likelihoods(self, means: Components) -> Float64Array:
        """Return minus half the chi-square of each of `means`, of shape (count, bin_count)."""
        log_likelihoods: Float64Array = (means + (self.offset - self.image)) ** 2 @ (-0.5 / self.variance)
        return log_likelihoods

    def compute_information(self, mean: Components) -> Float64Array:
        """Return the Fisher information of each bin."""
        return 1 / self.variance

    def differentiate(self, mean: Components) -> tuple[Float64Array, Float64Array]:
        """Return the gradient of the log likelihood and the information of each bin."""
        return (self.image - self.offset - mean) / self.variance, 1 / self.variance

    def passes_fit_test(self, mean: Components) -> bool:
        excess = -2 * self.compute_log_likelihoods(mean[None])[0] - mean.size
        return bool(excess <= _FIT_TEST_SDS * np.sqrt(2 * mean.size) + _FIT_TEST_ALLOWANCE)


Likelihood = PoissonLikelihood | GaussianLikelihood


def whiten_images(model: ObjectModel, images: Components) -> Components:
    """Scale Gaussian noise to independent bins of variance 1. The last axis of `images` is the bin."""
    if not isinstance(model.noise, GaussianNoise):
        return images
    stack = np.asarray(images, np.float64).reshape(-1, *model.image_shape)
    return model.noise.apply_covariance_power(stack, -0.5).reshape(images.shape)


def build_likelihood(model: ObjectModel, image: Float64Array) -> Likelihood:
    """Return the likelihood of `image`, as a function of means that have passed through `whiten_images`."""
    image_and_offset = np.stack([image.ravel(), np.full(image.size, model.offset)], dtype=np.float64)
    flat_image, offset = whiten_images(model, image_and_offset)
    if isinstance(model.noise, GaussianNoise):
        return GaussianLikelihood(flat_image, offset, np.ones(image.size))
    return PoissonLikelihood(flat_image, offset)


@kernel
def _compute_poisson_log_likelihoods(
    image: Float64Array, means: Components, offset: Float64Array, floor: Float64Array
) -> Float64Array:
    reciprocals = np.empty(image.size)
    for index in range(image.size):  # An array expression would take seconds longer to compile.
        reciprocals[index] = 1 / image[index] if image[index] > MIN_POISSON_MEAN else 1.0
    log_likelihoods = np.empty(len(means))
    for row in range(len(means)):
        total = 0.0
        for index in range(image.size):
            mean = max(means[row, index] + offset[index], floor[index])
            total += image[index] * compute_log_float64(mean * reciprocals[index]) + (image[index] - mean)
        log_likelihoods[row] = total
    return log_likelihoods
