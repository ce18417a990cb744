"""Chromium, and one real server with a real local cluster that the browser tests share."""

import os
import re
from contextlib import closing

import pytest

from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.execution.runner import Runner
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store
from idealobs.studies.workspace import Workspace
from tests.support.browser_helpers import find_chromium, launch_chromium, open_monitored_page
from tests.support.server_process import start_server


@pytest.fixture(scope="session")
def browser():
    if not find_chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH.")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A tab without cookies. The test fails on any console error or request to another host."""
    with open_monitored_page(browser) as page:
        yield page


@pytest.fixture(scope="session")
def served_home(tmp_path_factory):
    return tmp_path_factory.mktemp("served") / "home"


@pytest.fixture(scope="session")
def shared_server(browser, served_home):
    with start_server(served_home) as server:
        yield server


@pytest.fixture
def served_workspace(shared_server, served_home):
    """A workspace on the shared server's store. Teardown deletes all studies and checks the server log."""
    logged = len(shared_server.log.read_text())
    with closing(Runner(Store(DataDirectory(served_home)), Cluster(1))) as runner:
        workspace = Workspace(runner)
        yield workspace
        for record in workspace.list_study_records():
            workspace.open_study(record.id).delete()
    records = re.split(r"^(?=\d{4}-)", shared_server.log.read_text()[logged:], flags=re.MULTILINE)
    # WebSocketClosedError is expected when a tab closes during a write.
    assert not [record for record in records if "Traceback" in record and "WebSocketClosed" not in record]


@pytest.fixture
def open_page(page, shared_server, served_workspace):
    """A function that logs in to the shared server and opens the page of a query string."""
    return lambda query="": page.goto(f"{shared_server.link}&{query}")
