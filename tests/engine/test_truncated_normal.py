import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import truncnorm

from idealobs.engine.truncated_normal import TruncatedNormal


@given(st.floats(-100, 100), st.floats(0.01, 10), st.floats(0, 50), st.floats(0.1, 50))
def test_truncated_normal_matches_scipy(centre, width, below, above):
    actual = TruncatedNormal(centre, width, centre - below * width, centre + above * width)
    expected = truncnorm(-below, above, centre, width)
    probabilities = [1e-6, 0.2, 0.5, 0.999]
    assert actual.compute_quantile(probabilities) == pytest.approx(expected.ppf(probabilities), abs=1e-8)
    assert (actual.mean, actual.variance) == pytest.approx(expected.stats(), rel=1e-8, abs=1e-10)
    assert actual.low <= actual.compute_quantile(0) and actual.compute_quantile(1) <= actual.high


@pytest.mark.parametrize("width", [np.inf, 1e12])
def test_truncated_normal_with_large_width_is_uniform(width):
    uniform = TruncatedNormal(3, width, 2, 8)
    assert (uniform.mean, uniform.variance, uniform.compute_quantile(0.25)) == pytest.approx((5, 3, 3.5))


@pytest.mark.parametrize("width", [np.inf, 1.0])
def test_truncated_normal_with_equal_bounds_is_point_mass(width):
    fixed = TruncatedNormal(2, width, 2, 2)
    assert (fixed.mean, fixed.variance, fixed.compute_quantile(0.7)) == pytest.approx((2, 0, 2))
