"""The verdict on each ideal arm, with its reason and hint."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc, ndtr

from idealobs.engine.scores import Flag
from idealobs.studies.models.base import POPULATION
from idealobs.studies.summary.auc_estimates import MIN_PAIR_COUNT, AucEstimates
from idealobs.studies.summary.checks import CHECKS, INTERCEPT, SLOPE, CheckResults, compute_false_alarm_rate
from idealobs.studies.summary.observer_comparison import ObserverComparison
from idealobs.studies.summary.observer_traits import is_linear, is_upper_limit
from idealobs.studies.summary.repeats import MAX_LOG_RATIO_DIFFERENCE, AuditResult

_MAX_FLAGGED_FRACTION = 0.02
_MAX_DISAGREEING_FRACTION = 0.01
_AUC_TOLERANCE = 0.01
_MAX_CALIBRATION_ERROR = 0.2
_MIN_TRUSTWORTHY_PAIRS = 100
NEAR_HALF, NEAR_ONE = 0.55, 0.98

MAX_USEFUL_PAIRS = 1_000_000
"""More pairs are advised only up to this count, which is the default limit on a study."""

_POOR_FIT_HINT = "check that the model describes these images"


class Verdict(StrEnum):
    TRUSTWORTHY = "trustworthy"
    TOO_FEW_PAIRS = "too few pairs to tell"
    UNCHECKED = "cannot be checked"
    MISMATCHED = "mismatched"
    NOT_TRUSTWORTHY = "not trustworthy"


VERDICT_MEANINGS = {
    Verdict.TRUSTWORTHY: "Every check that applies has passed, with enough pairs for a fault to show.",
    Verdict.TOO_FEW_PAIRS: "No check has failed, but a fault could still hide among so few pairs.",
    Verdict.UNCHECKED: "No check has failed, but the task is too easy or too hard for a fault to show.",
    Verdict.MISMATCHED: "The observer's model did not make the images, so its AUC is not the ideal one.",
    Verdict.NOT_TRUSTWORTHY: "A check has failed, so the AUC may not be the ideal observer's.",
}


class VerdictResult(NamedTuple):
    verdict: Verdict
    reason: str


def describe_auc_saturation(estimates: AucEstimates, arm: int) -> str:
    """Return a clause with a hint if the AUC of `arm` is too near 0.5 or 1 to rank designs; else empty."""
    arm_index, aucs = estimates.arm_index, estimates.auc.value
    # A small database widens the gap between the bounds for every task.
    bound_arms = arm_index.bound_arms_by_point.get(arm_index.point[arm])
    lower, upper = bound_arms[-1] if bound_arms and arm_index[arm].protocol != POPULATION else (arm, arm)
    if estimates.pairs >= MIN_PAIR_COUNT and aucs[arm] > NEAR_ONE:
        if aucs[lower] <= NEAR_ONE:
            return "too near 1 to rank anything, but only as an upper bound; enlarge the database"
        return "too near 1 to rank anything; weaken the signal or lower the dose"
    if estimates.pairs >= _MIN_TRUSTWORTHY_PAIRS and aucs[arm] < NEAR_HALF:
        if aucs[upper] >= NEAR_HALF:
            return "too near 0.5 to rank anything, but only as a lower bound; enlarge the database"
        return "too near 0.5 to rank anything; strengthen the signal or raise the dose"
    return ""


def compute_verdicts(
    estimates: AucEstimates,
    check_results: CheckResults,
    audits: Sequence[AuditResult],
    comparisons: Sequence[ObserverComparison],
) -> dict[int, VerdictResult]:
    """Return the verdict on each ideal arm, by arm.

    An arm is not trustworthy if its flags, `check_results`, `audits` or `comparisons` fail a test, and
    trustworthy if all tests pass with enough statistical power.
    """
    rate = compute_false_alarm_rate(len(estimates.arm_index.ideal_arms))
    failures_by_arm: dict[int, list[str]] = {arm: [] for arm in estimates.arm_index.ideal_arms}
    for arm, failure in (
        *_find_flag_failures(estimates, rate),
        *_find_audit_failures(estimates, audits, rate),
        *_find_check_failures(estimates, check_results),
        *_find_order_failures(estimates, comparisons, rate),
    ):
        failures_by_arm[arm].append(failure)
    max_errors = check_results.standard_error[[CHECKS.index(INTERCEPT), CHECKS.index(SLOPE)]].max(axis=0)
    calibration = dict(zip(check_results.arms, max_errors.tolist(), strict=True))
    results_by_arm = {}
    for arm, failures in failures_by_arm.items():
        verdict, reason = (
            (Verdict.NOT_TRUSTWORTHY, " ".join(failures))
            if failures
            else _compute_passing_verdict(estimates, arm, calibration.get(arm))
        )
        extreme = describe_auc_saturation(estimates, arm)
        results_by_arm[arm] = VerdictResult(verdict, f"{reason} The AUC is {extreme}." if extreme else reason)
    return results_by_arm


def describe_poor_fits(estimates: AucEstimates, arm: int) -> str:
    """Return a sentence with the fraction of poor fits in `arm` if it exceeds `_MAX_FLAGGED_FRACTION`."""
    fraction = np.mean(estimates.table.scores.flags[arm] & np.uint8(Flag.POOR_FIT) > 0)
    return (
        f"No background in its model explains {fraction:.0%} of the images."
        if fraction > _MAX_FLAGGED_FRACTION
        else ""
    )


def _compute_passing_verdict(
    estimates: AucEstimates, arm: int, calibration_error: float | None
) -> VerdictResult:
    """`calibration_error` is None for an arm that is not a true likelihood ratio."""
    if calibration_error is None:
        # The absence of poor-fit flags proves nothing: not every arm is tested for them.
        has_database = estimates.arm_index[arm].database_size is not None
        cause = (
            "its database may lack the patient"
            if has_database
            else "it assumes another population or no scatter"
        )
        reason = (
            f"This observer's model is not the one that made the images ({cause}), "
            "so its AUC can be far from the ideal, and its trends may be artefacts of the mismatch."
        )
        return VerdictResult(Verdict.MISMATCHED, f"{reason} {describe_poor_fits(estimates, arm)}".strip())
    if estimates.pairs < _MIN_TRUSTWORTHY_PAIRS:
        return VerdictResult(
            Verdict.TOO_FEW_PAIRS, f"The checks need at least {_MIN_TRUSTWORTHY_PAIRS} pairs."
        )
    if calibration_error <= _MAX_CALIBRATION_ERROR:
        reason = "The scores obey a likelihood ratio's identities; few or none are flagged."
        return VerdictResult(Verdict.TRUSTWORTHY, reason)
    required_pairs = estimates.pairs * (calibration_error / _MAX_CALIBRATION_ERROR) ** 2
    if required_pairs <= MAX_USEFUL_PAIRS:
        pair_count = round_up_count(required_pairs)
        reason = f"No check has failed, but the checks need about {pair_count:,} pairs to be sensitive."
        return VerdictResult(Verdict.TOO_FEW_PAIRS, reason)
    reason = "The two classes overlap too little, or the scores vary too little, to test the identities."
    return VerdictResult(Verdict.UNCHECKED, reason)


def round_up_count(count: float) -> int:
    """Round `count` up to two significant figures."""
    unit = 10 ** max(len(str(int(count))) - 2, 0)
    return int(-(-count // unit) * unit)


def _get_accuracy_hint(estimates: AucEstimates) -> str:
    return estimates.hooks.get_accuracy_hint(estimates.table.study.to_dict().get("ideal", {}))


def _find_flag_failures(estimates: AucEstimates, rate: float) -> Iterator[tuple[int, str]]:
    for arm in estimates.arm_index.ideal_arms:
        if np.isnan(estimates.auc.value[arm]):
            yield arm, "Some of its scores are not numbers; look at those cases."
        flags = estimates.table.scores.flags[arm]
        if not estimates.arm_index[arm].true_ratio:
            # Poor fits of a mismatched observer are not a numerical failure; its verdict reports them.
            flags = flags & ~np.uint8(Flag.POOR_FIT)
        flagged = np.count_nonzero(flags)
        if flagged and bdtrc(flagged - 1, len(flags), _MAX_FLAGGED_FRACTION) < rate:
            most_frequent_flag = max(Flag, key=lambda flag: np.count_nonzero(flags & np.uint8(flag)))
            hint = _POOR_FIT_HINT if most_frequent_flag is Flag.POOR_FIT else _get_accuracy_hint(estimates)
            fraction = f"{flagged / len(flags):.0%} of the scores are flagged"
            yield arm, f"{fraction}, mostly as {most_frequent_flag.format_names()}; {hint}."


def _find_audit_failures(
    estimates: AucEstimates, audits: Sequence[AuditResult], rate: float
) -> Iterator[tuple[int, str]]:
    for audit in audits:
        if audit.disagreeing and bdtrc(audit.disagreeing - 1, audit.cases, _MAX_DISAGREEING_FRACTION) < rate:
            fraction = f"In {audit.disagreeing} of {audit.cases} audited cases"
            hint = _get_accuracy_hint(estimates)
            yield (
                audit.arm,
                f"{fraction} a start at the truth moves log L by over {MAX_LOG_RATIO_DIFFERENCE}; {hint}.",
            )


def _find_check_failures(estimates: AucEstimates, check_results: CheckResults) -> Iterator[tuple[int, str]]:
    for index in np.flatnonzero(check_results.failed.any(axis=0)).tolist():
        failures = "; ".join(
            f"{CHECKS[i]} is {check_results.value[i, index]:.2f} "
            f"± {check_results.standard_error[i, index]:.2f}, not {check_results.expected[i, index]:.2f}"
            for i in np.flatnonzero(check_results.failed[:, index])
        )
        hint = _get_accuracy_hint(estimates)
        yield check_results.arms[index], f"The scores are not true likelihood ratios ({failures}); {hint}."
    for index in np.flatnonzero(
        (check_results.auc_loss > _AUC_TOLERANCE) & (estimates.pairs >= MIN_PAIR_COUNT)
    ).tolist():
        cost = f"Monte Carlo error lowers the AUC by about {check_results.auc_loss[index]:.2f}"
        yield check_results.arms[index], f"{cost}; {_get_accuracy_hint(estimates)}."


def _find_order_failures(
    estimates: AucEstimates, comparisons: Sequence[ObserverComparison], rate: float
) -> Iterator[tuple[int, str]]:
    """Linear observers <= ideal <= background known."""
    if estimates.pairs < _MIN_TRUSTWORTHY_PAIRS:
        return
    for comparison in comparisons:
        arm, observer = (
            estimates.arm_index[comparison.arm],
            estimates.arm_index.get_observer_name(comparison.arm),
        )
        difference, error = comparison.from_ideal.difference, comparison.from_ideal.standard_error
        is_significant = abs(difference) > _AUC_TOLERANCE and ndtr(-abs(difference) / error) < rate
        if not (is_significant and estimates.arm_index[comparison.ideal_arm].true_ratio):
            continue
        hint = _get_accuracy_hint(estimates)
        if is_linear(arm) and difference > 0:
            yield (
                comparison.ideal_arm,
                f"The {observer} observer beats it by {difference:.3f}, as none can; {hint}.",
            )
        if is_upper_limit(arm) and difference < 0:
            yield (
                comparison.ideal_arm,
                f"It beats a known background by {-difference:.3f}, as none can; {hint}.",
            )
