"""Construction and JSON serialization of tables whose dtypes do not depend on their rows."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args, get_type_hints

import numpy as np
import pandas as pd

from idealobs.engine.roc.paired import Difference
from idealobs.studies.score_table import ScoreTable

ARM_IDENTITY = ("observer", "database_size", "protocol")
"""The columns that distinguish the arms of one point."""

Columns = dict[str, Any]

_DTYPES: dict[Any, str] = {
    bool: "bool",
    int: "int64",
    float: "float64",
    str: "str",
    int | None: "Int64",
    str | None: "str",
}
_ARM_DTYPES = {"system": "str", "observer": "str", "protocol": "str", "database_size": "Int64"}


def create_typed_array(values: Any, dtype: str) -> Any:
    """Convert `values` to an array of the pandas or NumPy dtype named `dtype`."""
    return pd.array(values, dtype) if dtype in ("str", "Int64") else np.array(values, dtype)


def build_difference_columns(differences: Sequence[Difference]) -> Columns:
    """Return the paired columns that `Summary` documents, with one row for each of `differences`."""
    return {
        "difference": create_typed_array([row.difference for row in differences], "float64"),
        "standard_error": create_typed_array([row.standard_error for row in differences], "float64"),
        "low": create_typed_array([row.low for row in differences], "float64"),
        "high": create_typed_array([row.high for row in differences], "float64"),
        "p_value": create_typed_array([row.p_value for row in differences], "float64"),
        "adjusted_low": create_typed_array([row.adjusted_low for row in differences], "float64"),
        "adjusted_high": create_typed_array([row.adjusted_high for row in differences], "float64"),
        "adjusted_p_value": create_typed_array([row.adjusted_p_value for row in differences], "float64"),
        "resolved": create_typed_array([row.resolved for row in differences], "bool"),
        "more_pairs": create_typed_array([row.more_pairs for row in differences], "Int64"),
    }


def build_columns(row_type: type, rows: Sequence[tuple[Any, ...]]) -> Columns:
    """Transpose `rows`, instances of the named tuple `row_type`, into typed columns.

    Each field is annotated `Annotated[type, "column name"]`, or is a `Difference`.
    """
    columns: Columns = {}
    for index, annotation in enumerate(get_type_hints(row_type, include_extras=True).values()):
        values = [row[index] for row in rows]
        if annotation is Difference:
            columns |= build_difference_columns(values)
        else:
            value_type, name = get_args(annotation)
            columns[name] = create_typed_array(values, _DTYPES[value_type])
    return columns


class ArmColumns:
    """The columns of `table.arms`, which identify the rows of the summary tables."""

    def __init__(self, table: ScoreTable) -> None:
        self.point = ["system", *table.study.sweep]
        self._columns = {
            name: (column.astype(_ARM_DTYPES[name]) if name in _ARM_DTYPES else column).array
            for name, column in table.arms.items()
        }

    def select_columns(self, arms: Sequence[int], names: Sequence[str]) -> Columns:
        """Return the columns `names` at the rows `arms`."""
        rows = np.array(arms, dtype=np.intp)
        return {name: self._columns[name].take(rows) for name in names}

    def build_dataframe(self, columns: Columns, *extra_names: str) -> pd.DataFrame:
        """Prefix `columns` with `system`, the swept keys and `extra_names` of each row's `arm`."""
        return pd.DataFrame(
            self.select_columns(columns["arm"], [*self.point, *extra_names]) | columns, copy=False
        )


def serialize_dataframe(frame: pd.DataFrame) -> dict[str, tuple[str, list[Any]]]:
    """Return the dtype and values of each column of `frame`, with None for a missing value."""
    return {
        name: (str(column.dtype), column.to_numpy(dtype=object, na_value=None).tolist())
        for name, column in frame.items()
    }


def deserialize_dataframe(columns: Mapping[str, Sequence[Any]]) -> pd.DataFrame:
    """Rebuild a table from `columns`, the result of `serialize_dataframe`."""
    return pd.DataFrame({name: pd.Series(values, dtype=dtype) for name, (dtype, values) in columns.items()})
