"""The base class of all pages."""

from abc import ABC, abstractmethod
from asyncio import Lock, to_thread
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar, NamedTuple
from urllib.parse import urlencode

import panel as pn
from panel.viewable import Viewable

from idealobs.dashboard.formatting import slugify_text
from idealobs.dashboard.pages.drafts import DraftStore
from idealobs.dashboard.pages.template import Message, Template
from idealobs.dashboard.views.background_task import format_user_error
from idealobs.studies.spec.study import Study
from idealobs.studies.store.snapshot import StudyRecord
from idealobs.studies.workspace import Workspace

Parameters = Mapping[str, Sequence[str]]
"""The values of each parameter of a query string."""


class SessionContext(NamedTuple):
    """State shared by all pages of one browser tab."""

    workspace: Workspace
    drafts: DraftStore
    navigate: Callable[[str], Awaitable[None]]
    """Open the page of a query string, and push that onto the browser history."""
    send_client_message: Callable[..., None]
    """`Template.send_client_message` of the header, which is always mounted."""


_POLL_MAX_AGE_SECONDS = 0.35


class Page(ABC):
    """A page. An element with `data-action="pause"` calls `handle_pause` with its other `data-*` values."""

    template_name: ClassVar[str]
    title: str
    section: ClassVar[str] = ""
    """The header link to mark as current."""
    poll_milliseconds: ClassVar[int] = 400

    def __init__(self, context: SessionContext) -> None:
        self.context, self.workspace = context, context.workspace
        self.error_message = ""
        self.is_closed = False
        self._load_lock = Lock()
        self._query: str | None = None
        self.template = Template(self.template_name, self.dispatch_action)
        self.view: Viewable = self.template
        self.uploads = context.drafts.uploads
        self._needs_fresh_records = True

    @abstractmethod
    async def load_data(self) -> None:
        """Load the data that the template renders, without blocking the event loop."""

    def render_view(self) -> None:
        self.template.render_html(page=self)

    def get_url_parameters(self) -> Parameters:
        """Return the query parameters that restore the page's current state."""
        return {}

    def update_url(self) -> None:
        """Replace the browser's history entry if `get_url_parameters` has changed since the last call."""
        query = f"?{urlencode(self.get_url_parameters(), doseq=True, safe=',')}"
        if self._query not in (None, query) and not self.is_closed:
            self.context.send_client_message(replacement_query=query)
        self._query = query

    def close(self) -> None:  # noqa: B027 (optional hook)
        """Cancel the page's background tasks."""

    async def refresh_view(self) -> None:
        async with self._load_lock:  # Prevents a slow load from overwriting a newer one.
            if not self.is_closed:
                with self.capture_errors():
                    await self.load_data()
                with self.capture_errors():
                    self.render_view()
                self.update_url()

    async def poll_updates(self) -> None:
        """Refresh the page. Called every `poll_milliseconds` while the browser tab is visible."""
        if not self._load_lock.locked():  # Skip the poll while a load is in progress.
            await self.refresh_view()

    async def dispatch_action(self, message: Message) -> None:
        succeeded = False
        with self.capture_errors():
            await getattr(self, f"handle_{message['action']}")(**message["fields"])
            succeeded = True
        self._needs_fresh_records = True
        await self.refresh_view()
        self.context.send_client_message(request_id=message["request_id"], succeeded=succeeded)

    @contextmanager
    def capture_errors(self) -> Iterator[None]:
        """Catch any exception and store its user-facing text in `error_message`."""
        try:
            yield
        except Exception as error:
            self.error_message = self.uploads.strip_directory(format_user_error(error, self.error_message))

    async def list_records(self) -> Sequence[StudyRecord]:
        """Return all study records. Polls share a recent read between tabs; user actions read the store."""
        max_age_seconds = 0 if self._needs_fresh_records else _POLL_MAX_AGE_SECONDS
        self._needs_fresh_records = False
        return await to_thread(self.workspace.list_study_records, max_age_seconds)

    async def submit_study(self, study: Study) -> None:
        """Submit `study` and navigate to its page."""
        handle = await to_thread(self.workspace.submit_study, study)
        await self.context.navigate(f"?study={handle.id}")

    def schedule_update(self, update: Callable[[], None]) -> None:
        """Run `update` with the document lock held, which Bokeh requires for changes to charts."""

        def apply_update() -> None:
            if not self.is_closed:
                with self.capture_errors():
                    update()

        pn.state.execute(apply_update, schedule=True)

    def send_download(self, name: str, suffix: str, data: bytes) -> None:
        """Make the browser save `data` in a file named with a slug of `name`, plus `suffix`."""
        stem = slugify_text(name[:60])
        self.context.send_client_message(file=(stem or "study") + suffix, data=data)

    async def handle_navigate(self, query: str) -> None:
        await self.context.navigate(query)

    async def handle_dismiss(self) -> None:
        self.error_message = ""
