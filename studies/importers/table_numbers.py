"""Conversion of table cells to numbers, with a decimal point or a decimal comma."""

import re

import pandas as pd

MISSING_MARKERS = ("-", ".", "?", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "none", "null")
AMBIGUOUS_NUMBER = r"[-+]?[1-9]\d{0,2}[,.]\d{3}"
"""Matches 1,234 and 1.234, whose separator is either a decimal mark or a thousands separator."""


def parse_numbers(column: pd.Series) -> pd.Series:
    """Convert a column to numbers, with NaN for each invalid or ambiguous cell.

    The decimal mark is the one that most unambiguous cells use, so the NaN cells are the outliers.
    Thousands separators are accepted only if an unambiguous cell, such as 2.545,5, contains one.
    """
    if pd.api.types.is_numeric_dtype(column):
        return column
    text = column.str.replace("\N{MINUS SIGN}", "-")
    if not text.str.contains(r"\d[,\s'\u2019]\d|^[-+]?,\d|\.\d{3}\.").any():
        return pd.to_numeric(text, errors="coerce")
    is_unambiguous = ~text.str.fullmatch(AMBIGUOUS_NUMBER)
    comma_count, point_count = (
        (text.str.fullmatch(_build_number_pattern(mark)) & is_unambiguous).sum() for mark in ",."
    )
    decimal_mark = "," if comma_count > point_count else "."
    is_grouped = text.str.fullmatch(_build_grouped_pattern(decimal_mark))
    if (is_grouped & is_unambiguous).any():
        text = text.mask(is_grouped, text.str.replace(rf"[^-+\d{decimal_mark}]", "", regex=True))
    if decimal_mark == ",":
        text = text.mask(text.str.contains(".", regex=False)).str.replace(",", ".")
    return pd.to_numeric(text, errors="coerce")


def infer_column_type(column: pd.Series) -> pd.Series:
    """Return `column` as numbers if every non-missing cell is one, and as stripped text otherwise."""
    if column.dtype.kind in "iuf":
        return column
    text = column.astype("str").str.strip()
    lowercase = text.str.lower()
    is_missing = lowercase.isin(("", *MISSING_MARKERS))
    numbers = parse_numbers(text.mask(is_missing))
    if not numbers.count():
        is_missing &= lowercase != "none"  # In a text column, "none" is a category.
    text = text.mask(is_missing)
    return numbers if numbers.count() == text.count() else text


def _build_grouped_pattern(decimal_mark: str) -> str:
    """Return a regular expression for numbers with thousands separators."""
    separator = "," if decimal_mark == "." else "."
    return rf"[-+]?[1-9]\d{{0,2}}(?:[{separator}\s'\u2019]\d{{3}})+(?:{re.escape(decimal_mark)}\d+)?"


def _build_number_pattern(decimal_mark: str) -> str:
    """Return a regular expression for numbers with `decimal_mark` or its thousands separators."""
    return (
        rf"(?:[-+]?\d*{re.escape(decimal_mark)}\d+(?:[eE][-+]?\d+)?|{_build_grouped_pattern(decimal_mark)})"
    )
