"""The database source for generated torsos, which are projected in shards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from idealobs.engine.phantom.patient import PatientSettings
from idealobs.engine.phantom.population import LATIN_HYPERCUBE_SIZE
from idealobs.engine.phantom.torso_scan import TorsoScan
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import ParallelHoles
from idealobs.studies.errors import FieldError
from idealobs.studies.models.anatomy.dose import compute_scan_scale
from idealobs.studies.models.anatomy.source import Activities
from idealobs.studies.models.anatomy.spec.acquisition import Acquisition
from idealobs.studies.models.anatomy.spec.collimator import Collimator
from idealobs.studies.models.anatomy.spec.heart import HeartPosition
from idealobs.studies.models.anatomy.spec.population import Population
from idealobs.studies.models.anatomy.torso_shards import (
    ClinicalScanTimeShard,
    ClinicalShard,
    ScanTimeShard,
    TorsoShard,
    estimate_anatomy_seconds,
)
from idealobs.studies.models.artifacts import Artifact
from idealobs.studies.models.base import LabeledImage, SystemDescription
from idealobs.studies.store.array_store import Arrays, ArrayStore

_SHARD_SIZES = (1000, 500, 200, 100, 50, 20, 10, 5, 2, 1)
_SHARD_SECONDS = 1.5
_FIRST_TRAINING_ANATOMY = 1 << 31
"""Above the index of any anatomy in a pool."""


@dataclass(frozen=True)
class Torsos:
    """The `DatabaseSource` of a generated population and one collimator."""

    seed: int
    anatomy_count: int
    population: Population
    patient_settings: PatientSettings
    acquisition: Acquisition
    dose_acquisition: Acquisition
    """Sets the scan time."""
    collimator: Collimator
    arrays: ArrayStore
    first_anatomy: int = 0
    heart_position: HeartPosition | None = None
    model_scatter: bool = True
    """If False, `list_shards` omits the scatter and `list_patient_shards` includes it."""

    @cached_property
    def scan(self) -> TorsoScan:
        """The scan that generates the images."""
        camera, detector = self.acquisition.camera, self.acquisition.detector
        return TorsoScan.from_settings(
            self.patient_settings, camera, detector, self.heart_position is not None
        )

    @property
    def observer_scan(self) -> TorsoScan:
        """The scan that the ideal observer assumes."""
        return self.scan._replace(model_scatter=self.model_scatter or not self.acquisition.scatter)

    @property
    def holes(self) -> ParallelHoles:
        return self.collimator.compute_holes(self.acquisition.intrinsic_fwhm_mm)

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.acquisition.camera.image_shape

    def check_field_of_view(self) -> None:
        """Raise `FieldError` if a typical patient's defect lies outside the detector in every view."""
        camera = self.acquisition.camera
        centroids = np.array(
            [torso.defect_centroid_mm[:2] for torso in self._create_scan_time_builder(0, 8).build_torsos()]
        )
        across_mm = centroids @ camera.bin_directions.T
        min_width_mm = 2 * np.median(np.abs(across_mm).min(axis=1))
        if (width_mm := camera.bin_count * camera.bin_width_mm) < min_width_mm:
            target = "ventricle" if self.patient_settings.centre_on_ventricle else f"{self.scan.wall} defect"
            raise FieldError(
                f"a detector {width_mm:g} mm wide cannot show the {target} in any view; "
                f"use at least {np.ceil(min_width_mm / camera.bin_width_mm):.0f} bins.",
                "acquisition",
                "bins",
            )

    def list_shard_builders(self) -> list[TorsoShard]:
        ranges = tuple(self._split_shard_ranges(self.anatomy_count))
        return list(_split_shard_builder(self._create_shard_builder(0, self.anatomy_count), ranges))

    def get_training_source(self, anatomy_count: int) -> "Torsos":
        """Return torsos of the same population that are in no pool. They do not depend on the seed."""
        return replace(
            self._patient_source, seed=0, anatomy_count=anatomy_count, first_anatomy=_FIRST_TRAINING_ANATOMY
        )

    def list_shards(self) -> Sequence[Artifact]:
        holes = self.holes
        return [Artifact(builder, holes) for builder in self.list_shard_builders()]

    def list_patient_shards(self) -> Sequence[Artifact] | None:
        return self._patient_source.list_shards() if self.observer_scan.omits_scatter else None

    def get_scale_dependencies(self) -> Sequence[Artifact]:
        if self.acquisition.reference_counts is None:
            return ()
        reference = self.dose_acquisition.reference_holes
        source = self._dose_source
        return [
            Artifact(source._create_scan_time_builder(*run), reference)
            for run in source._split_shard_ranges(LATIN_HYPERCUBE_SIZE)
        ]

    def compute_scale(self, mean_activities: Activities) -> float:
        reference = (shard.load_arrays(self.arrays) for shard in self.get_scale_dependencies())
        return compute_scan_scale(
            self.dose_acquisition, len(self.acquisition.angles_deg), mean_activities, reference
        )

    def build_example_shard(self, mean_activities: Activities) -> Arrays:
        builder = self._patient_source._create_shard_builder(0, 1)
        (built,) = builder.build_arrays([self.holes], self.arrays)
        holes, view_count = self.dose_acquisition.reference_holes, len(self.acquisition.angles_deg)
        reference = self._dose_source._create_shard_builder(0, 1).build_arrays([holes], self.arrays)
        scale = np.float32(compute_scan_scale(self.dose_acquisition, view_count, mean_activities, reference))
        return {
            name: scale * values if name in builder.source_names else values for name, values in built.items()
        }

    def render_object_images(
        self, anatomy: int, activities: Activities, severity: float, defect_index: int = 0
    ) -> Sequence[LabeledImage]:
        return self._create_shard_builder(anatomy, anatomy + 1).render_anatomy(
            activities, severity, defect_index
        )

    def describe_system(self) -> SystemDescription:
        caveats = list(self.acquisition.caveats)
        if self.scan.is_slice and self.patient_settings.centre_on_ventricle:
            caveats.append(
                "The slice passes through the centre of the left ventricle, so it misses most of an "
                "anterior or inferior defect."
            )
        return SystemDescription(self.collimator.compute_metrics(self.acquisition.intrinsic_fwhm_mm), caveats)

    @property
    def _dose_source(self) -> "Torsos":
        return replace(self._patient_source, acquisition=self.dose_acquisition)

    @property
    def _patient_source(self) -> "Torsos":
        return replace(self, model_scatter=True)

    def _split_shard_ranges(self, anatomy_count: int) -> list[tuple[int, int]]:
        # The range length depends only on the camera, so that other pools and systems reuse the shards.
        seconds = estimate_anatomy_seconds(self.acquisition.camera, collimator_count=3)
        size = next((size for size in _SHARD_SIZES if size * seconds <= _SHARD_SECONDS), 1)
        return [(start, min(start + size, anatomy_count)) for start in range(0, anatomy_count, size)]

    def _create_shard_builder(self, start: int, stop: int) -> TorsoShard:
        arguments = self.seed, self.first_anatomy + start, self.first_anatomy + stop, *self._settings
        clinical = self._clinical_settings
        return ClinicalShard(*arguments, *clinical) if clinical else TorsoShard(*arguments)

    def _create_scan_time_builder(self, start: int, stop: int) -> ScanTimeShard:
        # The sample is deterministic, so all studies use seed 0.
        # The uptake modes have zero mean, so they do not affect the scan time.
        uniform = replace(self, patient_settings=replace(self.patient_settings, uptake_variation=None))
        arguments, clinical = (0, start, stop, *self._settings), uniform._clinical_settings
        return ClinicalScanTimeShard(*arguments, *clinical) if clinical else ScanTimeShard(*arguments)

    @property
    def _clinical_settings(self) -> tuple[TorsoScan, HeartPosition | None] | None:
        """The additional fields of a `ClinicalShard`, or None if a `TorsoShard` suffices."""
        scan = self.observer_scan
        return (scan, self.heart_position) if scan.settings or scan.has_heart_offsets else None

    @property
    def _settings(self) -> tuple[Population, str, float, Camera]:
        return self.population, self.scan.wall, self.scan.extent, self.acquisition.camera


@lru_cache(maxsize=8)
def _split_shard_builder(builder: TorsoShard, ranges: tuple[tuple[int, int], ...]) -> tuple[TorsoShard, ...]:
    """Split `builder` at `ranges`. Cached, so that a study's systems share builders and hash each once."""
    return tuple(
        replace(builder, start=builder.start + start, stop=builder.start + stop) for start, stop in ranges
    )
