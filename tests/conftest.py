"""Settings and fixtures for all tests."""

import atexit
import gc
import os
import shutil
import signal
from pathlib import Path

import pytest
import scipy.linalg  # noqa: F401  `threadpool_limits` affects only loaded libraries.
from hypothesis import settings
from threadpoolctl import threadpool_limits

from idealobs.studies.store.array_store import ArrayStore

# A shell ignores Ctrl-C in its background jobs, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Dask's profiler and its 20 ms timer cost CPU time in every scheduler and worker that a test starts.
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
os.environ["DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL"] = "500ms"

# Collections take a tenth of the time at the default threshold, and seconds at exit.
gc.set_threshold(50_000)
atexit.register(gc.freeze)

# BLAS threads spin while they wait for each other, which is slow when other processes occupy the cores.
threadpool_limits(1)

# No deadline, since the first example may compile a kernel.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The directory of `studies/` and `reference/`: images with their expected log likelihood ratios."""
    return Path(__file__).parent / "data"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Keeps every test away from the user's own studies."""
    monkeypatch.setenv("IDEALOBS_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def arrays(tmp_path):
    return ArrayStore(tmp_path / "arrays")


@pytest.fixture
def format_1(data, tmp_path):
    """A directory with `home/`, a data directory written by release 0.1.0, and that release's `exports/`."""
    shutil.unpack_archive(data / "released" / "format-1.zip", tmp_path)
    return tmp_path
