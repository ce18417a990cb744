"""A local surrogate for the component images: kriging of cheap evaluations, plus kriging of their error."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import pairwise
from operator import iadd
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.parametric.kriging import Kriging
from idealobs.engine.parametric.model import Components, ObjectModel

_LENGTH_IN_PRIOR_SDS = 4.0
_CALIBRATION_NODE_COUNT = 12


class Level(NamedTuple):
    """One additive part of a surrogate. `components` has one entry for each node of `kriging`."""

    kriging: Kriging
    components: Components
    indices: Int64Array
    """The model's index of each component, in ascending order."""

    def compute_residual_images(self, point: Float64Array, coefficients: Float64Array) -> Float64Array:
        """Return standardized leave-one-out errors of the image with `coefficients`, near `point`."""
        weights = self.kriging.compute_residual_weights(point, _CALIBRATION_NODE_COUNT)
        images = coefficients[self.indices].astype(self.components.dtype) @ self.components
        return weights @ images.astype(np.float64)


def build_base_level(
    model: ObjectModel, nodes: Float64Array, components: Components, posterior_metric: Float64Array
) -> Level:
    """Interpolate `components` between `nodes`, which hold the nonlinear parameters.

    The metric is the geometric mean of the prior's and the posterior's, since a parameter that changes the
    image quickly also bends it sooner, but less than in proportion.
    """
    is_varying = np.isfinite(model.prior_sds)
    sds = model.prior_sds[is_varying, None]
    directions, stretches, _ = np.linalg.svd(sds * posterior_metric[is_varying], full_matrices=False)
    scales = np.sqrt(stretches / np.exp(np.log(stretches).sum() / max(stretches.size, 1)))
    metric = np.zeros((is_varying.size, stretches.size))
    metric[is_varying] = directions * scales / (_LENGTH_IN_PRIOR_SDS * sds)
    return Level(Kriging(nodes, metric, has_linear_trend=True), components, model.cheapest_indices)


class _Block(NamedTuple):
    """One level's part of the background or of one signal shape."""

    level_index: int
    indices: Int64Array
    basis: Components
    """Of shape (len(indices), node_count, bin_count)."""


class Surrogate:
    """The sum of `levels`, as a function of the parameter values. Its images exclude `model.offset`."""

    def __init__(self, model: ObjectModel, levels: Sequence[Level]) -> None:
        self.model, self.bin_count, self._dtype = (
            model,
            levels[0].components.shape[-1],
            levels[0].components.dtype,
        )
        self.levels: list[Level] = []
        self._groups: list[list[_Block]] = [[] for _ in range(1 + model.shape_count)]
        starts = model.source_count + len(model.signal_coefficients) * np.arange(model.shape_count)
        for level_index, level in enumerate(levels):
            basis = np.ascontiguousarray(level.components.swapaxes(0, 1))
            # A view of the basis replaces the level's array, so that one copy stays in memory.
            self.levels.append(level._replace(components=basis.swapaxes(0, 1)))
            bounds = [0, *np.searchsorted(level.indices, starts).tolist(), len(basis)]
            for group, (start, stop) in zip(self._groups, pairwise(bounds), strict=True):
                group.append(_Block(level_index, level.indices[start:stop], basis[start:stop]))

    def compute_means(self, values: Float64Array) -> Iterator[Components]:
        """Map values of shape (count, parameter_count) to an array (count, bin_count) for each hypothesis."""
        weights = self._compute_weights(values)
        coefficients = self.model.compute_coefficients(values).astype(self._dtype)

        def multiply_block(block: _Block) -> Components:
            features = coefficients[:, block.indices, None] * weights[block.level_index][:, None, :]
            return features.reshape(len(values), -1) @ block.basis.reshape(-1, self.bin_count)

        sums = (reduce(iadd, map(multiply_block, group)) for group in self._groups)
        yield (backgrounds := next(sums))
        for signals in sums:
            for amplitude in self.model.signal_amplitudes:
                yield backgrounds + amplitude * signals

    def linearize(self, values: Float64Array, hypothesis: int) -> tuple[Components, Components]:
        """Return the mean (bin_count,) and its Jacobian (parameter_count, bin_count) at one point."""
        model, dtype = self.model, self._dtype
        mask, point = model.hypothesis_masks[hypothesis], values[: model.nonlinear_count]
        coefficients = model.compute_coefficients(values)
        rows = (np.vstack([coefficients, model.differentiate_coefficients(values)]) * mask).astype(dtype)
        weights = self._compute_weights(values[None])
        blocks = [block for group in self._groups if mask[group[0].indices].any() for block in group]
        node_images: dict[int, Components] = {}
        for level_index, indices, basis in blocks:
            images = (rows[0, indices] @ basis.reshape(len(indices), -1)).reshape(-1, self.bin_count)
            node_images[level_index] = (
                images + node_images[level_index] if level_index in node_images else images
            )
        nonlinear_rows = sum(
            self.levels[level_index].kriging.differentiate_weights(point).astype(dtype) @ images
            for level_index, images in node_images.items()
        )
        components = np.vstack([weights[block.level_index][0] @ block.basis for block in blocks])
        linear_rows = rows[:, np.concatenate([block.indices for block in blocks])] @ components
        return linear_rows[0].copy(), np.vstack([nonlinear_rows, linear_rows[1:]])

    def _compute_weights(self, values: Float64Array) -> list[Components]:
        points = values[:, : self.model.nonlinear_count]
        return [level.kriging.compute_weights(points).astype(self._dtype) for level in self.levels]
