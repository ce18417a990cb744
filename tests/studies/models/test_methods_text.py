import pytest

from idealobs.studies import Study
from idealobs.studies.models.registry import get_model_class
from idealobs.studies.models.text_templates import merge_sentences
from idealobs.studies.spec.files import list_presets


def format_methods(preset, changes=None):
    return " ".join(
        merge_sentences(
            get_model_class(point.study.kind).describe_methods(point.study)
            for point in Study.load(preset).replace(changes or {}).points
        )
    )


@pytest.mark.parametrize("preset", list_presets())
def test_methods_text_of_preset_names_systems_and_fills_placeholders(preset):
    text = format_methods(preset)
    assert all(f"System {system.name} had" in text for system in Study.load(preset).systems)
    assert "None" not in text
    assert "{" not in text


@pytest.mark.parametrize(
    ("preset", "changes", "phrases"),
    [
        (
            "three_collimators",
            {},
            ["mean 25, amplitude 1, sigma 7", "sigma 2.5 pixels and integral 100", "Hamil"],
        ),
        ("three_collimators", {"noise": {"kind": "gaussian", "sd": 20}}, ["Gaussian, with an SD of 20."]),
        ("three_collimators", {}, ["Bennett's estimator", "one pair in 25 were scored again"]),
        ("cardiac", {"observers": ["ideal", "channelized_hotelling"]}, ["3 fixed", "10 Hermite-Gauss"]),
        ("three_collimators_chain", {"ideal.as_published": True}, ["as published", "150,000 iterations"]),
        ("cardiac", {"signal.severity": 0.07}, ["of 7% severity", "10, 54, 300, 2,000 or 10,000 anatomies"]),
        ("cardiac", {"acquisition.attenuation": False}, ["without attenuation", "FWHM 7 mm", "5,000 counts"]),
    ],
)
def test_methods_text_with_changed_settings_reports_them(preset, changes, phrases):
    text = format_methods(preset, changes)
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_methods_text_with_disabled_check_omits_it():
    assert "audit" not in format_methods("three_collimators", {"ideal.audit_every": 0})
    assert "fixed databases" not in format_methods("cardiac", {"background.database_sizes": [10_000]})


def test_methods_text_with_sweep_lists_swept_values():
    short_sweep_text = format_methods("three_collimators", {"sweep": {"signal.amplitude": [0.3, 0.2]}})
    long_sweep_text = format_methods("three_collimators", {"sweep": {"signal.width": [9, 4, 5, 6, 7, 8]}})
    assert "a Gaussian of amplitude 0.2 or 0.3 and sigma 3 pixels" in short_sweep_text
    assert "a Gaussian of amplitude 0.1 and sigma 4 to 9 pixels" in long_sweep_text
    assert short_sweep_text.count("Backgrounds were") == 1
