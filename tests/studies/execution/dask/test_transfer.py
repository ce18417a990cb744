"""Copying array entries between two data directories."""

import numpy as np
import pytest

from idealobs.studies.execution.dask import transfer
from idealobs.studies.store.data_directory import DataDirectory
from tests.support.http_client import run_coroutine


@pytest.mark.parametrize("key", ["whole", "second"])
def test_send_arrays_concatenation_or_linked_part_leaves_one_copy(tmp_path, monkeypatch, key):
    source, target = DataDirectory(tmp_path / "source"), DataDirectory(tmp_path / "target")
    rows = np.arange(4e4).reshape(4, -1)
    for home in source, target:
        home.arrays.put_arrays("first", {"x": rows[:1]})
    source.arrays.put_arrays("second", {"x": rows[1:]})
    source.arrays.put_arrays("whole", {"x": rows}, part_keys=["first", "second"])
    monkeypatch.setattr(transfer, "bind_worker_host", lambda *_: transfer._bind_local_host(target))
    run_coroutine(transfer.ArrayTransfer(source).send_arrays([key], None, "tls://127.0.0.1:1"))
    for stored_key in key, "first":
        np.testing.assert_equal(target.arrays[stored_key], source.arrays[stored_key])
    assert sum(path.stat().st_size for path in target.arrays.root.rglob("*.npy")) < 1.01 * rows.nbytes
