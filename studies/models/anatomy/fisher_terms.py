"""The artifacts from which the forecast of generated torsos is computed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from idealobs.engine.phantom.torso_model import compute_torso_fisher_terms
from idealobs.studies.errors import InputError
from idealobs.studies.grouping import group_by
from idealobs.studies.models.anatomy.population_model import PopulationModel
from idealobs.studies.models.anatomy.spec.study import AnatomyStudy
from idealobs.studies.models.anatomy.torso_shards import estimate_anatomy_seconds
from idealobs.studies.models.artifacts import Artifact, ArtifactBuilder
from idealobs.studies.models.base import FisherTerms
from idealobs.studies.store.array_store import Arrays, ArrayStore, compute_content_key

_PATIENTS_PER_SHARD = 4
_MAX_POINTS_PER_SHARD = 16
_PROJECTIONS_PER_PATIENT = 4
"""The CPU time of one patient's finite differences, in exact projections."""
_CLINICAL_COST_FACTOR = 4
"""Scatter and clinical patients have no coarse projector."""


@dataclass(frozen=True)
class FisherTermsShard(ArtifactBuilder):
    """Builds "terms", shape (point_count, patient_count, ...), for patients `start` to `stop - 1`.

    The `points` share their patients and their scan, so each torso is voxelized once.
    """

    cache_name: ClassVar[str] = "FisherTermsShard"
    version: ClassVar[int] = 1
    progress_label: ClassVar[str] = "forecasting"

    points: tuple[AnatomyStudy, ...]
    start: int
    stop: int
    dependencies: tuple[Artifact | str, ...]

    def get_dependencies(self) -> Sequence[Artifact | str]:
        return self.dependencies

    def estimate_seconds(self, variant_count: int) -> float:
        first = self.points[0]
        seconds = estimate_anatomy_seconds(first.acquisition.camera, len(self.points))
        if first.acquisition.scatter or first.background.clinical_keys:
            seconds *= _CLINICAL_COST_FACTOR
        return (self.stop - self.start) * _PROJECTIONS_PER_PATIENT * seconds

    def build_arrays(self, variants: Sequence[Any], arrays: ArrayStore) -> Iterator[Arrays]:
        models, first = [PopulationModel(point, arrays) for point in self.points], self.points[0]
        terms = [
            compute_torso_fisher_terms(
                models[0].scan,
                [model.collimator for model in models],
                [model.patient_model for model in models],
                models[0].patient_model.draw_parameters(first.seed, case),
                1 / first.signal.severities[0],
            )
            for case in range(self.start, self.stop)
        ]
        yield {"terms": np.stack(terms, axis=1)}


def list_fisher_terms(
    points: Sequence[AnatomyStudy], arrays: ArrayStore, patient_count: int
) -> list[FisherTerms]:
    """Return the artifacts of each of `points`, for the study's first `patient_count` patients."""
    models = [PopulationModel(_check_point(point), arrays) for point in points]
    terms = {}
    for group in group_by(range(len(points)), lambda index: _get_sharing_key(models[index])).values():
        for first in range(0, len(group), _MAX_POINTS_PER_SHARD):
            indices = group[first : first + _MAX_POINTS_PER_SHARD]
            studies = tuple(points[index].model_copy(update={"pairs": 2}) for index in indices)
            dependencies = tuple(key for index in indices for key in models[index].get_dependencies())
            shards = [
                Artifact(
                    FisherTermsShard(
                        studies, start, min(start + _PATIENTS_PER_SHARD, patient_count), dependencies
                    )
                )
                for start in range(0, patient_count, _PATIENTS_PER_SHARD)
            ]
            for row_index, index in enumerate(indices):
                terms[index] = FisherTerms(shards, row_index, points[index].signal.severities[0])
    return [terms[index] for index in range(len(points))]


def _get_sharing_key(model: PopulationModel) -> str:
    study = model.study
    return compute_content_key([repr(model.scan), study.seed, study.background, study.signal])


def _check_point(point: AnatomyStudy) -> AnatomyStudy:
    if point.has_imports:
        raise InputError(
            "The forecast needs generated torsos; imported anatomies have no parameters to vary."
        )
    if point.systems[0].observer_population is not None:
        raise InputError(
            "There is no forecast for an observer that assumes another population (observer_population)."
        )
    if point.acquisition.scatter and not point.ideal.model_scatter:
        raise InputError(
            "There is no forecast for an observer that does not model scatter (ideal.model_scatter)."
        )
    if len(point.signal_variants) > 1:
        raise InputError("The forecast needs a known signal, without choices.")
    return point
