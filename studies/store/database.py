"""The SQLite file, with connections that are safe across threads and processes."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from idealobs.studies.errors import InputError
from idealobs.studies.store.array_store import find_imported_keys
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.host_lease import acquire_host_lease
from idealobs.studies.store.migrations import MIGRATIONS, apply_migrations, get_format_version

Parameters = Sequence[Any] | Mapping[str, Any]

_MIN_SQLITE_VERSION = (3, 26)
_HINTS_BY_ERROR_CODE = {
    sqlite3.SQLITE_BUSY: "another process holds its write lock, and may be suspended; end or continue it",
    sqlite3.SQLITE_CORRUPT: "restore the data directory from a backup",
    sqlite3.SQLITE_NOTADB: "restore the data directory from a backup",
    sqlite3.SQLITE_FULL: "free some disk space",
}
_DEFAULT_HINT = "check the disk's free space and permissions, or set another IDEALOBS_HOME"


class StoreError(InputError):
    """The store cannot be read or written. The message names its path, the cause and the fix."""


class Database:
    """One connection for each thread. A commit survives a killed process."""

    def __init__(self, home: DataDirectory) -> None:
        if sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION:
            raise StoreError(
                f"The store needs SQLite {'.'.join(map(str, _MIN_SQLITE_VERSION))} or later, and this Python "
                f"uses {sqlite3.sqlite_version}; install idealobs with a Python from conda-forge or uv."
            )
        self._threads = threading.local()
        try:
            self.path = self.get_path(home)
            with FileLock(self.path.with_suffix(".lock"), mode=0o600):
                self._host_lease = acquire_host_lease(self.path.parent)
                self.path.touch(mode=0o600)
                with self._translate_errors():
                    self._upgrade_format()
        except OSError as error:
            raise StoreError(f"{home.root}: cannot keep studies here ({error}); {_DEFAULT_HINT}.") from None

    @staticmethod
    def get_path(home: DataDirectory) -> Path:
        return home.ensure_subdirectory("store") / "studies.sqlite"

    def _upgrade_format(self) -> None:
        if (version := get_format_version(self._connection)) > len(MIGRATIONS):
            raise InputError(
                f"{self.path}: a newer idealobs wrote this store (format {version}, and this one reads "
                f"{len(MIGRATIONS)}); upgrade idealobs, or set another IDEALOBS_HOME."
            )
        apply_migrations(self._connection)

    @property
    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._threads, "connection"):
            opened = sqlite3.connect(self.path, timeout=60, isolation_level=None)
            opened.row_factory = sqlite3.Row
            opened.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL;")
            self._threads.connection = opened
        connection: sqlite3.Connection = self._threads.connection
        return connection

    def execute(self, statement: str, parameters: Parameters = ()) -> list[sqlite3.Row]:
        """Execute one SQL statement and return all of its rows."""
        with self._translate_errors():
            return self._connection.execute(statement, parameters).fetchall()

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Open a transaction that takes the write lock immediately and rolls back on an exception."""
        with self._translate_errors(), self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError:
            raise
        except sqlite3.DatabaseError as error:
            primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            hint = _HINTS_BY_ERROR_CODE.get(primary_code, _DEFAULT_HINT)
            raise StoreError(f"{self.path}: {error}; {hint}.") from None

    def find_imported_keys(self) -> set[str]:
        """Return the keys of the imported arrays that stored studies reference."""
        return {
            key
            for (text,) in self.execute("SELECT settings FROM studies")
            for key in find_imported_keys(text)
        }

    def copy_to(self, other: Path) -> None:
        """Write a consistent copy to the file `other`, even while studies run."""
        other.touch(mode=0o600)
        with closing(sqlite3.connect(other)) as copy:
            self._connection.backup(copy)
