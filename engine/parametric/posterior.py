"""The posterior under a surrogate, and its modes by Gauss-Newton."""

from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.parametric.likelihood import Likelihood
from idealobs.engine.parametric.model import Components, ObjectModel
from idealobs.engine.parametric.surrogate import Surrogate

_MAX_ITERATION_COUNT = 25
_MIN_GAIN = 0.2
"""Gauss-Newton stops when it predicts a smaller increase of the log posterior."""
_MAX_STEP = 1.5
_MIN_STEP_FRACTION = 0.02


class LaplaceFit(NamedTuple):
    """A Gaussian approximation of one class's posterior under one hypothesis, around `scores`."""

    class_index: int
    hypothesis: int
    scores: Float64Array
    values: Float64Array
    mean_image: Components
    log_density: float
    gradient: Float64Array
    precision: Float64Array

    @property
    def log_evidence(self) -> float:
        """Laplace's approximation, up to a constant that depends on the image alone."""
        return self.log_density - float(np.linalg.slogdet(self.precision)[1]) / 2

    @property
    def covariance(self) -> Float64Array:
        return np.linalg.inv(self.precision).astype(np.float64)

    def compute_distance(self, scores: Float64Array) -> float:
        """Return the Mahalanobis distance to `scores`."""
        offset = scores - self.scores
        return float(np.sqrt(offset @ self.precision @ offset))


class Posterior(NamedTuple):
    """Prior times likelihood in normal scores, with mean images from `surrogate`."""

    surrogate: Surrogate
    likelihood: Likelihood

    def compute_log_likelihoods(self, values: Float64Array) -> Float64Array:
        """Map values of shape (count, parameter_count) to shape (count, hypothesis_count)."""
        means = self.surrogate.compute_means(values)
        return np.column_stack([self.likelihood.compute_log_likelihoods(mean) for mean in means])

    def expand(self, class_index: int, hypothesis: int, scores: Float64Array) -> LaplaceFit:
        """Return the second-order expansion of the log posterior at `scores`, by Fisher scoring."""
        prior = self.surrogate.model.classes[class_index]
        values = prior.compute_values(scores)
        mean, jacobian = self.surrogate.linearize(values, hypothesis)
        slopes, relative_curvatures = prior.compute_derivatives(scores)
        bin_gradient, bin_information = self.likelihood.differentiate(mean)
        jacobian = jacobian[prior.free_indices].astype(np.float64)
        gradient = slopes * (jacobian @ bin_gradient)
        jacobian *= np.sqrt(bin_information)
        information = np.outer(slopes, slopes) * (jacobian @ jacobian.T)
        # Near a bound, the curvature of the map to scores is what stops the likelihood's gradient.
        precision = information + np.diag(1 + np.maximum(-gradient * relative_curvatures, 0))
        log_likelihood = self.likelihood.compute_log_likelihoods(mean[None])[0]
        log_density = float(log_likelihood + np.log(prior.weight) - scores @ scores / 2)
        return LaplaceFit(
            class_index, hypothesis, scores, values, mean, log_density, gradient - scores, precision
        )

    def find_mode(
        self, class_index: int, hypothesis: int, scores: Float64Array, linear_only: bool = False
    ) -> LaplaceFit:
        """Ascend from `scores` with a backtracking line search; with `linear_only`, in those parameters."""
        model = self.surrogate.model
        is_active = model.classes[class_index].free_indices >= model.nonlinear_count * linear_only
        fit, fraction = self.expand(class_index, hypothesis, scores), 1.0
        for _ in range(_MAX_ITERATION_COUNT):
            step = np.zeros(scores.size)
            step[is_active] = np.linalg.solve(fit.precision[is_active][:, is_active], fit.gradient[is_active])
            if fraction * (step @ fit.gradient) < 2 * _MIN_GAIN or fraction < _MIN_STEP_FRACTION:
                break
            step *= fraction * min(1, _MAX_STEP / np.abs(step).max())
            trial = self.expand(class_index, hypothesis, fit.scores + step)
            if trial.log_density > fit.log_density:
                fit, fraction = trial, min(2 * fraction, 1)
            else:
                fraction /= 3
        return fit

    def estimate_process_variances(self, fit: LaplaceFit) -> list[float]:
        """Return each level's process variance near `fit`, as a squared image norm in noise SDs."""
        model = self.surrogate.model
        coefficients = model.compute_coefficients(fit.values) * model.hypothesis_masks[fit.hypothesis]
        _, information = self.likelihood.differentiate(fit.mean_image)
        point = fit.values[: model.nonlinear_count]
        residuals = (level.compute_residual_images(point, coefficients) for level in self.surrogate.levels)
        return [float(np.mean(residual**2 @ information)) for residual in residuals]

    def estimate_image_errors(self, fit: LaplaceFit, points: Float64Array) -> list[float]:
        """Return each level's RMS error over `points` near `fit`, as an image norm in noise SDs."""
        variances = zip(self.surrogate.levels, self.estimate_process_variances(fit), strict=True)
        return [
            float(
                np.sqrt(variance * np.abs(level.kriging.compute_error_covariance(points).diagonal()).mean())
            )
            for level, variance in variances
        ]


def compute_posterior_metric(model: ObjectModel, fit: LaplaceFit) -> Float64Array:
    """Return the matrix that maps an offset in the nonlinear parameters to posterior SDs at `fit`."""
    prior, prior_sds = model.classes[fit.class_index], model.prior_sds
    indices = prior.free_indices[prior.free_indices < prior_sds.size]
    slopes = prior.compute_derivatives(fit.scores)[0][: indices.size] / prior_sds[indices]
    covariance = fit.covariance[: indices.size, : indices.size] * np.outer(slopes, slopes)
    # A parameter that is fixed in this class separates it from the others, so it gets a small variance.
    padded = np.diag(np.full(prior_sds.size, 1e-3))
    padded[np.ix_(indices, indices)] = covariance + 1e-10 * np.eye(indices.size)
    metric: Float64Array = np.linalg.inv(np.linalg.cholesky(padded)).T / prior_sds[:, None]
    return metric
