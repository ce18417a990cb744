"""The default cluster: it listens on loopback only, requires TLS, and serves no HTTP routes."""

import asyncio
import json
import logging
import os
import subprocess
import sys
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import dask
import psutil
from distributed import Scheduler, Security
from distributed.utils import silence_logging_cmgr

from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.store.data_directory import HOME_VARIABLE, DataDirectory

LOCAL_DASK_CONFIG = {
    # Dask serves these routes to every account on the machine, regardless of its TLS settings.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",  # The default of 20 ms costs CPU time even when idle.
    "distributed.admin.system-monitor.interval": "1s",
    "distributed.admin.system-monitor.disk": False,
    "distributed.scheduler.active-memory-manager.start": False,  # Results are fetched immediately.
}
_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"
)
_SUPERVISION_INTERVAL_SECONDS = 1


class WorkerProcess:
    """A worker that starts importing immediately and connects after `send_config`.

    Dask's `LocalCluster` is not used, because it would import and so rerun the user's script in each worker.
    """

    def __init__(self, home: DataDirectory) -> None:
        self._name = uuid.uuid4().hex
        self._has_registered = False
        self._process = psutil.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.local_worker", str(os.getpid())],
            stdin=subprocess.PIPE,
            env=os.environ | _SINGLE_THREAD_ENVIRONMENT | {HOME_VARIABLE: str(home.root)},
            process_group=0,  # Only the parent handles Ctrl-C. A new session would also undo `os.nice`.
        )

    def send_config(self, connection_config: dict[str, Any]) -> None:
        # Through a pipe, because it contains the TLS key and every account can read a command line.
        with suppress(BrokenPipeError), self._process.stdin as pipe:
            pipe.write(json.dumps(connection_config | {"name": self._name}).encode())

    def detect_failure(self, scheduler: Scheduler) -> str:
        """Return why the process must be replaced, or "" if it is starting or registered."""
        if (exit_status := self._process.poll()) is not None:
            return f"exited with status {exit_status}"
        if self._name in scheduler.aliases:
            self._has_registered = True
        elif self._has_registered or self._process.status() == psutil.STATUS_STOPPED:
            return "stopped responding"
        return ""

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.kill()
        self._process.wait()
        self._process.stdin.close()


@asynccontextmanager
async def open_local_cluster(
    cluster: Cluster, home: DataDirectory, on_failure: Callable[[str], None]
) -> AsyncIterator[tuple[str, Security]]:
    """Run a scheduler in this process with single-threaded workers, and yield its address and credentials.

    A worker that exits or stops sending heartbeats is replaced and reported to `on_failure`.
    """
    processes = [WorkerProcess(home) for _ in range(cluster.local_worker_count)]
    async with AsyncExitStack() as stack:
        stack.callback(_kill_processes, processes)
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))  # The executor reports failures itself.
        security = Security.temporary()
        with dask.config.set(LOCAL_DASK_CONFIG):
            scheduler = Scheduler(
                host="127.0.0.1",
                port=0,
                protocol="tls",
                security=security,
                dashboard=False,
                dashboard_address="127.0.0.1:0",
                worker_ttl=cluster.worker_timeout_seconds,
            )
        await stack.enter_async_context(scheduler)
        scheduler.http_server.stop()
        stack.callback(_kill_processes, processes)  # Before the scheduler closes, which would wait for them.
        stack.callback(asyncio.create_task(_supervise_workers(processes, scheduler, home, on_failure)).cancel)
        yield scheduler.address, security


def _kill_processes(processes: list[WorkerProcess]) -> None:
    for process in processes:
        process.kill()


async def _supervise_workers(
    processes: list[WorkerProcess],
    scheduler: Scheduler,
    home: DataDirectory,
    on_failure: Callable[[str], None],
) -> None:
    security: Any = scheduler.security  # `Security` does not declare its attributes.
    connection_config = {
        "address": scheduler.address,
        "certificate": security.tls_worker_cert,
        "key": security.tls_worker_key,
    }
    for process in processes:
        process.send_config(connection_config)
    while True:
        await asyncio.sleep(_SUPERVISION_INTERVAL_SECONDS)
        for index, process in enumerate(processes):
            if failure := process.detect_failure(scheduler):
                on_failure(f"A worker {failure} and was replaced.")
                process.kill()
                processes[index] = WorkerProcess(home)
                processes[index].send_config(connection_config)
