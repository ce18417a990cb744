"""Chunked file uploads from the browser."""

import os
import secrets
import shutil
from collections.abc import Sequence
from itertools import count
from pathlib import Path, PurePosixPath

from idealobs.studies.errors import InputError
from idealobs.studies.limits import Limit

_MIN_FILE_BYTES = 4096
"""The disk usage charged for a file of any size."""


class Uploads:
    """The uploads of one browser tab. File names are preserved, since manifests and headers refer to them."""

    def __init__(self, user_directory: Path) -> None:
        self.directory = user_directory / secrets.token_hex(8)  # Unique to each tab.
        self.completed_count = 0
        self.tab_count = 0
        """The number of open tabs that use these files. A reloaded draft shares them with the closed tab."""
        self._sizes: dict[str, int] = {}
        self._prefixes: dict[str, str] = {}
        self._allocated_names: set[str] = set()

    def allocate_prefix(self, field_id: str, names: Sequence[str]) -> str:
        """Return the directory prefix for one selection of files, such as "" or "upload-2/".

        Each field has its own directory, so a manifest never resolves to another system's files. A selection
        that repeats one of the field's file `names` gets a new directory, so no data file is ever replaced.
        """
        data_names = [name for name in names if not name.lower().endswith(".toml")]
        if not data_names:  # A study file is read once, on arrival.
            return ""
        prefix = self._prefixes.get(field_id)
        if prefix is None or any(prefix + name in self._allocated_names for name in data_names):
            used = {name.partition("/")[0] for name in self._allocated_names}
            directories = (f"upload-{number}" for number in count(2))
            prefix = next(f"{name}/" for name in directories if name not in used) if used else ""
        self._prefixes[field_id] = prefix
        self._allocated_names.update(prefix + name for name in data_names)
        return prefix

    def write_chunk(self, name: str, offset: int, size: int, data: bytes) -> None:
        """Append `data` at byte `offset` of file `name`, which appears once it has `size` bytes."""
        path = self.get_path(name)
        partial = path.with_name(f".{path.name}.partial")
        try:
            if offset == 0:
                self._reserve_quota(name, size)
                self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.parent.mkdir(parents=True, exist_ok=True)
                partial.write_bytes(b"")
            if offset != partial.stat().st_size or offset + len(data) > self._sizes[name]:
                raise InputError("the upload was interrupted; choose the file again.")
            with partial.open("ab") as file:
                file.write(data)
            if offset + len(data) == self._sizes[name]:
                partial.replace(path)
                self.completed_count += 1
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        except OSError as error:
            raise InputError(f"{name}: the server cannot store this ({error.strerror}).") from None

    def delete_files(self) -> None:
        """Delete the upload directory. Submitted studies have their own copies of imported data."""
        shutil.rmtree(self.directory, ignore_errors=True)

    def get_path(self, name: str) -> Path:
        """Return the path of upload `name`. Raises `InputError` if it could escape the directory."""
        parts = PurePosixPath(name).parts
        if (
            not parts
            or name.startswith("/")
            or ".." in parts
            or not name.isprintable()
            or set(name) & set("\\:")
        ):
            raise InputError(f"{name!r} cannot be used as a file's name; rename it.")
        return self.directory.joinpath(*parts)

    def strip_directory(self, text: str) -> str:
        """Remove the upload directory prefix from all paths in `text`."""
        for directory in (self.directory.resolve(), self.directory):
            text = text.replace(f"{directory}{os.sep}", "")
        return text

    def _reserve_quota(self, name: str, size: int) -> None:
        sizes = self._sizes | {name: size}
        Limit.UPLOAD_BYTES.check_amount(
            size + sum(max(sizes[other], _MIN_FILE_BYTES) for other in sizes.keys() - {name})
        )
        self._sizes = sizes
