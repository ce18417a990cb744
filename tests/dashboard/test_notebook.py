"""The output of `live`, driven by the messages that a notebook frontend sends."""

import asyncio

import panel_material_ui as pmui
from bokeh.document import Document
from panel.io.state import state
from panel.models.comm_manager import CommManager
from pyviz_comms import Comm

from idealobs.dashboard import live
from idealobs.dashboard.notebook import RefreshPoller
from tests.support.http_client import run_coroutine
from tests.support.synthetic_studies import LUMPY, create_idle_workspace, create_synthetic_study


def test_live_selection_and_refresh_in_one_message_keeps_selection(home, monkeypatch):
    async def select_arm(cell):
        root = cell._render_model(Document(), Comm())
        ref = root.ref["id"]
        (select,), (poller,) = cell.select(pmui.Select), cell.select(RefreshPoller)
        select_model, poller_model = select._models[ref][0].data, poller._models[ref][0]
        request = {"type": "map", "entries": [["model", poller_model.ref], ["data", "refresh"]]}
        refresh = {"type": "event", "name": "data_event", "values": request}
        events = [
            {"kind": "ModelChanged", "model": select_model.ref, "attr": "value", "new": "A, ideal observer"},
            {"kind": "MessageSent", "msg_type": "bokeh_event", "msg_data": refresh},
        ]
        header = {"msgid": "1", "msgtype": "PATCH-DOC"}
        message = {"header": header, "metadata": {}, "content": {"events": events}, "_buffers": {}}
        cell._on_msg(ref, CommManager(), message)
        await asyncio.sleep(0)
        cell._cleanup(root)
        del state._views[ref]
        return select.value

    with create_idle_workspace(home) as workspace:
        handle = create_synthetic_study(workspace, LUMPY)
        monkeypatch.setattr(type(handle), "is_running_locally", True)
        assert handle.summary.best.arm[0] != 0
        assert run_coroutine(select_arm(live(handle))) == 0
