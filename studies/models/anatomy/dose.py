"""The scan time: the factor that turns the projector's values into expected counts."""

from collections.abc import Iterable

import numpy as np

from idealobs.engine.spect.collimator import COUNTS_PER_DECAY
from idealobs.studies.errors import InputError
from idealobs.studies.models.anatomy.source import Activities
from idealobs.studies.models.anatomy.spec.acquisition import Acquisition
from idealobs.studies.store.array_store import Arrays

_BQ_PER_MBQ = 1e6


def compute_scan_scale(
    acquisition: Acquisition, view_count: int, mean_activities: Activities, reference: Iterable[Arrays]
) -> float:
    """Return the expected counts per unit of activity times projection value.

    Parameters
    ----------
    acquisition : sets the total scan time.
    view_count : the number of views that share the scan time equally.
    reference : shards of `acquisition`'s camera and reference collimator, read only for a dose in counts.
    """
    if (counts := acquisition.reference_counts) is not None:
        return (
            counts
            / _compute_mean_total(reference, mean_activities)
            * (len(acquisition.angles_deg) / view_count)
        )
    decays = (acquisition.activity_mbq or 0.0) * _BQ_PER_MBQ * (acquisition.seconds or 0.0)
    decays_per_ml_and_view = decays * acquisition.heart_uptake_per_ml / view_count
    return COUNTS_PER_DECAY * decays_per_ml_and_view / mean_activities["heart"]


def _compute_mean_total(shards: Iterable[Arrays], activities: Activities) -> float:
    total = total_weight = 0.0
    for shard in shards:
        anatomy_count = len(shard["defect"])
        weights = shard.get("weight", np.ones(anatomy_count))
        total_weight += weights.sum()
        for organ, activity in activities.items():
            total += (
                activity * weights @ shard[organ].reshape(anatomy_count, -1).sum(axis=1, dtype=np.float64)
            )
    if total <= 0:
        raise InputError("acquisition: the detector sees no activity; use more bins or rows.")
    return total / total_weight
