"""Initial lump centres for the mode search, by non-negative deconvolution onto a lattice of sites."""

import math

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.lumpy.imaging import (
    Imaging,
    apply_kronecker_product,
    build_block_sum_matrices,
    compute_pixel_centres,
)
from idealobs.engine.noise import GaussianNoise

_ITERATION_COUNT = 120
_MIN_SIGNAL_MASS = 0.1
"""In lumps. A smaller signal is not subtracted, so one deconvolution serves both hypotheses."""
_CLUSTER_RADIUS_IN_SITES = 4
_LOG_PRIORITY_SD = 0.2
"""The random perturbation of the order of extraction, which makes repeated searches differ."""


class SiteLattice:
    """Candidate lump positions about half a lump width apart, which include the boundary of the field.

    `image` has shape `imaging.shape`.
    """

    def __init__(self, imaging: Imaging, image: Float64Array) -> None:
        self._imaging, self._image = imaging, image
        self._mass_by_signal_fraction: dict[float, Float64Array] = {}
        self.shape = tuple(
            min(2 * side_length, math.ceil(2 * side_length / imaging.lump.width)) + 1
            for side_length in imaging.shape
        )
        self.spacings = np.array(imaging.shape) / (np.array(self.shape) - 1)
        self.profiles = [
            imaging.lump.compute_profiles(
                compute_pixel_centres(side_length), np.linspace(0, side_length, count)
            )
            for side_length, count in zip(imaging.shape, self.shape, strict=True)
        ]
        """The unit-peak profile of a lump at each site, of shape (site_count, side_length) for each axis."""
        for profiles in self.profiles:
            # Subnormal products would slow the matrix multiplications.
            profiles[profiles < 1e-40] = 0.0

    def estimate_mass(self, signal_fraction: float) -> Float64Array:
        """Return the lump count at each site, of shape `shape`, given `signal_fraction` 0 or 1. Cached."""
        if abs(self._imaging.compute_signal_mass()) < _MIN_SIGNAL_MASS:
            signal_fraction = 0.0
        if signal_fraction not in self._mass_by_signal_fraction:
            self._mass_by_signal_fraction[signal_fraction] = self._deconvolve_image(
                self._image - signal_fraction * self._imaging.render_signal()
            )
        return self._mass_by_signal_fraction[signal_fraction]

    def _deconvolve_image(self, image: Float64Array) -> Float64Array:
        """Apply Richardson-Lucy to blocks of pixels, with Nesterov's extrapolation."""
        imaging = self._imaging
        block_size = 1 if imaging.lump.width < 2 else max(2, int(imaging.lump.width / 2))
        block_sums = build_block_sum_matrices(imaging.shape, block_size)
        # Richardson-Lucy needs non-negative data, so Gaussian noise gets an offset of 3 SDs of a block.
        offset = 0.0
        if isinstance(imaging.noise, GaussianNoise):
            offset = 3 * imaging.noise.sd / block_size ** (image.ndim / 2)
        data, baseline = (
            np.maximum(apply_kronecker_product(block_sums, pixels) / imaging.lump.peak, 1e-30)
            for pixels in (image + offset, np.full(image.shape, imaging.stray_counts + offset))
        )
        forward = [sums @ profiles.T for sums, profiles in zip(block_sums, self.profiles, strict=True)]
        backward = [(matrix / (matrix.sum(axis=0) + 1e-30)).T for matrix in forward]
        mass = extrapolated = np.ones(self.shape)
        for iteration in range(_ITERATION_COUNT):
            ratios = data / (apply_kronecker_product(forward, extrapolated) + baseline)
            previous, mass = mass, extrapolated * apply_kronecker_product(backward, ratios) + 1e-20
            momentum = max(iteration - 1, 0) / (iteration + 2)
            extrapolated = mass * (momentum * mass / previous + (1 - momentum))
        return mass

    def extract_centres(self, mass: Float64Array, lump_count: int, rng: np.random.Generator) -> Float64Array:
        """Return `lump_count` centres in pixels: each is the centroid of the unit of `mass` that is nearest
        to the maximum of the remaining mass.
        """
        radius = _CLUSTER_RADIUS_IN_SITES
        padded = np.pad(mass, radius)
        offsets = np.indices((2 * radius + 1,) * mass.ndim).reshape(mass.ndim, -1).T - radius
        offsets = offsets[np.linalg.norm(offsets * self.spacings, axis=1).argsort(kind="stable")]
        flat_offsets = offsets @ [math.prod(padded.shape[axis + 1 :]) for axis in range(mass.ndim)]
        remaining, factors = padded.ravel(), rng.lognormal(0, _LOG_PRIORITY_SD, padded.size)
        priorities = remaining * factors
        peak_indices, shifts = np.empty(lump_count, np.int64), np.empty((lump_count, mass.ndim))
        for lump_index in range(lump_count):
            peak_indices[lump_index] = priorities.argmax()
            indices = peak_indices[lump_index] + flat_offsets
            available = remaining[indices]
            removed = np.minimum(available, np.maximum(1 - (available.cumsum() - available), 0))
            shifts[lump_index] = removed @ offsets / removed.sum()
            # A residue keeps the maximum within the field if `lump_count` exceeds the total mass.
            remaining[indices] = np.maximum(available - removed, 1e-30 * (available > 0))
            priorities[indices] = remaining[indices] * factors[indices]
        peaks = np.column_stack(np.unravel_index(peak_indices, padded.shape)) - radius
        centres: Float64Array = (peaks + shifts) * self.spacings
        return centres
