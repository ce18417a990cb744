"""`idealobs run`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from idealobs.dashboard.cli.forecast import show_forecast
from idealobs.dashboard.cli.options import Csv, Scheduler, StudyArgument, Workers, open_workspace
from idealobs.dashboard.cli.output import open_progress_bar, print_text, show_table, write_csv
from idealobs.studies.errors import InputError, NoForecastError, StudyFailed, attach_error_source

if TYPE_CHECKING:
    from idealobs.studies.execution.resources import Resources
    from idealobs.studies.handle import Handle

_LONG_STUDY_SECONDS = 60


def run_study(
    source: StudyArgument,
    pairs: Annotated[int | None, typer.Option(metavar="N", help="Override the study's pairs.")] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start a new study; do not continue one.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the estimated time, memory and disk; compute nothing.")
    ] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    csv: Csv = None,
) -> None:
    """Run a study and print each arm's AUC.

    Your newest study with the same settings is continued, so no case is scored twice.
    """
    from idealobs.studies.spec.study import Study

    study = Study.load(source)
    if pairs is not None:
        with attach_error_source("--pairs"):
            study = study.replace({"pairs": pairs})
    with open_workspace(workers, scheduler, start_cluster=not (dry_run or scheduler)) as workspace:
        with attach_error_source(source):
            plan = workspace.plan_study(study)
            resources = workspace.estimate_resources(plan)
            if dry_run:
                print(_format_resources(resources))
                return
            if resources.seconds >= _LONG_STUDY_SECONDS:
                print(_format_resources(resources), file=sys.stderr)
            handle = workspace.submit_plan(plan, fresh=fresh)
        print(f"Study {handle.id}: {study.name}", file=sys.stderr)
        _follow_progress(handle)
        if csv:
            write_csv(handle.results, csv)
        show_results(handle)
        _show_saturation_forecast(handle)


def _show_saturation_forecast(handle: "Handle") -> None:
    if forecast := handle.start_saturation_forecast():
        try:
            table = forecast.result()
        except NoForecastError:
            return
        except InputError as error:
            print_text("", f"No dose or severity is given for the target AUC. {error}")
        else:
            print_text("", "The dose and the severity that reach the target AUC:")
            show_forecast(handle.study, table)


def _format_resources(resources: "Resources") -> str:
    from idealobs.dashboard.formatting import format_duration
    from idealobs.studies.spec.formatting import format_bytes

    return (
        f"Estimated time: {format_duration(resources.seconds)} on {resources.thread_count} "
        f"core{'s' * (resources.thread_count != 1)}. Memory: {format_bytes(resources.worker_bytes)} for each "
        f"worker. Disk: {format_bytes(resources.disk_bytes)}."
    )


def show_results(handle: "Handle") -> None:
    summary = handle.summary
    shown = ["system", *handle.study.sweep, "observer", "database_size", "protocol", "pairs", "auc"]
    shown += ["standard_error", "auc_low", "auc_high", "lroc_auc", "lroc_auc_low", "lroc_auc_high"]
    shown += ["flagged", "efficiency", "verdict"]
    show_table(summary.arms.filter(shown).dropna(axis="columns", how="all"))
    if len(ranking := summary.detectability_ranking):
        print()
        show_table(
            ranking.filter(
                [
                    "system",
                    *handle.study.sweep,
                    "rank",
                    "detectability",
                    "detectability_low",
                    "detectability_high",
                    "tied",
                ]
            )
        )
    print_text("", summary.headline, *summary.notes)


def _follow_progress(handle: "Handle") -> None:
    from idealobs.dashboard.formatting import format_progress
    from idealobs.studies.store.snapshot import State

    try:
        with handle.pause_on_interrupt(), open_progress_bar() as update:
            for record in handle.follow():
                update(record.progress.fraction, format_progress(record))
    except KeyboardInterrupt:
        print("Interrupted. The scores so far are kept; run the same command to continue.", file=sys.stderr)
        raise typer.Exit(130) from None
    if record.state is State.FAILED:
        raise StudyFailed(record.failure)
    if record.state is not State.FINISHED:
        raise StudyFailed(
            f"The study was {record.state} by another client; run the same command to continue."
        )
