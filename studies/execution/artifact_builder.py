"""Building missing artifacts (cached arrays) on an executor, in dependency order."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from idealobs.studies.execution.executor import Executor, QueueKey
from idealobs.studies.execution.plan import Build
from idealobs.studies.execution.tasks import BuildArtifacts
from idealobs.studies.models.artifacts import get_artifact_key


async def build_artifacts(
    builds: Sequence[Build],
    executor: Executor,
    queue_key: QueueKey,
    on_built: Callable[[Build], None] = lambda build: None,
) -> None:
    """Submit each of `builds` once its prerequisites are complete. The first error cancels the rest.

    Concatenations run one at a time, because each duplicates its parts until it is stored.
    """
    tasks: dict[int, asyncio.Task[None]] = {}
    concatenation_lock = asyncio.Lock()

    async def run_build(build: Build) -> None:
        for dependency in build.prerequisites:
            await tasks[id(dependency)]
        task = BuildArtifacts(list(build.artifacts.values()))
        input_keys = [get_artifact_key(dependency) for dependency in build.builder.get_dependencies()]
        async with concatenation_lock if build.builder.list_part_keys() else nullcontext():
            await executor.submit_task(queue_key, task, input_keys, list(build.artifacts))
        on_built(build)

    try:
        async with asyncio.TaskGroup() as group:
            tasks.update({id(build): group.create_task(run_build(build)) for build in builds})
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
