"""The part of the executor that runs inside the Dask scheduler."""

import math
import time
from typing import Any, NamedTuple

from distributed import Scheduler, SchedulerPlugin
from distributed.core import Status


class WorkerSnapshot(NamedTuple):
    """The scheduler's view of one worker."""

    thread_count: int
    is_accepting_tasks: bool
    """False while the worker is paused or retiring."""
    heartbeat_age_seconds: float
    cpu_percent: float
    memory_bytes: int
    assigned_keys: list[str]
    executing_keys: list[str]


class ExecutorPlugin(SchedulerPlugin):
    """Reports workers to executors, and adds their queued tasks to an adaptive cluster's target size.

    Dask derives that target from submitted tasks. An executor submits only one for each thread, so without
    this plugin an adaptive cluster would never grow beyond one worker.
    """

    name = "idealobs-executor"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._task_count_by_client: dict[str, int] = {}
        self._compute_default_target = scheduler.handlers["adaptive_target"]
        scheduler.handlers.update(
            adaptive_target=self.compute_adaptive_target,
            idealobs_poll_workers=self.poll_workers,
            idealobs_locate_task=self.locate_task,
        )
        # Dask caches a handler at its first call, which an adaptive cluster makes before any client connects.
        vars(scheduler).get("_get_handler_cache", {}).pop("adaptive_target", None)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self._task_count_by_client.pop(client, None)

    def compute_adaptive_target(self, target_duration: float | None = None) -> int:
        """Return Dask's target worker count, raised to one thread for each unfinished task."""
        worker_count = len(self._scheduler.workers)
        threads_per_worker = self._scheduler.total_nthreads / worker_count if worker_count else 1
        requested_count = math.ceil(sum(self._task_count_by_client.values()) / threads_per_worker)
        return max(int(self._compute_default_target(target_duration)), requested_count)

    def poll_workers(self, client: str, task_count: int) -> dict[str, tuple[Any, ...]]:
        """Record that `client` has `task_count` unfinished tasks; return `WorkerSnapshot` rows by address."""
        if client in self._scheduler.clients:
            self._task_count_by_client[client] = task_count
        return {
            address: (
                worker.nthreads,
                worker.status == Status.running,
                time.time() - worker.last_seen,
                worker.metrics.get("cpu", 0.0),
                worker.metrics.get("memory", 0),
                [task.key for task in worker.processing],
                [task.key for task in worker.executing],
            )
            for address, worker in self._scheduler.workers.items()
        }

    def locate_task(self, key: str) -> str:
        """Return the address of the worker that task `key` is assigned to, or "" if there is none."""
        task = self._scheduler.tasks.get(key)
        return task.processing_on.address if task and task.processing_on else ""
