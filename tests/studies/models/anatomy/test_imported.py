import numpy as np
import pandas as pd
import pytest

from idealobs.studies import Study
from idealobs.studies.errors import StudyError
from idealobs.studies.models.anatomy.imported import ImportedSource
from idealobs.studies.models.registry import create_model
from idealobs.studies.store.array_store import ArrayStore
from tests.support.file_writers import DATABASE_FORMATS, make_small_database, write_database
from tests.support.import_factories import make_projection_study, resolve_study

DATABASE = make_small_database()
ACTIVITIES = {"heart": 1.0, "body": 0.25}


def scale_database(factor, database=DATABASE):
    return {name: array * factor if array.ndim > 1 else array for name, array in database.items()}


def compute_mean_counts(point, arrays):
    source = ImportedSource(point.study.systems[0].projections, point.study.acquisition.counts, arrays)
    shard = arrays[source.list_shards()[0]]
    totals = sum(activity * shard[organ].sum(axis=(1, 2)) for organ, activity in ACTIVITIES.items())
    return source.compute_scale(ACTIVITIES) * np.average(totals, weights=shard.get("weight"))


def run_to_completion(scoring):
    try:
        while True:
            next(scoring)
    except StopIteration as stop:
        return stop.value


def test_resolve_reference_database_in_every_format_gives_same_scores(tmp_path, data):
    database = dict(np.load(data / "reference" / "anatomy_database.npz"))
    images = np.load(data / "reference" / "anatomy.npy").astype(float)
    study = Study.load(data / "studies" / "imported_database.toml")
    fingerprints, scores = set(), []
    for file_format in DATABASE_FORMATS:
        arrays = ArrayStore(tmp_path / f"home of {file_format}")
        path = write_database(tmp_path / file_format, database, file_format)
        stored = resolve_study(study.replace({"systems.projections.path": str(path)}), arrays)
        fingerprints.add(stored.fingerprint)
        scores.append(
            run_to_completion(
                create_model(stored.points[0].study, arrays)
                .create_ideal_observers()[0]
                .score_images(range(24), images)
            )[0][0]
        )
    assert len(fingerprints) == 1
    np.testing.assert_array_equal(scores, [scores[0]] * len(DATABASE_FORMATS))
    reference = pd.read_csv(data / "reference" / "anatomy.csv")
    np.testing.assert_allclose(scores[0], reference["log_ratio"], atol=0.05)


def test_scale_with_count_level_preserves_sensitivity_ratios(tmp_path, arrays):
    weighted = DATABASE | {"weight": np.array([1.0, 2, 3, 9])}
    paths = [write_database(tmp_path, scale_database(k, weighted), name=f"x{k}") for k in (1, 2, 3)]
    per_second = {"path": paths[1], "units": "counts_per_second", "scan_seconds": 5, "reference": True}
    study = make_projection_study(paths[0], per_second, paths[2], sweep={"acquisition.counts": [1000, 4000]})
    counts = [compute_mean_counts(point, arrays) for point in resolve_study(study, arrays).points]
    assert counts == pytest.approx([100, 400, 1000, 4000, 300, 1200], rel=1e-5)


def test_scale_without_count_level_leaves_counts_unchanged(tmp_path, arrays):
    (point,) = resolve_study(make_projection_study(write_database(tmp_path, DATABASE)), arrays).points
    assert compute_mean_counts(point, arrays) == pytest.approx(
        (DATABASE["heart"] + DATABASE["body"] / 4).sum() / 4
    )


