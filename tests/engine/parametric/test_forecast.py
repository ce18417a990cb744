import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from idealobs.engine.parametric.forecast import Forecast, compute_fisher_terms, get_difference_points
from idealobs.engine.parametric.user_model import ParametricModel, create_normal_prior
from tests.engine.parametric import linear_model


def build_forecast(model, cases, max_signal_factor=4.0):
    terms = []
    for parameters in (model.draw_parameters(0, case) for case in cases):
        components = model.compute_components(get_difference_points(model, parameters))
        terms.append(compute_fisher_terms(model, parameters, components, max_signal_factor))
    return Forecast(terms, max_signal_factor)


def compute_exact_detectability(noise, dose_factor=1.0):
    signal = linear_model.SIGNALS[0]
    return np.sqrt(
        signal @ np.linalg.solve(linear_model.compute_image_covariance(noise, dose_factor), signal)
    )


def build_poisson_model():
    priors = {"level": create_normal_prior(50, 8)}
    return ParametricModel(priors, lambda level: (np.full(3, level), [-10, 0, 0])).build_object_model()


@pytest.mark.parametrize("noise", [linear_model.WHITE_NOISE, linear_model.CORRELATED_NOISE])
@pytest.mark.parametrize(("dose_factor", "signal_factor"), [(1, 1), (0.01, 3), (20, 0.2)])
def test_forecast_with_linear_gaussian_model_matches_closed_form(noise, dose_factor, signal_factor):
    forecast = build_forecast(linear_model.build_linear_model(noise), range(3))
    expected = signal_factor * compute_exact_detectability(noise, dose_factor)
    assert forecast.estimate_detectability(dose_factor, signal_factor).value == pytest.approx(expected)
    assert forecast.estimate_auc(dose_factor, signal_factor) == pytest.approx(
        (ndtr(expected / 2**0.5), 0), abs=1e-7
    )


def test_forecast_factors_reach_target_auc_in_closed_form():
    model = linear_model.build_linear_model()
    forecast, expected = build_forecast(model, range(3)), 2**0.5 * ndtri(0.9)
    assert compute_exact_detectability(model.noise, forecast.find_dose_factor(0.9).value) == pytest.approx(
        expected
    )
    assert forecast.find_signal_factor(0.9).value * compute_exact_detectability(model.noise) == pytest.approx(
        expected
    )
    assert build_forecast(model, range(3), max_signal_factor=1).find_signal_factor(0.99) is None


def test_forecast_with_poisson_noise_uses_variance_at_requested_signal_factor():
    model = build_poisson_model()
    detectabilities = build_forecast(model, range(3), 3).compute_detectabilities(2, 1.5)
    for case, (detectability,) in enumerate(detectabilities):
        signal = np.array([-15, 0, 0])
        covariance = np.diag(model.draw_parameters(0, case).values[0] + signal / 2) / 2 + 8**2
        assert detectability == pytest.approx(np.sqrt(signal @ np.linalg.solve(covariance, signal)), rel=1e-3)


def test_forecast_standard_error_matches_spread_between_samples():
    model = build_poisson_model()
    estimates = np.array(
        [build_forecast(model, range(start, start + 12), 1).estimate_auc() for start in range(0, 720, 12)]
    )
    assert estimates[:, 0].std() == pytest.approx(
        np.sqrt(np.mean(estimates[:, 1] ** 2)), rel=4 / np.sqrt(2 * 60)
    )
