"""Scoring and inspection with any `Sampler`."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace

import numpy as np

from idealobs.engine.mcmc.diagnostics import compute_diagnostics
from idealobs.engine.mcmc.sampler import Sampler, Trace
from idealobs.engine.scores import RunningEstimate, Score
from idealobs.studies.models.base import Inspection

_INSPECTION_INTERVAL_SECONDS = 0.15
_MAX_RUNNING_ESTIMATES = 2000


def run_sampler(sampler: Sampler, case: int) -> Generator[tuple[int, RunningEstimate] | None, None, Score]:
    """Run `sampler`, yielding its running estimates with the index `case`, and return its score."""
    steps = sampler.score_image()
    while True:
        try:
            estimate = next(steps)
        except StopIteration as stop:
            score: Score = stop.value
            return score
        yield (case, estimate) if estimate else None


def inspect_sampler(sampler: Sampler, describe_state: Callable[[], Inspection]) -> Iterator[Inspection]:
    """Run `sampler`, yielding its diagnostics periodically and finally its score.

    `describe_state` returns the model-specific fields, such as `pictures`, for the sampler's current state.
    """
    steps, last_yield_time = sampler.score_image(), -math.inf
    estimates: list[RunningEstimate] = []
    while True:
        try:
            estimate = next(steps)
        except StopIteration as stop:
            yield replace(_add_diagnostics(describe_state(), sampler, estimates), score=stop.value)
            return
        if estimate:
            estimates.append(estimate)
        if time.monotonic() - last_yield_time > _INSPECTION_INTERVAL_SECONDS:
            yield _add_diagnostics(describe_state(), sampler, estimates)
            last_yield_time = time.monotonic()


def _add_diagnostics(state: Inspection, sampler: Sampler, estimates: Sequence[RunningEstimate]) -> Inspection:
    traces = sampler.get_traces()
    longest = max(traces.values(), key=lambda trace: trace.stride * len(trace.values), default=Trace())
    values = np.array(longest.values)
    return replace(
        state,
        traces={name: tuple(trace.values) for name, trace in traces.items()},
        trace_quantity=sampler.trace_quantity,
        iterations_per_value=longest.stride,
        running=(*estimates[:: 1 + len(estimates) // _MAX_RUNNING_ESTIMATES][:-1], *estimates[-1:]),
        blocks=tuple(sampler.get_block_log_ratios()),
        diagnostics=compute_diagnostics(values, sampler.acceptance_rate).label_values()
        if values.size
        else {},
    )
