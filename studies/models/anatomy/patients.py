"""The assignment of anatomies to cases and to cross-fitting folds."""

from functools import lru_cache

import numpy as np

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.random_streams import Stream, create_rng
from idealobs.studies.importers.phantom import Phantom
from idealobs.studies.models.anatomy.spec.study import AnatomyStudy
from idealobs.studies.models.base import Cases
from idealobs.studies.store.array_store import ArrayStore

_CASES_PER_CHUNK = 500
_MAX_FOLD_COUNT = 5
_MIN_TWO_FOLD_POOL_SIZE = 2000
"""From this size on, half of the pool trains a template well enough, and two folds cost less."""


def select_anatomies(weights: Float64Array, uniforms: Float64Array) -> Int64Array:
    """Return an anatomy index for each of `uniforms`, with probabilities proportional to `weights`."""
    cumulative = np.cumsum(weights)
    anatomies: Int64Array = np.searchsorted(cumulative, uniforms * cumulative[-1], side="right")
    return anatomies


def get_anatomy_indices(simulated: Cases) -> Int64Array:
    """Return the true anatomy index of each case, shape (case_count,)."""
    return np.array([patient.anatomy for patient in simulated.truths])


def get_patients(study: AnatomyStudy, arrays: ArrayStore, case_count: int) -> Int64Array:
    """Return anatomy indices, shape (point_count, case_count), or (1, case_count) for a shared pool."""
    starts = range(0, max(case_count, 1), _CASES_PER_CHUNK)
    uniforms = np.concatenate([_draw_uniforms(study.seed, start) for start in starts])[:case_count]
    pools = [point.study for point in study.points] if "background.anatomies" in study.sweep else [study]
    rows = []
    for pool in pools:
        assert isinstance(pool, AnatomyStudy)
        weights = _read_weights(pool, arrays)
        rows.append(select_anatomies(weights / weights.sum(), uniforms))
    return np.array(rows)


@lru_cache(maxsize=4096)
def _draw_uniforms(seed: int, start: int) -> Float64Array:
    """Cached, since a running study is summarised many times."""
    cases = range(start, start + _CASES_PER_CHUNK)
    return np.array([create_rng(seed, Stream.OBJECT, case).random() for case in cases])


def _read_weights(study: AnatomyStudy, arrays: ArrayStore) -> Float64Array:
    """Raises `FileNotFoundError` if an imported array is missing from `arrays`."""
    equal = np.ones(study.pool_size or 1)
    if (phantoms := study.background.phantoms) is not None:
        return np.array([_read_phantom_weight(content, arrays) for content in phantoms.content or ()])
    if (projections := study.systems[0].projections) is not None and projections.content is not None:
        return np.asarray(arrays[projections.content].get("weight", equal), dtype=np.float64)
    return equal


@lru_cache(maxsize=16384)
def _read_phantom_weight(content: str, arrays: ArrayStore) -> float:
    return float(Phantom.from_arrays(arrays[content]).descriptors.get("weight", 1.0))


def count_folds(anatomy_count: int) -> int:
    """Return the number of cross-fitting folds for an imported pool of `anatomy_count`."""
    return 2 if anatomy_count >= _MIN_TWO_FOLD_POOL_SIZE else min(_MAX_FOLD_COUNT, anatomy_count)


def assign_folds(weights: Float64Array) -> Int64Array:
    """Return each anatomy's fold index, assigned round-robin among those of positive weight."""
    return (np.cumsum(weights > 0) - 1) % count_folds(len(weights))


def get_training_weights(weights: Float64Array, fold: int) -> Float64Array:
    """Return `weights` normalized without the anatomies of `fold`, or unchanged if none would remain."""
    remaining = np.where(assign_folds(weights) == fold, 0.0, weights)
    return remaining / remaining.sum() if remaining.any() else weights
