"""Charts of AUC against design and against database size."""

from collections.abc import Collection, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from idealobs.dashboard.charts.axes import Axis, build_count_axis
from idealobs.dashboard.charts.backends import Chart
from idealobs.dashboard.charts.labels import (
    POPULATION,
    find_swept_columns,
    format_arm_tooltip,
    format_design_name,
    format_series_label,
    get_column,
    get_system_colors,
    group_rows,
    to_records,
)
from idealobs.dashboard.charts.layers import ChartBuilder
from idealobs.dashboard.charts.style import BEST, HOVER_ONLY, TIED, Style, assign_series_styles
from idealobs.studies.spec.formatting import Units, format_setting_label, format_value
from idealobs.studies.summary.database_size import ENOUGH, POOL_TOO_SMALL, TOO_FEW_PAIRS
from idealobs.studies.summary.labels import Row, format_settings, get_display_name

AUC_AXIS = Axis("AUC (area under the ROC curve)")
NO_UNITS: Units = MappingProxyType({})
SERIES_COLUMNS = ("study", "observer", "protocol")

_MAX_LINEAR_AXIS_RATIO = 30
_LEGEND_ENTRY_BY_ANSWER = {
    ENOUGH: ("enough", Style(dash="")),
    POOL_TOO_SMALL: ("more than this", Style(marker="triangle", dash="", size=12)),
    TOO_FEW_PAIRS: ("not yet known", Style(dash="", filled=False)),
}


def select_largest_databases(arms: pd.DataFrame) -> pd.DataFrame:
    """Return the row of `arms` with the largest database for each point, observer and protocol."""
    sizes = arms["database_size"].fillna(0)
    group_columns = [arms[name] for name in ("point", *SERIES_COLUMNS) if name in arms]
    return arms[sizes == sizes.groupby(group_columns, dropna=False).transform("max")]


