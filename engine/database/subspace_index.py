"""A subspace index of the database, which ranks all anatomies for a batch of images by matrix products.

The square root stabilises the Poisson variance, and sqrt(b) stays near the span of B_i / sqrt(b0) as the
activities vary, for a typical background b0. Twice the squared distance from sqrt(g) to that subspace
approximates the loss in log likelihood of the anatomy's best fit.
"""

from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float32Array, Float64Array
from idealobs.engine.database.activity import ActivityPrior
from idealobs.engine.database.database import Projections
from idealobs.engine.jit import kernel

_VALUES_PER_CHUNK = 1 << 17
_ANATOMIES_PER_TILE = 64
_BINS_PER_TILE = 1024
_MIN_BACKGROUND = np.finfo(np.float32).tiny
_DEPENDENCE_TOLERANCE = 1e-6
"""On the squared norm. It limits how much a transform can amplify float32 rounding errors."""
_BACKGROUND_SAMPLE_COUNT = 8000
_ERROR_QUANTILE = 0.999
_MIN_ERROR_PER_COUNT = 0.002


class SubspaceIndex(NamedTuple):
    """Each anatomy's subspace of square-root backgrounds, and the approximation error.

    The vectors B_i / sqrt(b0) are as large as the database, so they are recomputed in tiles, not stored.
    """

    mean_activities: Float64Array
    """The activities of b0, shape (organ_count,)."""
    transforms: Float64Array
    """The matrices that orthonormalise those vectors, shape (anatomy_count, source_count, source_count)."""
    error_per_count: float
    """An upper quantile of a noiseless background's loss in its own subspace. A wide prior increases it."""

    def estimate_losses(self, projections: Projections, images: Float64Array) -> Float32Array:
        """Estimate the loss in log likelihood, up to a constant per image.

        `projections` are those that the index was built from, and `images` holds counts, shape
        (image_count, bin_count). Returns shape (image_count, anatomy_count).
        """
        roots = np.sqrt(2 * images).astype(np.float32)
        (anatomy_count, bin_count), source_count = projections[0].shape, len(projections)
        losses = np.empty((len(images), anatomy_count), np.float32)
        for start in range(0, anatomy_count, _ANATOMIES_PER_TILE):
            stop = min(start + _ANATOMIES_PER_TILE, anatomy_count)
            products = np.zeros(((stop - start) * source_count, len(images)), np.float32)
            for first_bin in range(0, bin_count, _BINS_PER_TILE):
                tile_roots = roots[:, first_bin : first_bin + _BINS_PER_TILE]
                tile = np.empty((stop - start, source_count, tile_roots.shape[1]), np.float32)
                _fill_tile(projections, self.mean_activities, start, first_bin, tile)
                products += tile.reshape(len(products), -1) @ tile_roots.T
            transforms = self.transforms[start:stop].astype(np.float32)
            coordinates = transforms @ products.reshape(stop - start, source_count, -1)
            losses[:, start:stop] = -np.einsum("kin,kin->nk", coordinates, coordinates)
        return losses


def build_subspace_index(projections: Projections, prior: ActivityPrior) -> SubspaceIndex:
    """Build the index of `projections` about the mean of `prior`. The result is independent of the dose."""
    (anatomy_count, bin_count), source_count = projections[0].shape, len(projections)
    transforms, errors = np.empty((anatomy_count, source_count, source_count)), []
    rng, mean_activities = np.random.default_rng(0), prior.compute_mean()
    chunk_size = max(1, _VALUES_PER_CHUNK // bin_count)
    sample_count = min(-(-_BACKGROUND_SAMPLE_COUNT // anatomy_count), 30)
    for start in range(0, anatomy_count, chunk_size):
        chunk = np.array(
            [projection[start : start + chunk_size] for projection in projections], dtype=np.float64
        )
        root = np.sqrt(np.tensordot(mean_activities, chunk[:-1], 1))
        basis = chunk / np.where(root > 0, root, np.inf)
        transforms[start : start + chunk_size] = _orthonormalise_vectors(basis).swapaxes(0, 1)
        for activities in prior.sample_activities(
            rng.random((sample_count, len(root), mean_activities.size))
        ):
            errors.append(_compute_loss_per_count(basis, np.einsum("ki,ikm->km", activities, chunk[:-1])))
    error_per_count = max(float(np.quantile(np.concatenate(errors), _ERROR_QUANTILE)), _MIN_ERROR_PER_COUNT)
    return SubspaceIndex(mean_activities, transforms, error_per_count)


@kernel
def _fill_tile(
    projections: Projections, mean_activities: Float64Array, start: int, first_bin: int, tile: Float32Array
) -> None:
    """Write B_i / sqrt(b0) from anatomy `start` and bin `first_bin` into `tile`: (anatomy, source, bin)."""
    bin_count = tile.shape[2]
    factors = np.empty(bin_count, np.float32)
    for offset in range(len(tile)):
        factors[:] = 0
        for source in range(len(mean_activities)):
            row, activity = (
                projections[source][start + offset, first_bin:],
                np.float32(mean_activities[source]),
            )
            for i in range(bin_count):
                factors[i] += activity * row[i]
        for i in range(bin_count):
            factors[i] = np.float32(factors[i] > 0) / np.sqrt(max(factors[i], _MIN_BACKGROUND))
        for source in range(len(projections)):
            row, vector = projections[source][start + offset, first_bin:], tile[offset, source]
            for i in range(bin_count):
                vector[i] = factors[i] * row[i]


def _compute_loss_per_count(basis: Float64Array, backgrounds: Float64Array) -> Float64Array:
    counts = backgrounds.sum(axis=1)
    in_subspace = (np.vecdot(basis, np.sqrt(backgrounds)) ** 2).sum(axis=0)
    losses: Float64Array = 2 * (counts - in_subspace) / np.where(counts > 0, counts, 1)
    return losses


def _orthonormalise_vectors(vectors: Float64Array) -> Float64Array:
    """Apply Gram-Schmidt along the first axis, in place. A linearly dependent vector becomes zero.

    Returns each new vector's coefficients in the old ones, shape (source_count, anatomy_count, source_count).
    """
    coefficients = np.repeat(np.eye(len(vectors))[:, None], vectors.shape[1], axis=1)
    for i, vector in enumerate(vectors):
        initial_squared_norm = np.vecdot(vector, vector)
        for j, earlier in enumerate(vectors[:i]):
            overlap = np.vecdot(vector, earlier)[:, None]
            vector -= overlap * earlier
            coefficients[i] -= overlap * coefficients[j]
        squared_norm = np.vecdot(vector, vector)
        is_independent = squared_norm > _DEPENDENCE_TOLERANCE * initial_squared_norm
        norm = np.sqrt(np.where(is_independent, squared_norm, np.inf))[:, None]
        vector /= norm
        coefficients[i] /= norm
    return coefficients
