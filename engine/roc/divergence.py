"""Detectability from the values of log likelihood ratios. It stays finite where the AUC is 1.

    d^2 = E[log L | H1] - E[log L | H0]

This is the symmetric Kullback-Leibler divergence between the two classes of images. If log L is normal, d is
the usual index sqrt(2) Phi^-1(AUC). In a population, it is the RMS of the patients' own indices.
"""

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.roc.auc import Placements

_MIN_SQUARE = 1e-12


def compute_detectability_placements(absent: Float64Array, present: Float64Array) -> Placements:
    """Return per-case values whose mean is d, and whose variances give its delta-method standard error.

    `absent` and `present` hold log L, shape (arm_count, case_count). The result serves paired differences.
    """
    with np.errstate(invalid="ignore"):  # An arm with an infinite score gets NaNs.
        absent_mean, present_mean = (scores.mean(axis=1, keepdims=True) for scores in (absent, present))
        d = np.sqrt(np.maximum(present_mean - absent_mean, _MIN_SQUARE))
        return Placements(
            d - (absent - absent_mean) / (2 * d), d + (present - present_mean) / (2 * d), max_value=np.inf
        )
