"""Storing a running study's batches, updating its summary, and deciding when it is finished."""

import asyncio
import time
from collections.abc import Sequence

from idealobs.engine.scores import Scores
from idealobs.studies.execution.plan import Batch, list_case_streams
from idealobs.studies.spec.study import Study
from idealobs.studies.store.results import Results
from idealobs.studies.summary import compute_summary, find_stopping_pair_count
from idealobs.studies.summary.auxiliary import update_auxiliary_rows

_MIN_SUMMARY_INTERVAL_SECONDS = 0.4
_SUMMARY_INTERVAL_PER_CPU_SECOND, _MIN_SUMMARY_INTERVAL_PER_CPU_SECOND = 100, 30
"""The steady-state interval between summaries, as a multiple of the CPU time that one takes. The first is
divided by the cluster's thread count, so that summaries take 1% of a small cluster's time."""


class ResultCollector:
    def __init__(self, study_id: str, study: Study, results: Results) -> None:
        self._study_id, self._study, self._results = study_id, study, results
        self.stored_batches: set[Batch] = set()
        self.is_finished = False
        self._stop_by_start: list[dict[int, int]] = [{} for _ in list_case_streams(study)]
        self._contiguous_case_counts = [0] * len(self._stop_by_start)
        self._summarized_pair_counts = 0, 0
        self._interval_per_cpu_second: float = _MIN_SUMMARY_INTERVAL_PER_CPU_SECOND
        self._summary_future: asyncio.Future[None] | None = None
        self._start_time = self._next_summary_time = time.monotonic()
        self._register_batches(results.list_batches(study_id))

    @property
    def pair_count(self) -> int:
        """The length of the contiguous prefix of pairs that is stored for every point."""
        return min(min(self._contiguous_case_counts) // 2, self._study.pairs)

    @property
    def _auxiliary_pair_count(self) -> int:
        """As `pair_count`, for the auxiliary scorers alone; 0 if there are none."""
        case_count = min(self._contiguous_case_counts[len(self._study.points) :], default=0)
        return min(case_count // 2, self._study.pairs)

    async def store_batches(self, scored_batches: Sequence[tuple[Batch, Scores]]) -> None:
        """Store `scored_batches` in one transaction."""
        await asyncio.to_thread(self._results.add_batches, self._study_id, scored_batches)
        self._register_batches({batch for batch, _ in scored_batches})

    def schedule_summary(self, thread_count: int) -> None:
        """Start a summary in the background, unless one is running or the interval has not elapsed."""
        self._interval_per_cpu_second = max(
            _SUMMARY_INTERVAL_PER_CPU_SECOND / max(thread_count, 1), _MIN_SUMMARY_INTERVAL_PER_CPU_SECOND
        )
        if self._summary_future and self._summary_future.done():
            self._summary_future.result()
            self._summary_future = None
        if not self._summary_future and time.monotonic() >= self._next_summary_time:
            self._start_summary()

    async def update_summary(self) -> None:
        """Return once the stored summary covers `pair_count` pairs, or the study is finished."""
        if self._summary_future:
            await asyncio.shield(self._summary_future)
        self._start_summary()
        if self._summary_future:
            await asyncio.shield(self._summary_future)

    def _start_summary(self) -> None:
        pair_counts = self.pair_count, self._auxiliary_pair_count
        if not self.is_finished and self.pair_count > 1 and pair_counts != self._summarized_pair_counts:
            self._summarized_pair_counts = pair_counts
            self._summary_future = asyncio.create_task(asyncio.to_thread(self._write_summary, *pair_counts))
            # Retrieve any error, or asyncio logs it when the study is deleted and the runner then closes.
            self._summary_future.add_done_callback(lambda future: future.cancelled() or future.exception())

    def _write_summary(self, pair_count: int, auxiliary_pair_count: int) -> None:
        start_cpu_time = time.thread_time()
        read_pair_count = max(pair_count, auxiliary_pair_count)
        table = self._results.read_score_table(self._study_id, self._study, read_pair_count)
        stopping_pair_count = find_stopping_pair_count(table.take_pairs(pair_count))
        summary = compute_summary(table.take_pairs(stopping_pair_count or pair_count))
        if stopping_pair_count is None and auxiliary_pair_count > pair_count:
            summary = update_auxiliary_rows(summary, table)
        self._results.set_summary(self._study_id, summary)
        self.is_finished = stopping_pair_count is not None or pair_count == self._study.pairs
        cpu_seconds, now = time.thread_time() - start_cpu_time, time.monotonic()
        # The interval is shorter early in the study, when the estimates change fastest.
        interval = min(self._interval_per_cpu_second * cpu_seconds, (now - self._start_time) / 2)
        self._next_summary_time = now + max(_MIN_SUMMARY_INTERVAL_SECONDS, interval)

    def _register_batches(self, batches: set[Batch]) -> None:
        self.stored_batches |= batches
        for point, cases in batches:
            stop_by_start = self._stop_by_start[point]
            stop_by_start[cases.start] = cases.stop
            while self._contiguous_case_counts[point] in stop_by_start:
                self._contiguous_case_counts[point] = stop_by_start.pop(self._contiguous_case_counts[point])
