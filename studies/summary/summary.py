"""`Summary`, and its computation from a score table."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from idealobs.engine.roc.auc import compute_detectability
from idealobs.studies.score_table import ScoreTable
from idealobs.studies.summary import localization, repeats, text
from idealobs.studies.summary.auc_estimates import MIN_PAIR_COUNT, AucEstimates
from idealobs.studies.summary.best import build_best_table, find_outcomes
from idealobs.studies.summary.bounds import find_bounds
from idealobs.studies.summary.checks import CheckResults, run_checks
from idealobs.studies.summary.database_size import BoundGap, RequiredSize
from idealobs.studies.summary.dataframes import (
    ARM_IDENTITY,
    ArmColumns,
    build_columns,
    create_typed_array,
    deserialize_dataframe,
    serialize_dataframe,
)
from idealobs.studies.summary.designs import RankedDesign, rank_designs
from idealobs.studies.summary.detectability import build_detectability_table, rank_saturated_conditions
from idealobs.studies.summary.doses import EqualDose, compute_equal_doses
from idealobs.studies.summary.headline import Analysis, format_headline
from idealobs.studies.summary.observer_comparison import ObserverComparison, compare_observers
from idealobs.studies.summary.verdict import NEAR_ONE, Verdict, compute_verdicts

SUMMARY_VERSION = 9
"""Increment it whenever the same scores would give another summary."""


@dataclass(frozen=True, eq=False)
class Summary:
    """Sentences and labels hold users' names as typed, so show them as plain text.

    Every table has its columns even when it has no rows. Each starts with `system` and one column for each
    swept key, and has an `arm` column: a row of the `ScoreTable`, and the key to `arms`. Intervals are 95%.
    The *paired columns* are the fields of `engine.roc.paired.Difference`: `difference`, `standard_error`,
    `low`, `high`, `p_value`, `adjusted_low`, `adjusted_high`, `adjusted_p_value`, `resolved`, `more_pairs`.
    The *metrics* are those of the systems' `SystemDescription`, such as `fwhm_mm`. `checks`, `best`, `doses`,
    `fixed_subsets`, `chain_seeds` and `audit` also have `observer`, `database_size` and `protocol`.
    """

    pairs: int
    headline: str
    """One sentence with the answer and the verdict."""
    verdict: str
    """A value of `Verdict` for the study as a whole; empty if it has no ideal observer."""
    findings: tuple[str, ...]
    """Sentences with the secondary results."""
    warnings: tuple[str, ...]
    """Sentences with the limitations of the result, and advice."""
    caveats: tuple[str, ...]
    """The model's own limitations, which apply to all of its results."""

    arms: pd.DataFrame
    """One row for each arm that the study requests. Unlike the other tables, it starts with `system`,
    `observer`, `database_size`, `protocol`, `pairs`, `auc`, `standard_error`, `auc_low`, `auc_high` and
    `flagged` (a count of cases). Then come the swept keys, `arm`, `point`, `label` (unique), `principal`
    (true for the one arm that represents its point), `best` (true for an `optimum` of `best`), `bound`
    ("lower" or "upper" for the arms that bound an ideal AUC that is not exact), the metrics, `d_a`,
    `efficiency` (as in `rivals`), `sharper_auc`, `sharper_low` and `sharper_high` (only where valid),
    `verdict` and `reason` (the ideal observer only)."""
    checks: pd.DataFrame
    """Six rows for each true likelihood ratio: `database_size`, `protocol`, `arm`, `check` (its name),
    `value`, `standard_error`, `expected`, `z`, `judged` (whether the verdict rests on it) and `failed`."""
    rivals: pd.DataFrame
    """Each other observer, a user's own included, minus the ideal one: `observer`, `arm`, `ideal_arm`,
    `ideal_label`, `efficiency`, `efficiency_low`, `efficiency_high`, the paired columns and `note` (why the
    efficiency is NaN, where the ideal arm is a bound that is not tight)."""
    ranking: pd.DataFrame
    """With two or more designs, each one's rank under each condition (swept values that are no part of a
    design, such as dose), observer and protocol at its largest size: `observer`, `protocol`, `database_size`,
    the metrics, `arm`, `design` (a name), `rank` (from 1), `auc`, `best_arm`, `tied` (true for the best too)
    and the paired columns, for this design minus the best."""
    detectability_ranking: pd.DataFrame
    """The principal arms of each condition whose best AUC is over 0.98, if they are exact ideal observers:
    as `ranking`, with `detectability`, `detectability_low` and `detectability_high` in place of `auc`."""
    best: pd.DataFrame
    """The principal ranking's leader under each condition: `arm`, `condition` (as text; empty if there is
    only one), `design`, `auc`, `tied` (names), `more_pairs` (to settle the closest tie), `firm`, `reason`
    (why it is provisional), `edge` (the swept keys at whose first or last value it lies),
    `held_out_design` (the leader under the lower bound, if there are two bounds), `basis` (a value of
    `best.Basis`), `optimum` (false if `design` only leads under bounds that are not tight) and `ranked_by`
    ("AUC", "LROC area" or "detectability")."""
    doses: pd.DataFrame
    """With a swept dose, one row for each other design and reference dose: the metrics,
    `arm`, `design`, `reference`, `reference_arm`, `reference_dose`, `dose` (which gives the design the same
    AUC; in the swept key's unit, or MBq s if both are swept), `dose_low`, `dose_high`, `ratio` and `note`
    (empty, "extrapolated", or why `dose` is NaN)."""
    gaps: pd.DataFrame
    """The two bounds at each size: `database_size`, `arm` (the upper bound's), `lower_arm`, `auc_lower`,
    `auc_upper`, and their paired `gap`, `standard_error`, `gap_low` and `gap_high`."""
    sizes: pd.DataFrame
    """One row for each point that has both bounds: the metrics, `arm`, `answer` ("enough", "pool too small"
    or "too few pairs"), `size_needed` (if enough), `largest_size`, and `gap`, `gap_low`, `gap_high` there."""
    fixed_subsets: pd.DataFrame
    """The spread between fixed databases of one size: `database_size`, `arm` (the first of them), `repeats`,
    `auc_mean`, `auc_sd`, `auc_min` and `auc_max`."""
    chain_seeds: pd.DataFrame
    """The spread between chain seeds on the same images: `protocol` and the columns of `fixed_subsets`."""
    audit: pd.DataFrame
    """The ideal arm's log L minus that from a start at the truth: `arm`, `cases`, `mean_difference`,
    `rms_difference`, `largest_difference`, `within_two_errors` (a fraction) and `disagreeing` (unflagged
    cases
    that differ by over 0.6 and three standard errors)."""
    localization: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """Empty unless the signal's location has choices. Each table identifies its arms. `lroc_ranking` is as
    `ranking`, with `lroc_auc`; `lroc_rivals` has `ideal_arm` and the paired columns for the LROC area;
    `locations` has `location_index`, `location` (its name), `cases` (signal-present), `localized`,
    `localized_fraction` and `absent_reports`. `arms` then ends with `lroc_auc` and `localized_fraction`, each
    with `_low` and `_high`."""

    @property
    def notes(self) -> tuple[str, ...]:
        """Every sentence after the headline."""
        return self.findings + self.warnings + self.caveats

    @property
    def is_saturated(self) -> bool:
        """Whether an exact AUC is too near 1 to rank designs."""
        arms = self.arms[self.arms["principal"] & ~self.arms["bound"].isin(["lower", "upper"])]
        return self.pairs >= MIN_PAIR_COUNT and bool((arms["auc"] > NEAR_ONE).any())

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table by its name, the empty ones too."""
        return {
            "arms": self.arms,
            "checks": self.checks,
            "rivals": self.rivals,
            "ranking": self.ranking,
            "detectability_ranking": self.detectability_ranking,
            "best": self.best,
            "doses": self.doses,
            "gaps": self.gaps,
            "sizes": self.sizes,
            "fixed_subsets": self.fixed_subsets,
            "chain_seeds": self.chain_seeds,
            "audit": self.audit,
            **self.localization,
        }

    def to_json(self) -> str:
        """Serialize the summary for the store."""
        values = {
            "pairs": self.pairs,
            "headline": self.headline,
            "verdict": self.verdict,
            "findings": self.findings,
            "warnings": self.warnings,
            "caveats": self.caveats,
        }
        return json.dumps(values | self.tables, default=serialize_dataframe, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Deserialize `text`, the result of `to_json`."""
        values = json.loads(text)
        return cls(
            pairs=values["pairs"],
            headline=values["headline"],
            verdict=values["verdict"],
            findings=tuple(values["findings"]),
            warnings=tuple(values["warnings"]),
            caveats=tuple(values["caveats"]),
            arms=deserialize_dataframe(values["arms"]),
            checks=deserialize_dataframe(values["checks"]),
            rivals=deserialize_dataframe(values["rivals"]),
            ranking=deserialize_dataframe(values["ranking"]),
            detectability_ranking=deserialize_dataframe(values["detectability_ranking"]),
            best=deserialize_dataframe(values["best"]),
            doses=deserialize_dataframe(values["doses"]),
            gaps=deserialize_dataframe(values["gaps"]),
            sizes=deserialize_dataframe(values["sizes"]),
            fixed_subsets=deserialize_dataframe(values["fixed_subsets"]),
            chain_seeds=deserialize_dataframe(values["chain_seeds"]),
            audit=deserialize_dataframe(values["audit"]),
            localization={
                name: deserialize_dataframe(values[name])
                for name in localization.TABLE_NAMES
                if name in values
            },
        )


