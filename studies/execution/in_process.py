"""The executor that runs tasks one at a time in a thread of this process."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from contextlib import closing
from typing import Any

import psutil

from idealobs.studies.errors import InputError, StudyFailed
from idealobs.studies.execution.artifact_builder import build_artifacts
from idealobs.studies.execution.event_loop_thread import EventLoopThread
from idealobs.studies.execution.executor import QueueKey, check_input_keys
from idealobs.studies.execution.plan import Build, find_missing_builds
from idealobs.studies.execution.status import LOCAL_SCHEDULER_NAME, ClusterStatus, WorkerStatus
from idealobs.studies.execution.task_runtime import format_error, run_task
from idealobs.studies.execution.windowed_executor import TaskRequest, WindowedExecutor
from idealobs.studies.models.artifacts import Artifact
from idealobs.studies.store.array_store import ArrayStore


class InProcessExecutor(WindowedExecutor):
    """Runs tasks directly on `arrays`, without serialization or retries."""

    def __init__(self, arrays: ArrayStore) -> None:
        super().__init__()
        self._arrays = arrays
        self._process = psutil.Process()
        self._progress_value: object = None

    @property
    def thread_count(self) -> int:
        return 1

    async def get_status(self) -> ClusterStatus:
        cpu_percent, memory_bytes = self._process.cpu_percent(), self._process.memory_info().rss
        worker = WorkerStatus("this process", 1, len(self._active), cpu_percent, memory_bytes, "")
        return ClusterStatus(
            LOCAL_SCHEDULER_NAME, True, (worker,), len(self._queue), self._compute_tasks_per_second(), ()
        )

    def get_blocking_reason(self, queue_key: QueueKey) -> str:
        return ""

    async def trim_worker_caches(self, keys_in_use: Collection[str]) -> None:
        """Do nothing: there are no remote workers."""

    def start(self) -> None:
        """Do nothing: tasks run in the event loop's default thread pool."""

    async def close(self) -> None:
        """Do nothing: the executor holds no resources."""

    def _get_window_size(self, queue_key: QueueKey) -> int:
        return self.thread_count

    async def _execute_request(self, request: TaskRequest) -> Any:
        check_input_keys(request.input_keys, self._arrays)
        self._progress_value = None
        thread_result = asyncio.get_running_loop().run_in_executor(
            None, run_task, request.task, self._arrays, request.future.done, self._set_progress
        )
        try:
            return await asyncio.shield(thread_result)
        except asyncio.CancelledError:
            request.future.cancel()
            # The slot stays occupied until the thread reaches the task's next yield.
            await asyncio.gather(thread_result, return_exceptions=True)
            raise
        except InputError:
            raise
        except Exception as error:
            raise StudyFailed(f"A task failed: {format_error(error)}") from error

    async def _read_progress(self, request: TaskRequest) -> object:
        return self._progress_value

    def _set_progress(self, value: object) -> None:
        self._progress_value = value


def build_artifacts_in_process(
    dependencies: Iterable[Artifact | str],
    arrays: ArrayStore,
    on_progress: Callable[[str, int, int], None] = lambda activity, completed_count, total_count: None,
) -> None:
    """Build the `dependencies` that `arrays` lacks, and block until they are stored.

    `on_progress(activity, completed_count, total_count)` is called from another thread after each build.
    """
    builds = find_missing_builds(dependencies, arrays)
    completed_counts = iter(range(1, len(builds) + 1))

    def report_build(build: Build) -> None:
        on_progress(build.builder.progress_label, next(completed_counts), len(builds))

    with closing(EventLoopThread("idealobs artifact builder")) as thread:
        executor, queue_key = InProcessExecutor(arrays), QueueKey("", "artifacts")
        thread.submit_coroutine(build_artifacts(builds, executor, queue_key, report_build)).result()
