import asyncio
import gc
import weakref
from unittest.mock import Mock

import holoviews as hv
import holoviews.plotting.bokeh
import panel as pn
from bokeh.document import Document
from panel.io import document as panel_document
from panel.models.esm import DataEvent
from panel_material_ui.template.base import Page as Frame

from idealobs.dashboard.panel_internals import (
    BokehChartPane,
    InlineStylesheetColumn,
    MessageComponent,
    TextUpdatePane,
    patch_message_queue,
    unlink_busy_state,
)
from tests.support.http_client import run_coroutine


def test_message_component_messages_pass_through_panel():
    sent = []

    class Echo(MessageComponent):
        def receive_message(self, message):
            self.send_message(message)

        def _send_event(self, event_class, **arguments):
            sent.append(arguments["data"])

    Echo()._process_event(DataEvent(None, data={"ticket": 1}))
    assert sent == [{"ticket": 1}]


def test_patch_message_queue_message_queued_during_write_is_sent(monkeypatch):
    document, connection, sent = Document(), Mock(_socket=object()), []
    connection.protocol.create = lambda kind, events: events

    async def write_message(message):
        sent.extend(message)
        if message == ["html"]:
            panel_document.schedule_write_events(document, [connection], ["response"])

    async def send_messages():
        panel_document.schedule_write_events(document, [connection], ["html"])
        for _ in range(20):
            await asyncio.sleep(0)

    monkeypatch.setitem(panel_document.extra_socket_handlers, object, lambda _, msg: [write_message(msg)])
    patch_message_queue()
    run_coroutine(send_messages())
    assert sent == ["html", "response"]


def test_unlink_busy_state_frame_is_garbage_collected():
    frame = Frame(busy_indicator=None)
    unlink_busy_state(frame)
    reference = weakref.ref(frame)
    del frame
    gc.collect()
    assert reference() is None


def test_text_update_pane_new_text_changes_only_text():
    pane, document, changes = TextUpdatePane("old", stylesheets=["p {}"]), Document(), []
    document.add_root(model := pane.get_root(document))
    document.on_change(lambda event: changes.append(event.attr))
    pane.object = "new"
    assert (model.text, changes) == ("new", ["text"])


def test_bokeh_chart_pane_rendered_figure_is_configured_and_listed():
    class NamedPane(BokehChartPane):
        def configure_figure(self, figure):
            figure.name = "configured"

    pane = NamedPane(hv.Points([(0, 1)]), backend="bokeh")
    pane.get_root(Document())
    assert [figure.name for figure in pane.iterate_figures()] == ["configured"]


def test_inline_stylesheet_column_appended_child_is_patched(monkeypatch):
    patched = []
    monkeypatch.setattr("idealobs.dashboard.panel_internals.patch_inline_stylesheets", patched.append)
    column = InlineStylesheetColumn()
    root = column.get_root(Document())
    column.append(pn.pane.HTML("new"))
    assert root.children[0] in patched
