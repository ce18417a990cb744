import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

from idealobs.engine.roc.auc import auc, placements
from idealobs.engine.roc.binormal import fit_binormal


def expand_rating_counts(*counts):
    return [np.repeat(np.arange(len(row), dtype=float), row) for row in counts]


def test_fit_binormal_hanley_mcneil_ratings_matches_published_results():
    """Table I of Hanley and McNeil, Radiology 143:29 (1982); the results are Stata's."""
    classes = expand_rating_counts([33, 6, 6, 11, 2], [3, 2, 2, 11, 33])
    value, error, _, _ = auc(placements(*classes))
    assert (value[0], error[0]) == pytest.approx((0.8932, 0.0307), abs=5e-5)
    assert fit_binormal(*classes).log_likelihood == pytest.approx(-123.64855, abs=5e-6)


def test_fit_binormal_chakraborty_ratings_matches_published_fit():
    """The binormal example of D. P. Chakraborty's RJafroc ROC book."""
    fit = fit_binormal(*expand_rating_counts([30, 19, 8, 2, 1], [5, 6, 5, 12, 22]))
    assert fit[:4] == pytest.approx((1.320453, 0.607493, 0.870452, 0.037904), abs=1e-5)


@pytest.mark.parametrize(("a", "b"), [(1.2, 0.6), (3.0, 1.5), (-0.5, 1.0)])
def test_fit_binormal_monotone_transform_recovers_parameters(a, b):
    absent, present = np.random.default_rng(1).normal(size=(2, 20_000))
    fit = fit_binormal(np.exp(absent), np.exp((a + present) / b))
    assert (fit.a, fit.b) == pytest.approx((a, b), rel=0.06)
    assert fit.auc == pytest.approx(ndtr(a / np.hypot(1, b)), abs=4 * fit.standard_error)
    fpf, tpf = fit.compute_curve()
    assert np.trapezoid(tpf, fpf) == pytest.approx(fit.auc, abs=5e-4)


@pytest.mark.parametrize(
    "counts",
    [([9, 0], [0, 9]), ([9], [9]), ([7, 2], [3, 6]), ([5, 4, 3, 0], [2, 0, 0, 9]), ([5, 3, 0], [0, 4, 6])],
)
def test_fit_binormal_degenerate_ratings_returns_reason_and_nan(counts):
    fit = fit_binormal(*expand_rating_counts(*counts))
    assert fit.degenerate
    assert np.isnan(fit.auc)


@given(*[st.lists(st.integers(0, 12), min_size=2, max_size=30)] * 2)
def test_fit_binormal_any_ratings_returns_valid_or_degenerate_fit(absent, present):
    fit = fit_binormal(np.array(absent, float), np.array(present, float))
    assert fit.degenerate or (fit.b > 0 and 0 < fit.auc < 1 and fit.standard_error > 0)
