"""The object model: priors, and a map from parameters to mean images.

    background = offset + sum_i c_i(u) B_i(theta)          signal j = sum_k c_k(u) S_jk(theta)

The component images B and S depend on the nonlinear parameters theta and may be expensive. Each coefficient
c is a constant times a product of linear parameters u, so changing u costs no evaluation.

Hypothesis 0 is signal-absent, and hypothesis j + 1 has signal variant j.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from idealobs.engine.array_types import BoolArray, Float64Array, Int64Array
from idealobs.engine.noise import Noise, PoissonNoise
from idealobs.engine.parametric.prior import ClassPrior
from idealobs.engine.random_streams import Stream, create_rng, has_signal, sample_variant_index

Components = NDArray[np.floating[Any]]
"""Component images of shape (point_count, component_count, bin_count), in float32 or float64.

The sources come first, then the terms of signal shape 0, then those of shape 1, and so on.
"""

ComponentFunction = Callable[[Float64Array], Components]
"""Maps nonlinear parameters of shape (point_count, nonlinear_count) to their components."""

_QUANTILE_COUNT = 64


class Coefficient(NamedTuple):
    """`scale` times the product of the linear parameters with the names in `factors`."""

    scale: float = 1.0
    factors: tuple[str, ...] = ()
    is_minor: bool = False
    """If True, `ObjectModel.approximate_components` omits the component; only exact evaluations give it."""


class ObjectParameters(NamedTuple):
    """One object: its class, and the values of its nonlinear and then its linear parameters."""

    class_index: int
    values: Float64Array


class SimulatedCase(NamedTuple):
    """One case. `signals` has shape (variant_count, *image_shape), whether or not `image` has a signal."""

    parameters: ObjectParameters
    image: Float64Array
    background: Float64Array
    signals: Float64Array
    variant_index: int


@dataclass(frozen=True)
class ObjectModel:
    """All that the observer knows about the objects and the imaging system."""

    nonlinear_names: Sequence[str]
    linear_names: Sequence[str]
    classes: Sequence[ClassPrior]
    """Each has a distribution for every nonlinear and then every linear parameter. The weights sum to 1."""
    image_shape: tuple[int, ...]
    noise: Noise
    compute_components: ComponentFunction
    approximate_components: ComponentFunction | None = None
    """A cheaper version, whose error is smooth. The observer measures that error and corrects it."""
    source_coefficients: Sequence[Coefficient] = (Coefficient(),)
    signal_coefficients: Sequence[Coefficient] = (Coefficient(),)
    """One for each term of a signal. All variants share them."""
    variant_count: int = 1
    """The number of equally likely signals."""
    offset: float = 0.0
    """Added to every bin of the background, such as stray counts."""
    signal_amplitudes: Sequence[float] = (1.0,)
    """Each signal shape gives one variant for each of these factors, which vary fastest."""
    detail_component: int | None = None
    """If given, the observer merges those bins of a large Poisson image in which this component is faint."""
    ridge_parameter: str | None = None
    """A weakly determined parameter along which the posterior is a curved ridge. It affects only the cost."""
    is_misspecified: bool = False
    """If True, the images are known to contain what the model omits, so a poor fit is not a failure."""

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return (*self.nonlinear_names, *self.linear_names)

    @property
    def nonlinear_count(self) -> int:
        return len(self.nonlinear_names)

    @property
    def source_count(self) -> int:
        return len(self.source_coefficients)

    @property
    def compute_cheapest_components(self) -> ComponentFunction:
        return self.approximate_components or self.compute_components

    @property
    def shape_count(self) -> int:
        """The number of signals that have components of their own."""
        return self.variant_count // len(self.signal_amplitudes)

    @cached_property
    def cheapest_indices(self) -> Int64Array:
        """The indices of the components that `compute_cheapest_components` returns."""
        is_exact = self.approximate_components is None
        return np.flatnonzero([is_exact or not coefficient.is_minor for coefficient in self._coefficients])

    @cached_property
    def hypothesis_masks(self) -> Float64Array:
        """Each hypothesis's factor on each component, of shape (1 + variant_count, component_count)."""
        block = np.outer(self.signal_amplitudes, np.ones(len(self.signal_coefficients)))
        signal_masks = np.pad(np.kron(np.eye(self.shape_count), block), ((1, 0), (0, 0)))
        return np.hstack([np.ones((len(signal_masks), self.source_count)), signal_masks])

    @cached_property
    def prior_sds(self) -> Float64Array:
        """Each nonlinear parameter's approximate SD over all classes; infinite if it is constant."""
        scores = ndtri((np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT)
        values = [prior.compute_values(np.outer(scores, np.ones(prior.dimension))) for prior in self.classes]
        pooled = np.concatenate(values)[:, : self.nonlinear_count]
        return np.where(np.ptp(pooled, axis=0) > 0, pooled.std(axis=0), np.inf)

    def compute_coefficients(self, values: Float64Array) -> Float64Array:
        """Map parameter values of shape (..., parameter_count) to shape (..., component_count)."""
        scales, factor_masks = self._coefficient_table
        factors = np.where(factor_masks, values[..., None, self.nonlinear_count :], 1.0)
        coefficients: Float64Array = scales * factors.prod(axis=-1)
        return coefficients

    def differentiate_coefficients(self, values: Float64Array) -> Float64Array:
        """Return d coefficient / d linear parameter, of shape (linear_count, component_count)."""
        with_unit_factor = np.where(np.eye(values.size, dtype=np.bool_)[self.nonlinear_count :], 1.0, values)
        derivatives: Float64Array = self.compute_coefficients(with_unit_factor) * self._coefficient_table[1].T
        return derivatives

    def combine_components(
        self, values: Float64Array, components: Components
    ) -> tuple[Float64Array, Float64Array]:
        """Return one object's background (bin_count,) and signals (variant_count, bin_count)."""
        # Not a matrix product, whose rounding differs between CPU types and could change a Poisson draw.
        terms = self.compute_coefficients(values)[:, None] * components
        shapes = terms[self.source_count :].reshape(self.shape_count, -1, terms.shape[-1]).sum(axis=1)
        signals = np.array([amplitude * shape for shape in shapes for amplitude in self.signal_amplitudes])
        return terms[: self.source_count].sum(axis=0) + self.offset, signals

    def draw_parameters(self, seed: int, case: int) -> ObjectParameters:
        """Draw a new object from `seed` and `case` alone, so that all systems image the same one."""
        rng = create_rng(seed, Stream.OBJECT, case)
        cumulative_weights = np.cumsum([prior.weight for prior in self.classes])
        class_index = int(np.searchsorted(cumulative_weights[:-1], rng.random(), side="right"))
        prior = self.classes[class_index]
        # One score for every parameter, so that fixing one leaves the draws of the others unchanged.
        scores = rng.standard_normal(len(prior.distributions))
        return ObjectParameters(class_index, prior.compute_values(scores[prior.free_indices]))

    def render_object(self, parameters: ObjectParameters) -> tuple[Float64Array, Float64Array]:
        """Return the background, of `image_shape`, and each variant's signal, from one exact evaluation."""
        (components,) = self.compute_components(parameters.values[None, : self.nonlinear_count])
        background, signals = self.combine_components(parameters.values, components)
        return background.reshape(self.image_shape), signals.reshape(-1, *self.image_shape)

    def simulate_case(self, seed: int, case: int) -> SimulatedCase:
        """Draw an object and its noisy image, with one exact evaluation. Odd cases have a signal."""
        parameters = self.draw_parameters(seed, case)
        background, signals = self.render_object(parameters)
        variant_index = sample_variant_index(seed, case, self.variant_count)
        mean = background + signals[variant_index] if has_signal(case) else background
        if isinstance(self.noise, PoissonNoise):
            mean = np.maximum(mean, 0)
        image = self.noise.sample_image(mean, create_rng(seed, Stream.NOISE, case))
        return SimulatedCase(parameters, image, background, signals, variant_index)

    @property
    def _coefficients(self) -> list[Coefficient]:
        return [*self.source_coefficients, *list(self.signal_coefficients) * self.shape_count]

    @cached_property
    def _coefficient_table(self) -> tuple[Float64Array, BoolArray]:
        coefficients = self._coefficients
        masks = [[name in coefficient.factors for name in self.linear_names] for coefficient in coefficients]
        return np.array([coefficient.scale for coefficient in coefficients]), np.array(masks, dtype=np.bool_)
