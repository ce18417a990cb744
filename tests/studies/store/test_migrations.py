"""The migration list converts a released data directory, or leaves it unchanged."""

import pytest

from idealobs.studies import InputError
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.migrations import MIGRATIONS
from idealobs.studies.store.store import Store

ADD_COLUMN = "ALTER TABLE studies ADD COLUMN extra TEXT NOT NULL DEFAULT 'new';"


@pytest.fixture
def migrations():
    """The migration list, restored after the test."""
    original = MIGRATIONS.copy()
    yield MIGRATIONS
    MIGRATIONS[:] = original


def read_schema(store):
    return [row[0] for row in store.database.execute("SELECT sql FROM sqlite_master ORDER BY name")]


def test_migration_appended_to_list_runs_once_and_keeps_studies(format_1, migrations):
    migrations.append(ADD_COLUMN)
    Store(DataDirectory(format_1 / "home"))
    store = Store(DataDirectory(format_1 / "home"))
    assert [row[0] for row in store.database.execute("SELECT extra FROM studies")] == ["new"] * 4
    assert store.database.execute("PRAGMA user_version")[0][0] == len(migrations)


def test_migration_that_fails_leaves_store_unchanged(format_1, migrations):
    expected_schema = read_schema(Store(DataDirectory(format_1 / "home")))
    migrations += [ADD_COLUMN, "DELETE FROM batches; DROP TABLE missing_table;"]
    with pytest.raises(InputError, match="missing_table"):
        Store(DataDirectory(format_1 / "home"))
    del migrations[-2:]
    store = Store(DataDirectory(format_1 / "home"))
    assert read_schema(store) == expected_schema
    assert store.database.execute("SELECT count(DISTINCT study) FROM batches")[0][0] == 4


def test_migrated_store_has_schema_of_new_store(format_1, tmp_path):
    assert read_schema(Store(DataDirectory(format_1 / "home"))) == read_schema(
        Store(DataDirectory(tmp_path / "new"))
    )
