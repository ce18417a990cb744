"""ROC analysis of a score table: one truth column, and one score column for each observer."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations
from math import nan
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from idealobs.engine.array_types import BoolArray, Float64Array
from idealobs.engine.roc.auc import Z_95, Placements, auc, compute_detectability, placements
from idealobs.engine.roc.binormal import fit_binormal
from idealobs.engine.roc.paired import compute_differences
from idealobs.studies.case_groups import check_unique_cases, is_identifier_column
from idealobs.studies.errors import InputError
from idealobs.studies.importers.table import read_table
from idealobs.studies.importers.table_numbers import parse_numbers

MAX_PAIRWISE_COLUMNS = 20
"""With more score columns than this, each is compared only with the first."""

_ABSENT_LABELS = ("0", "-1", "false", "no", "n", "absent", "signal absent", "negative", "neg", "normal", "h0")
_PRESENT_LABELS = ("1", "true", "yes", "y", "present", "signal present", "positive", "pos", "abnormal", "h1")
_TRUTH_BY_LABEL = dict.fromkeys(_ABSENT_LABELS, 0.0) | dict.fromkeys(_PRESENT_LABELS, 1.0)
_SAMPLE_CELL_COUNT = 1000

Record = dict[str, object]


class RocAnalysis(NamedTuple):
    """Results for a score table. A higher score means signal-present; an AUC below 0.5 is not inverted."""

    estimates: pd.DataFrame
    """One row for each group and score column: the group columns, `column`, `auc`, `standard_error`, the
    logit interval `auc_low` and `auc_high`, `wald_low`, `wald_high`, `d_a`, the case counts `absent` and
    `present`, and the fit's `binormal_*` columns."""
    differences: pd.DataFrame
    """One row for each group and pair of score columns, computed on the cases that both scored."""
    notes: tuple[str, ...]
    """Messages about excluded data and unreliable estimates."""


class _ScoreColumn(NamedTuple):
    name: str
    scores: Float64Array
    placement_values: Placements


def analyse_scores(
    path: Path, truth: str = "truth", *, group_by: Sequence[str] = (), sheet_name: str | None = None
) -> RocAnalysis:
    """Estimate the AUC of each numeric column of a table, and the paired differences between columns.

    Parameters
    ----------
    path : a delimited text file or an .xlsx workbook.
    truth : the name of the truth column.
    group_by : column names, or comma-separated lists of them. Each combination of their values is analysed
        separately. A case may occur only once in a group.
    sheet_name : the worksheet to read. If None, the first visible worksheet that contains a table.
    """
    table, sheet_notes = read_table(path, sheet_name)
    sheet_notes = tuple(f"{note} Select one with --sheet." for note in sheet_notes)
    notes = list(sheet_notes)
    estimates: list[tuple[Record, Record]] = []
    comparisons: list[tuple[Record, Record]] = []
    try:
        truth_name = _find_column(table, truth, "--truth")
        group_names = _find_group_columns(table, group_by, truth_name)
        table, is_present = _split_truth(table, truth_name, notes)
        notes += check_unique_cases(table, is_present, group_names)
        scores = _parse_score_columns(table.drop(columns=group_names), notes)
        for group, row_indices in _iterate_groups(table, group_names):
            prefix = "".join(f"{name} {value!r}: " for name, value in group.items())
            group_truth, group_notes = is_present[row_indices], list[str]()
            columns = _build_score_columns(scores.iloc[row_indices], group_truth, prefix)
            estimates += [(group, _estimate_auc(column, group_truth, group_notes)) for column in columns]
            comparisons += [(group, row) for row in _compare_columns(columns, group_truth, group_notes)]
            notes += [prefix + note for note in group_notes]
    except InputError as error:
        raise InputError(" ".join((f"{path}: {error}", *sheet_notes))) from None
    return RocAnalysis(_build_results(estimates), _build_results(comparisons), tuple(notes))


def _find_column(table: pd.DataFrame, requested_name: str, option: str) -> str:
    for name in table:
        if name.lower() == requested_name.strip().lower():
            return str(name)
    names = ", ".join(map(repr, table.columns[:12]))
    raise InputError(f"there is no column {requested_name!r}, only {names}; pass one of them to {option}.")


