"""The tasks that studies submit to an executor."""

import json
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from idealobs.engine.array_types import Float64Array
from idealobs.engine.scores import RunningEstimate, Scores
from idealobs.studies.execution.batch_scorer import BatchScorer
from idealobs.studies.models.artifacts import Artifact
from idealobs.studies.models.base import Arm, Inspection, Scoring
from idealobs.studies.spec.study import Study
from idealobs.studies.store.array_store import ArrayStore

_MAX_HISTORY_LENGTH = 400


class ChainHistory(NamedTuple):
    """The running estimates of the case that a task is scoring."""

    point_json: str
    case: int
    estimates: tuple[RunningEstimate, ...]


@dataclass(frozen=True)
class BuildArtifacts:
    """Build variants of one builder into the worker's array store."""

    artifacts: Sequence[Artifact]

    def __call__(self, arrays: ArrayStore) -> Generator[None, None, None]:
        if missing := [artifact for artifact in self.artifacts if artifact.key not in arrays]:
            results = missing[0].builder.build_arrays([artifact.variant for artifact in missing], arrays)
            for artifact, result in zip(missing, results, strict=True):
                artifact.store_arrays(result, arrays)
                yield


@dataclass(frozen=True)
class ScoreBatches:
    """Score each (point JSON, cases) batch separately, so that grouping does not affect the scores."""

    batches: Sequence[tuple[str, range]]

    def __call__(self, arrays: ArrayStore) -> Generator[ChainHistory | None, None, list[Scores]]:
        results = []
        for point_json, cases in self.batches:
            scoring = _load_scorer(point_json, arrays).score_batch(cases)
            results.append((yield from _accumulate_history(point_json, scoring)))
            yield None  # A cancellation point, even if the observers never yield.
        return results


@dataclass(frozen=True)
class ScoreImages:
    """Score `images`, shape (image_count, *image_shape). `image_indices` seed their chains."""

    point_json: str
    image_indices: range
    images: Float64Array

    def __call__(self, arrays: ArrayStore) -> Scoring:
        observer = _load_scorer(self.point_json, arrays).image_observer
        return observer.score_images(self.image_indices, self.images)


@dataclass(frozen=True)
class InspectCase:
    """Score one case for one arm, yielding its diagnostics."""

    point_json: str
    case: int
    arm: Arm

    def __call__(self, arrays: ArrayStore) -> Generator[Inspection, None, Inspection]:
        inspection = Inspection()
        for inspection in _load_scorer(self.point_json, arrays).inspect_case(self.case, self.arm):
            yield inspection
        return inspection


def serialize_point(scorer: BatchScorer) -> str:
    """Return the settings of `scorer` as JSON, which is also the key of the workers' scorer cache."""
    return json.dumps(scorer.model.study.to_dict())


@lru_cache(maxsize=16)  # Each scorer holds a file descriptor for every array that it maps.
def _load_scorer(point_json: str, arrays: ArrayStore) -> BatchScorer:
    return BatchScorer(Study.from_stored_dict(json.loads(point_json)), arrays)


def _accumulate_history(point_json: str, scoring: Scoring) -> Generator[ChainHistory | None, None, Scores]:
    """Yield all estimates of the current chain at each step, because progress is only sampled."""
    history: ChainHistory | None = None
    while True:
        try:
            step = next(scoring)
        except StopIteration as stop:
            scores: Scores = stop.value
            return scores
        if step is not None:
            case, estimate = step
            previous: tuple[RunningEstimate, ...] = ()
            if history and history.case == case and history.estimates[-1].iterations < estimate.iterations:
                previous = history.estimates[:: 2 if len(history.estimates) >= _MAX_HISTORY_LENGTH else 1]
            history = ChainHistory(point_json, case, (*previous, estimate))
        yield history
