import os
import sqlite3

import numpy as np
import pytest

from idealobs.studies.store.cache import trim_worker_cache
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store


@pytest.mark.parametrize("has_store", [True, False])
def test_trim_worker_cache_never_opens_store_and_keeps_its_imports(has_store, monkeypatch):
    home = DataDirectory()
    if has_store:
        Store(home)
    imported_key = home.arrays.put_imported_arrays({"values": np.arange(100)})
    os.utime(home.arrays.root / imported_key, (0, 0))
    for key in "used", "unused":
        home.arrays.put_arrays(key, {"values": np.arange(100)})
    monkeypatch.setenv("IDEALOBS_MAX_CACHE_BYTES", "1")
    monkeypatch.delattr(sqlite3, "connect")
    trim_worker_cache(home, ["used"])
    assert [key in home.arrays for key in ("used", "unused", imported_key)] == [True, False, has_store]
