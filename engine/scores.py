"""Observer output types: scores, standard errors and diagnostic flags."""

from collections.abc import Generator, Sequence
from enum import IntFlag
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from idealobs.engine.array_types import FlagArray, Float64Array

Result = TypeVar("Result")


class Flag(IntFlag):
    """Bit flags that mark a score as unreliable. Stored as one byte, so the values must not change."""

    NONE = 0
    IMPRECISE = 1
    """The step budget was exhausted with the standard error well above the target error."""
    STUCK = 2
    """The chain did not mix, or its segments give inconsistent estimates."""
    POOR_FIT = 4
    """No background in the model's support passes the goodness-of-fit test."""
    RIVAL_MODES = 8
    """The posterior has several modes whose relative weights could not be estimated."""

    def format_names(self) -> str:
        """Return the lower-case names of the set flags, comma-separated; empty for `NONE`."""
        return ", ".join(_FLAG_NAMES[member] for member in self)


_FLAG_NAMES = {
    Flag.IMPRECISE: "imprecise",
    Flag.STUCK: "stuck",
    Flag.POOR_FIT: "poor fit",
    Flag.RIVAL_MODES: "rival modes",
}
"""The values of the `flag` column in CSV files."""


class Score(NamedTuple):
    """The log likelihood ratio of one image, with its standard error and flags."""

    log_ratio: float
    standard_error: float
    flag: Flag


class Scores(NamedTuple):
    """Three arrays of shape (arm_count, case_count). The value is NaN where an arm skips a case."""

    values: Float64Array
    errors: Float64Array
    flags: FlagArray

    @staticmethod
    def from_exact_values(values: Float64Array) -> "Scores":
        """Wrap `values`, shape (arm_count, case_count), with zero standard errors and no flags."""
        return Scores(values, np.zeros(values.shape), np.zeros(values.shape, np.uint8))

    def select_scores(self, arms: slice = slice(None), cases: slice = slice(None)) -> "Scores":
        """Return a view of the rows `arms` and the columns `cases`."""
        scores = Scores(self.values[arms, cases], self.errors[arms, cases], self.flags[arms, cases])
        if isinstance(self, LocalizedScores):
            return LocalizedScores.from_scores(scores, self.localizations[arms, cases])
        return scores

    @staticmethod
    def concatenate_scores(parts: Sequence["Scores"], axis: int) -> "Scores":
        """Concatenate `parts` along `axis`: 0 for arms, 1 for cases."""
        scores = Scores(*(np.concatenate(arrays, axis) for arrays in zip(*parts, strict=True)))
        localizations = [part.localizations for part in parts if isinstance(part, LocalizedScores)]
        if len(localizations) < len(parts):
            return scores
        return LocalizedScores.from_scores(scores, np.concatenate(localizations, axis))


LOCALIZATION_DTYPE = np.dtype([("rating", "<f8"), ("location", "<i2"), ("true_location", "<i2")])
"""The reported location's rating and index, and the true index (-1 if unknown). This is the stored format."""


class LocalizedScores(Scores):
    """The scores of a signal with several possible locations. It unpacks as `Scores` does."""

    localizations: NDArray[np.void]
    """Of `LOCALIZATION_DTYPE`, shape (arm_count, case_count). The rating is NaN where an arm skips a case."""

    @staticmethod
    def from_scores(scores: Scores, localizations: NDArray[np.void]) -> "LocalizedScores":
        """Return `scores` with `localizations`."""
        localized = LocalizedScores(*scores)
        localized.localizations = localizations
        return localized


class RunningEstimate(NamedTuple):
    """The intermediate log likelihood ratio estimate of a chain, with its iteration count."""

    iterations: int
    log_ratio: float


def run_to_completion(work: Generator[Any, None, Result]) -> Result:
    """Exhaust the generator `work` and return its return value."""
    while True:
        try:
            next(work)
        except StopIteration as stop_iteration:
            result: Result = stop_iteration.value
            return result
