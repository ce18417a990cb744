"""Accessors for tables of arms, and the colors, series labels and tooltips derived from them."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from idealobs.dashboard.charts.style import assign_colors
from idealobs.studies.grouping import group_by
from idealobs.studies.spec.formatting import Units
from idealobs.studies.summary.labels import (
    Row,
    format_arm_label,
    format_point_name,
    get_display_name,
)

ARM_COLUMNS = ("observer", "protocol", "database_size")
"""The columns that identify an arm within a point."""

POPULATION = "population"
"""The protocol of the ideal observer for the whole population, which has no database."""


def to_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows of `table` as dictionaries, with None for a missing value."""
    return [dict(zip(table, row, strict=True)) for row in table.to_numpy(dtype=object, na_value=None)]


def group_rows(records: Iterable[Row], *names: str) -> list[list[Row]]:
    """Group `records` by the columns `names`, in order of appearance. Faster than pandas for few rows."""
    return list(group_by(records, lambda row: tuple(row.get(name) for name in names)).values())


def get_column(records: Iterable[Row], name: str) -> list[Any]:
    return [row[name] for row in records]


def find_swept_columns(columns: Iterable[str]) -> list[str]:
    """Return the `columns` that are swept keys: only those contain a dot."""
    return [name for name in columns if "." in name]


def set_system_categories(table: pd.DataFrame, systems: Sequence[str]) -> pd.DataFrame:
    """Make `system` categorical over `systems`, so that colors do not change when rows are dropped."""
    return table.assign(system=pd.Categorical(table["system"], systems))


def add_arm_columns(table: pd.DataFrame, arm: Row, systems: Sequence[str]) -> pd.DataFrame:
    """Prepend the system, swept keys and `ARM_COLUMNS` that `arm` has, which color and label a chart."""
    names = [name for name in ("system", *find_swept_columns(arm), *ARM_COLUMNS) if name in arm]
    constants = pd.DataFrame({name: arm[name] for name in names if name not in table}, index=table.index)
    return set_system_categories(pd.concat([constants, table], axis=1), systems)


def get_system_colors(table: pd.DataFrame) -> dict[str, str]:
    systems = table["system"]
    return assign_colors(systems.cat.categories if systems.dtype == "category" else systems.unique())


def get_table_color(table: pd.DataFrame) -> str:
    """Return the color of the first row's system, or the first color if `table` names no system."""
    if "system" not in table or table.empty:
        return assign_colors([""])[""]
    return get_system_colors(table)[table["system"].iloc[0]]


def format_series_label(row: Row) -> str:
    """Return the display name of the protocol or observer of `row`, prefixed by its `study` if any."""
    kind = get_display_name(row.get("protocol") or row.get("observer") or "ideal")
    return f"{row['study']}: {kind}" if row.get("study") else kind


def format_design_name(row: Row, units: Units) -> str:
    """Format the system of `row` with all its swept values: "Family (FWHM 8 mm)"."""
    return format_point_name(row, find_swept_columns(row), units)


def format_arm_tooltip(row: Row, units: Units) -> str:
    lines = [
        row.get("study"),
        format_arm_label(row, find_swept_columns(row), units),
        row.get("bound") and f"The {row['bound']} bound on the ideal AUC",
        f"{row.get('figure_of_merit', 'AUC')} {row['auc']:.4f} "
        f"(95% interval {row['auc_low']:.4f} to {row['auc_high']:.4f})",
        row.get("fwhm_mm") and f"FWHM at 10 cm: {row['fwhm_mm']:.1f} mm",
        row.get("sensitivity_cpm_per_uci") and f"Sensitivity: {row['sensitivity_cpm_per_uci']:.0f} cpm/µCi",
        f"{row['pairs']:,} pairs; flagged scores: {row['flagged']:,}",
    ]
    return "\n".join(filter(None, lines))