def _find_group_columns(table: pd.DataFrame, group_by: Sequence[str], truth_name: str) -> list[str]:
    names = [
        _find_column(table, name, "--group-by")
        for value in group_by
        for name in ([value] if value.lower() in table.columns.str.lower() else value.split(","))
    ]
    if truth_name in names:
        raise InputError(f"--group-by cannot be the truth column {truth_name!r}; a group needs both classes.")
    return list(dict.fromkeys(names))


def _iterate_groups(table: pd.DataFrame, group_names: list[str]) -> Iterator[tuple[Record, slice | pd.Index]]:
    """Yield the column values and row indices of each group, in order of first occurrence."""
    if not group_names:
        yield {}, slice(None)
        return
    for name in group_names:
        if table[name].hasnans:
            raise InputError(
                f"line {table[name].isna().idxmax()}, column {name!r}: the cell is empty; "
                "a --group-by column needs a value in every row."
            )
    keys = table[group_names].convert_dtypes().reset_index(drop=True)
    for _, rows in keys.groupby(group_names, sort=False):
        yield rows.head(1).to_dict("records")[0], rows.index


def _build_results(rows: Sequence[tuple[Record, Record]]) -> pd.DataFrame:
    """Join (group, result) records. A group column named like a result column gets the prefix `group_`."""
    return pd.DataFrame(
        {
            f"group_{name}" if name in result or f"binormal_{name}" in result else name: value
            for name, value in group.items()
        }
        | result
        for group, result in rows
    )


def _split_truth(table: pd.DataFrame, name: str, notes: list[str]) -> tuple[pd.DataFrame, BoolArray]:
    """Return the other columns of the rows that have a truth value, and the signal-present mask."""
    labels, table = table[name], table.drop(columns=name)
    values = labels.map(
        {label: _parse_truth(label) for label in labels.dropna().unique()[:_SAMPLE_CELL_COUNT]}
    )
    has_data = table.notna().any(axis="columns")
    if (is_invalid := values.isna() & labels.notna() & has_data).any():
        line = is_invalid.idxmax()
        raise InputError(
            f"line {line}, column {name!r}: {str(labels[line])!r} is not a truth value; "
            "write 0 for signal-absent and 1 for signal-present, or remove the row."
        )
    if {-1, 0} <= set(parse_numbers(labels.drop_duplicates())):
        raise InputError(
            f"column {name!r} contains both -1 and 0; write 0 for signal-absent and 1 for signal-present, "
            "and leave an unknown truth empty."
        )
    if (is_unlabelled := values.isna() & has_data).any():
        notes.append(f"Rows with no truth value are excluded: {_format_lines(is_unlabelled)}.")
    return table[values.notna()], (values.dropna() == 1).to_numpy()


def _parse_truth(label: object) -> float:
    text = f"{label:g}" if isinstance(label, float) else str(label)
    return _TRUTH_BY_LABEL.get(re.sub(r"(?<=\w)[-_]|[.,]0+$", " ", text.lower()).strip(), nan)


def _format_lines(mask: pd.Series) -> str:
    suffix = f" and {mask.sum() - 1:,} more" if mask.sum() > 1 else ""
    return f"line {mask.idxmax()}{suffix}"


