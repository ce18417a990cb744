"""Chunked array transfer between the submitter and a worker, so that hosts need no shared file system."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from distributed import Client
from distributed.comm.addressing import get_address_host

from idealobs.studies.execution.executor import check_input_keys
from idealobs.studies.store.data_directory import DataDirectory

_CHUNK_BYTES = 8 << 20
_MAX_CONCURRENT_COPIES = 4

HostCall = Callable[..., Awaitable[Any]]
"""Calls `function(home, *arguments)` on one host, where `home` is that host's data directory."""


class ArrayTransfer:
    """Chunks pass through the scheduler, so the number of concurrent copies is limited."""

    def __init__(self, home: DataDirectory) -> None:
        self._home = home
        self._copy_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_COPIES)
        # The workers of one host usually share a data directory, so one copy serves all of them.
        self._host_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def send_arrays(self, keys: Iterable[str], client: Client, address: str) -> None:
        """Copy `keys` to the worker at `address`. Raises like `check_input_keys` if one is missing here."""
        async with self._host_locks[get_address_host(address)]:
            for key in keys:
                check_input_keys([key], self._home.arrays)
                await self._copy_arrays(key, _bind_local_host(self._home), bind_worker_host(client, address))

    async def fetch_arrays(self, keys: Iterable[str], client: Client, address: str) -> None:
        """Copy `keys` from the worker at `address`."""
        for key in keys:
            await self._copy_arrays(key, bind_worker_host(client, address), _bind_local_host(self._home))

    async def _copy_arrays(self, key: str, source: HostCall, target: HostCall) -> None:
        """Copy one key atomically, unless `target` already has it."""
        if await target(_has_key, key):
            return
        if linked_key := await source(_get_linked_key, key):
            await self._copy_arrays(linked_key, source, target)
        async with self._copy_semaphore:
            file_sizes, staging_name = (
                await source(_get_file_sizes, key),
                await target(_create_staging_directory),
            )
            try:
                for name, size in file_sizes.items():
                    for offset in range(0, size, _CHUNK_BYTES):
                        chunk = await source(_read_chunk, key, name, offset)
                        await target(_append_chunk, staging_name, name, chunk)
                await target(_publish_staging_directory, staging_name, key)
            except BaseException:
                with suppress(Exception):
                    async with asyncio.timeout(2):
                        await target(_remove_staging_directory, staging_name)
                raise


def bind_worker_host(client: Client, address: str) -> HostCall:
    """Return a `HostCall` for the worker at `address`. Calls do not occupy its task threads."""

    async def call_worker(function: Callable[..., Any], *arguments: Any) -> Any:
        replies = await client.run(partial(_call_with_default_home, function, arguments), workers=[address])
        return replies[address]

    return call_worker


def _bind_local_host(home: DataDirectory) -> HostCall:
    return lambda function, *arguments: asyncio.to_thread(function, home, *arguments)


async def _call_with_default_home(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return await _bind_local_host(DataDirectory())(function, *arguments)


def _has_key(home: DataDirectory, key: str) -> bool:
    return key in home.arrays


def _get_linked_key(home: DataDirectory, key: str) -> str | None:
    return home.arrays.get_linked_key(key)


def _get_file_sizes(home: DataDirectory, key: str) -> dict[str, int]:
    return home.arrays.get_file_sizes(key)


def _read_chunk(home: DataDirectory, key: str, name: str, offset: int) -> bytes:
    with (home.arrays.root / key / name).open("rb") as file:
        file.seek(offset)
        return file.read(_CHUNK_BYTES)


def _create_staging_directory(home: DataDirectory) -> str:
    return home.arrays.create_staging_directory().name


def _append_chunk(home: DataDirectory, staging_name: str, name: str, chunk: bytes) -> None:
    with (home.arrays.root / staging_name / name).open("ab") as file:
        file.write(chunk)


def _publish_staging_directory(home: DataDirectory, staging_name: str, key: str) -> None:
    home.arrays.publish_entry(home.arrays.root / staging_name, key)


def _remove_staging_directory(home: DataDirectory, staging_name: str) -> None:
    home.arrays.remove_entry(staging_name)
