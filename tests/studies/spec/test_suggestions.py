import pytest

from idealobs.studies.spec.section import format_suggestion

KNOWN_NAMES = ["background", "fwhm_mm", "hole_length_mm", "mean_lumps", "septal_thickness_mm"]


@pytest.mark.parametrize("name", ["counts", "intrinsic_fwhm_mm", "hole_width_mm", "crystal_thickness_mm"])
def test_format_suggestion_different_quantity_lists_all_names(name):
    assert format_suggestion(name, KNOWN_NAMES).startswith("choose from")


@pytest.mark.parametrize(
    ("name", "expected"),
    [("fwhm", "fwhm_mm"), ("hole_lenght_cm", "hole_length_mm"), ("MeanLumps", "mean_lumps")],
)
def test_format_suggestion_misspelling_returns_known_name(name, expected):
    assert format_suggestion(name, KNOWN_NAMES) == f"did you mean {expected!r}?"
