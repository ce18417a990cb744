"""The base class of the models whose objects have continuous parameters with known priors."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.noise import Noise
from idealobs.engine.parametric.model import ObjectModel, ObjectParameters
from idealobs.engine.parametric.observer import Effort
from idealobs.engine.parametric.start_set import StartSet
from idealobs.studies.models.artifacts import Artifact
from idealobs.studies.models.base import Cases, LabeledImage, Model, StudyT, label_image
from idealobs.studies.observers.population import PopulationObserver


class ObjectBasedModel(Model[StudyT]):
    """Every case is a new object from `patient_model`. A case's truth is its `ObjectParameters`."""

    ideal_protocol: str | None = None
    """The `protocol` of the ideal observer's arm."""

    @property
    @abstractmethod
    def patient_model(self) -> ObjectModel:
        """The model that generates the images."""

    @property
    def observer_model(self) -> ObjectModel:
        """The model that the ideal observer assumes."""
        return self.patient_model

    @property
    def is_observer_matched(self) -> bool:
        """Whether `observer_model` is `patient_model`. It must not read an artifact."""
        return True

    @property
    def effort(self) -> Effort:
        """The target error and the budgets for one image."""
        return Effort()

    def load_start_set(self) -> StartSet:
        """Return the start set of `observer_model`."""
        shards = [shard.load_arrays(self.arrays) for shard in self.get_start_set_dependencies()]
        names = "class_indices", "points", "components"
        return StartSet(*(np.concatenate([shard[name] for shard in shards]) for name in names))

    @abstractmethod
    def get_start_set_dependencies(self) -> Sequence[Artifact]:
        """Return the start set's shards, each of which has "class_indices", "points" and "components"."""

    @abstractmethod
    def estimate_scoring_seconds_per_pair(self) -> float:
        """Estimate the ideal observer's CPU time for a pair, from the settings alone."""

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.patient_model.image_shape

    @property
    def variant_count(self) -> int:
        return self.patient_model.variant_count

    def get_noise(self) -> Noise:
        return self.patient_model.noise

    def create_ideal_observers(self) -> Sequence[PopulationObserver]:
        return [PopulationObserver(self)]

    def simulate_cases(self, cases: range) -> Cases:
        simulated = [self.patient_model.simulate_case(self.study.seed, case) for case in cases]
        return Cases(
            np.array([case.image for case in simulated]),
            np.array([case.background for case in simulated]),
            np.array([case.signals[case.variant_index] for case in simulated]),
            [case.parameters for case in simulated],
        )

    def render_variant_signals(self, truth: ObjectParameters) -> Float64Array:
        return self.patient_model.render_object(truth)[1]

    def render_fit(self, parameters: ObjectParameters, hypothesis: int) -> Sequence[LabeledImage]:
        """Return images of the fit of `observer_model`. `hypothesis` is 0, or 1 plus the variant index."""
        return [label_image("Fitted background", self.observer_model.render_object(parameters)[0])]
