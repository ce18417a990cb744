"""HTML tables, and the card that shows one with its CSV download."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd
import panel as pn
from markupsafe import Markup

from idealobs.dashboard.charts.labels import to_records
from idealobs.dashboard.formatting import slugify_text
from idealobs.dashboard.views.card import CARD_STYLES, CardHeader
from idealobs.dashboard.views.glossary import render_term
from idealobs.dashboard.views.html import HtmlPane, render_paragraph, render_tag
from idealobs.studies.csv_export import format_csv
from idealobs.studies.summary.labels import Row

_MAX_ROWS = 200


class Column(NamedTuple):
    format_cell: Callable[[Row], str]
    css_class: str = ""


Columns = Mapping[str, Column]
"""The columns of a table, by header text."""


def create_text_column(name: str, format_cell: Callable[[str], str] = str) -> Column:
    return Column(lambda row: format_cell(row[name]) if row.get(name) not in (None, "") else "")


def create_number_column(name: str, format: str) -> Column:
    return Column(lambda row: "" if row.get(name) is None else f"{row[name]:{format}}", "number")


def create_interval_column(low: str, high: str, format: str) -> Column:
    def format_cell(row: Row) -> str:
        return "" if None in (row.get(low), row.get(high)) else f"{row[low]:{format}} to {row[high]:{format}}"

    return Column(format_cell, "number")


def render_table(records: Sequence[Row], columns: Columns) -> Markup:
    """Return a `table` element of `records`. A column whose cells are all empty is omitted."""
    cells = {header: [column.format_cell(row) for row in records] for header, column in columns.items()}
    css_classes = {header: columns[header].css_class for header in cells if any(cells[header])}
    head = render_tag(
        "tr",
        *(
            render_tag("th", render_term(header), css_class=css_class)
            for header, css_class in css_classes.items()
        ),
    )
    body = (
        render_tag(
            "tr",
            *(
                render_tag("td", cells[header][index], css_class=css_class)
                for header, css_class in css_classes.items()
            ),
        )
        for index in range(len(records))
    )
    return render_tag("table", render_tag("thead", head), render_tag("tbody", *body))


class TableCard:
    """A titled table with a CSV download, hidden while it has no rows."""

    def __init__(self, name: str, title: str, caption: str = "") -> None:
        self.table = pd.DataFrame()
        self._name, self._title, self._caption, self._arm_label = name, title, caption, ""
        self._body = HtmlPane(styles={"max-height": "420px", "overflow": "auto"})
        self._note = HtmlPane(margin=(8, 0, 0, 0))
        self._layout = pn.Column(styles=CARD_STYLES, margin=0, sizing_mode="stretch_width", visible=False)

    def show_table(self, table: pd.DataFrame, columns: Columns, arm_label: str = "") -> None:
        """Show `columns` for the first `_MAX_ROWS` rows of `table`. `arm_label` goes in the CSV's name."""
        self._arm_label = arm_label
        truncation_note = f"These are the first {_MAX_ROWS} of {len(table):,} rows; the CSV has them all."
        markup = "" if table.empty else render_table(to_records(table.head(_MAX_ROWS)), columns)
        self.show_markup(table, markup, truncation_note * (len(table) > _MAX_ROWS))

    def show_markup(self, table: pd.DataFrame, markup: str, note: str = "") -> None:
        """Show `markup` with `note` after the caption, and offer `table` as the CSV."""
        self.table = table
        self._layout.visible = not table.empty
        if table.empty:
            return
        self._body.set_content(markup)
        self._note.set_content(render_paragraph(f"{self._caption} {note}".strip(), "muted"))
        if self._body not in self._layout.objects:
            header = CardHeader(self._export_table, title=self._title, formats=["csv"])
            self._layout[:] = [header, self._body, self._note]

    def show_message(self, text: str) -> None:
        """Show the title and `text` in place of a table."""
        self._note.set_content(render_tag("h3", self._title), render_paragraph(text, "muted"))
        self._layout.param.update(objects=[self._note], visible=True)

    def _export_table(self, format: str) -> tuple[str, bytes]:
        return slugify_text(f"{self._name} {self._arm_label}") + ".csv", format_csv(self.table).encode()

    def __panel__(self) -> pn.viewable.Viewable:
        return self._layout
