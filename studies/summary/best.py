"""The leading design under each condition, and whether the bounds establish it."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from math import comb
from typing import Annotated, NamedTuple

import pandas as pd

from idealobs.studies.summary.arm_index import ArmIndex
from idealobs.studies.summary.auc_estimates import (
    MIN_PAIR_COUNT,
    AucEstimates,
    FigureOfMerit,
    compute_paired_differences,
)
from idealobs.studies.summary.bounds import Bounds
from idealobs.studies.summary.dataframes import ARM_IDENTITY, ArmColumns, build_columns
from idealobs.studies.summary.designs import Ranking, rank_groups
from idealobs.studies.summary.verdict import (
    MAX_USEFUL_PAIRS,
    NEAR_ONE,
    Verdict,
    VerdictResult,
    describe_auc_saturation,
)


class Basis(StrEnum):
    """The evidence for a ranking's leader."""

    EXACT = "exact"
    SEPARATED = "bounds separate"
    """The leader's lower bound significantly exceeds every other design's upper bound."""
    AGREE = "bounds agree"
    DISAGREE = "bounds disagree"
    UNBOUNDED = "a bound is missing"


class BestDesign(NamedTuple):
    """One row of `Summary.best`. The strings are the column names."""

    arm: Annotated[int, "arm"]
    condition: Annotated[str, "condition"]
    design: Annotated[str, "design"]
    auc: Annotated[float, "auc"]
    tied: Annotated[str, "tied"]
    more_pairs: Annotated[int | None, "more_pairs"]
    firm: Annotated[bool, "firm"]
    reason: Annotated[str, "reason"]
    edge: Annotated[str, "edge"]
    held_out_design: Annotated[str, "held_out_design"]
    basis: Annotated[str, "basis"]
    optimum: Annotated[bool, "optimum"]
    ranked_by: Annotated[str, "ranked_by"]


class Outcome(NamedTuple):
    """One condition's row of `Summary.best`, with the rankings behind it."""

    best: BestDesign
    principal: Ranking
    """By the exact AUC or the upper bound, wherever the study has one."""
    lower: Ranking
    """By the lower bound; empty unless every design has two distinct bounds."""
    estimates: AucEstimates
    """Of the figure of merit of both rankings."""


def find_outcomes(
    estimates: AucEstimates,
    ranked: Sequence[Ranking],
    bounds: Mapping[int, Bounds],
    verdicts: Mapping[int, VerdictResult],
) -> list[Outcome]:
    """Return one outcome for each condition with two or more designs.

    `ranked` holds all rankings, `bounds` is keyed by point index and `verdicts` by arm.
    """
    arm_index = estimates.arm_index
    keys, principal_arms = arm_index.swept_keys, set(arm_index.principal_arm_by_point.values())
    failure_by_condition = {
        arm_index.get_swept_values(
            arm, keys.condition
        ): f"the scores of {arm_index.format_name(arm, keys.design)} are not trustworthy"
        for arm, result in verdicts.items()
        if result.verdict is Verdict.NOT_TRUSTWORTHY
    }
    blocking_reason = estimates.hooks.get_ranking_blocking_reason()
    outcomes = []
    for ranking in (ranking for ranking in ranked if ranking[0].arm in principal_arms):
        leader, design_bounds = ranking[0], [bounds[arm_index.point[row.arm]] for row in ranking]
        basis, lower, bounds_reason = _compare_bounds(estimates, ranking, design_bounds)
        is_tight = all(bound.is_tight for bound in design_bounds)
        is_optimum = not blocking_reason and (
            basis is Basis.SEPARATED or (is_tight and basis != Basis.DISAGREE)
        )
        ties = [row for row in ranking[1:] if row.tied]
        all_ties = ties + [row for row in lower[1:] if row.tied]
        reason = (
            blocking_reason
            or failure_by_condition.get(arm_index.get_swept_values(leader.arm, keys.condition))
            or _check_scores(estimates, leader.arm, verdicts)
            or bounds_reason
            or (f"{all_ties[0].design} is statistically tied with the leader" if all_ties else "")
        )
        edge_keys = [key for key in keys.design if is_optimum and _is_at_edge(arm_index, ranking, key)]
        best = BestDesign(
            leader.arm,
            arm_index.format_settings(leader.arm, keys.condition),
            leader.design,
            leader.auc,
            tied="; ".join(dict.fromkeys(row.design for row in all_ties if row.design != leader.design)),
            more_pairs=ties[0].from_best.more_pairs if ties and is_tight else None,
            firm=not reason,
            reason=reason,
            edge=", ".join(edge_keys),
            held_out_design=lower[0].design if lower else "",
            basis=basis.value,
            optimum=is_optimum,
            ranked_by=estimates.figure_of_merit.value,
        )
        outcomes.append(Outcome(best, ranking, lower, estimates))
    return outcomes


