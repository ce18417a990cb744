"""One attempt at one study: the planned batches minus the stored ones."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress

from idealobs.engine.scores import Scores
from idealobs.studies.errors import InputError
from idealobs.studies.execution.artifact_builder import build_artifacts
from idealobs.studies.execution.batch_grouping import group_batches
from idealobs.studies.execution.executor import ArtifactEvictedError, Executor, QueueKey
from idealobs.studies.execution.plan import Batch, Plan, find_missing_builds
from idealobs.studies.execution.progress_estimator import ProgressEstimator
from idealobs.studies.execution.result_collector import ResultCollector
from idealobs.studies.execution.task_runtime import RuntimeActivity
from idealobs.studies.execution.tasks import BuildArtifacts, ChainHistory, ScoreBatches, serialize_point
from idealobs.studies.models.artifacts import get_artifact_key
from idealobs.studies.store.snapshot import ChainProgress, Progress
from idealobs.studies.store.store import Attempt, Store

_PROGRESS_INTERVAL_SECONDS = 0.8
_PENDING_TASKS_PER_THREAD = 2
"""One running and one queued, so that no worker waits for a write to the store."""

PendingTasks = dict[asyncio.Future[list[Scores]], list[Batch]]


class Job:
    """The constructor reads the store and plans the study, so call it outside the event loop."""

    def __init__(self, attempt: Attempt, store: Store, executor: Executor) -> None:
        self._attempt, self._store, self._executor = attempt, store, executor
        study, record = store.get_study(attempt.study_id), store.get_study_record(attempt.study_id)
        self._queue_key = QueueKey(record.owner, attempt.study_id, study.kind, record.score_version)
        self._plan = Plan(study, store.home.arrays)
        self._point_jsons = [serialize_point(system) for system in self._plan.scorers]
        self._input_keys = [list(map(get_artifact_key, system.dependencies)) for system in self._plan.scorers]
        self._collector = ResultCollector(attempt.study_id, study, store.results)
        self._estimator = ProgressEstimator()
        self._check_batch_boundaries()
        for batch in self._plan.generate_batches():
            seconds = self._plan.estimate_batch_seconds(batch)
            self._estimator.add_work(seconds, seconds if batch in self._collector.stored_batches else 0)
        self._chain_progress: ChainProgress | None = None
        self._task_done = asyncio.Event()
        self.keys_in_use = {key for keys in self._input_keys for key in keys}

    def _check_batch_boundaries(self) -> None:
        case_count = 2 * self._plan.study.pairs
        stored = {batch for batch in self._collector.stored_batches if batch.cases.start < case_count}
        if stored and (mismatched := stored.difference(self._plan.generate_batches())):
            raise InputError(
                f"Study {self._attempt.study_id}: {len(mismatched)} stored batches do not match the current "
                "batch boundaries. Clone the study to run it with this version."
            )

    async def run_study(self) -> None:
        """Run until the study is finished. On any exit, the summary covers all stored batches."""
        progress_task = asyncio.create_task(self._write_progress_periodically())
        try:
            await self._collector.update_summary()
            while not self._collector.is_finished:
                try:
                    await self._build_artifacts()
                    await self._score_batches()
                except ArtifactEvictedError:
                    self._executor.cancel_tasks(self._queue_key)
        finally:
            self._executor.cancel_tasks(self._queue_key)
            progress_task.cancel()
            await self._collector.update_summary()
        await self._write_progress(Progress("finished", 1.0, 0.0, self._chain_progress, time.time()))

    async def _build_artifacts(self) -> None:
        builds = await asyncio.to_thread(
            find_missing_builds, self._plan.dependencies, self._store.home.arrays
        )
        for build in builds:
            self._estimator.add_work(build.seconds)
            self.keys_in_use |= {*build.artifacts, *map(get_artifact_key, build.builder.get_dependencies())}
        await build_artifacts(
            builds,
            self._executor,
            self._queue_key,
            lambda build: self._estimator.complete_work(build.seconds),
        )

    def _list_missing_batches(self) -> list[Batch]:
        return [
            batch for batch in self._plan.generate_batches() if batch not in self._collector.stored_batches
        ]

    async def _score_batches(self) -> None:
        batches = await asyncio.to_thread(self._list_missing_batches)
        groups = group_batches(
            batches, self._plan.estimate_batch_seconds, lambda: self._executor.thread_count
        )
        pending: PendingTasks = {}
        try:
            while not self._collector.is_finished:
                self._submit_tasks(groups, pending)
                if pending:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_PROGRESS_INTERVAL_SECONDS):
                            await self._task_done.wait()
                    self._task_done.clear()
                    await self._collect_results(pending)
                    self._collector.schedule_summary(self._executor.thread_count)
                else:
                    await self._collector.update_summary()
        finally:
            for future in pending:
                future.cancel()

    def _submit_tasks(self, groups: Iterator[list[Batch]], pending: PendingTasks) -> None:
        max_pending_count = _PENDING_TASKS_PER_THREAD * max(self._executor.thread_count, 1)
        while len(pending) < max_pending_count and (group := next(groups, None)):
            task = ScoreBatches([(self._point_jsons[batch.point], batch.cases) for batch in group])
            input_keys = dict.fromkeys(key for batch in group for key in self._input_keys[batch.point])
            future = self._executor.submit_task(self._queue_key, task, list(input_keys))
            future.add_done_callback(lambda _: self._task_done.set())
            pending[future] = group

    async def _collect_results(self, pending: PendingTasks) -> None:
        """Store the batches of all successful tasks, then raise the error of a failed task, if any."""
        done = [future for future in pending if future.done()]
        scored_batches = [
            scored_batch
            for future in done
            if not future.exception()
            for scored_batch in zip(pending.pop(future), future.result(), strict=True)
        ]
        if scored_batches:
            await self._collector.store_batches(scored_batches)
            self._estimator.complete_work(
                sum(self._plan.estimate_batch_seconds(batch) for batch, _ in scored_batches)
            )
        for future in done:
            future.result()

    async def _write_progress_periodically(self) -> None:
        while True:
            activity = await self._poll_activity()
            fraction, seconds = self._estimator.completed_fraction, self._estimator.remaining_seconds
            await self._write_progress(
                Progress(activity, fraction, seconds, self._chain_progress, time.time())
            )
            await asyncio.sleep(_PROGRESS_INTERVAL_SECONDS)

    async def _write_progress(self, progress: Progress) -> None:
        # Progress writes are best-effort; a database error is raised by the next `store_batches` call.
        with suppress(Exception):
            await asyncio.to_thread(self._store.report_progress, self._attempt, progress)

    async def _poll_activity(self) -> str:
        """Return the text for the progress bar, and update `_chain_progress`."""
        if reason := self._executor.get_blocking_reason(self._queue_key):
            self._estimator.reset_rate()
            return reason
        match await self._executor.get_task_progress(self._queue_key):
            case None if self._collector.pair_count < self._plan.study.pairs:
                return "waiting for a free worker"
            case _, RuntimeActivity.COMPILING:
                self._estimator.reset_rate()
                return RuntimeActivity.COMPILING.value
            case BuildArtifacts(artifacts), _:
                return artifacts[0].builder.progress_label
            case _, ChainHistory(point_json, case, estimates):
                point_index = self._plan.point_indices[self._point_jsons.index(point_json)]
                system_name = self._plan.study.points[point_index].system
                self._chain_progress = ChainProgress(system_name, case, estimates)
        return "scoring images"
