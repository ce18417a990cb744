import pytest

from idealobs.studies import Study
from idealobs.studies.errors import StudyError
from idealobs.studies.models.registry import create_model
from tests.support.import_factories import make_phantom_study, resolve_study

STUDY = {
    "background": {"kind": "anatomy", "anatomies": 2, "protocols": ["pooled", "held_out", "matched"]},
    "acquisition": {"geometry": "slice", "counts": 8000},
    "systems": [{"name": "LEHR", "collimator": "siemens-lehr"}],
}


def get_scan_time(study, arrays):
    """In arbitrary units: the scale of one view, times the number of views."""
    model = create_model(study, arrays)
    return model.source.compute_scale(model.mean_activities) * len(study.acquisition.angles_deg)


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("bins", [24, 64]),
        ("views", [2, 6]),
        ("arc_deg", [90, 360]),
        ("bin_width_mm", [4, 12]),
        ("orbit", ["contour", "circular"]),
        ("attenuation", [True, False]),
        ("geometry", ["slice", "volume"]),
    ],
)
def test_scan_time_swept_camera_equals_the_written_acquisition(arrays, key, values):
    study = Study.from_dict(STUDY)
    points = study.replace({"sweep": {f"acquisition.{key}": values}}).points
    expected = get_scan_time(study, arrays)
    assert [get_scan_time(point.study, arrays) for point in points] == pytest.approx([expected] * 2)


def test_simulate_fewer_bins_gives_a_crop_of_the_wider_detector(arrays):
    study = Study.from_dict(STUDY | {"noise": {"stray_counts": 0}, "sweep": {"acquisition.bins": [24, 64]}})
    narrow, wide = (
        create_model(point.study, arrays).simulate_cases(range(2)).backgrounds for point in study.points
    )
    assert narrow == pytest.approx(wide[..., 20:44], rel=0.01, abs=0.01)


def test_scan_time_swept_counts_and_bins_follows_the_counts(arrays):
    sweep = {"acquisition.counts": [8000, 16_000], "acquisition.bins": [24, 64]}
    times = [get_scan_time(point.study, arrays) for point in Study.from_dict(STUDY | {"sweep": sweep}).points]
    assert [time / times[0] for time in times] == pytest.approx([1, 1, 2, 2])


def test_scan_time_phantoms_with_swept_rows_is_shared(arrays, tmp_path):
    study = resolve_study(make_phantom_study(tmp_path), arrays)
    points = study.replace({"sweep": {"acquisition.rows": [4, 16]}}).points
    expected = get_scan_time(study.points[0].study, arrays)
    assert [get_scan_time(point.study, arrays) for point in points] == pytest.approx([expected] * 4)


def test_point_written_to_toml_keeps_its_scan_time(arrays):
    point = Study.from_dict(STUDY | {"sweep": {"acquisition.bins": [24]}}).points[0].study
    assert get_scan_time(Study.from_toml(point.to_toml()), arrays) == get_scan_time(point, arrays)


def test_reference_acquisition_with_a_dose_key_is_refused():
    with pytest.raises(StudyError, match=r"reference_acquisition\.counts: acquisition sets the dose"):
        Study.from_dict(STUDY | {"reference_acquisition": {"counts": 100}})
