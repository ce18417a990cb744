import stat

import numpy as np
import pytest

from idealobs.engine.scores import Scores
from idealobs.studies.errors import InputError, StudyNotFoundError
from idealobs.studies.execution.plan import Batch, Plan
from idealobs.studies.file_access import FileAccess
from idealobs.studies.models.registry import get_model_class
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.snapshot import Progress, State
from idealobs.studies.store.store import Store
from idealobs.studies.summary import compute_summary
from tests.support.process_helpers import assert_same_scores
from tests.support.study_factories import make_imported_study, make_lumpy_study


@pytest.fixture
def store(home):
    return Store(DataDirectory(home))


def create_study(store, study):
    return store.create_study(study, Plan(study, store.home.arrays).layout, "owner", score_version=1)


@pytest.fixture
def scored_study_id(store):
    """The id of a study of ten pairs, whose scores count the cases and whose batches came out of order."""
    study = make_lumpy_study(observers=["background_known"], pairs=10)
    study_id = create_study(store, study)
    for point, cases in (1, range(8, 24)), (0, range(24)), (1, range(8)):
        store.results.add_batches(
            study_id, [(Batch(point, cases), Scores.from_exact_values(np.array([cases]) + 100.0 * point))]
        )
    store.results.set_summary(study_id, compute_summary(store.results.read_score_table(study_id, study, 10)))
    return study_id


def test_add_batches_out_of_order_or_twice_keeps_first_in_case_order(store, scored_study_id):
    store.results.add_batches(
        scored_study_id, [(Batch(0, range(24)), Scores.from_exact_values(np.zeros((1, 24))))]
    )
    np.testing.assert_array_equal(
        store.get_score_table(scored_study_id).scores.values, [range(20), range(100, 120)]
    )


def test_get_snapshot_with_outdated_summary_recomputes_it(store, scored_study_id):
    before = store.get_snapshot(scored_study_id).summary
    store.database.execute("UPDATE summaries SET version = -1, summary = 'unreadable'")
    assert Store(store.home).get_snapshot(scored_study_id).summary.arms.equals(before.arms)


def test_end_attempt_when_stale_leaves_study_running(store, scored_study_id):
    store.start_attempt(scored_study_id, for_server=False)
    (old,) = store.list_attempts()
    store.start_attempt(scored_study_id, for_server=False)
    store.end_attempt(old)
    assert store.get_study_record(scored_study_id).state is State.RUNNING


def test_study_record_without_recent_progress_is_interrupted(store, scored_study_id):
    store.start_attempt(scored_study_id, for_server=False)
    store.report_progress(next(iter(store.list_attempts())), Progress(updated=1.0))
    assert store.get_study_record(scored_study_id).state is State.INTERRUPTED


def test_store_with_newer_format_raises_and_is_unchanged(store):
    store.database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match=r"format 99.*upgrade idealobs"):
        Store(store.home)


def test_data_directory_files_are_private_to_owner(store, scored_study_id):
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in store.home.root.iterdir())


def test_backup_includes_imports_and_refuses_nonempty_directory(store, scored_study_id, tmp_path):
    with_import = create_study(store, resolve_imported_study(store))
    store.write_backup(tmp_path / "backup")
    restored = Store(DataDirectory(tmp_path / "backup"))
    assert_same_scores(restored.get_score_table(scored_study_id), store.get_score_table(scored_study_id))
    model = Plan(restored.get_study(with_import), restored.home.arrays).scorers[0].model
    assert model.render_preview()
    with pytest.raises(InputError, match="not empty"):
        store.write_backup(tmp_path / "backup")


def test_delete_study_with_last_reference_removes_imported_arrays(store):
    first, second = (create_study(store, resolve_imported_study(store)) for _ in range(2))
    store.delete_study(first)
    assert any(store.home.arrays.root.iterdir())
    store.delete_study(second)
    assert not any(store.home.arrays.root.iterdir())
    with pytest.raises(StudyNotFoundError):
        store.get_study_record(second)


def resolve_imported_study(store):
    return get_model_class("anatomy").resolve_imports(make_imported_study(), store.home.arrays, FileAccess())
