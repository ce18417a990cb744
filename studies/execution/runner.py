"""The runner: it locks the studies that this process runs, follows their states and records their ends."""

import asyncio
import logging
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from idealobs.studies.errors import InputError, StudyFailed, StudyNotFoundError
from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.execution.dask.executor import DaskExecutor
from idealobs.studies.execution.event_loop_thread import EventLoopThread
from idealobs.studies.execution.executor import Executor, Result
from idealobs.studies.execution.job import Job
from idealobs.studies.execution.status import ClusterStatus
from idealobs.studies.execution.study_lock import StudyLock
from idealobs.studies.execution.task_runtime import format_error
from idealobs.studies.models.registry import ModelUnavailableError, get_model_class
from idealobs.studies.store.cache import trim_cache
from idealobs.studies.store.database import StoreError
from idealobs.studies.store.snapshot import StudyRecord
from idealobs.studies.store.store import Attempt, Store

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.25
_IDLE_TIMEOUT_SECONDS = 900
"""A runner that is not a server's releases its workers after this long without tasks."""


class Runner:
    """Runs studies on an event loop in a background thread. Public methods are thread-safe.

    Parameters
    ----------
    store : the store whose studies are run.
    backend : an executor, or the cluster to create a `DaskExecutor` for.
    is_server : also run every study that was submitted to a server, so that studies survive a restart.
    """

    def __init__(self, store: Store, backend: Cluster | Executor, *, is_server: bool = False) -> None:
        self.store = store
        self.is_server = is_server
        self.executor = DaskExecutor(backend, store.home) if isinstance(backend, Cluster) else backend
        self._requested_attempts: set[Attempt] = set()
        self._attempt_tasks: dict[Attempt, asyncio.Task[None]] = {}
        self._jobs: dict[Attempt, Job] = {}
        self._poll_requested = asyncio.Event()
        self._thread = EventLoopThread("idealobs runner")
        self._polling = self.submit_coroutine(self._poll_store())
        if is_server:
            self.start_executor()

    def start_executor(self) -> None:
        """Start or connect to the cluster now, instead of when the first task is submitted."""
        self._thread.loop.call_soon_threadsafe(self.executor.start)

    def start_study(self, study_id: str) -> None:
        """Set a study's state to running, and run it in this process once its lock is free."""
        check_score_version(self.store.get_study_record(study_id))
        self._requested_attempts.add(self.store.start_attempt(study_id, for_server=self.is_server))
        self.request_poll()

    def request_poll(self) -> None:
        """Read the studies' states now instead of after the poll interval."""
        if self._thread.is_running:
            self._thread.loop.call_soon_threadsafe(self._poll_requested.set)

    def holds_lock(self, study_id: str) -> bool:
        return any(attempt.study_id == study_id for attempt in list(self._attempt_tasks))

    def get_status(self) -> Future[ClusterStatus]:
        return self.submit_coroutine(self.executor.get_status())

    def submit_coroutine(self, coroutine: Coroutine[Any, Any, Result]) -> Future[Result]:
        """Schedule `coroutine` on the event loop that `executor` must be called from."""
        return self._thread.submit_coroutine(coroutine)

    def close(self) -> None:
        """Release every study without changing its state, and close the executor."""
        if self._thread.is_running:
            self._polling.cancel()
            self.submit_coroutine(self._shut_down_tasks()).result()
            self._thread.close()

    async def _shut_down_tasks(self) -> None:
        for task in self._attempt_tasks.values():
            task.cancel()
        await asyncio.gather(*self._attempt_tasks.values(), return_exceptions=True)
        await self.executor.close()

    async def _poll_store(self) -> None:
        while True:
            try:
                await self._reconcile_attempts(self.store.list_attempts())
            except (StoreError, OSError) as error:
                logger.error("Cannot read the store: %s", error)
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_INTERVAL_SECONDS):
                    await self._poll_requested.wait()
            self._poll_requested.clear()
            is_idle = not self._attempt_tasks and self.executor.idle_seconds > _IDLE_TIMEOUT_SECONDS
            if is_idle and not self.is_server:
                await self.executor.close()

    async def _reconcile_attempts(self, running_attempts: dict[Attempt, bool]) -> None:
        """Cancel and start jobs to match `running_attempts`, whose values mark the server's attempts."""
        for attempt, task in self._attempt_tasks.items():
            if attempt not in running_attempts and attempt in self._jobs and not task.cancelling():
                task.cancel()
        for attempt, for_server in running_attempts.items():
            is_assigned = attempt in self._requested_attempts or (for_server and self.is_server)
            if is_assigned and not self.holds_lock(attempt.study_id):
                await self._try_start_attempt(attempt)

    async def _try_start_attempt(self, attempt: Attempt) -> None:
        lock = StudyLock(self.store.home, attempt.study_id)
        if lock.try_acquire():
            self._attempt_tasks[attempt] = asyncio.create_task(self._run_attempt(attempt))
            # A callback, because the body of a task that is cancelled immediately never runs.
            self._attempt_tasks[attempt].add_done_callback(partial(self._release_lock, attempt, lock))
        elif pid := lock.find_suspended_holder():
            failure = (
                f"Study {attempt.study_id} is locked by process {pid}, which is suspended (by Ctrl-Z, for "
                f"example). End that process or continue it (kill -CONT {pid}), then resume the study."
            )
            await asyncio.to_thread(self.store.end_attempt, attempt, failure)

    def _release_lock(self, attempt: Attempt, lock: StudyLock, task: object) -> None:
        lock.release()
        self._jobs.pop(attempt, None)
        del self._attempt_tasks[attempt]
        self._poll_requested.set()

    async def _run_attempt(self, attempt: Attempt) -> None:
        failure = await self._run_job(attempt)
        self._jobs.pop(attempt, None)
        keys_in_use = {key for job in self._jobs.values() for key in job.keys_in_use}
        await asyncio.gather(  # Eviction is best-effort, and must not change how the study ends.
            asyncio.to_thread(trim_cache, self.store.home, keys_in_use),
            self.executor.trim_worker_caches(keys_in_use),
            return_exceptions=True,
        )
        await self._record_end(attempt, failure)

    async def _run_job(self, attempt: Attempt) -> str:
        """Run an attempt to its end. Return the failure message, or "" on success."""
        logger.info("Running study %s.", attempt.study_id)
        try:
            self._jobs[attempt] = await asyncio.to_thread(self._create_job, attempt)
            await self._jobs[attempt].run_study()
        except (StudyFailed, StoreError, OSError) as error:
            cause = str(error) if isinstance(error, StudyFailed) else f"Results cannot be stored: {error}"
            return f"{cause.rstrip('.')}. The stored scores are kept; fix the cause and resume."
        except InputError as error:
            return str(error)
        except Exception as error:
            if self._is_study_deleted(attempt.study_id):  # Its rows can disappear between any two reads.
                return "The study was deleted."
            logger.exception("Internal error in study %s.", attempt.study_id)
            return f"Internal error in idealobs ({format_error(error)}). The stored scores are kept."
        return ""

    def _is_study_deleted(self, study_id: str) -> bool:
        try:
            self.store.get_study_record(study_id)
        except StudyNotFoundError:
            return True
        return False

    def _create_job(self, attempt: Attempt) -> Job:
        check_score_version(self.store.get_study_record(attempt.study_id))
        return Job(attempt, self.store, self.executor)

    async def _record_end(self, attempt: Attempt, failure: str) -> None:
        logger.info("Study %s %s", attempt.study_id, f"failed: {failure}" if failure else "finished.")
        while True:
            try:
                return await asyncio.to_thread(self.store.end_attempt, attempt, failure)
            except StoreError as error:
                logger.error("Cannot record the end of study %s: %s Retrying.", attempt.study_id, error)
                failure = failure or f"Results cannot be stored: {error}"
                await asyncio.sleep(2)


def is_outdated(record: StudyRecord) -> bool:
    """Return whether the study's score version differs from its model's, or the model is unavailable."""
    try:
        return record.score_version != get_model_class(record.kind).score_version
    except ModelUnavailableError:
        return True


def check_score_version(record: StudyRecord) -> None:
    """Raise `InputError` if the study's scores cannot be combined with new ones."""
    if is_outdated(record):
        raise InputError(
            f"{record.name!r} was scored by another version of idealobs (score version "
            f"{record.score_version}, not {get_model_class(record.kind).score_version}). Its results are "
            "unchanged; clone it to run it as a new study."
        )
