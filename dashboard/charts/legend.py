"""Legends for both backends. One layer holds many styles, so a legend has a data source of its own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bokeh.core.property.vectorization import Field
from bokeh.models import ColumnDataSource, MultiLine, Scatter
from bokeh.models.annotations.legends import Legend, LegendItem

from idealobs.dashboard.charts.backends import NO_STATE_GLYPHS, escape_bokeh_text, escape_matplotlib_text
from idealobs.dashboard.charts.style import MATPLOTLIB_DASHES, MATPLOTLIB_MARKERS, POINTS_PER_PIXEL, Style

_MAX_MARKER_PIXELS = 15

# The legend starts at the figure's left edge, not the frame's, and wraps at the figure's width (100cqw).
_CSS = """
:host { border: 0 !important; left: calc(100% - 100cqw + 16px) !important; }
.bk-grid { display: flex !important; flex-wrap: wrap; gap: 2px 12px !important; }
.bk-grid { max-width: calc(100cqw - 24px); }
.bk-label { color: var(--ink) !important; font-size: 12px !important; }
"""


class LegendEntry(NamedTuple):
    label: str
    style: Style


def add_bokeh_legend(figure: Any) -> ColumnDataSource:
    """Add an empty legend below `figure`, and return the source that `build_legend_columns` fills."""
    source = ColumnDataSource(build_legend_columns([]))
    nan = float("nan")
    glyphs = (
        MultiLine(xs="empty", ys="empty", line_dash="dash", line_alpha="line", line_width=1.5),
        Scatter(x=nan, y=nan, marker="marker", line_alpha="edge", fill_alpha="fill", fill_color="color"),
    )
    for glyph in glyphs:
        glyph.line_color = "color"
    renderers = [figure.add_glyph(source, glyph, **NO_STATE_GLYPHS) for glyph in glyphs]
    legend = Legend(
        items=[LegendItem(label=Field("label"), renderers=renderers)],
        location="top_left",
        border_line_alpha=0,
        padding=0,  # type: ignore[arg-type]
        margin=4,
        glyph_height=14,
        stylesheets=[_CSS],
    )
    figure.add_layout(legend, "below")
    return source


def build_legend_columns(entries: Sequence[LegendEntry]) -> dict[str, Any]:
    """Return the data of a Bokeh legend, with one row for each of `entries`."""
    styles = [entry.style for entry in entries]
    return {
        # Bokeh merges rows with equal labels, so each gets a distinct count of zero-width spaces.
        "label": [
            escape_bokeh_text(label) + "\u200b" * [entry.label for entry in entries[:index]].count(label)
            for index, (label, _) in enumerate(entries)
        ],
        "color": [style.color for style in styles],
        "marker": [style.marker or "circle" for style in styles],
        "edge": [float(bool(style.marker)) for style in styles],
        "fill": [float(bool(style.marker) and style.filled) for style in styles],
        "dash": [style.dash or "solid" for style in styles],
        "line": [float(bool(style.dash)) for style in styles],
        "empty": [[] for _ in styles],
    }


def add_matplotlib_legend(axes: Any, entries: Sequence[LegendEntry]) -> None:
    """Add a legend to the right of `axes`."""
    from matplotlib.lines import Line2D

    handles = [
        Line2D(
            [],
            [],
            color=style.color,
            linestyle=MATPLOTLIB_DASHES[style.dash],
            marker=MATPLOTLIB_MARKERS[style.marker],
            markersize=min(style.size, _MAX_MARKER_PIXELS) * POINTS_PER_PIXEL,
            markerfacecolor=style.color if style.filled else "none",
        )
        for _, style in entries
    ]
    labels = [escape_matplotlib_text(entry.label) for entry in entries]
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False, fontsize=9)
