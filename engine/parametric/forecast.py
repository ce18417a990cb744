"""The Fisher forecast: the ideal observer's performance if the mean image were linear in the scores.

At an object's true parameters, with J the Jacobian of the mean image b + s/2 and W its inverse variance,

    d^2 = s'W s - s'W J (J'W J + I)^-1 J'W s          AUC = mean over pairs of Phi(sqrt(d_i^2 + d_j^2) / 2)

It needs no noise and no search. It is an approximation, which also takes the class and the variant as known.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # Its subpackages load on first use, and scoring does not need these slow ones.
from scipy.special import ndtr

from idealobs.engine.array_types import Float64Array
from idealobs.engine.parametric.likelihood import build_likelihood, whiten_images
from idealobs.engine.parametric.model import Components, ObjectModel, ObjectParameters

_SCORE_STEP = 0.25
_SIGNAL_NODES = np.array([0.0, 0.25, 0.75, 1.0])
"""The signal amplitudes that the terms are stored at, as fractions of the largest: Chebyshev points."""
_MAX_FACTOR = 1e9
"""Doses and signal amplitudes are searched within this factor of the model's own."""


class Estimate(NamedTuple):
    """A value, and its standard error from the sampling of objects."""

    value: float
    standard_error: float


def get_difference_points(model: ObjectModel, parameters: ObjectParameters) -> Float64Array:
    """Return the object's nonlinear parameters, and then a step in each free one toward its median."""
    prior = model.classes[parameters.class_index]
    indices = prior.free_indices[prior.free_indices < model.nonlinear_count]
    scores = prior.compute_scores(parameters.values)
    stepped = prior.compute_values(scores - np.copysign(_SCORE_STEP, scores))
    points = np.tile(parameters.values[: model.nonlinear_count], (1 + indices.size, 1))
    points[1 + np.arange(indices.size), indices] = stepped[indices]
    return points


def compute_fisher_terms(
    model: ObjectModel, parameters: ObjectParameters, components: Components, max_signal_factor: float = 1.0
) -> Float64Array:
    """Return one object's Gram matrices of (s, J), from which `Forecast` finds d at any dose and amplitude.

    Parameters
    ----------
    model, parameters : the system and the object.
    components : the model's, at `get_difference_points`.
    max_signal_factor : the largest multiple of the model's signal that will be asked for.

    Returns
    -------
    An array of shape (4, variant_count, 1 + parameter_count, 1 + parameter_count).
    """
    sums = get_sum_weights(model, parameters) @ components[1:]
    return compute_fisher_terms_from_sums(model, parameters, components[0], sums, max_signal_factor)


def get_sum_weights(model: ObjectModel, parameters: ObjectParameters) -> Float64Array:
    """Return the weights of the background and each signal, shape (1 + variant_count, component_count)."""
    masks = model.hypothesis_masks
    factors: Float64Array = np.vstack([masks[0], masks[1:] - masks[0]])
    return model.compute_coefficients(parameters.values) * factors


def compute_fisher_terms_from_sums(
    model: ObjectModel,
    parameters: ObjectParameters,
    components: Components,
    stepped_sums: Components,
    max_signal_factor: float,
) -> Float64Array:
    """Return `compute_fisher_terms` from the `components` at the first of `get_difference_points` alone.

    `stepped_sums`, of shape (point_count - 1, 1 + variant_count, bin_count), holds the sums with
    `get_sum_weights` at the other points.
    """
    prior, values = model.classes[parameters.class_index], parameters.values
    points = get_difference_points(model, parameters)
    components = whiten_images(model, components.astype(np.float64))
    stepped_sums = whiten_images(model, stepped_sums)
    likelihood = build_likelihood(model, np.zeros(model.image_shape))
    slopes, _ = prior.compute_derivatives(prior.compute_scores(values))
    steps = (points[1:] - points[0]).sum(axis=1, keepdims=True)
    linear_indices = prior.free_indices[len(steps) :] - model.nonlinear_count

    def linearize(mask: Float64Array, stepped_images: Components) -> Float64Array:
        image = (model.compute_coefficients(values) * mask) @ components
        linear_rows = (model.differentiate_coefficients(values) * mask)[linear_indices] @ components
        rows = np.vstack([image, (stepped_images - image) / steps, linear_rows])
        rows[1:] *= slopes[:, None]
        return rows

    masks = model.hypothesis_masks
    background, size = linearize(masks[0], stepped_sums[:, 0]), 1 + prior.dimension
    terms = np.zeros((_SIGNAL_NODES.size, model.variant_count, 1 + values.size, 1 + values.size))
    for variant_index, mask in enumerate(masks[1:] - masks[0]):
        signal = linearize(mask, stepped_sums[:, 1 + variant_index])
        for node_index, factor in enumerate(max_signal_factor * _SIGNAL_NODES):
            rows = background + factor / 2 * signal
            information = likelihood.compute_information(rows[0])
            rows[0] = signal[0]
            rows *= np.sqrt(information)
            terms[node_index, variant_index, :size, :size] = rows @ rows.T
    return terms


