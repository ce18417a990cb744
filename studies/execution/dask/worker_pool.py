"""Which of the scheduler's workers can run a queue's tasks."""

import time
from collections.abc import Collection

from idealobs.studies.execution.dask.scheduler_plugin import WorkerSnapshot
from idealobs.studies.execution.executor import QueueKey

_QUARANTINE_SECONDS = 60
_MAX_HEARTBEAT_AGE_SECONDS = 15


class WorkerPool:
    """The latest worker snapshots, and what the executor has learned about the workers from task outcomes."""

    def __init__(self) -> None:
        self.workers: dict[str, WorkerSnapshot] = {}
        self.thread_count = 0
        self._slot_counts: dict[str, int] = {}
        self._total_slot_count = 0
        self._version_errors: dict[tuple[str, str | None], str] = {}
        self._quarantine_deadlines: dict[str, float] = {}

    def update_workers(self, workers: dict[str, WorkerSnapshot]) -> None:
        self.workers = workers
        self.thread_count = sum(worker.thread_count for worker in workers.values())
        # A paused worker finishes the tasks that it has started, and those still occupy the window.
        self._slot_counts = {
            address: worker.thread_count if worker.is_accepting_tasks else len(worker.executing_keys)
            for address, worker in workers.items()
        }
        self._total_slot_count = sum(self._slot_counts.values())
        self._version_errors = {key: text for key, text in self._version_errors.items() if key[0] in workers}
        self._quarantine_deadlines = {
            address: deadline
            for address, deadline in self._quarantine_deadlines.items()
            if deadline > time.monotonic()
        }

    def mark_incompatible(self, address: str, queue_key: QueueKey, reason: str) -> bool:
        """Exclude a worker from the model kind of `queue_key`. Return whether it was not yet excluded."""
        is_new = (address, queue_key.model_kind) not in self._version_errors
        self._version_errors[address, queue_key.model_kind] = reason
        return is_new

    def quarantine_worker(self, address: str) -> None:
        """Avoid a worker for a minute. A worker that fails quickly is always idle, so Dask prefers it."""
        self._quarantine_deadlines[address] = time.monotonic() + _QUARANTINE_SECONDS

    def get_incompatible_addresses(self, queue_key: QueueKey) -> set[str]:
        return {address for address, kind in self._version_errors if kind == queue_key.model_kind}

    def get_window_size(self, queue_key: QueueKey) -> int:
        """Return the usable thread count; 1 without workers, so that a first worker finds a task."""
        if not self.workers:
            return 1
        excluded = self._get_excluded_addresses(queue_key)
        return self._total_slot_count - sum(self._slot_counts.get(address, 0) for address in excluded)

    def select_addresses(self, queue_key: QueueKey, avoided_addresses: Collection[str]) -> list[str] | None:
        """Return the workers that Dask should choose from, or None for all.

        The workers in `avoided_addresses` are omitted only if another one is accepting tasks.
        """
        excluded = self._get_excluded_addresses(queue_key)
        if not excluded and not avoided_addresses:
            return None
        eligible = self._list_accepting_addresses(excluded)
        return [address for address in eligible if address not in avoided_addresses] or eligible or None

    def describe_error(self, address: str) -> str:
        """Return why a worker cannot run some or all tasks, or "" if it is healthy."""
        errors = [text for (other, _), text in self._version_errors.items() if other == address]
        return "; ".join(filter(None, [self.describe_unavailability(address), *errors]))

    def describe_unavailability(self, address: str) -> str:
        worker = self.workers[address]
        if worker.heartbeat_age_seconds > _MAX_HEARTBEAT_AGE_SECONDS:
            return f"no heartbeat for {worker.heartbeat_age_seconds:.0f} s"
        return "" if worker.is_accepting_tasks else "paused or retiring"

    def _get_excluded_addresses(self, queue_key: QueueKey) -> set[str]:
        incompatible = self.get_incompatible_addresses(queue_key)
        if not self._quarantine_deadlines:
            return incompatible
        excluded = incompatible.union(self._quarantine_deadlines)
        return excluded if self._list_accepting_addresses(excluded) else incompatible

    def _list_accepting_addresses(self, excluded: Collection[str]) -> list[str]:
        return [
            address
            for address, worker in self.workers.items()
            if worker.is_accepting_tasks and address not in excluded
        ]
