"""Estimates of a study's time, memory and disk space, from its settings alone."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from idealobs.studies.errors import FieldError
from idealobs.studies.execution.plan import Build, Plan, find_missing_builds
from idealobs.studies.limits import Limit
from idealobs.studies.spec.formatting import format_bytes
from idealobs.studies.store.array_store import get_free_bytes

_IDLE_WORKER_BYTES = 260e6
"""The interpreter, the libraries and the compiled kernels."""
_BYTES_PER_SCORE = 13
_BYTES_PER_BATCH_PIXEL = 48
"""An image, a background and a signal in float64, and as much again for temporary arrays."""


class Resources(NamedTuple):
    """What a study needs in addition to the cached artifacts."""

    cpu_seconds: float
    thread_count: int
    worker_bytes: float
    """The peak memory of each worker, without memory-mapped artifacts, which the system can page out."""
    disk_bytes: float

    @property
    def seconds(self) -> float:
        """The wall-clock time on an idle cluster."""
        return self.cpu_seconds / self.thread_count


def estimate_resources(plan: Plan, thread_count: int) -> Resources:
    """Estimate the resources of `plan` on a cluster of `thread_count` threads."""
    builds, pair_count = find_missing_builds(plan.dependencies, plan.arrays), plan.study.pairs
    scoring_seconds = pair_count * sum(scorer.seconds_per_pair for scorer in plan.scorers)
    scoring_bytes = max(
        _BYTES_PER_BATCH_PIXEL * 2 * min(scorer.pairs_per_batch, pair_count) * prod(scorer.model.image_shape)
        + scorer.model.estimate_scoring_bytes()
        for scorer in plan.scorers
    )
    return Resources(
        sum(build.seconds for build in builds) + scoring_seconds,
        max(thread_count, 1),
        _IDLE_WORKER_BYTES + max([scoring_bytes, *map(_count_bytes, builds)]),
        _count_stored_bytes(builds) + _BYTES_PER_SCORE * 2 * pair_count * len(plan.layout.arms),
    )


def check_disk_space(plan: Plan) -> None:
    """Raise `FieldError` if the missing artifacts of `plan` exceed the cache limit or the free disk space."""
    builds = find_missing_builds(plan.dependencies, plan.arrays)
    stored_bytes = _count_stored_bytes(builds)
    # One concatenation at a time duplicates its parts.
    temporary_bytes = max(
        (_count_bytes(build) for build in builds if build.builder.list_part_keys()), default=0
    )
    constraints = [
        (stored_bytes, Limit.CACHE_BYTES.max_value, Limit.CACHE_BYTES.variable),
        (
            stored_bytes + temporary_bytes,
            get_free_bytes(plan.arrays.root),
            f"the free space of {plan.arrays.root}",
        ),
    ]
    violations = [
        (available_bytes / byte_count, byte_count, available_bytes, cause)
        for byte_count, available_bytes, cause in constraints
        if byte_count > available_bytes
    ]
    if violations:
        fraction, byte_count, available_bytes, cause = min(violations)
        raise FieldError(
            f"the study would write {format_bytes(byte_count)} of arrays, but {cause} is "
            f"{format_bytes(available_bytes)}; {plan.study.describe_reduced_size(fraction)} would fit."
        )


def _count_stored_bytes(builds: Sequence[Build]) -> float:
    """Return the size of the results of `builds`, without the parts that a concatenation replaces."""
    part_keys = {key for build in builds for key in build.builder.list_part_keys()}
    return sum(len(build.artifacts.keys() - part_keys) * build.builder.estimate_bytes() for build in builds)


def _count_bytes(build: Build) -> float:
    return len(build.artifacts) * build.builder.estimate_bytes()
