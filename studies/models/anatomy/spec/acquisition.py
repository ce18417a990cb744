"""The `[acquisition]` table: how patients are scanned, and at what dose."""

from collections.abc import Iterator
from copy import copy
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, create_model, model_validator

from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import INTRINSIC_FWHM_MM, ParallelHoles
from idealobs.engine.spect.detector import (
    ENERGY_RESOLUTION_RANGE_PERCENT,
    INTRINSIC_FWHM_RANGE_MM,
    WINDOW_RANGE_PERCENT,
    Detector,
    EnergyWindow,
)
from idealobs.studies.errors import FieldError
from idealobs.studies.models.anatomy.spec.collimator import Collimator
from idealobs.studies.spec.section import Section, define_bounded_setting, define_setting
from idealobs.studies.spec.validation_errors import combine_errors

_MAX_VIEWS = 720
_COUNTS_PER_ROW = 5000.0

DOSE_FIELDS = ("counts", "reference_collimator", "activity_mbq", "seconds", "heart_uptake_per_ml")
"""The keys that set the dose. All others describe the camera."""


def _get_union_tag(views: Any) -> str:
    return "a list" if isinstance(views, list | tuple) else "a number"


Views = Annotated[
    Annotated[int, Field(ge=1, le=_MAX_VIEWS), Tag("a number")]
    | Annotated[tuple[float, ...], Field(min_length=1, max_length=_MAX_VIEWS), Tag("a list")],
    Discriminator(_get_union_tag),
]


