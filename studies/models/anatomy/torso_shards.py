"""The builders that project ranges of generated torsos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import ClassVar

import numpy as np

from idealobs.engine.array_types import Float32Array, Float64Array
from idealobs.engine.phantom.population import Sizes
from idealobs.engine.phantom.torso_geometry import Torso, build_torsos
from idealobs.engine.phantom.torso_scan import TorsoScan
from idealobs.engine.phantom.voxelization import (
    SOURCES,
    project_torso,
    select_voxel_mm,
)
from idealobs.engine.random_streams import Stream, create_rng
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import ParallelHoles
from idealobs.studies.models.anatomy.source import Activities
from idealobs.studies.models.anatomy.spec.defect import list_defect_keys
from idealobs.studies.models.anatomy.spec.heart import HeartPosition, build_distribution
from idealobs.studies.models.anatomy.spec.population import Population
from idealobs.studies.models.anatomy.torso_images import (
    render_patient_images,
    render_torso_images,
)
from idealobs.studies.models.artifacts import ArtifactBuilder
from idealobs.studies.models.base import LabeledImage
from idealobs.studies.store.array_store import Arrays, ArrayStore

_COLLIMATORS_PER_CHUNK = 32
"""Bounds a large sweep's memory. At this count the work that collimators share is negligible."""


@dataclass(frozen=True)
class TorsoShard(ArtifactBuilder):
    """Builds the projections of anatomies `start` to `stop - 1`. Its variants are collimators."""

    cache_name: ClassVar[str] = "TorsoShard"
    version: ClassVar[int] = 1
    progress_label: ClassVar[str] = "projecting anatomies"

    seed: int
    start: int
    stop: int
    population: Population
    wall: str
    extent: float
    camera: Camera

    def estimate_seconds(self, variant_count: int) -> float:
        return (self.stop - self.start) * estimate_anatomy_seconds(self.camera, variant_count)

    def estimate_bytes(self) -> float:
        return 4.0 * (self.stop - self.start) * len(self.source_names) * prod(self.camera.image_shape)

    def sample_sizes(self) -> Sizes:
        return self.population.distribution.sample_sizes(self.seed, range(self.start, self.stop))

    def build_torsos(self) -> list[Torso]:
        return build_torsos(self.sample_sizes(), self.wall, self.extent)

    def build_arrays(self, variants: Sequence[ParallelHoles], arrays: ArrayStore) -> Iterator[Arrays]:
        sizes = self.sample_sizes()
        descriptors = {"lv_radius": sizes.lv_radius_cm, "body_size": sizes.body_size_cm}
        for first in range(0, len(variants), _COLLIMATORS_PER_CHUNK):
            for sources in self.project_sources(variants[first : first + _COLLIMATORS_PER_CHUNK]):
                yield dict(zip(self.source_names, sources, strict=True)) | descriptors

    @property
    def source_names(self) -> tuple[str, ...]:
        return SOURCES

    def project_sources(self, collimators: Sequence[ParallelHoles]) -> Float32Array:
        """Return projections of shape (collimator_count, source_count, anatomy_count, *image_shape)."""
        shape = (len(collimators), len(SOURCES), self.stop - self.start, *self.camera.image_shape)
        projections = np.empty(shape, np.float32)
        for index, torso in enumerate(self.build_torsos()):
            projections[:, :, index] = project_torso(torso, self.camera, collimators)
        return projections

    def render_anatomy(
        self, activities: Activities, severity: float, defect_index: int
    ) -> list[LabeledImage]:
        """Return the activity and attenuation maps of anatomy `start`."""
        return render_torso_images(self.build_torsos()[0], activities, severity)


