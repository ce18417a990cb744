"""What the benchmarks share: timers, the C baselines and the result type.

A benchmark is a module with `run_benchmark(quick) -> Iterator[Measurement]`.
`python -m benchmarks` runs them.
"""

import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Measurement(NamedTuple):
    label: str
    value: float
    unit: str


def measure_seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    work()
    return clock() - start


def measure_cpu_seconds(work: Callable[[], object]) -> float:
    return measure_seconds(work, time.process_time)


@cache
def compile_baseline(name: str) -> ctypes.CDLL:
    """Compile one of the published chains for this CPU and load it."""
    source = Path(__file__).parent / "baselines" / f"{name}.c"
    with tempfile.TemporaryDirectory() as directory:
        library = Path(directory, f"{name}.so")
        flags = ["-O3", "-march=native", "-ffast-math", "-shared", "-fPIC"]
        subprocess.run(["gcc", *flags, source, "-o", library, "-lmvec", "-lm"], check=True)
        return ctypes.CDLL(str(library))
