import gc
import weakref
from contextlib import closing

import pytest

from idealobs.dashboard.app import Session, Shell
from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.execution.runner import Runner
from idealobs.studies.handle import User
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store
from idealobs.studies.workspace import Workspace
from tests.support.http_client import run_coroutine
from tests.support.page_actions import store_paused_study


@pytest.fixture
def runner():
    with closing(Runner(Store(DataDirectory()), Cluster(1))) as runner:
        yield runner


def open_shell(workspace, upload_directory, query):
    shell = Shell(Session(workspace, upload_directory, None, {}))
    run_coroutine(shell.open_page(query))
    return shell


def test_shell_after_close_is_garbage_collected(runner, tmp_path):
    workspace = Workspace(runner)
    shell = open_shell(workspace, tmp_path, f"?study={store_paused_study(workspace)}")
    shell.close()
    shell = weakref.ref(shell)
    gc.collect()
    assert shell() is None


@pytest.mark.parametrize(("user", "can_edit"), [("ann", True), ("Ann", True), ("bob", False)])
def test_studies_page_edit_commands_are_shown_only_to_owner(runner, tmp_path, user, can_edit):
    workspace = Workspace(runner, User(user, admin=False))
    store_paused_study(workspace, owner="ann")
    html = open_shell(workspace, tmp_path, "?").frame.main[0][0].html
    assert 'aria-label="Clone"' in html
    for command in ("Resume", "Stop", "Extend", "Rename", "Delete"):
        assert (f'aria-label="{command}"' in html) == can_edit


def test_list_study_records_with_max_age_reuses_latest_read(runner):
    workspace = Workspace(runner)
    assert not workspace.list_study_records()
    store_paused_study(workspace)
    assert not workspace.list_study_records(max_age_seconds=3600)
    assert workspace.list_study_records() == workspace.list_study_records(max_age_seconds=3600) != []