class Forecast:
    """One system's forecast from a sample of objects.

    Parameters
    ----------
    terms : `compute_fisher_terms` of two or more objects.
    max_signal_factor : as given to that function.

    In each method, `dose_factor` multiplies the scan time (or divides a Gaussian noise's variance), and
    `signal_factor` multiplies the model's signal.
    """

    def __init__(self, terms: Sequence[Float64Array] | Float64Array, max_signal_factor: float = 1.0) -> None:
        stacked = np.asarray(terms)
        if len(stacked) < 2:
            raise ValueError(f"a forecast needs the terms of at least 2 objects, not {len(stacked)}.")
        self._max_signal_factor = max_signal_factor
        eigenvalues, eigenvectors = np.linalg.eigh(stacked[..., 1:, 1:])
        self._eigenvalues, self._signal_energies = np.maximum(eigenvalues, 0), stacked[..., 0, 0]
        self._couplings = (stacked[..., :1, 1:] @ eigenvectors)[..., 0, :] ** 2
        self._interpolate = scipy.interpolate.BarycentricInterpolator(
            _SIGNAL_NODES, np.eye(_SIGNAL_NODES.size), rng=0
        )

    def compute_detectabilities(self, dose_factor: float = 1.0, signal_factor: float = 1.0) -> Float64Array:
        """Return d, of shape (object_count, variant_count)."""
        if not (dose_factor > 0 and 0 <= signal_factor <= self._max_signal_factor * (1 + 1e-9)):
            raise ValueError(
                f"dose_factor must be positive and signal_factor between 0 and {self._max_signal_factor:g}, "
                f"not {dose_factor:g} and {signal_factor:g}."
            )
        explained = np.sum(self._couplings / (self._eigenvalues + 1 / dose_factor), axis=-1)
        squares = self._interpolate(signal_factor / self._max_signal_factor) @ (
            self._signal_energies - explained
        )
        detectabilities: Float64Array = signal_factor * np.sqrt(dose_factor * np.maximum(squares, 0))
        return detectabilities

    def estimate_detectability(self, dose_factor: float = 1.0, signal_factor: float = 1.0) -> Estimate:
        """Return the mean of d over the objects, which stays finite where the AUC is 1."""
        means = self.compute_detectabilities(dose_factor, signal_factor).mean(axis=1)
        return Estimate(float(means.mean()), float(means.std(ddof=1) / np.sqrt(means.size)))

    def estimate_auc(self, dose_factor: float = 1.0, signal_factor: float = 1.0) -> Estimate:
        """Return the AUC as a U-statistic over pairs of different objects."""
        squares = self.compute_detectabilities(dose_factor, signal_factor).T ** 2
        pair_aucs = ndtr(np.sqrt(squares[:, :, None] + squares[:, None, :]) / 2).mean(axis=0)
        means = (pair_aucs.sum(axis=1) - pair_aucs.diagonal()) / (len(pair_aucs) - 1)
        return Estimate(float(means.mean()), float(2 * means.std(ddof=1) / np.sqrt(means.size)))

    def find_dose_factor(self, target_auc: float) -> Estimate | None:
        """Return the dose factor that reaches `target_auc`, or None if no dose does."""
        return _solve_for_auc(lambda factor: self.estimate_auc(dose_factor=factor), target_auc, _MAX_FACTOR)

    def find_signal_factor(self, target_auc: float) -> Estimate | None:
        """Return the signal factor that reaches `target_auc`, or None if `max_signal_factor` does not."""
        return _solve_for_auc(
            lambda factor: self.estimate_auc(signal_factor=factor), target_auc, self._max_signal_factor
        )


def _solve_for_auc(
    estimate_auc: Callable[[float], Estimate], target_auc: float, max_factor: float
) -> Estimate | None:
    """Find the factor by Brent's method, and its standard error from the AUC's by the delta method."""

    def compute_excess(log_factor: float) -> float:
        return estimate_auc(float(np.exp(log_factor))).value - target_auc

    low, high, step = -np.log(_MAX_FACTOR), np.log(max_factor), 1e-4
    if not compute_excess(low) < 0 < compute_excess(high):
        return None
    root = scipy.optimize.brentq(compute_excess, low, high)
    factor, slope = float(np.exp(root)), (compute_excess(root) - compute_excess(root - step)) / step
    return Estimate(factor, factor * estimate_auc(factor).standard_error / slope)
