"""On-demand statistics of individual arms."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from idealobs.engine.array_types import FlagArray, Float64Array, Int64Array
from idealobs.engine.roc.auc import auc
from idealobs.engine.roc.binormal import BinormalFit, fit_binormal
from idealobs.engine.roc.curve import compute_empirical_curve
from idealobs.engine.scores import Flag, LocalizedScores, Scores
from idealobs.studies.errors import InputError
from idealobs.studies.score_table import ScoreTable
from idealobs.studies.summary.arm_index import ArmIndex
from idealobs.studies.summary.auc_estimates import compute_arm_placements, compute_paired_differences
from idealobs.studies.summary.checks import run_checks
from idealobs.studies.summary.dataframes import ArmColumns, build_difference_columns, create_typed_array
from idealobs.studies.summary.stopping import generate_checkpoints

_MAX_COMPARED_ARMS = 200


def _check_arm(table: ScoreTable, arm: int) -> int:
    if not 0 <= arm < len(table.arms):
        raise InputError(f"there is no arm {arm}; use a value of the `arm` column of summary.arms.")
    return arm


def _get_arm_scores(table: ScoreTable, arm: int) -> Float64Array:
    values: Float64Array = table.scores.values[_check_arm(table, arm)]
    return values


def _split_classes(table: ScoreTable, arm: int) -> tuple[Float64Array, Float64Array]:
    """Return the signal-absent and signal-present scores of `arm`, without NaN."""
    absent, present = _get_arm_scores(table, arm)[0::2], _get_arm_scores(table, arm)[1::2]
    return absent[~np.isnan(absent)], present[~np.isnan(present)]


def roc_curve(table: ScoreTable, arm: int, max_points: int = 300) -> pd.DataFrame:
    """Return the empirical ROC curve of row `arm` of `table`, with at most `max_points` points.

    The columns are `false_positive_fraction` and `true_positive_fraction`.
    """
    false_positives, true_positives = compute_empirical_curve(*_split_classes(table, arm), max_points)
    return pd.DataFrame(
        {"false_positive_fraction": false_positives, "true_positive_fraction": true_positives}
    )


def fit_arm_binormal(table: ScoreTable, arm: int) -> BinormalFit:
    """Fit a binormal ROC model to row `arm` of `table`. `degenerate` gives the reason if the fit failed."""
    return fit_binormal(*_split_classes(table, arm))


def compute_histogram(table: ScoreTable, arm: int, bins: int = 40) -> pd.DataFrame:
    """Count the scores of row `arm` of `table` in `bins` bins.

    The columns are the edges `low` and `high`, and the counts `absent` and `present`. Scores are clipped
    to their 0.5% and 99.5% quantiles, so that outliers do not set the range.
    """
    absent, present = _split_classes(table, arm)
    all_scores = np.concatenate([absent, present])
    limits = np.quantile(all_scores[np.isfinite(all_scores)], [0.005, 0.995], method="nearest")
    edges = np.histogram_bin_edges(limits, bins)
    counts = [np.histogram(np.clip(scores, *limits), edges)[0] for scores in (absent, present)]
    return pd.DataFrame({"low": edges[:-1], "high": edges[1:], "absent": counts[0], "present": counts[1]})


def compare(table: ScoreTable, arms: Sequence[int]) -> pd.DataFrame:
    """Return the paired AUC difference of every two `arms` of `table`, adjusted for the row count.

    The columns are `arm`, `label`, `other_arm`, `other_label` and the paired columns that `Summary`
    lists, for `arm` minus `other_arm`.
    """
    if len(arms) > _MAX_COMPARED_ARMS:
        raise InputError(
            f"{len(arms)} arms exceed the maximum of {_MAX_COMPARED_ARMS} for pairwise comparison."
        )
    return _compare_pairs(table, list(combinations(arms, 2)))


def compare_with_arms(table: ScoreTable, arm: int, others: Sequence[int] | None = None) -> pd.DataFrame:
    """As `compare`, for `arm` minus each of `others` (default: the arms of `Summary.arms`)."""
    others = ArmIndex(table).requested_arms if others is None else others
    return _compare_pairs(table, [(arm, other) for other in others if other != arm])


def _compare_pairs(table: ScoreTable, pairs: Sequence[tuple[int, int]]) -> pd.DataFrame:
    arm_index = ArmIndex(table)
    first, second = ([pair[side] for pair in pairs] for side in (0, 1))
    rows = {arm: row for row, arm in enumerate({*first, *second})}
    arm_placements = compute_arm_placements(table, [_check_arm(table, arm) for arm in rows])
    differences = compute_paired_differences(
        arm_placements, [rows[arm] for arm in first], [rows[arm] for arm in second], len(pairs)
    )
    names = {}
    for prefix, arms in (("", first), ("other_", second)):
        names[f"{prefix}arm"] = create_typed_array(arms, "int64")
        names[f"{prefix}label"] = create_typed_array([arm_index.format_label(arm) for arm in arms], "str")
    return pd.DataFrame(names | build_difference_columns(differences))


def _list_checkpoints(table: ScoreTable) -> list[int]:
    return [*generate_checkpoints(0, table.pairs - 1), table.pairs]


def compute_running_aucs(table: ScoreTable, arm: int) -> pd.DataFrame:
    """Return the AUC of row `arm` of `table` at increasing pair counts.

    The columns are `pairs`, `auc`, `standard_error`, `auc_low` and `auc_high`.
    """
    checkpoints = _list_checkpoints(table)
    estimates = np.hstack(
        [auc(compute_arm_placements(table, [_check_arm(table, arm)], pairs)) for pairs in checkpoints]
    )
    names = ("auc", "standard_error", "auc_low", "auc_high")
    return pd.DataFrame({"pairs": checkpoints, **dict(zip(names, estimates, strict=True))})


def compute_running_checks(table: ScoreTable, arm: int) -> pd.DataFrame:
    """Return the consistency checks of row `arm` of `table` at increasing pair counts.

    The columns are `pairs`, then those of `Summary.checks` from `check` on. There are no rows unless the
    scores are true likelihood ratios.
    """
    values, arm_index = _get_arm_scores(table, arm), ArmIndex(table)
    scores = Scores(values[None], table.scores.errors[arm, None], table.scores.flags[arm, None])
    tested_arm_count = sum(arm_index[other].true_ratio for other in arm_index.ideal_arms)
    parts = []
    for pairs in _list_checkpoints(table):
        checked = run_checks(
            scores,
            compute_arm_placements(table, [arm], pairs),
            [0] * arm_index[arm].true_ratio,
            tested_arm_count,
        )
        parts.append(pd.DataFrame({"pairs": pairs} | checked.to_columns()))
    return pd.concat(parts, ignore_index=True).drop(columns="arm")


def list_flagged_cases(table: ScoreTable, arm: int | None = None) -> pd.DataFrame:
    """Return the flagged rows of `case_scores(table, arm)`."""
    is_selected = table.scores.flags != 0
    if arm is not None:
        is_selected &= np.arange(len(is_selected))[:, None] == arm
    return _build_case_table(table, *np.nonzero(is_selected))


def case_scores(table: ScoreTable, arm: int | None = None) -> pd.DataFrame:
    """Return one row for each case that row `arm` of `table` (default: every arm) scored.

    The columns are `system`, the swept keys, `observer`, `database_size`, `protocol`, `repeat`, `arm`,
    `case`, `truth` (1 for signal-present), `score`, `standard_error` and `flag` (names; empty if none).
    If the location has choices, `rating`, `location_index` and `true_location_index` follow.
    """
    if arm is None:
        return _build_case_table(table, *np.nonzero(~np.isnan(table.scores.values)))
    cases = np.flatnonzero(~np.isnan(_get_arm_scores(table, arm)))
    return _build_case_table(table, np.full(len(cases), arm), cases)


def _build_case_table(table: ScoreTable, arms: Int64Array, cases: Int64Array) -> pd.DataFrame:
    values, errors = table.scores.values[arms, cases], table.scores.errors[arms, cases]
    columns = {"arm": arms, "case": cases, "truth": cases % 2, "score": values, "standard_error": errors}
    identity_columns = ("observer", "database_size", "protocol", "repeat")
    frame = ArmColumns(table).build_dataframe(
        columns | {"flag": _format_flags(table.scores.flags[arms, cases])}, *identity_columns
    )
    if isinstance(table.scores, LocalizedScores):
        localizations = table.scores.localizations[arms, cases]
        frame["rating"], frame["location_index"] = localizations["rating"], localizations["location"]
        frame["true_location_index"] = pd.Series(localizations["true_location"], dtype="Int64").where(
            cases % 2 == 1
        )
    return frame


def _format_flags(flags: FlagArray) -> pd.api.extensions.ExtensionArray:
    return create_typed_array(
        [Flag(number).format_names() for number in range(int(flags.max(initial=0)) + 1)], "str"
    ).take(flags)
