"""The interface of a projection database: generated torsos, imported phantoms or imported projections."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from idealobs.studies.models.artifacts import Artifact
from idealobs.studies.models.base import LabeledImage, SystemDescription
from idealobs.studies.store.array_store import Arrays

Activities = Mapping[str, float]
"""Each organ's activity, absolute and not as a ratio."""


class DatabaseSource(Protocol):
    """A database, as shards that are concatenated along their first axis.

    A shard holds one float32 array of shape (anatomy_count, *image_shape) for each organ and for each of
    `list_defect_keys`, all at unit activity. Its one-dimensional arrays describe the anatomies (`lv_radius`,
    `body_size`, `weight`). Shards do not depend on the dose: `compute_scale` converts them to counts.
    """

    @property
    def anatomy_count(self) -> int: ...

    @property
    def image_shape(self) -> tuple[int, ...]: ...

    def list_shards(self) -> Sequence[Artifact | str]:
        """Return the shards as artifacts or as keys of imported arrays."""

    def list_patient_shards(self) -> Sequence[Artifact | str] | None:
        """Return the shards that make the images, or None if they are the observer's own."""

    def get_scale_dependencies(self) -> Sequence[Artifact | str]:
        """Return the artifacts that `compute_scale` reads."""

    def compute_scale(self, mean_activities: Activities) -> float:
        """Return the factor from shard values to expected counts at the study's scan time."""

    def build_example_shard(self, mean_activities: Activities) -> Arrays:
        """Return a shard of anatomy 0 in approximate expected counts, without reading any artifact."""

    def render_object_images(
        self, anatomy: int, activities: Activities, severity: float, defect_index: int = 0
    ) -> Sequence[LabeledImage]:
        """Return an anatomy's activity and attenuation maps, if any. `severity=0` omits the defect."""

    def describe_system(self) -> SystemDescription: ...
