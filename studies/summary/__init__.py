"""Statistics, verdicts and text computed from a `ScoreTable`.

`compute_summary` returns the `Summary` that is stored; the other functions are computed on demand. An `arm`
is a row index of the table, as in the `arm` column of `Summary.arms`.
"""

from idealobs.studies.summary.arm_statistics import (
    case_scores,
    compare,
    compare_with_arms,
    compute_histogram,
    compute_running_aucs,
    compute_running_checks,
    fit_arm_binormal,
    list_flagged_cases,
    roc_curve,
)
from idealobs.studies.summary.checks import CHECK_MEANINGS
from idealobs.studies.summary.external_scores import add_external_scores
from idealobs.studies.summary.localization import compute_lroc_curve
from idealobs.studies.summary.stopping import find_stopping_pair_count
from idealobs.studies.summary.summary import SUMMARY_VERSION, Summary, compute_summary
from idealobs.studies.summary.verdict import VERDICT_MEANINGS, Verdict

__all__ = [
    "CHECK_MEANINGS",
    "SUMMARY_VERSION",
    "VERDICT_MEANINGS",
    "Summary",
    "Verdict",
    "add_external_scores",
    "case_scores",
    "compare",
    "compare_with_arms",
    "compute_histogram",
    "compute_lroc_curve",
    "compute_running_aucs",
    "compute_running_checks",
    "compute_summary",
    "find_stopping_pair_count",
    "fit_arm_binormal",
    "list_flagged_cases",
    "roc_curve",
]
