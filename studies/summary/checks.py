"""The consistency checks and the sharper AUC of the arms whose scores claim to be true likelihood ratios."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from idealobs.engine.array_types import BoolArray, Float64Array
from idealobs.engine.roc import consistency
from idealobs.engine.roc.auc import Estimate, Placements
from idealobs.engine.roc.chunking import split_arms
from idealobs.engine.roc.log_ratios import (
    build_log_ratios,
    compute_mean_distances,
    estimate_auc_loss,
    estimate_posterior_auc,
)
from idealobs.engine.scores import Scores
from idealobs.studies.summary.auc_estimates import MIN_PAIR_COUNT
from idealobs.studies.summary.dataframes import Columns, create_typed_array

INTERCEPT = "calibration intercept"
SLOPE = "calibration slope"
CHECK_MEANINGS = {
    "E[L|H0]": "The likelihood ratio averages 1 when there is no signal. Rare large values make this noisy.",
    "E[L|H1] - Var[L|H0]": "This is 1 for a true likelihood ratio, but it is too noisy to judge by.",
    "E[sqrt(L)|H0] - E[1/sqrt(L)|H1]": "The two means are equal unless the scores are shifted.",
    INTERCEPT: "A score of 0 should mean even odds, so a logistic regression of truth has intercept 0.",
    SLOPE: "Below 1 the scores overstate their evidence; Monte Carlo error explains a small shortfall.",
    "sharper AUC - AUC": "The AUC that the scores predict for themselves should be the one they achieve.",
}
CHECKS = tuple(CHECK_MEANINGS)


def compute_false_alarm_rate(arm_count: int) -> float:
    """Return the one-sided tail probability at 3 standard errors, Bonferroni-divided by `arm_count`."""
    return float(ndtr(-3.0)) / max(arm_count, 1)


class CheckResults(NamedTuple):
    """Arrays of shape (len(CHECKS), len(arms)); `sharper` and `auc_loss` have shape (len(arms),)."""

    arms: Sequence[int]
    value: Float64Array
    standard_error: Float64Array
    expected: Float64Array
    judged: BoolArray
    failed: BoolArray
    sharper: Estimate
    auc_loss: Float64Array

    def to_columns(self) -> Columns:
        """Return the columns of `Summary.checks`, with one row for each arm and check."""
        with np.errstate(divide="ignore", invalid="ignore"):
            z = (self.value - self.expected) / self.standard_error
        by_check = {"value": self.value, "standard_error": self.standard_error, "expected": self.expected}
        by_check |= {"z": np.where(np.isfinite(z), z, np.nan), "judged": self.judged, "failed": self.failed}
        return {
            "arm": np.repeat(create_typed_array(self.arms, "int64"), len(CHECKS)),
            "check": create_typed_array(CHECKS * len(self.arms), "str"),
        } | {name: values.T.ravel() for name, values in by_check.items()}


def run_checks(
    scores: Scores, arm_placements: Placements, arms: Sequence[int], tested_arm_count: int
) -> CheckResults:
    """Run `CHECKS` on the rows `arms` of `scores`, with thresholds adjusted for `tested_arm_count` arms."""
    parts = [
        _check_block(scores, arm_placements, arms[part])
        for part in split_arms(len(arms), 2 * arm_placements.pairs)
    ]
    checks, sharper, auc_loss = (np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
    value, error, expected, tolerance = checks.swapaxes(0, 1)
    judged = np.isfinite(tolerance) & np.isfinite(value) & (arm_placements.pairs >= MIN_PAIR_COUNT)
    max_deviation = np.maximum(-ndtri(compute_false_alarm_rate(tested_arm_count)) * error, tolerance)
    failed = judged & (np.abs(value - expected) > max_deviation)
    return CheckResults(arms, value, error, expected, judged, failed, Estimate(*sharper), auc_loss)


def _check_block(
    scores: Scores, arm_placements: Placements, arms: Sequence[int]
) -> tuple[Float64Array, Float64Array, Float64Array]:
    rows = np.array(arms, dtype=np.intp)
    cases = slice(2 * arm_placements.pairs)
    values, errors, flags = scores.values[rows, cases], scores.errors[rows, cases], scores.flags[rows, cases]
    # A flagged score's error may be anything, and the verdict counts flags separately.
    error_variance = np.mean(np.where((flags == 0) & np.isfinite(errors), errors, 0.0) ** 2, axis=1)
    ratios = build_log_ratios(values[:, 0::2], values[:, 1::2], error_variance)
    distances = compute_mean_distances(ratios)
    checks = (
        *consistency.check_moments(ratios),
        consistency.check_root_identity(ratios),
        *consistency.check_calibration(ratios),
        consistency.check_posterior_auc(
            distances, Placements(arm_placements.absent[rows], arm_placements.present[rows])
        ),
    )
    stacked = np.array([np.broadcast_arrays(*one) for one in checks])
    patients = arm_placements.patients
    if patients is not None and len(patients) > 1:
        patients = patients[rows]
    return stacked, np.array(estimate_posterior_auc(ratios, distances, patients)), estimate_auc_loss(ratios)
