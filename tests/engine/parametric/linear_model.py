"""A linear model with Gaussian priors and noise, whose ideal observer has a closed form."""

import numpy as np
from scipy.stats import multivariate_normal

from idealobs.engine.noise import GaussianNoise
from idealobs.engine.parametric.user_model import ParametricModel, create_normal_prior

SHAPE = (6, 8)
PRIOR_MEANS, PRIOR_SDS = np.array([3.0, -1.0, 0.0, 10.0]), np.array([1.0, 0.3, 2.0, 5.0])
BASIS = np.random.default_rng(0).standard_normal((4, 48))
SIGNALS = 0.3 * np.random.default_rng(1).standard_normal((3, 48)) + 0.3 * BASIS[:3]
WHITE_NOISE = GaussianNoise(1.5)
CORRELATED_NOISE = GaussianNoise(
    1.5, 0.3 + np.add.outer(np.cos(np.pi * np.arange(6) / 6) ** 2, np.arange(5) / 4)
)


def build_linear_model(noise=WHITE_NOISE, variant_count=1):
    def compute_images(a, b, c, d):
        return ([a, b, c, d] @ BASIS).reshape(SHAPE), SIGNALS[:variant_count].reshape(-1, *SHAPE)

    priors = dict(zip("abcd", map(create_normal_prior, PRIOR_MEANS, PRIOR_SDS), strict=True))
    return ParametricModel(priors, compute_images, noise).build_object_model()


def compute_image_covariance(noise, dose_factor=1.0):
    noise_covariance = noise.apply_covariance_power(np.eye(48).reshape(48, *SHAPE), 1).reshape(48, 48)
    return noise_covariance / dose_factor + BASIS.T * PRIOR_SDS**2 @ BASIS


def compute_exact_log_ratios(image, noise):
    absent = multivariate_normal(PRIOR_MEANS @ BASIS, compute_image_covariance(noise))
    return absent.logpdf(image.ravel() - SIGNALS) - absent.logpdf(image.ravel())
