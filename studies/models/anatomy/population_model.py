"""One system imaging the continuous population of generated torsos. Every case is a new patient."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import ClassVar

import numpy as np

from idealobs.engine.database.database import Database
from idealobs.engine.parametric.model import ObjectModel, ObjectParameters
from idealobs.engine.parametric.observer import Effort
from idealobs.engine.parametric.start_set import MAX_BIN_COUNT
from idealobs.engine.phantom.torso_model import TorsoScan, build_torso_model, build_torso_start_sets
from idealobs.engine.random_streams import has_signal, sample_variant_index
from idealobs.engine.spect.collimator import ParallelHoles
from idealobs.studies.errors import InputError
from idealobs.studies.models.anatomy.model import DEFAULT_STRAY_FRACTION, AnatomyModel
from idealobs.studies.models.anatomy.projection_images import build_projection_image
from idealobs.studies.models.anatomy.spec.heart import HeartPosition, build_distribution
from idealobs.studies.models.anatomy.spec.population import Population
from idealobs.studies.models.anatomy.spec.study import AnatomyStudy
from idealobs.studies.models.anatomy.torso_images import render_patient_images, render_torso_images
from idealobs.studies.models.anatomy.torso_shards import estimate_anatomy_seconds
from idealobs.studies.models.anatomy.torsos import Torsos
from idealobs.studies.models.anatomy.training import DatabaseTrainedModel
from idealobs.studies.models.artifacts import Artifact, ArtifactBuilder
from idealobs.studies.models.base import POPULATION, Cases, LabeledImage, SystemDescription
from idealobs.studies.models.object_based import ObjectBasedModel
from idealobs.studies.store.array_store import Arrays, ArrayStore

_START_SET_SHARD_COUNT = 4
_COARSE_COST_FRACTION = 0.2
"""The coarse projector's CPU time, relative to the exact projector's."""
_PROJECTIONS_PER_VOLUME_IMAGE = 23
_PROJECTIONS_PER_SLICE_IMAGE = 2300
"""The CPU time to score an image, in multiples of `estimate_anatomy_seconds`."""
_NO_COARSE_PROJECTOR_SECONDS, _SCATTER_SECONDS, _UPTAKE_VARIATION_SECONDS = 0.3, 0.7, 1.0
"""Further CPU times for an image, which hardly depend on the camera."""
_BYTES_PER_SOURCE_BIN = 48
"""The peak memory of scoring an image: about 12 exact projections in single precision."""
_FIRST_TRAINING_CASE = 1 << 40
"""Even, and above the index of any case of a study."""


@dataclass(frozen=True)
class StartSetShard(ArtifactBuilder):
    """Builds torsos `start` to `stop - 1` of the observer's start set. Its variants are collimators."""

    cache_name: ClassVar[str] = "StartSetShard"
    version: ClassVar[int] = 1
    progress_label: ClassVar[str] = "projecting the population observer's starting torsos"

    scan: TorsoScan
    population: Population
    heart_position: HeartPosition | None
    start: int
    stop: int

    def estimate_seconds(self, variant_count: int) -> float:
        seconds = (self.stop - self.start) * variant_count * estimate_anatomy_seconds(self.scan.camera, 1)
        return _COARSE_COST_FRACTION * seconds if self.scan.has_coarse_projector else seconds

    def estimate_bytes(self) -> float:
        bin_count = min(prod(self.scan.camera.image_shape), MAX_BIN_COUNT)
        return (
            4.0
            * (self.stop - self.start)
            * (len(self.scan.organs) + len(self.scan.patient_settings.defects))
            * bin_count
        )

    def build_arrays(self, variants: Sequence[ParallelHoles], arrays: ArrayStore) -> Iterator[Arrays]:
        distribution, indices = (
            build_distribution(self.population, self.heart_position),
            range(self.start, self.stop),
        )
        # One call for each, because the coarse projector's axial range follows the widest collimator.
        for collimator in variants:
            ((class_indices, points, components),) = build_torso_start_sets(
                self.scan, [collimator], distribution, indices
            )
            yield {"class_indices": class_indices, "points": points, "components": components}


