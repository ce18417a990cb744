"""The start set: binned images of objects spread over the prior, from which every search begins."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.noise import GaussianNoise
from idealobs.engine.parametric.likelihood import GaussianLikelihood, Likelihood, PoissonLikelihood
from idealobs.engine.parametric.model import Components, ObjectModel
from idealobs.engine.parametric.prior import ClassPrior

MAX_BIN_COUNT = 1536
_COEFFICIENT_SAMPLE_COUNT = 128
_BATCH_SIZE = 16


class StartSet(NamedTuple):
    """Arrays with one entry for each object. They depend on neither the dose nor the signal's amplitude."""

    class_indices: Int64Array
    points: Float64Array
    """The nonlinear parameters."""
    components: Components
    """From `bin_images`."""


def spread_scores(indices: Int64Array, dimension: int) -> Float64Array:
    """Return normal scores for `indices` of a low-discrepancy sequence, any prefix of which is even."""
    ratio = 2.0
    for _ in range(50):  # The root of x^(dimension + 1) = x + 1 generalizes the golden ratio.
        ratio = (1 + ratio) ** (1 / (max(dimension, 1) + 1))
    scores: Float64Array = ndtri((0.5 + np.outer(indices + 1, ratio ** -np.arange(1.0, dimension + 1))) % 1)
    return scores


def get_start_points(
    classes: Sequence[ClassPrior], nonlinear_count: int, indices: range
) -> tuple[Int64Array, Float64Array]:
    """Return the classes and nonlinear parameters of the objects `indices`. The classes alternate."""
    from scipy.stats import qmc  # Slow to import, and scoring does not need it.

    ranks, class_indices = np.divmod(np.array(indices), len(classes))
    halton = qmc.Halton(max(nonlinear_count, 1), rng=0).random(int(ranks.max()) + 1)
    scores = np.zeros((len(indices), len(classes[0].distributions)))
    scores[:, :nonlinear_count] = ndtri(halton[ranks, :nonlinear_count])
    values = [
        classes[index].compute_values(row[classes[index].free_indices])
        for index, row in zip(class_indices, scores, strict=True)
    ]
    return class_indices, np.array(values)[:, :nonlinear_count]


def build_start_set(model: ObjectModel, indices: range) -> StartSet:
    """Evaluate the objects `indices`. Start sets of consecutive ranges may be concatenated."""
    class_indices, points = get_start_points(model.classes, model.nonlinear_count, indices)
    batches = [
        bin_images(model.compute_cheapest_components(points[start : start + _BATCH_SIZE]), model.image_shape)
        for start in range(0, len(points), _BATCH_SIZE)
    ]
    return StartSet(class_indices, points, np.concatenate(batches))


def bin_images(images: Components, image_shape: tuple[int, ...]) -> Components:
    """Sum adjacent bins until at most 1,536 remain. The last axis of `images` is the flattened image."""
    leading_shape = images.shape[:-1]
    images = images.reshape(-1, *image_shape)
    while prod(shape := images.shape[1:]) > MAX_BIN_COUNT:
        axis = len(shape) - int(np.argmax(shape[::-1]))
        images = np.add.reduceat(images, np.arange(0, images.shape[axis], 2), axis=axis)
    return images.reshape(*leading_shape, -1)


def build_binned_likelihood(model: ObjectModel, image: Float64Array) -> Likelihood:
    """Return the likelihood of the binned image. It ignores noise correlations, since it only guides."""
    stack = np.stack([image.ravel(), np.ones(image.size)], dtype=np.float64)
    binned_image, bin_sizes = bin_images(stack, model.image_shape)
    if isinstance(model.noise, GaussianNoise):
        return GaussianLikelihood(binned_image, model.offset * bin_sizes, model.noise.sd**2 * bin_sizes)
    return PoissonLikelihood(binned_image, model.offset * bin_sizes)


def rank_start_set(model: ObjectModel, start_set: StartSet, likelihood: Likelihood) -> Int64Array:
    """Return the objects' indices, best fit first, after ridge regression on the sources' coefficients."""
    indices = model.cheapest_indices[model.cheapest_indices < model.source_count]
    sources = start_set.components[:, : indices.size]
    prior = model.classes[0]
    values = prior.compute_values(spread_scores(np.arange(_COEFFICIENT_SAMPLE_COUNT), prior.dimension))
    samples = model.compute_coefficients(values)[:, indices]
    mean = samples.mean(axis=0)
    covariance = (samples - mean).T @ (samples - mean) / len(samples)
    # Counts alone are too noisy to serve as variances, so average them with a typical image.
    typical = mean @ sources[:_COEFFICIENT_SAMPLE_COUNT].mean(axis=0)
    _, information = likelihood.differentiate((typical + likelihood.image) / 2)
    weighted = sources * information.astype(sources.dtype)
    gram = (weighted @ sources.swapaxes(1, 2)).astype(np.float64)
    residual = weighted @ (likelihood.image - likelihood.offset).astype(sources.dtype) - gram @ mean
    multipliers = np.linalg.solve(gram @ covariance + np.eye(len(mean)), residual[..., None])[..., 0]
    shifts = multipliers @ covariance
    fitted = ((mean + shifts).astype(sources.dtype)[:, None] @ sources)[:, 0]
    return np.argsort(np.vecdot(shifts, multipliers) / 2 - likelihood.compute_log_likelihoods(fitted))
