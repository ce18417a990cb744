"""The `Observer` interface."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.scores import Flag, Score, Scores, run_to_completion
from idealobs.studies.errors import InputError
from idealobs.studies.models.artifacts import Artifact
from idealobs.studies.models.base import Arm, Cases, Inspection, Model, Scoring

ModelT = TypeVar("ModelT", bound=Model[Any])

_MAX_COUNTS = 1e12


def get_score(scores: Scores, arm_index: int, case_index: int) -> Score:
    """Return one element of `scores`."""
    value, error, flag = (array[arm_index, case_index] for array in scores)
    return Score(float(value), float(error), Flag(int(flag)))


def check_counts(images: Float64Array) -> None:
    """Raise `InputError` unless every value of `images`, shape (image_count, ...), could be a count."""
    for index, image in enumerate(images):
        if not (np.isfinite(image).all() and image.min() >= 0 and image.max() <= _MAX_COUNTS):
            raise InputError(
                f"image {index} holds values that are not counts; "
                f"each must lie between 0 and {_MAX_COUNTS:g}."
            )


class Observer(ABC, Generic[ModelT]):
    """One method of scoring the images of `model`.

    Construction, `list_arms`, `get_dependencies` and `estimate_seconds_per_pair` must not compile a kernel
    or read an artifact.
    """

    def __init__(self, model: ModelT) -> None:
        self.model = model

    @abstractmethod
    def list_arms(self) -> Sequence[Arm]:
        """Return the arms, in the order of the rows that `score_cases` returns."""

    @abstractmethod
    def score_cases(self, cases: range, simulated: Cases) -> Scoring:
        """Score `simulated`, the cases with indices `cases`. Scores have shape (arm_count, case_count)."""

    def get_dependencies(self) -> Sequence[Artifact | str]:
        """Return the artifacts and array keys that scoring reads, in addition to the model's."""
        return ()

    def estimate_seconds_per_pair(self) -> float:
        """Estimate the CPU time to score a pair, from the settings alone. It determines the batch size."""
        return 0.0

    def inspect_case(self, case: int, arm: Arm) -> Iterator[Inspection]:
        """Score the case with index `case` for `arm`, yielding diagnostics several times per second.

        The first inspection has only `pictures`; the last has the score.
        """
        cases = range(case, case + 1)
        simulated = self.model.simulate_cases(cases)
        labeled_images = self.model.render_case(case, simulated)
        yield Inspection(labeled_images)
        scores = run_to_completion(self.score_cases(cases, simulated))
        yield Inspection(labeled_images, score=get_score(scores, self.list_arms().index(arm), 0))

    def check_images(self, images: Float64Array) -> None:
        """Raise `InputError` if `score_images` cannot score `images`, shape (image_count, *image_shape)."""
        if not (is_finite := np.isfinite(images).reshape(len(images), -1).all(axis=1)).all():
            raise InputError(f"image {is_finite.argmin()} has NaN or infinite values; replace them.")

    def score_images(self, image_indices: range, images: Float64Array) -> Scoring:
        """Score `images`, shape (image_count, *image_shape), as one arm. `image_indices` seed the chains."""
        raise InputError(f"{type(self).__name__} scores only simulated cases, not external images.")


class ExactObserver(Observer[ModelT]):
    """An observer with one arm and no Monte Carlo error."""

    arm: ClassVar[Arm]

    @abstractmethod
    def compute_scores(self, simulated: Cases) -> Float64Array:
        """Return the score of each case, shape (case_count,)."""

    def list_arms(self) -> Sequence[Arm]:
        return [self.arm]

    def score_cases(self, cases: range, simulated: Cases) -> Scoring:
        yield None
        return Scores.from_exact_values(self.compute_scores(simulated)[np.newaxis])


class ExactIdealObserver(ExactObserver[ModelT]):
    """An ideal observer whose likelihood ratio has a closed form."""

    arm = Arm("ideal", true_ratio=True)

    @abstractmethod
    def compute_log_ratios(self, images: Float64Array) -> Float64Array:
        """Return the log likelihood ratios of `images`, shape (image_count, *image_shape)."""

    def compute_scores(self, simulated: Cases) -> Float64Array:
        return self.compute_log_ratios(simulated.images)

    def score_images(self, image_indices: range, images: Float64Array) -> Scoring:
        yield None
        return Scores.from_exact_values(self.compute_log_ratios(images)[np.newaxis])
