"""A chart with its title, caption and table, for a page or a file."""

import io
import textwrap
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import holoviews as hv
import pandas as pd

from idealobs.dashboard.charts.backends import Chart, escape_matplotlib_text, load_matplotlib
from idealobs.dashboard.charts.labels import ARM_COLUMNS, to_records
from idealobs.dashboard.formatting import slugify_text
from idealobs.studies.control_characters import escape_control_characters
from idealobs.studies.csv_export import format_csv
from idealobs.studies.errors import InputError
from idealobs.studies.summary.labels import describe_arms

FORMATS = {"svg": "image/svg+xml", "png": "image/png", "csv": "text/csv"}

_TITLE_WIDTH = 70

_MATPLOTLIB_LOCK = threading.Lock()
"""Guards matplotlib's global settings."""


@dataclass(frozen=True, eq=False)
class Figure:
    name: str
    """An identifier that contains no user input, so it is safe as a file name."""
    title: str
    caption: str
    """How to read the chart."""
    table: pd.DataFrame
    draw: Callable[[pd.DataFrame], Chart]
    arm_label: str = ""
    """The arm that the figure describes; empty if it compares arms."""

    @property
    def subtitle(self) -> str:
        """`arm_label`, or else the observers, protocols and database sizes in `table`."""
        if self.arm_label or "observer" not in self.table:
            return self.arm_label
        return describe_arms(to_records(self.table.filter(ARM_COLUMNS).drop_duplicates()))

    @property
    def file_stem(self) -> str:
        """The name of a download without its suffix, which identifies the arm or the slice of the sweep."""
        return slugify_text(f"{self.name if self.arm_label else self.title} {self.subtitle}")

    def chart(self) -> Chart:
        """Return the HoloViews object that plots `table`."""
        return self.draw(self.table)

    def export(self, format: str) -> bytes:
        """Return the contents of a file in `format`: "svg", "png" or "csv". No browser is needed."""
        if format not in FORMATS:
            raise InputError(f"format must be one of {', '.join(FORMATS)}, got {format!r}.")
        if format == "csv":
            return format_csv(self.table).encode()
        with _MATPLOTLIB_LOCK:
            return self._render_image(format)

    def _render_image(self, format: str) -> bytes:
        load_matplotlib()
        from matplotlib import figure, pyplot

        # A figure created outside pyplot opens no window and needs no `close` call.
        canvas, file = figure.Figure(figsize=(6.4, 4.4)), io.BytesIO()
        axes = canvas.add_subplot()
        with pyplot.ioff(), pyplot.rc_context({"svg.fonttype": "none"}):
            hv.Store.renderers["matplotlib"].get_plot(self.chart(), fig=canvas, axis=axes)
            title = "\n".join(
                [*textwrap.wrap(self.title, _TITLE_WIDTH), *textwrap.wrap(self.subtitle, _TITLE_WIDTH)]
            )
            axes.set_title(escape_matplotlib_text(title), loc="center", fontsize=11)
            canvas.savefig(file, format=format, dpi=200, bbox_inches="tight")
        if format == "svg":  # matplotlib writes control characters that XML forbids.
            return escape_control_characters(file.getvalue().decode(), multiline=True).encode()
        return file.getvalue()


def label_figures(figures: Iterable[Figure], arm_label: str) -> list[Figure]:
    """Return copies of `figures` with `arm_label` set."""
    return [replace(figure, arm_label=arm_label) for figure in figures]
