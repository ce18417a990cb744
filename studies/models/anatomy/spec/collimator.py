"""A system's `collimator`: a preset's name, a geometry, or a resolution from which the geometry follows."""

from math import ceil
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import field_validator, model_validator

from idealobs.engine.spect.collimator import (
    INTRINSIC_FWHM_MM,
    MAX_PENETRATION,
    PRESETS,
    ParallelHoles,
    compute_hole_diameter_mm,
    compute_min_septal_thickness_mm,
)
from idealobs.studies.errors import FieldError
from idealobs.studies.spec.section import Section, define_setting, format_suggestion

if TYPE_CHECKING:
    Preset = str
else:
    Preset = Literal[*PRESETS]

_MAX_FWHM_MM = 50
_FORMS = "give a preset's name, or hole_length_mm with either hole_diameter_mm or fwhm_mm."


class Collimator(Section):
    """A parallel-hole collimator. A bare name stands for `{ preset = name }`."""

    preset: Preset | None = define_setting(None, "A commercial collimator.")
    hole_diameter_mm: float | None = define_setting(None, "Diameter of a hole.", unit="mm", gt=0)
    septal_thickness_mm: float | None = define_setting(
        None, "Lead between holes; by default the thinnest that keeps penetration to 5%.", unit="mm", gt=0
    )
    hole_length_mm: float | None = define_setting(None, "Length of a hole.", unit="mm", ge=5, le=200)
    fwhm_mm: float | None = define_setting(
        None,
        "System resolution at 10 cm, from which the holes' diameter follows. It combines the holes' geometry "
        "and acquisition.intrinsic_fwhm_mm, and omits penetration and the gap to the crystal.",
        unit="mm",
    )

    @model_validator(mode="before")
    @classmethod
    def _expand_preset_name(cls, value: Any) -> Any:
        return {"preset": value} if isinstance(value, str) else value

    @field_validator("preset", mode="before")
    @classmethod
    def _check_preset(cls, name: Any) -> Any:
        if not isinstance(name, str):
            return name
        if (normalized := name.strip().lower()) not in PRESETS:
            raise FieldError(f"unknown collimator {name!r}; {format_suggestion(name, list(PRESETS))}")
        return normalized

    @model_validator(mode="after")
    def _check_design(self) -> Self:
        self._check_form()
        self.check_detector(INTRINSIC_FWHM_MM)
        return self

    def _check_form(self) -> None:
        specified_keys = [key for key, value in self if value is not None]
        if self.preset is not None:
            if len(specified_keys) > 1:
                raise FieldError(f"a preset's design is fixed; {_FORMS}", specified_keys[1])
        elif self.hole_length_mm is None or (self.hole_diameter_mm is None) == (self.fwhm_mm is None):
            raise FieldError(_FORMS)

    @property
    def holes(self) -> ParallelHoles:
        """`compute_holes` at the default intrinsic resolution."""
        return self.compute_holes(INTRINSIC_FWHM_MM)

    def check_detector(self, intrinsic_fwhm_mm: float) -> None:
        """Raise `FieldError` if the design is invalid on a detector with `intrinsic_fwhm_mm`."""
        if self.fwhm_mm is not None and not intrinsic_fwhm_mm < self.fwhm_mm <= _MAX_FWHM_MM:
            raise FieldError(
                f"must be above the camera's intrinsic {intrinsic_fwhm_mm:g} mm "
                f"and at most {_MAX_FWHM_MM} mm, not {self.fwhm_mm:g}.",
                "fwhm_mm",
            )
        _check_holes(self.compute_holes(intrinsic_fwhm_mm))

    def compute_holes(self, intrinsic_fwhm_mm: float) -> ParallelHoles:
        """Return the hole geometry. It depends on `intrinsic_fwhm_mm` only if `fwhm_mm` is given."""
        if self.preset is not None:
            return PRESETS[self.preset]
        length = self.hole_length_mm or 0.0
        diameter = self.hole_diameter_mm or compute_hole_diameter_mm(
            self.fwhm_mm or 0.0, length, intrinsic_fwhm_mm
        )
        return ParallelHoles(
            diameter, self.septal_thickness_mm or compute_min_septal_thickness_mm(diameter, length), length
        )

    @property
    def metrics(self) -> dict[str, float]:
        """`compute_metrics` at the default intrinsic resolution."""
        return self.compute_metrics(INTRINSIC_FWHM_MM)

    def compute_metrics(self, intrinsic_fwhm_mm: float) -> dict[str, float]:
        """Return this design's columns in result tables, by column name."""
        holes = self.compute_holes(intrinsic_fwhm_mm)
        return {
            "fwhm_mm": self.fwhm_mm or holes.compute_fwhm_mm(intrinsic_fwhm_mm=intrinsic_fwhm_mm),
            "sensitivity_cpm_per_uci": holes.sensitivity_cpm_per_uci,
            "penetration": holes.penetration,
            "hole_diameter_mm": holes.hole_diameter_mm,
            "septal_thickness_mm": holes.septal_thickness_mm,
            "hole_length_mm": holes.hole_length_mm,
        }


def _check_holes(holes: ParallelHoles) -> None:
    diameter, thickness, length = holes
    if diameter > (widest := compute_hole_diameter_mm(_MAX_FWHM_MM, length)):
        raise FieldError(
            f"these holes blur by {holes.compute_fwhm_mm():.0f} mm at 10 cm, past the model's "
            f"{_MAX_FWHM_MM} mm; use longer holes, or a diameter under {widest:.1f} mm."
        )
    if thickness < (thinnest := compute_min_septal_thickness_mm(diameter, length)):
        raise FieldError(
            f"{thickness:g} mm septa let {holes.penetration:.1%} of photons through, and the model holds to "
            f"{MAX_PENETRATION:.0%}; use at least {ceil(100 * thinnest) / 100:g} mm."
        )
