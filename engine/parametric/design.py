"""The evaluations of the model that one image has used, and the surrogate that they give."""

from collections.abc import Generator

import numpy as np
from scipy.spatial.distance import cdist

from idealobs.engine.array_types import Float64Array
from idealobs.engine.parametric.bin_merging import BinMerger, should_merge_bins
from idealobs.engine.parametric.kriging import Kriging
from idealobs.engine.parametric.likelihood import (
    Likelihood,
    PoissonLikelihood,
    build_likelihood,
    whiten_images,
)
from idealobs.engine.parametric.model import ComponentFunction, Components, ObjectModel
from idealobs.engine.parametric.surrogate import Level, Surrogate, build_base_level

_MAX_BASE_BYTES = 200_000_000
_MAX_BASE_NODE_COUNT = 600
_CORRECTION_LENGTH_IN_POSTERIOR_SDS = 20.0
_EXACT_BINS_PER_BATCH = 20_000
_APPROXIMATE_BINS_PER_BATCH = 80_000
_MAX_BATCH_SIZE = 32


class Design:
    """Base nodes hold the cheapest evaluations. Correction nodes hold exact minus approximate components."""

    def __init__(self, model: ObjectModel) -> None:
        self.model = model
        self.exact_count = self.approximate_count = 0
        self._base: dict[bytes, tuple[Float64Array, Components]] = {}
        self._corrections: dict[bytes, tuple[Float64Array, Components]] = {}
        self._merger: BinMerger | None = None

    def build_likelihood(self, image: Float64Array, point: Float64Array) -> Generator[None, None, Likelihood]:
        """Choose the bins to merge from the nonlinear parameters `point`. Call this before adding nodes."""
        model, likelihood = self.model, build_likelihood(self.model, image)
        if not should_merge_bins(model):
            return likelihood
        (components,) = yield from self.evaluate(point[None], model.approximate_components is None)
        (detail_image,) = components[model.cheapest_indices == model.detail_component]
        self._merger = BinMerger(detail_image.reshape(model.image_shape))
        return PoissonLikelihood(*self._merger.merge_bins(np.stack([likelihood.image, likelihood.offset])))

    @property
    def correction_nodes(self) -> list[Float64Array]:
        return [node for node, _ in self._corrections.values()]

    @property
    def is_base_full(self) -> bool:
        """Whether a further base node would displace another."""
        return len(self._base) >= self._get_base_capacity()

    def add_base_nodes(self, points: Float64Array) -> Generator[None, None, None]:
        """Evaluate the cheapest function at each new point, of shape (count, nonlinear_count)."""
        new_points = {point.tobytes(): point for point in points if point.tobytes() not in self._base}
        is_exact = self.model.approximate_components is None
        components = yield from self.evaluate(np.array(list(new_points.values())), is_exact)
        self._base.update(zip(new_points, zip(new_points.values(), components, strict=True), strict=True))

    def add_correction_nodes(self, points: Float64Array) -> Generator[None, None, None]:
        """Evaluate both the exact and the approximate function at each point."""
        yield from self.add_base_nodes(points)
        for point, exact in zip(points, (yield from self.evaluate(points, is_exact=True)), strict=True):
            correction = exact.copy()
            correction[self.model.cheapest_indices] -= self._base[point.tobytes()][1]
            self._corrections[point.tobytes()] = point, correction

    def evaluate(
        self, points: Float64Array, is_exact: bool, whiten: bool = True
    ) -> Generator[None, None, list[Components]]:
        """Return the components at each point, yielding after each batch. `whiten` also merges bins."""
        model = self.model
        function: ComponentFunction = (
            model.compute_components if is_exact else model.compute_cheapest_components
        )
        batch_bin_count = _EXACT_BINS_PER_BATCH if is_exact else _APPROXIMATE_BINS_PER_BATCH
        batch_size = int(np.clip(batch_bin_count // np.prod(model.image_shape), 1, _MAX_BATCH_SIZE))
        components: list[Components] = []
        for start in range(0, len(points), batch_size):
            batch = function(points[start : start + batch_size])
            if whiten and self._merger:
                batch = self._merger.merge_bins(batch)
            components.extend(whiten_images(model, batch) if whiten else batch)
            yield
        self.exact_count += len(points) * is_exact
        self.approximate_count += len(points) * (not is_exact)
        return components

    def build_surrogate(self, centres: Float64Array, posterior_metric: Float64Array) -> Surrogate:
        """Interpolate the evaluations. If memory is short, discard the base nodes farthest from `centres`.

        `posterior_metric` maps an offset in the nonlinear parameters to posterior SDs. The error of an
        approximate function changes about in proportion to the image, so it is isotropic in those units.
        """
        if (excess := len(self._base) - self._get_base_capacity()) > 0:
            nodes, sds = np.array([node for node, _ in self._base.values()]), self.model.prior_sds
            for index in np.argsort(cdist(nodes / sds, centres / sds).min(axis=1))[-excess:]:
                del self._base[nodes[index].tobytes()]
        levels = [build_base_level(self.model, *_stack_nodes(self._base), posterior_metric)]
        if self._corrections:
            nodes, components = _stack_nodes(self._corrections)
            metric = posterior_metric / _CORRECTION_LENGTH_IN_POSTERIOR_SDS
            kriging = Kriging(nodes, metric, has_linear_trend=False)
            levels.append(Level(kriging, components, np.arange(components.shape[1])))
        return Surrogate(self.model, levels)

    def _get_base_capacity(self) -> int:
        _, components = next(iter(self._base.values()))
        capacity = min(_MAX_BASE_BYTES // components.nbytes, _MAX_BASE_NODE_COUNT)
        return max(capacity, 3 * (self.model.nonlinear_count + 1))


def _stack_nodes(
    evaluations: dict[bytes, tuple[Float64Array, Components]],
) -> tuple[Float64Array, Components]:
    nodes, components = zip(*evaluations.values(), strict=True)
    # This is the memory layout of `Surrogate`, which then needs no copy.
    return np.array(nodes), np.stack(components, axis=1).swapaxes(0, 1)
