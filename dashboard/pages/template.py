"""A Panel component that renders a Jinja template and dispatches its DOM events to Python.

Each Panel widget takes tens of milliseconds to render, which is too slow for a study list or a form with
100 keys. Autoescaping is on, so user text is never interpreted as HTML.
"""

import time
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import panel as pn
import param
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from idealobs.dashboard.formatting import format_duration, format_progress
from idealobs.dashboard.panel_internals import MessageComponent
from idealobs.studies.spec.formatting import format_bytes
from idealobs.studies.summary.labels import get_display_name

_DIRECTORY = Path(__file__).parent

Message = Mapping[str, Any]
"""A client request: `action` (from `data-action`), `fields` (other data and inputs) and `request_id`."""

ActionHandler = Callable[[Message], Coroutine[Any, Any, None]]


def format_age(timestamp: float) -> str:
    seconds = time.time() - timestamp
    if seconds > 86_400:
        return time.strftime("%Y-%m-%d", time.localtime(timestamp))
    return f"{format_duration(seconds)} ago" if seconds >= 90 else "just now"


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


TEMPLATES = Environment(
    loader=FileSystemLoader(_DIRECTORY / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters |= {
    "age": format_age,
    "display_name": get_display_name,
    "significant": _format_number,
    "duration": format_duration,
    "bytes": format_bytes,
    "progress_line": format_progress,
    "thousands": "{:,}".format,
}


class Template(MessageComponent):
    _esm = (_DIRECTORY / "template.js").read_text(encoding="utf-8")
    _stylesheets: ClassVar[list[Any]] = [(_DIRECTORY / "template.css").read_text(encoding="utf-8")]

    html = param.String()
    is_header = param.Boolean(doc="Whether this component polls and handles history, theme and disconnects.")

    def __init__(self, name: str, dispatch: ActionHandler, **params: Any) -> None:
        super().__init__(**{"sizing_mode": "stretch_width", "margin": 0} | params)  # type: ignore[no-untyped-call]
        self._name, self._dispatch = name, dispatch

    def render_html(self, **context: Any) -> None:
        self.html = TEMPLATES.get_template(self._name).render(context)

    def send_client_message(self, **fields: Any) -> None:
        """Send `fields` to `handleServerMessage` in template.js, after pending document changes."""
        self.send_message(fields)

    def receive_message(self, message: Message) -> None:
        pn.state.execute(partial(self._dispatch, message))
