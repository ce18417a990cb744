import pytest

from idealobs.studies import Study
from idealobs.studies.spec.formatting import format_setting, format_setting_label, get_swept_units


@pytest.mark.parametrize(
    ("preset", "key", "value", "phrase", "label"),
    [
        ("fwhm_sweep", "systems.collimator.fwhm_mm", 8.5, "FWHM 8.5 mm", "FWHM (mm)"),
        ("clinical_mps", "acquisition.energy_window_percent", 15, "energy window 15 %", "Energy window (%)"),
        ("cardiac", "acquisition.counts", 20_000, "counts 20,000", "Counts"),
        ("three_collimators", "signal.width", 2.0, "signal width 2 pixels", "Signal width (pixels)"),
        ("three_collimators", "systems.width", 3, "system width 3 pixels", "System width (pixels)"),
    ],
)
def test_format_setting_swept_key_uses_declared_unit(preset, key, value, phrase, label):
    units = get_swept_units(Study.load(preset).replace({"sweep": {key: [value]}}))
    assert format_setting(key, value, units) == phrase
    assert format_setting_label(key, units) == label
