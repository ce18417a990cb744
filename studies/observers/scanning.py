"""Scoring of a signal that is one of several equally likely variants."""

import math
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.moments import Moments
from idealobs.engine.random_streams import sample_variant_index
from idealobs.engine.roc.lroc import select_locations
from idealobs.engine.scores import LOCALIZATION_DTYPE, LocalizedScores, Scores
from idealobs.studies.models.base import Model


@runtime_checkable
class HasVariants(Protocol):
    """A model whose `variant_count` can exceed 1. `sample_variant_index` selects a case's variant."""

    def render_variant_signals(self, truth: Any) -> Float64Array:
        """Return each variant's mean signal in the object `truth`, shape (variant_count, *image_shape)."""


@runtime_checkable
class HasVariantMoments(Protocol):
    """Enables the scanning linear observers."""

    def compute_variant_moments(self, fold: int = 0) -> Sequence[Moments]:
        """Return each variant's training moments, with `mean` set."""

    def get_variant_model(self, variant_index: int) -> Model[Any]:
        """Return the model whose `build_channels` suits that variant."""


def attach_localizations(
    model: Model[Any], scores: Scores, ratings: Float64Array, locations: Int64Array, cases: range | None
) -> Scores:
    """Return `scores` with `ratings` and `locations` of the same shape, if the location is unknown.

    `cases` determines the true locations; it is None for external images.
    """
    study = model.study
    if study.location_count < 2:
        return scores
    localizations = np.empty(scores.values.shape, LOCALIZATION_DTYPE)
    localizations["rating"], localizations["location"] = ratings, locations
    localizations["true_location"], variant_locations = -1, study.variant_locations
    if cases is not None:
        localizations["true_location"] = [
            variant_locations[sample_variant_index(study.seed, case, len(variant_locations))]
            for case in cases
        ]
    return LocalizedScores.from_scores(scores, localizations)


def combine_variant_scores(
    model: Model[Any], cases: range | None, variant_scores: Float64Array, is_log_ratio: bool = True
) -> Scores:
    """Return exact scores from `variant_scores`, shape (arm_count, case_count, variant_count).

    The score is the log of the mean likelihood ratio or, unless `is_log_ratio`, the maximum over variants.
    """
    variant_locations = np.resize(model.study.variant_locations, variant_scores.shape[-1])
    if is_log_ratio:
        values = np.logaddexp.reduce(variant_scores, axis=-1) - math.log(len(variant_locations))
        ratings, locations = select_locations(variant_scores, variant_locations)
    else:
        values = ratings = variant_scores.max(axis=-1)
        locations = variant_locations[variant_scores.argmax(axis=-1)]
    return attach_localizations(model, Scores.from_exact_values(values), ratings, locations, cases)
