"""The database source for imported phantoms, which the SPECT projector images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from idealobs.engine.array_types import Float32Array
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import ParallelHoles
from idealobs.engine.spect.detector import Detector
from idealobs.studies.errors import InputError
from idealobs.studies.importers.phantom import Phantom
from idealobs.studies.models.anatomy.dose import compute_scan_scale
from idealobs.studies.models.anatomy.imported import scale_shard
from idealobs.studies.models.anatomy.source import Activities
from idealobs.studies.models.anatomy.spec.acquisition import Acquisition
from idealobs.studies.models.anatomy.spec.activity import HEART
from idealobs.studies.models.anatomy.spec.collimator import Collimator
from idealobs.studies.models.anatomy.spec.defect import DEFECT
from idealobs.studies.models.artifacts import Artifact, ArtifactBuilder
from idealobs.studies.models.base import LabeledImage, SystemDescription
from idealobs.studies.spec.imports import Phantoms
from idealobs.studies.store.array_store import Arrays, ArrayStore

if TYPE_CHECKING:
    from idealobs.engine.spect.projector import Volume


@dataclass(frozen=True)
class ProjectPhantom(ArtifactBuilder):
    """Builds the shard of one phantom. Its variants are collimators."""

    cache_name: ClassVar[str] = "ProjectPhantom"
    version: ClassVar[int] = 2
    progress_label: ClassVar[str] = "projecting phantoms"

    content: str
    camera: Camera
    source_count: int
    """The phantom's organs and its defect."""

    def get_dependencies(self) -> Sequence[str]:
        return (self.content,)

    def estimate_seconds(self, variant_count: int) -> float:
        return 0.1 + 0.01 * variant_count * len(self.camera.angles_deg)

    def estimate_bytes(self) -> float:
        return 4.0 * self.source_count * prod(self.camera.image_shape)

    def project_sources(self, volume: "Volume", collimators: Sequence[ParallelHoles]) -> Float32Array:
        """Return projections of shape (collimator_count, source_count, *image_shape)."""
        from idealobs.engine.spect.projector import project_volume

        return project_volume(volume, self.camera, collimators)

    def build_arrays(self, variants: Sequence[ParallelHoles], arrays: ArrayStore) -> Iterator[Arrays]:
        from idealobs.engine.spect.projector import Volume

        phantom = Phantom.from_arrays(arrays[self.content])
        organs = [phantom.labels == index + 1 for index in range(len(phantom.organs))]
        depth, height, width = phantom.voxel_mm
        volume = Volume(
            np.stack([*organs, phantom.defect]),
            phantom.attenuation_per_cm / 10,
            (depth, height, width),
            phantom.defect_slice,
        )
        descriptors = {name: np.array([value]) for name, value in phantom.descriptors.items()}
        for projections in self.project_sources(volume, variants):
            if not projections[-1].any():
                raise InputError("acquisition.bins: the detector misses a phantom's defect; use more bins.")
            yield descriptors | dict(zip((*phantom.organs, DEFECT), projections[:, np.newaxis], strict=True))


@dataclass(frozen=True)
class AcquirePhantom(ProjectPhantom):
    """A `ProjectPhantom` with a detector other than the default."""

    cache_name: ClassVar[str] = "AcquirePhantom"

    detector: Detector
    includes_scatter: bool

    def project_sources(self, volume: "Volume", collimators: Sequence[ParallelHoles]) -> Float32Array:
        from idealobs.engine.spect.acquisition import acquire_volume

        projections = acquire_volume(volume, self.camera, collimators, self.detector)
        return projections.total if self.includes_scatter else projections.primary