def compute_summary(table: ScoreTable) -> Summary:
    """Compute the summary of `table`, which must have at least two pairs."""
    estimates = AucEstimates(table)
    arm_index = estimates.arm_index
    true_ratios = [arm for arm in arm_index.ideal_arms if arm_index[arm].true_ratio]
    check_results = run_checks(table.scores, estimates.arm_placements, true_ratios, len(true_ratios))
    bounds = find_bounds(estimates)
    audits, comparisons = repeats.compare_audits(estimates), compare_observers(estimates, bounds)
    verdicts = compute_verdicts(estimates, check_results, audits, comparisons)
    ranked = rank_designs(estimates)
    section = estimates.hooks.build_section(estimates)
    analysis = Analysis(
        estimates,
        bounds,
        verdicts,
        find_outcomes(estimates, ranked, bounds, verdicts),
        compute_equal_doses(estimates, bounds),
        section,
        comparisons,
        audits,
        repeats.compute_chain_seed_spreads(estimates),
    )
    analysis, arm_columns = rank_saturated_conditions(analysis), ArmColumns(table)

    def build_table(row_type: type, rows: Sequence[Any], *extra_names: str) -> pd.DataFrame:
        return arm_columns.build_dataframe(build_columns(row_type, rows), *extra_names)

    ranked_designs = [row for ranking in ranked for row in ranking]
    summary = Summary(
        table.pairs,
        format_headline(analysis),
        str(analysis.verdict or ""),
        tuple(text.generate_findings(analysis)),
        tuple(text.generate_warnings(analysis)),
        tuple(table.caveats),
        arms=_build_arms_table(analysis, check_results, arm_columns),
        checks=arm_columns.build_dataframe(check_results.to_columns(), *ARM_IDENTITY),
        rivals=build_table(ObserverComparison, comparisons, "observer"),
        ranking=build_table(
            RankedDesign, ranked_designs, "observer", "protocol", "database_size", *arm_index.metric_names
        ),
        detectability_ranking=build_detectability_table(analysis),
        best=build_best_table(estimates, analysis.outcomes),
        doses=build_table(EqualDose, analysis.doses, *ARM_IDENTITY, *arm_index.metric_names),
        gaps=build_table(BoundGap, section.gaps, "database_size"),
        sizes=build_table(RequiredSize, section.sizes, *arm_index.metric_names),
        fixed_subsets=build_table(repeats.AucSpread, section.fixed_subsets, *ARM_IDENTITY),
        chain_seeds=build_table(repeats.AucSpread, analysis.chain_seeds, *ARM_IDENTITY),
        audit=build_table(repeats.AuditResult, audits, *ARM_IDENTITY),
    )
    return localization.add_localization_results(summary, analysis)


