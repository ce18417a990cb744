"""Charts of one arm's scores. Each takes the table returned by a function of `studies.summary`."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from idealobs.dashboard.charts.auc import AUC_AXIS
from idealobs.dashboard.charts.axes import Axis, build_count_axis
from idealobs.dashboard.charts.backends import Chart
from idealobs.dashboard.charts.labels import (
    get_column,
    get_system_colors,
    get_table_color,
    group_rows,
    to_records,
)
from idealobs.dashboard.charts.layers import ChartBuilder
from idealobs.dashboard.charts.style import GREY, GUIDE, HOVER_ONLY, Style, assign_series_styles

LOG_RATIO = "Log likelihood ratio, ln L"
BINORMAL = "binormal fit"

_SHORT_CHECK_LABELS = {"E[sqrt(L)|H0] - E[1/sqrt(L)|H1]": "√L identity"}


def roc_curves(curves: pd.DataFrame, location_count: int = 1) -> Chart:
    """Plot `curves` from `roc_curve`, one for each `system` and `curve` if it has those columns.

    With `location_count` above 1, `curves` are from `compute_lroc_curve`.
    """
    y_column, y_label = (
        ("localized_fraction", "Detected and localized fraction")
        if location_count > 1
        else ("true_positive_fraction", "True-positive fraction")
    )
    curves = curves if "system" in curves else curves.assign(system="")
    colors = get_system_colors(curves)
    axes = (Axis(label, padding=0.04) for label in ("False-positive fraction", y_label))
    builder = ChartBuilder(*axes)
    builder.add_line([0, 1], [0, 1 / location_count], Style(dash="dotted"), 1)
    for curve in group_rows(to_records(curves), "system", "curve"):
        system, fitted = curve[0]["system"], curve[0].get("curve") == BINORMAL
        style = Style(colors[system], "", "dashed" if fitted else "solid")
        x, y = get_column(curve, "false_positive_fraction"), get_column(curve, y_column)
        builder.add_line(x, y, style)
        if name := (BINORMAL if fitted else system):
            builder.add_legend_entry(name, style)
        hover = [
            f"{name}\nFalse positives {a:.3f}\nTrue positives {b:.3f}" for a, b in zip(x, y, strict=True)
        ]
        builder.add_points(x, y, HOVER_ONLY, hover)
    return builder.build_chart()


def score_histograms(bins: pd.DataFrame, score: str = LOG_RATIO) -> Chart:
    """Plot `bins` from `compute_histogram`, with `score` as the x-axis label."""
    builder = ChartBuilder(Axis(score, padding=0.04), Axis("Cases", padding=0.04))
    for name, color in (("absent", GREY), ("present", get_table_color(bins))):
        draw_bins(builder, bins["low"], bins["high"], bins[name], color, f"signal-{name} cases")
        builder.add_legend_entry(f"signal {name}", Style(color, marker=""))
    return builder.build_chart()


def draw_bins(
    builder: ChartBuilder, low: ArrayLike, high: ArrayLike, counts: ArrayLike, color: str, unit: str
) -> None:
    """Add a histogram with bin edges `low` and `high`. `unit` names what `counts` counts."""
    edges = np.column_stack([low, high])
    heights = np.repeat(counts, 2)
    builder.add_band(edges.ravel(), 0, heights, color)
    builder.add_line(edges.ravel(), heights, Style(color))
    hover = [f"{n:,} {unit}\nfrom {a:.3g} to {b:.3g}" for (a, b), n in zip(edges, heights[::2], strict=True)]
    builder.add_points(edges.mean(axis=1), counts, HOVER_ONLY, hover)


def paired_differences(differences: pd.DataFrame) -> Chart:
    """Plot `differences` from `compare_with_arms`, one row for each other arm, the first at the top."""
    records, color = to_records(differences), get_table_color(differences)
    colors = get_system_colors(differences) if "system" in differences else {}
    ticks = {-float(position): row["other_label"] for position, row in enumerate(records)}
    builder = ChartBuilder(
        Axis("AUC difference"), Axis("This arm minus", ticks=ticks, padding=0, category_px=20)
    )
    builder.add_line([0, 0], [0.6, 0.4 - len(records)], GUIDE, 1)
    for position, row in zip(ticks, records, strict=True):
        if row["difference"] is not None:
            style = Style(colors.get(row.get("system", ""), color))
            hover = (
                f"Minus {row['other_label']}: {row['difference']:+.4f}\n"
                f"95% interval {row['low']:+.4f} to {row['high']:+.4f}\np = {row['p_value']:.2g}"
            )
            builder.add_horizontal_intervals(row["low"], row["high"], position, style.color)
            builder.add_points(row["difference"], position, style, [hover], row["other_arm"])
    return builder.build_chart()


def auc_by_pairs(steps: pd.DataFrame) -> Chart:
    """Plot `steps` from `compute_running_aucs`: the AUC and its 95% interval against the pair count."""
    builder = ChartBuilder(_build_pair_count_axis(steps), AUC_AXIS)
    hover = [
        f"{row.pairs:,} pairs\nAUC {row.auc:.4f} (95% interval {row.auc_low:.4f} to {row.auc_high:.4f})"
        for row in steps.itertuples()
    ]
    _draw_convergence(builder, steps, steps["auc"], steps["auc_low"], steps["auc_high"], hover)
    return builder.build_chart()


def check_by_pairs(steps: pd.DataFrame) -> Chart:
    """Plot one check's `steps` from `compute_running_checks`, with a band of one standard error."""
    builder = ChartBuilder(_build_pair_count_axis(steps), Axis(steps["check"].iloc[0]))
    value, error = steps["value"], steps["standard_error"]
    builder.add_line(steps["pairs"], steps["expected"], GUIDE)
    hover = [f"{row.pairs:,} pairs\n{row.value:.3g} ± {row.standard_error:.2g}" for row in steps.itertuples()]
    # Clip the band: a standard error can exceed the values by orders of magnitude.
    half_width = np.minimum(error, 1 + (value - steps["expected"]).abs().max())
    _draw_convergence(builder, steps, value, value - half_width, value + half_width, hover)
    return builder.build_chart()


