"""Sampling of anatomy sizes from a population."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import BoolArray, Float64Array
from idealobs.engine.random_streams import Stream, create_rng
from idealobs.engine.truncated_normal import TruncatedNormal

LATIN_HYPERCUBE_SIZE = 200
"""The number of anatomies in the Latin hypercube."""

HEART_OFFSET_RANGES_CM = {
    "heart_left_cm": (-2.0, 2.0),
    "heart_posterior_cm": (0.0, 3.0),
    "heart_superior_cm": (-2.0, 2.0),
}
"""The valid offsets (x, y, z) of the heart from its default position, which is against the rib cage."""

_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41)
ZERO_OFFSET = TruncatedNormal(0.0, np.inf, 0.0, 0.0)


class Sizes(NamedTuple):
    """Arrays of shape (anatomy_count,). Field order is the sampling order, so new fields go last."""

    female: BoolArray
    body_width_cm: Float64Array
    body_depth_cm: Float64Array
    height_cm: Float64Array
    lv_length_cm: Float64Array
    lv_radius_cm: Float64Array
    lv_wall_cm: Float64Array
    lv_azimuth_deg: Float64Array
    lv_elevation_deg: Float64Array
    liver_dome_cm: Float64Array
    breast_cm: Float64Array

    @property
    def body_size_cm(self) -> Float64Array:
        """The geometric mean of width and depth."""
        return np.sqrt(self.body_width_cm * self.body_depth_cm)


_SAMPLED_FIELDS = Sizes._fields[1:]
_PARAMETER_NAMES = (*_SAMPLED_FIELDS, *HEART_OFFSET_RANGES_CM)
"""The sampling order. The offsets are last, so they do not affect the sizes."""


class PopulationDistribution(NamedTuple):
    """The female fraction, and each sex's distributions.

    The keys are the field names of `Sizes` and, optionally, the keys of `HEART_OFFSET_RANGES_CM`.
    """

    female_fraction: float
    men: Mapping[str, TruncatedNormal]
    women: Mapping[str, TruncatedNormal]

    def sample_sizes(self, seed: int, anatomy_indices: range) -> Sizes:
        """Sample the sizes of `anatomy_indices`. Each anatomy depends only on `seed` and its index."""
        return self._compute_sizes(anatomy_indices, _sample_uniforms(seed, anatomy_indices))

    def sample_heart_offsets_cm(self, seed: int, anatomy_indices: range) -> Float64Array:
        """Sample the heart offsets for `sample_sizes`, shape (anatomy_count, 3); 0 by default."""
        return self._compute_heart_offsets_cm(anatomy_indices, _sample_uniforms(seed, anatomy_indices))

    def sample_latin_hypercube(self, anatomy_indices: range) -> Sizes:
        """Return rows `anatomy_indices` of a fixed Latin hypercube, whose means vary less than a random
        sample's.
        """
        return self._compute_sizes(anatomy_indices, _build_latin_hypercube()[anatomy_indices])

    def sample_latin_hypercube_heart_offsets_cm(self, anatomy_indices: range) -> Float64Array:
        """Return the heart offsets that accompany `sample_latin_hypercube`, shape (anatomy_count, 3)."""
        return self._compute_heart_offsets_cm(anatomy_indices, _build_latin_hypercube()[anatomy_indices])

    def _compute_sizes(self, anatomy_indices: range, probabilities: Float64Array) -> Sizes:
        female = self._assign_sexes(anatomy_indices)
        sizes = [
            _compute_quantiles(female, self.women[name], self.men[name], column)
            for name, column in zip(_SAMPLED_FIELDS, probabilities.T[: len(_SAMPLED_FIELDS)], strict=True)
        ]
        return Sizes(female, *sizes)

    def _compute_heart_offsets_cm(self, anatomy_indices: range, probabilities: Float64Array) -> Float64Array:
        female = self._assign_sexes(anatomy_indices)
        offsets = [
            _compute_quantiles(
                female, self.women.get(name, ZERO_OFFSET), self.men.get(name, ZERO_OFFSET), column
            )
            for name, column in zip(
                HEART_OFFSET_RANGES_CM, probabilities.T[len(_SAMPLED_FIELDS) :], strict=True
            )
        ]
        return np.column_stack(offsets)

    def _assign_sexes(self, anatomy_indices: range) -> BoolArray:
        """Return True for women, interleaved so that a pool of any size matches `female_fraction`."""
        indices = np.array(anatomy_indices)
        female: BoolArray = np.floor((indices + 1) * self.female_fraction) > np.floor(
            indices * self.female_fraction
        )
        return female


def _sample_uniforms(seed: int, anatomy_indices: range) -> Float64Array:
    return np.array(
        [
            create_rng(seed, Stream.POPULATION, index).random(len(_PARAMETER_NAMES))
            for index in anatomy_indices
        ]
    )


def _build_latin_hypercube() -> Float64Array:
    lattice = np.outer(np.arange(LATIN_HYPERCUBE_SIZE), np.sqrt(_PRIMES)) % 1
    return (lattice.argsort(axis=0).argsort(axis=0) + 0.5) / LATIN_HYPERCUBE_SIZE


def _compute_quantiles(
    female: BoolArray, women: TruncatedNormal, men: TruncatedNormal, probabilities: Float64Array
) -> Float64Array:
    return np.where(female, women.compute_quantile(probabilities), men.compute_quantile(probabilities))
