"""The base of both executors: a fair-share queue in front of a bounded window of active tasks."""

import asyncio
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from idealobs.studies.execution.executor import Executor, QueueKey, Result, Task, TaskProgress
from idealobs.studies.execution.fair_share_queue import FairShareQueue

_THROUGHPUT_WINDOW_SECONDS = 10


@dataclass(eq=False)
class TaskRequest:
    """The arguments of one `submit_task` call, and the future that it returned."""

    queue_key: QueueKey
    task: Task[Any]
    input_keys: Sequence[str]
    output_keys: Sequence[str]
    future: asyncio.Future[Any] = field(default_factory=asyncio.Future)
    failed_addresses: list[str] = field(default_factory=list)
    """The worker address of each failed attempt."""


class RequeueTask(Exception):
    """Raised by `_execute_request` to return its request to the front of its queue."""


class WindowedExecutor(Executor):
    """Starts queued requests in fair-share order while the window has a free slot.

    Cancelling an asyncio task in `_active` requeues its request, unless the request's future is done.
    """

    def __init__(self) -> None:
        self._queue: FairShareQueue[TaskRequest] = FairShareQueue()
        self._active: dict[TaskRequest, asyncio.Task[Any]] = {}
        self._last_active_time = time.monotonic()
        self._completion_times: deque[float] = deque(maxlen=10_000)

    @abstractmethod
    def _get_window_size(self, queue_key: QueueKey) -> int:
        """Return the number of active requests below which a request of `queue_key` may start."""

    @abstractmethod
    async def _execute_request(self, request: TaskRequest) -> Any:
        """Run `request.task` and return its result."""

    @abstractmethod
    async def _read_progress(self, request: TaskRequest) -> object:
        """Return the value that an active request's task yielded last, or None."""

    def submit_task(
        self,
        queue_key: QueueKey,
        task: Task[Result],
        input_keys: Sequence[str] = (),
        output_keys: Sequence[str] = (),
    ) -> asyncio.Future[Result]:
        request = TaskRequest(queue_key, task, input_keys, output_keys)
        request.future.add_done_callback(lambda _: self._interrupt_request(request))
        self._queue.add_item(queue_key, request)
        self.start()
        self._fill_window()
        return request.future

    def cancel_tasks(self, queue_key: QueueKey) -> None:
        for request in [*self._queue.remove_queue(queue_key), *self._active]:
            if request.queue_key == queue_key:
                request.future.cancel()

    async def get_task_progress(self, queue_key: QueueKey) -> TaskProgress | None:
        request = next((request for request in self._active if request.queue_key == queue_key), None)
        return TaskProgress(request.task, await self._read_progress(request)) if request else None

    @property
    def idle_seconds(self) -> float:
        return 0.0 if self._queue or self._active else time.monotonic() - self._last_active_time

    def _compute_tasks_per_second(self) -> float:
        start_time = time.monotonic() - _THROUGHPUT_WINDOW_SECONDS
        return sum(end_time > start_time for end_time in self._completion_times) / _THROUGHPUT_WINDOW_SECONDS

    def _interrupt_request(self, request: TaskRequest) -> None:
        if execution := self._active.get(request):
            execution.cancel()

    def _fill_window(self) -> None:
        while True:
            keys = (key for key in self._queue.list_keys() if len(self._active) < self._get_window_size(key))
            if (key := next(keys, None)) is None:
                return
            request = self._queue.pop_item(key)
            if request.future.done():
                self._queue.release_item(key)
            else:
                self._active[request] = asyncio.create_task(self._execute_request(request))
                self._active[request].add_done_callback(partial(self._handle_execution_done, request))

    def _handle_execution_done(self, request: TaskRequest, execution: asyncio.Task[Any]) -> None:
        del self._active[request]
        self._queue.release_item(request.queue_key)
        self._last_active_time = time.monotonic()
        error = RequeueTask() if execution.cancelled() else execution.exception()
        if request.future.done():
            pass
        elif isinstance(error, RequeueTask):
            self._queue.add_item(request.queue_key, request, at_front=True)
        elif error is not None:
            request.future.set_exception(error)
        else:
            self._completion_times.append(time.monotonic())
            request.future.set_result(execution.result())
        self._fill_window()
