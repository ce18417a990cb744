import numpy as np
import pytest
from scipy import special, stats

from idealobs.engine.noise import GaussianNoise, PoissonNoise, compute_poisson_quantile
from idealobs.studies.spec import noise as spec


@pytest.mark.parametrize("mean", [1e-9, 0.3, 7, 63.9, 64, 100, 3000, 1e6, 1e9])
def test_poisson_quantile_inverts_cdf(mean):
    probability = np.random.default_rng(1).uniform(1e-5, 1 - 1e-5, 20_000)
    counts = compute_poisson_quantile(probability, np.full(probability.shape, mean))
    assert np.all(special.pdtr(counts, mean) >= probability)
    assert np.all((counts == 0) | (special.pdtr(counts - 1, mean) < probability))


def test_poisson_quantile_at_extreme_probabilities_returns_bounded_counts():
    mean = np.array([0, 0.1, 60, 64, 1e9])
    for probability in (0, 1 - 2.0**-53):
        counts = compute_poisson_quantile(np.full(mean.shape, probability), mean)
        assert counts[0] == 0
        assert np.all((counts >= 0) & (np.abs(counts - mean) <= 9 * np.sqrt(mean) + 15))


def test_poisson_log_ratio_matches_scipy_log_pmf_difference():
    rng = np.random.default_rng(2)
    backgrounds, signals = rng.uniform(2, 9, (3, 4, 5)), rng.uniform(-1, 1, (3, 4, 5))
    images = PoissonNoise().sample_image(backgrounds, rng)
    terms = stats.poisson.logpmf(images, backgrounds + signals) - stats.poisson.logpmf(images, backgrounds)
    assert PoissonNoise().log_ratio(images, backgrounds, signals) == pytest.approx(terms.sum(axis=(1, 2)))


def test_gaussian_noise_with_correlation_matches_expected_covariance_and_log_ratio():
    shape, rng = (4, 5), np.random.default_rng(3)
    section = spec.GaussianNoise(sd=2, correlation=[[0.1, 0.2, 0], [0.15, 1, 0.15], [0, 0.2, 0.1]])
    noise = GaussianNoise(section.sd, section.compute_spectrum(shape))
    first_row = np.roll(np.pad(section.correlation, ((0, 1), (0, 2))), (-1, -1), (0, 1))
    covariance = 4 * np.array([np.roll(first_row, pixel, (0, 1)).ravel() for pixel in np.ndindex(shape)])
    images = noise.sample_image(np.zeros((20_000, *shape)), rng)
    assert np.cov(images.reshape(-1, 20).T) == pytest.approx(covariance, abs=4 * 4 * np.sqrt(2 / 20_000))

    signal = rng.random(shape)
    absent, present = (stats.multivariate_normal(mean.ravel(), covariance) for mean in (0 * signal, signal))
    expected = [present.logpdf(image.ravel()) - absent.logpdf(image.ravel()) for image in images[:3]]
    assert noise.log_ratio(images[:3], np.zeros(shape), signal) == pytest.approx(expected)


def test_spectrum_with_correlation_width_gives_gaussian_plus_white_correlation():
    spectrum = spec.GaussianNoise(sd=1, correlation_width=1.5, white_fraction=0.2).compute_spectrum((24, 31))
    correlation = np.fft.irfftn(spectrum, (24, 31), (0, 1))
    assert correlation[0, 0] == pytest.approx(1)
    assert correlation[2, -1] == pytest.approx(0.8 * np.exp(-5 / (2 * 1.5**2)))
