"""Subprocesses for tests, and queries of the results that they store."""

import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

IDEALOBS = str(Path(sys.executable).with_name("idealobs"))
DASK = str(Path(sys.executable).with_name("dask"))


def wait_until(condition, timeout_seconds=200):
    """Wait for a condition to be true, and return its value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out waiting for the condition"
        time.sleep(0.05)
    return value


@contextmanager
def start_process(*command, **options):
    """Yield a process running `command`; kill it and its descendants on exit."""
    with psutil.Popen([str(argument) for argument in command], text=True, **options) as started:
        try:
            yield started
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [*started.children(recursive=True), started]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


def run_cli(*arguments, **options):
    return subprocess.run([IDEALOBS, *map(str, arguments)], capture_output=True, text=True, **options)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_same_scores(first, second):
    for one, other in zip(first.scores, second.scores, strict=True):
        np.testing.assert_array_equal(one, other)


def reject_duplicate_batches(store):
    """Make `store` raise on a duplicate batch instead of ignoring it."""
    store.database.execute(
        """CREATE TRIGGER no_repeats BEFORE INSERT ON batches WHEN EXISTS (
            SELECT 1 FROM batches WHERE (study, point, first_case) = (NEW.study, NEW.point, NEW.first_case))
        BEGIN SELECT RAISE(ABORT, 'a batch was scored again'); END"""
    )


def count_stored_batches(store):
    return store.database.execute("SELECT count(*) FROM batches")[0][0]
