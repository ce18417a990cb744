"""The inter-process lock that lets only one runner execute a study."""

import socket
from contextlib import suppress

import psutil
from filelock import FileLock, Timeout

from idealobs.studies.store.data_directory import DataDirectory


class StudyLock:
    """A file lock, released by the OS if its holder exits, plus a file with the holder's host and PID."""

    def __init__(self, home: DataDirectory, study_id: str) -> None:
        path = home.ensure_subdirectory("locks") / study_id
        self._lock = FileLock(path, mode=0o600, blocking=False)
        self._holder_path = path.with_suffix(".holder")

    def try_acquire(self) -> bool:
        """Return whether the lock was acquired. Never blocks."""
        try:
            self._lock.acquire()
        except Timeout:
            return False
        with suppress(OSError):  # On a full disk, the study must still start in order to record its failure.
            self._holder_path.write_text(f"{socket.gethostname()} {psutil.Process().pid}", encoding="utf-8")
        return True

    def release(self) -> None:
        with suppress(OSError):
            self._holder_path.unlink()
        self._lock.release()

    def find_suspended_holder(self) -> int | None:
        """Return the holder's PID if it is a suspended process on this host, otherwise None."""
        with suppress(OSError, ValueError, psutil.Error):  # The holder may be acquiring or releasing.
            host, pid = self._holder_path.read_text(encoding="utf-8").rsplit(" ", 1)
            if host == socket.gethostname() and psutil.Process(int(pid)).status() == psutil.STATUS_STOPPED:
                return int(pid)
        return None
