"""Ranking of designs by AUC, with statistical ties."""

from collections.abc import Iterable, Sequence
from itertools import islice
from math import comb
from typing import Annotated, NamedTuple

import numpy as np

from idealobs.engine.roc.paired import Difference
from idealobs.studies.grouping import group_by
from idealobs.studies.summary.auc_estimates import AucEstimates, compute_paired_differences


class RankedDesign(NamedTuple):
    """One row of `Summary.ranking`. The strings are the column names."""

    arm: Annotated[int, "arm"]
    design: Annotated[str, "design"]
    rank: Annotated[int, "rank"]
    auc: Annotated[float, "auc"]
    best_arm: Annotated[int, "best_arm"]
    tied: Annotated[bool, "tied"]
    from_best: Difference


Ranking = list[RankedDesign]
"""One observer's arms under one condition, best first."""


def rank_designs(estimates: AucEstimates) -> list[Ranking]:
    """Rank the designs for each condition, observer and protocol, at the largest database size."""
    arm_index, aucs = estimates.arm_index, estimates.auc.value
    keys = arm_index.swept_keys
    by_size = sorted(arm_index.requested_arms, key=lambda arm: arm_index[arm].database_size or 0)
    largest = {
        (arm_index.point[arm], arm_index[arm].observer, arm_index[arm].protocol): arm for arm in by_size
    }
    groups = group_by(
        (arm for arm in sorted(largest.values()) if np.isfinite(aucs[arm])),
        lambda arm: (
            arm_index.get_swept_values(arm, keys.condition),
            arm_index[arm].observer,
            arm_index[arm].protocol,
        ),
    )
    return rank_groups(estimates, (arms for arms in groups.values() if len(arms) > 1))


def rank_groups(estimates: AucEstimates, groups: Iterable[Sequence[int]]) -> list[Ranking]:
    """Rank each of `groups`, which holds one arm for each design, by descending AUC."""
    arm_index, aucs = estimates.arm_index, estimates.auc.value
    keys = arm_index.swept_keys
    ordered = [sorted(arms, key=lambda arm: -aucs[arm]) for arms in groups]
    differences = iter(
        compute_paired_differences(
            estimates.arm_placements,
            [arm for arms in ordered for arm in arms[1:]],
            [arms[0] for arms in ordered for _ in arms[1:]],
            # The best is selected from the data, so any two designs could have been the pair compared.
            [comb(len(arms), 2) for arms in ordered for _ in arms[1:]],
        )
    )
    zero_difference = Difference(0.0, 0.0, 0.0, 0.0, np.nan, 0.0, 0.0, np.nan, False, None)
    return [
        [
            RankedDesign(
                arm, arm_index.format_name(arm, keys.design), rank, aucs[arm], arms[0], not gap.resolved, gap
            )
            for rank, (arm, gap) in enumerate(
                zip(arms, [zero_difference, *islice(differences, len(arms) - 1)], strict=True), 1
            )
        ]
        for arms in ordered
    ]
