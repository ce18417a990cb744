import numpy as np
import pytest

from idealobs.studies import Study
from idealobs.studies.models.anatomy.data_export import export_imported_data
from idealobs.studies.store.array_store import ArrayStore
from tests.support.file_writers import make_small_database, write_database
from tests.support.import_factories import make_phantom_study, make_projection_study, resolve_study


def make_mismatched_study(directory):
    database = make_small_database() | {"weight": np.array([1, 1 / 3, 2, 7])}
    database["defect_apex"] = database["heart"] / 2
    patients = database | {"body": 2 * database["body"]}
    table = {
        "path": write_database(directory, database, "excel of npy"),
        "patients": write_database(directory, patients, "matlab73"),
        "defect": "apex",
    }
    return make_projection_study(table, table["path"], acquisition={"counts": 900})


@pytest.mark.parametrize(
    "make_study", [make_mismatched_study, lambda directory: make_phantom_study(directory, "raw", "SRA")]
)
def test_write_copies_reimported_elsewhere_gives_same_fingerprint(tmp_path, arrays, make_study):
    stored = resolve_study(make_study(tmp_path / "files"), arrays)
    copy = export_imported_data(stored, arrays, export := tmp_path / "export")
    (export / "study.toml").write_text(copy.to_toml())
    moved = export.rename(tmp_path / "moved")
    (tmp_path / "files").rename(tmp_path / "gone")
    reimported = resolve_study(Study.load(moved / "study.toml"), ArrayStore(tmp_path / "other home"))
    assert reimported.fingerprint == stored.fingerprint
