"""The findings and warnings of a summary. Lists are abbreviated, so their length is bounded."""

from collections.abc import Iterator

import numpy as np

from idealobs.studies.grouping import group_by
from idealobs.studies.summary.auc_estimates import AucEstimates
from idealobs.studies.summary.best import Basis, BestDesign
from idealobs.studies.summary.detectability import select_detectability_outcomes
from idealobs.studies.summary.doses import EqualDose
from idealobs.studies.summary.headline import MAX_LISTED_ITEMS, Analysis, format_short_list
from idealobs.studies.summary.observer_traits import is_ideal
from idealobs.studies.summary.stopping import estimate_pairs_for_width
from idealobs.studies.summary.verdict import (
    MAX_USEFUL_PAIRS,
    Verdict,
    describe_auc_saturation,
    describe_poor_fits,
    round_up_count,
)


def generate_findings(analysis: Analysis) -> Iterator[str]:
    """Yield the sentences of `Summary.findings` for `analysis`, most important first."""
    yield from _describe_designs(analysis)
    yield from _describe_saturated_conditions(analysis)
    yield from _describe_doses(analysis)
    yield from _describe_efficiencies(analysis)
    yield from analysis.model_section.findings
    yield from _describe_linear_bounds(analysis)
    yield from _describe_repeats(analysis)
    yield from _describe_omissions(analysis)


def _describe_designs(analysis: Analysis) -> Iterator[str]:
    """Name the leader of each condition, and the pairs that would resolve the first tie."""
    if len(analysis.outcomes) > 1:
        by_leader = group_by((outcome.best for outcome in analysis.outcomes), _format_leader)
        clauses = [
            f"{leader} at {format_short_list([best.condition for best in rows])}"
            for leader, rows in by_leader.items()
        ]
        if len(clauses) > MAX_LISTED_ITEMS:
            clauses[MAX_LISTED_ITEMS - 1 :] = [f"{len(clauses) - MAX_LISTED_ITEMS + 1} more outcomes"]
        yield f"The leader is {'; '.join(clauses)}. The ranking table gives every condition and its ties."
    for best, ranking, *_ in analysis.outcomes:
        if best.more_pairs and best.more_pairs <= MAX_USEFUL_PAIRS:
            runner_up = next(row for row in ranking[1:] if row.tied)
            yield (
                f"If their difference of {-runner_up.from_best.difference:.2g} is real, about "
                f"{round_up_count(best.more_pairs):,} more pairs would tell {best.design} from "
                f"{runner_up.design}{best.condition and ' at '}{best.condition}."
            )
            return


def _describe_saturated_conditions(analysis: Analysis) -> Iterator[str]:
    if outcomes := select_detectability_outcomes(analysis.outcomes):
        conditions = format_short_list([outcome.best.condition for outcome in outcomes])
        yield (
            f"The AUC is too near 1{' at ' * bool(conditions)}{conditions}, so the designs are ranked by "
            "detectability, whose square is the difference between the classes' mean log likelihood ratios."
        )


def _format_leader(best: BestDesign) -> str:
    if best.basis == Basis.DISAGREE:
        return f"{best.held_out_design} under the lower bound and {best.design} under the upper"
    return f"{best.design}{best.tied and ', with ties,'}"


def _describe_doses(analysis: Analysis) -> Iterator[str]:
    """Describe the designs with the lowest dose ratios, preferring doses that are not extrapolated."""
    arm_index = analysis.estimates.arm_index
    finite_rows = [row for row in analysis.doses if np.isfinite(row.dose)]
    by_design = {
        row.design: row for row in sorted(finite_rows, key=lambda row: (not row.note, row.reference_dose))
    }
    for row in sorted(by_design.values(), key=lambda row: row.ratio)[:MAX_LISTED_ITEMS]:
        yield (
            f"{row.design} equals {arm_index.format_name(row.reference_arm)} with "
            f"{_format_dose_ratio(row)} its dose{_format_roc_qualifier(analysis)}."
        )
    if len(by_design) > MAX_LISTED_ITEMS:
        yield f"The table of equal doses gives all {len(by_design):,} designs."


