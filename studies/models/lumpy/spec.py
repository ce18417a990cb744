"""The study file for a lumpy background. Lengths are in pixels, and a width is a Gaussian sigma."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, Tag, field_validator, model_validator

from idealobs.studies.errors import FieldError
from idealobs.studies.limits import Limit
from idealobs.studies.spec.choices import (
    REJECT_BOOLEAN,
    VALUE_OR_CHOICES,
    Choices,
    check_chain_signal,
    check_choices,
    list_choices,
)
from idealobs.studies.spec.formatting import format_value
from idealobs.studies.spec.noise import GaussianNoise, PoissonNoise
from idealobs.studies.spec.section import Section, define_setting, format_suggestion
from idealobs.studies.spec.study import Study, System

MAX_VARIANT_COUNT = 256
"""The sampler's limit, repeated here because a spec must not import numba."""

_MAX_PIXEL_COUNTS = 1e9
_MAX_PEAK_TO_NOISE = 1e6
_KEYS_BY_METHOD = {
    "hamiltonian": ("target_error", "budget", "audit_every"),
    "metropolis": (
        "iterations",
        "burn_in",
        "step",
        "flips",
        "slots_per_lump",
        "start_jitter",
        "as_published",
    ),
}
_NOISE_CLASSES: dict[str, type[Section]] = {"poisson": PoissonNoise, "gaussian": GaussianNoise}


class LumpyBackground(Section):
    """A Poisson number of Gaussian lumps, each placed uniformly in the field of view."""

    kind: Literal["lumpy"] = define_setting("lumpy", "The kind of background.")
    field_of_view: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = define_setting(
        (64, 64), "The image's sides: two, or three for a volume.", unit="pixels", min_length=2, max_length=3
    )
    mean_lumps: float = define_setting(25.0, "Mean number of lumps.", ge=0)
    amplitude: float = define_setting(1.0, "A lump's peak value in the object.", ge=1e-9, le=1e9)
    width: float = define_setting(7.0, "A lump's sigma.", unit="pixels", ge=0.25, le=1e4)


_Width = Annotated[float, Field(ge=0.25, le=1e4), REJECT_BOOLEAN]
_Centre = tuple[float, ...]
_Amplitude = Annotated[float, Field(ge=-1e9, le=1e9), REJECT_BOOLEAN]


class AmplitudeChoices(Choices[_Amplitude]):
    """Equally likely amplitudes, unknown to the observer."""


class WidthChoices(Choices[_Width]):
    """Equally likely widths, unknown to the observer."""


class CentreChoices(Choices[_Centre]):
    """Equally likely centres, unknown to the observer. Two or more add LROC results."""


class SignalVariant(NamedTuple):
    """One combination of the signal's choices."""

    amplitude: float
    width: float
    centre: tuple[float, ...]


class LumpySignal(Section):
    """A Gaussian signal. A key is known to the observer unless it has choices."""

    amplitude: Annotated[
        Annotated[_Amplitude, Tag("a value")] | Annotated[AmplitudeChoices, Tag("a table")], VALUE_OR_CHOICES
    ] = define_setting(0.1, "Peak value in the object; negative for a cold spot.")
    width: Annotated[
        Annotated[_Width, Tag("a value")] | Annotated[WidthChoices, Tag("a table")], VALUE_OR_CHOICES
    ] = define_setting(3.0, "The signal's sigma, at least 0.25.", unit="pixels")
    centre: (
        Annotated[
            Annotated[_Centre, Tag("a value")] | Annotated[CentreChoices, Tag("a table")], VALUE_OR_CHOICES
        ]
        | None
    ) = define_setting(
        None, "Its position along each side of the field; by default the middle.", unit="pixels"
    )


