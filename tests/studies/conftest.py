from contextlib import closing

import pytest

from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.execution.runner import Runner
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store
from idealobs.studies.workspace import Workspace
from tests.support.process_helpers import reject_duplicate_batches


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """A workspace with a local cluster of two worker processes, shared because it is slow to start."""
    store = Store(DataDirectory(tmp_path_factory.mktemp("shared_home")))
    reject_duplicate_batches(store)
    with closing(Runner(store, Cluster(workers=2))) as runner:
        yield Workspace(runner)


@pytest.fixture
def store(home):
    """The store of this test's data directory."""
    store = Store(DataDirectory(home))
    reject_duplicate_batches(store)
    return store
