"""Every use of a private or read-only member of Panel, Bokeh or HoloViews. Check it on each upgrade.

`_esm` and `_stylesheets`, which Panel documents for subclasses of `JSComponent`, stay with their components.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import panel as pn
from bokeh.models.ui.ui_element import UIElement
from panel.custom import JSComponent
from panel.io import document
from panel.io.notebook import patch_inline_stylesheets
from panel.util.parameters import edit_readonly

_dispatch_messages: Any = document._dispatch_msgs


class MessageComponent(JSComponent):
    """A component that exchanges custom messages with its JavaScript module."""

    def send_message(self, message: Any) -> None:
        """Send `message` to the browser, after any pending changes to the document."""
        pn.state.execute(partial(self._send_msg, message), schedule=True)

    def receive_message(self, message: Any) -> None:
        """Handle a `message` from the browser."""
        raise NotImplementedError

    def _handle_msg(self, data: Any) -> None:
        self.receive_message(data)


class TextUpdatePane(pn.pane.HTML):
    """An HTML pane whose updates send only the text. Panel's own also resends the stylesheets."""

    priority = False  # Otherwise Panel selects this pane for every string.

    def _update(self, ref: str, model: Any) -> None:
        model.text = self._get_properties(model.document)["text"]


class BokehChartPane(pn.pane.HoloViews):
    """A HoloViews pane that exposes the Bokeh figures that it renders."""

    priority = False  # Otherwise Panel selects this pane for every HoloViews object.

    def configure_figure(self, figure: Any) -> None:
        """Modify a newly rendered Bokeh `figure` before it is sent to the browser."""

    def iterate_figures(self) -> Iterator[Any]:
        """Yield the Bokeh figure of each document that shows this pane."""
        return (plot.state for plot, _ in self._plots.values())

    def _render(self, *arguments: Any) -> Any:
        plot = super()._render(*arguments)  # type: ignore[no-untyped-call]
        self.configure_figure(plot.state)
        return plot


class InlineStylesheetColumn(pn.Column):
    """A column that, in a notebook, inlines the stylesheets of children added after the first render.

    Panel would otherwise fetch them from its CDN.
    """

    def _preprocess(self, root: Any, *changes: Any) -> None:
        super()._preprocess(root, *changes)
        if not is_server_session():
            for model in root.select({"type": UIElement}):
                patch_inline_stylesheets(model)


def is_server_session() -> bool:
    """Return True in a Bokeh server session, and False in a notebook or a script."""
    return bool(pn.state.curdoc and pn.state.curdoc.session_context)


def patch_message_queue() -> None:
    """Make Panel 1.9 send the messages that are queued while it awaits a write.

    It otherwise holds them until the document's next write, so that a control stays busy until the next poll.
    Later versions have no `_WRITE_MSGS`, and drain their queue.
    """
    queues = getattr(document, "_WRITE_MSGS", None)

    async def drain_queue(bokeh_document: Any) -> None:
        if queues and bokeh_document in queues:
            document._WRITE_BLOCK[bokeh_document] = True
        await _dispatch_messages(bokeh_document)

    document._dispatch_msgs = drain_queue


def disable_legend_updates(plot: Any) -> None:
    """Prevent the HoloViews overlay `plot` from clearing a custom legend on each update."""
    plot._process_legend = lambda *layers: None


def unlink_busy_state(frame: Any) -> None:
    """Remove the reference from `pn.state.busy` to `frame`, which would keep every session in memory."""
    with edit_readonly(frame):
        frame.busy = False