def _parse_score_columns(table: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    columns = {}
    for name, cells in table.items():
        if is_identifier_column(name) or not _is_mostly_numeric(cells):
            notes.append(f"Column {name!r} is excluded: it contains no scores.")
            continue
        scores = columns[name] = parse_numbers(cells)
        if (is_invalid := scores.isna() & cells.notna()).any():
            line = is_invalid.idxmax()
            raise InputError(
                f"line {line}, column {name!r}: {cells[line]!r} is not an unambiguous number; write the "
                "column with one decimal mark and no unit or thousands separator, or leave the cell empty."
            )
        if scores.hasnans:
            notes.append(f"Cases with no score are excluded from {name!r}: {_format_lines(scores.isna())}.")
    if not columns:
        raise InputError("no column contains numeric scores; add one, with a name in the header row.")
    return pd.DataFrame(columns)


def _is_mostly_numeric(cells: pd.Series) -> bool:
    """Return whether at least half of the cells start like a number and are not dates or times."""
    sample = cells.dropna().head(_SAMPLE_CELL_COUNT)
    date_pattern = r"\d{1,4}([-/.])\d\d?\1\d{2,4}|\d\d?:\d\d"
    is_numeric = sample.astype("str").str.match(rf"(?i)(?!{date_pattern})\W*(\d|inf$)")
    return bool(len(sample) and is_numeric.mean() >= 0.5)


def _build_score_columns(table: pd.DataFrame, is_present: BoolArray, error_prefix: str) -> list[_ScoreColumn]:
    columns = []
    for name, cells in table.items():
        scores = cells.to_numpy(np.float64)
        absent_scores, present_scores = _split_classes(scores, is_present)
        if min(len(absent_scores), len(present_scores)) < 2:
            raise InputError(
                f"{error_prefix}column {name!r} has {len(absent_scores):,} signal-absent and "
                f"{len(present_scores):,} signal-present cases; a standard error needs at least 2 of each."
            )
        columns.append(_ScoreColumn(name, scores, placements(absent_scores, present_scores)))
    return columns


def _split_classes(scores: Float64Array, is_present: BoolArray) -> tuple[Float64Array, Float64Array]:
    has_score = ~np.isnan(scores)
    return scores[has_score & ~is_present], scores[has_score & is_present]


def _estimate_auc(column: _ScoreColumn, is_present: BoolArray, notes: list[str]) -> Record:
    estimate = auc(column.placement_values)
    value, standard_error, low, high = (float(field[0]) for field in estimate)
    absent_scores, present_scores = _split_classes(column.scores, is_present)
    fit = fit_binormal(absent_scores, present_scores)
    if value in (0, 1):
        notes.append(f"Column {column.name!r} separates the classes; its interval is a conservative bound.")
    if high < 0.5:
        notes.append(f"Column {column.name!r} is below chance; if low scores mean a signal, negate them.")
    if fit.degenerate:
        notes.append(f"The binormal fit of {column.name!r} is degenerate: {fit.degenerate}.")
    return {
        "column": column.name,
        "auc": value,
        "standard_error": standard_error,
        "auc_low": low,
        "auc_high": high,
        "wald_low": max(value - Z_95 * standard_error, 0.0),
        "wald_high": min(value + Z_95 * standard_error, 1.0),
        "d_a": float(compute_detectability(estimate.value)[0]),
        "absent": len(absent_scores),
        "present": len(present_scores),
        "binormal_a": fit.a,
        "binormal_b": fit.b,
        "binormal_auc": fit.auc,
        "binormal_standard_error": fit.standard_error,
        "binormal_log_likelihood": fit.log_likelihood,
        "binormal_degenerate": fit.degenerate,
    }


def _compare_columns(columns: list[_ScoreColumn], is_present: BoolArray, notes: list[str]) -> list[Record]:
    if len(columns) > MAX_PAIRWISE_COLUMNS:
        notes.append(f"With over {MAX_PAIRWISE_COLUMNS} columns, each is compared only with the first.")
        pairs = [(column, columns[0]) for column in columns[1:]]
    else:
        pairs = list(combinations(columns, 2))
    records: list[Record] = []
    for first, second in pairs:
        if (placement_values := _compute_shared_placements(first, second, is_present)) is None:
            notes.append(f"Columns {first.name!r} and {second.name!r} share too few cases to compare.")
            continue
        (result,) = compute_differences(placement_values, [0], [1], len(pairs))
        records.append(
            {
                "column": first.name,
                "other_column": second.name,
                "difference": result.difference,
                "standard_error": result.standard_error,
                "low": result.low,
                "high": result.high,
                "p_value": result.p_value,
                "adjusted_low": result.adjusted_low,
                "adjusted_high": result.adjusted_high,
                "adjusted_p_value": result.adjusted_p_value,
                "more_pairs": result.more_pairs,
            }
        )
    return records


def _compute_shared_placements(
    first: _ScoreColumn, second: _ScoreColumn, is_present: BoolArray
) -> Placements | None:
    """Return placement values on the cases that both columns scored, or None if a class has fewer than 2."""
    is_missing = np.isnan([first.scores, second.scores])
    if (is_missing[0] == is_missing[1]).all():
        return Placements(
            np.vstack([first.placement_values.absent, second.placement_values.absent]),
            np.vstack([first.placement_values.present, second.placement_values.present]),
        )
    scores, is_shared = np.array([first.scores, second.scores]), ~is_missing.any(axis=0)
    absent_scores, present_scores = scores[:, is_shared & ~is_present], scores[:, is_shared & is_present]
    min_class_size = min(absent_scores.shape[1], present_scores.shape[1])
    return placements(absent_scores, present_scores) if min_class_size >= 2 else None
