"""The statistics' CPU time, interval coverage, and the verdict's detection rates."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Measurement, measure_cpu_seconds
from idealobs.studies.roc_analysis import analyse_scores
from idealobs.studies.summary import Verdict, compute_summary
from tests.support import coverage_simulation
from tests.support.synthetic_scores import make_systems_table, simulate_log_ratios


def run_benchmark(quick: bool) -> Iterator[Measurement]:
    yield from _measure_speed(quick)
    yield from _measure_coverage(100 if quick else 4000)
    yield from _measure_verdict_rates(10 if quick else 500)


def _measure_speed(quick: bool) -> Iterator[Measurement]:
    for arm_count, pair_count in (
        [(3, 500)] if quick else [(3, 500), (100, 20_000), (1000, 20_000), (10_000, 100)]
    ):
        table = make_systems_table(np.linspace(0.6, 0.9, arm_count), pair_count)
        yield Measurement(
            f"summary of {arm_count:,} arms x {pair_count:,} pairs",
            measure_cpu_seconds(partial(compute_summary, table)),
            "s",
        )
    for case_count in [10_000] if quick else [1_000_000, 10_000_000]:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "scores.csv")
            scores = {
                "truth": np.arange(case_count) % 2,
                "score": simulate_log_ratios(0.8, case_count // 2)[0],
            }
            pd.DataFrame(scores).to_csv(path, index=False)
            yield Measurement(
                f"ROC analysis of a file of {case_count:,} scores",
                measure_cpu_seconds(partial(analyse_scores, path)),
                "s",
            )


def _measure_coverage(replicate_count: int) -> Iterator[Measurement]:
    for area, width in [(0.55, 0.1), (0.7, 0.1), (0.87, 0.06), (0.97, 0.03)]:
        yield Measurement(
            f"coverage at AUC {area}",
            100 * coverage_simulation.simulate_auc_coverage(area, replicate_count),
            "%",
        )
        yield Measurement(
            "  of the sharper AUC",
            100 * coverage_simulation.simulate_sharper_coverage(area, replicate_count),
            "%",
        )
        coverage, pair_count = coverage_simulation.simulate_stopping_coverage(area, width, replicate_count)
        yield Measurement(
            f"  on stopping at width {width}, at some {pair_count:.0f} pairs", 100 * coverage, "%"
        )
    for areas, correlation in [((0.87, 0.7), 0.0), ((0.7, 0.69), 0.95), ((0.97, 0.95), 0.7)]:
        coverage = coverage_simulation.simulate_difference_coverage(areas, correlation, replicate_count)
        yield Measurement(
            f"coverage of {areas[0]} - {areas[1]}, correlation {correlation}", 100 * coverage, "%"
        )


def _measure_verdict_rates(study_count: int) -> Iterator[Measurement]:
    def compute_percentage(verdict: Verdict, area: float, **overrides: float) -> float:
        return 100 * float(
            np.mean(coverage_simulation.simulate_verdicts(area, study_count, **overrides) == verdict)
        )

    for area in (0.7, 0.8, 0.87):
        yield Measurement(
            f"sound studies passed at AUC {area}", compute_percentage(Verdict.TRUSTWORTHY, area), "%"
        )
        yield Measurement(
            "  a shift of 0.3 caught", compute_percentage(Verdict.NOT_TRUSTWORTHY, area, shift=0.3), "%"
        )
        yield Measurement(
            "  a scale of 1.5 caught", compute_percentage(Verdict.NOT_TRUSTWORTHY, area, scale=1.5), "%"
        )
    yield Measurement(
        "sound studies of 30 arms passed", compute_percentage(Verdict.TRUSTWORTHY, 0.8, arms=30), "%"
    )