class PopulationModel(ObjectBasedModel[AnatomyStudy], DatabaseTrainedModel):
    """It shares the scan time and the linear observers' training torsos with `AnatomyModel`."""

    score_version: ClassVar[int] = AnatomyModel.score_version
    max_pixels_per_batch: ClassVar[int] = AnatomyModel.max_pixels_per_batch
    ideal_protocol = POPULATION

    @cached_property
    def _pool_model(self) -> AnatomyModel:
        return AnatomyModel(self.study, self.arrays)

    @property
    def _torsos(self) -> Torsos:
        assert isinstance(self._pool_model.source, Torsos)
        return self._pool_model.source

    @property
    def scan(self) -> TorsoScan:
        """The patient settings, the camera and the detector that generate the images."""
        return self._torsos.scan

    @property
    def collimator(self) -> ParallelHoles:
        return self._torsos.holes

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.scan.camera.image_shape

    @property
    def effort(self) -> Effort:
        return self.scan.default_effort

    @cached_property
    def patient_model(self) -> ObjectModel:
        return self._build_object_model(self.scan, self.study.background.population, self._stray_counts)

    @cached_property
    def observer_model(self) -> ObjectModel:
        return self._build_object_model(
            self._torsos.observer_scan, self._observer_population, self._stray_counts
        )

    @property
    def is_observer_matched(self) -> bool:
        has_same_population = self._observer_population == self.study.background.population
        return has_same_population and not self._torsos.observer_scan.omits_scatter

    @property
    def _observer_population(self) -> Population:
        return self.study.systems[0].observer_population or self.study.background.population

    def _build_object_model(
        self, scan: TorsoScan, population: Population, stray_counts: float
    ) -> ObjectModel:
        pool_model = self._pool_model
        return build_torso_model(
            scan,
            self.collimator,
            build_distribution(population, self.study.background.heart_position),
            pool_model.organs,
            pool_model.activity_prior,
            pool_model.scale,
            self.study.signal.severities,
            stray_counts,
        )

    @cached_property
    def _stray_counts(self) -> float:
        """By default a fraction of the mean bin of each sex's median patient."""
        if self.study.noise.stray_counts is not None:
            return self.study.noise.stray_counts
        model, mean_bin = self._build_object_model(self.scan, self.study.background.population, 0.0), 0.0
        # The cheapest components omit the uptake modes, which `combine_components` requires.
        has_modes = self.scan.patient_settings.mode_count > 0
        compute_components = model.compute_components if has_modes else model.compute_cheapest_components
        for prior in model.classes:
            values = prior.compute_values(np.zeros(prior.dimension))
            (components,) = compute_components(values[None, : model.nonlinear_count])
            mean_bin += prior.weight * float(model.combine_components(values, components)[0].mean())
        return DEFAULT_STRAY_FRACTION * mean_bin

    def get_dependencies(self) -> Sequence[Artifact | str]:
        return self._pool_model.source.get_scale_dependencies()

    def get_start_set_dependencies(self) -> Sequence[Artifact]:
        size, population = self.scan.start_set_size // _START_SET_SHARD_COUNT, self._observer_population
        scan, position = self._torsos.observer_scan, self.study.background.heart_position
        return [
            Artifact(StartSetShard(scan, population, position, start, start + size), self.collimator)
            for start in range(0, self.scan.start_set_size, size)
        ]

    def estimate_seconds_per_pair(self) -> float:
        return 2 * (estimate_anatomy_seconds(self.scan.camera, 1) + 4e-8 * prod(self.image_shape))

    def estimate_scoring_seconds_per_pair(self) -> float:
        scan = self._torsos.observer_scan
        count = _PROJECTIONS_PER_SLICE_IMAGE if scan.is_slice else _PROJECTIONS_PER_VOLUME_IMAGE
        return count * self.estimate_seconds_per_pair() + 2 * (
            _NO_COARSE_PROJECTOR_SECONDS * (not scan.has_coarse_projector)
            + _SCATTER_SECONDS * (scan.detector.window is not None and scan.model_scatter)
            + _UPTAKE_VARIATION_SECONDS * (scan.patient_settings.mode_count > 0)
        )

    def estimate_scoring_bytes(self) -> float:
        return _BYTES_PER_SOURCE_BIN * self.scan.patient_settings.source_count * prod(self.image_shape)

    def simulate_training(self, cases: range, excluded: Sequence[int] | None = None) -> Cases:
        if excluded is not None:
            raise InputError("exclude_anatomies: every case of a population is a new patient; remove it.")
        return self.simulate_cases(
            range(_FIRST_TRAINING_CASE + cases.start, _FIRST_TRAINING_CASE + cases.stop, cases.step)
        )

    def get_training_dependencies(self) -> Sequence[Artifact | str]:
        pool = self._pool_model.training_pool
        assert pool is not None
        return [*self.get_dependencies(), *pool.list_artifacts()]

    def get_training_databases(self, fold: int) -> list[Database]:
        pool = self._pool_model.training_pool
        assert pool is not None
        return self._pool_model.build_databases(pool.map_arrays(self.arrays), self._stray_counts)

    def describe_system(self) -> SystemDescription:
        return self._pool_model.describe_system()

    def render_preview(self) -> Sequence[LabeledImage]:
        return self._pool_model.render_preview()

    def render_case(self, case: int, simulated: Cases) -> Sequence[LabeledImage]:
        variant_index = sample_variant_index(self.study.seed, case, len(self.study.signal_variants))
        return [
            *self._render_torso(simulated.truths[0], has_signal(case) * (1 + variant_index)),
            build_projection_image("Image", simulated.images[0], "counts"),
        ]

    def render_fit(self, parameters: ObjectParameters, hypothesis: int) -> Sequence[LabeledImage]:
        return [
            labeled_image._replace(title=f"Fitted {labeled_image.title[0].lower()}{labeled_image.title[1:]}")
            for labeled_image in self._render_torso(parameters, hypothesis)
        ]

    def _render_torso(self, parameters: ObjectParameters, hypothesis: int) -> Sequence[LabeledImage]:
        size_count, pool_model = self.patient_model.nonlinear_count, self._pool_model
        point, uptakes, amplitudes = np.split(
            parameters.values, [size_count, size_count + len(pool_model.organs)]
        )
        levels = np.where(pool_model.activity_prior.is_ratio, uptakes * uptakes[0], uptakes)
        activities = dict(zip(pool_model.organs, levels, strict=True))
        defect_index, severity, _ = self.study.signal_variants[max(hypothesis - 1, 0)]
        severity *= hypothesis > 0
        if self.scan.settings is None:
            return render_torso_images(self.scan.build_torsos(point[None])[0], activities, severity)
        return render_patient_images(
            self.scan.build_patients(point[None])[0], activities, amplitudes, severity, defect_index
        )
