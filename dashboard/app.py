"""The dashboard of one browser tab: a header, and the page that the query string selects.

Links are relative query strings, so they work under any path prefix. Navigation replaces the page
component without reloading Bokeh and Panel.
"""

from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs

import panel as pn
from panel_material_ui.template.base import Page as Frame

from idealobs.dashboard.pages.cluster import ClusterPage
from idealobs.dashboard.pages.compare import ComparePage
from idealobs.dashboard.pages.drafts import Draft, DraftStore
from idealobs.dashboard.pages.new_study import NewStudyPage
from idealobs.dashboard.pages.page import Page, SessionContext
from idealobs.dashboard.pages.studies import StudiesPage
from idealobs.dashboard.pages.study import StudyPage
from idealobs.dashboard.pages.template import Message, Template
from idealobs.dashboard.panel_internals import unlink_busy_state
from idealobs.studies.workspace import Workspace

_THEME = {
    "light": {"palette": {"primary": {"main": "#0b62a4"}}},
    "dark": {"palette": {"primary": {"main": "#6db3ee"}}},
}
_HEADER = {"& .header": {"background": "#12395b", "color": "white", "boxShadow": "none"}}
_MAIN_STYLES = {"padding": "0 clamp(10px, 2.5vw, 24px)", "min-width": "0"}


class Session(NamedTuple):
    """The per-user resources that the server provides to one browser tab."""

    workspace: Workspace
    upload_directory: Path
    logout_url: str | None
    drafts: dict[str, Draft]
    """Shared by all tabs of the user."""


def create_dashboard(session: Session) -> pn.viewable.Viewable:
    """Return the root component for a new Bokeh `session`."""
    shell = Shell(session)
    # Only the first query: Panel's Location ignores `popstate`, so template.js handles the history.
    query = pn.state.location.search if pn.state.location else ""
    # Deferred, because Panel drops changes made between sending a document and its ready event.
    pn.state.onload(partial(shell.open_page, query))
    pn.state.on_session_destroyed(lambda context: shell.close())
    return shell.frame


def create_page(query: str, context: SessionContext) -> Page:
    parameters = parse_qs(query.removeprefix("?"), keep_blank_values=True)
    match {name: values[-1] for name, values in parameters.items()}:
        case {"study": study}:
            return StudyPage(context, study, parameters)
        case {"compare": studies, **rest}:
            return ComparePage(
                context, [study for study in studies.split(",") if study], rest.get("series", "")
            )
        case {"page": "new", **rest}:
            return NewStudyPage(context, rest.get("start", ""), rest.get("clone", ""), rest.get("draft", ""))
        case {"page": "cluster"}:
            return ClusterPage(context)
        case _:
            return StudiesPage(context, parameters)


class Shell:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._header = Template("header.html", self._dispatch_action, is_header=True)
        self._context = SessionContext(
            session.workspace,
            DraftStore(session.drafts, session.upload_directory),
            self.navigate,
            self._header.send_client_message,
        )
        self._page: Page | None = None
        self._main = pn.Column(sizing_mode="stretch_width", margin=(8, 0, 32, 0), styles=_MAIN_STYLES)
        self.frame = Frame(
            meta_title="idealobs",
            header=[self._header],
            main=[self._main],
            main_width=1600,
            busy_indicator=None,
            theme_config=_THEME,
            sx=_HEADER,
        )
        unlink_busy_state(self.frame)

    async def navigate(self, query: str) -> None:
        self._header.send_client_message(query=query)
        await self.open_page(query)

    async def open_page(self, query: str) -> None:
        self._close_page()
        page = self._page = create_page(query, self._context)
        await page.refresh_view()
        page.schedule_update(partial(self._mount_page, page))

    def _mount_page(self, page: Page) -> None:
        self._header.render_html(page=page, session=self._session)
        self._main[:] = [page.view]

    def close(self) -> None:
        self._close_page()
        self._context.drafts.close()

    def _close_page(self) -> None:
        if self._page:
            self._page.is_closed = True
            self._page.close()

    async def _dispatch_action(self, message: Message) -> None:
        """Handle a `navigate` or `poll` request from the header component."""
        if message["action"] == "navigate":
            await self.navigate(message["fields"]["query"])
        elif self._page:
            await self._page.poll_updates()
        self._header.send_client_message(request_id=message["request_id"], succeeded=True)
