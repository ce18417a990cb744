import numpy as np
import pytest
from scipy import stats

from idealobs.engine.parametric.prior import ClassPrior
from idealobs.engine.parametric.user_model import create_normal_prior, create_uniform_prior

PRIOR = ClassPrior(
    "all",
    1,
    [
        create_normal_prior(2, 3),
        create_uniform_prior(5, 5),
        create_uniform_prior(-1, 4),
        create_normal_prior(1, 0.5, 0.4, 3),
        create_normal_prior(0, 2, 0),
    ],
)
SCORES = np.outer(np.linspace(-4, 4, 17), np.ones(4))


def test_compute_values_matches_scipy_quantiles():
    distributions = (
        stats.norm(2, 3),
        stats.uniform(-1, 5),
        stats.truncnorm(-1.2, 4, 1, 0.5),
        stats.halfnorm(0, 2),
    )
    expected = np.column_stack(
        [distribution.ppf(stats.norm.cdf(SCORES[:, 0])) for distribution in distributions]
    )
    assert PRIOR.compute_values(SCORES) == pytest.approx(np.insert(expected, 1, 5, axis=1), abs=1e-7)


def test_compute_scores_inverts_compute_values():
    assert PRIOR.compute_scores(PRIOR.compute_values(SCORES)) == pytest.approx(SCORES, abs=1e-7)


def test_compute_derivatives_matches_central_differences():
    below, middle, above = (
        PRIOR.compute_values(SCORES + step)[:, PRIOR.free_indices] for step in (-1e-3, 0, 1e-3)
    )
    slopes, relative_curvatures = PRIOR.compute_derivatives(SCORES)
    assert slopes == pytest.approx((above - below) / 2e-3, rel=1e-4)
    assert slopes * relative_curvatures == pytest.approx((above - 2 * middle + below) / 1e-6, abs=1e-4)
