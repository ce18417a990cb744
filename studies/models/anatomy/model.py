"""One system imaging patients from a pool of anatomies."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.database.activity import ActivityPrior
from idealobs.engine.database.database import Database
from idealobs.engine.noise import PoissonNoise
from idealobs.engine.random_streams import Stream, create_rng, has_signal, sample_variant_index
from idealobs.studies.errors import FieldError, InputError, attach_error_source
from idealobs.studies.file_access import FileAccess
from idealobs.studies.models.anatomy import imported, methods_text, patients
from idealobs.studies.models.anatomy.example_images import render_example
from idealobs.studies.models.anatomy.observers.database_chain import DatabaseChainObserver
from idealobs.studies.models.anatomy.observers.database_sum import DatabaseSumObserver
from idealobs.studies.models.anatomy.pool import SIZES, MappedPool, Pool, build_activity_prior
from idealobs.studies.models.anatomy.projection_images import build_projection_image
from idealobs.studies.models.anatomy.source import Activities, DatabaseSource
from idealobs.studies.models.anatomy.source_factory import create_source
from idealobs.studies.models.anatomy.spec.study import AnatomyStudy
from idealobs.studies.models.anatomy.torsos import Torsos
from idealobs.studies.models.anatomy.training import DatabaseTrainedModel
from idealobs.studies.models.artifacts import Artifact
from idealobs.studies.models.base import (
    POPULATION,
    Cases,
    FisherTerms,
    ImportPreview,
    LabeledImage,
    Model,
    SystemDescription,
)
from idealobs.studies.models.text_templates import Sentence
from idealobs.studies.spec.study import Study
from idealobs.studies.store.array_store import Arrays, ArrayStore

DEFAULT_STRAY_FRACTION = 1e-3
_OBSERVER_BY_METHOD = {"sum": DatabaseSumObserver, "metropolis": DatabaseChainObserver}


class Patient(NamedTuple):
    """A case's truth."""

    anatomy: int
    """The index in the pool; negative for a training torso, which is in no pool."""
    activities: Activities


