"""Truncated arrays, a corrupt database, a full disk and a killed export."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from idealobs.studies import list_studies, simulate
from tests.support.process_helpers import IDEALOBS, run_cli, start_process, wait_until
from tests.support.study_factories import make_imported_study


@pytest.mark.parametrize("kept_fraction", [0, 0.5])
def test_simulate_with_truncated_cache_and_import_rebuilds_both(home, kept_fraction):
    study = make_imported_study()
    expected = simulate(study, cases=range(4)).images
    files = list((home / "arrays").glob("*/0.npy"))
    assert {file.parent.name.startswith("imported-") for file in files} == {True, False}
    for file in files:
        os.truncate(file, int(kept_fraction * file.stat().st_size))
    np.testing.assert_array_equal(simulate(study, cases=range(4)).images, expected)


def test_put_arrays_on_full_disk_names_cause_and_path(arrays, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100))
    with pytest.raises(OSError, match=f"disk is full .* '{arrays.root}'"):
        arrays.put_arrays("key", {"values": np.zeros(100)})


@pytest.mark.parametrize("table", [None, "studies"], ids=["header", "page"])
def test_list_command_with_corrupt_store_names_cause_and_path(format_1, home, table):
    list_studies()
    shutil.copytree(home, damaged_home := format_1 / "damaged", ignore=shutil.ignore_patterns("*-shm"))
    path = damaged_home / "store" / "studies.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        (page_bytes,) = connection.execute("PRAGMA page_size").fetchone()
        (page,) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'studies'").fetchone()
    with path.open("r+b") as file:
        file.seek((page - 1) * page_bytes if table else 0)
        file.write(b"\xff" * 200)
    result = run_cli("list", env=os.environ | {"IDEALOBS_HOME": str(damaged_home)})
    assert result.returncode == 2
    assert result.stderr.startswith(f"{path}: ") and result.stderr.endswith("from a backup.\n")


def test_export_command_when_killed_leaves_output_directory_empty(format_1):
    (output_directory := format_1 / "output").mkdir()
    with start_process(
        IDEALOBS, "export", list_studies()["id"][0], output_directory / "study.zip"
    ) as process:
        wait_until(lambda: list(output_directory.iterdir()) or has_open_file_in(process, output_directory))
        process.kill()
        process.wait()
    assert list(output_directory.iterdir()) == []


def has_open_file_in(process, directory):
    with suppress(FileNotFoundError):  # A descriptor can close during the iteration.
        return any(
            link.readlink().is_relative_to(directory) for link in Path(f"/proc/{process.pid}/fd").iterdir()
        )