def select_size_curves(arms: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `arms` that `auc_by_database_size` plots."""
    return arms[arms["database_size"].notna() | (arms["protocol"] == POPULATION)]


def auc_by_design(
    arms: pd.DataFrame,
    best: Collection[int] = (),
    units: Units = NO_UNITS,
    tied: Collection[int] = (),
    y: Axis = AUC_AXIS,
) -> Chart:
    """Plot each design's AUC at its largest database: a curve if one number is swept, otherwise points.

    Parameters
    ----------
    arms : rows of `handle.results`. With a `study` column, each study has its own marker.
    best : the arms to enclose in a star.
    units : the unit of each swept key, for labels.
    tied : the arms to enclose in a hexagon, as tied for the lead.
    y : the vertical axis, if the AUC columns hold another figure of merit.
    """
    records = _get_rows_with_auc(select_largest_databases(arms))
    keys = find_swept_columns(arms)
    varying_keys = [key for key in keys if len(set(get_column(records, key))) > 1]
    if len(varying_keys) == 1 and all(_is_number(row[varying_keys[0]]) for row in records):
        positions = get_column(records, varying_keys[0])
        is_log = max(positions) > _MAX_LINEAR_AXIS_RATIO * min(positions) > 0
        x, connected = Axis(format_setting_label(varying_keys[0], units), log=is_log), True
    else:
        positions, x = _build_design_axis(records, varying_keys, units)
        connected = False
    builder = ChartBuilder(x, y)
    positioned_rows = [{**row, "x": position} for row, position in zip(records, positions, strict=True)]
    _draw_series(
        builder, arms, group_rows(positioned_rows, "system", *SERIES_COLUMNS), units, connected=connected
    )
    _draw_rank_markers(builder, positioned_rows, best, tied)
    return builder.build_chart()


def auc_by_database_size(arms: pd.DataFrame, units: Units = NO_UNITS) -> Chart:
    """Plot each protocol's AUC against database size, with a band between held out and matched.

    Parameters
    ----------
    arms : rows of `handle.results`. A population arm is a horizontal line with its 95% interval.
    units : the unit of each swept key, for labels.
    """
    positioned_rows = [
        {**row, "x": row["database_size"]} for row in _get_rows_with_auc(arms) if row["database_size"]
    ]
    builder = ChartBuilder(_build_size_axis(get_column(positioned_rows, "x")), AUC_AXIS)
    colors = get_system_colors(arms)
    for design in group_rows(positioned_rows, "study", "point"):
        lower, upper = (
            {row["x"]: row["auc"] for row in design if row["protocol"] == protocol}
            for protocol in ("held_out", "matched")
        )
        sizes = sorted(lower.keys() & upper.keys())
        builder.add_band(
            sizes, [lower[x] for x in sizes], [upper[x] for x in sizes], colors[design[0]["system"]]
        )
    _draw_series(builder, arms, group_rows(positioned_rows, "point", *SERIES_COLUMNS), units, connected=True)
    if sizes := get_column(positioned_rows, "x"):
        for row in _get_rows_with_auc(arms[arms["protocol"] == POPULATION]):
            _draw_population(builder, row, [min(sizes), max(sizes)], colors[row["system"]], units)
    return builder.build_chart()


def size_needed(sizes: pd.DataFrame, units: Units = NO_UNITS) -> Chart:
    """Plot the database size (anatomies) at which the bounds meet, against FWHM (mm) or design.

    Parameters
    ----------
    sizes : rows of `summary.sizes`.
    units : the unit of each swept key, for labels.
    """
    records, colors = to_records(sizes), get_system_colors(sizes)
    if all(row.get("fwhm_mm") for row in records):
        positions, x = get_column(records, "fwhm_mm"), Axis("FWHM at 10 cm (mm)", padding=0.2)
    else:
        positions, x = _build_design_axis(records, find_swept_columns(sizes), units)
    heights = [row["size_needed"] or row["largest_size"] for row in records]
    min_size, max_size = min(heights) / 10, sizes["largest_size"].max()
    builder = ChartBuilder(x, build_count_axis("Database size needed (anatomies)", min_size, max_size))
    # Two invisible points set the range of the size axis.
    builder.add_points(positions[0], [min_size, 1.5 * max_size], Style(marker="", size=0), ["", ""])
    for row, position, height in zip(records, positions, heights, strict=True):
        answer_label, style = _LEGEND_ENTRY_BY_ANSWER[row["answer"]]
        hover = (
            f"{format_design_name(row, units)}\n{height:,} anatomies: {answer_label}\n"
            f"The bounds differ by {row['gap']:.4f} at {row['largest_size']:,}"
        )
        builder.add_points(position, height, style._replace(color=colors[row["system"]]), [hover], row["arm"])
        builder.add_legend_entry(row["system"], Style(colors[row["system"]], "square", ""))
    for answer in sizes["answer"].unique():
        builder.add_legend_entry(*_LEGEND_ENTRY_BY_ANSWER[answer])
    return builder.build_chart()


def _get_rows_with_auc(arms: pd.DataFrame) -> list[dict[str, Any]]:
    return [row for row in to_records(arms) if row["auc"] is not None]


def _is_number(value: object) -> bool:
    return not isinstance(value, bool | str | None)


def _build_size_axis(sizes: Sequence[int]) -> Axis:
    """Return a log axis with a tick at each of `sizes`, omitting ticks that would overlap."""
    ticks: dict[float, str] = {}
    for size in sorted(set(sizes), reverse=True):
        if not ticks or np.log(min(ticks) / size) > np.log(max(sizes) / min(sizes)) / 6:
            ticks[size] = format_value(size)
    return Axis("Database size (anatomies)", log=True, ticks=ticks)


def _build_design_axis(records: Sequence[Row], keys: Sequence[str], units: Units) -> tuple[list[float], Axis]:
    """Return the position of each of `records` and an axis of designs. Each series has its own offset."""

    def get_design(row: Row) -> tuple[object, ...]:
        return tuple(row[name] for name in ("system", *keys))

    def format_tick_label(row: Row) -> str:
        fwhm = f"FWHM {row['fwhm_mm']:.1f} mm" if row.get("fwhm_mm") and "study" not in row else ""
        settings = [format_settings(row, [key], units) for key in keys] or [fwhm]
        return "\n".join(filter(None, [row["system"], *settings]))

    designs = {get_design(row): row for row in records}
    indices = {design: index for index, design in enumerate(designs)}
    series_labels = list(dict.fromkeys(map(format_series_label, records)))
    step = min(0.18, 0.75 / max(len(series_labels), 1))
    offsets = {
        label: step * (index - (len(series_labels) - 1) / 2) for index, label in enumerate(series_labels)
    }
    positions = [indices[get_design(row)] + offsets[format_series_label(row)] for row in records]
    ticks = {float(indices[design]): format_tick_label(row) for design, row in designs.items()}
    padding = min(1.0, 1.2 / max(len(designs), 1))
    return positions, Axis(
        "System", ticks=ticks, padding=padding, category_px=14 * max(len(series_labels), 1)
    )


def _draw_series(
    builder: ChartBuilder,
    arms: pd.DataFrame,
    groups: Sequence[Sequence[Row]],
    units: Units,
    *,
    connected: bool,
) -> None:
    colors = get_system_colors(arms)
    styles = assign_series_styles(dict.fromkeys(format_series_label(group[0]) for group in groups))
    if not connected:
        styles = {name: style._replace(dash="") for name, style in styles.items()}
    if len(styles) > 1:
        for name, style in styles.items():
            builder.add_legend_entry(name, style)
    for group in groups:
        ordered, system = sorted(group, key=lambda row: row["x"]), group[0]["system"]
        x, aucs, low, high = (get_column(ordered, name) for name in ("x", "auc", "auc_low", "auc_high"))
        style = styles[format_series_label(group[0])]._replace(color=colors[system])
        builder.add_line(x, aucs, style)
        builder.add_vertical_intervals(x, low, high, style.color, 0.8 if connected else 1.8)
        builder.add_points(
            x, aucs, style, [format_arm_tooltip(row, units) for row in ordered], get_column(ordered, "arm")
        )
        if connected:
            builder.add_legend_entry(system, Style(style.color, marker=""))


def _draw_population(
    builder: ChartBuilder, row: Row, size_range: Sequence[int], color: str, units: Units
) -> None:
    """Draw the AUC of the population arm `row` as a horizontal line, with its 95% interval as a band."""
    builder.add_band(size_range, row["auc_low"], row["auc_high"], color)
    builder.add_line(size_range, row["auc"], Style(color), 3)
    builder.add_points(size_range, row["auc"], HOVER_ONLY, [format_arm_tooltip(row, units)] * 2, row["arm"])
    builder.add_legend_entry(get_display_name(POPULATION), Style(marker=""))


def _draw_rank_markers(
    builder: ChartBuilder, positioned_rows: Sequence[Row], best: Collection[int], tied: Collection[int]
) -> None:
    for arms, style, label in ((best, BEST, "best"), (tied, TIED, "tied for the lead")):
        for row in positioned_rows:
            if row["arm"] in arms:
                builder.add_points(row["x"], row["auc"], style, [label.capitalize()])
                builder.add_legend_entry(label, style)
