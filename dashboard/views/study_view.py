"""The base class of the Results and Diagnostics views."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import panel as pn

from idealobs.dashboard.charts.figures.arms import ArmTable
from idealobs.dashboard.views.background_task import BackgroundTaskRunner
from idealobs.dashboard.views.card import CARD_STYLES, create_stack
from idealobs.dashboard.views.html import HtmlPane, render_paragraph
from idealobs.dashboard.views.selection import Selection
from idealobs.studies.handle import Handle
from idealobs.studies.score_table import ScoreTable
from idealobs.studies.store.snapshot import Snapshot, State

Details = TypeVar("Details")


class StudyView(pn.viewable.Viewer, Generic[Details]):
    """Redraws on each new summary. Details, which read the scores, are built in a background thread."""

    def __init__(self, handle: Handle, selection: Selection | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.handle, self.selection = handle, selection or Selection()
        self._drawn_parameters: dict[str, list[str]] = {}
        self._arms: ArmTable | None = None
        self._scores: ScoreTable | None = None
        self._are_details_stale = False
        self._details_runner = BackgroundTaskRunner(self._show_details, self._show_error)
        self._headline = HtmlPane(styles=CARD_STYLES)
        self._failure = HtmlPane()
        self._body = create_stack(visible=False)
        self._layout = create_stack()

    def refresh_view(self, snapshot: Snapshot) -> None:
        """Show `snapshot`. This is cheap if its summary and `selection` have not changed."""
        self.refresh_summary(snapshot)
        if self._are_details_stale and (
            self._details_runner.is_cooldown_elapsed or snapshot.state is not State.RUNNING
        ):
            self._refresh_details()

    def refresh_summary(self, snapshot: Snapshot) -> None:
        """Run the synchronous part of `refresh_view`."""
        running = snapshot.state is State.RUNNING
        if snapshot.summary is None:
            hint = "They appear here once every system has scored two pairs." if running else ""
            self._headline.set_content(
                render_paragraph("No scores yet.", "headline"), render_paragraph(hint, "muted")
            )
            return
        if self._arms is None or self._arms.summary is not snapshot.summary:
            self._arms, self._are_details_stale = ArmTable(snapshot.study, snapshot.summary), True
            self._redraw_summary()
        elif self.selection.to_parameters() != self._drawn_parameters:  # Changed by another view.
            self._handle_selection_change()

    def close(self) -> None:
        """Release the cached scores. `refresh_view` may be called again afterwards."""
        self._scores = None

    def _handle_selection_change(self) -> None:
        self._redraw_summary()
        self._refresh_details()

    def _redraw_summary(self) -> None:
        assert self._arms
        with pn.io.hold():
            self._show_summary(self._arms)
            self._body.visible = True
        self._drawn_parameters = self.selection.to_parameters()

    def _refresh_details(self) -> None:
        arms = self._arms
        assert arms
        self._are_details_stale = False
        self._failure.set_content()
        task = self._create_details_task(arms)
        self._details_runner.submit_task(lambda: task(self._load_scores(arms)))

    def _show_error(self, message: str) -> None:
        self._failure.set_content(render_paragraph(message, "failure"))

    def _load_scores(self, arms: ArmTable) -> ScoreTable:
        """Return the scores behind the summary of `arms`, cached for the next selection."""
        scores = self._scores
        if scores is None or scores.pairs < arms.summary.pairs:
            scores = self._scores = self.handle.scores()
        return scores.take_pairs(arms.summary.pairs)

    @abstractmethod
    def _show_summary(self, arms: ArmTable) -> None: ...

    @abstractmethod
    def _create_details_task(self, arms: ArmTable) -> Callable[[ScoreTable], Details]:
        """Read the current selection, and return the function to run in the background thread."""

    @abstractmethod
    def _show_details(self, details: Details) -> None: ...

    def __panel__(self) -> Any:
        return self._layout
