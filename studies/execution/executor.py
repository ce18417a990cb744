"""The interface between code that submits tasks and code that runs them."""

import asyncio
from collections.abc import Collection, Generator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from idealobs.studies.errors import InputError
from idealobs.studies.execution.status import ClusterStatus
from idealobs.studies.store.array_store import ArrayStore, find_imported_keys

Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)


class Task(Protocol[Result_co]):
    """An idempotent generator function, or callable object, that cloudpickle can serialize.

    It receives the array store of the host that runs it, and returns its result. It should yield a progress
    value or None several times per second, because cancellation takes effect only at a yield.
    """

    def __call__(self, arrays: ArrayStore, /) -> Generator[Any, None, Result_co]: ...


class QueueKey(NamedTuple):
    """Identifies the tasks that are scheduled and cancelled as a group."""

    owner: str
    name: str
    """A study ID, or a unique name for tasks whose results are not stored."""
    model_kind: str | None = None
    """If given, a worker must have `score_version` of this model to run the tasks."""
    score_version: int = 0


class TaskProgress(NamedTuple):
    task: Task[Any]
    value: object
    """The value that `task` yielded last, or None if there is none yet."""


class ArtifactEvictedError(Exception):
    """An input of a task was evicted from the submitter's array store and must be rebuilt."""


def check_input_keys(keys: Sequence[str], arrays: ArrayStore) -> None:
    """Raise `InputError` if `arrays` lacks an imported key, or `ArtifactEvictedError` for another key."""
    for key in keys:
        if key not in arrays:
            if find_imported_keys(key):
                raise InputError(f"The study's imported data is missing from {arrays.root}; import it again.")
            raise ArtifactEvictedError(key)


class Executor(Protocol):
    """Runs tasks with a fair share for each owner. Call every method from the same event loop."""

    def submit_task(
        self,
        queue_key: QueueKey,
        task: Task[Result],
        input_keys: Sequence[str] = (),
        output_keys: Sequence[str] = (),
    ) -> asyncio.Future[Result]:
        """Queue a task.

        Parameters
        ----------
        queue_key : the queue to append to. Tasks of one queue start in submission order.
        task : the task to run, possibly more than once.
        input_keys : keys in the submitter's array store that `task` reads.
        output_keys : keys that `task` writes. They are in the submitter's array store on completion.

        Returns
        -------
        A future of the result; cancelling it cancels the task. It raises `InputError` unchanged,
        `ArtifactEvictedError` for a missing input, and `StudyFailed` for any other error.
        """

    def cancel_tasks(self, queue_key: QueueKey) -> None:
        """Cancel the queued and running tasks of `queue_key`, and their futures."""

    async def get_status(self) -> ClusterStatus:
        """Return the current state of the workers and the queue."""

    async def get_task_progress(self, queue_key: QueueKey) -> TaskProgress | None:
        """Return the progress of the oldest running task of `queue_key`, or None if none is running."""

    def get_blocking_reason(self, queue_key: QueueKey) -> str:
        """Return why no task of `queue_key` can run now, or "" if one can."""

    @property
    def thread_count(self) -> int:
        """The number of tasks that can run concurrently. Safe to read from any thread."""

    @property
    def expected_thread_count(self) -> int:
        """As `thread_count`, but including local workers that have not started yet."""
        return self.thread_count

    @property
    def idle_seconds(self) -> float:
        """The time since a task was last queued or running."""

    async def trim_worker_caches(self, keys_in_use: Collection[str]) -> None:
        """Evict arrays above the cache limit on remote workers, except for `keys_in_use`."""

    def start(self) -> None:
        """Acquire workers now. Otherwise the first `submit_task` does so."""

    async def close(self) -> None:
        """Release the workers. A later `submit_task` acquires them again."""
