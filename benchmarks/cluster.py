"""The overhead of Dask and the store, the runner's batch throughput, and scheduling latencies."""

import heapq
import os
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from benchmarks.harness import Measurement, measure_cpu_seconds, measure_seconds
from idealobs.engine.scores import Scores, run_to_completion
from idealobs.studies import Study
from idealobs.studies.execution.batch_grouping import group_batches
from idealobs.studies.execution.batch_scorer import BatchScorer
from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.execution.dask.executor import DaskExecutor
from idealobs.studies.execution.plan import Batch, Plan
from idealobs.studies.execution.runner import Runner
from idealobs.studies.execution.tasks import ScoreBatches
from idealobs.studies.handle import User
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store
from idealobs.studies.workspace import Workspace

SIMULATED_CORE_COUNT = 1000


def run_benchmark(quick: bool) -> Iterator[Measurement]:
    study = Study.load("three_collimators").replace(
        {"pairs": 300 if quick else 1000, "systems": [{"name": "A"}]}
    )
    with open_warm_workspace(1, study) as workspace:
        yield from measure_overhead(workspace, study)
        one_worker_seconds = measure_seconds(lambda: workspace.submit_study(study).wait())
    with open_warm_workspace(2, study) as workspace:
        speedup = one_worker_seconds / measure_seconds(lambda: workspace.submit_study(study).wait())
        yield Measurement("two workers against one", speedup, "times")
        yield from measure_latencies(workspace, study)
    yield from measure_batch_throughput(study, 20_000 if quick else 100_000)


@contextmanager
def open_warm_workspace(worker_count: int, study: Study) -> Iterator[Workspace]:
    """Yield a workspace whose local workers have already loaded the kernels of `study`."""
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(Runner(Store(DataDirectory(Path(directory))), Cluster(worker_count))) as runner,
    ):
        workspace = Workspace(runner)
        workspace.submit_study(study.replace({"pairs": 12})).wait()
        yield workspace


def measure_overhead(workspace: Workspace, study: Study) -> Iterator[Measurement]:
    """Compare the CPU time of the runner, scheduler and worker with that of a bare scoring loop.

    Both run at once, because the speed of a shared host drifts by more than the overhead.
    """
    plan = workspace.plan_study(study)
    with threadpool_limits(1):
        run_to_completion(plan.scorers[0].score_batch(range(2)))
        start_seconds, handle = get_process_tree_cpu_seconds(), workspace.submit_study(study)
        bare_seconds = measure_seconds(
            lambda: [
                run_to_completion(plan.scorers[batch.point].score_batch(batch.cases))
                for batch in plan.generate_batches()
            ],
            time.thread_time,
        )
        handle.wait()
    total_seconds = get_process_tree_cpu_seconds() - start_seconds - bare_seconds
    yield Measurement("CPU time beyond a bare engine loop", 100 * (total_seconds / bare_seconds - 1), "%")


def get_process_tree_cpu_seconds() -> float:
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def measure_latencies(workspace: Workspace, study: Study) -> Iterator[Measurement]:
    large = workspace.submit_study(study.replace({"pairs": 100_000}))
    wait_until(lambda: large.listing().pairs_done > 10)
    small = replace(workspace, user=User("another")).submit_study(study)
    latency = wait_until(lambda: small.listing().pairs_done > 0)
    yield Measurement("first estimate behind a huge study", latency, "s")
    small.pause()
    large.pause()

    def are_workers_idle() -> bool:
        workers = workspace.runner.get_status().result().workers
        return all(not worker.task_count and worker.cpu_percent < 30 for worker in workers)

    yield Measurement(
        "from Pause until the workers report that they are idle", wait_until(are_workers_idle), "s"
    )


def wait_until(condition: Callable[[], bool]) -> float:
    """Return the seconds that elapse until `condition()` is true."""
    start_time = time.perf_counter()
    while not condition():
        time.sleep(0.05)
    return time.perf_counter() - start_time


class RandomScoreBatches(ScoreBatches):
    """Returns random scores immediately, so that the runner, scheduler and store limit the rate."""

    def __call__(self, arrays: object) -> Generator[None, None, list[Scores]]:
        yield
        rng = np.random.default_rng(self.batches[0][1].start)
        return [Scores.from_exact_values(rng.normal(size=(1, len(cases)))) for _, cases in self.batches]


def measure_batch_throughput(study: Study, batch_count: int) -> Iterator[Measurement]:
    """Run 1-second batches, grouped and windowed as for 1,000 cores, on two workers that skip the scoring.

    The rate is per CPU second of this process, which holds the runner, the scheduler and the store.
    """
    study = study.replace({"observers": ["background_known"]})
    python_path = os.pathsep.join(sys.path)  # Workers must be able to import `RandomScoreBatches`.
    with (
        patch.dict(os.environ, PYTHONPATH=python_path),
        open_warm_workspace(2, study) as workspace,
        patch("idealobs.studies.execution.job.ScoreBatches", RandomScoreBatches),
        patch.object(BatchScorer, "pairs_per_batch", 10),
        patch.object(Plan, "estimate_batch_seconds", lambda plan, batch: 1.0),
        patch.object(DaskExecutor, "thread_count", SIMULATED_CORE_COUNT),
        patch.object(DaskExecutor, "_get_window_size", lambda executor, queue_key: SIMULATED_CORE_COUNT),
    ):
        study = study.replace({"pairs": 10 * batch_count})
        runner_seconds = measure_cpu_seconds(lambda: workspace.submit_study(study).wait())
    yield Measurement("batches that the runner takes in", batch_count / runner_seconds, "a CPU second")
    task_count = sum(1 for _ in generate_task_seconds(batch_count))
    utilization = simulate_utilization(600 * SIMULATED_CORE_COUNT, runner_seconds / task_count)
    yield Measurement("use of 1,000 simulated cores by a 10-minute study", 100 * utilization, "%")


def generate_task_seconds(batch_count: int) -> Iterator[int]:
    """Yield the duration of each task of a study with `batch_count` 1-second batches."""
    batches = [Batch(0, range(2))] * batch_count
    return map(len, group_batches(batches, lambda batch: 1.0, lambda: SIMULATED_CORE_COUNT))


def simulate_utilization(batch_count: int, dispatch_seconds: float) -> float:
    """Return the busy fraction of the cores if the runner serially spends `dispatch_seconds` on each task."""
    free_times, runner_time = [0.0] * SIMULATED_CORE_COUNT, 0.0
    for task_seconds in generate_task_seconds(batch_count):
        runner_time = max(runner_time, free_times[0]) + dispatch_seconds
        heapq.heapreplace(free_times, runner_time + task_seconds)
    return batch_count / (SIMULATED_CORE_COUNT * max(free_times))
