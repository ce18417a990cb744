"""The ideal observer that sums the likelihood over the anatomies of a database."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import softmax

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.database.candidates import Evidence
from idealobs.engine.database.database import Database
from idealobs.engine.database.exact_sum import compute_evidence
from idealobs.engine.database.protocols import HELD_OUT, POOLED, DatabaseSelection, SampledDatabases
from idealobs.engine.database.subspace_index import SubspaceIndex
from idealobs.engine.database.sum_error import estimate_sum_error
from idealobs.engine.goodness_of_fit import passes_deviance_test
from idealobs.engine.scores import Flag, Scores
from idealobs.studies.errors import InputError
from idealobs.studies.models.anatomy.patients import get_anatomy_indices
from idealobs.studies.models.anatomy.pool import SubspaceIndexBuilder
from idealobs.studies.models.anatomy.projection_images import build_projection_image
from idealobs.studies.models.artifacts import Artifact
from idealobs.studies.models.base import FIXED, Arm, Cases, Inspection, LabeledImage, Scoring
from idealobs.studies.observers.base import Observer, check_counts, get_score
from idealobs.studies.observers.scanning import combine_variant_scores

if TYPE_CHECKING:
    from idealobs.studies.models.anatomy.model import AnatomyModel  # noqa: F401

_MAX_TERMS_PER_CHUNK = 1_000_000
_IMAGES_PER_CHUNK_RANGE = 16, 128
_MAX_BIN_VISITS_PER_CHUNK = 500_000_000
_MIN_INDEXED_ANATOMIES = 300
_MIN_INDEXED_VALUES = 300_000
_MAX_LISTED_ANATOMIES = 10


class DatabaseSumObserver(Observer["AnatomyModel"]):
    """Each arm draws its database from the pool by one protocol, at one size."""

    @cached_property
    def choices(self) -> list[DatabaseSelection]:
        """The database protocol and size of each arm."""
        study, pool_size = self.model.study, self.model.source.anatomy_count
        sizes, repeats = study.database_sizes, range(1, study.fixed_subsets + 1)
        return [
            *(DatabaseSelection(protocol, size) for protocol in study.database_protocols for size in sizes),
            *(
                DatabaseSelection(HELD_OUT, size, repeat)
                for size in sizes
                if size < pool_size
                for repeat in repeats
            ),
        ]

    def list_arms(self) -> Sequence[Arm]:
        is_matched = self.model.patient_pool is None
        return [
            Arm(
                "ideal",
                choice.size,
                FIXED if choice.fixed_index else choice.protocol,
                choice.fixed_index,
                is_matched and choice.contains_every_patient(self.model.source.anatomy_count),
            )
            for choice in self.choices
        ]

    def get_dependencies(self) -> Sequence[Artifact | str]:
        return [
            Artifact(builder) for builder in self._index_builders[:: len(self.model.study.signal.severities)]
        ]

    def estimate_seconds_per_pair(self) -> float:
        bin_count = prod(self.model.image_shape)
        seconds = 2e-4 + self.model.source.anatomy_count * (9e-8 + 2e-10 * bin_count) + 2e-7 * bin_count
        return 2 * len(self.model.study.signal_variants) * seconds

    def score_cases(self, cases: range, simulated: Cases) -> Scoring:
        """The true anatomy determines only which databases contain it; no score uses any other truth."""
        return self._score_choices(self.choices, cases, get_anatomy_indices(simulated), simulated.images)

    def check_images(self, images: Float64Array) -> None:
        if images.shape[1:] != (shape := self.model.image_shape):
            raise InputError(f"the images have the shape {images.shape[1:]}, but this system's is {shape}.")
        check_counts(images)

    def score_images(self, image_indices: range, images: Float64Array) -> Scoring:
        whole_pool = DatabaseSelection(POOLED, self.model.source.anatomy_count)
        return self._score_choices([whole_pool], image_indices, np.full(len(images), -1), images)

    def inspect_case(self, case: int, arm: Arm) -> Iterator[Inspection]:
        cases = range(case, case + 1)
        simulated = self.model.simulate_cases(cases)
        labeled_images = self.model.render_case(case, simulated)
        yield Inspection(labeled_images)
        patients, choice = get_anatomy_indices(simulated), self.choices[self.list_arms().index(arm)]
        draws = SampledDatabases(
            [choice], self.model.study.seed, cases, patients, self.model.database.weights
        )
        yield from self._inspect_image(
            draws, case, int(patients[0]), simulated.images[0].ravel(), labeled_images
        )

    def _inspect_image(
        self,
        draws: SampledDatabases,
        case: int,
        patient: int,
        image: Float64Array,
        labeled_images: Sequence[LabeledImage],
    ) -> Iterator[Inspection]:
        """Yield the diagnostics of `image`, shape (bin_count,), for the only database of `draws`."""
        sums = [self._compute_sums(index, draws, image[None]) for index in range(len(self.model.databases))]
        variant_index = int(np.argmax([scores.values[0, 0] for scores, _ in sums]))
        scores, evidence = (
            self._combine_variants([scores for scores, _ in sums], None),
            sums[variant_index][1],
        )
        is_member = np.isin(evidence.flat_indices, draws.get_members(0, 0))
        log_terms = np.where(is_member, np.logaddexp(*evidence.log_terms), -np.inf)
        fitted = evidence.compute_mean_image(self.model.databases[variant_index], int(log_terms.argmax()))
        yield Inspection(
            [*labeled_images, self._label_fitted_background(fitted)],
            likeliest=self._tabulate_anatomies(evidence.flat_indices, softmax(log_terms), patient),
            score=get_score(scores, 0, 0),
        )

    def _score_choices(
        self, choices: Sequence[DatabaseSelection], cases: range, patients: Int64Array, images: Float64Array
    ) -> Scoring:
        """Return one row for each of `choices`. In `patients`, -1 denotes an unknown anatomy."""
        database = self.model.database
        images = np.require(images.reshape(len(images), -1), np.float64, ["C", "W"])
        anatomy_count, bin_count = database.projections[0].shape
        chunk_size = int(np.clip(_MAX_TERMS_PER_CHUNK // anatomy_count, *_IMAGES_PER_CHUNK_RANGE))
        chunk_size = max(1, min(chunk_size, _MAX_BIN_VISITS_PER_CHUNK // (anatomy_count * bin_count)))
        parts = []
        for start in range(0, len(cases), chunk_size):
            chunk = slice(start, start + chunk_size)
            draws = SampledDatabases(
                choices, self.model.study.seed, cases[chunk], patients[chunk], database.weights
            )
            parts.append((yield from self._score_chunk(draws, cases[chunk], images[chunk])))
        return Scores.concatenate_scores(parts, axis=1)

    def _score_chunk(self, draws: SampledDatabases, cases: range, images: Float64Array) -> Scoring:
        variant_scores = []
        for variant_index in range(len(self.model.databases)):
            variant_scores.append(self._compute_sums(variant_index, draws, images)[0])
            yield None
        return self._combine_variants(variant_scores, cases if draws.has_patients else None)

    def _combine_variants(self, variant_scores: Sequence[Scores], cases: range | None) -> Scores:
        """An image is a poor fit only if no variant fits it. `cases` is None for external images."""
        values, _, flags = (np.stack(arrays, axis=-1) for arrays in zip(*variant_scores, strict=True))
        scores = combine_variant_scores(self.model, cases, values)
        scores.errors[:], scores.flags[:] = self._sum_error, np.bitwise_and.reduce(flags, axis=-1)
        return scores

    def _compute_sums(
        self, variant_index: int, draws: SampledDatabases, images: Float64Array
    ) -> tuple[Scores, Evidence]:
        """Score `images`, shape (image_count, bin_count), and flag those that fail the goodness of fit."""
        database = self.model.databases[variant_index]
        subspace_index = self._subspace_indices[variant_index] if self._index_builders else None
        evidence = compute_evidence(database, images, draws.subsets, subspace_index)
        scores = Scores.from_exact_values(draws.compute_log_ratios(evidence))
        is_complete = [choice.contains_every_patient(len(database.weights)) for choice in draws.selections]
        if any(is_complete):
            fitted = (
                evidence.compute_mean_image(database, best) for best in evidence.find_best_fits(database)
            )
            is_poor_fit = [
                not passes_deviance_test(mean, image) for mean, image in zip(fitted, images, strict=True)
            ]
            scores.flags[np.ix_(is_complete, is_poor_fit)] = Flag.POOR_FIT
        if (held_out := DatabaseSelection(HELD_OUT, self.model.study.database_sizes[-1])) in draws.selections:
            row = draws.selections.index(held_out)
            scores.flags[row, self._find_poor_fits(database, draws, row, evidence, images)] = Flag.POOR_FIT
        return scores, evidence

    def _find_poor_fits(
        self, database: Database, draws: SampledDatabases, row: int, evidence: Evidence, images: Float64Array
    ) -> list[int]:
        """Return the indices of the images that the best anatomy in the database of `row` does not fit."""
        is_member = np.zeros((len(images), len(database.weights)), np.bool_)
        members = draws.subsets.nestings[0].permutations[:, : draws.selections[row].size]
        np.put_along_axis(is_member, members, True, axis=1)
        mask = is_member.take(evidence.flat_indices)
        fits = Evidence(
            evidence.flat_indices[mask], evidence.log_terms[:, mask], evidence.activities[:, mask]
        )
        best_fits = fits.find_best_fits(database)
        indices = fits.flat_indices[best_fits] // len(database.weights)
        return [
            index
            for index, best in zip(indices.tolist(), best_fits, strict=True)
            if not passes_deviance_test(fits.compute_mean_image(database, best), images[index])
        ]

    @cached_property
    def _index_builders(self) -> list[SubspaceIndexBuilder]:
        """One for each signal variant; empty for a pool small enough to screen exhaustively."""
        pool, study = self.model.pool, self.model.study
        if (
            pool.anatomy_count < _MIN_INDEXED_ANATOMIES
            or pool.anatomy_count * pool.bin_count < _MIN_INDEXED_VALUES
        ):
            return []
        uptakes = tuple(study.background.uptakes.values())
        return [
            SubspaceIndexBuilder(pool, uptakes, variant.defect_index) for variant in study.signal_variants
        ]

    @cached_property
    def _subspace_indices(self) -> list[SubspaceIndex]:
        return [builder.map_arrays(self.model.arrays) for builder in self._index_builders]

    @cached_property
    def _sum_error(self) -> float:
        return max(map(estimate_sum_error, self.model.databases))

    def _label_fitted_background(self, fitted: Float64Array) -> LabeledImage:
        image = fitted.reshape(self.model.image_shape)
        return build_projection_image("Fitted background", image, "expected counts")

    def _tabulate_anatomies(
        self, anatomies: Int64Array, probabilities: Float64Array, patient: int
    ) -> list[Mapping[str, float]]:
        """Return table rows for the `anatomies` with the highest `probabilities`."""
        order = np.argsort(-probabilities, kind="stable")[:_MAX_LISTED_ANATOMIES]
        order = order[probabilities[order] > 0]
        rows: list[Mapping[str, float]] = []
        for anatomy, probability in zip(
            anatomies[order].tolist(), probabilities[order].tolist(), strict=True
        ):
            row = {"anatomy": anatomy, "probability": probability, "patient": bool(anatomy == patient)}
            for name, values in self.model.mapped_pool.descriptors.items():
                # An imported manifest can have its own column named `patient`.
                row[f"{name} (imported)" if name in row else name] = float(values[anatomy])
            rows.append(row)
        return rows
