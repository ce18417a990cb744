"""The files that a study submitted in the browser may read."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.handle import User
from idealobs.studies.store.data_directory import DataDirectory


@dataclass(frozen=True)
class ServerFiles:
    """The data directory, and the `directories` allowed with --folder."""

    home: DataDirectory
    directories: tuple[Path, ...]
    server_id: str = field(default_factory=lambda: secrets.token_hex(4))
    """Separates the uploads of servers that share one data directory."""

    def __post_init__(self) -> None:
        for directory in self.directories:
            if _is_inside_directory(directory, self.home.root):
                raise InputError(
                    f"--folder {directory}: the path is inside the server's data directory, "
                    "which studies may not read; choose another directory."
                )

    def get_upload_directory(self, user: User) -> Path:
        return self.home.ensure_subdirectory("uploads") / self.server_id / user.name

    @contextmanager
    def clean_up_uploads(self) -> Iterator[None]:
        """Delete the upload directories of stopped servers, on entry and on exit."""
        try:
            with self._create_lock(self.server_id):
                self._remove_stale_uploads()
                yield
        finally:
            self._remove_stale_uploads()

    def _remove_stale_uploads(self) -> None:
        for directory in self.home.ensure_subdirectory("uploads").iterdir():
            with suppress(Timeout), self._create_lock(directory.name):
                shutil.rmtree(directory, ignore_errors=True)

    def _create_lock(self, server_id: str) -> AbstractContextManager[object]:
        return FileLock(
            self.home.ensure_subdirectory("locks") / f"uploads-{server_id}", mode=0o600, blocking=False
        )

    def get_file_access(self, user: User) -> FileAccess:
        uploads = self.get_upload_directory(user)
        return _SessionAccess((uploads, *self.directories), home=self.home.root, uploads=uploads)


@dataclass(frozen=True, kw_only=True)
class _SessionAccess(FileAccess):
    """Denies the data directory, except `uploads`, even if an allowed directory contains it."""

    home: Path
    uploads: Path

    def resolve_path(self, path: Path) -> Path:
        if _is_inside_directory(path, self.home):
            return FileAccess((self.uploads,)).resolve_path(path)
        return super().resolve_path(path)


def _is_inside_directory(path: Path, directory: Path) -> bool:
    """Compare by inode, to handle case-insensitive file systems and bind mounts."""
    real = path.resolve()
    return any(_is_same_file(ancestor, directory) for ancestor in (real, *real.parents))


def _is_same_file(path: Path, other: Path) -> bool:
    try:
        return path.samefile(other)
    except OSError:  # The path is missing or unreadable.
        return False
