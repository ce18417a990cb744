"""The Results view: the headline, the ranking and the figures of the selected arm."""

from collections.abc import Callable

import pandas as pd

from idealobs.dashboard.charts.figures.arms import ArmTable
from idealobs.dashboard.charts.figures.case import (
    MIN_RUNNING_ESTIMATE_COUNT,
    build_image_figures,
    build_running_estimate_figure,
)
from idealobs.dashboard.charts.figures.evidence import build_evidence_figures
from idealobs.dashboard.charts.figures.figure import Figure, label_figures
from idealobs.dashboard.charts.figures.overview import build_overview_figures
from idealobs.dashboard.charts.labels import format_design_name
from idealobs.dashboard.views import columns
from idealobs.dashboard.views.background_task import BackgroundTaskRunner
from idealobs.dashboard.views.card import CARD_STYLES, FigureGrid
from idealobs.dashboard.views.forecast_card import ForecastCard
from idealobs.dashboard.views.glossary import render_glossary
from idealobs.dashboard.views.html import HtmlPane, join_html, render_section_header, render_tag
from idealobs.dashboard.views.live_chart import NO_HIGHLIGHT
from idealobs.dashboard.views.localization import TITLES, list_localization_tables
from idealobs.dashboard.views.ranking import RANKING_CAPTION, render_rankings
from idealobs.dashboard.views.selection import Selection
from idealobs.dashboard.views.selectors import ArmFilters, ArmSelector
from idealobs.dashboard.views.study_view import StudyView
from idealobs.dashboard.views.summary_html import render_headline, render_notes
from idealobs.dashboard.views.table import TableCard
from idealobs.studies.handle import Handle
from idealobs.studies.score_table import ScoreTable
from idealobs.studies.spec.formatting import get_swept_units
from idealobs.studies.spec.study import Study
from idealobs.studies.store.snapshot import ChainProgress, Snapshot, State