@dataclass(frozen=True)
class ScanTimeShard(TorsoShard):
    """Builds each source's image total for a range of the fixed sample that sets the scan time."""

    cache_name: ClassVar[str] = "ScanTimeShard"
    progress_label: ClassVar[str] = "setting the scan time"

    def estimate_bytes(self) -> float:
        return 4.0 * (self.stop - self.start) * len(self.source_names)

    def sample_sizes(self) -> Sizes:
        return self.population.distribution.sample_latin_hypercube(range(self.start, self.stop))

    def build_arrays(self, variants: Sequence[ParallelHoles], arrays: ArrayStore) -> Iterator[Arrays]:
        for shard in super().build_arrays(variants, arrays):
            yield {
                name: shard[name].reshape(self.stop - self.start, -1).sum(axis=1)
                for name in self.source_names
            }


@dataclass(frozen=True)
class ClinicalShard(TorsoShard):
    """A `TorsoShard` with a detector or patient setting. As a subclass, it leaves other cache keys intact."""

    cache_name: ClassVar[str] = "ClinicalShard"

    scan: TorsoScan
    """With uptake variation, each anatomy has its own fixed pattern of uptake."""
    heart_position: HeartPosition | None

    @property
    def source_names(self) -> tuple[str, ...]:
        return (*self.scan.organs, *list_defect_keys(len(self.scan.patient_settings.defects)))

    def sample_heart_offsets_cm(self) -> Float64Array:
        distribution = build_distribution(self.population, self.heart_position)
        return distribution.sample_heart_offsets_cm(self.seed, range(self.start, self.stop))

    def build_torsos(self) -> list[Torso]:
        return self.scan.build_torsos(self._sample_points())

    def project_sources(self, collimators: Sequence[ParallelHoles]) -> Float32Array:
        settings, points = self.scan.patient_settings, self._sample_points()
        if settings.mode_count:
            weights = map(settings.compute_anatomy_weights, self._sample_amplitudes())
            parts = (
                self.scan.project(point[None], collimators, weights=rows)
                for point, rows in zip(points, weights, strict=True)
            )
            projections = np.maximum(np.concatenate(list(parts), axis=1), 0).swapaxes(1, 2)
        else:
            projections = self.scan.project(points, collimators).swapaxes(1, 2)
        return np.ascontiguousarray(projections).reshape(*projections.shape[:3], *self.camera.image_shape)

    def render_anatomy(
        self, activities: Activities, severity: float, defect_index: int
    ) -> list[LabeledImage]:
        patient = self.scan.build_patients(self._sample_points())[0]
        return render_patient_images(
            patient, activities, self._sample_amplitudes()[0], severity, defect_index
        )

    def _sample_amplitudes(self) -> list[Float64Array]:
        """Return the amplitudes of each anatomy's uptake modes."""
        return [
            create_rng(self.seed, Stream.POPULATION, index, 1).standard_normal(
                self.scan.patient_settings.mode_count
            )
            for index in range(self.start, self.stop)
        ]

    def _sample_points(self) -> Float64Array:
        offsets_cm = [self.sample_heart_offsets_cm()] if self.scan.has_heart_offsets else []
        return np.column_stack([*self.sample_sizes()[1:], *offsets_cm])


@dataclass(frozen=True)
class ClinicalScanTimeShard(ScanTimeShard, ClinicalShard):
    """The `ScanTimeShard` of a `ClinicalShard`."""

    cache_name: ClassVar[str] = "ClinicalScanTimeShard"

    def sample_heart_offsets_cm(self) -> Float64Array:
        distribution = build_distribution(self.population, self.heart_position)
        return distribution.sample_latin_hypercube_heart_offsets_cm(range(self.start, self.stop))


def estimate_anatomy_seconds(camera: Camera, collimator_count: int) -> float:
    """Estimate one anatomy's CPU seconds: voxelization, plus per-view and per-collimator costs."""
    view_count = len(camera.angles_deg)
    if camera.row_count is None:
        return 4e-4 + view_count * (1.5e-4 + 4e-5 * collimator_count)
    voxel_mm = select_voxel_mm(camera)
    voxel_count = min(camera.row_count * camera.bin_width_mm + 150, 700) * 400 * 300 / voxel_mm**3
    return voxel_count * 1e-8 + view_count * (voxel_count * 3e-9 + 3e-5 * camera.row_count * collimator_count)
