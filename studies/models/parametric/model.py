"""One system of a parametric study."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from idealobs.engine.parametric.model import ObjectModel
from idealobs.engine.parametric.observer import Effort
from idealobs.engine.parametric.start_set import build_start_set
from idealobs.engine.parametric.user_model import DEFAULT_EFFORT, START_SET_SIZE
from idealobs.studies.errors import attach_error_source
from idealobs.studies.file_access import FileAccess
from idealobs.studies.models.artifacts import Artifact, ArtifactBuilder
from idealobs.studies.models.object_based import ObjectBasedModel
from idealobs.studies.models.parametric.spec import ParametricStudy, ParametricSystem
from idealobs.studies.models.parametric.storage import (
    compute_digest,
    load_model,
    load_object_model,
    report_model_errors,
)
from idealobs.studies.models.text_templates import Sentence, build_sentence
from idealobs.studies.store.array_store import Arrays, ArrayStore

_SECONDS_PER_PAIR = 0.5
"""For a function that takes about 0.1 ms. Timing the function would make batch sizes irreproducible."""


@dataclass(frozen=True)
class UserStartSet(ArtifactBuilder):
    """Builds the start set of the model of `system`."""

    cache_name: ClassVar[str] = "UserStartSet"
    version: ClassVar[int] = 1
    progress_label: ClassVar[str] = "evaluating the observer's starting objects"

    system: ParametricSystem

    def get_dependencies(self) -> Sequence[str]:
        return [self.system.code] if self.system.code else []

    def build_arrays(self, variants: Sequence[Any], arrays: ArrayStore) -> Iterator[Arrays]:
        model = load_object_model(self.system, arrays)
        with report_model_errors(self.system.name):
            indices, points, components = build_start_set(model, range(START_SET_SIZE))
        yield {"class_indices": indices, "points": points, "components": components}


class UserModel(ObjectBasedModel[ParametricStudy]):
    """Every case is a new object from the priors of the system's `ParametricModel`."""

    @classmethod
    def resolve_imports(
        cls, study: ParametricStudy, arrays: ArrayStore, access: FileAccess
    ) -> ParametricStudy:
        with attach_error_source():
            systems = [
                system.model_copy(update={"digest": compute_digest(load_model(system, arrays), system.name)})
                for system in study.systems
            ]
        return ParametricStudy.model_validate(study.to_dict() | {"systems": systems})

    @classmethod
    def describe_methods(cls, point: ParametricStudy) -> Iterable[Sentence]:
        yield build_sentence("Every case was a new object, drawn from the priors of a user-defined model.")
        if "ideal" in point.observers:
            yield build_sentence(
                "The ideal observer integrated the likelihood over the object's parameters by adaptive "
                "importance sampling on a kriging surrogate, reweighted by exact likelihoods."
            )

    @cached_property
    def patient_model(self) -> ObjectModel:
        return load_object_model(self.study.systems[0], self.arrays)

    @property
    def effort(self) -> Effort:
        return DEFAULT_EFFORT

    def get_dependencies(self) -> Sequence[Artifact | str]:
        return UserStartSet(self.study.systems[0]).get_dependencies()

    def get_start_set_dependencies(self) -> Sequence[Artifact]:
        return [Artifact(UserStartSet(self.study.systems[0]))]

    def estimate_scoring_seconds_per_pair(self) -> float:
        return _SECONDS_PER_PAIR
