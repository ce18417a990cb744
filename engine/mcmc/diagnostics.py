"""Chain diagnostics. arviz-stats takes most of a second to import, so it loads on first use."""

import math
from typing import Any, NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array

_MIN_DRAW_COUNT = 8
_MIN_RUN_COUNT = 4


class Diagnostics(NamedTuple):
    """A chain's convergence diagnostics."""

    split_rhat: float
    effective_size: float
    acceptance_rate: float

    def label_values(self) -> dict[str, float]:
        """Return the values keyed by their display labels."""
        return dict(zip(("split R-hat", "effective sample size", "acceptance"), self, strict=True))


def compute_diagnostics(trace: Float64Array, acceptance_rate: float) -> Diagnostics:
    """Return the diagnostics of one chain's `trace`, shape (draw_count,), with its `acceptance_rate`."""
    return Diagnostics(compute_split_rhat(trace), estimate_effective_size(trace), acceptance_rate)


def compute_split_rhat(traces: Float64Array) -> float:
    """Return the rank-normalised split R-hat of `traces`, shape (draw_count,) or (chain_count, draw_count).

    It is infinite if `traces` has fewer than `_MIN_RUN_COUNT` effective runs of equal values.
    """
    if _count_effective_runs(traces) < _MIN_RUN_COUNT:
        return math.inf
    # arviz requires at least two chains, so a single chain is split into halves.
    chains = traces if traces.ndim == 2 else traces[traces.size % 2 :].reshape(2, -1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.nan_to_num(_import_arviz().rhat(chains), nan=math.inf, posinf=math.inf))


def estimate_effective_size(traces: Float64Array) -> float:
    """Return the effective sample size for the mean of `traces`; about 1 if they are nearly constant.

    `traces` has shape (draw_count,) or (chain_count, draw_count).
    """
    if (run_count := _count_effective_runs(traces)) == 1:
        return 1.0
    return min(run_count, float(_import_arviz().ess(np.atleast_2d(traces), method="mean")))


def _count_effective_runs(traces: Float64Array) -> float:
    """Return Kish's effective number of runs of equal values; 1 for short or constant `traces`.

    A run of any length is one draw. Autocorrelations do not detect this: a constant trace with one outlier
    has the autocorrelation of white noise.
    """
    if traces.shape[-1] < _MIN_DRAW_COUNT or np.ptp(traces) == 0:
        return 1.0
    starts = np.flatnonzero(np.diff(traces, prepend=np.nan) != 0)
    return float(traces.size**2 / np.sum(np.diff(starts, append=traces.size) ** 2))


def _import_arviz() -> Any:
    from arviz_stats.base import array_stats

    return array_stats