def _build_arms_table(
    analysis: Analysis, check_results: CheckResults, arm_columns: ArmColumns
) -> pd.DataFrame:
    estimates, verdicts = analysis.estimates, analysis.verdicts
    arm_index, arms = estimates.arm_index, estimates.arm_index.requested_arms

    def build_column(values: Mapping[int, Any], dtype: str = "float64") -> Any:
        return create_typed_array([values.get(arm) for arm in arms], dtype)

    valid = [
        (index, arm)
        for index, arm in enumerate(check_results.arms)
        if estimates.pairs >= MIN_PAIR_COUNT and verdicts[arm].verdict is not Verdict.NOT_TRUSTWORTHY
    ]
    sharper, _, sharper_low, sharper_high = (
        build_column({arm: part[index] for index, arm in valid}) for part in check_results.sharper
    )
    aucs, error, low, high = (part[arms] for part in estimates.auc)
    columns = arm_columns.select_columns(arms, ["system", "observer", "database_size", "protocol"])
    columns |= {"pairs": np.full(len(arms), estimates.pairs), "auc": aucs, "standard_error": error}
    columns |= {"auc_low": low, "auc_high": high}
    columns |= {"flagged": np.count_nonzero(estimates.table.scores.flags, axis=1)[arms]}
    columns |= (
        arm_columns.select_columns(arms, list(arm_index.swept))
        | {"arm": create_typed_array(arms, "int64")}
        | arm_columns.select_columns(arms, ["point"])
    )
    columns |= {"label": create_typed_array([arm_index.format_label(arm) for arm in arms], "str")}
    columns |= {"principal": np.isin(arms, list(arm_index.principal_arm_by_point.values()))}
    columns |= {"best": np.isin(arms, [best.arm for best, *_ in analysis.outcomes if best.optimum])}
    columns |= {"bound": create_typed_array([analysis.get_bounds(arm).get_role(arm) for arm in arms], "str")}
    columns |= arm_columns.select_columns(arms, arm_index.metric_names) | {
        "d_a": compute_detectability(aucs),
        "efficiency": build_column(
            {comparison.arm: comparison.efficiency for comparison in analysis.observer_comparisons}
        ),
        "sharper_auc": sharper,
        "sharper_low": sharper_low,
        "sharper_high": sharper_high,
        "verdict": build_column({arm: result.verdict.value for arm, result in verdicts.items()}, "str"),
        "reason": build_column({arm: result.reason for arm, result in verdicts.items()}, "str"),
    }
    return pd.DataFrame(columns, copy=False)
