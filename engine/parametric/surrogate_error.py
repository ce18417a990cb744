"""The error that the surrogate causes in log L.

If e_h is the error of the log likelihood under hypothesis h, that of log L is E_1[e_1] - E_0[e_0] to first
order, with each mean over that hypothesis's posterior.
"""

from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.parametric.importance import ImportanceSampler, resample_systematically
from idealobs.engine.parametric.kriging import select_design_points
from idealobs.engine.parametric.posterior import LaplaceFit, Posterior

_POINT_COUNT = 256


class LevelError(NamedTuple):
    """One level's fraction of the variance of log L, and the candidates for further nodes."""

    variance: float
    points: Float64Array
    covariance: Float64Array
    weights: Float64Array

    def select_points(self, count: int) -> Float64Array:
        """Return up to `count` points at which evaluations would most reduce `variance`."""
        return self.points[select_design_points(self.covariance, self.weights, count)]


def _draw_signed_points(
    sampler: ImportanceSampler, rng: np.random.Generator
) -> tuple[Float64Array, Float64Array]:
    """Return distinct samples' values, and weights that turn a sum over them into E_1 - E_0."""
    absent, present = sampler.compute_weights().absent_and_present_weights.T
    # The small fraction of `present` keeps the draw defined when the two posteriors coincide.
    sizes = np.abs(present - absent) + 1e-3 * present
    indices, counts = np.unique(resample_systematically(sizes, _POINT_COUNT, rng), return_counts=True)
    return sampler.values[indices], (present - absent)[indices] / sizes[
        indices
    ] * counts * sizes.sum() / _POINT_COUNT


def estimate_level_errors(
    posterior: Posterior,
    absent: LaplaceFit,
    present: LaplaceFit,
    sampler: ImportanceSampler,
    rng: np.random.Generator,
) -> list[LevelError]:
    """Propagate each level's kriging covariance to log L, as (E_1 - E_0)[e_0] + E_1[e_1 - e_0].

    `absent` and `present` are the largest modes. The residual image is mostly white noise, so the SD of e_0
    is the norm of the image's error in noise SDs.
    """
    model = posterior.surrogate.model
    values, weights = _draw_signed_points(sampler, rng)
    points = values[:, : model.nonlinear_count]
    present_weights = np.maximum(weights, 1e-12) / np.maximum(weights, 1e-12).sum()
    errors = []
    for level, variance in zip(
        posterior.surrogate.levels, posterior.estimate_process_variances(absent), strict=True
    ):
        absent_errors, present_errors = (
            level.compute_residual_images(
                present.values[: model.nonlinear_count],
                model.compute_coefficients(fit.values) * model.hypothesis_masks[fit.hypothesis],
            )
            @ posterior.likelihood.differentiate(fit.mean_image)[0]
            for fit in (absent, present)
        )
        covariance = level.kriging.compute_error_covariance(points)
        # The diagonal is the sampling noise of `points`, which is no error of the surrogate.
        shift_term = max(float(weights @ covariance @ weights - weights**2 @ covariance.diagonal()), 0.0)
        signal_term = np.mean((present_errors - absent_errors) ** 2) * abs(
            present_weights @ covariance @ present_weights
        )
        # An error of norm epsilon also lowers the log likelihood by about epsilon^2 / 2.
        bias = variance * weights @ covariance.diagonal() / 2
        total = float(variance * shift_term + signal_term + bias**2)
        errors.append(LevelError(total, points, covariance, weights))
    return errors