def _describe_linear_bounds(analysis: Analysis) -> Iterator[str]:
    arm_index = analysis.estimates.arm_index
    lower_arms = [
        point_bounds.lower
        for point_bounds in analysis.bounds.values()
        if point_bounds.lower is not None and not point_bounds.is_exact
    ]
    for observer, arms in group_by(lower_arms, arm_index.get_observer_name).items():
        if not is_ideal(arm_index[arms[0]]):
            names = format_short_list([arm_index.format_name(arm) for arm in arms])
            yield f"The lower bound for {names} is the {observer} observer's AUC, the highest of those tried."


def _format_dose_ratio(row: EqualDose) -> str:
    low, high = row.dose_low / row.reference_dose, row.dose_high / row.reference_dose
    return f"{row.ratio:.2f} times ({low:.2f} to {high:.2f}{row.note and ', '}{row.note})"


def _describe_efficiencies(analysis: Analysis) -> Iterator[str]:
    arm_index = analysis.estimates.arm_index
    efficiency = {
        comparison.arm: comparison.efficiency
        for comparison in analysis.observer_comparisons
        if np.isfinite(comparison.efficiency)
    }
    for observer, arms in group_by(efficiency, arm_index.get_observer_name).items():
        ends = dict.fromkeys(f"{end(map(efficiency.__getitem__, arms)):.0%}" for end in (min, max))
        yield (
            f"Against the ideal observer, the {observer} observer's efficiency is {' to '.join(ends)}"
            f"{_format_roc_qualifier(analysis)}."
        )


def _format_roc_qualifier(analysis: Analysis) -> str:
    """Name the area if the study also has LROC results."""
    return ", by ROC area" * (analysis.estimates.arm_index.study.location_count > 1)


def _describe_omissions(analysis: Analysis) -> Iterator[str]:
    """List the omitted equal doses and efficiencies, in one sentence if the reason is the same."""
    arm_index = analysis.estimates.arm_index
    loose_reasons = {bounds.loose_reason for bounds in analysis.bounds.values() if not bounds.is_tight}
    designs_with_dose = {row.design for row in analysis.doses if np.isfinite(row.dose)}
    doses = [
        row for row in analysis.doses if row.note in loose_reasons and row.design not in designs_with_dose
    ]
    comparisons = [row for row in analysis.observer_comparisons if row.note]
    dose_names = format_short_list(list(dict.fromkeys(row.design for row in doses)))
    point_names = format_short_list(
        list(dict.fromkeys(arm_index.format_name(row.arm) for row in comparisons))
    )
    if (
        len(comparisons) == len(analysis.observer_comparisons)
        and len(set(arm_index.point)) > MAX_LISTED_ITEMS
    ):
        point_names = "any design"
    if doses and comparisons and doses[0].note == comparisons[0].note:
        subject = f"No equal dose is given for {dose_names}, and no efficiency for {point_names}"
        yield f"{subject}: {doses[0].note}."
        return
    if doses:
        yield f"No equal dose is given for {dose_names}: {doses[0].note}."
    if comparisons:
        yield f"No efficiency is given for {point_names}: {comparisons[0].note}."


def _describe_repeats(analysis: Analysis) -> Iterator[str]:
    if cases := sum(audit.cases for audit in analysis.audits):
        rms = np.sqrt(sum(audit.cases * audit.rms_difference**2 for audit in analysis.audits) / cases)
        disagreeing = sum(audit.disagreeing for audit in analysis.audits)
        yield (
            f"Started at the truth, {cases:,} audited scores differ by {rms:.2f} RMS in log L; "
            f"{disagreeing or 'none'} disagree{'s' * (disagreeing == 1)} without a flag."
        )
    if analysis.chain_seeds:
        sd = max(spread.auc_sd for spread in analysis.chain_seeds)
        yield f"Other chain seeds on the same images vary the AUC by an SD of up to {sd:.4f}."


