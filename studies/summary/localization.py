"""LROC results of a study whose signal has several possible locations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from idealobs.engine.array_types import BoolArray, Float64Array, Int64Array
from idealobs.engine.roc import lroc
from idealobs.engine.roc.auc import Placements, auc
from idealobs.engine.scores import LocalizedScores
from idealobs.studies.errors import InputError
from idealobs.studies.score_table import ScoreTable
from idealobs.studies.summary import text
from idealobs.studies.summary.auc_estimates import (
    FigureOfMerit,
    compute_paired_differences,
)
from idealobs.studies.summary.best import build_best_table, find_outcomes
from idealobs.studies.summary.bounds import find_bounds
from idealobs.studies.summary.dataframes import (
    ARM_IDENTITY,
    ArmColumns,
    Columns,
    build_columns,
    build_difference_columns,
    create_typed_array,
)
from idealobs.studies.summary.designs import RankedDesign, rank_designs
from idealobs.studies.summary.headline import Analysis, format_answer, format_headline
from idealobs.studies.summary.hooks import ModelSection

if TYPE_CHECKING:
    from idealobs.studies.summary.summary import Summary

TABLE_NAMES = ("lroc_ranking", "lroc_rivals", "locations")


def compute_lroc_curve(table: ScoreTable, arm: int, max_point_count: int = 150) -> pd.DataFrame:
    """Return the `false_positive_fraction` and `localized_fraction` of the LROC curve of row `arm`."""
    absent, present, is_localized = _split_ratings(table)
    curve = lroc.compute_lroc_curve(absent[arm], present[arm], is_localized[arm], max_point_count)
    return pd.DataFrame({"false_positive_fraction": curve[0], "localized_fraction": curve[1]})


def add_localization_results(summary: "Summary", analysis: Analysis) -> "Summary":
    """Return `summary` with LROC columns, tables and text, if the scores of `analysis` have locations."""
    table, arm_index = analysis.estimates.table, analysis.estimates.arm_index
    if not isinstance(table.scores, LocalizedScores):
        return summary
    absent, present, is_localized = _split_ratings(table)
    roc = analysis.estimates.arm_placements
    clusters = roc.patients, roc.pool_factors
    placements = Placements(*lroc.compute_lroc_placements(absent, present, is_localized)[:2], *clusters)
    estimates = analysis.estimates.replace_figure_of_merit(
        FigureOfMerit.LROC_AREA, placements, auc(placements)
    )
    fraction = auc(
        Placements(*lroc.compute_localization_placements(is_localized, table.pairs)[:2], *clusters)
    )
    arms = summary.arms.copy()
    for name, estimate in {"lroc_auc": estimates.auc, "localized_fraction": fraction}.items():
        for suffix, values in {"": estimate.value, "_low": estimate.low, "_high": estimate.high}.items():
            arms[name + suffix] = values[arms["arm"].to_numpy()]

    rankings, arm_columns = rank_designs(estimates), ArmColumns(table)
    ranking_columns = build_columns(RankedDesign, [row for ranking in rankings for row in ranking])
    other_arms, ideal_arms = summary.rivals["arm"].tolist(), summary.rivals["ideal_arm"].tolist()
    differences = compute_paired_differences(
        estimates.arm_placements, other_arms, ideal_arms, len(other_arms)
    )
    comparison_columns = {name: summary.rivals[name].to_numpy() for name in ("arm", "ideal_arm")}
    tables = {
        "lroc_ranking": arm_columns.build_dataframe(ranking_columns, *ARM_IDENTITY).rename(
            columns={"auc": "lroc_auc"}
        ),
        "lroc_rivals": arm_columns.build_dataframe(
            comparison_columns | build_difference_columns(differences), *ARM_IDENTITY
        ),
        "locations": arm_columns.build_dataframe(
            _count_by_location(table.scores, arm_index.requested_arms, table.study.location_names),
            *ARM_IDENTITY,
        ),
    }

    bounds = find_bounds(estimates)
    outcomes = find_outcomes(estimates, rankings, bounds, analysis.verdicts)
    lroc_analysis = analysis._replace(
        estimates=estimates, bounds=bounds, outcomes=outcomes, model_section=ModelSection()
    )
    summary = replace(summary, arms=arms, localization=tables)
    if table.study.comparison.rank_by == "roc":
        return replace(summary, findings=(f"{format_answer(lroc_analysis)}.", *summary.findings))
    return replace(
        summary,
        arms=arms.assign(best=arms["arm"].isin([best.arm for best, *_ in outcomes if best.optimum])),
        best=build_best_table(analysis.estimates, outcomes),
        headline=format_headline(lroc_analysis),
        findings=(
            f"By ROC area: {format_answer(analysis)}.",
            *text.generate_findings(analysis._replace(outcomes=outcomes)),
        ),
        warnings=tuple(text.generate_warnings(analysis._replace(outcomes=outcomes))),
    )


def _split_ratings(table: ScoreTable) -> tuple[Float64Array, Float64Array, BoolArray]:
    """Return the signal-absent ratings, the signal-present ones, and which of those are localized."""
    if not isinstance(table.scores, LocalizedScores):
        raise InputError("LROC analysis needs a study whose signal location has two or more choices.")
    absent, present = table.scores.localizations[:, 0::2], table.scores.localizations[:, 1::2]
    return absent["rating"], present["rating"], present["location"] == present["true_location"]


def _count_by_location(
    scores: LocalizedScores, arms: Sequence[int], location_names: Sequence[str]
) -> Columns:
    """Return the columns of the table `locations`, with one row for each of `arms` and each location."""
    location_count = len(location_names)
    absent, present = scores.localizations[list(arms), 0::2], scores.localizations[list(arms), 1::2]

    def count_cases(indices: Int64Array) -> Int64Array:
        """Count each location in each row of `indices`, ignoring -1."""
        return np.concatenate([np.bincount(row[row >= 0], minlength=location_count) for row in indices])

    truth = present["true_location"]
    case_counts, localized_counts = (
        count_cases(truth),
        count_cases(np.where(present["location"] == truth, truth, -1)),
    )
    return {
        "arm": np.repeat(arms, location_count),
        "location_index": np.tile(np.arange(location_count), len(arms)),
        "location": create_typed_array(list(location_names) * len(arms), "str"),
        "cases": case_counts,
        "localized": localized_counts,
        "localized_fraction": localized_counts / np.where(case_counts, case_counts, np.nan),
        "absent_reports": count_cases(absent["location"]),
    }
