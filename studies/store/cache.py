"""Enforcing the size limit of a data directory's array cache."""

from collections.abc import Collection

from idealobs.studies.limits import Limit
from idealobs.studies.store.array_store import find_imported_keys
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.database import Database


def trim_cache(home: DataDirectory, keys_in_use: Collection[str]) -> None:
    """Evict arrays above the limit, except `keys_in_use` and the imports that stored studies reference."""
    home.arrays.evict_lru_entries(
        Limit.CACHE_BYTES.max_value, keys_in_use, Database(home).find_imported_keys()
    )


def trim_worker_cache(home: DataDirectory, keys_in_use: Collection[str]) -> None:
    """Evict like `trim_cache` without opening the store, which is unsafe from another host.

    If `home` has a store, all imports are kept, because any of them may be the only copy.
    """
    keys = " ".join(path.name for path in home.arrays.root.iterdir())
    protected_keys = find_imported_keys(keys) if Database.get_path(home).exists() else set()
    home.arrays.evict_lru_entries(Limit.CACHE_BYTES.max_value, keys_in_use, protected_keys)
