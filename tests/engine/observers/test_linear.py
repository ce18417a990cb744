import numpy as np
import pytest

from idealobs.engine.moments import Moments
from idealobs.engine.observers.channels import (
    MAX_SECTOR_COUNT,
    build_laguerre_gauss_channels,
    build_projection_channels,
)
from idealobs.engine.observers.linear import solve_channelized_hotelling_template, solve_hotelling_template

SHAPE = (6, 8)


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    factors = 30 * rng.normal(size=(48, 10))
    matrix = factors @ factors.T + np.diag(rng.uniform(0.1, 10, 48))
    signal = rng.normal(size=SHAPE)

    def apply_covariance(images):
        return (images.reshape(-1, 48) @ matrix).reshape(images.shape)

    return Moments(signal, matrix.diagonal().reshape(SHAPE), apply_covariance), np.linalg.solve(
        matrix, signal.ravel()
    )


def test_hotelling_correlated_noise_matches_dense_solve(problem):
    moments, expected = problem
    assert solve_hotelling_template(moments).ravel() == pytest.approx(
        expected, abs=1e-4 * np.abs(expected).max()
    )


def test_channelized_hotelling_overcomplete_channels_equals_hotelling(problem):
    moments, expected = problem
    channels = np.random.default_rng(1).normal(size=(70, *SHAPE))
    assert solve_channelized_hotelling_template(moments, channels).ravel() == pytest.approx(
        expected, abs=1e-6
    )


def test_hotelling_zero_variance_pixel_has_zero_weight():
    variance = np.array([2.0, 0.0, 4.0])
    moments = Moments(np.array([1.0, 0.0, 1.0]), variance, lambda images: images * variance)
    assert solve_hotelling_template(moments) == pytest.approx([0.5, 0, 0.25])


@pytest.mark.parametrize("shape", [(48, 40), (40, 36, 38)])
def test_laguerre_gauss_channels_are_orthonormal_with_gaussian_first(shape):
    centre = [length / 2 - 1 for length in shape]
    channels = build_laguerre_gauss_channels(shape, centre, 2.5, 5).reshape(5, -1)
    assert channels @ channels.T == pytest.approx(np.eye(5), abs=1e-5)
    signal = np.exp(-((np.indices(shape).reshape(len(shape), -1).T + 0.5 - centre) ** 2).sum(axis=1) / 12.5)
    assert channels[0] == pytest.approx(signal / np.linalg.norm(signal))


@pytest.mark.parametrize("view_count", [3, 60])
def test_projection_channels_shifted_defect_span_signal(view_count):
    rows, bins = np.indices((12, 64))
    centres = np.linspace(20, 44, view_count)
    signal = -np.array([np.exp(-((rows - 5.5) ** 2) / 4 - (bins - centre) ** 2 / 18) for centre in centres])
    channels = build_projection_channels(signal, 6)
    assert channels.shape == (6 * min(view_count, MAX_SECTOR_COUNT), *signal.shape)
    captured = channels[::6].reshape(-1, signal.size) @ signal.ravel()
    assert np.sum(captured**2) == pytest.approx(np.sum(signal**2), rel=1e-3)


@pytest.mark.parametrize("shape", [(9,), (3, 2), (2, 1, 16), (2, 3, 4, 5)])
def test_projection_channels_empty_view_have_unit_or_zero_norm(shape):
    signal = np.random.default_rng(0).uniform(size=shape)
    signal[0] = 0
    channels = build_projection_channels(signal, 10)
    assert channels.shape[1:] == shape
    assert set(np.linalg.norm(channels.reshape(len(channels), -1), axis=1).round(9)) <= {0, 1}
    assert channels.any()
