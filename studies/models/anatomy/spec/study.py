"""A study whose backgrounds come from a database of anatomies."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, ClassVar, Self, cast

from pydantic import model_validator

from idealobs.studies.errors import FieldError
from idealobs.studies.limits import Limit
from idealobs.studies.models.anatomy.spec import defaults
from idealobs.studies.models.anatomy.spec.acquisition import DOSE_FIELDS, Acquisition
from idealobs.studies.models.anatomy.spec.background import (
    DEFAULT_ANATOMY_COUNT,
    FIXED_SUBSET_COUNT,
    AnatomyBackground,
    ProtocolName,
)
from idealobs.studies.models.anatomy.spec.consistency import check_consistency
from idealobs.studies.models.anatomy.spec.defect import (
    Defect,
    DefectVariant,
)
from idealobs.studies.models.anatomy.spec.ideal import AnatomyIdeal
from idealobs.studies.models.anatomy.spec.system import AnatomySystem
from idealobs.studies.models.anatomy.spec.unused_keys import check_unused_keys, list_ineffective_keys
from idealobs.studies.spec.noise import PoissonNoise
from idealobs.studies.spec.section import define_setting
from idealobs.studies.spec.study import Point, Study
from idealobs.studies.spec.sweep import apply_overrides

_DATABASE_PROTOCOLS: tuple[ProtocolName, ...] = ("pooled", "held_out", "matched")
_MIN_TRAINING_ANATOMY_COUNT = 500
_DEFAULT_DATABASE_SIZES = [step * 10**power for power in range(1, 9) for step in (1, 3)]


class AnatomyStudy(Study):
    """Detecting a perfusion defect in patients who differ in anatomy and in uptake."""

    kind: ClassVar[str] = "anatomy"
    summary_hooks: ClassVar[str] = "idealobs.studies.models.anatomy.summary:AnatomySummaryHooks"

    background: AnatomyBackground = define_setting(..., "The patients, and the observer's database.")
    signal: Defect = define_setting(Defect(), "The perfusion defect.")
    noise: PoissonNoise = define_setting(PoissonNoise(), "Counting noise.")
    acquisition: Acquisition = define_setting(Acquisition(), "The scan and the dose.")
    reference_acquisition: Acquisition | None = define_setting(
        None,
        "The camera that collects acquisition.counts, and so sets the scan time; by default acquisition "
        "before any sweep.",
    )
    ideal: AnatomyIdeal = define_setting(AnatomyIdeal(), "How the ideal observer is computed.")
    systems: Sequence[AnatomySystem] = define_setting(..., "The designs to compare.", min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _add_defaults(cls, tables: Any) -> Any:
        return defaults.inherit_observer_populations(defaults.add_default_uptakes(tables))

    @model_validator(mode="after")
    def _check_anatomy(self) -> Self:
        check_consistency(self)
        return self

    def resolve_acquisition(self, system: AnatomySystem) -> Acquisition:
        """Return the study's acquisition with the camera keys that `system` overrides."""
        return self.acquisition.apply_camera(system.acquisition) if system.acquisition else self.acquisition

    def _check_sizes(self, pool: int) -> None:
        if self.background.anatomies not in (None, pool):
            raise FieldError(
                f"the imported files hold {pool:,} anatomies; remove this key, and set database_sizes to "
                "give the observer fewer.",
                "background",
                "anatomies",
            )
        if (largest := max(self.database_sizes)) > pool:
            raise FieldError(
                f"{largest:,} is more than the pool's {pool:,} anatomies; use at most that.",
                "background",
                "database_sizes",
            )
        if pool == 1 and "held_out" in self.protocols:
            raise FieldError("held_out needs a pool of at least 2 anatomies.", "background", "protocols")

    def list_ineffective_keys(self) -> list[str]:
        return [*super().list_ineffective_keys(), *list_ineffective_keys(self)]

    def check_unused_keys(self) -> None:
        check_unused_keys(self)
        super().check_unused_keys()

    def describe_reduced_size(self, fraction: float) -> str:
        if self.has_imports or not self.database_protocols:
            return super().describe_reduced_size(fraction)
        anatomy_count = int(fraction * (self.pool_size or 0))
        return f'about {anatomy_count:,} anatomies, or background.protocols = ["population"],'

    def check_limits(self) -> None:
        if any(system.acquisition for system in self.systems):
            for point in self.points:
                point.study.check_limits()
            return
        if self.pool_size is not None and self.database_protocols:
            self._check_sizes(self.pool_size)
        if self.systems[0].projections is None:
            pixels = prod(self.acquisition.camera.image_shape)
            Limit.PIXELS.check_amount(pixels, "acquisition")
            Limit.PIXELS.check_amount(prod(self.dose_acquisition.camera.image_shape), "reference_acquisition")
            anatomies = max(
                (self.pool_size or 1) if self.database_protocols else 1,
                self.training_anatomy_count if self.has_linear_observer else 0,
            )
            values = anatomies * (len(self.background.uptakes) + self.defect_count) * pixels
            Limit.DATABASE_BYTES.check_amount(4 * values, "background", "anatomies")

    def _dump_sweep_base(self) -> dict[str, Any]:
        return defaults.add_swept_tables(self.to_dict(), self.sweep)

    @cached_property
    def points(self) -> tuple[Point, ...]:
        """If the sweep or a system changes the camera, its points carry the study's to set the scan time."""
        return tuple(
            point._replace(study=self._resolve_point(cast(AnatomyStudy, point.study)))
            for point in super().points
        )

    def _resolve_point(self, point: "AnatomyStudy") -> "AnatomyStudy":
        """Return `point` with its system's camera moved into `acquisition`, and with its reference camera."""
        (system,), update = point.systems, dict[str, Any]()
        if system.acquisition is not None:
            update["acquisition"] = point.resolve_acquisition(system)
            update["systems"] = [system.model_copy(update={"acquisition": None})]
        has_own_camera = system.acquisition is not None and point.acquisition.reference_counts is not None
        if self.reference_acquisition is None and (has_own_camera or self.sweeps_camera_at_fixed_counts):
            update["reference_acquisition"] = self.acquisition.replace_dose(Acquisition())
        return point.model_copy(update=update) if update else point

    @property
    def sweeps_camera_at_fixed_counts(self) -> bool:
        """Whether a swept key changes the camera while the dose is given in counts."""
        paths = [key.split(".") for key in self.sweep]
        is_swept = any(table == "acquisition" and key not in DOSE_FIELDS for table, key, *_ in paths)
        return is_swept and self.acquisition.reference_counts is not None

    @property
    def dose_acquisition(self) -> Acquisition:
        """The acquisition that sets the scan time: the reference camera, at this study's dose."""
        return (self.reference_acquisition or self.acquisition).replace_dose(self.acquisition)

    @property
    def has_linear_observer(self) -> bool:
        return not set(self.observers) <= {"ideal", "background_known"}

    @property
    def training_anatomy_count(self) -> int:
        """The number of torsos that are generated, apart from the pool, to train observers; 0 for imports."""
        return 0 if self.has_imports else max(_MIN_TRAINING_ANATOMY_COUNT, (self.pool_size or 0) // 4)

    @property
    def defect_count(self) -> int:
        """The number of defect regions, each of which has its own projections."""
        if (projections := self.systems[0].projections) is not None:
            return projections.defect_count
        return 1 if self.has_imports else len(self.signal.shapes)

    @property
    def signal_variants(self) -> list[DefectVariant]:
        """Every defect region at every severity. The severity varies fastest."""
        regions_per_location = self.defect_count // self.location_count
        return [
            DefectVariant(index, severity, index // regions_per_location)
            for index, severity in product(range(self.defect_count), self.signal.severities)
        ]

    @property
    def variant_locations(self) -> list[int]:
        return [variant.location_index for variant in self.signal_variants]

    @property
    def location_names(self) -> Sequence[str]:
        if (projections := self.systems[0].projections) is not None:
            return projections.defect_names
        return ("",) if self.has_imports else self.signal.walls

    @property
    def has_imports(self) -> bool:
        return self.background.phantoms is not None or any(system.projections for system in self.systems)

    @property
    def pool_size(self) -> int | None:
        """The number of anatomies, which for imports is known once their files have been read."""
        if (phantoms := self.background.phantoms) is not None:
            return len(phantoms.content) if phantoms.content and phantoms.path is None else None
        if (projections := self.systems[0].projections) is not None:
            return projections.outline.anatomies if projections.outline and projections.path is None else None
        return self.background.anatomies or DEFAULT_ANATOMY_COUNT

    @property
    def protocols(self) -> tuple[ProtocolName, ...]:
        if self.background.protocols is not None:
            return self.background.protocols
        if self.ideal.method == "metropolis" or self.pool_size == 1:
            return ("pooled",)
        return _DATABASE_PROTOCOLS if self.has_imports else ("population", *_DATABASE_PROTOCOLS)

    @property
    def database_protocols(self) -> tuple[ProtocolName, ...]:
        """The `protocols` that use a database."""
        return tuple(protocol for protocol in self.protocols if protocol != "population")

    @property
    def case_streams(self) -> tuple[Study, ...]:
        """Database protocols score patients of the pool; all other observers score new patients."""
        if "population" not in self.protocols or not self.database_protocols:
            return (self,)
        population = self._replace_protocols(("population",), self.observers)
        if "ideal" not in self.observers:
            return (population,)
        return population, self._replace_protocols(self.database_protocols, ("ideal",))

    def _replace_protocols(self, protocols: Sequence[str], observers: Sequence[str]) -> Study:
        changes = {"background.protocols": list(protocols), "observers": list(observers)}
        return Study.from_stored_dict(apply_overrides(self.to_dict(), changes))

    @property
    def database_sizes(self) -> tuple[int, ...]:
        """The database sizes in ascending order; empty until the imported files have been read."""
        if self.background.database_sizes is not None:
            return tuple(sorted(self.background.database_sizes))
        if (pool := self.pool_size) is None:
            return ()
        bounded = {"held_out", "matched"} <= set(self.protocols)
        return (*(size for size in _DEFAULT_DATABASE_SIZES if bounded and size < pool), pool)

    @property
    def fixed_subsets(self) -> int:
        if self.background.fixed_subsets is not None:
            return self.background.fixed_subsets
        return FIXED_SUBSET_COUNT if self.ideal.method == "sum" else 0
