"""A case inspection occupies a worker only while its view is open."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from idealobs.dashboard.views.diagnostics import DiagnosticsView
from idealobs.studies.errors import InputError
from tests.support.synthetic_studies import LUMPY, create_idle_workspace, create_synthetic_study


@pytest.fixture
def inspecting_view(home, monkeypatch):
    """A view with one inspection started, and the futures of its inspections."""
    futures = []

    def inspect_case(point, case, arm):
        futures.append(Future())
        return SimpleNamespace(latest=None, finished=futures[-1])

    with create_idle_workspace(home) as workspace:
        handle = create_synthetic_study(workspace, LUMPY)
        monkeypatch.setattr(handle, "inspect", inspect_case)
        view = DiagnosticsView(handle)
        view.refresh_view(handle.snapshot())
        view.case.start_inspection("1")
        yield view, futures


def test_case_view_new_case_or_close_cancels_inspection(inspecting_view):
    view, futures = inspecting_view
    view.case.start_inspection("1")
    assert [future.cancelled() for future in futures] == [True, False]
    view.close()
    assert futures[1].cancelled()


def test_case_view_failed_inspection_shows_escaped_error(inspecting_view):
    view, futures = inspecting_view
    futures[0].set_exception(RuntimeError("the <worker> died"))
    view.refresh_view(view.handle.snapshot())
    assert "could not be scored: the &lt;worker&gt; died" in view.case.status.object


def test_handle_inspect_negative_case_raises_input_error(home):
    with create_idle_workspace(home) as workspace, pytest.raises(InputError, match="from 0 to 799"):
        create_synthetic_study(workspace, LUMPY).inspect(0, -1)
