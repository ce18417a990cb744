import asyncio
from concurrent.futures import Future
from unittest.mock import Mock

import pandas as pd
import pytest

from idealobs.dashboard import charts
from idealobs.dashboard.views.card import FigureGrid
from idealobs.dashboard.views.forecast_card import ForecastCard
from idealobs.dashboard.views.html import HtmlPane
from idealobs.dashboard.views.live_chart import LiveChart
from idealobs.studies.errors import InputError, NoForecastError
from tests.support.http_client import run_coroutine


def test_figure_grid_chart_error_is_shown_until_next_valid_figure(caplog):
    caplog.set_level(
        "ERROR"
    )  # An open local cluster raises the level of every stream handler of Dask's logger.
    grid = FigureGrid()

    def show_column(column):
        table = pd.DataFrame({column: [0.1, 0.2]})
        grid.show_figures([charts.Figure("blocks", "Blocks", "", table, charts.block_histogram)])
        return grid.__panel__()

    html = "".join(text.object for text in show_column("misnamed").select(HtmlPane))
    assert "Internal error (KeyError" in html
    assert "Traceback" in caplog.text
    assert show_column("log_ratio").select(LiveChart)


def test_forecast_card_close_cancels_the_forecast_and_refresh_restarts_it():
    futures = [Future(), Future()]
    card = ForecastCard(Mock(start_saturation_forecast=Mock(side_effect=futures)))

    async def open_and_close_twice():
        for _ in futures:
            card.refresh_forecast(Mock(has_ended_saturated=True))
            card.refresh_forecast(Mock(has_ended_saturated=True))
            await asyncio.sleep(0)
            card.close()

    run_coroutine(open_and_close_twice())
    assert all(future.cancelled() for future in futures)


@pytest.mark.parametrize(
    ("error", "is_visible"), [(InputError("Has choices."), True), (NoForecastError(), False)]
)
def test_forecast_card_refusal_is_shown_unless_the_model_has_no_forecast(error, is_visible):
    (future := Future()).set_exception(error)
    card = ForecastCard(Mock(start_saturation_forecast=lambda: future))

    async def show_card():
        card.refresh_forecast(Mock(has_ended_saturated=True))
        for _ in range(10):
            await asyncio.sleep(0)

    run_coroutine(show_card())
    assert card.__panel__().visible == is_visible
    assert ("Has choices." in card.__panel__().select(HtmlPane)[0].object) == is_visible
    card.refresh_forecast(Mock(has_ended_saturated=False))
    assert not card.__panel__().visible
