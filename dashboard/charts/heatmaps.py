"""Heat maps of the AUC, with one arm in each cell."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

import holoviews as hv
import numpy as np
import pandas as pd

from idealobs.dashboard.charts.auc import NO_UNITS
from idealobs.dashboard.charts.axes import Axis, build_overlay, configure_mark_renderer
from idealobs.dashboard.charts.backends import COLOR_BAR_OPTIONS, Chart, apply_options
from idealobs.dashboard.charts.labels import find_swept_columns, format_arm_tooltip, get_column, to_records
from idealobs.dashboard.charts.layers import TOOL_OPTIONS
from idealobs.engine.array_types import Float64Array
from idealobs.studies.errors import InputError
from idealobs.studies.spec.formatting import Units, format_setting_label, format_value
from idealobs.studies.summary.labels import Row, format_settings

_CELL_WIDTH_PX, _CELL_HEIGHT_PX = 44, 22


class _Categories(NamedTuple):
    """An axis title, and each cell's value and tick label on that axis."""

    title: str
    values: Sequence[Hashable]
    labels: Sequence[str]


def auc_by_sweep(
    arms: pd.DataFrame,
    best: Collection[int] = (),
    units: Units = NO_UNITS,
    tied: Collection[int] = (),
    keys: Sequence[str] = (),
) -> Chart:
    """Plot the AUC over two swept keys.

    Parameters
    ----------
    arms : rows of `handle.results` for one system, observer, protocol and database size.
    best, tied : the arms to mark with a star, and with "=".
    units : the unit of each swept key, for labels.
    keys : the swept keys of the x and y axes; by default in column order.
    """
    if len(keys := keys or find_swept_columns(arms)) != 2:
        raise InputError(f"auc_by_sweep needs 2 swept keys, got {len(keys)}; use auc_by_design.")
    records = to_records(arms)
    x, y = (
        _Categories(format_setting_label(key, units), values, [format_value(value) for value in values])
        for key in keys
        for values in [get_column(records, key)]
    )
    return _build_heatmap(records, x, y, dict.fromkeys(tied, "=") | dict.fromkeys(best, "★"), units)


def auc_by_design_and_size(arms: pd.DataFrame, units: Units = NO_UNITS) -> Chart:
    """Plot the AUC of each design at each database size.

    Parameters
    ----------
    arms : rows of `handle.results` for one protocol.
    units : the unit of each swept key, for labels.
    """
    records = sorted(to_records(arms), key=lambda row: row["database_size"])
    varying_keys = [key for key in find_swept_columns(arms) if arms[key].nunique() > 1]
    show_system = arms["system"].nunique() > 1 or not varying_keys
    design_labels = [
        "\n".join(filter(None, [row["system"] * show_system, format_settings(row, varying_keys, units)]))
        for row in records
    ]
    sizes = get_column(records, "database_size")
    x = _Categories("Database size (anatomies)", sizes, [format_value(size) for size in sizes])
    y = _Categories("Design", get_column(records, "point"), design_labels)
    return _build_heatmap(records, x, y, {}, units)


def _build_category_axis(categories: _Categories, category_px: int) -> tuple[Float64Array, Axis]:
    labels = dict(zip(categories.values, categories.labels, strict=True))
    positions = {value: float(index) for index, value in enumerate(labels)}
    ticks = {positions[value]: label for value, label in labels.items()}
    axis = Axis(categories.title, ticks=ticks, padding=0, category_px=category_px)
    return np.array([positions[value] for value in categories.values]), axis


def _build_heatmap(
    records: Sequence[Row],
    x_categories: _Categories,
    y_categories: _Categories,
    symbols: Mapping[int, str],
    units: Units,
) -> Chart:
    x, x_axis = _build_category_axis(x_categories, _CELL_WIDTH_PX)
    y, y_axis = _build_category_axis(y_categories, _CELL_HEIGHT_PX)
    if len(set(zip(x, y, strict=True))) < len(records):
        raise InputError(
            "A heat map takes one arm for each cell; keep the rows of one observer and protocol."
        )
    aucs = np.array(get_column(records, "auc"), float)
    low, high = np.nanmin(aucs) - 1e-4, np.nanmax(aucs) + 1e-4
    hover = ["No AUC" if row["auc"] is None else format_arm_tooltip(row, units) for row in records]
    cells = hv.Rectangles(
        (x - 0.49, y - 0.49, x + 0.49, y + 0.49, aucs, get_column(records, "arm"), hover),
        vdims=["auc", "arm", "hover"],
    )
    shared = {"color": "auc", "cmap": "cividis", "clim": (low, high), "colorbar": True, "clabel": "AUC"}
    bokeh = {
        "line_alpha": 0,
        "colorbar_opts": COLOR_BAR_OPTIONS,
        "hooks": [configure_mark_renderer],
        "framewise": True,
    }
    texts = [f"{symbols.get(row['arm'], '')}{auc:.3f}" for row, auc in zip(records, aucs, strict=True)]
    text_colors = np.where(aucs > (low + high) / 2, "#000000", "#ffffff")
    layers = [
        apply_options(
            cells, {**shared, **TOOL_OPTIONS, **bokeh}, {**shared, "linewidth": 0, "aspect": "auto"}
        ),
        apply_options(
            hv.Labels((x, y, texts, text_colors), vdims=["text", "text_color"]),
            {**TOOL_OPTIONS, "text_color": hv.dim("text_color"), "text_font_size": "11px"},
            {"color": hv.dim("text_color"), "size": 9, "aspect": "auto"},
        ),
    ]
    return build_overlay(layers, x_axis, y_axis)
