"""Bands, lines and points, merged into at most three layers.

Rendering time grows with the number of layers and hardly with their rows, so series share layers.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import holoviews as hv
import numpy as np
from numpy.typing import ArrayLike

from idealobs.dashboard.charts.axes import Axis, build_overlay, configure_mark_renderer, needs_transpose
from idealobs.dashboard.charts.backends import Chart, apply_options
from idealobs.dashboard.charts.legend import LegendEntry
from idealobs.dashboard.charts.style import (
    GREY,
    MATPLOTLIB_DASHES,
    MATPLOTLIB_MARKERS,
    POINTS_PER_PIXEL,
    Style,
)
from idealobs.engine.array_types import Float64Array

NO_ARM = -1
TOOL_OPTIONS = {
    "default_tools": ["box_zoom", "pan", "reset"],
    "active_tools": ["box_zoom"],
    "apply_ranges": False,
}

_BAND_ALPHA = 0.15


class ChartBuilder:
    """Accumulates the marks of one chart.

    If the category labels of `x` would overlap, lines and points are transposed, first category at the top.
    """

    def __init__(self, x: Axis, y: Axis) -> None:
        self._is_transposed = needs_transpose(x)
        if self._is_transposed:
            x, y = y, x._replace(ticks={-position: label for position, label in (x.ticks or {}).items()})
        self._x, self._y = x, y
        self._bands: list[dict[str, Any]] = []
        self._lines: dict[tuple[str, str, float], list[Float64Array]] = defaultdict(list)
        self._points: dict[str, list[Any]] = defaultdict(list)
        self._legend: list[LegendEntry] = []

    def add_band(self, x: ArrayLike, low: ArrayLike, high: ArrayLike, color: str) -> None:
        edges = _stack_columns(x, low, high)
        positions, lows, highs = edges[np.isfinite(edges).all(axis=1)].T
        if len(positions) > 1:
            outline = {"x": np.r_[positions, positions[::-1]], "y": np.r_[lows, highs[::-1]]}
            self._bands.append({**outline, "color": color})

    def add_line(self, x: ArrayLike, y: ArrayLike, style: Style, width: float = 1.8) -> None:
        if style.dash:
            self._lines[style.color, style.dash, width] += [
                _stack_columns(*self._orient_coordinates(x, y)),
                np.full((1, 2), np.nan),
            ]

    def add_vertical_intervals(
        self, x: ArrayLike, low: ArrayLike, high: ArrayLike, color: str, width: float = 1.5
    ) -> None:
        """Add a segment from `low` to `high` at each `x`."""
        positions, lows, highs = _stack_columns(x, low, high).T
        self.add_line(positions.repeat(3), _stack_columns(lows, highs, np.nan).ravel(), Style(color), width)

    def add_horizontal_intervals(self, low: ArrayLike, high: ArrayLike, y: ArrayLike, color: str) -> None:
        """Add a segment from `low` to `high` at each `y`."""
        lows, highs, positions = _stack_columns(low, high, y).T
        self.add_line(_stack_columns(lows, highs, np.nan).ravel(), positions.repeat(3), Style(color))

    def add_points(
        self, x: ArrayLike, y: ArrayLike, style: Style, hover: Sequence[str], arms: ArrayLike = NO_ARM
    ) -> None:
        """Add one point for each `hover` text. A point with no marker is invisible but has a tooltip."""
        count = len(hover)
        for name, values in zip(
            ("x", "y", "arm"), _stack_columns(*self._orient_coordinates(x, y), arms).T, strict=True
        ):
            self._points[name] += values.tolist()
        self._points["hover"] += hover
        self._points["color"] += [style.color] * count
        self._points["marker"] += [style.marker or "circle"] * count
        self._points["size"] += [style.size] * count
        self._points["edge"] += [float(bool(style.marker))] * count
        self._points["fill"] += [float(bool(style.marker) and style.filled)] * count

    def add_legend_entry(self, label: str, style: Style) -> None:
        """Add an entry, unless one has the same `label` and `style`."""
        if (entry := LegendEntry(label, style)) not in self._legend:
            self._legend.append(entry)

    def _orient_coordinates(self, x: ArrayLike, y: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
        return (y, np.negative(x)) if self._is_transposed else (x, y)

    def build_chart(self) -> Chart:
        layers = [_build_band_layer(self._bands)] if self._bands else []
        if self._lines:
            layers.append(_build_line_layer(self._lines))
        if self._points["x"]:
            layers.append(_build_point_layer(self._points))
        return build_overlay(layers or [hv.Points([])], self._x, self._y, self._legend)


def _stack_columns(*columns: ArrayLike) -> Float64Array:
    return np.column_stack(
        np.broadcast_arrays(*(np.atleast_1d(np.asarray(column, float)) for column in columns))
    )


def _build_dimensions(paths: Sequence[Mapping[str, Any]], *names: str) -> list[Any]:
    """Return dimensions with precomputed ranges, which HoloViews would recompute for every path."""
    values = {name: np.hstack([path[name] for path in paths]) for name in names}
    return [hv.Dimension(name, range=(np.fmin.reduce(v), np.fmax.reduce(v))) for name, v in values.items()]


def _build_band_layer(bands: list[dict[str, Any]]) -> Chart:
    def style_artist(artist: Any) -> None:
        artist.set(array=None, facecolor=[band["color"] for band in bands], alpha=_BAND_ALPHA, linewidth=0)

    return _style_layer(
        hv.Polygons(bands, _build_dimensions(bands, "x", "y"), ["color"], datatype=["multitabular"]),
        {"alpha": _BAND_ALPHA, "line_alpha": 0},
        style_artist,
    )


def _build_line_layer(lines: Mapping[tuple[str, str, float], list[Float64Array]]) -> Chart:
    """Return one path for each style, with NaN between its lines."""
    paths = [np.vstack(parts[:-1]) for parts in lines.values()]
    colors, dashes, widths = zip(*lines, strict=True)

    def style_artist(artist: Any) -> None:
        artist.set(array=None, segments=paths, color=colors, zorder=2)
        artist.set(linewidth=np.multiply(widths, POINTS_PER_PIXEL))
        artist.set(linestyle=[MATPLOTLIB_DASHES[dash] for dash in dashes])

    rows = [
        {"x": path[:, 0], "y": path[:, 1], "color": color, "dash": dash, "width": width}
        for path, (color, dash, width) in zip(paths, lines, strict=True)
    ]
    return _style_layer(
        hv.Contours(
            rows,
            _build_dimensions(rows, "x", "y"),
            ["color", "dash", *_build_dimensions(rows, "width")],
            datatype=["multitabular"],
        ),
        {"line_dash": hv.dim("dash"), "line_width": hv.dim("width")},
        style_artist,
    )


def _build_point_layer(points: Mapping[str, list[Any]]) -> Chart:
    def style_artist(artist: Any) -> None:
        from matplotlib.colors import to_rgba_array
        from matplotlib.markers import MarkerStyle

        markers = {name: MarkerStyle(MATPLOTLIB_MARKERS[name]) for name in set(points["marker"])}
        paths = {
            name: marker.get_path().transformed(marker.get_transform()) for name, marker in markers.items()
        }
        artist.set(
            array=None,
            paths=[paths[name] for name in points["marker"]],
            sizes=np.multiply(points["size"], POINTS_PER_PIXEL) ** 2,
            facecolor=to_rgba_array(points["color"], points["fill"]),
            edgecolor=to_rgba_array(points["color"], points["edge"]),
            linewidth=1,
            zorder=3,
        )

    columns = {name: np.array(values) for name, values in points.items()}
    by_row = {"marker": "marker", "size": "size", "fill_alpha": "fill", "line_alpha": "edge"}
    return _style_layer(
        hv.Points(columns, ["x", "y"], [name for name in columns if name not in ("x", "y")]),
        {option: hv.dim(name) for option, name in by_row.items()}
        | {"line_width": 1.5, "hooks": [configure_mark_renderer]},
        style_artist,
    )


def _style_layer(element: Chart, bokeh: Mapping[str, Any], style_artist: Callable[[Any], None]) -> Chart:
    """Set the options of `element`. `style_artist` sets per-row styles on the matplotlib artist."""
    return apply_options(
        element,
        {**TOOL_OPTIONS, **bokeh, "color": hv.dim("color"), "show_legend": False},
        {
            "hooks": [lambda plot, _: style_artist(plot.handles["artist"])],
            "show_legend": False,
            "color": GREY,
        },
    )
