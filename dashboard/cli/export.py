"""`idealobs export`, `idealobs report` and `idealobs population`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Annotated

import typer

from idealobs.dashboard.cli.gc_control import suspend_and_freeze_gc
from idealobs.dashboard.cli.options import StudyArgument, check_output_path, open_workspace
from idealobs.dashboard.cli.output import open_progress_bar, print_text
from idealobs.studies.errors import InputError, attach_error_source

StudyId = Annotated[str, typer.Argument(metavar="STUDY_ID", help="As `idealobs list` shows it.")]
File = Annotated[Path, typer.Argument(metavar="FILE", callback=check_output_path, help="The file to write.")]


def export_study(study_id: StudyId, file: File) -> None:
    """Write a complete stored study as a zip: study file, imported data, summary, scores and figures."""
    with open_workspace() as workspace, _replace_atomically(file) as stream:
        handle = workspace.open_study(study_id)
        with suspend_and_freeze_gc():
            from idealobs.dashboard.export import write_archive

        write_archive(handle, stream)


def export_report(study_id: StudyId, file: File) -> None:
    """Write a stored study's report: one HTML file that opens offline, with a methods paragraph."""
    with open_workspace() as workspace, _replace_atomically(file) as stream:
        handle = workspace.open_study(study_id)
        with suspend_and_freeze_gc():
            from idealobs.dashboard.export import report_html

        stream.write(report_html(handle).encode())


def export_torsos(
    source: StudyArgument,
    output_directory: Annotated[Path, typer.Argument(metavar="DIRECTORY", help="A new or empty directory.")],
    phantoms: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Write only the first N torsos as voxels.")
    ] = None,
) -> None:
    """Write a study's generated torsos to files: their sizes, phantoms and projections."""
    from idealobs.studies.population_export import export_population
    from idealobs.studies.spec.study import Study
    from idealobs.studies.store.data_directory import DataDirectory

    study = Study.load(source)
    with attach_error_source(source), open_progress_bar() as update:
        written = export_population(
            study,
            output_directory,
            DataDirectory().arrays,
            phantoms,
            lambda label, done, total: update(done / total, label),
        )
    print_text(f"Wrote {output_directory}; {written} reads it back.")


@contextmanager
def _replace_atomically(file: Path) -> Iterator[IO[bytes]]:
    """Yield a stream whose contents replace `file` on success, so a failure keeps any earlier export.

    The stream's file has no name, so a process that is killed while it writes leaves nothing behind.
    """
    try:
        with TemporaryFile(dir=file.parent) as stream:
            yield stream
            stream.seek(0)
            with TemporaryDirectory(prefix=".draft-", dir=file.parent) as staging_directory:
                with (staged_path := Path(staging_directory) / file.name).open("wb") as staged_file:
                    copyfileobj(stream, staged_file)
                staged_path.replace(file)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}; name a file that can be written.") from None
    print_text(f"Wrote {file}.")
