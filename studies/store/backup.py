"""Copying a store to a directory that becomes a data directory only once the copy is complete."""

import json
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from idealobs.studies.errors import InputError
from idealobs.studies.store.array_store import ArrayStore, find_imported_keys
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.database import Database


def write_backup(database: Database, arrays: ArrayStore, destination: Path) -> None:
    """Copy `database` and its studies' imported `arrays` to `destination`, a new or empty directory."""
    try:
        exists = destination.exists()
        if exists and (destination.is_file() or any(destination.iterdir())):
            raise InputError(f"{destination}: this is not empty; name a new directory for the backup.")
        # An existing destination may be a mount point, which a rename can neither replace nor cross.
        parent = destination if exists else destination.parent
        parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix="incomplete-backup-", dir=parent) as temporary_directory:
            staged = DataDirectory(Path(temporary_directory) / "data")
            database_path = Database.get_path(staged)
            database.copy_to(database_path)
            _copy_imported_arrays(database_path, arrays, staged.arrays)
            if exists:
                for directory in (staged.arrays.root, database_path.parent):  # The database moves last.
                    directory.rename(destination / directory.name)
            else:
                staged.root.rename(destination)
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"{destination}: no backup was written ({error}).") from None


def _copy_imported_arrays(database_path: Path, source: ArrayStore, destination: ArrayStore) -> None:
    with closing(sqlite3.connect(database_path)) as connection:
        rows = connection.execute("SELECT id, settings FROM studies").fetchall()
    for study_id, settings in rows:
        for key in _find_content_keys(json.loads(settings)):
            if key in destination:
                continue
            try:
                source[key]  # Memory-mapping fails on a missing or truncated file.
            except (OSError, ValueError, EOFError) as error:
                raise InputError(
                    f"No backup was written: the imported arrays of study {study_id} are missing or damaged "
                    f"({error}). Restore {source.root / key} or delete the study, and back up again."
                ) from None
            with destination.open_staging_directory() as staging_directory:
                for file in (source.root / key).iterdir():
                    shutil.copyfile(file, staging_directory / file.name)
                destination.publish_entry(staging_directory, key)


def _find_content_keys(settings: Any) -> Iterator[str]:
    """Yield the keys of imported arrays in `settings`, ignoring those that a name or a note mentions."""
    if isinstance(settings, dict):
        for name, value in settings.items():
            if name in ("content", "patients_content", "code"):
                yield from find_imported_keys(json.dumps(value))
            else:
                yield from _find_content_keys(value)
    elif isinstance(settings, list):
        for item in settings:
            yield from _find_content_keys(item)
