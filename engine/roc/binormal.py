"""The maximum-likelihood binormal ROC curve, fitted to runs of equal truth as LABROC does.

On a latent scale the absent class is N(0, 1) and the present class N(a / b, 1 / b^2), so that

    TPF = Phi(a + b Phi^-1(FPF))        AUC = Phi(a / sqrt(1 + b^2))

The parameters are a, b and, for each inner corner of the empirical curve, z = Phi^-1(FPF).
"""

from math import nan
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, xlogy

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.roc.curve import Curve, compute_corner_counts, downsample_corners

MAX_CATEGORY_COUNT = 200
"""Above this run count, adjacent runs are merged."""

_MAX_STEP_COUNT = 300


class BinormalFit(NamedTuple):
    """The fitted parameters and AUC. The numeric fields are NaN if the fit is degenerate."""

    a: float = nan
    b: float = nan
    auc: float = nan
    standard_error: float = nan
    log_likelihood: float = nan
    degenerate: str = ""
    """The reason that the data do not determine a curve; empty if they do."""

    def compute_curve(self, point_count: int = 201) -> Curve:
        """Return `point_count` operating points of the fitted curve, including (0, 0) and (1, 1)."""
        deviates = np.concatenate([[-np.inf], np.linspace(-5, 5, point_count - 2), [np.inf]])
        return Curve(ndtr(deviates), ndtr(self.a + self.b * deviates))


def fit_binormal(absent: Float64Array, present: Float64Array) -> BinormalFit:
    """Fit 1-D `absent` and `present` scores by Fisher scoring (Dorfman and Alf, 1969).

    The standard error is from the observed information.
    """
    cumulative_counts = downsample_corners(compute_corner_counts(absent, present), MAX_CATEGORY_COUNT + 1)
    if reason := _describe_degeneracy(cumulative_counts):
        return BinormalFit(degenerate=reason)
    counts = np.diff(cumulative_counts)
    parameters = _initialise_parameters(cumulative_counts)
    for _ in range(_MAX_STEP_COUNT):
        gradient, expected, observed = _compute_derivatives(parameters, counts)
        try:
            step = np.asarray(np.linalg.solve(expected, gradient), np.float64)
            if abs(gradient @ step) < 1e-12 * counts.sum():
                return _build_fit(parameters, observed, counts)
        except np.linalg.LinAlgError:
            break
        parameters = _run_line_search(parameters, step, counts)
    return BinormalFit(degenerate="the likelihood has no clear maximum")


def _describe_degeneracy(cumulative_counts: Int64Array) -> str:
    """Return why the fit is degenerate, or an empty string.

    A curve that is one horizontal or vertical step fits exactly only as b tends to 0 or infinity.
    """
    inside = (cumulative_counts > 0) & (cumulative_counts < cumulative_counts[:, -1:])
    if not inside.all(axis=0).any():
        return "no operating point lies inside the unit square"
    if min(len(np.unique(cumulative_counts[1 - axis, inside[axis]])) for axis in (0, 1)) < 2:
        return "the operating points lie on one horizontal or vertical line"
    return ""


def _initialise_parameters(cumulative_counts: Int64Array) -> Float64Array:
    """Return the equal-variance curve with the empirical AUC, and cutoffs that match (FPF + TPF) / 2."""
    fpf, tpf = cumulative_counts / cumulative_counts[:, -1:]
    a = np.sqrt(2) * ndtri(np.trapezoid(tpf, fpf))
    grid = np.linspace(-7, 7, 2001) - a / 2
    return np.concatenate([[a, 1.0], np.interp((fpf + tpf)[1:-1], ndtr(grid) + ndtr(a + grid), grid)])


def _compute_deviates(parameters: Float64Array) -> Float64Array:
    return np.array([parameters[2:], parameters[0] + parameters[1] * parameters[2:]])


def _compute_probabilities(parameters: Float64Array) -> Float64Array:
    """Return the category probabilities, shape (2, category_count)."""
    probabilities: Float64Array = np.diff(ndtr(_compute_deviates(parameters)), prepend=0, append=1)
    return probabilities


def _compute_log_likelihood(parameters: Float64Array, counts: Int64Array) -> float:
    if parameters[1] <= 0 or (np.diff(parameters[2:]) <= 0).any():
        return -np.inf
    return float(xlogy(counts, _compute_probabilities(parameters)).sum())


class _Derivatives(NamedTuple):
    """Derivatives of the log likelihood with respect to the parameters."""

    gradient: Float64Array
    expected_information: Float64Array
    observed_information: Float64Array


def _compute_derivatives(parameters: Float64Array, counts: Int64Array) -> _Derivatives:
    cutoffs, deviates = parameters[2:], _compute_deviates(parameters)
    density = _compute_normal_density(deviates)
    deviate_jacobian = np.zeros((2, len(cutoffs), len(parameters)))
    deviate_jacobian[0, :, 2:] = np.eye(len(cutoffs))
    deviate_jacobian[1] = np.column_stack(
        [np.ones_like(cutoffs), cutoffs, parameters[1] * np.eye(len(cutoffs))]
    )
    probability_jacobian = np.diff(density[..., None] * deviate_jacobian, axis=1, prepend=0, append=0)
    probabilities = np.maximum(_compute_probabilities(parameters), 1e-15)
    deviate_gradient = -np.diff(counts / probabilities) * density
    observed = _compute_gram_matrix(probability_jacobian, counts / probabilities**2) + _compute_gram_matrix(
        deviate_jacobian, deviate_gradient * deviates
    )
    # The present class's deviate a + b z has a mixed derivative of its own.
    observed[1, 2:] -= deviate_gradient[1]
    observed[2:, 1] -= deviate_gradient[1]
    expected = _compute_gram_matrix(probability_jacobian, counts.sum(axis=1, keepdims=True) / probabilities)
    return _Derivatives(np.tensordot(deviate_gradient, deviate_jacobian), expected, observed)


def _compute_gram_matrix(vectors: Float64Array, weights: Float64Array) -> Float64Array:
    """Return the weighted sum of the outer products of `vectors`, over classes and categories."""
    return np.tensordot(vectors * weights[..., None], vectors, axes=([0, 1], [0, 1]))


def _run_line_search(parameters: Float64Array, step: Float64Array, counts: Int64Array) -> Float64Array:
    """Return the best of `parameters` + `step` / 2^n. With sparse categories, `step` often overshoots."""
    candidates = [parameters + step / 2**halving_count for halving_count in range(12)]
    return max([*candidates, parameters], key=lambda candidate: _compute_log_likelihood(candidate, counts))


def _build_fit(parameters: Float64Array, information: Float64Array, counts: Int64Array) -> BinormalFit:
    a, b = parameters[:2].tolist()
    norm = np.hypot(1, b)
    gradient = np.zeros(len(parameters))
    gradient[:2] = _compute_normal_density(a / norm) * np.array([1 / norm, -a * b / norm**3])
    error = np.linalg.norm(np.linalg.solve(np.linalg.cholesky(information), gradient))
    return BinormalFit(a, b, float(ndtr(a / norm)), float(error), _compute_log_likelihood(parameters, counts))


def _compute_normal_density(deviates: Float64Array) -> Float64Array:
    density: Float64Array = np.exp(-(deviates**2) / 2) / np.sqrt(2 * np.pi)
    return density
