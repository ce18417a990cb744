"""Kriging: interpolation weights, and the covariance of the interpolation error."""

import numpy as np
from scipy.spatial.distance import cdist

from idealobs.engine.array_types import Float64Array, Int64Array

_TREND_PRECISION = 1e-6
"""A nearly flat prior on the trend, which keeps the system regular when the nodes do not determine it."""
_RELATIVE_NUGGET = 1e-3
_MIN_NUGGET = 1e-13


class Kriging:
    """A Gaussian process with the Matern 3/2 covariance (1 + r) exp(-r) and a constant or linear trend.

    Parameters
    ----------
    nodes : where the function is known, of shape (node_count, parameter_count).
    metric : r = |(x - y) @ metric|.
    has_linear_trend : if true, a linear function is interpolated exactly.
    """

    def __init__(self, nodes: Float64Array, metric: Float64Array, has_linear_trend: bool) -> None:
        self.node_count = len(nodes)
        self._metric, self._origin = metric, nodes[-1]
        self._nodes = self._scale_points(nodes)
        distances = cdist(self._nodes, self._nodes)
        spacing = np.median(np.sort(distances, axis=1)[:, min(1, len(nodes) - 1)])
        self._trend_count = 1 + has_linear_trend * metric.shape[1]
        self._trend_scale = 1 / max(spacing, 1e-3)
        trend = self._compute_trend(self._nodes)
        nugget = max(_RELATIVE_NUGGET * min(spacing, 0.1) ** 3, _MIN_NUGGET)
        covariance = _compute_matern(distances) + nugget * np.eye(len(nodes))
        system = np.block([[covariance, trend], [trend.T, -_TREND_PRECISION * np.eye(self._trend_count)]])
        self._inverse = np.linalg.inv(system)

    def compute_weights(self, points: Float64Array) -> Float64Array:
        """Return the weight of each node's value at each point, of shape (point_count, node_count)."""
        weights = self._compute_features(self._scale_points(points)) @ self._inverse[:, : self.node_count]
        # The sum is 1 up to the rounding of an ill-conditioned inverse, which a bright image would amplify.
        weights += (1 - weights.sum(axis=1, keepdims=True)) / self.node_count
        return weights

    def differentiate_weights(self, point: Float64Array) -> Float64Array:
        """Return the gradient of the weights at one point, of shape (parameter_count, node_count)."""
        offsets = self._scale_points(point) - self._nodes
        radial = -np.exp(-np.linalg.norm(offsets, axis=1)) * offsets.T
        trend = self._trend_scale * np.eye(len(radial), self._trend_count, 1)
        gradient: Float64Array = (
            self._metric @ np.hstack([radial, trend]) @ self._inverse[:, : self.node_count]
        )
        gradient -= gradient.mean(axis=1, keepdims=True)
        return gradient

    def compute_error_covariance(self, points: Float64Array) -> Float64Array:
        """Return the covariance of the errors at `points`, for a process of variance 1."""
        scaled = self._scale_points(points)
        features = self._compute_features(scaled)
        return _compute_matern(cdist(scaled, scaled)) - features @ self._inverse @ features.T

    def compute_residual_weights(self, point: Float64Array, count: int) -> Float64Array:
        """Return rows that map the nodes' values to standardized leave-one-out residuals.

        The mean square of those residuals estimates the variance of the process near `point`. There is a
        row for each of the `count` nearest nodes. A single node is its own residual.
        """
        if self.node_count == 1:
            return np.ones((1, 1))
        nearest: Int64Array = np.argsort(np.linalg.norm(self._nodes - self._scale_points(point), axis=1))[
            :count
        ]
        rows = self._inverse[nearest, : self.node_count]
        rows -= rows.mean(axis=1, keepdims=True)
        weights: Float64Array = rows / np.sqrt(np.abs(self._inverse[nearest, nearest, None]) + _MIN_NUGGET)
        return weights

    def _scale_points(self, points: Float64Array) -> Float64Array:
        scaled: Float64Array = (points - self._origin) @ self._metric
        return scaled

    def _compute_trend(self, scaled: Float64Array) -> Float64Array:
        return np.hstack([np.ones((len(scaled), 1)), self._trend_scale * scaled[:, : self._trend_count - 1]])

    def _compute_features(self, scaled: Float64Array) -> Float64Array:
        return np.hstack([_compute_matern(cdist(scaled, self._nodes)), self._compute_trend(scaled)])


def select_design_points(covariance: Float64Array, weights: Float64Array, count: int) -> list[int]:
    """Greedily choose up to `count` points whose values most reduce the variance of a weighted sum.

    `covariance` is that of the errors at the candidate points, and `weights` are those of the sum.
    """
    covariance, selected = covariance.copy(), []
    min_variance = 1e-4 * covariance.diagonal().max()
    for _ in range(count):
        variances = covariance.diagonal()
        gains = np.where(variances > min_variance, (covariance @ weights) ** 2, 0)
        if min_variance <= 0 or not gains.any():
            break
        selected.append(index := int(np.argmax(gains / np.maximum(variances, min_variance))))
        covariance -= np.outer(covariance[index], covariance[index] / variances[index])
    return selected


def _compute_matern(distances: Float64Array) -> Float64Array:
    return (1 + distances) * np.exp(-distances)
