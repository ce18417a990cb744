"""The first two moments of a system's images, which determine a linear observer's template."""

from collections.abc import Callable
from typing import NamedTuple

from idealobs.engine.array_types import Float64Array


class Moments(NamedTuple):
    """Moments over objects and noise. The covariance is the mean of the two classes' covariances."""

    signal: Float64Array
    """The mean signal-present image minus the mean signal-absent one, in the image's shape."""
    variance: Float64Array
    """The covariance's diagonal, in the image's shape."""
    covariance: Callable[[Float64Array], Float64Array]
    """Multiplies each of a stack of images by the covariance, without forming a large matrix."""
    mean: Float64Array | float = 0.0
    """The mean image over both classes, which aligns the scores of several folds. May be 0 for one fold."""
