"""The arguments and options that several commands share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from idealobs.dashboard.cli.gc_control import suspend_and_freeze_gc
from idealobs.studies.errors import InputError

if TYPE_CHECKING:
    from idealobs.studies.workspace import Workspace


def check_output_path(path: Path | None) -> Path | None:
    """Raise `InputError` before any work starts if `path` cannot be an output file."""
    if path is not None and (path.is_dir() or not path.absolute().parent.is_dir()):
        raise InputError(f"{path}: cannot write to this path; name a file in a directory that exists.")
    return path


StudyArgument = Annotated[str, typer.Argument(metavar="STUDY", help="A study file, or a preset's name.")]
Workers = Annotated[int | None, typer.Option(min=1, metavar="N", help="Cores to use here; all by default.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler's address, or its scheduler file.")
]
Csv = Annotated[
    Path | None, typer.Option(metavar="FILE", callback=check_output_path, help="Also write the table here.")
]


@contextmanager
def open_workspace(
    workers: int | None = None, scheduler: str | None = None, *, start_cluster: bool = False
) -> Iterator["Workspace"]:
    """Open the current user's workspace.

    With `start_cluster`, workers start while this process imports the model; otherwise with the first task.
    """
    with suspend_and_freeze_gc():
        from idealobs.studies.execution.dask.cluster import Cluster
        from idealobs.studies.execution.runner import Runner
        from idealobs.studies.store.data_directory import DataDirectory
        from idealobs.studies.store.store import Store
        from idealobs.studies.workspace import Workspace

    with closing(Runner(Store(DataDirectory()), Cluster(workers, scheduler))) as runner:
        if start_cluster:
            runner.start_executor()
        yield Workspace(runner)
