"""Paired comparison of each other observer with the ideal observer at the same point."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

import numpy as np

from idealobs.engine.roc.paired import Difference, estimate_efficiency
from idealobs.studies.models.base import POPULATION
from idealobs.studies.summary.auc_estimates import AucEstimates, compute_paired_differences
from idealobs.studies.summary.bounds import Bounds
from idealobs.studies.summary.observer_traits import is_ideal

_MISMATCH_NOTE = "the population observer is mismatched, so it is not the ideal observer"


class ObserverComparison(NamedTuple):
    """One row of `Summary.rivals`. The strings are the column names."""

    arm: Annotated[int, "arm"]
    ideal_arm: Annotated[int, "ideal_arm"]
    ideal_label: Annotated[str, "ideal_label"]
    efficiency: Annotated[float, "efficiency"]
    efficiency_low: Annotated[float, "efficiency_low"]
    efficiency_high: Annotated[float, "efficiency_high"]
    from_ideal: Difference
    note: Annotated[str, "note"]


def compare_observers(estimates: AucEstimates, bounds: Mapping[int, Bounds]) -> list[ObserverComparison]:
    """The efficiency is NaN, with the reason in `note`, unless the ideal AUC is tightly bounded."""
    arm_index = estimates.arm_index
    arms = [arm for arm in arm_index.requested_arms if not is_ideal(arm_index[arm]) and arm_index.ideal_arms]
    ideal = [arm_index.principal_arm_by_point[arm_index.point[arm]] for arm in arms]
    notes = [
        _MISMATCH_NOTE
        if arm_index[arm].protocol == POPULATION and not arm_index[arm].true_ratio
        else bounds[arm_index.point[arm]].loose_reason
        for arm in ideal
    ]
    is_tight = [not note for note in notes]
    value, _, low, high = np.where(
        is_tight, estimate_efficiency(estimates.arm_placements, estimates.auc, arms, ideal), np.nan
    )
    differences = compute_paired_differences(estimates.arm_placements, arms, ideal, len(arms))
    columns = arms, ideal, map(arm_index.format_label, ideal), value, low, high, differences, notes
    return list(map(ObserverComparison._make, zip(*columns, strict=True)))
