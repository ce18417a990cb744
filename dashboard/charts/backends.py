"""Options and text escaping for the Bokeh (page) and matplotlib (file) backends."""

import threading
from collections.abc import Mapping
from importlib import import_module
from importlib.resources import files
from typing import Any, TypeAlias

import holoviews as hv
import holoviews.plotting.bokeh  # Registers the backend.

from idealobs.dashboard.charts.style import GREY

Chart: TypeAlias = Any
"""A HoloViews object. HoloViews has no type annotations."""

CANVAS_OPTIONS = {
    "backend_opts": {
        "plot.output_backend": "canvas",  # WebGL starts slowly and is no faster for few marks.
        "plot.stylesheets": [(files(__package__) / "chart.css").read_text(encoding="utf-8")],
    }
}
COLOR_BAR_OPTIONS = {"width": 10, "padding": 4, "background_fill_alpha": 0, "major_label_text_color": GREY}
NO_STATE_GLYPHS = dict.fromkeys(("selection_glyph", "nonselection_glyph", "hover_glyph", "muted_glyph"))
"""Removes a Bokeh renderer's unused glyph variants, each of which is a model to synchronize."""

_OPTIONS_LOCK = threading.Lock()
"""Guards HoloViews' global option store: exports and pages render on different threads."""


def load_matplotlib() -> None:
    """Register the matplotlib backend, so that `apply_options` also sets its options."""
    import_module("matplotlib.pyplot")  # The slow import, which needs no lock.
    with _OPTIONS_LOCK:
        import_module("holoviews.plotting.mpl")


def apply_options(chart: Chart, bokeh: Mapping[str, Any], matplotlib: Mapping[str, Any]) -> Chart:
    """Set the `bokeh` options of `chart`, and the `matplotlib` options if that backend is loaded."""
    with _OPTIONS_LOCK:
        chart.opts(backend="bokeh", **bokeh)
        if "matplotlib" in hv.Store.renderers:
            chart.opts(backend="matplotlib", **matplotlib)
    return chart


def escape_bokeh_text(text: str) -> str:
    r"""Split Bokeh's math delimiters `$$`, `\[` and `\(` with a zero-width word joiner."""
    return text.replace("$", "$\u2060").replace("\\", "\\\u2060")


def escape_matplotlib_text(text: str) -> str:
    """Escape `$`, which matplotlib parses as a math delimiter."""
    return text.replace("$", r"\$")


def hash_structure(axes_and_layers: object) -> str:
    """Return a chart's `group`. Charts with equal groups can replace each other in place."""
    return f"Chart{abs(hash(repr(axes_and_layers)))}"
