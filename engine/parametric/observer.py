"""The ideal observer for an `ObjectModel`: L = Z_1 / Z_0, with Z_h the integral of prior x likelihood."""

import itertools
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.parametric.design import Design
from idealobs.engine.parametric.exact_correction import ExactCorrection
from idealobs.engine.parametric.importance import ImportanceSampler, WeightedSamples
from idealobs.engine.parametric.model import ObjectModel, ObjectParameters
from idealobs.engine.parametric.probes import probe_parameters
from idealobs.engine.parametric.result import ObserverResult, PosteriorSamples
from idealobs.engine.parametric.search import ModeSearch
from idealobs.engine.parametric.start_set import StartSet
from idealobs.engine.parametric.starts import find_starts
from idealobs.engine.parametric.surrogate_error import LevelError, estimate_level_errors
from idealobs.engine.scores import Flag, Score

_PILOT_SAMPLE_COUNT = 256
_MAX_ROUND_SAMPLE_COUNT = 1000
_MIN_EFFECTIVE_COUNT = 50
_MAX_PASS_COUNT = 5
_LARGE_LOG_RATIO = 8.0
"""Beyond this, cases are so far apart that the target error grows in proportion to |log L|."""
_SURROGATE_VARIANCE_FACTOR = 2.0
"""Refinement stops once the surrogate's estimated variance is low, which biases that estimate. The reported
variance has this factor, calibrated against longer runs on torso volumes at 2,000 counts."""
_IMPRECISE_FACTOR = 3.0
_MIN_REFIT_COUNT = 2
_RETRY_START_COUNT = 4
_MIN_CORRECTION_DRAW_COUNT = 64

# Freeing one large block raises glibc's dynamic trim threshold (see mallopt(3)). The heap then keeps the
# pages of temporary arrays, which otherwise cost about 5,000 page faults for each image.
np.empty(30 << 20, np.uint8)


class Effort(NamedTuple):
    """How much work one attempt may take. Budgets count evaluations, so results never depend on timing."""

    target_error: float = 0.14
    """The standard error of log L at which refinement stops."""
    start_count: int = 1
    """Starts of the mode search for each class. With more than one, it also probes along each parameter."""
    max_node_count: int = 120
    """Evaluations of the cheapest function, after which the surrogate is no longer refined."""
    max_exact_count: int = 300
    """Exact evaluations, after which no more are spent on reducing the error."""
    max_sample_count: int = 12_000
    """Importance samples on the surrogate."""
    min_correction_count: int = 0
    """Posterior draws that are reweighted by exact evaluations even if the surrogate seems accurate."""


def score_image(
    model: ObjectModel,
    start_set: StartSet,
    image: Float64Array,
    rng: np.random.Generator,
    effort: Effort = Effort(),  # noqa: B008  It is immutable.
    true_parameters: ObjectParameters | None = None,
) -> Generator[None, None, ObserverResult]:
    """Compute log L, yielding after every few evaluations so that the caller can cancel.

    An imprecise attempt is repeated once, and the result with the smaller standard error is returned.

    Parameters
    ----------
    model : the observer's model.
    start_set : from `build_start_set`, with at least one object of each class.
    image : of shape `model.image_shape`.
    rng : the only source of randomness.
    effort : the target error and the budgets.
    true_parameters : for an audit, a further start of the mode search.
    """
    if image.shape != model.image_shape:
        raise ValueError(
            f"image has shape {image.shape}, but the model's image_shape is {model.image_shape}."
        )
    arguments = model, start_set, image, rng, effort, true_parameters
    result = yield from _run_attempt(*arguments)
    if result.score.flag == Flag.IMPRECISE:
        # The usual cause is one draw with an extreme weight, which further draws would dilute only slowly.
        retry = yield from _run_attempt(*arguments)
        return min(result, retry, key=lambda attempt: attempt.score.standard_error)
    return result


def _run_attempt(
    model: ObjectModel,
    start_set: StartSet,
    image: Float64Array,
    rng: np.random.Generator,
    effort: Effort,
    true_parameters: ObjectParameters | None,
) -> Generator[None, None, ObserverResult]:
    design = Design(model)
    starts = yield from find_starts(design, start_set, image, effort.start_count)
    best_start = max(starts, key=lambda start: start.log_density)
    likelihood = yield from design.build_likelihood(image, best_start.values[: model.nonlinear_count])
    search = ModeSearch(design, likelihood, rng)
    yield from search.add_starts(starts)
    if true_parameters is not None:
        yield from search.add_true_start(true_parameters)
    yield from search.run()
    if search.has_poor_fit:
        start_count = effort.start_count + _RETRY_START_COUNT
        yield from search.add_starts(
            (yield from find_starts(design, start_set, image, start_count, may_skip_classes=False))
        )
        yield from search.run()
    if effort.start_count > 1 and (
        starts := (yield from probe_parameters(design, likelihood, search.get_best_mode()))
    ):
        yield from search.add_starts(starts)
        yield from search.run()
    return (yield from _Integration(design, search, effort, rng).run())


