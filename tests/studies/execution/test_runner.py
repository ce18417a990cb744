from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from idealobs.studies.errors import InputError, PermissionDeniedError
from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.execution.runner import Runner
from idealobs.studies.handle import User
from idealobs.studies.store.snapshot import State
from idealobs.studies.workspace import Workspace
from tests.support.process_helpers import assert_same_scores, wait_until
from tests.support.study_factories import make_imported_study, make_lumpy_study

pytestmark = pytest.mark.xdist_group("cluster")

OBSERVERS = ["ideal", "background_known", "hotelling"]


def test_runner_extension_on_one_worker_matches_single_run_on_two(workspace, store):
    with closing(Runner(store, Cluster(workers=1))) as runner:
        default = make_lumpy_study(
            pairs=100, observers=OBSERVERS, ideal={"target_error": 0.5}, systems=[{"name": "A"}]
        )
        for study in default, make_imported_study(pairs=100, observers=OBSERVERS):
            single_run = workspace.submit_study(study)
            extended = Workspace(runner).submit_study(study.replace({"pairs": 50})).wait()
            assert extended.scores().pairs == 50
            extended.extend(100)
            assert_same_scores(extended.wait().scores(), single_run.wait().scores())
            assert extended.results.equals(single_run.results)


def test_runner_sweep_point_matches_standalone_study(workspace):
    swept = workspace.submit_study(make_lumpy_study(sweep={"signal.amplitude": [0.1, 0.2]})).wait().scores()
    standalone = make_lumpy_study(systems=[{"name": "Alone", "width": 2.5, "height": 100}]).replace(
        {"signal.amplitude": 0.2}
    )
    rows = (swept.arms["system"] == "B") & (swept.arms["signal.amplitude"] == 0.2)
    np.testing.assert_array_equal(
        swept.scores.values[rows], workspace.submit_study(standalone).wait().scores().scores.values
    )


def test_submit_same_fingerprint_continues_study_and_keeps_scores(workspace):
    study = make_lumpy_study(seed=7)
    first = workspace.submit_study(study, fresh=False).wait()
    assert workspace.submit_study(study.replace({"pairs": 30}), fresh=False).wait().id == first.id
    truncated = workspace.submit_study(study.replace({"pairs": 10}), fresh=False).wait()
    assert (first.summary.pairs, truncated.summary.pairs) == (30, 10)
    assert_same_scores(truncated.scores(), first.scores().take_pairs(10))
    assert workspace.submit_study(study, fresh=True).wait().id not in (first.id, truncated.id)


def test_runner_with_precision_stops_at_reproducible_pair_count(workspace):
    study = make_imported_study(pairs=100_000, precision={"width": 0.1})
    first, second = workspace.submit_study(study), workspace.submit_study(study)
    results = first.wait().results
    assert (results["auc_high"] - results["auc_low"] < 0.1).all()
    assert first.summary.pairs == second.wait().summary.pairs < 1000


def test_runner_with_huge_study_finishes_small_study_and_pauses_without_loss(workspace):
    large = workspace.submit_study(make_imported_study(pairs=1_000_000))
    wait_until(lambda: large.listing().pairs_done)
    other = replace(workspace, user=User("another", admin=False))
    assert other.submit_study(make_lumpy_study()).wait().listing().state is State.FINISHED
    assert large.listing().state is State.RUNNING
    large.pause()
    paused = large.wait().scores()
    assert not any(worker.task_count for worker in workspace.runner.get_status().result().workers)
    large.resume()
    wait_until(lambda: large.listing().pairs_done > paused.pairs)
    large.stop()
    assert large.wait().listing().state is State.STOPPED
    assert_same_scores(large.scores().take_pairs(paused.pairs), paused)


def test_pause_during_long_chain_frees_workers(workspace):
    long_running = workspace.submit_study(
        make_lumpy_study(ideal={"method": "metropolis", "iterations": 1_000_000_000})
    )
    wait_until(lambda: (chain := long_running.listing().progress.chain) and len(chain.estimates) >= 3)
    long_running.pause()
    assert workspace.submit_study(make_lumpy_study()).wait().summary.pairs == 20


def test_handle_commands_from_other_user_are_denied(workspace):
    owned = replace(workspace, user=User("owner", admin=False)).submit_study(make_lumpy_study()).wait()
    other_handle = replace(workspace, user=User("another", admin=False)).open_study(owned.id)
    changes = [
        other_handle.pause,
        other_handle.stop,
        other_handle.resume,
        other_handle.delete,
        lambda: other_handle.extend(99),
    ]
    for change in [*changes, lambda: other_handle.describe(name="Mine")]:
        with pytest.raises(PermissionDeniedError):
            change()
    workspace.open_study(owned.id).describe(name="Renamed")
    assert other_handle.study.name == "Renamed" and other_handle.summary.pairs == 20


def test_handle_with_outdated_score_version_is_read_only(workspace):
    old = workspace.submit_study(make_lumpy_study(seed=8)).wait()
    workspace.runner.store.database.execute("UPDATE studies SET score_version = 0 WHERE id = ?", [old.id])
    assert old.is_outdated and len(old.results) == 2
    for change in old.resume, lambda: old.extend(40), lambda: old.inspect(0, 0):
        with pytest.raises(InputError, match="another version"):
            change()
    assert workspace.submit_study(old.study, fresh=False).wait().id != old.id


def test_inspect_case_returns_stored_score(workspace):
    handle = workspace.submit_study(make_lumpy_study()).wait()
    inspection, table = handle.inspect(point=1, case=3), handle.scores()
    inspection.finished.result()
    arm = table.arms.query("system == 'B' and observer == 'ideal'").index[0]
    assert inspection.latest.score.log_ratio == table.scores.values[arm, 3]


def test_runner_after_artifact_eviction_rebuilds_it(workspace):
    handle = workspace.submit_study(make_imported_study(pairs=1_000_000, seed=9))
    wait_until(lambda: handle.listing().pairs_done)
    workspace.runner.store.home.arrays.evict_lru_entries(0)
    initial_batch_count = len(workspace.runner.store.results.list_batches(handle.id))
    wait_until(
        lambda: (
            len(workspace.runner.store.results.list_batches(handle.id)) > initial_batch_count + 5
            or handle.listing().failure
        )
    )
    assert handle.listing().state is State.RUNNING
    handle.delete()
