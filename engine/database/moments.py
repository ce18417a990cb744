"""The exact mean and covariance of a database's images.

An image's mean is c'P_k, where P_k stacks anatomy k's projections and c holds the activities and then the
defect's coefficient. So the second moment is sum_k w_k P_k' E[c c'] P_k, and Poisson noise adds the mean to
the diagonal.
"""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.database.activity import HEART
from idealobs.engine.database.database import Database
from idealobs.engine.moments import Moments

_VALUES_PER_CHUNK = 1 << 20
_MAX_DENSE_BIN_COUNT = 4096


def compute_database_moments(database: Database, image_shape: tuple[int, ...]) -> Moments:
    """Return the moments over anatomies, activities and noise, for images of shape `image_shape`.

    The covariance is the mean of the two classes' covariances.
    """
    organ_count = len(database.prior.distributions)
    # Linear maps from activities to coefficients: signal-absent, then signal-present.
    coefficient_maps = np.array([np.eye(organ_count + 1, organ_count)] * 2)
    coefficient_maps[1, -1, HEART] = -database.severity
    coefficient_moments = (
        coefficient_maps @ database.prior.compute_second_moments() @ coefficient_maps.mT
    ).mean(axis=0)

    projections, squares = np.zeros((organ_count + 1, np.prod(image_shape))), np.zeros(np.prod(image_shape))
    for weights, chunk in _iterate_chunks(database):
        projections += weights @ chunk
        squares += weights @ (chunk * np.tensordot(coefficient_moments, chunk, 1)).sum(axis=0)
    means = coefficient_maps @ database.prior.compute_mean() @ projections
    noise = means.mean(axis=0) + database.stray_counts
    apply_second_moment = _build_second_moment_operator(database, coefficient_moments)

    def apply_covariance(images: Float64Array) -> Float64Array:
        flat = images.reshape(len(images), -1)
        product: Float64Array = apply_second_moment(flat) - flat @ means.T @ means / 2 + noise * flat
        return product.reshape(images.shape)

    variance = squares - (means**2).mean(axis=0) + noise
    signal = means[1] - means[0]
    return Moments(
        signal.reshape(image_shape),
        variance.reshape(image_shape),
        apply_covariance,
        noise.reshape(image_shape),
    )


def _build_second_moment_operator(
    database: Database, coefficient_moments: Float64Array
) -> Callable[[Float64Array], Float64Array]:
    """Return a function that multiplies rows by sum_k w_k P_k' coefficient_moments P_k.

    It forms the dense matrix only if that is smaller than the projections.
    """
    anatomy_count, bin_count = database.projections[0].shape

    @cache
    def build_matrix() -> Float64Array:
        # Factored as A'A, for which BLAS needs half the operations.
        eigenvalues, eigenvectors = np.linalg.eigh(coefficient_moments)
        root, total = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T, np.zeros((bin_count, bin_count))
        for weights, chunk in _iterate_chunks(database, 8 * _VALUES_PER_CHUNK):
            rows = (np.tensordot(root, chunk, 1) * np.sqrt(weights)[:, None]).reshape(-1, bin_count)
            total += rows.T @ rows
        return total

    def multiply_rows(rows: Float64Array) -> Float64Array:
        total = np.zeros(rows.shape)
        for weights, chunk in _iterate_chunks(database):
            mixed = np.tensordot(coefficient_moments, chunk @ rows.T, 1) * weights[:, None]
            total += mixed.reshape(-1, len(rows)).T @ chunk.reshape(-1, bin_count)
        return total

    if bin_count <= min(_MAX_DENSE_BIN_COUNT, anatomy_count * len(coefficient_moments)):
        return lambda rows: rows @ build_matrix()
    return multiply_rows


def _iterate_chunks(
    database: Database, values_per_chunk: int = _VALUES_PER_CHUNK
) -> Iterator[tuple[Float64Array, Float64Array]]:
    """Yield the weights and float64 projections of chunks of the anatomies with nonzero weight.

    The projections have shape (organ_count + 1, chunk size, bin_count).
    """
    anatomy_indices, bin_count = np.flatnonzero(database.weights), database.projections[0].shape[1]
    chunk_size = max(1, values_per_chunk // (bin_count * len(database.projections)))
    for start in range(0, len(anatomy_indices), chunk_size):
        indices = anatomy_indices[start : start + chunk_size]
        selection = (
            slice(start, start + chunk_size) if len(anatomy_indices) == len(database.weights) else indices
        )
        yield (
            database.weights[selection],
            np.array([projection[selection] for projection in database.projections], dtype=np.float64),
        )
