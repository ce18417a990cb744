"""Faults are injected into a threaded cluster, whose workers see this process's monkeypatches."""

import asyncio
import logging
import os
import shutil
import subprocess
import threading
from contextlib import closing

import pytest
from distributed import get_worker
from distributed.core import Status

from idealobs.studies.errors import StudyFailed
from idealobs.studies.execution.batch_scorer import BatchScorer
from idealobs.studies.execution.dask import worker
from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.execution.in_process import InProcessExecutor
from idealobs.studies.execution.runner import Runner
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.snapshot import State
from idealobs.studies.store.store import Store
from idealobs.studies.workspace import Workspace
from tests.support.process_helpers import assert_same_scores, wait_until
from tests.support.study_factories import make_imported_study, make_lumpy_study

FAST_SETTINGS = {
    "observers": ["background_known"],
    "pairs": 1500,
    "background": {"kind": "lumpy", "field_of_view": [8, 8], "mean_lumps": 1},
    "systems": [{"name": "A"}],
}


@pytest.fixture
def threaded_workspace(store, threaded_cluster):
    with closing(Runner(store, Cluster(scheduler=threaded_cluster.scheduler_address))) as runner:
        yield Workspace(runner)


def test_runner_with_failing_batch_fails_only_its_study_which_resumes(threaded_workspace, monkeypatch):
    score_batch = BatchScorer.score_batch

    def score_or_raise(system, cases):
        if system.model.study.seed == 13 and cases.start > 1000:
            raise ZeroDivisionError("injected error")
        return score_batch(system, cases)

    with monkeypatch.context() as patch:
        patch.setattr(BatchScorer, "score_batch", score_or_raise)
        failing_handle, other = (
            threaded_workspace.submit_study(make_lumpy_study(seed=13, **FAST_SETTINGS)),
            threaded_workspace.submit_study(make_lumpy_study(**FAST_SETTINGS)),
        )
        with pytest.raises(StudyFailed, match="ZeroDivisionError: injected error"):
            failing_handle.wait()
        assert other.wait().summary.pairs == 1500
    assert 500 <= failing_handle.summary.pairs < 1500
    assert "injected error" in threaded_workspace.runner.get_status().result().failures[0].message
    failing_handle.resume()
    assert_same_scores(
        failing_handle.wait().scores(), threaded_workspace.submit_study(failing_handle.study).wait().scores()
    )


def test_runner_with_one_faulty_worker_finishes_study(threaded_workspace, threaded_cluster, monkeypatch):
    threaded_cluster.scale(2)
    wait_until(lambda: len(threaded_cluster.scheduler.workers) == 2)
    score_batch, faulty_address = BatchScorer.score_batch, threaded_cluster.workers[0].address

    def score_or_raise(system, cases):
        if get_worker().address == faulty_address:
            raise OSError("no space left on this node")
        return score_batch(system, cases)

    monkeypatch.setattr(BatchScorer, "score_batch", score_or_raise)
    assert threaded_workspace.submit_study(make_lumpy_study(**FAST_SETTINGS)).wait().summary.pairs == 1500
    assert faulty_address in threaded_workspace.runner.get_status().result().failures[0].message


def test_study_started_twice_runs_on_latest_runner(threaded_workspace, store):
    with closing(Runner(store, Cluster(scheduler="absent.json"))) as disconnected_runner:
        waiting = Workspace(disconnected_runner).submit_study(make_lumpy_study(**FAST_SETTINGS))
        wait_until(lambda: waiting.is_running_locally)
        assert (
            threaded_workspace.submit_study(make_lumpy_study(**FAST_SETTINGS), fresh=False).wait().id
            == waiting.id
        )


def test_runner_with_missing_import_reports_cause(threaded_workspace, store):
    handle = threaded_workspace.submit_study(
        make_imported_study(pairs=10, observers=["background_known"])
    ).wait()
    shutil.rmtree(store.home.arrays.root)
    handle.extend(5000)
    with pytest.raises(StudyFailed, match="import it again"):
        handle.wait()


