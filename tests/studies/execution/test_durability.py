"""Processes are killed or suspended during a study, and the scores must equal those of a normal run."""

import signal
import subprocess
from contextlib import closing

import psutil
import pytest
from distributed import Client

from idealobs.studies.errors import StudyFailed
from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.execution.in_process import InProcessExecutor
from idealobs.studies.execution.runner import Runner
from idealobs.studies.store.snapshot import State
from idealobs.studies.workspace import Workspace
from tests.support.process_helpers import (
    DASK,
    IDEALOBS,
    assert_same_scores,
    count_stored_batches,
    has_ended,
    start_process,
    wait_until,
)
from tests.support.study_factories import make_lumpy_study

pytestmark = pytest.mark.xdist_group("cluster")

LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def study():
    """A study of eight batches. A smaller field would put more pairs in each, and take longer."""
    study = make_lumpy_study(pairs=16, ideal={"method": "metropolis", "iterations": 20_000})
    return study.replace({"background.field_of_view": [64, 64]})


@pytest.fixture(scope="module")
def expected_scores(workspace, study):
    return workspace.submit_study(study).wait().scores()


@pytest.fixture
def study_path(study, tmp_path):
    (tmp_path / "study.toml").write_text(study.to_toml())
    return tmp_path / "study.toml"


def wait_for_new_batch(store):
    """Wait until another batch is stored, and assert that the study is still running."""
    initial_count = count_stored_batches(store)
    wait_until(lambda: count_stored_batches(store) > initial_count)
    assert store.list_study_records()[0].state is State.RUNNING


def assert_finished_with_scores(expected_scores, store):
    (record,) = store.list_study_records()
    assert record.state is State.FINISHED
    assert_same_scores(store.get_score_table(record.id), expected_scores)


def test_run_command_after_kill_interrupt_and_worker_kill_gives_same_scores(
    store, study_path, expected_scores
):
    for signal_number in signal.SIGKILL, signal.SIGINT:
        with start_process(IDEALOBS, "run", study_path, "--workers", 1) as run:
            wait_for_new_batch(store)
            (worker,) = run.children()
            run.send_signal(signal_number)
            assert run.wait(60) != 0
            wait_until(lambda worker=worker: has_ended(worker), timeout_seconds=20)
    assert store.list_study_records()[0].state is State.PAUSED
    with start_process(IDEALOBS, "run", study_path, "--workers", 1, stderr=subprocess.PIPE) as run:
        wait_for_new_batch(store)
        run.children()[0].kill()
        stderr = run.communicate(timeout=200)[1]
    assert run.returncode == 0 and "was replaced" in stderr and "Traceback" not in stderr
    assert_finished_with_scores(expected_scores, store)


def test_server_after_kill_finishes_study_that_run_command_follows(store, study, study_path, expected_scores):
    with closing(Runner(store, Cluster(scheduler="unused.json"), is_server=True)) as stopped_server:
        Workspace(stopped_server).submit_study(study)
    serve = IDEALOBS, "serve", "--port", 0, "--no-browser", "--workers", 1
    with start_process(*serve) as server:
        wait_for_new_batch(store)
        (worker,) = server.children()
        server.kill()
        wait_until(lambda: has_ended(worker), timeout_seconds=20)
    with start_process(*serve):
        wait_for_new_batch(store)
        with start_process(IDEALOBS, "run", study_path, "--workers", 1, stdout=subprocess.PIPE) as run:
            assert "auc" in run.communicate(timeout=200)[0] and run.returncode == 0
    assert_finished_with_scores(expected_scores, store)


def test_runner_after_scheduler_restart_gives_same_scores(store, study, tmp_path, expected_scores):
    scheduler_file_option = ["--scheduler-file", tmp_path / "scheduler.json"]
    scheduler = DASK, "scheduler", "--port", 0, *scheduler_file_option, *LOOPBACK_OPTIONS
    worker = DASK, "worker", "--nthreads", 1, "--no-nanny", *scheduler_file_option, *LOOPBACK_OPTIONS
    with closing(Runner(store, Cluster(scheduler=str(scheduler_file_option[1])))) as runner:
        handle = Workspace(runner).submit_study(study)
        with start_process(*scheduler) as first_scheduler, start_process(*worker):
            wait_for_new_batch(store)
            first_scheduler.kill()
            wait_until(lambda: "waiting" in handle.listing().progress.activity)
        scheduler_file_option[1].unlink()
        with start_process(*scheduler), start_process(*worker):
            handle.wait()
    assert_finished_with_scores(expected_scores, store)


def test_local_cluster_replaces_suspended_worker_and_gives_same_scores(store, study, expected_scores):
    existing_children = set(psutil.Process().children())
    with closing(Runner(store, Cluster(workers=1, worker_timeout_seconds=2))) as runner:
        handle = Workspace(runner).submit_study(study)
        wait_for_new_batch(store)
        (worker,) = set(psutil.Process().children()) - existing_children
        worker.suspend()
        wait_until(lambda: has_ended(worker), timeout_seconds=30)
        handle.wait()
        assert "stopped responding" in runner.get_status().result().failures[-1].message
    assert_finished_with_scores(expected_scores, store)


def test_study_locked_by_suspended_process_fails_with_its_pid_and_resumes(
    store, study, study_path, expected_scores
):
    with (
        closing(Runner(store, InProcessExecutor(store.home.arrays))) as runner,
        start_process(IDEALOBS, "run", study_path, "--workers", 1) as run,
    ):
        wait_for_new_batch(store)
        with (
            store.database.open_transaction()
        ):  # So that `run` is not suspended while it holds SQLite's lock.
            run.suspend()
            wait_until(lambda: run.status() == psutil.STATUS_STOPPED)
        handle = Workspace(runner).submit_study(study, fresh=False)
        with pytest.raises(StudyFailed, match=f"process {run.pid}, which is suspended"):
            handle.wait()
        run.kill()
        run.wait()
        handle.resume()
        handle.wait()
    assert_finished_with_scores(expected_scores, store)


def test_local_cluster_listens_on_loopback_and_requires_tls(store, study_path):
    with start_process(IDEALOBS, "run", study_path, "--workers", 1, "--pairs", 100_000) as run:
        wait_for_new_batch(store)
        sockets = [socket for owner in [run, *run.children()] for socket in owner.net_connections()]
        listening = [socket.laddr for socket in sockets if socket.status == psutil.CONN_LISTEN]
        assert [address.ip for address in listening] == ["127.0.0.1"] * 2  # Scheduler and worker; no HTTP.
        for address in listening:
            with pytest.raises(OSError):
                Client(f"tcp://127.0.0.1:{address.port}", timeout=0.5)
