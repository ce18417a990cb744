"""The card with the dose and the severity for the target AUC, for a study whose AUC has saturated."""

import asyncio
from concurrent.futures import Future
from functools import partial

import pandas as pd
import panel as pn

from idealobs.dashboard.forecast_table import format_forecast_rows
from idealobs.dashboard.views.background_task import format_user_error
from idealobs.dashboard.views.table import TableCard, create_text_column, render_table
from idealobs.studies.errors import NoForecastError
from idealobs.studies.fisher_forecast import APPROXIMATION_NOTE
from idealobs.studies.handle import Handle
from idealobs.studies.spec.study import Study
from idealobs.studies.store.snapshot import Snapshot


class ForecastCard(TableCard):
    """Computes the forecast on the cluster, for as long as the card is open."""

    def __init__(self, handle: Handle) -> None:
        super().__init__("forecast", "Dose and severity for the target AUC")
        self._handle = handle
        self._future: Future[pd.DataFrame] | None = None

    def refresh_forecast(self, snapshot: Snapshot) -> None:
        """Start the forecast once the study has ended saturated. It depends on the settings alone."""
        if not snapshot.has_ended_saturated:
            self.close()
            if self._layout.visible:
                self.show_markup(pd.DataFrame(), "")
        elif self._future is None:
            self._future = self._handle.start_saturation_forecast()
            if self._future:
                self.show_message("Forecasting…")
                pn.state.execute(partial(self._await_forecast, snapshot.study, self._future))

    def close(self) -> None:
        """Cancel the forecast. The next `refresh_forecast` continues from its cached parts."""
        if self._future:
            self._future.cancel()
            self._future = None

    async def _await_forecast(self, study: Study, future: Future[pd.DataFrame]) -> None:
        await asyncio.gather(asyncio.wrap_future(future), return_exceptions=True)
        if future is self._future:
            pn.state.execute(partial(self._show_forecast, study, future), schedule=True)

    def _show_forecast(self, study: Study, future: Future[pd.DataFrame]) -> None:
        try:
            table = future.result()
        except NoForecastError:
            self.show_markup(pd.DataFrame(), "")
            return
        except Exception as error:
            self.show_message(format_user_error(error))
            return
        rows = format_forecast_rows(study, table)
        markup = render_table(rows, {label: create_text_column(label) for label in rows[0]})
        self.show_markup(
            table, markup, f"The target AUC is {study.comparison.target_auc:g}. {APPROXIMATION_NOTE}"
        )
