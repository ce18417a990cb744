"""The ideal observer that integrates over the parameters of an object model, and its audit arm."""

from collections.abc import Generator, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any  # noqa: F401

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.noise import PoissonNoise
from idealobs.engine.parametric.model import ObjectParameters
from idealobs.engine.parametric.observer import score_image
from idealobs.engine.parametric.result import ObserverResult
from idealobs.engine.parametric.start_set import StartSet
from idealobs.engine.random_streams import Stream, create_rng
from idealobs.engine.roc.lroc import select_locations
from idealobs.studies.models.artifacts import Artifact
from idealobs.studies.models.base import AUDIT, Arm, Inspection, ParameterPosterior, Scoring
from idealobs.studies.observers.base import check_counts
from idealobs.studies.observers.iterative import ImageResult, ImageScoring, IterativeObserver

if TYPE_CHECKING:
    from idealobs.studies.models.object_based import ObjectBasedModel  # noqa: F401

_AUDIT_INTERVAL_PAIRS = 20
_STEPS_PER_INSPECTION = 20


class PopulationObserver(IterativeObserver["ObjectBasedModel[Any]"]):
    """The ideal arm uses only the image. The audit arm also starts a search at the true parameters."""

    def list_arms(self) -> Sequence[Arm]:
        protocol, is_matched = self.model.ideal_protocol, self.model.is_observer_matched
        ideal = Arm("ideal", protocol=protocol, true_ratio=is_matched)
        return [ideal, Arm(AUDIT, protocol=protocol)] if is_matched else [ideal]

    def get_dependencies(self) -> Sequence[Artifact | str]:
        return self.model.get_start_set_dependencies()

    def estimate_seconds_per_pair(self) -> float:
        return self.model.estimate_scoring_seconds_per_pair()

    def is_scored(self, arm: Arm, case: int) -> bool:
        return arm.observer != AUDIT or (case // 2) % _AUDIT_INTERVAL_PAIRS == _AUDIT_INTERVAL_PAIRS // 4

    def score_image(
        self, arm: Arm, case: int, image: Float64Array, truth: ObjectParameters | None
    ) -> ImageScoring:
        result = yield from self._score_case(arm, case, image, truth)
        if (study := self.model.study).location_count == 1:
            return ImageResult(result.score)
        rating, location = select_locations(result.variant_log_ratios, np.array(study.variant_locations))
        return ImageResult(result.score, float(rating), int(location))

    def check_images(self, images: Float64Array) -> None:
        super().check_images(images)
        if isinstance(self.model.get_noise(), PoissonNoise):
            check_counts(images)

    def score_images(self, image_indices: range, images: Float64Array) -> Scoring:
        return self._score_arms(self.list_arms()[:1], image_indices, images, None)

    def inspect_case(self, case: int, arm: Arm) -> Iterator[Inspection]:
        simulated = self.model.simulate_cases(range(case, case + 1))
        (truth,), labeled_images = simulated.truths, self.model.render_case(case, simulated)
        steps = self._score_case(arm, case, simulated.images[0], truth)
        while True:
            yield Inspection(labeled_images)
            try:
                for _ in range(_STEPS_PER_INSPECTION):
                    next(steps)
            except StopIteration as stop:
                result: ObserverResult = stop.value
                break
        yield Inspection(
            [*labeled_images, *self.model.render_fit(result.fitted_parameters, result.fitted_hypothesis)],
            posterior=self._summarize_posterior(result, truth),
            score=result.score,
        )

    @cached_property
    def _start_set(self) -> StartSet:
        return self.model.load_start_set()

    def _score_case(
        self, arm: Arm, case: int, image: Float64Array, truth: ObjectParameters | None
    ) -> Generator[None, None, ObserverResult]:
        model, is_audit = self.model, arm.observer == AUDIT
        rng = create_rng(model.study.seed, Stream.AUDIT if is_audit else Stream.CHAIN, case)
        start = truth if is_audit else None
        return score_image(model.observer_model, self._start_set, image, rng, model.effort, start)

    def _summarize_posterior(
        self, result: ObserverResult, truth: ObjectParameters
    ) -> list[ParameterPosterior]:
        """Return a row for each parameter, then for each class's indicator if there are several classes."""
        model, posterior = self.model.observer_model, result.posterior
        names, true_values, values = list(model.parameter_names), list(truth.values), posterior.values
        if len(model.classes) > 1:
            true_class_name = self.model.patient_model.classes[truth.class_index].name
            names += [f"probability of {prior.name}" for prior in model.classes]
            true_values += [float(prior.name == true_class_name) for prior in model.classes]
            values = np.hstack([values, np.eye(len(model.classes))[posterior.class_indices]])
        means, sds = posterior._replace(values=values).compute_moments()
        lows, highs = np.quantile(
            values, [0.025, 0.975], axis=0, weights=posterior.compute_weights(), method="inverted_cdf"
        )
        return [
            ParameterPosterior(name, *map(float, row))
            for name, *row in zip(names, true_values, means, sds, lows, highs, strict=True)
        ]