def build_best_table(estimates: AucEstimates, outcomes: Sequence[Outcome]) -> pd.DataFrame:
    """Return `Summary.best`. Its `auc` is that of `estimates`, whatever figure of merit ranks `outcomes`."""
    rows = [best._replace(auc=estimates.auc.value[best.arm]) for best, *_ in outcomes]
    return ArmColumns(estimates.table).build_dataframe(build_columns(BestDesign, rows), *ARM_IDENTITY)


def _compare_bounds(
    estimates: AucEstimates, ranking: Ranking, bounds: Sequence[Bounds]
) -> tuple[Basis, Ranking, str]:
    """Return the basis, the ranking by lower bound, and the reason why the result is not firm, if any."""
    if all(bound.is_exact for bound in bounds):
        return Basis.EXACT, [], ""
    if incomplete := [bound for bound in bounds if bound.lower is None or bound.upper is None]:
        return Basis.UNBOUNDED, [], incomplete[0].loose_reason
    lower_arms = [bound.lower for bound in bounds if bound.lower is not None]
    (lower,) = rank_groups(estimates, [lower_arms])
    leader, *competitors = ranking
    if lower[0].design != leader.design:
        reason = f"the lower bound favours {lower[0].design} and the upper {leader.design}"
        is_tight = all(bound.is_tight for bound in bounds)
        return Basis.DISAGREE, lower, reason if is_tight else f"{reason}; {bounds[0].hint}"
    # The data select the leader and its lower bound, so each possible selection counts as a comparison.
    comparison_count = comb(len(ranking), 2) * bounds[0].candidate_count
    competitor_arms = [row.arm for row in competitors]
    margins = compute_paired_differences(
        estimates.arm_placements, lower_arms[:1] * len(competitors), competitor_arms, comparison_count
    )
    for competitor, margin in zip(competitors, margins, strict=True):
        if not (margin.resolved and margin.difference > 0):
            do_pairs_help = margin.difference > 0 and 0 < (margin.more_pairs or 0) <= MAX_USEFUL_PAIRS
            hint = "add pairs" if do_pairs_help else bounds[0].hint
            reason = (
                f"the lower bound of {leader.design} does not significantly exceed the upper bound of "
                f"{competitor.design}; {hint}"
            )
            return Basis.AGREE, lower, reason
    return Basis.SEPARATED, lower, ""


def _is_at_edge(arm_index: ArmIndex, ranking: Ranking, key: str) -> bool:
    values = [arm_index.swept[key][row.arm] for row in ranking]
    numbers = [value for value in values if not isinstance(value, bool | str)]
    return len(set(numbers)) > 1 and values[0] in (min(numbers), max(numbers))


def _check_scores(estimates: AucEstimates, arm: int, verdicts: Mapping[int, VerdictResult]) -> str:
    """Return the reason why the scores of `arm` support no firm result; empty if they do."""
    if estimates.pairs < MIN_PAIR_COUNT:
        return "there are too few pairs to rank anything"
    name = estimates.figure_of_merit
    # The LROC area's chance level is below 0.5, and detectability does not saturate.
    can_saturate = name is FigureOfMerit.AUC or (
        name is FigureOfMerit.LROC_AREA and estimates.auc.value[arm] > NEAR_ONE
    )
    if can_saturate and (extreme := describe_auc_saturation(estimates, arm)):
        return f"the best {name} is {extreme}"
    reasons = {
        Verdict.TOO_FEW_PAIRS: "there are too few pairs to check the scores",
        Verdict.UNCHECKED: "the scores cannot be checked",
    }
    return reasons.get(verdicts[arm].verdict, "") if arm in verdicts else ""
