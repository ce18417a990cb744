from concurrent.futures import Future
from contextlib import closing

import pytest
from playwright.sync_api import expect

from idealobs.dashboard.app import Session, Shell
from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.execution.runner import Runner
from idealobs.studies.execution.status import ClusterStatus, Failure
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store
from idealobs.studies.workspace import Workspace
from tests.support.http_client import run_coroutine
from tests.support.page_actions import LONG_RUNNING_STUDY, store_paused_study

pytestmark = pytest.mark.xdist_group("browser")


def test_cluster_page_with_idle_worker_shows_counts_and_health(page, open_page):
    open_page("page=cluster")
    cells = page.locator("#workers tbody td")
    expect(cells.last).to_have_text("Good")
    expect(cells.nth(1)).to_have_text("1")
    expect(page.get_by_label("Load").locator("strong")).to_contain_text(" / ")


def test_cluster_page_with_more_studies_than_workers_shows_waiting(page, open_page, served_workspace):
    for _ in range(3):
        served_workspace.runner.store.start_attempt(
            store_paused_study(served_workspace, LONG_RUNNING_STUDY), for_server=True
        )
    open_page("page=cluster")
    expect(page.locator("#running")).to_contain_text("waiting for a free worker")


def test_cluster_page_task_failure_names_study(page, tmp_path, monkeypatch):
    with closing(Runner(Store(DataDirectory()), Cluster(1))) as runner:
        workspace, status = Workspace(runner), Future()
        study_id = store_paused_study(workspace)
        failure = Failure(0, f"A task of {study_id} failed on a worker: MemoryError")
        status.set_result(ClusterStatus("this machine", True, (), 0, 0, (failure,)))
        monkeypatch.setattr(runner, "get_status", lambda: status)
        shell = Shell(Session(workspace, tmp_path, None, {}))
        run_coroutine(shell.open_page("?page=cluster"))
    page.set_content(shell.frame.main[0][0].html)
    expect(page.locator("#failures")).to_contain_text(f"A task of “Quick” ({study_id}) failed")