class ResultsView(StudyView[list[Figure]]):
    def __init__(self, handle: Handle, selection: Selection | None = None) -> None:
        super().__init__(handle, selection)
        self._visible_arms: list[int] = []
        self._overview_figures: list[Figure] = []
        self._running_figures: list[Figure] = []
        self._chain: ChainProgress | None = None
        self._preview_point: int | None = None
        self._filters = ArmFilters(self.selection, self._handle_selection_change)
        self._selector = ArmSelector(self.selection, self._handle_selection_change)
        self.overview = FigureGrid(self._selector.select_arm, eager=2)
        self.evidence = FigureGrid(self._selector.select_arm, basis_px=420)
        self._ranking = TableCard("ranking", "Ranking", RANKING_CAPTION)
        self.examples = FigureGrid(basis_px=320)
        self._preview_runner = BackgroundTaskRunner(self.examples.show_figures, self._show_error)
        self.arms = TableCard("arms", "Every arm")
        self._doses = TableCard("equal-doses", "Dose for equal AUC")
        self._subsets = TableCard(
            "fixed-databases",
            "From one fixed database to another",
            "A lab owns one database. This is how the AUC varies with which anatomies it happens to hold.",
        )
        self._forecast = ForecastCard(handle)
        self._lroc_cards = {name: TableCard(name, title) for name, title in TITLES.items()}
        lroc_ranking, *lroc_details = self._lroc_cards.values()
        self._notes, self._examples_header = HtmlPane(styles=CARD_STYLES), HtmlPane()
        evidence = render_section_header(
            "The evidence for one arm", "Tap a point in a chart above, or choose an arm here."
        )
        self._body[:] = [
            *(
                self._ranking,
                lroc_ranking,
                self._forecast,
                self._notes,
                HtmlPane(evidence),
                self._selector,
                self.evidence,
            ),
            *(self.arms, *lroc_details, self._doses, self._subsets),
        ]
        self._layout[:] = [
            *(self._headline, self._failure, self._filters, self.overview),
            *(self._body, self._examples_header, self.examples, HtmlPane(render_glossary())),
        ]

    def refresh_view(self, snapshot: Snapshot) -> None:
        super().refresh_view(snapshot)
        self._show_chain(snapshot)
        self._forecast.refresh_forecast(snapshot)
        if snapshot.summary is None:
            self._show_example(snapshot.study, self._preview_point or 0)

    def close(self) -> None:
        super().close()
        self._forecast.close()

    def _show_summary(self, arms: ArmTable) -> None:
        self._headline.set_content(render_headline(arms.summary))
        notes = render_notes(arms.summary)
        self._notes.set_content(notes and join_html(render_tag("h3", "What else to know"), notes))
        self._filters.create_widgets(arms)
        self._visible_arms = self.selection.get_visible_arms(arms)
        self._selector.set_options(arms, self._visible_arms)
        selected_arm = self._selector.arm
        self._overview_figures = list(build_overview_figures(arms, self._visible_arms, selected_arm))
        self._show_overview()
        ranking = pd.DataFrame(arms.ranks.values(), columns=None if arms.ranks else ["arm"])
        self._ranking.show_markup(
            ranking[ranking["arm"].isin(self._visible_arms)],
            render_rankings(arms, self._visible_arms, selected_arm),
        )
        design = columns.build_design_columns(arms.keys, arms.units)
        self.arms.show_table(arms.select_rows(self._visible_arms), {**design, **columns.ARMS})
        for name, (table, table_columns) in list_localization_tables(arms.summary, design).items():
            self._lroc_cards[name].show_table(table[table["arm"].isin(self._visible_arms)], table_columns)
        self._doses.show_table(arms.summary.doses, columns.build_dose_columns(arms))
        self._subsets.show_table(arms.summary.fixed_subsets, {**design, **columns.SPREADS})

    def _create_details_task(self, arms: ArmTable) -> Callable[[ScoreTable], list[Figure]]:
        visible_arms, selected_arm = self._visible_arms, self._selector.arm
        return lambda scores: list(build_evidence_figures(arms, scores, visible_arms, selected_arm))

    def _show_details(self, details: list[Figure]) -> None:
        self.evidence.show_figures(details)
        assert self._arms
        self._show_example(self._arms.study, self._arms[self._selector.arm]["point"])

    def _show_example(self, study: Study, point: int) -> None:
        """Show example images of `point`. They need no scores, so they appear while the study starts."""
        if point != self._preview_point:
            self._preview_point, (swept, point_study) = point, study.points[point]
            name = format_design_name(
                {"system": point_study.systems[0].name, **swept}, get_swept_units(study)
            )
            self._examples_header.set_content(render_section_header(f"An example: {name}"))
            self._preview_runner.submit_task(
                lambda: label_figures(build_image_figures(self.handle.preview_point(point)), name)
            )

    def _show_chain(self, snapshot: Snapshot) -> None:
        """Show the running chain. The previous one stays until the next has data, to avoid a layout shift."""
        chain, running = snapshot.progress.chain, self._running_figures
        if snapshot.state is not State.RUNNING:
            running = []
        elif chain and len(chain.estimates) >= MIN_RUNNING_ESTIMATE_COUNT and chain != self._chain:
            systems = [system.name for system in snapshot.study.systems]
            title = f"Running now: {chain.system}, case {chain.case}"
            running = [
                build_running_estimate_figure(
                    chain.estimates, title, {"system": chain.system, "observer": "ideal"}, systems
                )
            ]
        self._chain = chain
        if running != self._running_figures:
            self._running_figures = running
            self._show_overview()

    def _show_overview(self) -> None:
        figures = [*self._overview_figures[:1], *self._running_figures, *self._overview_figures[1:]]
        self.overview.show_figures(figures, self._selector.arm if self._overview_figures else NO_HIGHLIGHT)
