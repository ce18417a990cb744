"""Figures that overlay several studies."""

from collections.abc import Iterator, Mapping
from functools import partial

import pandas as pd

from idealobs.dashboard.charts import auc
from idealobs.dashboard.charts.axes import Axis
from idealobs.dashboard.charts.backends import Chart
from idealobs.dashboard.charts.figures.arms import ArmTable
from idealobs.dashboard.charts.figures.figure import Figure
from idealobs.dashboard.charts.figures.overview import BOUNDS_CAPTION, FIGURES_OF_MERIT, plot_figure_of_merit
from idealobs.dashboard.charts.labels import format_series_label, set_system_categories, to_records
from idealobs.studies.summary.auc_estimates import FigureOfMerit


def concatenate_studies(studies: Mapping[str, ArmTable], series_label: str | None) -> pd.DataFrame:
    """Return the arms of `studies` that have `series_label`, with a `study` column.

    If `series_label` is None, select each study's exact ideal observer, or both of its bounds.
    """
    parts = []
    for name, arms in studies.items():
        records = to_records(arms.summary.arms)
        series_labels = (
            {series_label}
            if series_label
            else {format_series_label(row) for row in records if row["principal"] or row["bound"]}
        )
        parts.append(
            arms.summary.arms[[format_series_label(row) in series_labels for row in records]].assign(
                study=name
            )
        )
    table = pd.concat(parts, ignore_index=True)
    systems = dict.fromkeys(system for arms in studies.values() for system in arms.systems)
    return set_system_categories(table[["study", *table.columns.drop("study")]], list(systems))


def build_comparison_figures(table: pd.DataFrame, units: Mapping[str, str]) -> Iterator[Figure]:
    """Yield the figures of `table`, from `concatenate_studies`. `units` is by swept key."""
    caption = (
        "Colours are systems, and markers are a study's observer or protocol, each at its largest database "
        "(in parentheses where the sizes differ)."
    )
    bounds = f" {BOUNDS_CAPTION}" * bool(table["bound"].any())
    yield Figure(
        "compared-auc",
        "AUC by design",
        f"{caption} Bars are 95% intervals.{bounds}",
        auc.select_largest_databases(table),
        partial(_draw_by_design, units=units),
    )
    column, y, definition = FIGURES_OF_MERIT[FigureOfMerit.LROC_AREA]
    if column in table and table[column].notna().any():
        plot = partial(_draw_by_design, units=units, y=y)
        yield Figure(
            "compared-lroc-auc",
            "LROC area by design",
            f"{definition} Studies whose signal has a known location have none.",
            auc.select_largest_databases(table[table[column].notna()]),
            partial(plot_figure_of_merit, plot, FigureOfMerit.LROC_AREA, column),
        )
    if table["database_size"].nunique() > 1:
        yield Figure(
            "compared-auc-by-database-size",
            "AUC against database size",
            f"One line for each design and protocol in each study.{bounds}",
            auc.select_size_curves(table),
            partial(auc.auc_by_database_size, units=units),
        )


def _draw_by_design(table: pd.DataFrame, units: Mapping[str, str], y: Axis = auc.AUC_AXIS) -> Chart:
    """Plot `table`, with each study's database size in the legend if the sizes differ."""
    if table.groupby("study")["database_size"].max().nunique() > 1:
        labels = [
            f"{row['study']} ({row['database_size']:,})" if row["database_size"] else row["study"]
            for row in to_records(table)
        ]
        table = table.assign(study=labels)
    return auc.auc_by_design(table, units=units, y=y)
