"""The anatomies in the observer's database, for each case, database size and protocol.

Each case has a random permutation of the pool, from which its patient is removed and the patient's rank kept.
Every database is a prefix of that permutation, with or without the patient, so one pass computes them all.
The anatomies other than the patient are called companions.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import BoolArray, Float64Array, Int64Array
from idealobs.engine.database.candidates import Evidence
from idealobs.engine.database.subsets import NestedSubsets, Subsets
from idealobs.engine.random_streams import Stream, create_rng

POOLED = "pooled"
HELD_OUT = "held_out"
MATCHED = "matched"


class DatabaseSelection(NamedTuple):
    """The protocol and size by which the observer's database is selected from the pool."""

    protocol: str
    size: int
    fixed_index: int = 0
    """If positive, the index of a permutation common to all cases; if 0, each case has its own."""

    def contains_every_patient(self, pool_size: int) -> bool:
        """Return whether the database always contains the patient, for a pool of `pool_size` anatomies.

        If so, the sum over it is the case's true likelihood ratio for any weights. Companions are sampled
        uniformly, so a set of anatomies is equally likely whichever member is the patient, and given the set,
        each member is the patient with probability proportional to its weight.
        """
        return self.protocol == MATCHED or (self.protocol == POOLED and self.size == pool_size)


class SampledDatabases:
    """The database of each selection for each case of a batch: a subset of companions, and a patient flag."""

    def __init__(
        self,
        selections: Sequence[DatabaseSelection],
        seed: int,
        cases: range,
        patient_indices: Int64Array,
        weights: Float64Array,
    ) -> None:
        """Sample the databases of `cases` from a pool with prior `weights`, shape (anatomy_count,).

        `patient_indices`, shape (case_count,), is ignored if every selection is the whole pool.
        """
        self.selections, self._patient_indices, pool_size = selections, patient_indices, len(weights)
        if all(selection == DatabaseSelection(POOLED, pool_size) for selection in selections):
            nestings = [NestedSubsets(np.tile(np.arange(pool_size), (len(cases), 1)), np.array([pool_size]))]
            self._has_patient = np.zeros((len(selections), len(cases)), np.bool_)
            self._companion_counts = np.full(self._has_patient.shape, pool_size)
        else:
            case_permutations = np.array(
                [
                    _sample_permutation(create_rng(seed, Stream.DATABASE_ORDER, case_index), weights)
                    for case_index in cases
                ]
            )
            ranks = np.argmax(case_permutations == patient_indices[:, None], axis=1)
            self._has_patient = np.array([_contains_patient(selection, ranks) for selection in selections])
            sizes = np.array([[selection.size] for selection in selections])
            self._companion_counts = np.minimum(sizes - self._has_patient, pool_size - 1)
            fixed_indices = range(1, 1 + max(selection.fixed_index for selection in selections))
            permutations = [
                case_permutations,
                *(
                    _sample_permutation(create_rng(seed, Stream.FIXED_SUBSET, index), weights)[None]
                    for index in fixed_indices
                ),
            ]
            nestings = [
                self._build_nesting(permutation, fixed_index)
                for fixed_index, permutation in enumerate(permutations)
            ]
            nestings.append(NestedSubsets(patient_indices[:, None], np.array([1])))
        self.subsets = Subsets(nestings, pool_size)

    @property
    def has_patients(self) -> bool:
        """Whether the cases' true anatomies are known. An external image's is -1."""
        return bool((self._patient_indices >= 0).all())

    def _build_nesting(self, permutations: Int64Array, fixed_index: int) -> NestedSubsets:
        """Remove each case's patient from `permutations`, and list each prefix length that can occur."""
        selection_lengths = [
            _list_companion_counts(selection, permutations.shape[1])
            for selection in self.selections
            if selection.fixed_index == fixed_index
        ]
        lengths = np.unique([length for group in selection_lengths for length in group] or [0])
        prefixes, shifted = permutations[:, : lengths[-1]], permutations[:, 1 : lengths[-1] + 1]
        is_after_patient = np.logical_or.accumulate(prefixes == self._patient_indices[:, None], axis=1)
        return NestedSubsets(np.where(is_after_patient, shifted, prefixes), lengths)

    def get_members(self, selection_index: int, image_index: int) -> Int64Array:
        """Return the sorted anatomy indices of the database of `selection_index` for `image_index`."""
        companions = self.subsets.nestings[self.selections[selection_index].fixed_index].permutations[
            image_index, : self._companion_counts[selection_index, image_index]
        ]
        return np.sort(
            np.append(
                companions,
                self._patient_indices[
                    image_index : image_index + self._has_patient[selection_index, image_index]
                ],
            )
        )

    def compute_log_ratios(self, evidence: Evidence) -> Float64Array:
        """Sum `evidence` over each database, and return log L, shape (selection_count, image_count)."""
        absent, present = (
            self._compute_log_sums(evidence.flat_indices, terms) for terms in evidence.log_terms
        )
        with np.errstate(invalid="ignore"):  # A database with zero total weight has log ratio 0.
            return np.where(absent == -np.inf, 0.0, present - absent)

    def _compute_log_sums(self, flat_indices: Int64Array, log_terms: Float64Array) -> Float64Array:
        sums = self.subsets.compute_log_sums(flat_indices, log_terms)
        image_indices = np.arange(len(self._patient_indices))
        companions = [
            sums[
                selection.fixed_index,
                image_indices,
                np.searchsorted(self.subsets.nestings[selection.fixed_index].lengths, counts),
            ]
            for selection, counts in zip(self.selections, self._companion_counts, strict=True)
        ]
        return np.logaddexp(companions, np.where(self._has_patient, sums[-1, :, 0], -np.inf))


def _contains_patient(selection: DatabaseSelection, ranks: Int64Array) -> BoolArray:
    if selection.protocol == POOLED:
        return ranks < selection.size
    return np.full(len(ranks), selection.protocol == MATCHED)


def _list_companion_counts(selection: DatabaseSelection, pool_size: int) -> list[int]:
    """Return every companion count that `selection` can have for any case."""
    with_patient, without_patient = selection.size - 1, min(selection.size, pool_size - 1)
    return {POOLED: [with_patient, without_patient], MATCHED: [with_patient], HELD_OUT: [without_patient]}[
        selection.protocol
    ]


def _sample_permutation(rng: np.random.Generator, weights: Float64Array) -> Int64Array:
    """Return a uniform permutation, with zero-weight anatomies last since they are outside the population."""
    permutation = rng.permutation(len(weights))
    return permutation if weights.all() else permutation[np.argsort(weights[permutation] == 0, kind="stable")]
