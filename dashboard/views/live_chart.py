"""A chart that is updated in place and reports the arm of a tapped mark."""

from collections.abc import Callable
from typing import Any

import holoviews as hv
import panel as pn
from bokeh.models import CDSView, GroupFilter, Quad, Scatter, Selection, TapTool

from idealobs.dashboard.charts.axes import MARKS, find_renderers
from idealobs.dashboard.charts.backends import NO_STATE_GLYPHS, Chart
from idealobs.dashboard.charts.layers import NO_ARM
from idealobs.dashboard.charts.style import GREY
from idealobs.dashboard.panel_internals import BokehChartPane

NO_HIGHLIGHT = -2
"""Matches no mark: it differs from every arm and from `NO_ARM`."""

_HIGHLIGHT = "highlight"


class LiveChart(BokehChartPane):
    def __init__(
        self, name: str, chart: Chart, on_tap: Callable[[int], None] | None, highlighted_arm: int
    ) -> None:
        frames = hv.streams.Pipe(data=chart)
        sizing = {"sizing_mode": "stretch_width"} if isinstance(chart, hv.Overlay) else {"align": "center"}
        dynamic_map = hv.DynamicMap(lambda data: data, streams=[frames])
        super().__init__(dynamic_map, backend="bokeh", linked_axes=False, **sizing)  # type: ignore[no-untyped-call]
        self.margin, self._figure_name = 0, name
        self._frames, self._on_tap, self._highlighted_arm = frames, on_tap, highlighted_arm

    def replace_chart(self, chart: Chart) -> bool:
        """Show `chart` and return True if it has the same axes and layers as the current chart."""
        if is_compatible := bool(chart.group == self._frames.data.group):
            self._frames.send(chart)
        return is_compatible

    def highlight_arm(self, arm: int) -> None:
        """Highlight the mark of `arm` without redrawing the chart."""
        if arm != self._highlighted_arm:
            self._highlighted_arm = arm
            with pn.io.unlocked():
                for figure in self.iterate_figures():
                    for renderer in find_renderers(figure, _HIGHLIGHT):
                        renderer.view.filter.group = arm
            pn.io.push_notebook(self)

    def configure_figure(self, figure: Any) -> None:
        # HoloViews' selection stream cannot target one layer of a dynamic overlay.
        figure.name = self._figure_name
        if self._on_tap:
            for marks in find_renderers(figure, MARKS):
                _register_tap_handler(figure, marks, self._on_tap)
                _add_highlight(figure, marks, self._highlighted_arm)
        # Synchronize only selections: size and range events cost the server more than drawing.
        for model in figure.references():
            model.syncable = isinstance(model, Selection)


def _register_tap_handler(figure: Any, marks: Any, on_tap: Callable[[int], None]) -> None:
    def handle_selection(attr: str, old: list[int], new: list[int]) -> None:
        if len(new):
            marks.data_source.selected.indices = []
            arms = (int(marks.data_source.data["arm"][index]) for index in new)
            on_tap(next((arm for arm in arms if arm != NO_ARM), NO_ARM))  # A rank marker overlaps its arm's.

    marks.data_source.selected.on_change("indices", handle_selection)
    figure.add_tools(TapTool(renderers=[marks], visible=False))


def _add_highlight(figure: Any, marks: Any, arm: int) -> None:
    view = CDSView(filter=GroupFilter(column_name="arm", group=arm))
    glyph: Quad | Scatter
    if isinstance(marks.glyph, Quad):
        edges = {edge: getattr(marks.glyph, edge) for edge in ("left", "right", "top", "bottom")}
        glyph = Quad(**edges, line_color="#d55e00", line_width=3, fill_color=None)
    else:
        glyph = Scatter(x="x", y="y", size=26, line_color=None, fill_color=GREY, fill_alpha=0.3)
    figure.add_glyph(marks.data_source, glyph, view=view, name=_HIGHLIGHT, **NO_STATE_GLYPHS)
