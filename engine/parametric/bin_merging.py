"""Compression of a large Poisson image. Sums of Poisson counts are Poisson, so the likelihood stays exact."""

from math import prod

import numpy as np
from scipy.sparse import csr_array

from idealobs.engine.noise import PoissonNoise
from idealobs.engine.parametric.model import Components, ObjectModel

_MAX_UNMERGED_BIN_COUNT = 20_000
_RETAINED_ENERGY = 0.98
"""The bins that stay separate hold this fraction of the detail image's sum of squares."""
_FIRST_AXIS_BLOCK_SIZE = 4
_BLOCK_SIZE = 2


def should_merge_bins(model: ObjectModel) -> bool:
    """Return whether the observer of `model` uses a `BinMerger`."""
    is_large = prod(model.image_shape) > _MAX_UNMERGED_BIN_COUNT
    return is_large and model.detail_component is not None and isinstance(model.noise, PoissonNoise)


class BinMerger:
    """Keeps the bins in which `detail_image` is bright, and sums the others in blocks of 4 x 2 x 2."""

    def __init__(self, detail_image: Components) -> None:
        shape, energies = detail_image.shape, detail_image.ravel().astype(np.float64) ** 2
        block_shape = _FIRST_AXIS_BLOCK_SIZE, *[_BLOCK_SIZE] * (len(shape) - 1)
        block_indices = [axis // size for axis, size in zip(np.indices(shape), block_shape, strict=True)]
        labels = np.ravel_multi_index(block_indices, shape).ravel()
        order = np.argsort(-energies)
        retained = order[: np.searchsorted(np.cumsum(energies[order]), _RETAINED_ENERGY * energies.sum()) + 1]
        labels[retained] = labels.size + retained
        rows = np.unique_inverse(labels).inverse_indices
        self._matrix = csr_array((np.ones(rows.size, np.float32), (rows, np.arange(rows.size))))

    def merge_bins(self, images: Components) -> Components:
        """Map shape (..., bin_count) to shape (..., merged_bin_count)."""
        merged = np.array([self._matrix @ image for image in images.reshape(-1, images.shape[-1])])
        return merged.reshape(*images.shape[:-1], -1)
