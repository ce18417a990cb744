"""The behaviour that every `Executor` must have."""

import asyncio
import time
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from idealobs.studies.errors import InputError, StudyFailed
from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.execution.dask.executor import DaskExecutor
from idealobs.studies.execution.event_loop_thread import EventLoopThread
from idealobs.studies.execution.executor import ArtifactEvictedError, QueueKey
from idealobs.studies.execution.in_process import InProcessExecutor
from idealobs.studies.store.data_directory import DataDirectory

KEY, OTHER_KEY = QueueKey("first", "a"), QueueKey("second", "b")


@pytest.fixture
def submitter_home(tmp_path):
    """Not the workers' data directory, so that arrays must be transferred."""
    return DataDirectory(tmp_path / "submitter")


@pytest.fixture(params=["in_process", "dask"])
def run_scenario(request, submitter_home):
    """A function that awaits `scenario(executor)`, where the executor has one thread."""
    if request.param == "dask":
        address = request.getfixturevalue("threaded_cluster").scheduler_address
        executor = DaskExecutor(Cluster(scheduler=address), submitter_home)
    else:
        executor = InProcessExecutor(submitter_home.arrays)
    with closing(EventLoopThread("test")) as thread:
        yield lambda scenario: thread.submit_coroutine(scenario(executor)).result(60)
        thread.submit_coroutine(executor.close()).result()


def create_task(function):
    """Return a closure, which the standard pickle module cannot serialize, with result `function(arrays)`."""

    def call_function(arrays):
        yield
        return function(arrays)

    return call_function


def create_nonterminating_task():
    def yield_until_cancelled(arrays):
        while True:
            time.sleep(0.01)
            yield "running"

    return yield_until_cancelled


def test_submit_task_reads_inputs_and_stores_outputs(run_scenario, submitter_home):
    submitter_home.arrays.put_arrays("input", {"values": np.arange(5)})

    def double_values(arrays):
        arrays.put_arrays("output", {"values": 2 * arrays["input"]["values"]})
        return "done"

    async def scenario(executor):
        return await executor.submit_task(KEY, create_task(double_values), ["input"], ["output"])

    assert run_scenario(scenario) == "done"
    np.testing.assert_array_equal(submitter_home.arrays["output"]["values"], [0, 2, 4, 6, 8])


@pytest.mark.parametrize(
    ("error", "input_keys", "expected_type", "expected_message"),
    [
        (InputError("bad prior"), [], InputError, "^bad prior$"),
        (KeyError("injected"), [], StudyFailed, "KeyError: 'injected'"),
        (KeyError(), ["absent"], ArtifactEvictedError, "absent"),
        (KeyError(), ["imported-" + 32 * "0"], InputError, "import it again"),
    ],
)
def test_submit_task_on_failure_raises_documented_error(
    run_scenario, error, input_keys, expected_type, expected_message
):
    def raise_error(arrays):
        raise error

    async def scenario(executor):
        await executor.submit_task(KEY, create_task(raise_error), input_keys)

    with pytest.raises(expected_type, match=expected_message):
        run_scenario(scenario)


def test_submit_task_for_second_owner_overtakes_backlog(run_scenario):
    async def scenario(executor):
        submit_clock_task = partial(executor.submit_task, task=create_task(lambda arrays: time.monotonic()))
        return await asyncio.gather(*map(submit_clock_task, [KEY] * 5 + [OTHER_KEY]))

    assert np.argsort(run_scenario(scenario)).tolist() == [0, 5, 1, 2, 3, 4]


def test_cancel_tasks_interrupts_only_its_queue_and_updates_status(run_scenario):
    async def scenario(executor):
        futures = [executor.submit_task(KEY, create_nonterminating_task()) for _ in range(3)]
        other_future = executor.submit_task(OTHER_KEY, create_task(lambda arrays: 7))
        while not (progress := await executor.get_task_progress(KEY)) or progress.value != "running":
            await asyncio.sleep(0.02)
        status = await executor.get_status()
        assert status.connected and status.queued_task_count == 3
        assert [(worker.thread_count, worker.task_count) for worker in status.workers] == [(1, 1)]
        assert executor.get_blocking_reason(KEY) == ""

        executor.cancel_tasks(KEY)
        assert await other_future == 7
        assert all(future.cancelled() for future in futures)
        status = await executor.get_status()
        assert (status.queued_task_count, status.workers[0].task_count) == (0, 0)

    run_scenario(scenario)
