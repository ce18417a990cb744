"""Single-core CPU time to build projection databases from the phantom."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.harness import Measurement, measure_cpu_seconds
from idealobs.engine.spect.collimator import PRESETS, ParallelHoles
from idealobs.studies.models.anatomy.spec.acquisition import Acquisition
from idealobs.studies.models.anatomy.spec.collimator import Collimator
from idealobs.studies.models.anatomy.spec.population import Population
from idealobs.studies.models.anatomy.torso_shards import TorsoShard
from idealobs.studies.store.array_store import ArrayStore


def run_benchmark(quick: bool) -> Iterator[Measurement]:
    presets = list(PRESETS.values())
    family = [Collimator(fwhm_mm=fwhm, hole_length_mm=25).holes for fwhm in (6, 8, 10, 13, 16, 20)]
    scans = [
        ("slice, 3 views", Acquisition(geometry="slice"), presets[:3], 1000),
        ("slice, 60 views", Acquisition(geometry="slice", views=60), presets[:3], 100),
        ("volume, 6 views of 8 rows", Acquisition(views=6), family[:1], 100),
        ("volume, 6 views of 8 rows", Acquisition(views=6), family, 100),
        ("volume, 60 views of 32 rows", Acquisition(views=60, rows=32), family, 10),
    ]
    for name, acquisition, collimators, anatomy_count in scans:
        anatomy_count //= 10 if quick else 1
        _measure_build_seconds(acquisition, collimators, 1)  # Compiles the kernels.
        milliseconds = 1000 * _measure_build_seconds(acquisition, collimators, anatomy_count) / anatomy_count
        yield Measurement(f"{name}, collimators: {len(collimators)}", milliseconds, "ms an anatomy")


def _measure_build_seconds(
    acquisition: Acquisition, collimators: Sequence[ParallelHoles], anatomy_count: int
) -> float:
    shard = TorsoShard(1, 0, anatomy_count, Population(), "anterior", 0.1, acquisition.camera)
    return measure_cpu_seconds(lambda: list(shard.build_arrays(collimators, ArrayStore(Path()))))
