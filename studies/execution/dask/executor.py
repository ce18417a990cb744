"""The executor that runs tasks on a Dask cluster.

Dask schedules tasks, reruns those of lost workers, and removes workers without heartbeats. This module adds
the fair-share window, array transfer and the score-version check. It also resubmits a task that raised,
because Dask's `retries` would return it to the same faulty worker.
"""

import asyncio
import pickle
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle
from distributed import Client, KilledWorker

from idealobs.studies.errors import InputError, StudyFailed
from idealobs.studies.execution.dask import worker
from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.execution.dask.connection import Connection
from idealobs.studies.execution.dask.scheduler_plugin import WorkerSnapshot
from idealobs.studies.execution.dask.transfer import ArrayTransfer, bind_worker_host
from idealobs.studies.execution.dask.worker_pool import WorkerPool
from idealobs.studies.execution.executor import ArtifactEvictedError, QueueKey
from idealobs.studies.execution.status import ClusterStatus, WorkerStatus
from idealobs.studies.execution.task_runtime import format_error
from idealobs.studies.execution.windowed_executor import RequeueTask, TaskRequest, WindowedExecutor
from idealobs.studies.store.cache import trim_worker_cache
from idealobs.studies.store.data_directory import DataDirectory

_MAX_ATTEMPT_COUNT = 4
_RETRY_DELAY_SECONDS = 0.3
_QUERY_TIMEOUT_SECONDS = 2
_TRIM_TIMEOUT_SECONDS = 10


