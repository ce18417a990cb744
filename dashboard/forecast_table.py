"""The displayed cells of a forecast, which the New study page, the Results view and the terminal share."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from idealobs.studies.spec.formatting import get_swept_units
from idealobs.studies.spec.roles import classify_swept_keys
from idealobs.studies.spec.study import Study
from idealobs.studies.summary.labels import format_point_name

_COLUMN_LABELS = {
    "auc": "AUC",
    "detectability": "Mean detectability",
    "dose_factor_for_target": "Dose factor for target",
    "severity_for_target": "Severity for target",
}


def format_forecast_rows(study: Study, table: pd.DataFrame) -> list[dict[str, str]]:
    """Return each row of the forecast `table` as text by column label, with intervals in parentheses."""
    keys, units = classify_swept_keys(study).ordered, get_swept_units(study)
    return [
        {
            "Design": format_point_name(row, keys, units),
            "Rank": f"{row['rank']}{' (tied)' * (row['tied'] and row['rank'] > 1)}",
        }
        | {label: _format_estimate(row, name) for name, label in _COLUMN_LABELS.items()}
        for row in table.to_dict("records")
    ]


def _format_estimate(row: Mapping[Any, Any], name: str) -> str:
    value, low, high = (row[name + suffix] for suffix in ("", "_low", "_high"))
    spec = ".3f" if name == "auc" else ".3g"
    return f"{value:{spec}} ({low:{spec}} to {high:{spec}})" if value > 0 else ""
