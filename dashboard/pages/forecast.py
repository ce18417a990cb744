"""The forecast on the New study page, which is computed on the cluster while the user edits the form."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from idealobs.dashboard.forecast_table import format_forecast_rows
from idealobs.studies.errors import InputError, NoForecastError
from idealobs.studies.execution.plan import Plan, find_missing_builds
from idealobs.studies.fisher_forecast import APPROXIMATION_NOTE, list_fisher_terms, list_forecast_warnings
from idealobs.studies.workspace import Workspace

_PATIENT_COUNT = 12
_MAX_AUTOMATIC_CPU_SECONDS = 30
_DEBOUNCE_SECONDS = 1.0


class ForecastPanel:
    """The state of the forecast of the form's study. `on_change` is called when a forecast has finished."""

    def __init__(self, workspace: Workspace, on_change: Callable[[], None]) -> None:
        self._workspace, self._on_change = workspace, on_change
        self._task: asyncio.Task[None] | None = None
        self._key = object()
        self.plan: Plan | None = None
        """None if the study has no forecast."""
        self.refusal = ""
        """Why these settings have no forecast, if others of the same model have one."""
        self.table: Sequence[Mapping[str, Any]] = ()
        self.warnings: Sequence[str] = ()
        self.note = APPROXIMATION_NOTE

    @property
    def is_running(self) -> bool:
        return self._task is not None

    async def set_plan(self, plan: Plan) -> None:
        """Discard the forecast of another study, and start that of `plan` if it is cheap."""
        if (key := (plan.study.fingerprint, plan.study.comparison.target_auc)) == self._key:
            return
        self.cancel_forecast()
        self._key, self.plan, self.table, self.warnings, self.refusal = key, None, (), (), ""
        try:
            seconds = await asyncio.to_thread(_estimate_cpu_seconds, plan)
        except InputError as error:
            self.refusal = "" if isinstance(error, NoForecastError) else str(error)
            return
        self.plan = plan
        if seconds <= _MAX_AUTOMATIC_CPU_SECONDS:
            self.start_forecast(_DEBOUNCE_SECONDS)

    def start_forecast(self, delay_seconds: float = 0.0) -> None:
        if self.plan and not self._task:
            self._task = asyncio.create_task(self._compute_forecast(self.plan, delay_seconds))

    def cancel_forecast(self) -> None:
        if self._task:
            self._task.cancel()
            self._task = None

    async def _compute_forecast(self, plan: Plan, delay_seconds: float) -> None:
        await asyncio.sleep(delay_seconds)
        study = plan.study
        try:
            table = await asyncio.wrap_future(self._workspace.start_forecast(study, _PATIENT_COUNT))
        except Exception as error:  # Nothing awaits this task, so the page must show any failure.
            self.warnings = [f"The forecast failed: {error}"]
        else:
            self.warnings = list_forecast_warnings(study, table)
            self.table = format_forecast_rows(study, table)
        self._task = None
        self._on_change()


def _estimate_cpu_seconds(plan: Plan) -> float:
    terms = list_fisher_terms(plan.study, plan.arrays, _PATIENT_COUNT)
    shards = [shard for point_terms in terms for shard in point_terms.shards]
    return sum(build.seconds for build in find_missing_builds(shards, plan.arrays))