class _Integration:
    """Spends samples and evaluations on whichever error is above its part of the target."""

    def __init__(self, design: Design, search: ModeSearch, effort: Effort, rng: np.random.Generator) -> None:
        self._design, self._search, self._effort, self._rng = design, search, effort, rng
        self._model, self._sampler = design.model, ImportanceSampler(design.model, rng)
        self._variants = range(1, self._model.variant_count + 1)

    def run(self) -> Generator[None, None, ObserverResult]:
        sampler, search = self._sampler, self._search
        sampler.fit_shears(search.posterior, search.modes)
        sampler.sample_modes(search.modes, _PILOT_SAMPLE_COUNT)
        yield from sampler.evaluate_samples(search.posterior, reuse=False)
        if search.has_poor_fit:
            samples = sampler.compute_weights()
            variance = sum(error.variance for error in self._estimate_errors())
            return self._build_result(samples, samples.estimate_variances() + variance, Flag.POOR_FIT)
        for pass_index in range(_MAX_PASS_COUNT):
            if (yield from self._refine_surrogate()):
                yield from sampler.evaluate_samples(search.posterior, reuse=False)
            elif pass_index > 0:
                yield from self._add_samples(self._effort.max_sample_count)
                break
            # Reserve samples for the later passes, whose surrogates may move the posterior.
            yield from self._add_samples(
                self._effort.max_sample_count * (pass_index + 2) // (_MAX_PASS_COUNT + 3)
            )
        samples = sampler.compute_weights()
        variances: Float64Array | float = sum(error.variance for error in self._estimate_errors())
        remaining_count = self._effort.max_exact_count - self._design.exact_count
        needs_correction = (
            self._effort.min_correction_count > 0 or variances > 2 * self._get_target_variance()
        )
        if needs_correction and remaining_count >= _MIN_CORRECTION_DRAW_COUNT:
            samples, variances = yield from self._correct_exactly()
        flag = Flag.NONE if search.is_converged else Flag.STUCK
        sampling_variances = sampler.compute_weights().estimate_variances()
        return self._build_result(samples, sampling_variances + _SURROGATE_VARIANCE_FACTOR * variances, flag)

    def _get_target_variance(self) -> float:
        log_ratio = self._sampler.compute_weights().log_ratio
        return (self._effort.target_error * max(1, abs(log_ratio) / _LARGE_LOG_RATIO)) ** 2

    def _estimate_errors(self) -> list[LevelError]:
        absent, present = self._search.get_best_mode([0]), self._search.get_best_mode(self._variants)
        return estimate_level_errors(self._search.posterior, absent, present, self._sampler, self._rng)

    def _refine_surrogate(self) -> Generator[None, None, bool]:
        """Add nodes until the surrogate causes about half of the target variance; return whether any was."""
        design, effort, target_variance = self._design, self._effort, self._get_target_variance()
        is_refined = False
        while True:
            errors = self._estimate_errors()
            if sum(error.variance for error in errors) < (0.5 if is_refined else 0.7) * target_variance:
                return is_refined
            base, *correction = errors
            counts = design.exact_count, design.approximate_count
            if max(counts) >= effort.max_node_count or design.is_base_full:
                return is_refined
            if correction and correction[0].variance > base.variance:
                yield from design.add_correction_nodes(
                    correction[0].select_points(1 + design.exact_count // 4)
                )
            else:
                yield from design.add_base_nodes(base.select_points(2 + max(counts) // 6))
            if counts == (design.exact_count, design.approximate_count):
                return is_refined
            self._search.update_surrogate()
            is_refined = True

    def _add_samples(self, max_count: int) -> Generator[None, None, None]:
        sampler = self._sampler
        while (sample_count := len(sampler.values)) < max_count:
            samples = sampler.compute_weights()
            variance_ratio = samples.estimate_variances()[0] / (self._get_target_variance() / 2)
            shortfall = max(variance_ratio, _MIN_EFFECTIVE_COUNT / samples.effective_count)
            if shortfall <= 1:
                return
            sampler.sample_adaptively(
                self._search.posterior,
                min(int(sample_count * np.clip(shortfall - 1, 0.4, 1)), _MAX_ROUND_SAMPLE_COUNT),
            )
            yield from sampler.evaluate_samples(self._search.posterior, reuse=True)

    def _correct_exactly(self) -> Generator[None, None, tuple[WeightedSamples, Float64Array]]:
        """Reweight by exact evaluations. While the error is large, the worst draws become nodes."""
        design, search, effort = self._design, self._search, self._effort
        batch_size = max(effort.min_correction_count, _MIN_CORRECTION_DRAW_COUNT)
        correction = ExactCorrection(design, search.posterior.likelihood, self._sampler)
        for attempt in itertools.count():
            remaining_count = effort.max_exact_count - design.exact_count
            yield from correction.add_draws(max(min(batch_size, remaining_count), 2), self._rng)
            samples, variances = correction.estimate()
            if variances[0] < self._get_target_variance() / 2 or remaining_count <= batch_size:
                break
            can_refit = self._model.approximate_components is None and remaining_count > 3 * batch_size
            # A large variance comes from a few draws, and more draws would dilute those only slowly.
            if can_refit and (attempt < _MIN_REFIT_COUNT or variances[0] > 2 * self._get_target_variance()):
                yield from design.add_base_nodes(correction.get_worst_points(batch_size // 3))
                search.update_surrogate()
                yield from self._sampler.evaluate_samples(search.posterior, reuse=False)
                yield from self._add_samples(effort.max_sample_count)
                correction = ExactCorrection(design, search.posterior.likelihood, self._sampler)
        return samples, variances

    def _build_result(self, samples: WeightedSamples, variances: Float64Array, flag: Flag) -> ObserverResult:
        errors, sampler = np.sqrt(variances), self._sampler
        max_error = _IMPRECISE_FACTOR * np.sqrt(self._get_target_variance())
        if errors[0] > max_error or samples.effective_count < _MIN_EFFECTIVE_COUNT / _IMPRECISE_FACTOR:
            flag |= Flag.IMPRECISE
        best = self._search.get_best_mode()
        return ObserverResult(
            Score(samples.log_ratio, float(errors[0]), flag),
            samples.variant_log_ratios,
            errors[1:],
            PosteriorSamples(sampler.class_indices, sampler.values, samples.weights, samples.log_evidences),
            ObjectParameters(best.class_index, best.values),
            best.hypothesis,
            self._design.exact_count,
            self._design.approximate_count,
        )
