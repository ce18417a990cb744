from hypothesis import given
from hypothesis import strategies as st

from idealobs.studies.execution.batch_grouping import group_batches
from idealobs.studies.execution.plan import Batch


def create_batches(batch_count):
    return [Batch(0, range(2 * index, 2 * index + 2)) for index in range(batch_count)]


@given(st.integers(0, 500), st.integers(0, 2000), st.floats(1e-4, 100))
def test_group_batches_preserves_batches_and_order(batch_count, thread_count, batch_seconds):
    batches = create_batches(batch_count)
    groups = list(group_batches(batches, lambda batch: batch_seconds, lambda: thread_count))
    assert all(groups) and [batch for group in groups for batch in group] == batches


def test_group_batches_on_large_cluster_limits_task_rate_and_tapers():
    sizes = [len(group) for group in group_batches(create_batches(100_000), lambda batch: 1.0, lambda: 1000)]
    assert max(sizes) == 20
    assert set(sizes[:1000]) == set(sizes[-1000:]) == {1}
