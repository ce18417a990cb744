"""CSV output that is safe from spreadsheet formula injection."""

import pandas as pd

from idealobs.studies.control_characters import escape_control_characters

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def format_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV at full precision. Text that starts like a formula gets a leading apostrophe."""
    escaped = table.rename(columns=_escape_formula)
    for column in escaped.select_dtypes(exclude=["number", "bool"]):
        escaped[column] = escaped[column].astype(object).map(_escape_formula)
    return escape_control_characters(escaped.to_csv(index=False, lineterminator="\n"), multiline=True)


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
