"""Write the table of docs/speed.md: `python -m benchmarks.speed_table`.

Every row is a ratio of two times from this run. Wall times are divided by the CPU time of one run of the
published database chain in C, and are measured last.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

from threadpoolctl import threadpool_limits

from benchmarks import (
    anatomy_speed,
    cli_and_api_latency,
    cluster,
    dashboard_latency,
    features,
    lumpy,
    lumpy_variants,
    population,
    population_clinical,
    scatter,
)
from benchmarks.doc_tables import Row, write_table
from benchmarks.harness import Measurement

_SECONDS_BY_UNIT = {"s": 1.0, "ms": 1e-3}


def measure_cpu_ratios() -> Iterator[Measurement]:
    """Yield the ratios of CPU times on one thread. Other load changes them little."""
    with threadpool_limits(1):
        measurements = chain(
            lumpy.measure_ratios(),
            lumpy_variants.measure_cost("system A, 9 locations", 20),
            anatomy_speed.measure_ratios(600),
            population.measure_ratios(48),
            population_clinical.measure_ratios(4),
            scatter.measure_ratios(),
        )
        yield from (
            measurement
            for measurement in measurements
            if measurement.unit.startswith(("times", "chain runs"))
        )


def measure_wall_times() -> Iterator[Measurement]:
    """Yield the times that users wait. They need an otherwise idle machine."""
    yield from chain(
        cli_and_api_latency.measure_population_commands(),
        cluster.run_benchmark(quick=True),
        dashboard_latency.measure_targets(),
        features.run_benchmark(quick=False),
    )


def format_rows(measurements: Iterable[Measurement], chain_seconds: float) -> Iterator[Row]:
    for label, value, unit in measurements:
        if unit in _SECONDS_BY_UNIT:
            value, unit = value * _SECONDS_BY_UNIT[unit] / chain_seconds, "chain runs"
        row = [label[0].upper() + label[1:], f"{float(f'{value:.3g}'):,.10g}", unit]
        print(*row, sep=" | ", flush=True)
        yield row


def main() -> None:
    chain_seconds = anatomy_speed.measure_chain_seconds(5)
    rows = [
        ["what", "ratio", "unit"],
        ["One chain run on this machine, for scale", f"{chain_seconds:.2f}", "CPU s"],
        *format_rows(chain(measure_cpu_ratios(), measure_wall_times()), chain_seconds),
    ]
    write_table("speed.md", "speed", rows)


if __name__ == "__main__":
    main()
