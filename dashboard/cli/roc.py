"""`idealobs roc`."""

from pathlib import Path
from typing import Annotated

import typer

from idealobs.dashboard.cli.options import Csv
from idealobs.dashboard.cli.output import print_text, show_table, write_csv


def analyse_score_table(
    scores: Annotated[Path, typer.Argument(metavar="SCORES", help="A CSV or Excel file, one row per case.")],
    truth: Annotated[
        str, typer.Option(metavar="COLUMN", help="The column with 1 for signal-present and 0 for absent.")
    ] = "truth",
    csv: Csv = None,
    group_by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Analyse each value of this column separately. Repeatable."),
    ] = None,
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="The worksheet; by default the first visible one.")
    ] = None,
) -> None:
    """Estimate the AUC of each score column in a table, and compare the columns."""
    import pandas as pd

    from idealobs.studies.roc_analysis import analyse_scores

    estimates, differences, notes = analyse_scores(scores, truth, group_by=group_by or (), sheet_name=sheet)
    if csv:
        write_csv(estimates, csv)
    show_table(estimates.filter(regex="^(?!binormal_)"))
    fits = estimates[estimates["binormal_degenerate"] == ""]
    if len(fits):
        print("\nBinormal fit")
        parameters = fits.filter(regex="^binormal_(?!degenerate)")
        parameters = parameters.rename(columns=lambda name: name.removeprefix("binormal_"))
        show_table(pd.concat([fits.loc[:, :"column"], parameters], axis="columns"))
    if len(differences):
        print("\nPaired differences")
        show_table(differences)
    if notes:
        print_text("", *notes)
