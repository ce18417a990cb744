"""Localization ROC (LROC) analysis. Each case has a rating and a reported location.

The LROC area is the mean over pairs of cases of [the signal-present case is localized correctly and has the
higher rating]; a tie counts half. It equals the Wilcoxon statistic with every incorrectly localized case
ranked below all signal-absent cases, so the AUC's intervals and paired differences apply to its `Placements`.
It lies between 0 and the fraction localized correctly, and its chance level is 1 / (2 location_count).
"""

import numpy as np

from idealobs.engine.array_types import BoolArray, Float64Array, Int64Array
from idealobs.engine.roc.auc import Placements, placements
from idealobs.engine.roc.curve import Curve, compute_empirical_curve


def select_locations(
    log_ratios: Float64Array, location_indices: Int64Array
) -> tuple[Float64Array, Int64Array]:
    """Return each case's log rating, the maximum over locations of log sum L_j, and that location.

    Parameters
    ----------
    log_ratios : log L_j, shape (..., variant_count). Both results have shape (...).
    location_indices : each variant's location, shape (variant_count,).
    """
    locations = np.unique(location_indices)
    log_sums = np.array(
        [np.logaddexp.reduce(log_ratios[..., location_indices == index], axis=-1) for index in locations]
    )
    return log_sums.max(axis=0), locations[log_sums.argmax(axis=0)]


def compute_lroc_placements(
    absent: Float64Array, present: Float64Array, is_localized: BoolArray
) -> Placements:
    """Return placement values whose mean is the LROC area. An arm with a NaN rating gets NaNs.

    Parameters
    ----------
    absent, present : ratings, shape (arm_count, case_count), with at least two cases per class.
    is_localized : whether each signal-present case is localized correctly, with the shape of `present`.
    """
    return placements(*_demote_mislocalized_cases(absent, present, is_localized))


def compute_localization_placements(is_localized: BoolArray, absent_count: int) -> Placements:
    """Return placement values whose mean is the fraction localized correctly.

    Parameters
    ----------
    is_localized : for the signal-present cases, shape (arm_count, case_count).
    absent_count : the number of signal-absent cases, which contribute no variance.
    """
    present = np.atleast_2d(is_localized).astype(np.float64)
    return Placements(np.repeat(present.mean(axis=1, keepdims=True), absent_count, axis=1), present)


def compute_lroc_curve(
    absent: Float64Array, present: Float64Array, is_localized: BoolArray, max_point_count: int
) -> Curve:
    """Return one arm's curve, from (0, 0) to (1, fraction localized correctly).

    The ordinate counts the signal-present cases that are both detected and localized correctly. Unless they
    are thinned to `max_point_count`, the points enclose the LROC area. The arrays have shape (case_count,).
    """
    false_positives, true_positives = compute_empirical_curve(
        *_demote_mislocalized_cases(absent, present, is_localized), max_point_count
    )
    points = np.array([false_positives, np.minimum(true_positives, is_localized.mean())])
    return Curve(*np.unique(points, axis=1))


def _demote_mislocalized_cases(
    absent: Float64Array, present: Float64Array, is_localized: BoolArray
) -> tuple[Float64Array, Float64Array]:
    """Rate the incorrectly localized cases -inf, strictly below every other case. NaNs are preserved."""
    if is_localized.shape != present.shape:
        raise ValueError(f"is_localized has shape {is_localized.shape}; expected {present.shape}.")
    min_rating = np.finfo(np.float64).min
    demoted = np.where(is_localized | np.isnan(present), np.maximum(present, min_rating), -np.inf)
    return np.maximum(absent, min_rating), demoted
