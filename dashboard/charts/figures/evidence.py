"""The figures of one arm. They read every score, so a page builds them in a background thread."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from idealobs.dashboard.charts import evidence
from idealobs.dashboard.charts.figures.arms import ArmTable
from idealobs.dashboard.charts.figures.figure import Figure
from idealobs.studies import summary
from idealobs.studies.score_table import ScoreTable
from idealobs.studies.summary.checks import CHECKS

_MAX_OTHER_CURVES = 7
_JUDGED_CHECKS = CHECKS[2:5]
_MOMENT_CHECKS = {
    "mean-check": (CHECKS[0], "Mean of L without the signal"),
    "variance-check": (CHECKS[1], "Mean with the signal, less variance without"),
}


def build_evidence_figures(
    arms: ArmTable, scores: ScoreTable, visible_arms: Sequence[int], arm: int
) -> Iterator[Figure]:
    """Yield the ROC curves, score histograms and paired differences of `arm`, if it has an AUC."""
    row = arms[arm]
    if row["auc"] is None:
        return
    matching_arms = arms.find_matching_arms(
        arm, ["observer", "protocol", "database_size", *arms.keys], visible_arms
    )
    nearest = sorted(
        (other for other in matching_arms if other != arm and arms[other]["auc"] is not None),
        key=lambda other: abs(other - arm),
    )
    yield _build_roc_figure(arms, scores, arm, nearest)
    if arms.summary.localization:
        yield _build_lroc_figure(arms, scores, arm, nearest)
    is_ratio = row["observer"] in ("ideal", "background_known")
    yield Figure(
        "score-histograms",
        f"Scores of {row['system']}",
        "The less the two classes overlap, the higher the AUC. The end bins hold the outliers too.",
        arms.label_table(arm, summary.compute_histogram(scores, arm)),
        partial(
            evidence.score_histograms, score=evidence.LOG_RATIO if is_ratio else "Score (arbitrary units)"
        ),
        arms.format_name(arm),
    )
    if others := arms.find_neighbors(arm, visible_arms):
        table = summary.compare_with_arms(scores, arm, list(others))
        table = table.assign(
            other_label=list(others.values()), system=[arms[other]["system"] for other in others]
        )
        yield Figure(
            "paired-differences",
            "Paired differences",
            "Each row but the leader's changes one thing; right of zero, this arm is better. Arms share "
            "their cases, so these 95% intervals, each for its own comparison, are tighter than the "
            "AUCs' bars suggest.",
            arms.label_table(arm, table),
            evidence.paired_differences,
            arms.format_name(arm),
        )


def _build_roc_figure(arms: ArmTable, scores: ScoreTable, arm: int, others: Sequence[int]) -> Figure:
    curves = [
        (other, "empirical", summary.roc_curve(scores, other, 150))
        for other in sorted([arm, *others[:_MAX_OTHER_CURVES]])
    ]
    fit = summary.fit_arm_binormal(scores, arm)
    if fit.degenerate:
        fit_caption = f"There is no binormal fit: {fit.degenerate.rstrip('.')}."
    else:
        curves.append((arm, evidence.BINORMAL, pd.DataFrame(fit.compute_curve()._asdict())))
        fit_caption = f"The binormal fit has a = {fit.a:.2f}, b = {fit.b:.2f} and an AUC of {fit.auc:.3f}."
    parts = [arms.label_table(other, curve.assign(curve=kind)) for other, kind, curve in curves]
    return Figure(
        "roc-curves",
        "ROC curves" if others else "ROC curve",
        f"Signals found against false alarms, as the threshold falls. {fit_caption}"
        + _describe_omitted_curves(others),
        pd.concat(parts, ignore_index=True),
        evidence.roc_curves,
        arms.format_name(arm),
    )


def _build_lroc_figure(arms: ArmTable, scores: ScoreTable, arm: int, others: Sequence[int]) -> Figure:
    curves = [
        arms.label_table(other, summary.compute_lroc_curve(scores, other))
        for other in sorted([arm, *others[:_MAX_OTHER_CURVES]])
    ]
    return Figure(
        "lroc-curves",
        "LROC curves" if others else "LROC curve",
        "Signals found at the right location against false alarms. A curve ends at the fraction localized "
        "correctly; the dotted line is guessing." + _describe_omitted_curves(others),
        pd.concat(curves, ignore_index=True),
        partial(evidence.roc_curves, location_count=scores.study.location_count),
        arms.format_name(arm),
    )


def _describe_omitted_curves(others: Sequence[int]) -> str:
    note = f" {_MAX_OTHER_CURVES + 1} of {len(others) + 1} systems are drawn; filter to see others."
    return note * (len(others) > _MAX_OTHER_CURVES)


def build_convergence_figures(arms: ArmTable, scores: ScoreTable, arm: int) -> Iterator[Figure]:
    """Yield the AUC of `arm` and, for a true likelihood ratio, each check, against the pair count."""
    if arms[arm]["auc"] is None:
        return
    yield Figure(
        "auc-by-pairs",
        "AUC against the number of pairs",
        "The estimate from the first so many pairs, with its 95% interval. It should settle inside the band.",
        arms.label_table(arm, summary.compute_running_aucs(scores, arm)),
        evidence.auc_by_pairs,
        arms.format_name(arm),
    )
    checks = arms.label_table(arm, summary.compute_running_checks(scores, arm))
    if checks.empty:
        return
    yield Figure(
        "consistency-checks",
        "Consistency checks",
        "Identities that any true likelihood ratio L obeys. Sound scores wander between the dashed lines; "
        "faulty ones drift away as pairs are added.",
        checks[checks["check"].isin(_JUDGED_CHECKS)],
        evidence.departures_by_pairs,
        arms.format_name(arm),
    )
    for name, (check, title) in _MOMENT_CHECKS.items():
        yield Figure(
            name,
            title,
            "It should tend to 1, but a few huge ratios dominate it, so the verdict does not rest on it. "
            "The band is one standard error, cut short where that would dwarf the values.",
            checks[checks["check"] == check],
            evidence.check_by_pairs,
            arms.format_name(arm),
        )
