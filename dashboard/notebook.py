"""A study's live results in a notebook."""

from collections.abc import Callable
from typing import Any

import panel as pn

from idealobs.dashboard.formatting import format_progress
from idealobs.dashboard.panel_internals import InlineStylesheetColumn, MessageComponent
from idealobs.dashboard.views.card import create_stack
from idealobs.dashboard.views.html import HtmlPane, render_paragraph, render_tag
from idealobs.dashboard.views.results import ResultsView
from idealobs.studies.errors import StudyNotFoundError
from idealobs.studies.handle import Handle
from idealobs.studies.store.snapshot import Snapshot, State


def live(handle: Handle) -> pn.Column:
    """Return the Results view of the study `handle`, which is updated while the study runs.

    Make this a cell's last line. The charts update while the kernel is idle, so start the study with
    `run(study, wait=False)`. To serve the notebook as an app, call `.servable()` on the result.
    """
    pn.extension(inline=True)  # Inline, so that nothing loads from the internet.
    heading, results = HtmlPane(), ResultsView(handle)

    def show_status(snapshot: Snapshot) -> None:
        state = format_progress(snapshot) if snapshot.state is State.RUNNING else str(snapshot.state)
        failure = render_paragraph(snapshot.failure, "failure")
        heading.set_content(render_tag("h2", snapshot.name), render_paragraph(state, "muted"), failure)

    def refresh_view() -> bool:
        try:
            snapshot = handle.snapshot()
        except StudyNotFoundError as error:
            heading.set_content(render_paragraph(str(error), "failure"))
            return False
        show_status(snapshot)
        results.refresh_view(snapshot)
        return snapshot.state is State.RUNNING or handle.is_running_locally

    show_status(snapshot := handle.snapshot())
    results.refresh_summary(snapshot)
    return InlineStylesheetColumn(
        create_stack(heading, results, RefreshPoller(refresh_view)), sizing_mode="stretch_width"
    )


class RefreshPoller(MessageComponent):
    """Requests each refresh from the browser: Panel drops changes made before a cell has rendered."""

    _esm = """
    export function render({model}) {
      const requestRefresh = () => setTimeout(() => model.send_msg("refresh"), 500)
      model.on("msg:custom", requestRefresh)
      requestRefresh()
      return document.createElement("span")
    }
    """

    def __init__(self, refresh: Callable[[], bool]) -> None:
        """`refresh` returns True while polling should continue."""
        super().__init__(height=0, margin=0)  # type: ignore[no-untyped-call]
        self._refresh = refresh

    def receive_message(self, message: Any) -> None:
        # Deferred: an immediate update would discard a widget change received in the same message.
        pn.state.execute(self._run_refresh)

    async def _run_refresh(self) -> None:
        if self._refresh():
            self.send_message("again")
