"""The coverage of the intervals of anatomical studies, for pools of three sizes."""

import tempfile
from collections.abc import Iterator

from benchmarks.harness import Measurement
from tests.support.pool_coverage import ARMS, measure_coverage, score_pools


def run_benchmark(quick: bool) -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as directory:
        for pool_size in (30, 54, 300):
            replicates = score_pools(pool_size, 500, 20 if quick else 200, directory)
            auc_coverages, difference_coverages = measure_coverage(replicates)
            for arm, coverage in zip(ARMS, auc_coverages, strict=True):
                yield Measurement(f"Pool of {pool_size}: AUC of {arm}", 100 * coverage, "%")
            yield Measurement(
                f"Pool of {pool_size}: paired differences, mean", 100 * difference_coverages.mean(), "%"
            )
            yield Measurement(
                f"Pool of {pool_size}: paired differences, lowest", 100 * difference_coverages.min(), "%"
            )
            unclustered, _ = measure_coverage(
                [placement_values._replace(patients=None) for placement_values in replicates]
            )
            yield Measurement(
                f"Pool of {pool_size}: lowest AUC coverage of DeLong alone", 100 * unclustered.min(), "%"
            )