class AnatomyModel(DatabaseTrainedModel):
    """Patients are drawn from the pool by weight, with activities from their prior."""

    score_version: ClassVar[int] = 2
    max_pixels_per_batch: ClassVar[int] = 2_000_000

    @classmethod
    def create_model(cls, study: AnatomyStudy, arrays: ArrayStore) -> Model[AnatomyStudy]:
        from idealobs.studies.models.anatomy.population_model import (
            PopulationModel,  # It imports this module.
        )

        return (PopulationModel if POPULATION in study.protocols else cls)(study, arrays)

    @classmethod
    def resolve_imports(cls, study: AnatomyStudy, arrays: ArrayStore, access: FileAccess) -> AnatomyStudy:
        resolved = imported.resolve_imports(study, arrays, access)
        with attach_error_source():
            for point in resolved.points:
                assert isinstance(point.study, AnatomyStudy)
                cls(point.study, arrays)._check_settings()
        return resolved

    @classmethod
    def preview_imports(cls, study: AnatomyStudy, arrays: ArrayStore, access: FileAccess) -> ImportPreview:
        from idealobs.studies.models.anatomy.preview import preview_study  # Workers do not need it.

        (table, images), resolved = preview_study(study, arrays, access)
        return ImportPreview(table, images, resolved)

    @classmethod
    def export_imports(cls, study: AnatomyStudy, arrays: ArrayStore, output_directory: Path) -> Study:
        from idealobs.studies.models.anatomy.data_export import export_imported_data  # As above.

        return export_imported_data(study, arrays, output_directory)

    @property
    def has_training_cases(self) -> bool:
        return not self.study.has_imports

    def _check_settings(self) -> None:
        if isinstance(self.source, Torsos):
            self.source.check_field_of_view()
        elif self.study.ideal.as_published and not set(SIZES) <= set(self._example):
            raise FieldError(
                "the published chain steps in lv_radius and body_size; add both to the imported files, "
                "or use the corrected chain.",
                "ideal",
                "as_published",
            )

    @cached_property
    def source(self) -> DatabaseSource:
        """The source of the projections: generated torsos, imported phantoms or imported projections."""
        return create_source(self.study, self.arrays)

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.source.image_shape

    def create_ideal_observers(self) -> Sequence[DatabaseSumObserver]:
        return [_OBSERVER_BY_METHOD[self.study.ideal.method](self)]

    def get_noise(self) -> PoissonNoise:
        return PoissonNoise()

    def estimate_seconds_per_pair(self) -> float:
        return 2 * (5e-5 + 4e-8 * prod(self.image_shape))

    def get_dependencies(self) -> Sequence[Artifact | str]:
        patient_dependencies = self.patient_pool.list_artifacts() if self.patient_pool else ()
        return [*self.source.get_scale_dependencies(), *self.pool.list_artifacts(), *patient_dependencies]

    def get_training_dependencies(self) -> Sequence[Artifact | str]:
        return [
            *self.get_dependencies(),
            *(self.training_pool.list_artifacts() if self.training_pool else ()),
        ]

    @classmethod
    def list_fisher_terms(
        cls, points: Sequence[AnatomyStudy], arrays: ArrayStore, patient_count: int
    ) -> Sequence[FisherTerms]:
        from idealobs.studies.models.anatomy.fisher_terms import list_fisher_terms  # It imports this module.

        return list_fisher_terms(points, arrays, patient_count)

    @classmethod
    def get_patients(cls, study: AnatomyStudy, arrays: ArrayStore, case_count: int) -> Int64Array | None:
        if not study.database_protocols or (POPULATION in study.protocols and "ideal" not in study.observers):
            return None
        return patients.get_patients(study, arrays, case_count)

    @classmethod
    def get_version_caveats(cls, study: AnatomyStudy, score_version: int) -> Iterator[str]:
        if score_version == 1 and study.sweeps_camera_at_fixed_counts:
            yield (
                "The designs in this sweep had different scan times, because an earlier version gave each "
                "swept acquisition the same counts. Do not compare them; run the study again."
            )
        if score_version == 1 and study.has_linear_observer:
            yield (
                "An earlier version trained these linear observers on the test patients, so their AUCs are "
                "too high for a small pool; run the study again."
            )

    def simulate_cases(self, cases: range) -> Cases:
        return self._simulate_from_databases(self._patient_databases, cases)

    def simulate_training(self, cases: range, excluded: Sequence[int] | None = None) -> Cases:
        if excluded is not None:
            anatomies = np.arange(self.source.anatomy_count)
            if unknown := set(excluded) - set(anatomies.tolist()):
                raise InputError(
                    f"exclude_anatomies: {unknown.pop()!r} is not an index from 0 to {anatomies[-1]}."
                )
            weights = np.where(np.isin(anatomies, excluded), 0.0, self.database.weights)
            if not weights.any():
                raise InputError("exclude_anatomies leaves no anatomy of positive weight; exclude fewer.")
            databases = [database._replace(weights=weights) for database in self._patient_databases]
            return self._simulate_from_databases(databases, cases)
        if self.training_pool is None:
            raise InputError(
                "an imported pool has no separate training anatomies; give exclude_anatomies, the anatomies "
                "of the cases that you will test on, or training=False for the study's own patients."
            )
        simulated = self._simulate_from_databases(self.get_training_databases(0), cases)
        truths = [Patient(-1 - anatomy, activities) for anatomy, activities in simulated.truths]
        return simulated._replace(truths=truths)

    def _simulate_from_databases(self, databases: Sequence[Database], cases: range) -> Cases:
        seed = self.study.seed
        draws = [create_rng(seed, Stream.OBJECT, case).random(1 + len(self.organs)) for case in cases]
        uniforms = np.array(draws)
        anatomies = patients.select_anatomies(databases[0].weights, uniforms[:, 0])
        activities = self.activity_prior.sample_activities(uniforms[:, 1:])
        images, backgrounds, signals = np.empty((3, len(cases), prod(self.image_shape)))
        for i, case in enumerate(cases):
            database = databases[sample_variant_index(seed, case, len(databases))]
            backgrounds[i] = database.compute_background(anatomies[i], self.scale * activities[i])
            signals[i] = database.compute_signal(anatomies[i], self.scale * activities[i])
            mean = np.maximum(backgrounds[i] + signals[i], 0) if has_signal(case) else backgrounds[i]
            images[i] = PoissonNoise().sample_image(mean, create_rng(seed, Stream.NOISE, case))
        truths = [
            Patient(int(k), self._label_activities(a)) for k, a in zip(anatomies, activities, strict=True)
        ]
        shape = (len(cases), *self.image_shape)
        return Cases(images.reshape(shape), backgrounds.reshape(shape), signals.reshape(shape), truths)

    @property
    def fold_count(self) -> int:
        return 1 if self.training_pool else patients.count_folds(self.source.anatomy_count)

    def get_folds(self, simulated: Cases) -> Int64Array:
        if self.training_pool:
            return super().get_folds(simulated)
        return patients.assign_folds(self.database.weights)[patients.get_anatomy_indices(simulated)]

    def render_variant_signals(self, truth: Patient) -> Float64Array:
        activities = self.scale * np.array(list(truth.activities.values()))
        signals = [database.compute_signal(truth.anatomy, activities) for database in self._patient_databases]
        return np.reshape(signals, (-1, *self.image_shape))

    def get_training_databases(self, fold: int) -> list[Database]:
        """The databases hold the observer's projections, not those of `patient_pool`."""
        if self.training_pool is not None:
            return self.build_databases(
                self.training_pool.map_arrays(self.arrays), self.database.stray_counts
            )
        weights = patients.get_training_weights(self.database.weights, fold)
        return [database._replace(weights=weights) for database in self.databases]

    @classmethod
    def describe_methods(cls, point: AnatomyStudy) -> Iterable[Sentence]:
        return methods_text.describe_methods(point)

    def describe_system(self) -> SystemDescription:
        return self.source.describe_system()

    def render_preview(self) -> Sequence[LabeledImage]:
        return render_example(self, self._example)

    def render_case(self, case: int, simulated: Cases) -> Sequence[LabeledImage]:
        ((anatomy, activities),), (image,) = simulated.truths, simulated.images
        variants = self.study.signal_variants
        defect_index, severity, _ = variants[sample_variant_index(self.study.seed, case, len(variants))]
        return [
            *self.source.render_object_images(anatomy, activities, severity * has_signal(case), defect_index),
            build_projection_image("Image", image, "counts"),
        ]

    @cached_property
    def databases(self) -> list[Database]:
        """The observer's whole pool at this dose, for each signal variant. They share the organs' arrays."""
        stray_counts = self.study.noise.stray_counts
        if self.patient_pool is not None and not self.study.ideal.model_scatter:
            # The default follows the patients' projections, so that `model_scatter` changes no image.
            patient_pool = self.patient_pool.map_arrays(self.arrays)
            stray_counts = self.build_databases(patient_pool, stray_counts)[0].stray_counts
        return self.build_databases(self.mapped_pool, stray_counts)

    @property
    def database(self) -> Database:
        """The first of `databases`."""
        return self.databases[0]

    def build_databases(self, pool: MappedPool, stray_counts: float | None) -> list[Database]:
        """Scale `pool` to this dose. `stray_counts` for each bin defaults to a fraction of the mean bin."""
        prior, weights = self.activity_prior.scale_activities(self.scale), pool.descriptors["weight"]
        if stray_counts is None:
            stray_counts = (
                DEFAULT_STRAY_FRACTION
                * float(weights @ pool.totals @ prior.compute_mean())
                / prod(self.image_shape)
            )
        return [
            Database(
                pool.select_projections(defect_index), pool.totals, weights, prior, severity, stray_counts
            )
            for defect_index, severity, _ in self.study.signal_variants
        ]

    @cached_property
    def _patient_databases(self) -> list[Database]:
        if self.patient_pool is None:
            return self.databases
        databases = self.build_databases(
            self.patient_pool.map_arrays(self.arrays), self.database.stray_counts
        )
        return [database._replace(weights=self.database.weights) for database in databases]

    @property
    def organs(self) -> tuple[str, ...]:
        """The organs' names, with the heart first."""
        return tuple(self.study.background.uptakes)

    @cached_property
    def activity_prior(self) -> ActivityPrior:
        """The prior of the uptakes of `organs`, before scaling to the dose."""
        return build_activity_prior(tuple(self.study.background.uptakes.values()))

    @cached_property
    def mean_activities(self) -> Activities:
        """The prior mean activity of each organ."""
        return self._label_activities(self.activity_prior.compute_mean())

    @cached_property
    def scale(self) -> float:
        """The expected counts per unit of activity times projection value."""
        return float(self.source.compute_scale(self.mean_activities))

    @property
    def _example(self) -> Arrays:
        return self.source.build_example_shard(self.mean_activities)

    @cached_property
    def pool(self) -> Pool:
        """The builder of the observer's pool."""
        return Pool(
            tuple(self.source.list_shards()),
            self.organs,
            self.source.anatomy_count,
            prod(self.image_shape),
            self.study.defect_count,
        )

    @cached_property
    def patient_pool(self) -> Pool | None:
        """The pool that generates the images, or None if it is the observer's."""
        shards = self.source.list_patient_shards()
        return None if shards is None else replace(self.pool, shards=tuple(shards))

    @cached_property
    def training_pool(self) -> Pool | None:
        """The torsos that train the linear observers; None for imports, which are cross-fitted."""
        if not isinstance(self.source, Torsos):
            return None
        source = self.source.get_training_source(self.study.training_anatomy_count)
        return replace(self.pool, shards=tuple(source.list_shards()), anatomy_count=source.anatomy_count)

    @cached_property
    def mapped_pool(self) -> MappedPool:
        """The memory-mapped arrays of `pool`."""
        return self.pool.map_arrays(self.arrays)

    def _label_activities(self, activities: Float64Array) -> Activities:
        return dict(zip(self.organs, activities.tolist(), strict=True))
