"""Importing a study's files, and the database of imported projections."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.models.anatomy.source import Activities
from idealobs.studies.models.anatomy.spec.study import AnatomyStudy
from idealobs.studies.models.anatomy.staging import stage_imports
from idealobs.studies.models.base import LabeledImage, SystemDescription
from idealobs.studies.spec.imports import Outline, Projections
from idealobs.studies.store.array_store import Arrays, ArrayStore

_NOT_IMPORTED_MESSAGE = "this study's files have not been imported yet; resolve or run it first."


def resolve_imports(study: AnatomyStudy, arrays: ArrayStore, access: FileAccess) -> AnatomyStudy:
    """Return the study with content keys instead of paths. If any file is invalid, nothing is stored."""
    if not study.has_imports:
        return study
    with stage_imports(study, arrays, access) as (resolved, staging_area):
        staging_area.publish_arrays()
    return resolved


@dataclass(frozen=True)
class ImportedSource:
    """The `DatabaseSource` of a resolved `projections` table."""

    projections: Projections
    counts: float | None
    """The reference system's mean total, or None to take the values as they are."""
    arrays: ArrayStore

    @property
    def anatomy_count(self) -> int:
        return self._outline.anatomies

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self._outline.image_shape

    def list_shards(self) -> Sequence[str]:
        if self.projections.content is None:
            raise InputError(_NOT_IMPORTED_MESSAGE)
        return (self.projections.content,)

    def list_patient_shards(self) -> Sequence[str] | None:
        content = self.projections.patients_content
        return None if content is None else (content,)

    def get_scale_dependencies(self) -> Sequence[str]:
        return ()

    def compute_scale(self, mean_activities: Activities) -> float:
        """Return the unit conversion times a factor common to all systems, which preserves sensitivities."""
        if self.counts is None:
            return self.projections.counts_per_unit
        totals = self._outline.reference_counts
        reference = sum(mean_activities[organ] * total for organ, total in totals.items())
        return self.projections.counts_per_unit * self.counts / reference

    def build_example_shard(self, mean_activities: Activities) -> Arrays:
        (content,) = self.list_shards()
        first = {name: array[:1] for name, array in self.arrays[content].items()}
        return scale_shard(first, self.compute_scale(mean_activities))

    def render_object_images(
        self, anatomy: int, activities: Activities, severity: float, defect_index: int = 0
    ) -> Sequence[LabeledImage]:
        return ()

    def describe_system(self) -> SystemDescription:
        metrics = self.projections.model_dump(
            include={"fwhm_mm", "sensitivity_cpm_per_uci"}, exclude_none=True
        )
        mismatch = (
            "The patients come from other projections than the observer's, so its score is not their "
            "likelihood ratio, and its AUC is a lower bound on their ideal observer's."
        )
        return SystemDescription(metrics, (mismatch,) if self.projections.patients_content else ())

    @property
    def _outline(self) -> Outline:
        if self.projections.outline is None or self.projections.path is not None:
            raise InputError(_NOT_IMPORTED_MESSAGE)
        return self.projections.outline


def scale_shard(shard: Arrays, scale: float) -> Arrays:
    """Multiply a shard's projections by `scale`, leaving its descriptors unchanged."""
    return {name: array * np.float32(scale) if array.ndim > 1 else array for name, array in shard.items()}
