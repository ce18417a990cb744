"""The arms that give each point's ideal AUC exactly, or bound it from below and above."""

from typing import NamedTuple

import numpy as np

from idealobs.studies.grouping import group_by
from idealobs.studies.models.base import POPULATION
from idealobs.studies.summary.auc_estimates import MIN_PAIR_COUNT, AucEstimates, compute_paired_differences
from idealobs.studies.summary.observer_traits import is_ideal, is_linear

LIST_BOTH_PROTOCOLS = 'list "held_out" and "matched" in background.protocols'


class Bounds(NamedTuple):
    """The arms whose AUCs bound one point's ideal AUC. An exact arm is both `lower` and `upper`.

    In a study without an ideal observer, the first observer's arm counts as exact.
    """

    lower: int | None
    upper: int | None
    """The point's principal arm, if its scores are true likelihood ratios."""
    loose_reason: str = ""
    """Why the principal arm's AUC is not known to be the ideal AUC, and what to change; empty if it is."""
    candidate_count: int = 1
    """The number of arms of which `lower` has the highest AUC, for multiple-comparison adjustment."""
    hint: str = LIST_BOTH_PROTOCOLS
    """The change of settings that would narrow the bounds."""

    @property
    def is_exact(self) -> bool:
        return self.lower is not None and self.lower == self.upper

    @property
    def is_tight(self) -> bool:
        """Whether the AUC is exact, or the bounds are within `comparison.gap_tolerance`."""
        return not self.loose_reason

    def get_role(self, arm: int) -> str:
        """Return "lower" or "upper" if `arm` is that bound, or an empty string if it is exact or neither."""
        return "" if self.is_exact else {self.lower: "lower", self.upper: "upper"}.get(arm, "")


def find_bounds(estimates: AucEstimates) -> dict[int, Bounds]:
    """Return the bounds of every point of `estimates`, by point index."""
    arm_index = estimates.arm_index
    arms_by_point = group_by(arm_index.requested_arms, arm_index.point.__getitem__)
    bounds = {point: _select_arms(estimates, arms) for point, arms in arms_by_point.items()}
    two_sided = {
        point: (upper, lower)
        for point, (lower, upper, *_) in bounds.items()
        if lower is not None and upper is not None and lower != upper
    }
    uppers, lowers = ([arms[side] for arms in two_sided.values()] for side in (0, 1))
    tolerance, name = arm_index.study.comparison.gap_tolerance, estimates.figure_of_merit
    for point, gap in zip(
        two_sided, compute_paired_differences(estimates.arm_placements, uppers, lowers, 1), strict=True
    ):
        if estimates.pairs >= MIN_PAIR_COUNT and gap.high < tolerance:
            continue
        loose_reason = (
            f"the bounds on the ideal {name} are over {tolerance:g} apart; {bounds[point].hint}"
            if gap.low > tolerance
            else f"the bounds on the ideal {name} are not yet known to be within {tolerance:g} of each other"
        )
        bounds[point] = bounds[point]._replace(loose_reason=loose_reason)
    return bounds


def _select_arms(estimates: AucEstimates, arms: list[int]) -> Bounds:
    arm_index, aucs = estimates.arm_index, estimates.auc.value
    principal = arm_index.principal_arm_by_point[arm_index.point[arms[0]]]
    if _is_exact(estimates, principal):
        return Bounds(principal, principal)
    held_out = [arm for arm in arms if arm_index[arm].protocol == "held_out"]
    candidates = sorted(held_out, key=lambda arm: arm_index[arm].database_size or 0)[-1:]
    if estimates.hooks.is_training_out_of_sample():
        candidates += [arm for arm in arms if is_linear(arm_index[arm])]
    lower = max((arm for arm in candidates if np.isfinite(aucs[arm])), key=aucs.__getitem__, default=None)
    if arm_index[principal].true_ratio:
        loose_reason = (
            f"the ideal AUC has only an upper bound; {LIST_BOTH_PROTOCOLS}" if lower is None else ""
        )
        hint = "enlarge the database" if held_out else LIST_BOTH_PROTOCOLS
        return Bounds(lower, principal, loose_reason, len(candidates), hint)
    if arm_index[principal].protocol == "matched":
        return Bounds(lower, None, "the patients are imaged with other projections than the observer's")
    return Bounds(lower, None, f"the ideal AUC has no upper bound; {LIST_BOTH_PROTOCOLS}")


def _is_exact(estimates: AucEstimates, row: int) -> bool:
    """A true likelihood ratio is exact unless its database is only a sample of the population.

    The AUC of a population observer with another prior is exact too, for that observer.
    """
    arm = estimates.arm_index[row]
    is_exhaustive = arm.database_size is None or estimates.hooks.is_database_exhaustive()
    return not is_ideal(arm) or arm.protocol == POPULATION or (arm.true_ratio and is_exhaustive)
