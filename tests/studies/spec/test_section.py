import pytest

from idealobs.studies import Study
from idealobs.studies.spec.roles import classify_swept_keys
from idealobs.studies.spec.section import Section, define_setting


class Detector(Section):
    bins: int = define_setting(64, "A released key.")
    scatter: bool = define_setting(False, "A later key.", fingerprint_default=False)


class Scanner(Section):
    detectors: tuple[Detector, ...] = define_setting((Detector(),), "Nested tables.")


def test_dump_identity_later_key_is_omitted_only_at_its_default():
    scanner = Scanner(detectors=[{"scatter": False}, {"scatter": True}])
    assert scanner.dump_identity() == {"detectors": [{"bins": 64}, {"bins": 64, "scatter": True}]}
    assert scanner.model_dump()["detectors"][0] == {"bins": 64, "scatter": False}


@pytest.mark.parametrize(
    ("preset", "key", "value", "role"),
    [
        ("fwhm_sweep", "systems.collimator.fwhm_mm", 8, "design"),
        ("cardiac", "acquisition.views", 4, "design"),
        ("cardiac", "acquisition.counts", 1000, "dose"),
        ("cardiac", "signal.severity", 0.2, "condition"),
        ("three_collimators", "systems.width", 2, "design"),
        ("three_collimators", "systems.height", 50, "dose"),
    ],
)
def test_classify_swept_keys_single_key_has_declared_role(preset, key, value, role):
    keys = classify_swept_keys(Study.load(preset).replace({"sweep": {key: [value]}}))
    assert keys == ([key] * (role == "design"), [key] * (role != "design"), [key] * (role == "dose"))


def test_classify_swept_keys_design_listed_last_is_ordered_first():
    study = Study.load("cardiac").replace({"sweep": {"signal.severity": [0.2], "acquisition.views": [4]}})
    assert classify_swept_keys(study).ordered == ["acquisition.views", "signal.severity"]