class LumpySystem(System):
    """A system with a Gaussian response."""

    width: float = define_setting(0.5, "Sigma of the response.", unit="pixels", ge=0, le=1e4)
    height: float = define_setting(
        40.0, "Integral of the response, that is, the sensitivity.", role="dose", ge=1e-9, le=1e12
    )
    reference_width: float | None = define_setting(
        None,
        "Makes the height follow the width squared, as a collimator's does: `height` holds at this width.",
        unit="pixels",
        ge=0.01,
    )

    @model_validator(mode="after")
    def _check_reference_width(self) -> Self:
        if self.reference_width is not None and self.width < 0.01:
            raise FieldError("collects no counts when height follows width; use at least 0.01.", "width")
        return self

    @property
    def sensitivity(self) -> float:
        """The height at this system's own width."""
        return self.height * (self.width / self.reference_width) ** 2 if self.reference_width else self.height


class LumpyIdeal(Section):
    """How the ideal observer's score is computed."""

    method: Literal["hamiltonian", "metropolis"] = define_setting(
        "hamiltonian", "The default sees only the image. The chain of Kupinski et al. starts at the truth."
    )
    target_error: float = define_setting(
        0.1, "Hamiltonian: run each image until the standard error of log L is this small.", ge=0.001, le=10
    )
    budget: int = define_setting(
        1_000_000, "Hamiltonian: the most steps to spend on an image.", unit="steps", ge=20_000, le=10**10
    )
    audit_every: int = define_setting(
        25, "Hamiltonian: rerun one pair in so many from the true lumps; 0 for no audit.", unit="pairs", ge=0
    )
    iterations: int = define_setting(150_000, "Metropolis: iterations that count.", ge=100, le=10**10)
    burn_in: int = define_setting(500, "Metropolis: iterations dropped first.", ge=0, le=10**10)
    step: float = define_setting(
        0.1, "Metropolis: sigma of a lump's move.", unit="lump widths", gt=0, le=1000
    )
    flips: float = define_setting(
        0.04, "Metropolis: mean number of slots flipped in an iteration.", ge=0, le=1
    )
    slots_per_lump: int = define_setting(
        100, "Metropolis: slots for each true or expected lump.", ge=2, le=10**6
    )
    start_jitter: float = define_setting(
        0.05, "Metropolis: sigma of the start about the true centres.", unit="pixels", ge=0, le=1e4
    )
    as_published: bool = define_setting(
        False, "Metropolis: use the printed acceptance ratio, which has the wrong prior on the lump count."
    )
    repeats: int = define_setting(
        1, "Score the same images with this many chain seeds, to see the AUC's spread.", ge=1, le=20
    )

    @property
    def unused_keys(self) -> dict[str, str]:
        return {
            key: f'only method = "{method}" uses this'
            for method, keys in _KEYS_BY_METHOD.items()
            if method != self.method
            for key in keys
        }


