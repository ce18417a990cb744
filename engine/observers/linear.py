"""Linear observers. Each is a template w in the image's shape, and scores an image g by w'g."""

import numpy as np
from scipy.linalg import pinvh
from scipy.sparse.linalg import LinearOperator, cg

from idealobs.engine.array_types import Float64Array
from idealobs.engine.moments import Moments

_RELATIVE_TOLERANCE = 1e-6
_MAX_ITERATION_COUNT = 50_000
_CHANNELS_PER_CHUNK = 8


def get_non_prewhitening_template(moments: Moments) -> Float64Array:
    """Return the matched filter w = s, with the shape of `moments.signal`."""
    return moments.signal


def solve_hotelling_template(moments: Moments) -> Float64Array:
    """Return the optimal linear template w = K^-1 s, with the shape of `moments.signal`.

    Uses conjugate gradients, so that K is never formed. Raises `LinAlgError` if they do not converge.
    """
    shape, pixel_count = moments.signal.shape, moments.signal.size
    # Scale each pixel by its SD. A zero-variance pixel has no signal either, and gets weight 0.
    scale = np.where(moments.variance > 0, moments.variance, np.inf) ** -0.5

    def apply_correlation(flat: Float64Array) -> Float64Array:
        return np.ravel(scale * moments.covariance(scale * flat.reshape(1, *shape)))

    correlation = LinearOperator((pixel_count, pixel_count), apply_correlation, dtype=np.float64)
    solution, exit_code = cg(
        correlation, np.ravel(scale * moments.signal), rtol=_RELATIVE_TOLERANCE, maxiter=_MAX_ITERATION_COUNT
    )
    if exit_code:
        raise np.linalg.LinAlgError(
            "the image covariance is nearly singular "
            f"(conjugate gradients did not converge in {_MAX_ITERATION_COUNT:,} iterations)"
        )
    template: Float64Array = scale * solution.reshape(shape)
    return template


def solve_channelized_hotelling_template(moments: Moments, channels: Float64Array) -> Float64Array:
    """Return the optimal template in the span of `channels`: w = U (U'KU)^+ U's.

    `channels` has shape (channel_count, *image shape), and may be linearly dependent.
    """
    flat = channels.reshape(len(channels), -1)
    chunks = np.split(channels, range(_CHANNELS_PER_CHUNK, len(channels), _CHANNELS_PER_CHUNK))
    covariance = np.vstack([moments.covariance(chunk).reshape(len(chunk), -1) @ flat.T for chunk in chunks])
    weights = pinvh(covariance, rtol=1e-12) @ (flat @ moments.signal.ravel())
    template: Float64Array = (weights @ flat).reshape(moments.signal.shape)
    return template