def test_runner_with_incompatible_worker_reports_reason_and_waits(
    threaded_workspace, threaded_cluster, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(worker, "get_score_version", lambda model_kind: -1)
        handle = threaded_workspace.submit_study(make_lumpy_study(**FAST_SETTINGS))
        wait_until(lambda: threaded_cluster.workers[0].address in handle.listing().progress.activity)
    assert "score version -1" in threaded_workspace.runner.get_status().result().workers[0].error
    threaded_cluster.scale(0)
    wait_until(lambda: "the cluster has none" in handle.listing().progress.activity)
    assert handle.listing().pairs_done == 0
    threaded_cluster.scale(1)
    assert handle.wait().summary.pairs == 1500


def test_runner_with_paused_worker_finishes_on_other_worker(threaded_workspace, threaded_cluster):
    threaded_cluster.scale(2)
    wait_until(lambda: len(threaded_cluster.scheduler.workers) == 2)
    paused_worker = threaded_cluster.workers[0]
    handle = threaded_workspace.submit_study(make_lumpy_study(**FAST_SETTINGS | {"pairs": 3000}))
    wait_until(lambda: paused_worker.state.executed_count)
    threaded_cluster.loop.add_callback(setattr, paused_worker, "status", Status.paused)
    assert handle.wait().summary.pairs == 3000
    errors = {status.name: status.error for status in threaded_workspace.runner.get_status().result().workers}
    assert "paused" in errors[paused_worker.address]


def test_runner_on_adaptive_cluster_scales_from_zero_and_gives_same_scores(
    threaded_workspace, threaded_cluster, monkeypatch
):
    study = make_lumpy_study(**FAST_SETTINGS)
    # The cluster adapts before the runner first connects, as one that is left running on a login node does.
    threaded_cluster.adapt(minimum=0, maximum=2, interval="100ms", wait_count=2)
    wait_until(lambda: not threaded_cluster.scheduler.workers)
    expected = threaded_workspace.submit_study(study).wait().scores()
    wait_until(lambda: not threaded_cluster.scheduler.workers)
    score_batch, may_finish = BatchScorer.score_batch, threading.Event()

    def score_when_released(system, cases):
        while not may_finish.wait(0.05):
            yield
        return (yield from score_batch(system, cases))

    monkeypatch.setattr(BatchScorer, "score_batch", score_when_released)
    handle = threaded_workspace.submit_study(study)
    workers = threaded_cluster.scheduler.workers
    wait_until(
        lambda: len(workers) == 2 and all(state.executing for state in list(workers.values())),
        timeout_seconds=60,
    )
    # Like a job at its walltime, this worker leaves in the middle of a task.
    expired_worker = next(iter(threaded_cluster.workers.values()))
    threaded_cluster.sync(expired_worker.close, executor_wait=False)
    may_finish.set()
    assert_same_scores(handle.wait().scores(), expected)
    wait_until(lambda: not workers, timeout_seconds=60)


def test_runner_after_deletion_during_summary_logs_no_traceback(
    threaded_workspace, store, monkeypatch, caplog
):
    caplog.set_level(logging.ERROR)
    read_table = store.results.read_score_table

    def delete_and_read_table(study_id, *arguments):
        store.delete_study(study_id)
        return read_table(study_id, *arguments)

    monkeypatch.setattr(store.results, "read_score_table", delete_and_read_table)
    handle = threaded_workspace.submit_study(make_lumpy_study(**FAST_SETTINGS))
    wait_until(lambda: not store.list_study_records() and not handle.is_running_locally)
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root on Linux")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_runner_on_full_disk_reports_cause_and_keeps_scores(small_disk, threaded_cluster, threaded_workspace):
    with closing(
        Runner(Store(DataDirectory(small_disk)), Cluster(scheduler=threaded_cluster.scheduler_address))
    ) as runner:
        handle = Workspace(runner).submit_study(make_lumpy_study(**FAST_SETTINGS)).wait()
        with (small_disk / "filler").open("wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, (os.statvfs(small_disk).f_bavail - 8) * 4096)
        handle.extend(5000)
        with pytest.raises(StudyFailed, match="disk is full"):
            handle.wait()
        assert handle.listing().state is State.FAILED and handle.summary.pairs >= 1500
        (small_disk / "filler").unlink()
        handle.resume()
        assert_same_scores(
            handle.wait().scores(), threaded_workspace.submit_study(handle.study).wait().scores()
        )


def test_runner_close_closes_its_event_loop(store):
    runner = Runner(store, InProcessExecutor(store.home.arrays))

    async def get_loop():
        return asyncio.get_running_loop()

    loop = runner.submit_coroutine(get_loop()).result()
    runner.close()
    runner.request_poll()
    assert loop.is_closed()
