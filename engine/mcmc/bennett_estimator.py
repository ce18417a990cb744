"""Bennett's estimator of a likelihood ratio from the work of switching the signal on and off.

By Crooks's relation, for any bias c and with f(x) = 1 / (1 + e^x),

    L = e^c E[f(W_on + c)] / E[f(W_off - c)]

It has no quadrature error at any signal amplitude, and its variance is lowest when c is near log L.
"""

import math

import numpy as np

from idealobs.engine.array_types import Float64Array

_MAX_BATCH_COUNT = 256
_MAX_ITERATION_COUNT = 20
_INITIAL_VARIANCE = 1.5**2


class BennettEstimator:
    """Accumulates work by batch for one `bias`. Adjacent batches are merged, so memory is constant."""

    def __init__(self, bias: float) -> None:
        self.bias = bias
        self.sweep_count = 0
        # Axes: batch, direction (off, on), summand (f, 1).
        self._sums = np.zeros((_MAX_BATCH_COUNT, 2, 2))
        self._sweeps_per_batch = 1

    def add_work(self, work: float, is_forward: bool) -> None:
        """Record the `work` of one switch; `is_forward` is True if it turned the signal on."""
        biased_work = work + (self.bias if is_forward else -self.bias)
        sums = self._sums[self.sweep_count // self._sweeps_per_batch, int(is_forward)]
        sums[0] += 1 / (1 + math.exp(min(biased_work, 500)))
        sums[1] += 1

    def end_sweep(self) -> None:
        """Increment `sweep_count`, and merge adjacent batches if the buffer is full."""
        self.sweep_count += 1
        if self.sweep_count == _MAX_BATCH_COUNT * self._sweeps_per_batch:
            merged = self._sums[::2] + self._sums[1::2]
            self._sums = np.concatenate([merged, np.zeros(merged.shape)])
            self._sweeps_per_batch *= 2

    @property
    def overlap(self) -> float:
        """The minimum over both directions of the mean of f: 1/2 for complete overlap, 0 for none."""
        totals = self._sums.sum(axis=0)
        return float(np.min(totals[:, 0] / np.maximum(totals[:, 1], 1)))

    def estimate_log_ratio(self) -> tuple[float, float]:
        """Return log L and its delta-method standard error. Requires `overlap` > 0."""
        sums = self._sums[: math.ceil(self.sweep_count / self._sweeps_per_batch)]
        totals = sums.sum(axis=0)
        means = totals[:, 0] / totals[:, 1]
        deviations = (sums[..., 0] - means * sums[..., 1]) / totals[:, 0]
        variance = _estimate_variance_of_sum(deviations[:, 1] - deviations[:, 0])
        return self.bias + math.log(means[1] / means[0]), math.sqrt(variance)

    def estimate_block_log_ratios(self, max_block_count: int) -> list[float]:
        """Return log L for each of at most `max_block_count` blocks of consecutive batches."""
        complete_batches = self._sums[: self.sweep_count // self._sweeps_per_batch]
        blocks = [
            block.sum(axis=0)
            for block in np.array_split(
                complete_batches, max(1, min(max_block_count, len(complete_batches) // 4))
            )
        ]
        means = [block[:, 0] / block[:, 1] for block in blocks if block.all()]
        return [self.bias + math.log(on / off) for off, on in means]


class VariantBennettEstimator:
    """Estimates each signal variant's log L_j from its stored work values.

    A variant may have few switches, in one direction only, so the bias is solved for (Meng and Wong, 1996).

    Parameters
    ----------
    initial_log_ratios : shape (variant_count,); the estimate of a variant until it has a work value.
    """

    def __init__(self, initial_log_ratios: Float64Array) -> None:
        self.log_ratios = initial_log_ratios.copy()
        self.variances = np.full(initial_log_ratios.size, _INITIAL_VARIANCE)
        self.switch_counts = np.zeros(initial_log_ratios.size, np.int64)
        self._records: list[tuple[int, bool, float]] = []

    def add_work(self, variant_index: int, work: float, is_forward: bool) -> None:
        """Record the `work` of one switch; `is_forward` is True if it turned `variant_index` on."""
        self._records.append((variant_index, is_forward, -work if is_forward else work))
        self.switch_counts[variant_index] += 1

    def update_estimates(self) -> None:
        """Update `log_ratios` and their delta-method `variances`, which treat the switches as independent."""
        if not self._records:
            return
        variant_indices, directions, log_samples = map(np.array, zip(*self._records, strict=True))
        # Group 2 j holds the reverse switches of variant j, and group 2 j + 1 its forward switches.
        groups, group_count = 2 * variant_indices + directions, 2 * self.log_ratios.size
        counts = np.bincount(groups, minlength=group_count)
        own_counts, opposite_counts, signs = counts[groups], counts[groups ^ 1], 2.0 * directions - 1
        is_sampled = self.switch_counts > 0
        for _ in range(_MAX_ITERATION_COUNT):
            exponents = np.clip(signs * (self.log_ratios[variant_indices] - log_samples), -200, 200)
            terms = 1 / (own_counts * np.exp(exponents) + opposite_counts)
            sums = np.bincount(groups, terms, group_count)
            # Without reverse switches this is Jarzynski's estimator, and vice versa.
            opposite_means = 1 / np.maximum(counts[np.arange(group_count) ^ 1], 1)
            means = np.where(counts > 0, sums / np.maximum(counts, 1), opposite_means)
            corrections = np.log(means[1::2] / means[::2])
            self.log_ratios += corrections
            if np.abs(corrections).max() < 0.005:
                break
        variances = np.bincount(
            variant_indices, (terms / sums[groups] - 1 / own_counts) ** 2, is_sampled.size
        )
        # A few switches underestimate their own variance, so add pseudo-observations of the pooled variance.
        degrees_of_freedom = len(self._records) - np.count_nonzero(counts)
        pooled_variance = (variances @ self.switch_counts**2 + 1) / (degrees_of_freedom + 1)
        self.variances[is_sampled] = (
            variances[is_sampled] + 3 * pooled_variance / self.switch_counts[is_sampled] ** 2
        )


def _estimate_variance_of_sum(deviations: Float64Array) -> float:
    """Apply Geyer's initial positive sequence estimator, bounded below by the independent-sample variance.

    It runs hundreds of times per image, for which arviz is too slow.
    """
    variance, next_lag = float(deviations @ deviations), 1
    while next_lag + 1 < deviations.size / 3:
        pair_sum = sum(float(deviations[lag:] @ deviations[:-lag]) for lag in (next_lag, next_lag + 1))
        if pair_sum <= 0:
            break
        variance, next_lag = variance + 2 * pair_sum, next_lag + 2
    # Correct the downward bias from subtracting the sample mean, which grows with the correlation length.
    return variance / max(1 - (2 * next_lag - 1) / deviations.size, 0.3)
