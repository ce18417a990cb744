import pytest

from idealobs.studies.errors import StudyError
from idealobs.studies.spec.study import Study
from idealobs.studies.spec.sweep import apply_overrides

TORSOS = {"background": {"kind": "anatomy"}, "systems": [{"name": "A", "collimator": "ge-lehr"}]}
IMPORTED = {"background": {"kind": "anatomy"}, "systems": [{"name": "A", "projections": "a.npz"}]}
PHANTOMS = TORSOS | {"background": {"kind": "anatomy", "phantoms": {"path": "a.nii", "organs": {"heart": 1}}}}
POPULATION = TORSOS | {"background": {"kind": "anatomy", "protocols": ["population"]}}
IN_MBQ = {"activity_mbq": 300, "seconds": 60}


def test_database_sizes_with_both_bounds_default_to_geometric_series():
    study = Study.from_dict(TORSOS).replace({"background.anatomies": 400})
    assert study.database_sizes == (10, 30, 100, 300, 400)
    assert study.replace({"background.protocols": ["matched"]}).database_sizes == (400,)


def test_activity_with_omitted_or_reordered_organs_uses_defaults():
    first, second = (
        Study.from_dict(TORSOS | {"background": {"kind": "anatomy", "activity": dict(organs)}})
        for organs in ([("lung", 0.2), ("heart", 2)], [("heart", 2), ("lung", 0.2)])
    )
    assert list(first.background.activity) == list(second.background.activity)
    assert (first.background.activity["lung"].ratio, first.background.activity["liver"].ratio) == (
        False,
        True,
    )


@pytest.mark.parametrize(
    ("tables", "changes", "message"),
    [
        (TORSOS, {"background.protocols": ["matched", "matched"]}, "protocols: list each only once"),
        (TORSOS, {"background.activity.livre": 1}, "activity.livre: .* did you mean 'liver'"),
        (TORSOS, {"background.activity.heart.ratio": True}, "heart.ratio: ratios are to the heart"),
        (TORSOS, {"background.activity.lung.min": -1}, "lung.min: an activity cannot be negative"),
        (TORSOS, {"background.anatomies": 10**9}, "anatomies: .* bytes of database exceeds the limit"),
        (POPULATION, {"ideal.method": "metropolis"}, "method: only the database protocols use the chain"),
        (POPULATION, {"sweep": {"background.anatomies": [10, 30]}}, "anatomies: .* has no database"),
        (TORSOS, {"background.activity.lung": True}, "lung: must be a number or a table, not true"),
        (TORSOS, {"acquisition.views": True}, "views: must be a number, not true"),
        (
            POPULATION,
            {"background.population.female_fraction": 2, "systems.observer_population": {}},
            r"^background.population.female_fraction: .*$",
        ),
        (TORSOS, {"noise.kind": "gaussian"}, "noise.kind: must be 'poisson'"),
        (TORSOS, {"ideal": {"method": "metropolis", "iterations": 999}}, "iterations: this makes 1 blocks"),
        (
            TORSOS,
            {"systems": TORSOS["systems"] + [{"name": "B", "projections": "b"}]},
            "all of them or to none",
        ),
        (
            IMPORTED,
            {"background.activity": {"lung": 1}},
            "activity: the defect lies in the organ named 'heart'",
        ),
        (
            TORSOS,
            {"acquisition.views": [0, 45], "sweep": {"acquisition.arc_deg": [90, 360]}},
            "sweep.acquisition.arc_deg: a list of views gives",
        ),
        (IMPORTED, {"sweep": {"acquisition.bins": [32, 64]}}, "the imported files already fix this"),
    ],
)
def test_study_with_unused_setting_raises(tables, changes, message):
    with pytest.raises(StudyError, match=message):
        Study.from_dict(tables).replace(changes)


