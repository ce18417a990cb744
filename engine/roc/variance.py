"""The sampling variance of means of placements, for independent cases or for cases clustered by patient.

A study draws a pool of anatomies from a population, and then many cases from each anatomy. DeLong's variance
covers the second stage. The products of the residuals of different cases of one patient estimate the first
(Obuchowski, 1997).
"""

from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array, Int64Array


class Variance(NamedTuple):
    """The variance of each of several estimates, by source."""

    cases: Float64Array
    """The component that is inversely proportional to the pair count."""
    pool: Float64Array
    """The component that is independent of the pair count."""
    patient_count: Float64Array
    """Kish's effective number of patients; infinite for independent cases."""

    @property
    def standard_error(self) -> Float64Array:
        return np.sqrt(self.cases + self.pool)

    @property
    def degrees_of_freedom(self) -> Float64Array:
        return np.maximum(self.patient_count - 1, 1)

    @staticmethod
    def concatenate_parts(parts: list["Variance"]) -> "Variance":
        """Concatenate `parts` along the estimate axis."""
        return Variance(*map(np.concatenate, zip(*parts, strict=True)))


def compute_error_of_means(absent: Float64Array, present: Float64Array) -> Float64Array:
    """Return the standard error of mean(absent) + mean(present) over the last axis, at fixed class sizes."""
    error: Float64Array = np.sqrt(
        sum(part.var(axis=-1, ddof=1) / part.shape[-1] for part in (absent, present))
    )
    return error


def estimate_variance(
    absent: Float64Array, present: Float64Array, patient_indices: Int64Array | None
) -> Variance:
    """Estimate the variance of mean(absent) + mean(present), summed over the terms of a linear combination.

    Parameters
    ----------
    absent, present
        Weighted placements, shape (term_count, estimate_count, case count of that class).
    patient_indices
        Shape (term_count, estimate_count, case_count), with the signal-absent cases first. If all terms share
        their patients, the first two axes may have length 1. None for independent cases.
    """
    summed = absent.sum(axis=0, keepdims=True), present.sum(axis=0, keepdims=True)
    case_variance = compute_error_of_means(*summed)[0] ** 2
    if patient_indices is None or not case_variance.size:
        return Variance(case_variance, np.zeros_like(case_variance), np.full_like(case_variance, np.inf))
    classes = summed if len(patient_indices) == 1 else (absent, present)
    residuals = np.concatenate([(x - x.mean(axis=2, keepdims=True)) / x.shape[2] for x in classes], axis=2)
    labels: Int64Array = np.unique(patient_indices, return_inverse=True)[1].reshape(patient_indices.shape)
    sizes = (_sum_by_patient(np.ones((1, *term.shape)), term[None]) for term in labels)
    patient_count = labels.shape[-1] ** 2 / np.array([(size**2).sum(axis=1) for size in sizes])
    # A pool of one anatomy is the whole population: nothing measures the variation between anatomies.
    patient_count = np.broadcast_to(
        np.where(patient_count > 1, patient_count, np.inf).min(axis=0), case_variance.shape
    )
    all_products = (_sum_by_patient(residuals, labels) ** 2).sum(axis=1)
    same_case_products = sum(
        (residual * residuals * (term == labels)).sum(axis=(0, 2))
        for residual, term in zip(residuals, labels, strict=True)
    )
    # Residuals about the sample's own mean are too small by a factor of 1 - 1 / count.
    pool_variance = np.maximum(all_products / (1 - 1 / patient_count) - same_case_products, 0)
    return Variance(case_variance, np.where(np.isfinite(patient_count), pool_variance, 0.0), patient_count)


def estimate_required_pairs(variance: Variance, pair_count: int, target_error: Float64Array) -> Float64Array:
    """Return the total pair count at which the standard error is `target_error`; infinite if unreachable.

    `variance` was estimated from `pair_count` pairs.
    """
    remainder = target_error**2 - variance.pool
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(remainder > 0, np.ceil(pair_count * variance.cases / remainder), np.inf)


def _sum_by_patient(values: Float64Array, patient_indices: Int64Array) -> Float64Array:
    """Reduce `values` from (term_count, estimate_count, case_count) to (estimate_count, patient_count)."""
    estimate_count, patient_count = values.shape[1], int(patient_indices.max()) + 1
    bins = np.broadcast_to(patient_indices + patient_count * np.arange(estimate_count)[:, None], values.shape)
    sums = np.bincount(bins.ravel(), values.ravel(), estimate_count * patient_count)
    return sums.reshape(estimate_count, patient_count).astype(np.float64)
