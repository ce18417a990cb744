"""Results go to standard output, and progress to standard error. Users' text is never read as markup."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from idealobs.studies.control_characters import escape_control_characters
from idealobs.studies.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_LOG_LINE_SECONDS = 5


def print_text(*paragraphs: object, file: TextIO | None = None) -> None:
    """Print each paragraph on its own line, with control characters escaped."""
    print(escape_control_characters("\n".join(map(str, paragraphs)), multiline=True), file=file)


def _format_cell(cell: object) -> str:
    return f"{cell:.4f}" if isinstance(cell, float) else escape_control_characters(str(cell))


def show_table(table: "pd.DataFrame") -> None:
    cells = table.astype(object).map(_format_cell)
    integer_columns = [
        column for column in table.select_dtypes("float") if (table[column].dropna() % 1 == 0).all()
    ]
    cells[integer_columns] = table[integer_columns].map("{:.0f}".format)
    print(cells.where(table.notna(), "").rename(columns=_format_cell).to_string(index=False))


def write_csv(table: "pd.DataFrame", path: Path) -> None:
    from idealobs.studies.csv_export import format_csv

    try:
        path.write_text(format_csv(table), encoding="utf-8")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; name a file that can be written.") from None


@contextmanager
def open_progress_bar() -> Iterator[Callable[[float, str], None]]:
    """Yield `update(fraction, message)`. If stderr is not a terminal, it logs a line every few seconds."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    console = Console(stderr=True)
    columns = BarColumn(24), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, due = bar.add_task("", total=1), time.monotonic() + 1

        def update_progress(fraction: float, message: str) -> None:
            nonlocal due
            message = escape_control_characters(message)
            bar.update(task, completed=fraction, description=message)
            if not console.is_terminal and time.monotonic() >= due:
                print(f"{fraction:4.0%} {message}", file=sys.stderr, flush=True)
                due = time.monotonic() + _LOG_LINE_SECONDS

        yield update_progress
