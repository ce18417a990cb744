"""A goodness-of-fit test based on the Poisson deviance."""

from functools import cache

import numpy as np
from scipy import special

from idealobs.engine.array_types import Float64Array
from idealobs.engine.noise import MIN_POISSON_MEAN

_THRESHOLD_SDS = 6.0
_THRESHOLD_OFFSET = 20.0
"""Added to the threshold, since the deviance is heavy-tailed at few bins or few counts."""


def passes_deviance_test(means: Float64Array, image: Float64Array) -> bool:
    """Return False if the deviance exceeds its expected value by more than noise can explain.

    `means` and `image` are the expected and observed counts, with equal shapes.
    """
    log_means, expected, variances = _tabulate_deviance_moments()
    logs = np.log(np.maximum(means, MIN_POISSON_MEAN))
    return is_deviance_plausible(
        compute_poisson_deviances(means, image).sum(),
        np.interp(logs, log_means, expected).sum(),
        np.interp(logs, log_means, variances).sum(),
        _THRESHOLD_SDS,
    )


def compute_poisson_deviances(means: Float64Array, image: Float64Array) -> Float64Array:
    """Return each bin's deviance of the observed counts `image` from the expected counts `means`."""
    deviances: Float64Array = 2 * special.kl_div(image, np.maximum(means, MIN_POISSON_MEAN))
    return deviances


def is_deviance_plausible(deviance: float, expected: float, variance: float, sd_count: float) -> bool:
    """Return whether `deviance` exceeds `expected` by at most `sd_count` SDs and a fixed offset."""
    return bool(deviance - expected <= sd_count * np.sqrt(variance) + _THRESHOLD_OFFSET)


@cache
def _tabulate_deviance_moments() -> tuple[Float64Array, Float64Array, Float64Array]:
    """Tabulate (log mean count, expected deviance, deviance variance) for one bin.

    The asymptotic mean 1 and variance 2 hold only for large mean counts.
    """
    log_means = np.linspace(np.log(1e-9), np.log(1000), 400)
    means, counts = np.exp(log_means)[:, None], np.arange(1300)
    probabilities = np.exp(counts * log_means[:, None] - means - special.gammaln(counts + 1))
    deviances = 2 * special.kl_div(counts, means)
    expected = np.vecdot(probabilities, deviances)
    return log_means, expected, np.vecdot(probabilities, deviances**2) - expected**2
