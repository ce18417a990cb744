"""The data directory: `IDEALOBS_HOME`, by default the platform's user data directory."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from platformdirs import user_data_path

from idealobs.studies.store.array_store import ArrayStore

HOME_VARIABLE = "IDEALOBS_HOME"


def _get_default_root() -> Path:
    return Path(os.environ.get(HOME_VARIABLE) or user_data_path("idealobs")).expanduser().absolute()


@dataclass(frozen=True)
class DataDirectory:
    """The root of all stored data. Its contents are readable only by the owning account."""

    root: Path = field(default_factory=_get_default_root)

    @property
    def arrays(self) -> ArrayStore:
        return ArrayStore(self.ensure_subdirectory("arrays"))

    def ensure_subdirectory(self, name: str) -> Path:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.root / name).mkdir(mode=0o700, exist_ok=True)
        return self.root / name
