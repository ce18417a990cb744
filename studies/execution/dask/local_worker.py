"""The program of a local worker. Its argument is the parent's PID; its connection settings are on stdin."""

import asyncio
import gc
import json
import logging
import os
import sys
import threading
import time
from contextlib import suppress

import dask
import psutil
from distributed import Security, Worker

from idealobs.studies.execution.dask.local_cluster import LOCAL_DASK_CONFIG

_PARENT_POLL_INTERVAL_SECONDS = 0.5


async def _run_worker(address: str, certificate: str, key: str, name: str) -> None:
    security = Security(tls_ca_file=certificate, tls_worker_cert=certificate, tls_worker_key=key)
    async with Worker(
        address,
        name=name,
        host="127.0.0.1",
        protocol="tls",
        security=security,
        nthreads=1,
        memory_limit=0,  # Dask counts memory-mapped databases as used memory, and would pause the worker.
        dashboard=False,
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,  # The executor reports each failure.
    ) as worker:
        worker.http_server.stop()
        await worker.finished()


def _exit_with_parent(parent_pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_POLL_INTERVAL_SECONDS)
    os._exit(0)


if __name__ == "__main__" and (connection_json := sys.stdin.read()):
    threading.Thread(target=_exit_with_parent, args=[int(sys.argv[1])], daemon=True).start()
    if sys.platform != "win32":
        os.nice(10)  # The server must stay responsive while every core is busy.
    gc.set_threshold(50_000)  # The default triggers many full collections while libraries are imported.
    dask.config.set(LOCAL_DASK_CONFIG)
    asyncio.run(_run_worker(**json.loads(connection_json)))
    os._exit(0)
