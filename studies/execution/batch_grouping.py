"""Grouping batches into tasks, so that the task rate stays bounded on a large cluster."""

from collections.abc import Callable, Iterator, Sequence

from idealobs.studies.execution.plan import Batch

_TARGET_TASKS_PER_SECOND = 50


def group_batches(
    batches: Sequence[Batch], estimate_seconds: Callable[[Batch], float], get_thread_count: Callable[[], int]
) -> Iterator[list[Batch]]:
    """Yield consecutive groups of `batches`, one for each task. Batch boundaries never change.

    A group's estimated duration is at most `thread_count / _TARGET_TASKS_PER_SECOND` seconds, unless it has
    only one batch. Groups are smaller at the start, for an early first estimate, and at the end, so that
    all threads finish together.
    """
    remaining_seconds = sum(map(estimate_seconds, batches))
    submitted_seconds = group_seconds = 0.0
    group: list[Batch] = []
    for batch in batches:
        thread_count, batch_seconds = max(get_thread_count(), 1), estimate_seconds(batch)
        max_seconds = min(
            thread_count / _TARGET_TASKS_PER_SECOND,
            2 * submitted_seconds / thread_count,
            remaining_seconds / thread_count,
        )
        if group and group_seconds + batch_seconds > max_seconds:
            yield group
            submitted_seconds += group_seconds
            remaining_seconds -= group_seconds
            group, group_seconds = [], 0.0
        group.append(batch)
        group_seconds += batch_seconds
    if group:
        yield group