@pytest.mark.parametrize("sweep", [{}, {"signal.severity": [0.2, 0.3]}], ids=["alone", "swept"])
@pytest.mark.parametrize(
    ("tables", "changes", "message"),
    [
        (TORSOS, {"ideal.as_published": True}, "ideal.as_published: this belongs to the chain"),
        (
            TORSOS,
            {"ideal": {"method": "metropolis", "as_published": True, "jump_share": 0.1}},
            "ideal.jump_share: the published chain makes no jumps",
        ),
        (TORSOS, {"acquisition": {"views": [0, 45], "start_deg": 10}}, "acquisition.start_deg: a list of"),
        (TORSOS, {"acquisition": {"views": [0, 45], "arc_deg": 360}}, "acquisition.arc_deg: a list of"),
        (TORSOS, {"acquisition": {"geometry": "slice", "rows": 16}}, "acquisition.rows: a slice has one"),
        (TORSOS, {"acquisition.heart_uptake_per_ml": 2e-4}, "acquisition.heart_uptake_per_ml: only a dose"),
        (
            TORSOS,
            {"acquisition": IN_MBQ | {"reference_collimator": "ge-lehr"}},
            "acquisition.reference_collimator: only a dose in counts",
        ),
        (TORSOS, {"background.database_sizes": [5000]}, "background.database_sizes: 5,000 is more than"),
        (IMPORTED, {"signal.wall": "inferior"}, "signal.wall: the imported files hold the defect"),
        (PHANTOMS, {"signal.extent": 0.2}, "signal.extent: the imported files hold the defect"),
        (PHANTOMS, {"background.population.female_fraction": 1}, "background.population: this key applies"),
        (IMPORTED, {"acquisition.views": 9}, "acquisition.views: imported projections take only counts"),
        (IMPORTED, {"acquisition": IN_MBQ}, "acquisition.activity_mbq: imported projections take only"),
    ],
)
def test_unused_key_check_applies_to_new_study_only(tables, changes, message, sweep):
    settings = apply_overrides(tables, changes | {"sweep": sweep})
    with pytest.raises(StudyError, match=f"^{message}"):
        Study.from_dict(settings)
    assert len(Study.from_stored_dict(settings).points) == (2 if sweep else 1)


@pytest.mark.parametrize(
    "changes",
    [
        {"acquisition.rows": 16, "sweep": {"acquisition.geometry": ["slice", "volume"]}},
        {"acquisition": {"geometry": "slice", "rows": 1}},
        {"background.database_sizes": [5000], "sweep": {"background.anatomies": [5000, 10_000]}},
    ],
)
def test_key_validation_with_sweep_uses_swept_points(changes):
    study = Study.from_dict(TORSOS).replace(changes)
    assert Study.from_toml(study.to_toml()).fingerprint == study.fingerprint


def test_study_with_unknown_invalid_and_conflicting_keys_reports_all():
    changes = {
        "pairs": -3,
        "counts": 5,
        "signal": {"severity": 2, "extnt": 0.1, "wal": "anterior"},
        "acquisition": {"activity_mbq": 100, "radius_mm": 200, "scatter": True, "attenuation": False},
    }
    with pytest.raises(StudyError) as error:
        Study.from_dict(TORSOS | changes)
    assert {".".join(issue.key) for issue in error.value.issues} == {
        *("pairs", "counts", "signal.severity", "signal.extnt", "signal.wal"),
        *("acquisition.seconds", "acquisition.radius_mm", "acquisition.scatter"),
    }


def test_observer_population_omitted_keys_follow_the_patients():
    changes = {
        "background.population": {"female_fraction": 1, "women": {"height_cm": 160, "lv_radius_cm": 2}},
        "systems.observer_population.women.lv_radius_cm": 3,
    }
    study = Study.from_dict(apply_overrides(POPULATION, changes))
    expected = study.replace({"background.population.women.lv_radius_cm": 3}).background.population
    assert study.systems[0].observer_population == expected


@pytest.mark.parametrize(
    "key",
    [
        "background.activity.gut.sd",
        "background.heart_position.heart_left_cm.sd",
        "systems.observer_population.men.lv_radius_cm.sd",
    ],
)
def test_sweep_key_in_absent_optional_table_takes_its_defaults(key):
    study = Study.from_dict(POPULATION).replace(
        {"background.digestive_organs": True, "sweep": {key: [0.2, 0.3]}}
    )
    for point in study.points:
        value = point.study.to_dict()
        for name in key.split("."):
            value = value[name][0] if name == "systems" else value[name]
        assert value == point.swept[key]
