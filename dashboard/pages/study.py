"""One study: its state and commands, above its results, diagnostics and settings."""

from asyncio import to_thread
from functools import partial

import panel as pn

from idealobs.dashboard.pages.commands import CommandPage
from idealobs.dashboard.pages.page import Parameters, SessionContext
from idealobs.dashboard.views.diagnostics import DiagnosticsView
from idealobs.dashboard.views.results import ResultsView
from idealobs.dashboard.views.selection import Selection
from idealobs.studies.errors import StudyNotFoundError
from idealobs.studies.handle import Handle
from idealobs.studies.store.snapshot import Snapshot

_VIEWS: dict[str, type[ResultsView | DiagnosticsView]] = {
    "results": ResultsView,
    "diagnostics": DiagnosticsView,
}


class StudyPage(CommandPage):
    template_name, title = "study.html", "Study"

    def __init__(self, context: SessionContext, study_id: str, parameters: Parameters) -> None:
        super().__init__(context)
        self.snapshot: Snapshot | None = None
        self.allowed_commands: tuple[str, ...] = ()
        self.tab = next((tab for tab in parameters.get("tab", ()) if tab in (*_VIEWS, "settings")), "results")
        self._selection = Selection.from_parameters(parameters)
        self._id = study_id
        self._is_tab_due = True
        """False after a command, whose response must not wait for the charts. The next poll redraws them."""
        self._views: dict[str, ResultsView | DiagnosticsView] = {}
        self._tab_container = pn.Column(sizing_mode="stretch_width")
        self.view = pn.Column(self.template, self._tab_container, sizing_mode="stretch_width")

    async def load_data(self) -> None:
        try:
            handle, self.snapshot, self.allowed_commands = await to_thread(self._read_snapshot)
        except StudyNotFoundError:
            self.snapshot, self._tab_container.visible = None, False
            self.close()
            return
        self.title = self.snapshot.name
        if self._is_tab_due:
            self._is_tab_due = False
            self.schedule_update(partial(self._show_tab, handle))

    async def poll_updates(self) -> None:
        self._is_tab_due = True
        await super().poll_updates()

    def _read_snapshot(self) -> tuple[Handle, Snapshot, tuple[str, ...]]:
        handle = self.workspace.open_study(self._id)
        snapshot = handle.snapshot()
        return handle, snapshot, self.get_allowed_commands(snapshot)

    def _show_tab(self, handle: Handle) -> None:
        """Refresh the active tab's view. Views are created lazily, then hidden, to preserve their zoom."""
        if self.snapshot is None or self.tab not in _VIEWS:
            return
        if is_new := self.tab not in self._views:
            self._views[self.tab] = _VIEWS[self.tab](handle, self._selection)
        self._views[self.tab].refresh_view(self.snapshot)
        if is_new:
            self._tab_container.append(
                pn.Column(self._views[self.tab], name=self.tab, sizing_mode="stretch_width")
            )

    def get_url_parameters(self) -> Parameters:
        tab = [] if self.tab == "results" else [self.tab]
        return {"study": [self._id], "tab": tab, **self._selection.to_parameters()}

    def close(self) -> None:
        for view in self._views.values():
            view.close()

    async def handle_switch(self, tab: str) -> None:
        if tab != self.tab and self.tab in self._views:
            self._views[self.tab].close()
        self.tab, self._is_tab_due = tab, True
        for column in self._tab_container:
            column.visible = column.name == tab

    async def handle_delete(self, study: str) -> None:
        await super().handle_delete(study)
        await self.context.navigate("?")

    async def handle_export(self) -> None:
        from idealobs.dashboard.export import study_archive

        self.send_download(
            self.title, ".zip", await to_thread(study_archive, self.workspace.open_study(self._id))
        )

    async def handle_report(self) -> None:
        from idealobs.dashboard.export import report_html

        report = await to_thread(report_html, self.workspace.open_study(self._id))
        self.send_download(self.title, ".html", report.encode())
