"""Nested subsets of the pool. Each adds one tier of anatomies to the previous, so one pass computes all."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array, Int64Array


class NestedSubsets(NamedTuple):
    """For each image, the prefixes of one permutation of anatomies."""

    permutations: Int64Array
    """Anatomy indices, shape (image_count, maximum length)."""
    lengths: Int64Array
    """The subsets' sizes, ascending."""


class Subsets:
    """Several `NestedSubsets` for a batch of images.

    A flat index is image_index * anatomy_count + anatomy_index. A subset table has one value per subset, in
    shape (nesting_count, image_count, tier_count); its last tier is for anatomies outside every subset.
    """

    def __init__(self, nestings: Sequence[NestedSubsets], anatomy_count: int) -> None:
        self.nestings, self.anatomy_count, image_count = (
            nestings,
            anatomy_count,
            len(nestings[0].permutations),
        )
        self.flat_indices = [
            nesting.permutations + anatomy_count * np.arange(image_count)[:, None] for nesting in nestings
        ]
        self._widths = [np.diff(nesting.lengths, prepend=0) for nesting in nestings]
        self._shape = len(nestings), image_count, 1 + max(nesting.lengths.size for nesting in nestings)
        self._tiers = np.full((len(nestings), image_count * anatomy_count), self._shape[-1] - 1, np.uint8)
        for tiers, flat_indices, widths in zip(self._tiers, self.flat_indices, self._widths, strict=True):
            tiers[flat_indices] = np.repeat(np.arange(widths.size, dtype=np.uint8), widths)

    def find_argmax_indices(self, values: Sequence[Float64Array]) -> Int64Array:
        """Return the flat indices that maximise `values` in some subset.

        `values` has the layout of `self.flat_indices`.
        """
        argmax_indices = []
        for nesting, flat_indices, block in zip(self.nestings, self.flat_indices, values, strict=True):
            image_indices, maxima = np.arange(len(block)), np.full(len(block), -np.inf)
            for start, stop in pairwise(np.unique([0, *nesting.lengths])):
                columns = start + block[:, start:stop].argmax(axis=1)
                argmax_indices.append(
                    flat_indices[image_indices, columns][block[image_indices, columns] > maxima]
                )
                maxima = np.maximum(maxima, block[image_indices, columns])
        return np.unique(np.concatenate(argmax_indices)) if argmax_indices else np.empty(0, np.int64)

    def compute_maxima(self, flat_indices: Int64Array, values: Float64Array) -> Float64Array:
        """Return the subset table of the maxima of `values`, which has the shape of `flat_indices`."""
        table = np.maximum.accumulate(
            self._compute_tier_maxima(self._compute_table_indices(flat_indices), values), axis=2
        )
        table[..., -1] = np.inf
        return table

    def gather_minima(self, table: Float64Array, flat_indices: Int64Array) -> Float64Array:
        """Return, for each of `flat_indices`, the minimum of `table` over the subsets that contain it.

        `table` must be non-decreasing along the tier axis.
        """
        minima: Float64Array = table.take(self._compute_table_indices(flat_indices)).min(axis=0)
        return minima

    def expand_table(self, table: Float64Array) -> list[Float64Array]:
        """Repeat each tier's entry of `table` for its anatomies, in the layout of `self.flat_indices`."""
        return [
            np.repeat(entries[:, : widths.size], widths, axis=1)
            for entries, widths in zip(table, self._widths, strict=True)
        ]

    def compute_log_sums(self, flat_indices: Int64Array, log_terms: Float64Array) -> Float64Array:
        """Return the subset table of the log-sum-exp of `log_terms`, one term per flat index."""
        cells = self._compute_table_indices(flat_indices[log_terms > -np.inf])
        log_terms = log_terms[log_terms > -np.inf]
        maxima = self._compute_tier_maxima(cells, log_terms)
        totals = np.bincount(cells.ravel(), np.exp(log_terms - maxima.take(cells)).ravel(), maxima.size)
        sums: Float64Array = np.logaddexp.accumulate(
            maxima + np.log(np.maximum(totals, 1)).reshape(maxima.shape), axis=2
        )
        return sums

    def _compute_table_indices(self, flat_indices: Int64Array) -> Int64Array:
        """Return indices into a flattened subset table, shape (nesting_count, len(flat_indices))."""
        nesting_count, image_count, tier_count = self._shape
        rows = image_count * np.arange(nesting_count)[:, None] + flat_indices // self.anatomy_count
        return np.asarray(tier_count * rows + self._tiers.take(flat_indices, axis=1), dtype=np.int64)

    def _compute_tier_maxima(self, cells: Int64Array, values: Float64Array) -> Float64Array:
        maxima = np.full(self._shape, -np.inf)
        for nesting_cells in cells:
            np.maximum.at(maxima.reshape(-1), nesting_cells, values)
        return maxima
