"""Writing generated tables and figures into the manual."""

import re
from collections.abc import Iterable
from pathlib import Path

from idealobs.dashboard.charts import Figure

DOCS = Path(__file__).parents[1] / "docs"

Row = list[str]


def write_table(page_name: str, table_name: str, rows: Iterable[Row]) -> None:
    """Replace the table that follows the comment `table_name` in the page. The first row is the header."""
    header, *body = rows
    table = "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *body])
    page = DOCS / page_name
    pattern = rf"(<!-- {table_name} -->\n)(\|.*\n)*"
    page.write_text(re.sub(pattern, lambda found: found[1] + table, page.read_text("utf-8")), "utf-8")


def save_figure(name: str, file_stem: str, figures: Iterable[Figure]) -> None:
    """Write the one of `figures` that has `name` to the manual's images."""
    figure = next(figure for figure in figures if figure.name == name)
    (DOCS / "images" / f"{file_stem}.png").write_bytes(figure.export("png"))


def format_interval(arm) -> str:
    """Format the AUC of `arm`, a row of `Summary.arms`."""
    return f"{arm.auc:.3f} ({arm.auc_low:.3f} to {arm.auc_high:.3f})"
