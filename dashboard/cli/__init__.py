"""The `idealobs` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import io
import os
import sys
from collections.abc import Callable

import typer

from idealobs.dashboard.cli.export import export_report, export_study, export_torsos
from idealobs.dashboard.cli.forecast import forecast_study
from idealobs.dashboard.cli.output import print_text
from idealobs.dashboard.cli.preview import preview_data
from idealobs.dashboard.cli.roc import analyse_score_table
from idealobs.dashboard.cli.run import run_study
from idealobs.dashboard.cli.score import score_images
from idealobs.dashboard.cli.serve import serve_dashboard
from idealobs.dashboard.cli.store_commands import back_up_store, list_studies, show_presets
from idealobs.dashboard.cli.users import users
from idealobs.studies.errors import InputError, StudyFailed

app = typer.Typer(
    help="Rank imaging systems by the Bayesian ideal observer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "serve": serve_dashboard,
    "run": run_study,
    "forecast": forecast_study,
    "score": score_images,
    "roc": analyse_score_table,
    "preview": preview_data,
    "export": export_study,
    "report": export_report,
    "population": export_torsos,
    "presets": show_presets,
    "backup": back_up_store,
    "list": list_studies,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)
app.add_typer(users, name="users")


def main() -> None:
    # The runner reports cluster failures itself. Dask reads this variable when it is imported.
    os.environ.setdefault("DASK_DISTRIBUTED__LOGGING__DISTRIBUTED", "critical")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may be unable to encode user text.
    try:
        app()
    except InputError as error:
        print_text(error, file=sys.stderr)
        sys.exit(2)
    except (StudyFailed, OSError) as error:
        print_text(error, file=sys.stderr)
        sys.exit(1)
