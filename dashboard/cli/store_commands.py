"""`idealobs presets`, `idealobs list` and `idealobs backup`."""

from pathlib import Path
from typing import Annotated

import typer

from idealobs.dashboard.cli.output import print_text, show_table


def show_presets(
    name: Annotated[str | None, typer.Argument(help="Print this one's study file.")] = None,
) -> None:
    """List the study files that ship, or print one to start your own from."""
    from idealobs.studies.spec import files

    if name:
        print_text(files.read_study_file(name)[1].removesuffix("\n"))
    else:
        for preset in files.list_presets():
            print(f"{preset:26}{files.read_toml(files.read_study_file(preset)[1])['name']}")


def list_studies() -> None:
    """List the stored studies, the newest first."""
    from idealobs.studies import api

    table = api.list_studies().drop(columns="headline")
    if table.empty:
        print("No studies yet. `idealobs run three_collimators` makes one.")
    else:
        show_table(table.assign(created=table["created"].dt.strftime("%Y-%m-%d %H:%M UTC")))


def back_up_store(
    output_directory: Annotated[Path, typer.Argument(metavar="DIRECTORY", help="A new directory.")],
) -> None:
    """Copy all studies and imported data, even while studies run.

    To restore, set IDEALOBS_HOME to the copy.
    """
    from idealobs.studies.store.data_directory import DataDirectory
    from idealobs.studies.store.store import Store

    Store(DataDirectory()).write_backup(output_directory)
    print_text(f"Backed up to {output_directory}.")
