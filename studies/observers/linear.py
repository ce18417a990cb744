"""The base class of the linear observers, and the artifact that holds their templates."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.moments import Moments
from idealobs.studies.models.artifacts import Artifact, ArtifactBuilder
from idealobs.studies.models.base import Cases, HasMoments, Model, Scoring
from idealobs.studies.models.registry import create_model
from idealobs.studies.observers.base import ExactObserver
from idealobs.studies.observers.registry import create_observers
from idealobs.studies.observers.scanning import HasVariantMoments, combine_variant_scores
from idealobs.studies.spec.study import Study
from idealobs.studies.store.array_store import Arrays, ArrayStore


class LinearObserver(ExactObserver[Model[Any]]):
    """A case's score is the dot product of its image and its fold's template, minus that fold's offset.

    If the signal has several variants, the observer scans: each fold has one template per variant.
    """

    is_log_ratio: ClassVar[bool] = True
    """Whether a template's output approximates a log likelihood ratio."""

    @abstractmethod
    def solve_template(self, moments: Moments) -> Float64Array:
        """Return the template for `moments`, shape `image_shape`."""

    @cached_property
    def templates(self) -> Artifact:
        """Holds "templates" and "offsets". Their first axis runs over the folds, then over the variants."""
        model = self.model
        builder = TemplateBuilder(model.score_version, model.study, tuple(model.get_training_dependencies()))
        return Artifact(builder, self.arm.observer)

    def get_dependencies(self) -> Sequence[Artifact | str]:
        return [self.templates]

    def score_cases(self, cases: range, simulated: Cases) -> Scoring:
        if self.model.variant_count == 1:
            return (yield from super().score_cases(cases, simulated))
        yield None
        outputs = self._apply_templates(simulated)[np.newaxis]
        return combine_variant_scores(self.model, cases, outputs, self.is_log_ratio)

    def compute_scores(self, simulated: Cases) -> Float64Array:
        return self._apply_templates(simulated)[:, 0]

    def _apply_templates(self, simulated: Cases) -> Float64Array:
        """Return the outputs of the templates of each case's fold, shape (case_count, variant_count)."""
        model, case_count = self.model, len(simulated.images)
        trained = self.templates.load_arrays(model.arrays)
        images, templates = (x.reshape(len(x), -1) for x in (simulated.images, trained["templates"]))
        outputs = (np.inner(images, templates) - trained["offsets"]).reshape(case_count, model.fold_count, -1)
        selected: Float64Array = outputs[np.arange(case_count), model.get_folds(simulated)]
        return selected


@dataclass(frozen=True)
class TemplateBuilder(ArtifactBuilder):
    """Builds one system's templates from its training moments. Each observer name is a variant."""

    cache_name: ClassVar[str] = "Templates"
    version: ClassVar[int] = 2
    progress_label: ClassVar[str] = "solving for the linear observers"

    score_version: int
    study: Study
    dependencies: tuple[Artifact | str, ...]

    def get_dependencies(self) -> Sequence[Artifact | str]:
        return self.dependencies

    def estimate_seconds(self, variant_count: int) -> float:
        return 0.5 * variant_count * len(self.study.variant_locations)

    def build_arrays(self, variants: Sequence[str], arrays: ArrayStore) -> Iterator[Arrays]:
        model = create_model(self.study, arrays)
        template_count = model.fold_count * model.variant_count
        templates = np.empty((len(variants), template_count, *model.image_shape))
        offsets = np.empty(templates.shape[:2])
        for column, (trained_model, moments) in enumerate(_generate_training_sets(model)):
            observers = [observer for name in variants for observer in create_observers(name, trained_model)]
            for index, observer in enumerate(observers):
                assert isinstance(observer, LinearObserver)
                templates[index, column] = observer.solve_template(moments)
                offsets[index, column] = np.sum(templates[index, column] * moments.mean)
        for index in range(len(variants)):
            yield {"templates": templates[index], "offsets": offsets[index]}


def _generate_training_sets(model: Model[Any]) -> Iterator[tuple[Model[Any], Moments]]:
    """Yield the model and the moments of each template: for each fold, one for each signal variant."""
    assert isinstance(model, HasMoments)
    for fold in range(model.fold_count):
        if model.variant_count == 1:
            yield model, model.compute_moments(fold)
        else:
            assert isinstance(model, HasVariantMoments)
            for variant_index, moments in enumerate(model.compute_variant_moments(fold)):
                yield model.get_variant_model(variant_index), moments
