"""Tasks whose results are not stored: scoring a user's images, and inspecting one case."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from idealobs.engine.array_types import Float64Array
from idealobs.engine.scores import Scores
from idealobs.studies.errors import StudyFailed
from idealobs.studies.execution.artifact_builder import build_artifacts
from idealobs.studies.execution.batch_scorer import BatchScorer
from idealobs.studies.execution.executor import ArtifactEvictedError, Executor, QueueKey
from idealobs.studies.execution.plan import find_missing_builds, split_case_ranges
from idealobs.studies.execution.tasks import InspectCase, ScoreImages, serialize_point
from idealobs.studies.models.artifacts import Artifact, get_artifact_key
from idealobs.studies.models.base import Arm, Inspection

_IMAGE_INDICES_PER_SEED = 1 << 32
"""An image's index seeds its chain. Changing the study's seed instead would also change its anatomies."""
_PROGRESS_INTERVAL_SECONDS = 0.25


async def score_images(
    executor: Executor,
    owner: str,
    scorer: BatchScorer,
    images: Float64Array,
    seed: int,
    on_progress: Callable[[float], None],
) -> Scores:
    """Score `images`, shape (image_count, *image_shape). `on_progress` receives the completed fraction."""
    queue = open_task_queue(executor, owner, scorer, "scoring images", scorer.list_image_dependencies)
    async with queue as (queue_key, input_keys):
        point_json, futures = serialize_point(scorer), []
        for indices in split_case_ranges((len(images) + 1) // 2, scorer.pairs_per_batch):
            batch = images[indices.start : indices.stop]
            first_index = seed * _IMAGE_INDICES_PER_SEED + indices.start
            task = ScoreImages(point_json, range(first_index, first_index + len(batch)), batch)
            futures.append(executor.submit_task(queue_key, task, input_keys))
        results = []
        try:
            for future in futures:
                results.append(await future)
                on_progress(len(results) / len(futures))
        finally:
            for future in futures:
                future.cancel()  # Also keeps asyncio from logging the errors of the remaining futures.
    return Scores.concatenate_scores(results, axis=1)


async def inspect_case(
    executor: Executor,
    owner: str,
    scorer: BatchScorer,
    case: int,
    arm: Arm,
    on_inspection: Callable[[Inspection], None],
) -> None:
    """Score `case` for `arm`, passing intermediate and final diagnostics to `on_inspection`."""
    queue = open_task_queue(executor, owner, scorer, f"case {case}", lambda: scorer.dependencies)
    async with queue as (queue_key, input_keys):
        future = executor.submit_task(queue_key, InspectCase(serialize_point(scorer), case, arm), input_keys)
        while not (await asyncio.wait([future], timeout=_PROGRESS_INTERVAL_SECONDS))[0]:
            progress = await executor.get_task_progress(queue_key)
            if progress and isinstance(progress.value, Inspection):
                on_inspection(progress.value)
        on_inspection(future.result())


@asynccontextmanager
async def open_task_queue(
    executor: Executor,
    owner: str,
    scorer: BatchScorer,
    description: str,
    list_dependencies: Callable[[], Sequence[Artifact | str]],
) -> AsyncIterator[tuple[QueueKey, list[str]]]:
    """Build the missing dependencies, and yield a new queue key and the dependencies' array keys.

    `list_dependencies` is called in a thread. The queue's remaining tasks are cancelled on exit.
    """
    model = scorer.model
    name = f"{description} ({secrets.token_hex(3)})"
    queue_key = QueueKey(owner, name, model.study.kind, model.score_version)
    try:
        dependencies = await asyncio.to_thread(list_dependencies)
        builds = await asyncio.to_thread(find_missing_builds, dependencies, model.arrays)
        await build_artifacts(builds, executor, queue_key)
        yield queue_key, [get_artifact_key(dependency) for dependency in dependencies]
    except ArtifactEvictedError as error:
        raise StudyFailed(f"Cached array {error} was evicted while it was in use; try again.") from None
    finally:
        executor.cancel_tasks(queue_key)