def _build_pair_count_axis(steps: pd.DataFrame) -> Axis:
    return build_count_axis("Pairs of cases", steps["pairs"].min(), steps["pairs"].max())


def _draw_convergence(
    builder: ChartBuilder,
    steps: pd.DataFrame,
    value: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    hover: list[str],
) -> None:
    style = Style(get_table_color(steps), size=5)
    builder.add_band(steps["pairs"], low, high, style.color)
    builder.add_line(steps["pairs"], value, style)
    if len(steps) == 1:
        builder.add_vertical_intervals(steps["pairs"], low, high, style.color)
    builder.add_points(steps["pairs"], value, style, hover)


def departures_by_pairs(steps: pd.DataFrame) -> Chart:
    """Plot the z-score of each check in `steps`, from `compute_running_checks`, against the pair count."""
    builder = ChartBuilder(_build_pair_count_axis(steps), Axis("Departure (standard errors)"))
    pair_range = [steps["pairs"].min(), steps["pairs"].max()]
    for limit in (-3, 3):
        builder.add_line(pair_range, limit, GUIDE, 1)
    styles, color = assign_series_styles(steps["check"].unique()), get_table_color(steps)
    for check in group_rows((row for row in to_records(steps) if row["z"] is not None), "check"):
        name = str(check[0]["check"])
        style = styles[name]._replace(color=color, size=7)
        hover = [f"{name}\n{row['pairs']:,} pairs: {row['value']:.3g}, z = {row['z']:+.1f}" for row in check]
        builder.add_line(get_column(check, "pairs"), get_column(check, "z"), style, 1.2)
        builder.add_points(get_column(check, "pairs"), get_column(check, "z"), style, hover)
        builder.add_legend_entry(_SHORT_CHECK_LABELS.get(name, name), style)
    return builder.build_chart()
