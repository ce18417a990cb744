"""Immutable snapshots of an executor's state."""

from dataclasses import dataclass

LOCAL_SCHEDULER_NAME = "this machine"


@dataclass(frozen=True)
class WorkerStatus:
    name: str
    thread_count: int
    task_count: int
    """The number of this executor's tasks that are assigned to the worker."""
    cpu_percent: float
    memory_bytes: int
    error: str
    """Why some or all tasks cannot run on the worker; empty if it is healthy."""


@dataclass(frozen=True)
class Failure:
    time: float
    """Unix time in seconds."""
    message: str


@dataclass(frozen=True)
class ClusterStatus:
    scheduler: str
    """The scheduler's address, or `LOCAL_SCHEDULER_NAME`."""
    connected: bool
    workers: tuple[WorkerStatus, ...]
    queued_task_count: int
    """The number of submitted tasks that are waiting for a free thread."""
    tasks_per_second: float
    failures: tuple[Failure, ...]
    """Recent failures, newest first, including those that a retry recovered from."""
