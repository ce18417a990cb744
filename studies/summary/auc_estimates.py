"""Placement values and AUC estimates of all arms, computed once for each summary."""

from collections.abc import Sequence
from copy import copy
from enum import StrEnum
from typing import Self

import numpy as np

from idealobs.engine.array_types import BoolArray, Float64Array
from idealobs.engine.roc.auc import Estimate, Placements, auc, placements
from idealobs.engine.roc.paired import Difference, compute_differences
from idealobs.studies.models.base import POPULATION, Arm
from idealobs.studies.score_table import ScoreTable
from idealobs.studies.summary.arm_index import ArmIndex
from idealobs.studies.summary.hooks import create_summary_hooks
from idealobs.studies.summary.observer_traits import is_ideal, is_upper_limit

MIN_PAIR_COUNT = 30
"""With fewer pairs, the tests' normal approximations are too inaccurate to resolve a difference."""

SHARED_POOL_FACTOR = 2.0
"""An anatomy that is both a patient and part of other patients' database or training set varies the AUC in
both roles. Clustering by patient measures the first, and the second is taken to be as large."""


def compute_placements(values: Float64Array) -> Placements:
    """Compute placement values from `values`, shape (..., case_count), with signal-absent cases at even
    indices.
    """
    return placements(values[..., 0::2], values[..., 1::2])


def compute_arm_placements(
    table: ScoreTable, arms: Sequence[int] | None = None, pairs: int | None = None
) -> Placements:
    """The placements of `arms` (default: all) on the first `pairs` pairs, with the cases' patients."""
    rows = slice(None) if arms is None else list(arms)
    case_count = 2 * (table.pairs if pairs is None else pairs)
    arm_placements = compute_placements(table.scores.values[rows, :case_count])
    if (patients := table.patients) is None:
        return arm_placements
    if len(patients) > 1:
        patients = patients[table.arms["point"].to_numpy()[rows]]
    if (has_new_patients := _find_new_patient_arms(table)[rows]).all():
        return arm_placements
    if has_new_patients.any():
        patients = np.where(has_new_patients[:, None], -1 - np.arange(patients.shape[1]), patients)
    return arm_placements._replace(
        patients=np.hstack([patients[:, 0:case_count:2], patients[:, 1:case_count:2]]),
        pool_factors=_get_pool_factors(table)[rows],
    )


def _find_new_patient_arms(table: ScoreTable) -> BoolArray:
    """Return whether each arm scores the cases of a population observer, none of which share a patient."""
    arms = table.arms
    population_points = arms["point"][arms["protocol"] == POPULATION]
    return np.asarray(arms["point"].isin(population_points) & arms["database_size"].isna(), np.bool_)


def _get_pool_factors(table: ScoreTable) -> Float64Array:
    """`SHARED_POOL_FACTOR` for each arm that scores a patient by the pool's other anatomies, and else 1."""
    is_cross_fitted = create_summary_hooks(table).is_training_cross_fitted()
    columns = [table.arms[name].tolist() for name in ("observer", "true_ratio")]
    arms = [Arm(observer, true_ratio=true_ratio) for observer, true_ratio in zip(*columns, strict=True)]
    shares_pool = [
        not arm.true_ratio if is_ideal(arm) else is_cross_fitted and not is_upper_limit(arm) for arm in arms
    ]
    return np.where(shares_pool, SHARED_POOL_FACTOR, 1.0)


def compute_paired_differences(
    arm_placements: Placements,
    first: Sequence[int],
    second: Sequence[int],
    comparison_count: int | Sequence[int],
) -> list[Difference]:
    """Return the AUC of each arm in `first` minus that of its counterpart in `second`.

    `comparison_count` sets the Bonferroni adjustment. No difference is resolved below `MIN_PAIR_COUNT`
    pairs.
    """
    paired_differences = compute_differences(arm_placements, first, second, comparison_count)
    if arm_placements.pairs < MIN_PAIR_COUNT:
        return [difference._replace(resolved=False, more_pairs=None) for difference in paired_differences]
    return paired_differences


class FigureOfMerit(StrEnum):
    """A quantity by which designs are ranked. The values are display names."""

    AUC = "AUC"
    LROC_AREA = "LROC area"
    DETECTABILITY = "detectability"


class AucEstimates:
    """The arm index, model hooks, placement values and AUC estimates of `table`."""

    figure_of_merit = FigureOfMerit.AUC

    def __init__(self, table: ScoreTable) -> None:
        self.table = table
        self.hooks = create_summary_hooks(table)
        self.pairs = table.pairs
        self.arm_index = ArmIndex(table)
        self.arm_placements = compute_arm_placements(table)
        self.auc = auc(self.arm_placements)

    def replace_figure_of_merit(
        self, name: FigureOfMerit, placements: Placements, estimate: Estimate
    ) -> Self:
        """Return a copy whose `arm_placements` and `auc` are those of another figure of merit."""
        replaced = copy(self)
        replaced.figure_of_merit, replaced.arm_placements, replaced.auc = name, placements, estimate
        return replaced
