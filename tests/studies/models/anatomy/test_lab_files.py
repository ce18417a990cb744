"""Files in the dialects of GATE, STIR, SIMIND and TotalSegmentator, and what a stored import retains."""

import pytest

from idealobs.studies import Study
from idealobs.studies.errors import InputError
from idealobs.studies.models.anatomy.preview import preview
from tests.support.import_factories import resolve_study


@pytest.mark.parametrize(
    "name",
    [
        "slice-mm/study.toml",
        "origin-ignored/study.toml",
        "scaled-labels/study.toml",
        "wrong-cause-raw/study.toml",
        "mirrored/right.toml",
        "no-body-label/right.toml",
    ],
)
def test_resolve_same_torso_in_each_dialect_gives_released_content_key(data, arrays, name):
    study = resolve_study(Study.load(data / "inputs" / name), arrays)
    assert study.background.phantoms.content == ("imported-0e2c2c4847f5f81a33b6620fc9d1678d",)
    means = preview(study, arrays).table.set_index(["array", "quantity"])["mean"]
    assert means["heart", "volume (mL)"] == pytest.approx(274.4, abs=0.05)
    assert means["lung", "attenuation (1/cm)"] == pytest.approx(0.043, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("no-body-label", "the heart borders air"),
        ("mirrored", 'orientation = "RPS" would pass'),
        ("mixed-geometry", "'start angle' is 0, but 180 .*'direction of rotation' is CW, but CCW"),
        ("wrong-cause-manifest", r"name its \.h00 header, not \.a00"),
    ],
)
def test_preview_of_inconsistent_input_names_cause(data, name, cause):
    with pytest.raises(InputError, match=cause):
        preview(data / "inputs" / name / "study.toml")


def test_preview_with_quantification_units_reports_scaled_totals(data):
    totals = preview(data / "inputs/scale-key/study.toml").table.set_index("array")["mean"]
    assert totals.round().to_dict() == {"A: body": 8406, "A: heart": 5604, "A: defect": 560}


@pytest.mark.parametrize("name", ["gate-header/torso.h33", "wrong-cause-hdr/torso.hdr"])
def test_preview_of_gate_or_analyze_volume_reports_shape_and_sum(data, name):
    row = preview(data / "inputs" / name).table.iloc[0]
    assert (row["shape"], row["sum"]) == ("30 x 32 x 44", 35_771)


def test_resolve_retains_reading_keys_without_changing_fingerprint(data, arrays):
    original = Study.load(data / "inputs/mirrored/right.toml")
    stored = Study.from_toml(resolve_study(original, arrays).to_toml())
    table = stored.background.phantoms
    assert table.path is None
    for key in table.reading_keys:
        assert getattr(table, key) == getattr(original.background.phantoms, key)
    settings = stored.to_dict()
    settings["background"]["phantoms"] = {"content": table.content}  # As store format 1 has it.
    assert resolve_study(Study.from_dict(settings), arrays).fingerprint == stored.fingerprint


def test_stored_study_with_edited_reading_key_requires_path(data, arrays):
    stored = resolve_study(Study.load(data / "inputs/mirrored/right.toml"), arrays)
    change = {"background.phantoms.attenuation_per_cm.lung": 0.05}
    with pytest.raises(InputError, match=r"attenuation_per_cm: .*give path too"):
        stored.replace(change)
    edited = stored.replace(change | {"background.phantoms.path": str(data / "inputs/mirrored/torso.h33")})
    assert resolve_study(edited, arrays).fingerprint != stored.fingerprint
