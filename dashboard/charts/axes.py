"""The axes, size and tools of a chart."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import ceil
from textwrap import fill
from typing import Any, NamedTuple

import holoviews as hv
from bokeh.models import BasicTickFormatter, DataRange1d, HoverTool

from idealobs.dashboard.charts.backends import (
    CANVAS_OPTIONS,
    NO_STATE_GLYPHS,
    Chart,
    apply_options,
    escape_bokeh_text,
    escape_matplotlib_text,
    hash_structure,
)
from idealobs.dashboard.charts.legend import (
    LegendEntry,
    add_bokeh_legend,
    add_matplotlib_legend,
    build_legend_columns,
)
from idealobs.dashboard.charts.shortening import shorten_labels
from idealobs.dashboard.panel_internals import disable_legend_updates

MARKS = "marks"
"""The name of the Bokeh renderer that receives hover and tap events."""

FRAME_HEIGHT_PX = 280
"""The minimum height of the area inside the axes."""

_MAX_FRAME_HEIGHT_PX = 6000
_FRAME_PIXELS_PER_INCH = 72
"""Pixels of the frame for each inch of a matplotlib figure, margins included."""
_LINE_HEIGHT_PX = 15
_CHARACTER_WIDTH_PX = 6.5
_MAX_LABEL_LENGTH = 40
_TICK_LINE_LENGTH = 20
_MAX_X_TICK_CHARACTERS = 40
"""The total width of x tick labels that fits a 390 px window."""
_AXIS_LABEL_LINE_LENGTH = 36


class Axis(NamedTuple):
    label: str
    log: bool = False
    ticks: Mapping[float, str] | None = None
    """Tick labels by position; None for automatic ticks."""
    padding: float = 0.1
    """The margin around the marks, as a fraction of their range."""
    category_px: int = 0
    """The minimum size of each category; 0 for a numeric axis."""


def build_count_axis(label: str, min_count: float, max_count: float) -> Axis:
    """Return a log axis with ticks at 10, 30, 100 and so on that cover `min_count` to `max_count`."""
    multipliers = (1, 3) if max_count < 300 * min_count else (1,)
    counts = (multiplier * 10**power for power in range(10) for multiplier in multipliers)
    ticks = {float(count): f"{count:,}" for count in counts if min_count / 3 <= count <= 3 * max_count}
    return Axis(label, log=True, ticks=ticks)


def needs_transpose(x: Axis) -> bool:
    """Return whether `x` has category labels that would overlap on a horizontal axis."""
    return bool(x.category_px) and len(x.ticks or ()) * _get_max_tick_length(x) > _MAX_X_TICK_CHARACTERS


def build_overlay(layers: Sequence[Chart], x: Axis, y: Axis, legend: Sequence[LegendEntry] = ()) -> Chart:
    """Overlay `layers` on the axes `x` and `y`. The chart grows to fit the labels of its categories."""
    short_labels = shorten_labels((entry.label for entry in legend), _MAX_LABEL_LENGTH)
    legend = [LegendEntry(short_labels[label], style) for label, style in legend]
    x, y = _wrap_ticks(x), _wrap_ticks(y)
    frame_height = FRAME_HEIGHT_PX
    if y.category_px and y.ticks:
        line_count = max(text.count("\n") + 1 for text in y.ticks.values())
        frame_height = max(frame_height, len(y.ticks) * max(y.category_px, line_count * _LINE_HEIGHT_PX + 8))
        y = y._replace(ticks=dict(list(y.ticks.items())[:: ceil(frame_height / _MAX_FRAME_HEIGHT_PX)]))
        frame_height = min(frame_height, _MAX_FRAME_HEIGHT_PX)
    shared = {"logx": x.log, "logy": y.log, "title": "", "show_legend": False}
    structure = (x.label, x.log, not x.ticks, y.label, y.log, not y.ticks, [type(layer) for layer in layers])
    return apply_options(
        hv.Overlay(list(layers), group=hash_structure((structure, frame_height))),
        {
            **shared,
            **_build_axis_options(x, y, escape_bokeh_text),
            **CANVAS_OPTIONS,
            "responsive": True,
            "show_grid": True,
            "height": frame_height,
            "toolbar": "above",
            "shared_axes": False,
            "hooks": [partial(_configure_bokeh_plot, x, y, legend, frame_height)],
        },
        {
            **shared,
            **_build_axis_options(x, y, escape_matplotlib_text),
            "aspect": "auto",
            "fig_inches": 6,
            "hooks": [partial(_configure_matplotlib_plot, x, y, legend, frame_height)],
        },
    )


def _wrap_ticks(axis: Axis) -> Axis:
    if not (axis.category_px and axis.ticks):
        return axis
    short_labels = shorten_labels(axis.ticks.values(), _MAX_LABEL_LENGTH)
    ticks = {
        position: "\n".join(fill(line, _TICK_LINE_LENGTH) for line in short_labels[label].split("\n"))
        for position, label in axis.ticks.items()
    }
    return axis._replace(ticks=ticks)


def _get_max_tick_length(axis: Axis) -> int:
    return max((len(line) for text in (axis.ticks or {}).values() for line in text.split("\n")), default=0)


def _get_min_frame_width(x: Axis) -> int:
    """Return the width in pixels at which the categories of `x` do not overlap."""
    if not (x.category_px and x.ticks):
        return 0
    return ceil(len(x.ticks) * max(x.category_px, _CHARACTER_WIDTH_PX * _get_max_tick_length(x)))


def _build_axis_options(x: Axis, y: Axis, escape: Callable[[str], str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    # Category labels on the y axis leave less room for the x-axis label.
    x_line_length = _TICK_LINE_LENGTH if y.category_px and not x.category_px else _AXIS_LABEL_LINE_LENGTH
    for name, axis, line_length in (("x", x, x_line_length), ("y", y, _AXIS_LABEL_LINE_LENGTH)):
        options[f"{name}label"] = escape(fill(axis.label, line_length))
        if axis.ticks:
            options[f"{name}ticks"] = [(position, escape(text)) for position, text in axis.ticks.items()]
    return options


def _configure_bokeh_plot(
    x: Axis, y: Axis, legend: Sequence[LegendEntry], frame_height: int, plot: Any, chart: Chart
) -> None:
    """Configure `plot.state`. HoloViews calls this hook after the first render and after each update."""
    figure = plot.state
    if "legend_source" not in plot.handles:
        # A DataRange1d follows the data until the user zooms, and then keeps the zoom.
        figure.x_range, figure.y_range = (DataRange1d(range_padding=axis.padding) for axis in (x, y))
        figure.toolbar.update(logo=None, active_scroll=None, autohide=True)
        for axis in figure.axis:
            if isinstance(axis.formatter, BasicTickFormatter):
                axis.formatter.power_limit_high = 8  # No scientific notation below 1e8.
        for renderer in figure.renderers:
            renderer.update(**NO_STATE_GLYPHS)
        figure.add_tools(
            HoverTool(
                tooltips='<div style="white-space: pre-wrap; max-width: 300px; color: #222">@hover</div>',
                renderers=find_renderers(figure, MARKS),
                visible=False,
                limit=3,
            )
        )
        plot.handles["legend_source"] = add_bokeh_legend(figure)
        disable_legend_updates(plot)
    if plot.handles["legend_source"].data != (columns := build_legend_columns(legend)):
        plot.handles["legend_source"].data = columns
    figure.legend.visible = bool(legend)
    # The frame has a fixed height, so that a legend that wraps makes the figure taller.
    figure.update(height=None, frame_height=frame_height)
    if y.category_px and x.category_px:
        margin = 150 + ceil(_CHARACTER_WIDTH_PX * _get_max_tick_length(y))  # Axis label and color bar.
        # Not `min_width`, which Panel would propagate to the scrolling container.
        figure.styles = {"min-width": f"{_get_min_frame_width(x) + margin}px"}


def find_renderers(figure: Any, name: str) -> list[Any]:
    """Return the renderers of `figure` called `name`. `figure.select` is slower: it visits every model."""
    return [renderer for renderer in figure.renderers if renderer.name == name]


def _configure_matplotlib_plot(
    x: Axis, y: Axis, legend: Sequence[LegendEntry], frame_height: int, plot: Any, chart: Chart
) -> None:
    axes = plot.handles["axis"]
    axes.figure.set_size_inches(
        max(6.4, _get_min_frame_width(x) / _FRAME_PIXELS_PER_INCH),
        max(4.4, frame_height / _FRAME_PIXELS_PER_INCH),
    )
    axes.margins(x.padding / 2, y.padding / 2)
    axes.autoscale()
    axes.minorticks_off()
    axes.grid(color="#e5e5e5")
    if y.category_px:
        axes.tick_params(axis="y", labelsize=9)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_zorder(-1)  # HoloViews' first layer has zorder 0, which is below the default grid.
    if legend:
        add_matplotlib_legend(axes, legend)


def configure_mark_renderer(plot: Any, layer: Chart) -> None:
    """Name the renderer `MARKS`, and add the columns `arm` and `hover`, which HoloViews does not send."""
    plot.handles["glyph_renderer"].name = MARKS
    plot.handles["source"].data.update({name: layer.dimension_values(name) for name in ("arm", "hover")})