def generate_warnings(analysis: Analysis) -> Iterator[str]:
    """Yield the sentences of `Summary.warnings` for `analysis`, most important first."""
    arm_index, verdicts = analysis.estimates.arm_index, analysis.verdicts
    untrustworthy_arms = [arm for arm in verdicts if verdicts[arm].verdict is Verdict.NOT_TRUSTWORTHY]
    for arm in untrustworthy_arms[:MAX_LISTED_ITEMS]:
        yield f"{arm_index.format_label(arm)} is not trustworthy. {verdicts[arm].reason}"
    if len(untrustworthy_arms) > MAX_LISTED_ITEMS:
        yield (
            f"In all, {len(untrustworthy_arms):,} arms are not trustworthy; the table of arms gives "
            "each one's reason."
        )
    yield from _describe_provisional_rankings(analysis)
    ranked_arms = {
        row.arm for outcome in select_detectability_outcomes(analysis.outcomes) for row in outcome.principal
    }
    arms_by_saturation = group_by(
        (arm for arm in arm_index.principal_arm_by_point.values() if arm not in ranked_arms),
        lambda arm: describe_auc_saturation(analysis.estimates, arm),
    )
    for saturation, arms in arms_by_saturation.items():
        if saturation:
            names = format_short_list([arm_index.format_name(arm) for arm in arms])
            yield f"The AUC of {names} is {saturation}."
    if analysis.verdict in (Verdict.TOO_FEW_PAIRS, Verdict.UNCHECKED, Verdict.MISMATCHED):
        arm = next(arm for arm in analysis.cited_arms if verdicts[arm].verdict is analysis.verdict)
        repeated = f" The AUC is {describe_auc_saturation(analysis.estimates, arm)}."
        yield f"{arm_index.format_name(arm)}: {verdicts[arm].reason.removesuffix(repeated)}"
    mismatched = [arm for arm in verdicts if verdicts[arm].verdict is Verdict.MISMATCHED]
    if poorly_fitted := [arm for arm in mismatched if describe_poor_fits(analysis.estimates, arm)]:
        arm = poorly_fitted[0]
        others = f" In all, {len(poorly_fitted):,} arms have poor fits." * (len(poorly_fitted) > 1)
        yield (
            f"{arm_index.format_label(arm)} is mismatched. "
            f"{describe_poor_fits(analysis.estimates, arm)}{others}"
        )
    yield from _describe_unmet_settings(analysis.estimates)


def _describe_provisional_rankings(analysis: Analysis) -> Iterator[str]:
    """Give the first reason for a provisional ranking, and count the conditions with other reasons."""
    rows = [outcome.best for outcome in analysis.outcomes]
    if provisional := [best for best in rows if best.reason]:
        reason = provisional[0].reason
        conditions = [best.condition for best in provisional if best.reason == reason]
        scope = f" at {format_short_list(conditions)}" if conditions[0] else ""
        other_count = len(provisional) - len(conditions)
        others = f" So {'is' if other_count == 1 else 'are'} {other_count:,} more; see the ranking table."
        yield f"The ranking{scope} is provisional: {reason}.{others if other_count else ''}"
    if edge := next((best.edge for best in rows if best.edge), ""):
        yield f"The leading design lies at the edge of the sweep; extend {edge} to look for a better one."


def _describe_unmet_settings(estimates: AucEstimates) -> Iterator[str]:
    arm_index, study = estimates.arm_index, estimates.arm_index.study
    if study.comparison.reference is not None and not arm_index.swept_keys.dose:
        yield "No dose is matched to comparison.reference, since none is swept; add the dose to [sweep]."
    if study.precision is not None and estimates.pairs >= study.pairs:
        widest = (estimates.auc.high - estimates.auc.low)[arm_index.requested_arms].max()
        if widest >= study.precision.width:
            required_pairs = estimate_pairs_for_width(estimates, study.precision.width)
            hint = (
                "enlarge the pool: more pairs of these anatomies cannot reach it"
                if required_pairs is None
                else f"raise pairs to about {round_up_count(required_pairs):,}"
            )
            yield (
                f"The study reached its cap with an interval still {widest:.3g} wide; "
                f"for a width of {study.precision.width:g}, {hint}."
            )
