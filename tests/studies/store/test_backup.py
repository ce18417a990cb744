import shutil

import pytest

from idealobs.studies.errors import InputError
from idealobs.studies.execution.plan import Plan
from idealobs.studies.file_access import FileAccess
from idealobs.studies.models.registry import get_model_class
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store
from tests.support.study_factories import make_imported_study


@pytest.fixture
def study_id(store):
    """A study with imported arrays, whose notes mention a key that is not stored."""
    study = make_imported_study(notes="imported-" + "0" * 32)
    study = get_model_class("anatomy").resolve_imports(study, store.home.arrays, FileAccess())
    return store.create_study(study, Plan(study, store.home.arrays).layout, "owner", 1)


def test_backup_existing_empty_directory_is_filled(store, study_id, tmp_path):
    (destination := tmp_path / "backup").mkdir()
    store.write_backup(destination)
    assert sorted(path.name for path in destination.iterdir()) == ["arrays", "store"]
    restored = Store(DataDirectory(destination))
    assert Plan(restored.get_study(study_id), restored.home.arrays).scorers[0].model.render_preview()


def test_backup_interrupted_leaves_no_destination(store, study_id, tmp_path, monkeypatch):
    destination = tmp_path / "backups" / "monday"

    def interrupt_copy(*args, **kwargs):
        assert not destination.exists()  # The state that SIGKILL would leave.
        raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "copyfile", interrupt_copy)
    with pytest.raises(KeyboardInterrupt):
        store.write_backup(destination)
    assert not list(destination.parent.iterdir())


@pytest.mark.parametrize(
    "damage",
    [lambda file: shutil.rmtree(file.parent), lambda file: file.write_bytes(file.read_bytes()[:-8])],
    ids=["missing", "truncated"],
)
def test_backup_damaged_arrays_raises_and_names_study(store, study_id, tmp_path, damage):
    damage(next(store.home.arrays.root.glob("imported-*/0.npy")))
    with pytest.raises(InputError, match=f"study {study_id} are missing or damaged"):
        store.write_backup(tmp_path / "backup")
    assert not (tmp_path / "backup").exists()
