"""The store works with SQLite 3.26, which RHEL 8 ships, and rejects older versions."""

import os
import sqlite3
import subprocess
import sys

import psutil
import pytest

from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.database import Database, StoreError
from tests.support.process_helpers import run_cli
from tests.support.study_factories import make_lumpy_study

OLDEST_LIBRARY = os.environ.get("IDEALOBS_TEST_OLDEST_SQLITE")


@pytest.mark.skipif(not OLDEST_LIBRARY, reason="IDEALOBS_TEST_OLDEST_SQLITE does not name libsqlite3.so 3.26")
def test_run_with_oldest_sqlite_stores_a_study_that_the_current_sqlite_reads(tmp_path, monkeypatch):
    (tmp_path / "study.toml").write_text(make_lumpy_study(observers=["hotelling"]).to_toml())
    # The current library comes second, only to resolve newer symbols that Python links but never calls here.
    current = [mapping.path for mapping in psutil.Process().memory_maps() if "libsqlite3" in mapping.path]
    with monkeypatch.context() as patch:
        patch.setenv("LD_PRELOAD", ":".join([OLDEST_LIBRARY, *current]))
        version_command = [sys.executable, "-c", "import sqlite3; print(sqlite3.sqlite_version)"]
        assert subprocess.check_output(version_command, text=True).strip() == "3.26.0"
        result = run_cli("run", "study.toml", "--pairs", 12, "--workers", 1, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        list_output = run_cli("list").stdout
    assert "Small lumpy study" in list_output
    assert list_output == run_cli("list").stdout


def test_database_with_older_sqlite_is_rejected(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.7.17")
    with pytest.raises(StoreError, match=r"needs SQLite 3\.26 or later.*3\.7\.17"):
        Database(DataDirectory())
