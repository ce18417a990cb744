"""Agreement between repeated scorings: from the true start, or with other chain seeds or subsets."""

from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple

import numpy as np

from idealobs.studies.grouping import group_by
from idealobs.studies.models.base import FIXED
from idealobs.studies.summary.auc_estimates import AucEstimates
from idealobs.studies.summary.observer_traits import is_audit, is_ideal

MAX_LOG_RATIO_DIFFERENCE = 0.6
"""Two estimates of log L disagree if they differ by more than this, and by more than their errors allow."""


class AuditResult(NamedTuple):
    """One row of `Summary.audit`. The strings are the column names."""

    arm: Annotated[int, "arm"]
    cases: Annotated[int, "cases"]
    mean_difference: Annotated[float, "mean_difference"]
    rms_difference: Annotated[float, "rms_difference"]
    largest_difference: Annotated[float, "largest_difference"]
    within_two_errors: Annotated[float, "within_two_errors"]
    disagreeing: Annotated[int, "disagreeing"]


class AucSpread(NamedTuple):
    """One row of `Summary.chain_seeds` or `Summary.fixed_subsets`. The strings are the column names."""

    arm: Annotated[int, "arm"]
    repeats: Annotated[int, "repeats"]
    auc_mean: Annotated[float, "auc_mean"]
    auc_sd: Annotated[float, "auc_sd"]
    auc_min: Annotated[float, "auc_min"]
    auc_max: Annotated[float, "auc_max"]


def compare_audits(estimates: AucEstimates) -> list[AuditResult]:
    """Compare each audit arm of `estimates` with the principal arm of its point, case by case."""
    arm_index, (values, errors, flags) = estimates.arm_index, estimates.table.scores
    results = []
    for audit in arm_index.find_arms(is_audit):
        arm = arm_index.principal_arm_by_point[arm_index.point[audit]]
        cases = np.flatnonzero(np.isfinite(values[audit]))
        if not len(cases):
            continue
        difference = values[arm, cases] - values[audit, cases]
        size, error = np.abs(difference), np.hypot(errors[arm, cases], errors[audit, cases])
        unflagged = (flags[arm, cases] | flags[audit, cases]) == 0
        results.append(
            AuditResult(
                arm,
                len(cases),
                mean_difference=float(difference.mean()),
                rms_difference=float(np.sqrt(np.mean(size**2))),
                largest_difference=float(size.max()),
                within_two_errors=float(np.mean(size <= 2 * error)),
                disagreeing=int(np.sum(unflagged & (size > np.maximum(MAX_LOG_RATIO_DIFFERENCE, 3 * error)))),
            )
        )
    return results


def compute_chain_seed_spreads(estimates: AucEstimates) -> list[AucSpread]:
    """Return the spread of the AUC of each ideal arm that was repeated with other chain seeds."""
    arms = estimates.arm_index.find_arms(lambda arm: is_ideal(arm) and arm.protocol != FIXED)
    return compute_spreads(estimates, arms, min_repeat_count=2)


def compute_spreads(estimates: AucEstimates, arms: Iterable[int], min_repeat_count: int) -> list[AucSpread]:
    """Return the spread of each group of `min_repeat_count` or more `arms` that differ only in `repeat`."""
    arm_index = estimates.arm_index
    groups = group_by(
        arms, lambda arm: (arm_index.point[arm], arm_index[arm].database_size, arm_index[arm].protocol)
    )
    return [_compute_spread(estimates, group) for group in groups.values() if len(group) >= min_repeat_count]


def _compute_spread(estimates: AucEstimates, arms: Sequence[int]) -> AucSpread:
    aucs = estimates.auc.value.take(arms)
    sd = float(aucs.std(ddof=1)) if len(arms) > 1 else np.nan
    return AucSpread(arms[0], len(arms), float(aucs.mean()), sd, float(aucs.min()), float(aucs.max()))
