"""The mode search: alternately evaluate the model around the current modes, and fit them again."""

from collections.abc import Generator, Sequence

import numpy as np
from scipy.special import logsumexp

from idealobs.engine.array_types import Float64Array
from idealobs.engine.parametric.design import Design
from idealobs.engine.parametric.likelihood import Likelihood
from idealobs.engine.parametric.model import ObjectParameters
from idealobs.engine.parametric.posterior import LaplaceFit, Posterior, compute_posterior_metric

_MAX_START_SCORE = 3.0
_START_TEMPERATURE = 1.5
_MAX_ROUND_COUNT = 14
_IMAGE_TOLERANCE = 2.0
"""A mode is resolved when the surrogate's error around it has a smaller norm, in noise SDs."""
_STABLE_CHANGE = 1.5
"""A mode is also resolved when new evaluations change its log density, and its position in SDs, by less."""
_CORRECTION_RADIUS = 4.0
"""A mode needs an exact evaluation within this many posterior SDs."""
_DUPLICATE_DISTANCE = 1.5
_PRUNING_DISTANCE = 5.0
"""A mode is negligible if sqrt(2 x its deficit in log evidence) exceeds this plus a multiple of its error."""
_PRUNING_ERROR_FACTOR = 2.0


class ModeSearch:
    """Tracks the modes of every hypothesis while `design` grows.

    Attributes
    ----------
    modes : those that may hold posterior mass.
    posterior : under the latest surrogate.
    is_converged : whether the surrogate resolves the largest mode, both with and without a signal.
    """

    posterior: Posterior

    def __init__(self, design: Design, likelihood: Likelihood, rng: np.random.Generator) -> None:
        self._design, self._model, self._likelihood, self._rng = design, design.model, likelihood, rng
        self.modes: list[LaplaceFit] = []
        self.is_converged = False

    @property
    def has_poor_fit(self) -> bool:
        """Whether the largest mode fails the deviance test. A misspecified model is not tested."""
        return not (
            self._model.is_misspecified or self._likelihood.passes_fit_test(self.get_best_mode().mean_image)
        )

    def add_starts(self, starts: Sequence[LaplaceFit]) -> Generator[None, None, None]:
        """Evaluate the model around each of the results of `find_starts`."""
        for fit in starts:
            yield from self._add_start(fit, _START_TEMPERATURE)

    def add_true_start(self, parameters: ObjectParameters) -> Generator[None, None, None]:
        """Evaluate the model around `parameters`. `add_starts` must have run, to give the scale."""
        scores = self._model.classes[parameters.class_index].compute_scores(parameters.values)
        self.update_surrogate()
        fit = self.posterior.expand(parameters.class_index, 0, scores)
        if self._model.approximate_components:
            yield from self._design.add_correction_nodes(fit.values[None, : self._model.nonlinear_count])
        yield from self._add_start(fit, temperature=1)

    def run(self) -> Generator[None, None, None]:
        """Iterate until the surrogate resolves every mode that may hold posterior mass."""
        design, model = self._design, self._model
        draw_count = (model.nonlinear_count + 1) // 2
        for round_index in range(_MAX_ROUND_COUNT + 1):
            previous_modes = self.modes
            self.update_surrogate()
            self.modes = []
            stable_modes = []
            for previous in previous_modes:
                mode = self.posterior.find_mode(previous.class_index, previous.hypothesis, previous.scores)
                self.modes.append(mode)
                change = abs(mode.log_density - previous.log_density)
                if round_index > 1 and max(change, mode.compute_distance(previous.scores)) < _STABLE_CHANGE:
                    stable_modes.append(mode)
                yield
            if round_index == 0:
                yield from self._add_signal_modes()
            unresolved = [mode for mode in self._prune_modes() if not _contains(stable_modes, mode)]
            uncorrected = self._find_uncorrected_modes(unresolved)
            largest = self.get_best_mode([0]), self.get_best_mode(range(1, model.variant_count + 1))
            self.is_converged = not any(_contains(unresolved + uncorrected, mode) for mode in largest)
            if not (unresolved or uncorrected) or round_index == _MAX_ROUND_COUNT:
                return
            exact_points = [mode.values[: model.nonlinear_count] for mode in uncorrected]
            points = [point for mode in unresolved for point in self._draw_points(mode, draw_count)]
            yield from design.add_base_nodes(np.array(points + exact_points))
            yield from design.add_correction_nodes(np.array(exact_points))

    def get_best_mode(self, hypotheses: Sequence[int] | None = None) -> LaplaceFit:
        """Return the mode with the largest evidence among `hypotheses`; by default, among all."""
        modes = [mode for mode in self.modes if hypotheses is None or mode.hypothesis in hypotheses]
        return max(modes, key=lambda mode: mode.log_evidence)

    def update_surrogate(self) -> None:
        """Rebuild `posterior` from all evaluations."""
        centres = np.array([mode.values[: self._model.nonlinear_count] for mode in self.modes])
        surrogate = self._design.build_surrogate(
            centres, compute_posterior_metric(self._model, self.get_best_mode())
        )
        self.posterior = Posterior(surrogate, self._likelihood)

    def _add_start(self, fit: LaplaceFit, temperature: float) -> Generator[None, None, None]:
        fit = fit._replace(scores=np.clip(fit.scores, -_MAX_START_SCORE, _MAX_START_SCORE))
        self.modes = [*self.modes, fit]
        points = self._draw_points(fit, self._count_free_parameters(fit) + 3, temperature)
        yield from self._design.add_base_nodes(points)

    def _add_signal_modes(self) -> Generator[None, None, None]:
        for mode in _remove_duplicates([mode for mode in self.modes if mode.hypothesis == 0]):
            for hypothesis in range(1, self._model.variant_count + 1):
                self.modes.append(self.posterior.find_mode(mode.class_index, hypothesis, mode.scores))
                yield

    def _prune_modes(self) -> list[LaplaceFit]:
        """Discard duplicate and negligible modes, and return the others that are unresolved."""
        modes = _remove_duplicates(self.modes)
        errors = [self.posterior.estimate_image_errors(mode, self._draw_points(mode, 16)) for mode in modes]
        log_evidences = np.array([mode.log_evidence for mode in modes])
        has_signal = np.array([mode.hypothesis > 0 for mode in modes])
        totals = np.where(
            has_signal, logsumexp(log_evidences[has_signal]), logsumexp(log_evidences[~has_signal])
        )
        margins = _PRUNING_DISTANCE + _PRUNING_ERROR_FACTOR * np.linalg.norm(errors, axis=1)
        # The approximation's error is not yet known, so bound it by the best mode's excess deviance.
        if self._model.approximate_components and not self._design.correction_nodes:
            margins += np.sqrt(max(-2 * log_evidences.max() - self._likelihood.image.size, 0))
        retained = np.flatnonzero(totals - log_evidences < margins**2 / 2)
        self.modes = [modes[index] for index in retained]
        return [modes[index] for index in retained if errors[index][0] > _IMAGE_TOLERANCE]

    def _find_uncorrected_modes(self, unresolved: Sequence[LaplaceFit]) -> list[LaplaceFit]:
        """Return modes that are far from every exact evaluation: the best one, and resolved ones."""
        if self._model.approximate_components is None:
            return []
        nodes, uncorrected = self._design.correction_nodes, []
        for rank, mode in enumerate(self.modes):
            if _contains(unresolved, mode) and (rank > 0 or nodes):
                continue
            point, metric = (
                mode.values[: self._model.nonlinear_count],
                compute_posterior_metric(self._model, mode),
            )
            if all(np.linalg.norm((node - point) @ metric) > _CORRECTION_RADIUS for node in nodes):
                nodes.append(point)
                uncorrected.append(mode)
        return uncorrected

    def _count_free_parameters(self, fit: LaplaceFit) -> int:
        """Return the number of nonlinear parameters that vary in the class of `fit`."""
        return int(np.sum(self._model.classes[fit.class_index].free_indices < self._model.nonlinear_count))

    def _draw_points(self, fit: LaplaceFit, count: int, temperature: float = 1.0) -> Float64Array:
        """Draw nonlinear parameters around `fit`, in orthogonal directions as far as `count` allows."""
        prior, nonlinear_count = self._model.classes[fit.class_index], self._model.nonlinear_count
        dimension = self._count_free_parameters(fit)
        identity = np.eye(prior.dimension)
        covariance = np.linalg.inv((fit.precision - identity) / temperature + identity)[
            :dimension, :dimension
        ]
        normals = self._rng.standard_normal((count, dimension))
        if count > dimension:
            normals -= normals.mean(axis=0)
        left, _, right = np.linalg.svd(normals, full_matrices=False)
        scores = np.tile(fit.scores, (count, 1))
        scores[:, :dimension] += (
            np.sqrt(max(count, dimension)) * left @ right @ np.linalg.cholesky(covariance).T
        )
        return prior.compute_values(scores)[:, :nonlinear_count]


def _contains(modes: Sequence[LaplaceFit], mode: LaplaceFit) -> bool:
    return any(other is mode for other in modes)


def _remove_duplicates(modes: Sequence[LaplaceFit]) -> list[LaplaceFit]:
    """Return the distinct modes, in descending order of evidence."""
    distinct: list[LaplaceFit] = []
    for mode in sorted(modes, key=lambda mode: -mode.log_evidence):
        if not any(
            (other.class_index, other.hypothesis) == (mode.class_index, mode.hypothesis)
            and other.compute_distance(mode.scores) < _DUPLICATE_DISTANCE
            for other in distinct
        ):
            distinct.append(mode)
    return distinct
