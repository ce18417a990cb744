"""Starts for the mode search, from a surrogate through the start set that is fitted to the binned image."""

from collections.abc import Generator

import numpy as np

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.parametric.design import Design
from idealobs.engine.parametric.likelihood import Likelihood
from idealobs.engine.parametric.model import Components, ObjectModel
from idealobs.engine.parametric.posterior import LaplaceFit, Posterior, compute_posterior_metric
from idealobs.engine.parametric.start_set import StartSet, bin_images, build_binned_likelihood, rank_start_set
from idealobs.engine.parametric.surrogate import Surrogate, build_base_level

_NODE_COUNT = 32
_MAX_STEP_COUNT = 6
_MIN_STEP_DISTANCE = 4.0
"""A start is final when a new evaluation moves it by fewer posterior SDs."""
_MIN_DEFICIT = 50.0
_DEFICIT_PER_GAIN = 3.0
"""A class is abandoned if its deficit in log evidence is far more than its last step gained."""


def find_starts(
    design: Design, start_set: StartSet, image: Float64Array, start_count: int, may_skip_classes: bool = True
) -> Generator[None, None, list[LaplaceFit]]:
    """Return up to `start_count` starts for each class that may explain `image`.

    The first is the mode of a surrogate through the best-fitting objects of the start set, to which each
    step adds one evaluation at that mode. The others are those objects themselves, since that surrogate is
    too smooth to separate modes.
    """
    model = design.model
    likelihood = build_binned_likelihood(model, image)
    ranking = rank_start_set(model, start_set, likelihood)
    ranked_classes = start_set.class_indices[ranking]
    starts: list[LaplaceFit] = []
    best_log_density = -np.inf
    for class_index in dict.fromkeys(ranked_classes.tolist()):
        class_search = _ClassSearch(
            model, likelihood, class_index, start_set, ranking[ranked_classes == class_index]
        )
        objects = []
        for rank in range(min(max(start_count - 1, 1), len(class_search.points))):
            objects.append(class_search.fit_node(rank))
            yield
        mode = yield from class_search.descend(
            design, objects[0], best_log_density if may_skip_classes else -np.inf
        )
        if mode is not None:
            best_log_density = max(best_log_density, mode.log_density)
            starts += [mode, *objects][:start_count]
    return starts


class _ClassSearch:
    """One class's surrogate through the objects `indices` of the start set, best first."""

    def __init__(
        self,
        model: ObjectModel,
        likelihood: Likelihood,
        class_index: int,
        start_set: StartSet,
        indices: Int64Array,
    ) -> None:
        self._model, self._likelihood, self._class_index = model, likelihood, class_index
        indices = indices[: max(_NODE_COUNT, 2 * model.nonlinear_count)]
        self.points: Float64Array = start_set.points[indices]
        self._components: Components = start_set.components[indices]
        self._posterior = self._build_posterior(np.diag(1 / model.prior_sds))

    def fit_node(self, rank: int) -> LaplaceFit:
        """Fit the linear parameters of one object."""
        prior = self._model.classes[self._class_index]
        values = prior.compute_values(np.zeros(prior.dimension))
        values[: self._model.nonlinear_count] = self.points[rank]
        return self._posterior.find_mode(self._class_index, 0, prior.compute_scores(values), linear_only=True)

    def descend(
        self, design: Design, fit: LaplaceFit, competing_log_density: float
    ) -> Generator[None, None, LaplaceFit | None]:
        """Return the mode, or None if it cannot come near `competing_log_density`."""
        model, evaluated = self._model, fit
        fit = self._posterior.find_mode(self._class_index, 0, fit.scores)
        for _ in range(_MAX_STEP_COUNT):
            point = fit.values[None, : model.nonlinear_count]
            if (self.points == point).all(axis=1).any():
                break
            components = yield from design.evaluate(point, model.approximate_components is None, whiten=False)
            self.points = np.vstack([self.points, point])
            self._components = np.vstack(
                [self._components, bin_images(np.array(components), model.image_shape)]
            )
            self._posterior = self._build_posterior(compute_posterior_metric(model, fit))
            evaluated = self._posterior.expand(self._class_index, 0, fit.scores)
            fit = self._posterior.find_mode(self._class_index, 0, fit.scores)
            gain = fit.log_density - evaluated.log_density
            if competing_log_density - fit.log_density > _MIN_DEFICIT + _DEFICIT_PER_GAIN * gain:
                return None
            if fit.compute_distance(evaluated.scores) < _MIN_STEP_DISTANCE:
                break
        return fit

    def _build_posterior(self, posterior_metric: Float64Array) -> Posterior:
        level = build_base_level(self._model, self.points, self._components, posterior_metric)
        return Posterior(Surrogate(self._model, [level]), self._likelihood)
