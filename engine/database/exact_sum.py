"""The ideal observer as a sum over anatomies: L = sum_k w_k I_k(H1) / sum_k w_k I_k(H0).

Few anatomies contribute to either sum. The likeliest anatomy of each subset is fitted first and sets a
pruning threshold. The subspace index discards anatomies far below it, the likelihood bound prunes most of the
rest, and the remainder is fitted in float64. Both filters only select anatomies: no score uses their values.
"""

import numpy as np

from idealobs.engine.array_types import Float32Array, Float64Array, Int64Array
from idealobs.engine.database.candidates import CandidateSet, Evidence
from idealobs.engine.database.database import Database
from idealobs.engine.database.subsets import Subsets
from idealobs.engine.database.subspace_index import SubspaceIndex

_PRUNING_MARGIN = 10.0
"""A candidate is pruned if its upper bound is more than this below its threshold, in log likelihood."""
_INDEX_LOSS_FRACTION = 0.65
"""The fraction of the subspace index's predicted loss that is taken as a lower bound on the true loss."""
_PROBE_COUNT = 32
_REFINEMENT_COUNT = 3
_BOUND_GAP_TOLERANCE = 1.0


def compute_evidence_exhaustively(database: Database, images: Float64Array) -> Evidence:
    """Fit every anatomy to each of `images`, shape (image_count, bin_count).

    This is the reference for `compute_evidence`.
    """
    candidates = CandidateSet(database, images)
    candidates.fit_candidates(candidates.add_candidates(np.arange(len(images) * len(database.weights))))
    return candidates.collect_evidence()


def compute_evidence(
    database: Database, images: Float64Array, subsets: Subsets, subspace_index: SubspaceIndex | None
) -> Evidence:
    """Compute the log marginal likelihood of each (image, anatomy) pairing that is not pruned.

    Parameters
    ----------
    database
        Projections, prior weights and activity prior.
    images
        Counts, shape (image_count, bin_count).
    subsets
        A pairing is pruned if its upper bound is more than `_PRUNING_MARGIN` below the threshold of every
        subset that contains it.
    subspace_index
        Optional prefilter. If None, the bound is computed for every anatomy in `subsets`.
    """
    candidates = CandidateSet(database, images)
    if subspace_index is None:
        candidates.update_bounds(candidates.add_candidates(np.unique(np.hstack(subsets.flat_indices))))
    else:
        losses = subspace_index.estimate_losses(database.projections, images)
        margins = np.maximum(_PRUNING_MARGIN, subspace_index.error_per_count * images.sum(axis=1))
        _add_indexed_candidates(candidates, subsets, losses, margins)
    is_best = candidates.peak_estimates >= subsets.gather_minima(
        subsets.compute_maxima(candidates.flat_indices, candidates.peak_estimates), candidates.flat_indices
    )
    _fit_best_candidates(candidates, np.flatnonzero(is_best & (candidates.pruning_thresholds == -np.inf)))

    thresholds = subsets.gather_minima(_compute_thresholds(candidates, subsets), candidates.flat_indices)
    remaining = np.flatnonzero(
        (candidates.upper_bounds + _PRUNING_MARGIN > thresholds) & (candidates.pruning_thresholds == -np.inf)
    )
    for _ in range(_REFINEMENT_COUNT):
        candidates.update_bounds(
            remaining[
                candidates.upper_bounds[remaining]
                > candidates.peak_estimates[remaining] + _BOUND_GAP_TOLERANCE
            ]
        )
        remaining = remaining[candidates.upper_bounds[remaining] + _PRUNING_MARGIN > thresholds[remaining]]
    candidates.fit_candidates(remaining, thresholds[remaining])
    return candidates.collect_evidence()


def _add_indexed_candidates(
    candidates: CandidateSet, subsets: Subsets, losses: Float32Array, margins: Float64Array
) -> None:
    """Add and bound every candidate that the index's `losses` do not exclude by its image's margin.

    The bounding step calibrates the index: every prediction is raised by the largest underprediction observed
    for its image. Probe anatomies, evenly spaced over the pool, detect an inaccurate index.
    """
    predictions = (candidates.log_weights - _INDEX_LOSS_FRACTION * losses).ravel()
    ordered_predictions = [predictions.take(flat_indices) for flat_indices in subsets.flat_indices]
    best_indices = subsets.find_argmax_indices(ordered_predictions)
    _fit_best_candidates(candidates, candidates.add_candidates(best_indices))
    candidates.update_initial_activities()

    # A zero-weight anatomy has log weight -inf and its threshold may be -inf; the difference is NaN.
    with np.errstate(invalid="ignore"):
        thresholds = subsets.expand_table(_compute_thresholds(candidates, subsets))
        threshold_gaps = [
            np.subtract(threshold, prediction, out=threshold)
            for threshold, prediction in zip(thresholds, ordered_predictions, strict=True)
        ]
    is_unvisited, is_requested = np.ones(predictions.size, np.bool_), np.zeros(predictions.size, np.bool_)
    is_unvisited[best_indices] = False
    is_requested.reshape(losses.shape)[:, :: max(1, subsets.anatomy_count // _PROBE_COUNT)] = True
    corrections, applied_corrections = np.full((2, len(losses)), -np.inf)
    candidate_indices = np.arange(len(candidates.flat_indices))
    while candidate_indices.size:
        bounded_indices = candidates.flat_indices[candidate_indices]
        np.maximum.at(
            corrections,
            bounded_indices // subsets.anatomy_count,
            candidates.peak_estimates[candidate_indices] - predictions[bounded_indices],
        )
        changed_images = np.flatnonzero(corrections > applied_corrections)
        applied_corrections[changed_images] = corrections[changed_images]
        for flat_indices, gaps in zip(subsets.flat_indices, threshold_gaps, strict=True):
            for image_index in changed_images:
                is_requested[
                    flat_indices[image_index][
                        gaps[image_index] < corrections[image_index] + margins[image_index]
                    ]
                ] = True
        pending_indices = np.flatnonzero(is_requested & is_unvisited)
        is_unvisited[pending_indices] = False
        candidates.update_bounds(candidate_indices := candidates.add_candidates(pending_indices))


def _fit_best_candidates(candidates: CandidateSet, candidate_indices: Int64Array) -> None:
    for _ in range(2):  # These float32 Newton steps approach the maximum more cheaply than the fit does.
        candidates.update_bounds(candidate_indices)
    candidates.fit_candidates(candidate_indices)


def _compute_thresholds(candidates: CandidateSet, subsets: Subsets) -> Float64Array:
    """Return the subset table of maximum pruning thresholds over the fitted candidates."""
    is_fitted = candidates.pruning_thresholds > -np.inf
    return subsets.compute_maxima(
        candidates.flat_indices[is_fitted], candidates.pruning_thresholds[is_fitted]
    )
