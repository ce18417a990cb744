"""Access control for the files that a study reads."""

from dataclasses import dataclass
from pathlib import Path

from idealobs.studies.errors import InputError


@dataclass(frozen=True)
class FileAccess:
    """Authorizes every file that an import opens, including those referenced by headers and manifests."""

    allowed_directories: tuple[Path, ...] | None = None
    """None allows any file, as on the command line."""

    def resolve_path(self, path: Path) -> Path:
        """Return `path` with symbolic links resolved.

        A forbidden path raises the same `InputError` whether or not it exists.
        """
        real_path = path.resolve()
        if self.allowed_directories is not None and not any(
            real_path.is_relative_to(directory.resolve()) for directory in self.allowed_directories
        ):
            raise InputError(
                f"{path}: the path is outside the directories that the server may read; "
                "upload the file, or ask the operator to allow its directory."
            )
        if not real_path.is_file():
            raise InputError(f"{path}: no such file; check the path.")
        return real_path