class LumpyStudy(Study):
    """Detection of a signal on a lumpy background."""

    kind: ClassVar[str] = "lumpy"
    summary_hooks: ClassVar[str] = "idealobs.studies.models.lumpy.summary:LumpySummaryHooks"

    background: LumpyBackground = define_setting(..., "The random object.")
    signal: LumpySignal = define_setting(LumpySignal(), "What the observer looks for.")
    noise: PoissonNoise | GaussianNoise = define_setting(PoissonNoise(), "The detector's noise.")
    systems: Sequence[LumpySystem] = define_setting(..., "The designs to compare.", min_length=1)
    ideal: LumpyIdeal = define_setting(LumpyIdeal(), "How the ideal observer's score is computed.")

    @field_validator("noise", mode="before")
    @classmethod
    def _select_noise_class(cls, table: Any) -> Any:
        """Selected here, so that validation errors are reported only for the specified `kind`."""
        if not isinstance(table, dict):
            return table
        kind = str(table.get("kind", "poisson"))
        if kind not in _NOISE_CLASSES:
            raise FieldError(
                f"unknown kind {kind!r}; {format_suggestion(kind, list(_NOISE_CLASSES))}", "kind"
            )
        return _NOISE_CLASSES[kind].model_validate(table)

    @model_validator(mode="after")
    def _check_signal(self) -> Self:
        field = self.background.field_of_view
        self._check_variants()
        if any(len(centre) != len(field) for centre in self.signal_centres):
            raise FieldError(
                f"give {len(field)} numbers, one for each side of the field.", "signal", "centre"
            )
        if not all(
            0 <= coordinate <= side
            for centre in self.signal_centres
            for coordinate, side in zip(centre, field, strict=True)
        ):
            raise FieldError(f"lies outside the field; keep it within {list(field)}.", "signal", "centre")
        if isinstance(self.noise, PoissonNoise):
            self._check_cold_signal()
            self._check_counts()
        else:
            self._check_noise_is_resolved(self.noise.sd)
        return self

    def _check_variants(self) -> None:
        variant_count = math.prod(map(len, self._list_signal_choices()))
        check_choices(self.signal, self.sweep, variant_count, MAX_VARIANT_COUNT)
        check_chain_signal(self.ideal.method, variant_count)

    def _check_cold_signal(self) -> None:
        depth, name = max(
            (-self.compute_imaged_blob(variant, system)[0], system.name)
            for variant, system in product(self.signal_variants, self.systems)
        )
        if depth > self.stray_counts:
            raise FieldError(
                f"where there are no lumps, system {name!r} would have a negative Poisson mean; set "
                f"noise.stray_counts to at least {depth * 1.005:.3g}, or use Gaussian noise.",
                "signal",
                "amplitude",
            )

    def _check_counts(self) -> None:
        for number, system in enumerate(self.systems):
            if (peak := self._compute_max_peak(system)) > _MAX_PIXEL_COUNTS:
                message = f"gives {peak:.3g} counts in a pixel; keep that below {_MAX_PIXEL_COUNTS:.0e}."
                raise FieldError(message, "systems", number, "height")

    def _check_noise_is_resolved(self, sd: float) -> None:
        min_sd = max(map(self._compute_max_peak, self.systems)) / _MAX_PEAK_TO_NOISE
        if sd < min_sd:
            message = f"is too small beside the images for the arithmetic; use at least {min_sd * 1.005:.3g}."
            raise FieldError(message, "noise", "sd")

    def _compute_max_peak(self, system: LumpySystem) -> float:
        blobs: list[LumpyBackground | SignalVariant] = [self.background, *self.signal_variants]
        return max(abs(self.compute_imaged_blob(blob, system)[0]) for blob in blobs)

    def check_limits(self) -> None:
        field = self.background.field_of_view
        Limit.PIXELS.check_amount(math.prod(field), "background", "field_of_view")
        Limit.MEAN_LUMPS.check_amount(self.background.mean_lumps, "background", "mean_lumps")
        # After the size check, because it allocates an array of the field's size.
        if isinstance(self.noise, GaussianNoise):
            self.noise.check_field(field)

    def compute_imaged_blob(
        self, blob: LumpyBackground | SignalVariant, system: LumpySystem
    ) -> tuple[float, float]:
        """The peak and the width of a lump, or of the signal, in a system's images."""
        width = math.hypot(blob.width, system.width)
        spreading = (blob.width / width) ** len(self.background.field_of_view)
        return blob.amplitude * system.sensitivity * spreading, width

    @property
    def signal_centres(self) -> tuple[tuple[float, ...], ...]:
        """The possible centres in pixels, in the order of their location indices."""
        centre = self.signal.centre
        if centre is None:
            return (tuple(side / 2 for side in self.background.field_of_view),)
        return centre.choices if isinstance(centre, Choices) else (centre,)

    @property
    def location_names(self) -> list[str]:
        return [f"({', '.join(map(format_value, centre))})" for centre in self.signal_centres]

    @property
    def variant_locations(self) -> list[int]:
        centres = self.signal_centres
        return [centres.index(variant.centre) for variant in self.signal_variants]

    @property
    def signal_variants(self) -> list[SignalVariant]:
        """Every combination of the signal's choices; one for a known signal."""
        return [SignalVariant(*values) for values in product(*self._list_signal_choices())]

    def _list_signal_choices(self) -> list[tuple[Any, ...]]:
        return [list_choices(self.signal.amplitude), list_choices(self.signal.width), self.signal_centres]

    @property
    def stray_counts(self) -> float:
        return (self.noise.stray_counts or 0.0) if isinstance(self.noise, PoissonNoise) else 0.0
