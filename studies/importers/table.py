"""Reader for tables in delimited text files and Excel workbooks."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import islice, takewhile, zip_longest
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import pandas as pd

from idealobs.studies.errors import InputError
from idealobs.studies.importers.table_numbers import AMBIGUOUS_NUMBER, MISSING_MARKERS, infer_column_type
from idealobs.studies.limits import Limit
from idealobs.studies.text_files import read_text_file

Rows = Sequence[Sequence[str]]

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_DELIMITERS = "\t;|, "
_SAMPLE_ROW_COUNT = 200
_MAX_HEADER_CANDIDATES = 12
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_COMMENT_PREFIX = re.compile(r"^[#%]+ *(?=[^\s,;|]|$)")
_NA_VALUES = ["", "NA", "N/A", "#N/A", "NaN", "nan"]  # Parsed by pandas, which keeps such columns numeric.


class Table(NamedTuple):
    """A parsed table."""

    cells: pd.DataFrame
    """Indexed by line number, from 1. A column is numeric or text; an empty cell is NaN."""
    notes: tuple[str, ...] = ()
    """Messages for the user about worksheets that were not read."""


def read_table(path: Path, sheet_name: str | None = None) -> Table:
    """Read a delimited text file or one worksheet.

    Title rows, empty rows and unnamed columns are dropped. Names and cells are stripped, and column names
    must be unique ignoring case.

    Parameters
    ----------
    path : a text file or an .xlsx workbook.
    sheet_name : the worksheet to read. If None, the first visible worksheet that contains a table.
    """
    try:
        Limit.UPLOAD_BYTES.check_amount(path.stat().st_size)
        if path.suffix.lower() in _WORKBOOK_SUFFIXES:
            return _read_workbook(path, sheet_name)
        if sheet_name is not None:
            raise InputError(f"a text file has no sheet {sheet_name!r}; omit --sheet.")
        return Table(_parse_delimited_text(read_text_file(path)))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}; check the path.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse_delimited_text(text: str) -> pd.DataFrame:
    if "\0" in text:
        raise InputError("the file contains NUL bytes; save the table as CSV UTF-8, or as .xlsx.")
    lines = text.split("\n", _SAMPLE_ROW_COUNT)[:_SAMPLE_ROW_COUNT]
    try:
        delimiter, rows = _split_sample(lines)
        header_index = _find_header_index(rows)
        if _has_row_names(lines[header_index + 1 :], rows[header_index:], delimiter):
            rows[header_index].insert(0, "")
        body = pd.read_csv(
            io.BytesIO("".join(text.split("\n", header_index + 1)[header_index + 1 :]).encode()),
            sep=delimiter,
            names=range(max(map(len, rows)) + 1),
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=_NA_VALUES,
            low_memory=False,
        )
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"cannot parse the rows ({str(error).strip()}); check the quotes.") from None
    if delimiter != ",":
        _reject_ambiguous_points(rows[header_index:])
    names = rows[header_index]
    body.index += header_index + 2
    has_extra_cells = body.iloc[:, len(names) :].notna().any(axis="columns")
    if has_extra_cells.any():
        raise InputError(
            f"line {has_extra_cells.idxmax()} has more cells than the header on line {header_index + 1}; "
            "name every column, and quote any cell that contains the delimiter."
        )
    return _build_frame(names, body)


def _split_sample(lines: Sequence[str]) -> tuple[str, list[list[str]]]:
    """Return the delimiter and the cells of each line.

    Leading comments lose their prefix, because `numpy.savetxt` writes the header as a comment.
    """
    comments = [_COMMENT_PREFIX.sub("", line) for line in takewhile(_COMMENT_PREFIX.match, lines)]
    splits = {delimiter: _split_lines(lines[len(comments) :], delimiter) for delimiter in _DELIMITERS}
    delimiter = max(splits, key=lambda delimiter: _score_delimiter(splits[delimiter], delimiter))
    comment_rows = _split_lines(comments, delimiter)
    if delimiter == " ":  # A comment with more words than the table has columns is not its header.
        column_count = max(map(len, splits[delimiter]))
        comment_rows = [row if len(row) <= column_count else [] for row in comment_rows]
    return delimiter, comment_rows + splits[delimiter]


def _split_lines(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    stripped_lines = (line.rstrip(" ") for line in lines)
    return [
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in stripped_lines
    ]


def _score_delimiter(rows: Rows, delimiter: str) -> float:
    """Return the weighted fraction of rows that have the most common cell count above 1."""
    lengths = Counter(len(row) for row in rows if _count_filled_cells(row))
    if delimiter == " " and lengths[1]:
        return 0.0  # A single column whose values contain spaces.
    modal_count = max((count for length, count in lengths.items() if length > 1), default=0)
    # Commas and spaces also occur inside cells, so they have lower weights.
    return modal_count / max(lengths.total(), 1) * {",": 0.6, " ": 0.3}.get(delimiter, 1.0)


def _has_row_names(body_lines: Sequence[str], rows: Rows, delimiter: str) -> bool:
    """Return whether each data row starts with a unique label that the header `rows[0]` omits, as in R."""
    header, *body = (row for row in rows if _count_filled_cells(row))
    # With a comma delimiter, an unquoted extra cell may instead come from a decimal comma.
    label_pattern = '"' if delimiter == "," else r'"|\s*\d+[\s;|]'
    return (
        all(len(row) == len(header) + 1 for row in body)
        and any(row[-1].strip() for row in body)
        and len({row[0] for row in body}) == len(body)
        and all(re.match(label_pattern, line) for line in body_lines if line.strip())
    )


def _reject_ambiguous_points(rows: Rows) -> None:
    """Reject 1.234 in a column that also contains 987, or in a table that contains decimal commas."""
    has_decimal_comma = any(re.fullmatch(r"\s*[-+]?[\d.]+,\d+\s*", cell) for row in rows for cell in row)
    for name, *cells in zip_longest(*rows, fillvalue=""):
        point_cells = [cell.strip() for cell in cells if "." in cell]
        is_ambiguous = point_cells and all(re.fullmatch(AMBIGUOUS_NUMBER, cell) for cell in point_cells)
        if is_ambiguous and (
            has_decimal_comma or any(re.fullmatch(r"\s*-?\d{2,3}\s*", cell) for cell in cells)
        ):
            raise InputError(
                f"column {name!r}: the point in {point_cells[0]} could mark decimals or thousands; "
                "save the table with no thousands separator, or with a comma delimiter."
            )


def _read_workbook(path: Path, sheet_name: str | None) -> Table:
    try:
        with ZipFile(path) as archive:
            Limit.UPLOAD_BYTES.check_amount(sum(member.file_size for member in archive.infolist()))
        # openpyxl warns about unsupported styles, which do not affect cell values.
        with warnings.catch_warnings(action="ignore"), pd.ExcelFile(path, engine="openpyxl") as workbook:
            is_visible = {sheet.title: sheet.sheet_state == "visible" for sheet in workbook.book.worksheets}
            selected_name, sheet = _select_sheet(workbook, is_visible, sheet_name)
    except InputError:
        raise
    except (BadZipFile, KeyError, ParseError, ValueError):
        raise InputError("the file is not a valid .xlsx workbook; save it again as .xlsx or CSV.") from None
    other_names = ", ".join(
        repr(name) if is_visible[name] else f"{name!r} (hidden)"
        for name in is_visible
        if name != selected_name
    )
    has_note = other_names and sheet_name is None
    notes = (f"Sheet {selected_name!r} was read. Other sheets: {other_names}.",) if has_note else ()
    rows = sheet.head(_SAMPLE_ROW_COUNT).fillna("").to_numpy().tolist()
    sheet.index += 1
    try:
        header_index = _find_header_index(rows)
        return Table(_build_frame(rows[header_index], sheet.iloc[header_index + 1 :]), notes)
    except InputError as error:
        raise InputError(" ".join((str(error), *notes))) from None


def _select_sheet(
    workbook: pd.ExcelFile, is_visible: dict[str, bool], sheet_name: str | None
) -> tuple[str, pd.DataFrame]:
    """Return the name and cells of `sheet_name` or, if None, of the first visible sheet with a table."""
    if sheet_name is None:
        candidate_names = [name for name in is_visible if is_visible[name]]
    else:
        candidate_names = [name for name in is_visible if name.strip().lower() == sheet_name.strip().lower()]
    if not candidate_names:
        requested = "visible sheet" if sheet_name is None else f"sheet {sheet_name!r}"
        raise InputError(f"there is no {requested}; the sheets are {', '.join(map(repr, is_visible))}.")
    sheets = {}
    for name in candidate_names:
        sheet = workbook.parse(name, header=None, dtype=str, keep_default_na=False, na_values=[""])
        if (sheet.count(axis="columns") > 1).sum() > 1:
            return name, sheet
        sheets[name] = sheet
    # A single-column sheet may be a cover page, so it is used only if no sheet has two columns.
    return max(sheets.items(), key=lambda item: len(item[1].dropna(how="all")) > 1)


def _count_filled_cells(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _find_header_index(rows: Rows) -> int:
    """Return the index of the widest text row above the first numeric row, or of the first full row."""
    widths = [_count_filled_cells(row) for row in rows]
    width_counts = Counter(filter(None, widths))
    if not width_counts:
        raise InputError("the table is empty; it needs a header row, and rows below it.")
    table_width = max(width_counts, key=lambda width: (width_counts[width] * width, width))
    # One name may be missing: pandas and R write none above their row labels.
    min_width = max(table_width - 1, min(table_width, 2))
    candidate_indices = [index for index, width in enumerate(widths) if width >= min_width]
    text_indices: list[int] = []
    for index in islice(candidate_indices, _MAX_HEADER_CANDIDATES):
        if not any(
            _NUMBER.fullmatch(cell.strip()) or cell.lower() in MISSING_MARKERS for cell in rows[index]
        ):
            text_indices.append(index)
        elif text_indices and widths[index] >= table_width:
            return max(reversed(text_indices), key=widths.__getitem__)
    index = max(text_indices or candidate_indices[:1], key=widths.__getitem__)
    if all(_NUMBER.fullmatch(cell.strip()) for cell in rows[index] if cell.strip()):
        raise InputError(f"line {index + 1} contains only numbers; add a header row that names the columns.")
    return index


def _build_frame(names: Sequence[str], body: pd.DataFrame) -> pd.DataFrame:
    name_by_index = {index: " ".join(name.split()) for index, name in enumerate(names) if name.strip()}
    name, count = Counter(name.lower() for name in name_by_index.values()).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} columns are named {name!r}; column names must be unique.")
    columns = {name: infer_column_type(body[index]) for index, name in name_by_index.items()}
    frame = pd.DataFrame(columns).dropna(how="all")
    if frame.empty:
        raise InputError("there are no rows below the header; add at least one.")
    return frame.rename_axis("line")