class DaskExecutor(WindowedExecutor):
    """Runs tasks on `cluster`. `home` holds their inputs and receives their outputs."""

    def __init__(self, cluster: Cluster, home: DataDirectory) -> None:
        super().__init__()
        self._cluster = cluster
        self._pool = WorkerPool()
        self._transfer = ArrayTransfer(home)
        self._connection = Connection(cluster, home, self._count_unfinished_tasks, self._handle_workers)
        self._connection_task: asyncio.Task[None] | None = None
        self._entry_point = worker.create_entry_point()
        self._dask_keys: dict[TaskRequest, str] = {}
        self._transfer_addresses: dict[TaskRequest, str] = {}

    @property
    def thread_count(self) -> int:
        return self._pool.thread_count

    @property
    def expected_thread_count(self) -> int:
        return max(self.thread_count, self._cluster.local_worker_count)

    def start(self) -> None:
        if self._connection_task is None:
            self._connection_task = asyncio.create_task(self._connection.maintain_connection())

    async def close(self) -> None:
        if self._connection_task:
            self._connection_task.cancel()
            await asyncio.wait([self._connection_task])
            self._connection_task = None
            if self._queue:  # Submitted while the connection was closing.
                self.start()

    async def get_status(self) -> ClusterStatus:
        with suppress(OSError):
            async with asyncio.timeout(_QUERY_TIMEOUT_SECONDS):
                await self._connection.poll_workers()
        own_keys = set(self._dask_keys.values())
        workers = tuple(
            WorkerStatus(
                address,
                snapshot.thread_count,
                len(own_keys.intersection(snapshot.assigned_keys)),
                snapshot.cpu_percent,
                snapshot.memory_bytes,
                self._pool.describe_error(address),
            )
            for address, snapshot in self._pool.workers.items()
        )
        return ClusterStatus(
            self._connection.scheduler_name,
            self._connection.client is not None,
            workers,
            len(self._queue),
            self._compute_tasks_per_second(),
            tuple(self._connection.failures),
        )

    def get_blocking_reason(self, queue_key: QueueKey) -> str:
        pool = self._pool
        if self._connection.connection_error:
            return f"waiting: {self._connection.connection_error}"
        if not pool.workers:
            return (
                "waiting for workers: the cluster has none" if self._cluster.scheduler else "starting workers"
            )
        compatible = sorted(pool.workers.keys() - pool.get_incompatible_addresses(queue_key))
        if not compatible:
            return f"waiting for a worker with our score version; not {', '.join(pool.workers)}"
        if all(map(pool.describe_unavailability, compatible)):
            return f"waiting for workers: {compatible[0]}: {pool.describe_unavailability(compatible[0])}"
        return ""

    async def trim_worker_caches(self, keys_in_use: Collection[str]) -> None:
        if self._cluster.scheduler and (client := self._connection.client):
            hosts = [bind_worker_host(client, address) for address in self._pool.workers]
            with suppress(TimeoutError):
                async with asyncio.timeout(_TRIM_TIMEOUT_SECONDS):
                    calls = [call_host(trim_worker_cache, keys_in_use) for call_host in hosts]
                    await asyncio.gather(*calls, return_exceptions=True)

    def _count_unfinished_tasks(self) -> int:
        return len(self._queue) + len(self._active)

    def _get_window_size(self, queue_key: QueueKey) -> int:
        return self._pool.get_window_size(queue_key) if self._connection.client else 0

    def _handle_workers(self, workers: dict[str, WorkerSnapshot]) -> None:
        """Requeue the active requests that can no longer complete, and use any new threads."""
        self._pool.update_workers(workers)
        # Dask leaves a task on a worker that paused between the assignment and the start.
        stalled_keys = {
            key
            for snapshot in workers.values()
            if not snapshot.is_accepting_tasks
            for key in snapshot.assigned_keys
            if key not in snapshot.executing_keys
        }
        for request in self._active:
            address = self._transfer_addresses.get(request)
            is_peer_lost = address is not None and address not in workers
            if is_peer_lost or self._dask_keys.get(request) in stalled_keys or not self._connection.client:
                self._interrupt_request(request)
        self._fill_window()

    async def _read_progress(self, request: TaskRequest) -> object:
        client, key = self._connection.client, self._dask_keys.get(request)
        if client and client.scheduler and key:
            with suppress(Exception):  # Best-effort: a lost worker is handled through the task's future.
                async with asyncio.timeout(_QUERY_TIMEOUT_SECONDS):
                    if address := await client.scheduler.idealobs_locate_task(key=key):
                        replies = await client.run(worker.get_pickled_progress, key, workers=[address])
                        return pickle.loads(replies[address])
        return None

    async def _execute_request(self, request: TaskRequest) -> Any:
        arguments = _serialize_request(request)
        await asyncio.sleep(_RETRY_DELAY_SECONDS * len(request.failed_addresses))
        if not (client := self._connection.client):
            raise RequeueTask
        avoided_addresses = {*request.failed_addresses, *self._transfer_addresses.values()}
        candidates = self._pool.select_addresses(request.queue_key, avoided_addresses)
        address = self._connection.scheduler_name
        try:
            address, outcome = await self._submit_to_dask(client, request, arguments, candidates)
            while isinstance(outcome, worker.MissingArrays):
                with self._track_transfer(request, address):
                    await self._transfer.send_arrays(outcome.keys, client, address)
                address, outcome = await self._submit_to_dask(client, request, arguments, [address])
            if isinstance(outcome, worker.Success):
                with self._track_transfer(request, address):
                    await self._transfer.fetch_arrays(request.output_keys, client, address)
        except (InputError, ArtifactEvictedError):
            raise
        except KilledWorker as error:
            raise StudyFailed(
                f"{error.allowed_failures + 1} workers were lost while running one task, the last at "
                f"{error.last_worker.address}; they may have run out of memory"
            ) from None
        except Exception as error:
            if self._connection.client is not client:  # Losing the scheduler is not a failure of the task.
                raise RequeueTask from None
            outcome = worker.TaskError(format_error(error))
        if (
            isinstance(outcome, worker.TaskError)
            and candidates
            and address in avoided_addresses.difference(candidates)
        ):
            raise RequeueTask  # Work stealing overrode `candidates`, so this attempt does not count.
        return self._resolve_outcome(request, address, outcome)

    async def _submit_to_dask(
        self, client: Client, request: TaskRequest, arguments: bytes, candidates: list[str] | None
    ) -> tuple[str, worker.Outcome]:
        """Run one Dask task, preferably on one of `candidates`. Return the worker's address and reply."""
        key = f"{type(request.task).__name__}-{uuid.uuid4().hex}"
        future = client.submit(
            self._entry_point, arguments, key=key, workers=candidates, allow_other_workers=bool(candidates)
        )
        self._dask_keys[request] = key
        try:
            address, reply = await future
        finally:
            del self._dask_keys[request]
            future.release()
        if isinstance(reply, str):
            return address, worker.IncompatibleWorker(f"it cannot load idealobs ({reply})")
        return address, pickle.loads(reply)

    @contextmanager
    def _track_transfer(self, request: TaskRequest, address: str) -> Iterator[None]:
        """Keep other tasks off a worker during a transfer, when Dask considers it idle."""
        self._transfer_addresses[request] = address
        try:
            yield
        finally:
            del self._transfer_addresses[request]

    def _resolve_outcome(self, request: TaskRequest, address: str, outcome: worker.Outcome) -> Any:
        """Return the task's result, or raise `RequeueTask` or the error for its future."""
        match outcome:
            case worker.Success(result):
                for failed_address in set(request.failed_addresses) - {address}:
                    self._pool.quarantine_worker(failed_address)
                return result
            case InputError():
                raise outcome
            case worker.IncompatibleWorker(reason):
                if self._pool.mark_incompatible(address, request.queue_key, reason):
                    self._connection.record_failure(
                        f"Worker {address} is not used: {reason}. Install the same idealobs there."
                    )
            case worker.TaskError(message):
                request.failed_addresses.append(address)
                self._connection.record_failure(
                    f"A task of {request.queue_key.name} failed on {address}: {message}"
                )
                if len(request.failed_addresses) == _MAX_ATTEMPT_COUNT:
                    raise StudyFailed(
                        f"A task failed {_MAX_ATTEMPT_COUNT} times, last on {address}: {message}"
                    )
        raise RequeueTask


def _serialize_request(request: TaskRequest) -> bytes:
    """Return the arguments of `worker.execute_task`, as a pickle that loads without idealobs."""
    try:
        pickled_task = cloudpickle.dumps(request.task)
    except Exception as error:
        raise StudyFailed(f"A task cannot be serialized for the workers: {format_error(error)}") from error
    queue_key = request.queue_key
    return pickle.dumps(
        (pickled_task, list(request.input_keys), queue_key.model_kind, queue_key.score_version)
    )
