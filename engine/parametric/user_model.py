"""`ParametricModel`: an object model from priors and a plain Python function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from math import inf, isfinite
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from idealobs.engine.array_types import Float64Array
from idealobs.engine.noise import GaussianNoise, Noise, PoissonNoise
from idealobs.engine.parametric.model import ObjectModel
from idealobs.engine.parametric.observer import Effort
from idealobs.engine.parametric.prior import ClassPrior
from idealobs.engine.truncated_normal import TruncatedNormal

START_SET_SIZE = 512
DEFAULT_EFFORT = Effort(start_count=4, max_node_count=200, max_exact_count=4000, min_correction_count=128)
"""Nothing is known about a user's function, so assume that it has several modes and is cheap."""


def create_normal_prior(mean: float, sd: float, low: float = -inf, high: float = inf) -> TruncatedNormal:
    """Return a normal prior, truncated to [low, high]. `mean` and `sd` are those before truncation."""
    if not (isfinite(mean) and 0 < sd < inf and low <= mean <= high):
        raise ValueError(
            "a normal prior needs a finite sd > 0 and a finite mean between low and high, "
            f"not mean={mean}, sd={sd}, low={low}, high={high}."
        )
    return TruncatedNormal(mean, sd, low, high)


def create_uniform_prior(low: float, high: float) -> TruncatedNormal:
    """Return a uniform prior on [low, high], or a fixed value if the two are equal."""
    if not -inf < low <= high < inf:
        raise ValueError(f"a uniform prior needs finite bounds with low <= high, not low={low}, high={high}.")
    return TruncatedNormal((low + high) / 2, inf, low, high)


@dataclass(frozen=True)
class ParametricModel:
    """A user's object model.

    Parameters
    ----------
    priors : an independent prior for each parameter, from `create_normal_prior` or `create_uniform_prior`.
    compute_images : takes the parameters as keyword arguments, and returns the mean background and the mean
        signal. The signal has the background's shape, or a further leading axis of equally likely variants.
        It must be deterministic.
    noise : `PoissonNoise()` or `GaussianNoise(sd)`.
    """

    priors: Mapping[str, TruncatedNormal]
    compute_images: Callable[..., tuple[ArrayLike, ArrayLike]]
    noise: Noise = PoissonNoise()  # noqa: RUF009  It has no state.

    def build_object_model(self) -> ObjectModel:
        """Return the engine's form. One evaluation at the priors' medians gives the shapes."""
        if isinstance(self.noise, GaussianNoise) and not 0 < self.noise.sd < inf:
            raise ValueError(f"the noise's sd must be positive and finite, not {self.noise.sd}.")
        prior = ClassPrior("all", 1.0, list(self.priors.values()))
        images = self._evaluate(prior.compute_values(np.zeros(prior.dimension)))
        return ObjectModel(
            nonlinear_names=tuple(self.priors),
            linear_names=(),
            classes=[prior],
            image_shape=images.shape[1:],
            noise=self.noise,
            compute_components=partial(self._compute_components, images.shape),
            variant_count=len(images) - 1,
        )

    def _compute_components(self, shape: tuple[int, ...], points: Float64Array) -> Float64Array:
        components = np.empty((len(points), *shape))
        for index, point in enumerate(points):
            if (images := self._evaluate(point)).shape != shape:
                raise ValueError(
                    f"compute_images({self._get_arguments(point)}) returned {len(images) - 1} signal(s) "
                    f"of shape {images.shape[1:]}, but elsewhere {shape[0] - 1} of shape {shape[1:]}."
                )
            components[index] = images
        return components.reshape(len(points), shape[0], -1)

    def _evaluate(self, point: Float64Array) -> Float64Array:
        """Return the background and then each signal, stacked."""
        arguments = self._get_arguments(point)
        images: Any = self.compute_images(**arguments)
        if not isinstance(images, tuple | list) or len(images) != 2:
            raise ValueError(
                f"compute_images must return (background, signal), not a {type(images).__name__}."
            )
        background, signals = (np.asarray(image, dtype=np.float64) for image in images)
        if (
            not background.ndim
            or not signals.size
            or background.shape not in (signals.shape, signals.shape[1:])
        ):
            raise ValueError(
                f"compute_images returned a background of shape {background.shape} and a signal of shape "
                f"{signals.shape}; they must be nonempty arrays of one shape."
            )
        stack = np.concatenate([background[None], signals.reshape(-1, *background.shape)])
        if not np.isfinite(stack).all():
            raise ValueError(f"compute_images({arguments}) returned NaN or infinity.")
        if isinstance(self.noise, PoissonNoise):
            minimum = min(background.min(), (background + signals).min())
            if minimum < -1e-9 * background.max():
                raise ValueError(
                    f"compute_images({arguments}) gives the mean count {minimum:g}, but a Poisson mean "
                    "cannot be negative; bound the priors."
                )
        return stack

    def _get_arguments(self, point: Float64Array) -> dict[str, float]:
        return dict(zip(self.priors, point.tolist(), strict=True))
