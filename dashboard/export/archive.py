"""Export of a complete study as a zip file."""

import io
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile

from idealobs.dashboard.export.methods import build_methods_paragraph
from idealobs.dashboard.export.snapshot import ExportSnapshot, get_installed_versions
from idealobs.studies.control_characters import escape_control_characters
from idealobs.studies.csv_export import format_csv
from idealobs.studies.errors import InputError
from idealobs.studies.handle import Handle
from idealobs.studies.limits import Limit
from idealobs.studies.models.registry import get_model_class
from idealobs.studies.score_table import ScoreTable
from idealobs.studies.store.array_store import ArrayStore, find_imported_keys
from idealobs.studies.summary import case_scores

_ROWS_PER_CHUNK = 200_000
_ZIPPED_BYTES_PER_SCORE = 25


def study_archive(handle: Handle) -> bytes:
    """Return the archive of `write_archive` as bytes. Raise `InputError` above the upload limit."""
    # `notes` may contain array keys from another data directory; those are not in the store.
    keys = [key for key in find_imported_keys(handle.study.to_toml()) if key in handle.arrays]
    imported = sum(array.nbytes for key in keys for array in handle.arrays[key].values())
    size = imported + _ZIPPED_BYTES_PER_SCORE * 2 * handle.summary.pairs * len(handle.summary.arms)
    if size > Limit.UPLOAD_BYTES.max_value:
        raise InputError(
            f"The study's size, about {size:,} bytes, exceeds the limit of {Limit.UPLOAD_BYTES.max_value:,} "
            f"for a download; run `idealobs export {handle.id} FILE`, "
            f"or raise {Limit.UPLOAD_BYTES.variable}."
        )
    file = io.BytesIO()
    write_archive(handle, file)
    return file.getvalue()


def write_archive(handle: Handle, file: Path | IO[bytes]) -> None:
    """Write the study file, imported data, versions, summary, scores and figures of `handle` to `file`.

    The study may still be running.
    """
    export = ExportSnapshot.from_handle(handle)
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        _add_study(archive, export, handle.arrays)
        _add_summary(archive, export)
        with archive.open("scores.csv", "w", force_zip64=True) as stream:
            stream.writelines(part.encode() for part in _format_score_chunks(export.scores))
        for figure in export.build_figures():
            for format in ("svg", "csv"):
                archive.writestr(f"figures/{figure.name}.{format}", figure.export(format))


def _add_study(archive: ZipFile, export: ExportSnapshot, arrays: ArrayStore) -> None:
    with TemporaryDirectory() as directory:
        archive.writestr(
            "study.toml",
            get_model_class(export.study.kind)
            .export_imports(export.study, arrays, Path(directory))
            .to_toml(),
        )
        for path in sorted(filter(Path.is_file, Path(directory).rglob("*"))):
            archive.write(path, path.relative_to(directory))


def _add_summary(archive: ZipFile, export: ExportSnapshot) -> None:
    summary = export.summary
    paragraphs = [
        export.study.name,
        *export.warnings,
        summary.headline,
        *summary.notes,
        f"Methods. {build_methods_paragraph(export)}",
    ]
    archive.writestr("summary.txt", escape_control_characters("\n\n".join(paragraphs) + "\n", multiline=True))
    archive.writestr(
        "versions.json", json.dumps({"study": export.provenance} | get_installed_versions(), indent=2) + "\n"
    )
    for name, table in summary.tables.items():
        archive.writestr(f"summary/{name}.csv", format_csv(table))


def _format_score_chunks(table: ScoreTable) -> Iterator[str]:
    """Yield the CSV of `table` a few arms at a time, because text is much larger than the arrays."""
    step = max(1, _ROWS_PER_CHUNK // (2 * table.pairs))
    for first in range(0, len(table.arms), step):
        arms = slice(first, first + step)
        scores = table.scores.select_scores(arms)
        cases = case_scores(replace(table, arms=table.arms.iloc[arms], scores=scores))
        text = format_csv(cases.assign(arm=cases["arm"] + first))
        yield text.partition("\n")[2] if first else text
