"""Simulation and scoring of one batch of cases."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import prod
from typing import Any

from idealobs.engine.scores import Scores
from idealobs.studies.models.artifacts import Artifact
from idealobs.studies.models.base import Arm, Inspection, Scoring
from idealobs.studies.models.registry import create_model
from idealobs.studies.observers.base import Observer
from idealobs.studies.observers.registry import create_observers
from idealobs.studies.spec.study import Study
from idealobs.studies.store.array_store import ArrayStore

_IDEAL = "ideal"
_MAX_PAIRS_PER_BATCH = 500


class BatchScorer:
    """One model with the observers that score its cases, the ideal observers first.

    Parameters
    ----------
    study
        One point of a study. `FieldError` is raised if its model does not support one of its observers.
    arrays
        The store of artifacts and imported arrays.
    """

    def __init__(self, study: Study, arrays: ArrayStore) -> None:
        self.model = create_model(study, arrays)
        names = sorted(study.observers, key=lambda name: name != _IDEAL)
        self.observers = [observer for name in names for observer in create_observers(name, self.model)]

    @property
    def arms(self) -> Sequence[Arm]:
        """The arms, in the order of the rows that `score_batch` returns."""
        return [arm for observer in self.observers for arm in observer.list_arms()]

    @cached_property
    def dependencies(self) -> Sequence[Artifact | str]:
        """The artifacts and array keys that `score_batch` reads."""
        return self._list_dependencies(self.observers)

    @cached_property
    def seconds_per_pair(self) -> float:
        """The estimated CPU time to simulate and score a pair."""
        seconds = sum(observer.estimate_seconds_per_pair() for observer in self.observers)
        return self.model.estimate_seconds_per_pair() + seconds

    @property
    def pairs_per_batch(self) -> int:
        """The size of a full batch: about one CPU second, within the model's memory limit."""
        max_pairs = self.model.max_pixels_per_batch // (2 * prod(self.model.image_shape))
        return max(1, min(_MAX_PAIRS_PER_BATCH, max_pairs, round(1 / self.seconds_per_pair)))

    @cached_property
    def image_observer(self) -> Observer[Any]:
        """The ideal observer that scores external images, even if the study does not list it."""
        return create_observers(_IDEAL, self.model)[0]

    def list_image_dependencies(self) -> Sequence[Artifact | str]:
        """Return the artifacts and array keys that `image_observer` reads."""
        return self._list_dependencies([self.image_observer])

    def score_batch(self, cases: range) -> Scoring:
        """Simulate and score the cases with indices `cases`. Scores have shape (arm_count, case_count)."""
        simulated = self.model.simulate_cases(cases)
        parts = []
        for observer in self.observers:
            parts.append((yield from observer.score_cases(cases, simulated)))
        return Scores.concatenate_scores(parts, axis=0)

    def inspect_case(self, case: int, arm: Arm) -> Iterator[Inspection]:
        """Score the case with index `case` for one of `arms`. The last inspection has the score."""
        observer = next(observer for observer in self.observers if arm in observer.list_arms())
        return observer.inspect_case(case, arm)

    def _list_dependencies(self, observers: Sequence[Observer[Any]]) -> list[Artifact | str]:
        dependencies = [dependency for observer in observers for dependency in observer.get_dependencies()]
        return [*self.model.get_dependencies(), *dependencies]
