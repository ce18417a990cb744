"""The tables that describe patients, defects, scans and collimators."""

from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from idealobs.engine.phantom.heart import WALL_ANGLES_DEG
from idealobs.studies.models.anatomy.spec.acquisition import Acquisition
from idealobs.studies.models.anatomy.spec.collimator import Collimator
from idealobs.studies.models.anatomy.spec.defect import Defect, Wall
from idealobs.studies.models.anatomy.spec.population import Population
from idealobs.studies.spec.distribution import Distribution
from idealobs.studies.spec.validation_errors import convert_validation_error

GEOMETRY = {"hole_diameter_mm": 1.8, "septal_thickness_mm": 0.25, "hole_length_mm": 25}


@pytest.mark.parametrize(
    ("name", "fwhm_mm", "cpm_per_uci"),
    [
        ("siemens-lehs", 14.0, 1088),
        ("siemens-leap", 8.6, 357),
        (" Siemens-LEHR", 7.0, 207),
        ("siemens-leuhr", 5.9, 106),
        ("ge-lehr", 7.0, 178),
        ("ge-legp", 8.4, 301),
        ("philips-lehr", 7.0, 204),
        ("philips-legp", 8.2, 320),
    ],
)
def test_collimator_preset_has_tabulated_resolution_and_sensitivity(name, fwhm_mm, cpm_per_uci):
    figures = Collimator.model_validate(name).metrics
    assert (round(figures["fwhm_mm"], 1), round(figures["sensitivity_cpm_per_uci"])) == (fwhm_mm, cpm_per_uci)
    assert figures["penetration"] < 0.05


@given(fwhm_mm=st.floats(3.81, 50), hole_length_mm=st.floats(5, 200))
def test_collimator_from_fwhm_has_that_fwhm_and_minimum_septa(fwhm_mm, hole_length_mm):
    holes = Collimator(fwhm_mm=fwhm_mm, hole_length_mm=hole_length_mm).holes
    assert (holes.compute_fwhm_mm(), holes.penetration) == pytest.approx((fwhm_mm, 0.05))


def test_collimator_with_suggested_septa_is_accepted():
    with pytest.raises(ValidationError, match=r"0.05 mm septa let 39.4% .* use at least 0.17 mm"):
        Collimator(**GEOMETRY | {"septal_thickness_mm": 0.05})
    assert Collimator(**GEOMETRY | {"septal_thickness_mm": 0.17}).holes.penetration < 0.05


@pytest.mark.parametrize(
    ("section", "table", "message"),
    [
        (Collimator, {"preset": "siemens-lerh"}, "preset: unknown collimator 'siemens-lerh'; did you mean"),
        (Collimator, {"preset": "ge-lehr", "fwhm_mm": 9}, "fwhm_mm: a preset's design is fixed"),
        (Collimator, {"fwhm_mm": 9}, "give a preset's name, or hole_length_mm"),
        (Collimator, GEOMETRY | {"fwhm_mm": 9}, "give a preset's name, or hole_length_mm"),
        (Collimator, {"fwhm_mm": 3, "hole_length_mm": 25}, "fwhm_mm: must be above the camera's intrinsic"),
        (Collimator, GEOMETRY | {"hole_diameter_mm": 18}, "these holes blur by 92 mm"),
        (Distribution, {"min": 2, "max": 1}, "max: must be at least min (2)"),
        (Distribution, {"mean": 1, "min": 0, "max": 2}, "sd: give both mean and sd"),
        (Distribution, {"mean": 3, "sd": 1, "min": 0, "max": 2}, "mean: must lie between"),
        (
            Population,
            {"men": {"body_width_cm": 348}},
            "men.body_width_cm: the phantom is built for 22 to 60 cm",
        ),
        (Defect, {"extent": 0.001}, "extent: a defect of 0.001"),
        (Defect, {"severity": 25}, "severity: must be less than or equal to 1"),
        (Acquisition, {"activity_mbq": 300}, "seconds: a dose in MBq needs both"),
        (Acquisition, {"activity_mbq": 300, "seconds": 60, "counts": 9}, "counts: give the dose either"),
        (Acquisition, {"radius_mm": 250}, "radius_mm: only a circle has a radius"),
        (Acquisition, {"views": 0}, "views: must be greater than or equal to 1"),
    ],
)
def test_section_with_invalid_value_reports_key_and_cause(section, table, message):
    with pytest.raises(ValidationError) as raised:
        section.model_validate(table)
    assert str(convert_validation_error(raised.value, table)[0]).startswith(message)


@pytest.mark.parametrize(
    "section",
    [
        Population(women={"breast_cm": 3}),
        Acquisition(views=[0, 90]),
        Collimator(fwhm_mm=8, hole_length_mm=25),
    ],
)
def test_section_dump_round_trips(section):
    assert type(section).model_validate(section.dump_identity()) == section


def test_population_with_omitted_size_uses_default_of_that_sex():
    assert Population(women={"breast_cm": 3}).women.height_cm.mean == 163


def test_angles_from_count_or_list_match_expected():
    assert Acquisition().camera.angles_deg == (-45, 15, 75)
    assert Acquisition(views=4, start_deg=0, arc_deg=360).camera.angles_deg == (0, 90, 180, 270)
    assert Acquisition(views=[10, 45]).camera.image_shape == (2, 8, 64)


def test_acquisition_caveats_exist_only_for_slice():
    assert not Acquisition().caveats
    assert "favours wide holes" in Acquisition(geometry="slice").caveats[0]


def test_wall_choices_equal_phantom_walls():
    assert set(get_args(Wall)) == {*WALL_ANGLES_DEG, "apical"}
