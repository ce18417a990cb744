"""The connection to a scheduler, with reconnection and a periodically updated view of its workers."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from distributed import Client

from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.execution.dask.local_cluster import open_local_cluster
from idealobs.studies.execution.dask.scheduler_plugin import ExecutorPlugin, WorkerSnapshot
from idealobs.studies.execution.status import LOCAL_SCHEDULER_NAME, Failure
from idealobs.studies.store.data_directory import DataDirectory

logger = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS = 10
_POLL_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 1
_STARTUP_POLL_INTERVAL_SECONDS = 0.05


class Connection:
    """Keeps `client` connected while `maintain_connection` runs.

    Parameters
    ----------
    cluster : the cluster to start or connect to.
    home : the data directory of local workers.
    count_tasks : returns the number of unfinished tasks, which an adaptive cluster scales to.
    on_workers : receives the workers by address after each poll, and an empty dict on disconnection.
    """

    def __init__(
        self,
        cluster: Cluster,
        home: DataDirectory,
        count_tasks: Callable[[], int],
        on_workers: Callable[[dict[str, WorkerSnapshot]], None],
    ) -> None:
        self.scheduler_name = cluster.scheduler or LOCAL_SCHEDULER_NAME
        self.failures: deque[Failure] = deque(maxlen=50)
        self.connection_error = ""
        """Why the last connection attempt failed; empty while connected."""
        self._client: Client | None = None
        self._cluster, self._home = cluster, home
        self._count_tasks, self._on_workers = count_tasks, on_workers

    @property
    def client(self) -> Client | None:
        """The client, or None while it is not connected."""
        return self._client if self._client and self._client.status == "running" else None

    def record_failure(self, message: str) -> None:
        logger.warning(message)
        self.failures.appendleft(Failure(time.time(), message))

    async def maintain_connection(self) -> None:
        """Connect, and reconnect after every error, until cancelled."""
        while True:
            try:
                async with AsyncExitStack() as stack:
                    await self._poll_until_disconnected(await self._connect_client(stack))
            except Exception as error:
                message = f"cannot reach the scheduler at {self.scheduler_name}"
                if message != self.connection_error:
                    self.record_failure(
                        f"The runner {message} ({str(error) or type(error).__name__}); retrying."
                    )
                self.connection_error = message
            await asyncio.sleep(1)

    async def poll_workers(self) -> int:
        """Pass the current workers to `on_workers`, and return their count. Raises `OSError` if offline."""
        if not (client := self.client) or not client.scheduler:
            raise OSError("the connection closed")
        rows = await client.scheduler.idealobs_poll_workers(client=client.id, task_count=self._count_tasks())
        if client is self._client:
            self._on_workers({address: WorkerSnapshot(*row) for address, row in rows.items()})
        return len(rows)

    async def _connect_client(self, stack: AsyncExitStack) -> Client:
        address, security = self._cluster.scheduler, self._cluster.security
        if address is None:
            local_cluster = open_local_cluster(self._cluster, self._home, self.record_failure)
            address, security = await stack.enter_async_context(local_cluster)
        client = Client(
            **{"scheduler_file" if address.endswith(".json") else "address": address},
            security=security,
            asynchronous=True,
            set_as_default=False,
            timeout=_CONNECT_TIMEOUT_SECONDS,
        )
        stack.push_async_callback(self._close_client, client)
        async with asyncio.timeout(2 * _CONNECT_TIMEOUT_SECONDS):
            await client
            await client.register_plugin(ExecutorPlugin())
        self._client, self.connection_error = client, ""
        return client

    async def _close_client(self, client: Client) -> None:
        self._client = None
        self._on_workers({})
        with suppress(OSError):
            async with asyncio.timeout(2):
                await client.close()

    async def _poll_until_disconnected(self, client: Client) -> None:
        stream = client.scheduler_comm
        # Dask would reconnect by itself, but to the old address even if the scheduler file has a new one.
        while client.scheduler_comm is stream:
            async with asyncio.timeout(_POLL_TIMEOUT_SECONDS):
                is_starting = await self.poll_workers() < self._cluster.local_worker_count
            await asyncio.sleep(_STARTUP_POLL_INTERVAL_SECONDS if is_starting else _POLL_INTERVAL_SECONDS)
        raise OSError("the connection closed")
