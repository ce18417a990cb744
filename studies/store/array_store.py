"""A content-addressed directory of arrays, which processes share by memory-mapping."""

import errno
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_jsonable_python

Arrays = Mapping[str, NDArray[Any]]

_IMPORTED_PREFIX = "imported-"
CODE_PREFIX = "code-"
"""Marks serialized Python objects. No importer uses it, so that no uploaded file is ever unpickled."""
_STAGING_PREFIX = ".draft-"
_NAMES = "names.json"
_PARTS = "parts.json"
"""In a concatenated entry: the key, first row and stop row of each of its parts."""
_LINK = "link.json"
_GRACE_PERIOD_SECONDS = 3600


class _Link(NamedTuple):
    """A part's arrays `names` are the rows `start` to `stop - 1` of those in the entry `key`."""

    key: str
    start: int
    stop: int
    names: list[str]


def compute_content_key(settings: Any) -> str:
    """Return a 32-digit hash of JSON-like values, dataclasses and study-file sections."""
    jsonable = to_jsonable_python(settings, context={"identity": True})
    return hashlib.sha256(json.dumps(jsonable, sort_keys=True).encode()).hexdigest()[:32]


def find_imported_keys(text: str) -> set[str]:
    """Return the keys of imported arrays and stored code that occur in `text`."""
    return set(re.findall(f"(?:{_IMPORTED_PREFIX}|{CODE_PREFIX})[0-9a-f]{{32}}", text))


def get_free_bytes(directory: Path) -> int:
    """Return the free space of the disk that holds `directory`, or would hold it once it is created."""
    return shutil.disk_usage(next(path for path in (directory, *directory.parents) if path.exists())).free


def check_free_space(directory: Path, byte_count: int) -> None:
    """Raise `OSError` with `ENOSPC` if the disk of `directory` has fewer than `byte_count` bytes free."""
    if byte_count > (free_byte_count := get_free_bytes(directory)):
        message = f"The disk is full ({byte_count:,} bytes needed, {free_byte_count:,} free)"
        raise OSError(errno.ENOSPC, message, str(directory))


@lru_cache(maxsize=1 << 16)
def _check_array_file(path: Path, byte_count: int, modification_time_ns: int) -> None:
    """Raise unless the file is as long as its header states. The other arguments only key the cache."""
    np.load(path, mmap_mode="r")


def _map_array_file(path: Path) -> NDArray[Any]:
    # Copy-on-write: numba would compile every kernel a second time for read-only arrays.
    return np.asarray(np.load(path, mmap_mode="c"))


