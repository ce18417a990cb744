"""The stopping rule of `[precision]`. It is tested at fixed pair counts, so it is independent of timing."""

from collections.abc import Iterator
from itertools import count, takewhile

import numpy as np

from idealobs.engine.roc.auc import auc, estimate_auc_variance, replace_zero_variance
from idealobs.engine.roc.chunking import split_arms
from idealobs.engine.roc.variance import estimate_required_pairs
from idealobs.studies.score_table import ScoreTable
from idealobs.studies.summary.arm_index import ArmIndex
from idealobs.studies.summary.auc_estimates import AucEstimates, compute_arm_placements

_CHECKPOINT_MULTIPLIERS = (10, 12, 15, 20, 25, 30, 40, 50, 60, 80)
_MIN_STOPPING_PAIRS = 100
"""With fewer pairs, the interval width is too variable to stop on."""


def generate_checkpoints(first: int, last: int) -> Iterator[int]:
    """Yield the pair counts 10, 12, 15, 20, 25, 30, 40, 50, 60, 80, 100, 120, ... in [`first`, `last`]."""
    checkpoints = (multiplier * 10**decade for decade in count() for multiplier in _CHECKPOINT_MULTIPLIERS)
    return (pairs for pairs in takewhile(lambda pairs: pairs <= last, checkpoints) if pairs >= first)


def find_stopping_pair_count(table: ScoreTable) -> int | None:
    """Return the first checkpoint at which all intervals of `table` are narrower than `precision.width`.

    Only the arms of `Summary.arms` count. None if there is no such checkpoint or no `[precision]` table.
    """
    if table.study.precision is None:
        return None
    arms = ArmIndex(table).requested_arms
    for pairs in generate_checkpoints(_MIN_STOPPING_PAIRS, table.pairs):
        for part in split_arms(len(arms), 2 * pairs):
            aucs = auc(compute_arm_placements(table, arms[part], pairs))
            widths = aucs.high - aucs.low
            if (widths >= table.study.precision.width).any():
                # The widest arm is likely to be so at the next checkpoint too, so try it first there.
                arms.insert(0, arms.pop(part.start + int(widths.argmax())))
                break
        else:
            return pairs
    return None


def estimate_pairs_for_width(estimates: AucEstimates, width: float) -> int | None:
    """Return the pair count at which every requested arm's interval would be narrower than `width`.

    None if the sampling of the pool alone makes an interval wider, so that only more anatomies would help.
    """
    variance = replace_zero_variance(estimate_auc_variance(estimates.arm_placements)[1], estimates.pairs)
    target_error = estimates.auc.standard_error * width / (estimates.auc.high - estimates.auc.low)
    required = estimate_required_pairs(variance, estimates.pairs, target_error)[
        estimates.arm_index.requested_arms
    ].max()
    return int(required) if np.isfinite(required) else None
