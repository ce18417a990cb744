"""The error of the sum's log likelihood ratio, which comes from expanding each integrand to second order.

The formula is an empirical envelope of the RMS error against quasi-Monte Carlo integration, which
`benchmarks/anatomy_accuracy.py` measures. The errors of the two hypotheses cancel unless the defect changes
the heart's counts. At many counts the integrand is nearly Gaussian, and at very few it is nearly flat.
"""

import numpy as np

from idealobs.engine.database.activity import HEART
from idealobs.engine.database.database import Database
from idealobs.engine.noise import MIN_POISSON_MEAN

_PEAK_ERROR = 0.06
"""For a defect that removes all of the heart's counts."""
_PEAK_HEART_COUNTS = 100.0
_MAX_SAMPLE_COUNT = 256


def estimate_sum_error(database: Database) -> float:
    """Return the standard error of log L for a typical image of `database`."""
    sample = slice(None, None, 1 + len(database.weights) // _MAX_SAMPLE_COUNT)
    heart_totals = np.maximum(database.totals[sample, HEART], MIN_POISSON_MEAN)
    defect_totals = database.projections[-1][sample].sum(axis=1, dtype=np.float64)
    lost_fraction = database.severity * defect_totals.sum() / heart_totals.sum()
    ratio = heart_totals.mean() * database.prior.compute_mean()[HEART] / _PEAK_HEART_COUNTS
    return float(_PEAK_ERROR * lost_fraction * min(ratio, 1 / ratio) ** 0.25)