@dataclass(frozen=True)
class PhantomSource:
    """The `DatabaseSource` of a resolved `[background.phantoms]` table and one collimator."""

    phantoms: Phantoms
    acquisition: Acquisition
    dose_acquisition: Acquisition
    """Sets the scan time."""
    collimator: Collimator
    arrays: ArrayStore
    organ_count: int
    model_scatter: bool = True
    """If False, `list_shards` omits the scatter and `list_patient_shards` includes it."""

    @property
    def anatomy_count(self) -> int:
        return len(self._contents)

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.acquisition.camera.image_shape

    def list_shards(self) -> Sequence[Artifact]:
        return self._list_shards_for(self.acquisition, self.collimator, self.model_scatter)

    def list_patient_shards(self) -> Sequence[Artifact] | None:
        is_matched = self.model_scatter or not self.acquisition.scatter
        return None if is_matched else self._list_shards_for(self.acquisition, self.collimator)

    def get_scale_dependencies(self) -> Sequence[Artifact]:
        if self.acquisition.reference_counts is None:
            return ()
        return self._list_shards_for(self.dose_acquisition, self.acquisition.reference_collimator)

    def compute_scale(self, mean_activities: Activities) -> float:
        reference = (shard.load_arrays(self.arrays) for shard in self.get_scale_dependencies())
        return compute_scan_scale(
            self.dose_acquisition, len(self.acquisition.angles_deg), mean_activities, reference
        )

    def build_example_shard(self, mean_activities: Activities) -> Arrays:
        content, view_count = self._contents[0], len(self.acquisition.angles_deg)
        builder = self._create_builder(content, self.acquisition)
        (shard,) = builder.build_arrays(
            [self.collimator.compute_holes(self.acquisition.intrinsic_fwhm_mm)], self.arrays
        )
        holes = self.dose_acquisition.reference_holes
        reference = self._create_builder(content, self.dose_acquisition).build_arrays([holes], self.arrays)
        return scale_shard(
            shard, compute_scan_scale(self.dose_acquisition, view_count, mean_activities, reference)
        )

    def render_object_images(
        self, anatomy: int, activities: Activities, severity: float, defect_index: int = 0
    ) -> Sequence[LabeledImage]:
        if (content := self._contents[anatomy]) not in self.arrays:  # A worker may hold only the shards.
            return ()
        phantom = Phantom.from_arrays(self.arrays[content])
        z = round(phantom.defect_slice)
        uptake = np.array([0.0, *(activities[organ] for organ in phantom.organs)])[phantom.labels[z]]
        uptake -= severity * activities[HEART] * phantom.defect[z]
        return (
            build_transaxial_image("Activity", uptake, "relative activity", phantom),
            build_transaxial_image(
                "Attenuation", phantom.attenuation_per_cm[z], "attenuation (1/cm)", phantom
            ),
        )

    def describe_system(self) -> SystemDescription:
        return SystemDescription(
            self.collimator.compute_metrics(self.acquisition.intrinsic_fwhm_mm), self.acquisition.caveats
        )

    @property
    def _contents(self) -> tuple[str, ...]:
        return self.phantoms.content or ()

    def _create_builder(
        self, content: str, acquisition: Acquisition, includes_scatter: bool = True
    ) -> ProjectPhantom:
        arguments = content, acquisition.camera, self.organ_count + 1
        if acquisition.detector == Detector():
            return ProjectPhantom(*arguments)
        return AcquirePhantom(*arguments, acquisition.detector, includes_scatter)

    def _list_shards_for(
        self, acquisition: Acquisition, collimator: Collimator, includes_scatter: bool = True
    ) -> list[Artifact]:
        holes = collimator.compute_holes(acquisition.intrinsic_fwhm_mm)
        return [
            Artifact(self._create_builder(content, acquisition, includes_scatter), holes)
            for content in self._contents
        ]


def build_transaxial_image(title: str, values: NDArray[Any], quantity: str, phantom: Phantom) -> LabeledImage:
    """Return a transaxial slice of shape (y, x) as an image viewed from the feet."""
    _, height, width = phantom.voxel_mm
    labels = "patient's right to left (mm)", "front to back (mm)"
    return LabeledImage(title, values.astype(np.float64), quantity, *labels, pixel_size=(width, height))
