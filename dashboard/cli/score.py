"""`idealobs score`."""

from pathlib import Path
from typing import Annotated

import typer

from idealobs.dashboard.cli.options import Csv, Scheduler, StudyArgument, Workers, open_workspace
from idealobs.dashboard.cli.output import open_progress_bar, show_table, write_csv
from idealobs.studies.errors import InputError, attach_error_source


def score_images(
    source: StudyArgument,
    images: Annotated[
        Path, typer.Argument(metavar="IMAGES", help="One image or a stack, in any array format.")
    ],
    system: Annotated[str | None, typer.Option(metavar="NAME", help="The system that made them.")] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=(1 << 31) - 1, metavar="N", help="Run other chains on the same model.")
    ] = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    csv: Csv = None,
) -> None:
    """Print the ideal observer's log likelihood ratio of each of your images."""
    from idealobs.studies.importers.images import read_images
    from idealobs.studies.spec.study import Study

    study = Study.load(source)
    with open_workspace(workers, scheduler, start_cluster=True) as workspace:
        with attach_error_source(source):
            scorer = workspace.get_scorer(study, system)
        stack = read_images(images, scorer.model.image_shape)
        try:
            with open_progress_bar() as update:
                table = workspace.score_images(
                    scorer, stack, seed, lambda done: update(done, "scoring images")
                )
        except InputError as error:
            raise InputError(f"{images}: {error}") from None
    if csv:
        write_csv(table, csv)
    show_table(table)