class Acquisition(Section):
    """The scan, which every system makes in the same time."""

    geometry: Literal["volume", "slice"] = define_setting(
        "volume", "Image the torso, or only the slice through the defect, which favours wide holes."
    )
    views: Views = define_setting(
        3, "Number of views along the arc, or a list of their angles in degrees.", role="design"
    )
    start_deg: float = define_setting(
        -45.0,
        "The first view: 0 is anterior and 90 left lateral.",
        role="design",
        unit="degrees",
        ge=-360,
        le=360,
    )
    arc_deg: float = define_setting(
        180.0, "Views are this arc / views apart.", role="design", unit="degrees", gt=0, le=360
    )
    bins: int = define_setting(64, "Bins across the detector.", role="design", ge=1, le=1024)
    bin_width_mm: float = define_setting(
        8.0, "Width of a bin, and height of a row.", role="design", unit="mm", ge=1, le=50
    )
    rows: int = define_setting(8, "Detector rows, centred on the defect. A slice has one.", ge=1, le=512)
    orbit: Literal["contour", "circular"] = define_setting(
        "contour", "Follow each patient's outline, or keep to a circle that clears it.", role="design"
    )
    clearance_mm: float = define_setting(
        20.0, "Minimum gap between skin and collimator.", role="design", unit="mm", ge=0, le=300
    )
    radius_mm: float | None = define_setting(
        None,
        "A circular orbit's radius; it widens for a patient who would not fit.",
        role="design",
        unit="mm",
        gt=0,
        le=600,
    )
    attenuation: bool = define_setting(True, "Whether the body absorbs photons.")
    scatter: bool = define_setting(
        False,
        "Whether the energy window accepts photons that scattered in the patient, and loses primary ones.",
        fingerprint_default=False,
    )
    energy_window_percent: float = define_bounded_setting(
        20.0,
        "Width of the energy window, which is centred on the photopeak.",
        WINDOW_RANGE_PERCENT,
        role="design",
        unit="%",
        fingerprint_default=False,
    )
    energy_resolution_percent: float = define_bounded_setting(
        9.0,
        "FWHM of the detector's energy response at the photopeak.",
        ENERGY_RESOLUTION_RANGE_PERCENT,
        role="design",
        unit="%",
        fingerprint_default=False,
    )
    intrinsic_fwhm_mm: float = define_bounded_setting(
        INTRINSIC_FWHM_MM,
        "The detector's spatial resolution without a collimator.",
        INTRINSIC_FWHM_RANGE_MM,
        role="design",
        unit="mm",
        fingerprint_default=False,
    )
    counts: float | None = define_setting(
        None,
        "Mean total counts in an image with the reference collimator; by default 5,000 a row.",
        role="dose",
        gt=0,
        le=1e10,
    )
    reference_collimator: Collimator = define_setting(
        Collimator(preset="siemens-lehr"), "The collimator whose counts set every system's scan time."
    )
    activity_mbq: float | None = define_setting(
        None,
        "Injected activity. Give it with seconds, in place of counts.",
        role="dose",
        unit="MBq",
        gt=0,
        le=1e5,
    )
    seconds: float | None = define_setting(
        None, "Counting time, summed over all views.", role="dose", unit="s", gt=0, le=1e6
    )
    heart_uptake_per_ml: float = define_setting(
        1e-4, "The fraction of the injected activity in 1 mL of an average heart's muscle.", gt=0, le=0.01
    )

    @model_validator(mode="after")
    def _check_conflicts(self) -> Self:
        if errors := list(self._find_conflicts()):
            raise combine_errors(errors)
        return self

    def _find_conflicts(self) -> Iterator[FieldError]:
        if (self.activity_mbq is None) != (self.seconds is None):
            missing = "seconds" if self.seconds is None else "activity_mbq"
            yield FieldError("a dose in MBq needs both activity_mbq and seconds.", missing)
        if self.counts is not None and self.activity_mbq is not None:
            yield FieldError(
                "give the dose either as counts or as activity_mbq and seconds, not both.", "counts"
            )
        if self.radius_mm is not None and self.orbit != "circular":
            yield FieldError('only a circle has a radius; remove it, or set orbit = "circular".', "radius_mm")
        if self.scatter and not self.attenuation:
            yield FieldError("scatter is part of the attenuation; set attenuation = true.", "scatter")

    def apply_camera(self, camera: "SystemAcquisition") -> "Acquisition":
        """Return a validated copy with the keys that `camera` sets."""
        changes = camera.model_dump(exclude_none=True)
        inherited = self.model_dump(exclude={"radius_mm"} if changes.get("orbit") == "contour" else None)
        return Acquisition.model_validate(inherited | changes)

    def replace_dose(self, other: "Acquisition") -> "Acquisition":
        """Return a copy with the `DOSE_FIELDS` of `other`."""
        return self.model_copy(update={key: getattr(other, key) for key in DOSE_FIELDS})

    @property
    def unused_keys(self) -> dict[str, str]:
        """The keys that have no effect on this scan, each with the reason."""
        unused: dict[str, str] = {}
        if isinstance(self.views, tuple):
            unused |= dict.fromkeys(("start_deg", "arc_deg"), "a list of views gives every angle")
        if self.geometry == "slice" and self.rows > 1:
            unused["rows"] = "a slice has one row"
        if not self.scatter:
            window_keys = "energy_window_percent", "energy_resolution_percent"
            unused |= dict.fromkeys(window_keys, "only a scan with scatter = true uses this")
        if self.activity_mbq is None:
            return unused | {"heart_uptake_per_ml": "only a dose in MBq uses this"}
        return unused | {"reference_collimator": "only a dose in counts uses this"}

    @property
    def angles_deg(self) -> tuple[float, ...]:
        if isinstance(self.views, tuple):
            return self.views
        return tuple(self.start_deg + view * self.arc_deg / self.views for view in range(self.views))

    @property
    def camera(self) -> Camera:
        """The dose-independent settings, which form part of a projection's cache key."""
        return Camera(
            self.angles_deg,
            self.bins,
            self.bin_width_mm,
            row_count=self.rows if self.geometry == "volume" else None,
            attenuation=self.attenuation,
            circular=self.orbit == "circular",
            clearance_mm=self.clearance_mm,
            min_radius_mm=self.radius_mm or 0.0,
        )

    @property
    def detector(self) -> Detector:
        """The intrinsic resolution and, if `scatter` is set, the energy window."""
        window = EnergyWindow(self.energy_window_percent, self.energy_resolution_percent)
        return Detector(self.intrinsic_fwhm_mm, window if self.scatter else None)

    @property
    def reference_holes(self) -> ParallelHoles:
        """The geometry of `reference_collimator` on this detector."""
        return self.reference_collimator.compute_holes(self.intrinsic_fwhm_mm)

    @property
    def reference_counts(self) -> float | None:
        """Mean total counts with the reference collimator, or None if the dose is in MBq and seconds."""
        if self.activity_mbq is not None:
            return None
        return self.counts or _COUNTS_PER_ROW * (self.camera.row_count or 1)

    @property
    def caveats(self) -> tuple[str, ...]:
        """Limitations of this scan that are shown with every result."""
        if self.geometry == "volume":
            return ()
        return (
            "A single slice favours wide holes: it earns their whole gain in counts but pays for their blur "
            'in one direction only. Choose collimators with geometry = "volume".',
        )


def _define_override(key: str) -> Any:
    """Return the type and the field of the `Acquisition` key `key`, made optional."""
    field = copy(Acquisition.model_fields[key])
    field.default = None
    annotation: Any = Views if key == "views" else field.annotation
    field.metadata = [] if key == "views" else field.metadata
    return annotation | None, field


if TYPE_CHECKING:
    SystemAcquisition = Section
else:
    SystemAcquisition = create_model(
        "SystemAcquisition",
        __base__=Section,
        __doc__="One system's camera. An omitted key has its value in `acquisition`, which sets the dose.",
        __module__=__name__,
        **{key: _define_override(key) for key in Acquisition.model_fields if key not in DOSE_FIELDS},
    )
