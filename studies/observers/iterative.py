"""The base class of the ideal observers that estimate each image's score by Monte Carlo."""

from abc import abstractmethod
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.scores import RunningEstimate, Score, Scores
from idealobs.studies.models.base import Arm, Cases, Scoring
from idealobs.studies.observers.base import ModelT, Observer
from idealobs.studies.observers.scanning import attach_localizations


class ImageResult(NamedTuple):
    """One image's score and, if the signal's location is unknown, the reported location and its rating."""

    score: Score
    rating: float = np.nan
    location_index: int = -1


ImageScoring = Generator[tuple[int, RunningEstimate] | None, None, ImageResult]
"""As `Scoring`, for one image and arm."""


class IterativeObserver(Observer[ModelT]):
    """Scores one image for one arm at a time."""

    @abstractmethod
    def score_image(self, arm: Arm, case: int, image: Float64Array, truth: Any) -> ImageScoring:
        """Score `image`. `truth` is the case's entry of `Cases.truths`, or None for an external image."""

    def is_scored(self, arm: Arm, case: int) -> bool:
        """Return whether `arm` scores the case with index `case`. A skipped case has the score NaN."""
        return True

    def score_cases(self, cases: range, simulated: Cases) -> Scoring:
        return self._score_arms(self.list_arms(), cases, simulated.images, simulated.truths)

    def _score_arms(
        self, arms: Sequence[Arm], cases: range, images: Float64Array, truths: Sequence[Any] | None
    ) -> Scoring:
        """`truths` is None for external images."""
        shape = len(arms), len(cases)
        scores = Scores(np.full(shape, np.nan), np.full(shape, np.nan), np.zeros(shape, np.uint8))
        ratings, locations = np.full(shape, np.nan), np.full(shape, -1)
        for column, case in enumerate(cases):
            for row, arm in enumerate(arms):
                if self.is_scored(arm, case):
                    truth, index = truths[column] if truths else None, (row, column)
                    result = yield from self.score_image(arm, case, images[column], truth)
                    scores.values[index], scores.errors[index], scores.flags[index] = result.score
                    ratings[index], locations[index] = result.rating, result.location_index
        return attach_localizations(self.model, scores, ratings, locations, cases if truths else None)
