import os

import numpy as np
import pytest


def test_put_arrays_with_path_like_name_round_trips(arrays):
    arrays.put_arrays("key", {"../left lung": np.arange(6.0).reshape(2, 3).T})
    np.testing.assert_array_equal(arrays["key"]["../left lung"], [[0, 3], [1, 4], [2, 5]])
    assert [path.name for path in arrays.root.iterdir()] == ["key"]


def test_put_arrays_on_failure_leaves_no_files(arrays):
    with pytest.raises(ValueError, match="allow_pickle"):
        arrays.put_arrays("key", {"fine": np.ones(3), "objects": np.array([{}])})
    assert not any(arrays.root.iterdir())


def test_put_arrays_twice_keeps_first(arrays):
    arrays.put_arrays("key", {"x": np.zeros(1)})
    arrays.put_arrays("key", {"x": np.ones(1)})
    assert arrays["key"]["x"] == 0


def test_evict_lru_entries_keeps_imports_and_entries_in_use(arrays):
    megabyte = {"x": np.zeros(1 << 17)}
    imported = arrays.put_imported_arrays(megabyte)
    keys = [imported, "in use", "read again", "stale", "recent"]
    for age, key in enumerate(keys):
        arrays.put_arrays(key, megabyte)
        os.utime(arrays.root / key, (age, age))
    arrays["read again"]
    arrays.evict_lru_entries(3.5 * (1 << 20), {"in use"}, pinned_keys={imported})
    assert [key for key in keys if key not in arrays] == ["stale"]
    just_imported = arrays.put_imported_arrays({"y": np.ones(1)})
    arrays.evict_lru_entries(0, pinned_keys={imported})
    assert {path.name for path in arrays.root.iterdir()} == {imported, just_imported}


@pytest.fixture
def parts(arrays):
    """The entries that the stored entry "whole" concatenates, by key."""
    rows = np.arange(5e4).reshape(5, -1)
    parts = {"a": {"weight": np.ones(2), "x": rows[:2]}, "b": {"weight": np.ones(3), "x": rows[2:]}}
    for key, part in parts.items():
        arrays.put_arrays(key, part)
    arrays.put_arrays("whole", {"x": rows, "weight": np.full(5, 0.2)}, part_keys=list(parts))
    return parts


def test_put_arrays_with_part_keys_keeps_one_copy_and_readable_parts(arrays, parts):
    assert all(key in arrays and sum(arrays.get_file_sizes(key).values()) < 1000 for key in parts)
    np.testing.assert_equal({key: arrays[key] for key in parts}, parts)


@pytest.mark.parametrize("damaged_file", ["whole/0.npy", "b/0.npy", "b/link.json"])
def test_contains_linked_part_with_missing_file_is_false_until_rewritten(arrays, parts, damaged_file):
    (arrays.root / damaged_file).unlink()
    assert "b" not in arrays
    arrays.put_arrays("b", parts["b"])
    np.testing.assert_equal(arrays["b"], parts["b"])
