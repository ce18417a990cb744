import numpy as np
import pytest

from idealobs.engine.mcmc.bennett_estimator import BennettEstimator, VariantBennettEstimator
from idealobs.engine.mcmc.sampler import Trace


def build_estimator_from_gaussian_work(log_ratio, sweep_count, repeat_count, rng):
    """Sample work of variance 2, which obeys Crooks's relation if its mean is the free energy plus 1."""
    estimator = BennettEstimator(log_ratio + 0.7)
    for on, off in np.repeat(
        rng.normal(1, np.sqrt(2), (sweep_count // repeat_count, 2)), repeat_count, axis=0
    ):
        estimator.add_work(on - log_ratio, is_forward=True)
        estimator.add_work(off + log_ratio, is_forward=False)
        estimator.end_sweep()
    return estimator


@pytest.mark.parametrize(("sweep_count", "repeat_count"), [(60, 1), (600, 10)])
def test_bennett_estimator_with_correlated_work_has_no_bias_and_calibrated_error(sweep_count, repeat_count):
    rng = np.random.default_rng(1)
    estimates = [
        build_estimator_from_gaussian_work(-40, sweep_count, repeat_count, rng).estimate_log_ratio()
        for _ in range(200)
    ]
    values, errors = np.array(estimates).T
    assert values.mean() == pytest.approx(-40, abs=4 * values.std() / np.sqrt(200))
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(values.std(), rel=0.25)


@pytest.mark.parametrize(("forward_count", "reverse_count"), [(40, 40), (60, 10), (60, 0), (0, 60)])
def test_variant_estimator_with_unequal_counts_has_no_bias_and_calibrated_error(forward_count, reverse_count):
    rng, expected = np.random.default_rng(1), np.linspace(-300, 300, 200)
    estimator = VariantBennettEstimator(np.append(expected + 5, 7.0))
    for variant_index, log_ratio in enumerate(expected):
        for sign in [1] * forward_count + [-1] * reverse_count:
            estimator.add_work(variant_index, rng.normal(0.25, np.sqrt(0.5)) - sign * log_ratio, sign > 0)
    estimator.update_estimates()
    errors = estimator.log_ratios[:-1] - expected
    assert errors.mean() == pytest.approx(0, abs=4 * errors.std() / np.sqrt(200))
    assert np.sqrt(estimator.variances[:-1].mean()) == pytest.approx(errors.std(), rel=0.2)
    assert estimator.log_ratios[-1] == 7.0


def test_trace_with_long_input_has_bounded_length_and_uniform_stride():
    trace = Trace()
    for start in range(0, 100_000, 777):
        trace.append_values(np.arange(start, start + 777.0))
    assert 2000 < len(trace.values) <= 4096
    assert trace.values == [trace.stride * k for k in range(len(trace.values))]