@dataclass(frozen=True)
class ArrayStore:
    """Maps each key to an entry of named arrays. Entries are written and removed atomically.

    Once an entry concatenates others, these parts link to its rows instead of keeping their own copies.
    """

    root: Path

    def __contains__(self, key: str) -> bool:
        """Return whether the entry exists and none of its files is missing or truncated."""
        directory, linked_keys = self.root / key, set[str]()
        try:
            for index, name in enumerate(self._read_names(key)):
                try:
                    status = (path := directory / f"{index}.npy").stat()
                    _check_array_file(path, status.st_size, status.st_mtime_ns)
                except FileNotFoundError:
                    if name not in (link := self._read_link(key)).names:
                        return False
                    linked_keys.add(link.key)
        except (FileNotFoundError, ValueError, EOFError):
            return False
        return all(linked_key in self for linked_key in linked_keys)

    def __getitem__(self, key: str) -> Arrays:
        names = self._read_names(key)
        os.utime(self.root / key)  # Eviction orders entries by modification time.
        return {name: self._map_array(key, index, name) for index, name in enumerate(names)}

    def put_arrays(self, key: str, arrays: Arrays, part_keys: Sequence[str] = ()) -> None:
        """Store `arrays`. Those of two or more dimensions concatenate the entries `part_keys`, if given."""
        with self.open_staging_directory() as staging_directory:
            check_free_space(self.root, sum(array.nbytes for array in arrays.values()))
            for i, array in enumerate(arrays.values()):
                np.save(staging_directory / f"{i}.npy", np.asarray(array, order="C"), allow_pickle=False)
            (staging_directory / _NAMES).write_text(json.dumps(list(arrays)), encoding="utf-8")
            if part_keys:
                stops = list(accumulate(len(next(iter(self[part].values()))) for part in part_keys))
                parts = list(zip(part_keys, [0, *stops[:-1]], stops, strict=True))
                (staging_directory / _PARTS).write_text(json.dumps(parts), encoding="utf-8")
            self.publish_entry(staging_directory, key)

    def put_imported_arrays(self, arrays: Arrays, prefix: str = _IMPORTED_PREFIX) -> str:
        """Store imported arrays under their content hash, and return that key."""
        digest = hashlib.sha256()
        for name in sorted(arrays):
            array = np.asarray(arrays[name], order="C")
            digest.update(repr((name, array.dtype.str, array.shape)).encode())
            digest.update(array.data)
        if (key := prefix + digest.hexdigest()[:32]) not in self:
            self.put_arrays(key, arrays)
        os.utime(self.root / key)
        return key

    def get_file_sizes(self, key: str) -> dict[str, int]:
        """Return the size in bytes of each file of the entry `key`, by file name."""
        return {file.name: file.stat().st_size for file in (self.root / key).iterdir()}

    def get_linked_key(self, key: str) -> str | None:
        """Return the key of the concatenated entry that holds the rows of the entry `key`, if any."""
        return self._read_link(key).key if (self.root / key / _LINK).exists() else None

    def remove_entry(self, key: str) -> None:
        # Renaming first makes the removal atomic for readers.
        with self.open_staging_directory() as trash_directory, suppress(FileNotFoundError):
            (self.root / key).rename(trash_directory / key)

    def evict_lru_entries(
        self, max_bytes: float, in_use: Collection[str] = (), pinned_keys: Collection[str] = ()
    ) -> None:
        """Evict least recently used entries until those not in `pinned_keys` fit in `max_bytes`."""
        cached = []
        for directory in self.root.glob("*"):
            with suppress(FileNotFoundError):  # Another process may remove the entry concurrently.
                key, used = directory.name, directory.stat().st_mtime
                # A staging directory may be in use, and a new import's study may not be stored yet.
                is_recent = (
                    key.startswith((_STAGING_PREFIX, _IMPORTED_PREFIX, CODE_PREFIX))
                    and time.time() - used < _GRACE_PERIOD_SECONDS
                )
                if key.startswith(_STAGING_PREFIX) and not is_recent:
                    self.remove_entry(key)
                elif not is_recent and key not in pinned_keys:
                    cached.append((used, sum(self.get_file_sizes(key).values()), key))
        excess = sum(size for _, size, _ in cached) - max_bytes
        for _, size, key in sorted(cached):
            if excess > 0 and key not in in_use:
                self.remove_entry(key)
                excess -= size

    def create_staging_directory(self) -> Path:
        """Create an empty directory for an entry's files, to pass to `publish_entry`."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=self.root))

    @contextmanager
    def open_staging_directory(self) -> Iterator[Path]:
        staging_directory = self.create_staging_directory()
        try:
            yield staging_directory
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    def publish_entry(self, staging_directory: Path, key: str) -> None:
        for file in staging_directory.iterdir():
            with file.open("r+b") as written:
                os.fsync(written.fileno())  # Otherwise a power failure could publish empty files.
        if (self.root / key).exists() and key not in self:
            self.remove_entry(key)
        try:
            staging_directory.rename(self.root / key)
        except OSError:
            if key not in self:
                raise
            shutil.rmtree(staging_directory)  # Another process has just stored the same content.
        if (self.root / key / _PARTS).exists():
            self._link_parts(key)

    def _link_parts(self, key: str) -> None:
        """Replace the multidimensional arrays of the stored parts of the entry `key` with links to it."""
        linked_names = [name for name, array in self[key].items() if array.ndim > 1]
        with self.open_staging_directory() as staging_directory:
            for part_key, start, stop in json.loads((self.root / key / _PARTS).read_bytes()):
                link = _Link(key, start, stop, linked_names)
                (staging_directory / _LINK).write_text(json.dumps(link), encoding="utf-8")
                # The part may be on another host, or evicted. Windows cannot delete a mapped file.
                with suppress(FileNotFoundError, PermissionError):
                    (staging_directory / _LINK).replace(self.root / part_key / _LINK)
                    for index, name in enumerate(self._read_names(part_key)):
                        if name in linked_names:
                            (self.root / part_key / f"{index}.npy").unlink(missing_ok=True)

    def _map_array(self, key: str, index: int, name: str) -> NDArray[Any]:
        try:
            return _map_array_file(self.root / key / f"{index}.npy")
        except FileNotFoundError:  # The link is written before the file is deleted, so this cannot race.
            linked_key, start, stop, _ = self._read_link(key)
            linked_index = self._read_names(linked_key).index(name)
            return _map_array_file(self.root / linked_key / f"{linked_index}.npy")[start:stop]

    def _read_names(self, key: str) -> list[str]:
        return list(json.loads((self.root / key / _NAMES).read_bytes()))

    def _read_link(self, key: str) -> _Link:
        return _Link(*json.loads((self.root / key / _LINK).read_bytes()))
