"""Ranking by detectability, under the conditions where the AUC is too near 1 to rank designs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from idealobs.engine.roc.auc import Z_95, Estimate, estimate_auc_variance
from idealobs.engine.roc.divergence import compute_detectability_placements
from idealobs.studies.summary.auc_estimates import MIN_PAIR_COUNT, AucEstimates, FigureOfMerit
from idealobs.studies.summary.best import Basis, Outcome, find_outcomes
from idealobs.studies.summary.dataframes import ArmColumns, build_columns
from idealobs.studies.summary.designs import RankedDesign, rank_groups
from idealobs.studies.summary.headline import Analysis
from idealobs.studies.summary.verdict import NEAR_ONE


def rank_saturated_conditions(analysis: Analysis) -> Analysis:
    """Return `analysis` with each saturated outcome replaced by its ranking by detectability.

    An RMS over patients rewards uneven performance, so it never overrules a resolved difference in AUC.
    """
    saturated = [outcome for outcome in analysis.outcomes if _is_saturated(analysis.estimates, outcome)]
    if not saturated or analysis.estimates.arm_index.study.comparison.rank_by == "lroc":
        return analysis
    estimates = _estimate_detectabilities(analysis.estimates)
    rankings = rank_groups(estimates, ([row.arm for row in outcome.principal] for outcome in saturated))
    outcomes = find_outcomes(estimates, rankings, analysis.bounds, analysis.verdicts)
    by_leader = {
        old.best.arm: new
        for old, new in zip(saturated, outcomes, strict=True)
        if any(row.tied for row in old.principal if row.arm == new.best.arm)
    }
    return analysis._replace(outcomes=[by_leader.get(old.best.arm, old) for old in analysis.outcomes])


def select_detectability_outcomes(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Return those of `outcomes` that are ranked by detectability."""
    return [outcome for outcome in outcomes if outcome.best.ranked_by == FigureOfMerit.DETECTABILITY]


def build_detectability_table(analysis: Analysis) -> pd.DataFrame:
    """Return `Summary.detectability_ranking`."""
    outcomes = select_detectability_outcomes(analysis.outcomes)
    rows = [row for outcome in outcomes for row in outcome.principal]
    estimate = (outcomes[0] if outcomes else analysis).estimates.auc
    arms = [row.arm for row in rows]
    limits = {"detectability_low": estimate.low[arms], "detectability_high": estimate.high[arms]}
    table = ArmColumns(analysis.estimates.table).build_dataframe(
        build_columns(RankedDesign, rows), "observer", "protocol"
    )
    return table.rename(columns={"auc": "detectability"}).assign(**limits)


def _is_saturated(estimates: AucEstimates, outcome: Outcome) -> bool:
    """Detectability is computed from the scores' values, so they must be true log likelihood ratios."""
    arms = [row.arm for row in outcome.principal]
    return bool(
        estimates.pairs >= MIN_PAIR_COUNT
        and outcome.best.auc > NEAR_ONE
        and outcome.best.basis == Basis.EXACT
        and all(estimates.arm_index[arm].true_ratio for arm in arms)
        and np.isfinite(estimates.table.scores.values[arms]).all()
    )


def _estimate_detectabilities(estimates: AucEstimates) -> AucEstimates:
    values = estimates.table.scores.values
    placements = compute_detectability_placements(values[:, 0::2], values[:, 1::2])
    value, variance = estimate_auc_variance(placements)
    error = variance.standard_error
    estimate = Estimate(value, error, np.maximum(value - Z_95 * error, 0), value + Z_95 * error)
    return estimates.replace_figure_of_merit(FigureOfMerit.DETECTABILITY, placements, estimate)