def test_simulate_with_patients_database_uses_its_projections(tmp_path, arrays):
    table = {"path": write_database(tmp_path, DATABASE), "fwhm_mm": 9}
    scattered = table | {"patients": write_database(tmp_path, scale_database(2), name="scatter")}
    low_noise = {"noise": {"kind": "poisson", "stray_counts": 1e-9}}
    points = resolve_study(make_projection_study(table, scattered, **low_noise), arrays).points
    matched, mismatched = (create_model(point.study, arrays) for point in points)
    backgrounds = [model.simulate_cases(range(4)).backgrounds for model in (matched, mismatched)]
    np.testing.assert_allclose(backgrounds[1], 2 * backgrounds[0], rtol=1e-6)
    assert mismatched.describe_system().metrics == {"fwhm_mm": 9}
    assert len(mismatched.describe_system().caveats) > len(matched.describe_system().caveats)


def test_resolve_with_path_rereads_file_and_with_content_needs_none(tmp_path, arrays):
    path = write_database(tmp_path, DATABASE)
    stored = Study.from_toml(resolve_study(make_projection_study(path), arrays).to_toml())
    write_database(tmp_path, scale_database(2))
    renamed = resolve_study(stored.replace({"systems.projections.path": str(path)}), arrays)
    assert (
        renamed.fingerprint
        == resolve_study(make_projection_study(path), arrays).fingerprint
        != stored.fingerprint
    )
    path.unlink()
    assert resolve_study(stored, arrays).fingerprint == stored.fingerprint
    with pytest.raises(StudyError, match="no such file"):
        resolve_study(stored.replace({"systems.projections.path": str(path)}), arrays)
    with pytest.raises(StudyError, match="imported on another computer"):
        resolve_study(stored, ArrayStore(tmp_path / "elsewhere"))


def test_resolve_with_edited_outline_recomputes_it(tmp_path, arrays):
    stored = resolve_study(make_projection_study(write_database(tmp_path, DATABASE)), arrays)
    edited = stored.replace({"systems.projections.outline.image_shape": [99, 99]})
    assert resolve_study(edited, arrays).fingerprint == stored.fingerprint


@pytest.mark.parametrize(
    ("second", "keys", "cause"),
    [
        (make_small_database(5), {}, "other.npz and database.npz have 5 and 4 anatomies"),
        (DATABASE | {"lv_radius": DATABASE["lv_radius"][::-1]}, {}, "anatomy 0 a lv_radius of 3 and 2"),
        (DATABASE | {"weight": np.ones(4)}, {}, "do not both have a weight"),
        (scale_database(-1), {}, "other.npz: .* negative"),
        (make_small_database(4, (3, 9)), {"patients": "database.npz"}, "are 4 x 3 x 8 and 4 x 3 x 9"),
        (DATABASE, {"units": "arbitrary"}, "cannot be compared"),
    ],
)
def test_resolve_with_invalid_last_system_stores_nothing(tmp_path, monkeypatch, arrays, second, keys, cause):
    monkeypatch.chdir(tmp_path)
    other = {"path": write_database(tmp_path, second, name="other"), **keys}
    with pytest.raises(StudyError, match=rf"systems\[1\]\.projections.*{cause}"):
        resolve_study(make_projection_study(write_database(tmp_path, DATABASE), other), arrays)
    assert not list(arrays.root.iterdir())


@pytest.mark.parametrize(
    ("table", "tables", "cause"),
    [
        ({"content": "../../etc"}, {}, "content: .*pattern"),
        ({"content": "imported-" + 32 * "0", "defect": "apex"}, {}, "defect: .*give path too"),
        ({"path": "a.npz", "units": "arbitrary"}, {}, "units: .*give acquisition.counts"),
        ({"path": "a.npz", "reference": True}, {}, "reference: .*give those"),
        ({"path": "a.npz", "units": "counts_per_second"}, {}, "scan_seconds: "),
        ("a.npz", {"sweep": {"systems.projections.defect": ["a", "b"]}}, "files are read once"),
        ({}, {}, "path: this key is required"),
    ],
)
def test_resolve_with_inapplicable_settings_raises(arrays, table, tables, cause):
    with pytest.raises(StudyError, match=cause):
        resolve_study(make_projection_study(table, **tables), arrays)
