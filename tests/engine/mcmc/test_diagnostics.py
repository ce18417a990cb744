import numpy as np
import pytest
from scipy.signal import lfilter

from idealobs.engine.mcmc.diagnostics import compute_diagnostics, compute_split_rhat, estimate_effective_size


def test_effective_size_autoregression_matches_closed_form():
    trace = lfilter([1], [1, -0.8], np.random.default_rng(1).standard_normal(40_000))
    assert estimate_effective_size(trace) == pytest.approx(40_000 * 0.2 / 1.8, rel=0.15)
    assert compute_split_rhat(trace) < 1.01


def test_split_rhat_linear_trend_exceeds_threshold():
    assert compute_split_rhat(np.random.default_rng(2).standard_normal(1001) + np.linspace(0, 5, 1001)) > 1.3


@pytest.mark.parametrize("changed_slice", [slice(1), slice(999, None), slice(500, None), slice(300, 301)])
def test_diagnostics_nearly_constant_trace_gives_one_draw_and_infinite_rhat(changed_slice):
    trace = np.zeros(1000)
    trace[changed_slice] = 1
    rhat, size, _ = compute_diagnostics(trace, 0.001)
    assert rhat == np.inf
    assert 1 <= size <= 2


def test_diagnostics_constant_trace_gives_one_draw_and_infinite_rhat():
    assert compute_diagnostics(np.ones(500), 0.0) == (np.inf, 1.0, 0.0)
