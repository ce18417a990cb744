"""The plan of a study: its missing artifacts and its batches."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from idealobs.studies.execution.batch_scorer import BatchScorer
from idealobs.studies.models.artifacts import Artifact, ArtifactBuilder
from idealobs.studies.score_table import serialize_arm
from idealobs.studies.spec.study import Study
from idealobs.studies.store.array_store import ArrayStore

SCORER_KEY = "scorer"
"""The key of a layout row that holds its index in `Plan.scorers`, if that is not its point index."""


class Batch(NamedTuple):
    """A fixed range of case indices for `Plan.scorers[point]`."""

    point: int
    cases: range


class Layout(NamedTuple):
    """The arms and caveats of a study. It is stored, so reading scores does not depend on the model."""

    arms: list[dict[str, Any]]
    caveats: list[str]


@dataclass
class Build:
    """A task that builds the missing variants of `builder` after its `prerequisites`."""

    builder: ArtifactBuilder
    prerequisites: list["Build"]
    artifacts: dict[str, Artifact] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return self.builder.estimate_seconds(len(self.artifacts))


class Plan:
    """The batches of `study`. They depend only on the settings, so every runner derives the same plan."""

    def __init__(self, study: Study, arrays: ArrayStore) -> None:
        self.study, self.arrays = study, arrays
        streams = list_case_streams(study)
        self.point_indices = [point_index for point_index, _ in streams]
        """The index in `study.points` of each of `scorers`."""
        self.scorers = [BatchScorer(stream, arrays) for _, stream in streams]
        """Each point's principal scorer, in order, and then any auxiliary scorers."""

    @cached_property
    def layout(self) -> Layout:
        arms, caveats = [], dict[str, None]()
        for position, (index, scorer) in enumerate(zip(self.point_indices, self.scorers, strict=True)):
            point, description = self.study.points[index], scorer.model.describe_system()
            caveats |= dict.fromkeys(description.caveats)
            arms += [
                {
                    "point": index,
                    "system": point.system,
                    **serialize_arm(arm),
                    **point.swept,
                    **description.metrics,
                    **({} if position == index else {SCORER_KEY: position}),
                }
                for arm in scorer.arms
            ]
        return Layout(arms, list(caveats))

    @property
    def dependencies(self) -> list[Artifact | str]:
        return [dependency for scorer in self.scorers for dependency in scorer.dependencies]

    def generate_batches(self) -> Iterator[Batch]:
        """Yield all batches so that the points progress evenly.

        The principal and the auxiliary scorers get equal shares of the CPU time until either group is done.
        """
        point_count = len(self.study.points)
        groups = self.scorers[:point_count], self.scorers[point_count:]
        seconds_per_pair = [sum(scorer.seconds_per_pair for scorer in group) for group in groups]
        return heapq.merge(
            *map(self._generate_point_batches, range(len(self.scorers))),
            key=lambda batch: batch.cases.start * seconds_per_pair[batch.point >= point_count],
        )

    def _generate_point_batches(self, point: int) -> Iterator[Batch]:
        for cases in split_case_ranges(self.study.pairs, self.scorers[point].pairs_per_batch):
            yield Batch(point, cases)

    def estimate_batch_seconds(self, batch: Batch) -> float:
        """Estimate the CPU time of `batch`."""
        return self.scorers[batch.point].seconds_per_pair * len(batch.cases) / 2


def list_case_streams(study: Study) -> list[tuple[int, Study]]:
    """Return the (point index, stream) of each scorer: all principal streams, then the auxiliary ones."""
    streams = [point.study.case_streams for point in study.points]
    return [
        *((index, principal) for index, (principal, *_) in enumerate(streams)),
        *((index, stream) for index, (_, *auxiliary) in enumerate(streams) for stream in auxiliary),
    ]


def split_case_ranges(pairs: int, pairs_per_batch: int) -> Iterator[range]:
    """Yield case ranges that cover `pairs` pairs, doubling in size up to `pairs_per_batch`.

    Small first ranges give an early estimate. The last range is never truncated, so extending a study
    only appends batches.
    """
    start = 0
    while start < pairs:
        size = min(pairs_per_batch, max(start, pairs_per_batch // 5, 2))
        yield range(2 * start, 2 * (start + size))
        start += size


def find_missing_builds(dependencies: Iterable[Artifact | str], arrays: ArrayStore) -> list[Build]:
    """Return the builds of the `dependencies` that `arrays` lacks, in topological order."""
    builds: dict[str, Build] = {}

    def add_builds(required: Iterable[Artifact | str]) -> Sequence[Build]:
        prerequisites = []
        for dependency in required:
            if isinstance(dependency, Artifact) and dependency.key not in arrays:
                if dependency.builder_key not in builds:
                    builds[dependency.builder_key] = Build(
                        dependency.builder, list(add_builds(dependency.builder.get_dependencies()))
                    )
                builds[dependency.builder_key].artifacts[dependency.key] = dependency
                prerequisites.append(builds[dependency.builder_key])
        return prerequisites

    add_builds(dependencies)
    return list(builds.values())
