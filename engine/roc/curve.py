"""The empirical ROC curve."""

from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array, Int64Array


class Curve(NamedTuple):
    """Operating points, from (0, 0) to (1, 1)."""

    false_positive_fraction: Float64Array
    true_positive_fraction: Float64Array


def compute_corner_counts(absent: Float64Array, present: Float64Array) -> Int64Array:
    """Count each class's scores at or above each corner's threshold, shape (2, corner_count).

    `absent` and `present` are 1-D. The segment between two corners is a run of scores of one class, or a tie
    between the classes.
    """
    thresholds = np.unique(np.concatenate([absent, present]))
    counts_above = [
        len(scores) - np.searchsorted(np.sort(scores), thresholds) for scores in (absent, present)
    ]
    counts = np.pad(np.array(counts_above)[:, ::-1], ((0, 0), (1, 0)))
    is_unchanged = np.diff(counts) == 0
    within_run = (is_unchanged[:, 1:] & is_unchanged[:, :-1]).any(axis=0)
    return counts[:, ~np.pad(within_run, 1)]


def downsample_corners(counts: Int64Array, max_corner_count: int) -> Int64Array:
    """Select at most `max_corner_count` columns of `counts`, evenly spaced and including both endpoints."""
    if counts.shape[1] <= max_corner_count:
        return counts
    distance = (counts / counts[:, -1:]).sum(axis=0)
    return counts[:, np.unique(np.searchsorted(distance, np.linspace(0, 2, max_corner_count)))]


def compute_empirical_curve(absent: Float64Array, present: Float64Array, max_point_count: int) -> Curve:
    """Return at most `max_point_count` operating points for 1-D `absent` and `present` scores.

    Unless the curve is downsampled, its trapezoidal area equals the Wilcoxon AUC.
    """
    counts = downsample_corners(compute_corner_counts(absent, present), max_point_count)
    return Curve(*(counts / counts[:, -1:]))
