"""`idealobs forecast`."""

from typing import TYPE_CHECKING, Annotated

import typer

from idealobs.dashboard.cli.options import Csv, Scheduler, StudyArgument, Workers, open_workspace
from idealobs.dashboard.cli.output import print_text, show_table, write_csv
from idealobs.studies.errors import attach_error_source
from idealobs.studies.limits import DEFAULT_PATIENT_COUNT

if TYPE_CHECKING:
    import pandas as pd

    from idealobs.studies.spec.study import Study


def forecast_study(
    source: StudyArgument,
    patients: Annotated[int, typer.Option(metavar="N", help="Patients to sample.")] = DEFAULT_PATIENT_COUNT,
    workers: Workers = None,
    scheduler: Scheduler = None,
    csv: Csv = None,
) -> None:
    """Approximate each design's ideal AUC, and the dose and severity that reach the target AUC."""
    from idealobs.studies.spec.study import Study

    study = Study.load(source)
    with open_workspace(workers, scheduler, start_cluster=True) as workspace, attach_error_source(source):
        table = workspace.start_forecast(study, patients).result()
    if csv:
        write_csv(table, csv)
    show_forecast(study, table)


def show_forecast(study: "Study", table: "pd.DataFrame") -> None:
    """Print the forecast `table` of `study`, with its warnings."""
    import pandas as pd

    from idealobs.dashboard.forecast_table import format_forecast_rows
    from idealobs.studies.fisher_forecast import APPROXIMATION_NOTE, list_forecast_warnings

    show_table(pd.DataFrame(format_forecast_rows(study, table)))
    target_auc = study.comparison.target_auc
    print_text("", f"The target AUC is {target_auc:g}.", *list_forecast_warnings(study, table))
    print_text(APPROXIMATION_NOTE)
