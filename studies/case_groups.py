"""Grouping of the rows of a score table, and detection of cases that occur in more than one row."""

import re
import shlex
from collections.abc import Sequence

import pandas as pd

from idealobs.engine.array_types import BoolArray
from idealobs.studies.errors import InputError

_ID_SUFFIX = r"(id|uid|index|idx|number|num|no\.?|nr\.?|name|#)"
_CASE_NAME = re.compile(
    rf"(?i)(case|image|patient|subject|accession|file)[ _.-]?{_ID_SUFFIX}?"
    rf"|(sample|exam|scan|study|trial)[ _.-]?{_ID_SUFFIX}"
)
_PRIMARY_NAME = re.compile("(?i)case|patient|subject")
_ROW_ID_NAME = re.compile(rf"(?i){_ID_SUFFIX}")
_FACTOR_NAME = re.compile(
    "(?i)(reader|rater|observer|radiologist|treatment|modality|method|system|algorithm|model|session|test|arm"
    rf"|condition|repeat|replicate)[ _.-]?{_ID_SUFFIX}?"
)
_MIN_INFERRED_CASE_COUNT = 6
_SAMPLE_ROW_COUNT = 10_000


def is_identifier_column(name: str) -> bool:
    """Return whether the column `name` identifies cases or rows."""
    return bool(_CASE_NAME.fullmatch(name) or _ROW_ID_NAME.fullmatch(name))


def check_unique_cases(table: pd.DataFrame, is_present: BoolArray, group_names: Sequence[str]) -> list[str]:
    """Raise `InputError` if a case has several rows in one group; return notes on correlated cases.

    Parameters
    ----------
    table : the score table without its truth column, indexed by line number.
    is_present : the truth of each row. The two classes may use the same case numbers.
    group_names : the columns that define the groups.
    """
    ungrouped = table.drop(columns=list(group_names))
    case_names = _find_case_columns(ungrouped, is_present)

    def build_keys(names: Sequence[str]) -> pd.DataFrame:
        # Column 0 is the truth; an integer label cannot collide with a name from the header.
        keys = table[[*group_names, *names]].copy()
        keys[0] = is_present
        return keys.dropna(subset=[name for name in names if name in case_names], how="all")

    other_columns = ungrouped.drop(columns=case_names)
    # A column of distinct values rules out duplicates, and is much cheaper to check.
    if case_names and not any(table[name].is_unique for name in case_names):
        factors = other_columns[_find_factor_columns(other_columns, is_present)]
        _reject_duplicates(build_keys(case_names), factors, case_names, group_names)
    if not any(map(_CASE_NAME.fullmatch, case_names)):
        # Without case labels, a unique row number does not show that the readers saw different cases.
        candidates = other_columns[list(filter(_FACTOR_NAME.fullmatch, other_columns))]
        _reject_unlabelled_repeats(table, _find_factor_columns(candidates, is_present), group_names)
    return [
        f"Column {name!r} has repeated values; the standard errors assume that all rows are independent."
        for name in case_names
        if len(case_names) > 1 and _PRIMARY_NAME.match(name) and build_keys([name]).duplicated().any()
    ]


def _find_case_columns(table: pd.DataFrame, is_present: BoolArray) -> list[str]:
    """Return the columns that together identify a case, by name or else by content."""
    names = [name for name, cells in table.items() if is_identifier_column(name) and not _is_constant(cells)]
    case_names = [name for name in names if _CASE_NAME.fullmatch(name)]
    # A reader study can have a different image or file for each treatment of one case.
    primary_names = [name for name in case_names if _PRIMARY_NAME.match(name)]
    if primary_names and any(
        name.lower().startswith("case") or _FACTOR_NAME.fullmatch(name) for name in table
    ):
        return primary_names
    return (
        case_names or [name for name in table if _has_repeated_labels(table[name], is_present)][:1] or names
    )


def _is_constant(cells: pd.Series) -> bool:
    values = cells.dropna()
    return values.empty or bool((values == values.iloc[0]).all())


def _has_repeated_labels(cells: pd.Series, is_present: BoolArray) -> bool:
    """Return whether all values occur equally often, more than once, and each with a single truth."""
    if cells.dtype.kind == "f":
        return False
    counts = cells.value_counts()
    if len(counts) < _MIN_INFERRED_CASE_COUNT or not 1 < counts.min() == counts.max():
        return False
    return not cells[is_present].isin(cells[~is_present]).any()


def _find_factor_columns(table: pd.DataFrame, is_present: BoolArray) -> list[str]:
    """Return the columns whose every value occurs in both classes, those named like a factor first."""
    names = [
        name
        for name, cells in table.items()
        if 1 < cells.head(_SAMPLE_ROW_COUNT).nunique() <= min(len(cells), _SAMPLE_ROW_COUNT) / 4
        or _FACTOR_NAME.fullmatch(name)
        if not _is_constant(cells) and set(cells[is_present].dropna()) == set(cells[~is_present].dropna())
    ]
    return sorted(names, key=lambda name: not _FACTOR_NAME.fullmatch(name))


def _reject_duplicates(
    keys: pd.DataFrame, factors: pd.DataFrame, case_names: Sequence[str], group_names: Sequence[str]
) -> None:
    is_duplicate = keys.duplicated()
    if not (duplicate_count := is_duplicate.sum()):
        return
    line = is_duplicate.idxmax()
    first_line = keys.loc[:line].duplicated(keep="last").idxmax()
    case_label = ", ".join(f"{name} {str(keys.at[line, name])!r:.40}" for name in case_names)
    suggested_names = list(group_names)
    for name, cells in factors.items():
        if (remaining_count := keys.join(cells).duplicated().sum()) < duplicate_count:
            keys, duplicate_count = keys.join(cells), remaining_count
            suggested_names.append(name)
    hint = (
        "Keep one row for each case, or use --group-by with the columns that distinguish the repeats."
        if duplicate_count
        else f"Use {_format_group_options(suggested_names)} for one AUC per group."
    )
    raise InputError(
        f"{case_label} is repeated on lines {first_line} and {line}, and repeats cannot be pooled. {hint}"
    )


def _reject_unlabelled_repeats(
    table: pd.DataFrame, factor_names: Sequence[str], group_names: Sequence[str]
) -> None:
    names = list(factor_names)
    if group_names:
        names = [name for name in names if table.groupby(list(group_names))[name].nunique().max() > 1]
    other_columns = table.drop(columns=[*group_names, *names])
    if names and not all(map(is_identifier_column, other_columns)):  # Otherwise `names` are the scores.
        raise InputError(
            f"column {names[0]!r} suggests repeated cases, which cannot be pooled. Use "
            f"{_format_group_options([*group_names, *names])} for one AUC per group or, if every row is a "
            "different case, add a column named 'case' that numbers the rows."
        )


def _format_group_options(names: Sequence[str]) -> str:
    return " ".join(f"--group-by {shlex.quote(name)}" for name in names)
