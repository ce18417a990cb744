"""Speed of both lumpy samplers relative to the published chain in C, and scaling of the default sampler."""

import math
import time
import tracemalloc
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.harness import Measurement
from benchmarks.lumpy_cases import build_model, estimate_baseline_log_ratio, score_from_true_centres
from idealobs.engine.scores import Flag, Score, run_to_completion
from idealobs.studies.models.lumpy.model import LumpyModel

_MAX_BASELINE_ERROR = 0.77
"""Caps the C chain's RMS error in the efficiency ratio, so that its rare large errors do not inflate it."""
_LARGE_FIELD = {"background.field_of_view": [128, 128]}
_SIZES = {
    "64 x 64, 25 lumps": ({}, 300),
    "128 x 128, 100 lumps": (_LARGE_FIELD | {"background.mean_lumps": 100}, 100),
    "128 x 128, 348 lumps of width 4": (
        _LARGE_FIELD | {"background.mean_lumps": 348, "background.width": 4},
        30,
    ),
    "128 x 128, 350 lumps": (_LARGE_FIELD | {"background.mean_lumps": 350}, 4),
    "32 x 32 x 32, 25 lumps of width 4": (
        {"background.field_of_view": [32, 32, 32], "background.width": 4},
        30,
    ),
}
"""The overrides of system A and the image count of each size. Costs are relative to the first."""


def run_benchmark(quick: bool) -> Iterator[Measurement]:
    _compile_kernels()
    yield from measure_chain_speed(1 if quick else 4)
    yield from measure_efficiency(6 if quick else 100)
    yield from measure_size_scaling(0.05 if quick else 1)
    yield from measure_memory_by_size()
    yield from measure_memory_by_chain_length()


def measure_ratios() -> Iterator[Measurement]:
    """Yield the measurements of the speed table: the efficiency, and the cost of two larger fields."""
    _compile_kernels()
    yield from measure_chain_speed(2)
    yield from measure_efficiency(40)
    yield from measure_size_scaling(0.5, list(_SIZES)[:3])


def measure_chain_speed(image_count: int) -> Iterator[Measurement]:
    engine_seconds = baseline_seconds = iteration_count = 0.0
    for system in "ABC":
        model = build_model(system, {"ideal.method": "metropolis"})
        for case_index in range(image_count):
            engine_seconds += _time_engine_score(model, case_index)[1]
            baseline_seconds += _time_baseline_score(model, case_index)[1]
            iteration_count += model.study.ideal.burn_in + model.study.ideal.iterations
    yield Measurement("published chain", iteration_count / engine_seconds, "iterations a second")
    yield Measurement("published chain in C", iteration_count / baseline_seconds, "iterations a second")
    yield Measurement(
        "the published lumpy chain in numba, against C", baseline_seconds / engine_seconds, "times as fast"
    )


def measure_efficiency(image_count: int) -> Iterator[Measurement]:
    """Measure errors against long runs from the true centres, subtracting the variance of those runs."""
    rows = []
    for system in "ABC":
        model = build_model(system, {"seed": 3})
        for case_index in range(image_count):
            simulated = model.simulate_cases(range(case_index, case_index + 1))
            rng = np.random.default_rng(case_index)
            reference, reference_error, _ = score_from_true_centres(
                model, simulated.images[0], simulated.truths[0], rng, 0.04
            )
            score, seconds = _time_engine_score(model, case_index)
            runs = (score.log_ratio, seconds), _time_baseline_score(model, case_index)
            rows.append([((value - reference) ** 2 - reference_error**2, seconds) for value, seconds in runs])
    means = np.mean(rows, axis=0)
    for name, (squared_error, seconds) in zip(("default method", "published chain in C"), means, strict=True):
        yield Measurement(f"{name}, A, B and C: RMS error", np.sqrt(squared_error), "in log L")
        yield Measurement(f"{name}, A, B and C: time", 1000 * seconds, "CPU ms an image")
    baseline_product = min(means[1, 0], _MAX_BASELINE_ERROR**2) * means[1, 1]
    yield Measurement(
        "the default lumpy method: squared error times CPU time, against C",
        baseline_product / means[0].prod(),
        "times smaller",
    )


def measure_size_scaling(
    image_fraction: float, names: Sequence[str] = tuple(_SIZES)
) -> Iterator[Measurement]:
    """Score `image_fraction` of each size's images, interleaved so that load changes affect all alike."""
    models = {name: build_model("A", _SIZES[name][0]) for name in names}
    image_counts = {name: math.ceil(image_fraction * _SIZES[name][1]) for name in names}
    schedule = sorted(
        ((case_index + 0.5) / count, name, case_index)
        for name, count in image_counts.items()
        for case_index in range(count)
    )
    rows_by_size = {name: [] for name in names}
    for _, name, case_index in schedule:
        score, seconds = _time_engine_score(models[name], case_index)
        rows_by_size[name].append((seconds, score.standard_error, score.flag != Flag.NONE))
    base_name = names[0]
    base_seconds = np.array(rows_by_size[base_name])[:, 0]
    for name, rows in rows_by_size.items():
        seconds, errors, is_flagged = np.array(rows).T
        label = f"default method, {name}"
        yield Measurement(f"{label}: time", seconds.mean(), "CPU s an image")
        if name != base_name:
            unit = f"times that of {base_name}"
            yield Measurement(f"{label}: mean time", seconds.mean() / base_seconds.mean(), unit)
            yield Measurement(f"{label}: median time", np.median(seconds) / np.median(base_seconds), unit)
        yield Measurement(f"{label}: RMS standard error", np.sqrt(np.mean(errors**2)), "in log L")
        yield Measurement(f"{label}: flagged", is_flagged.sum(), f"of {len(rows)} images")


def measure_memory_by_size() -> Iterator[Measurement]:
    for name, (overrides, _) in _SIZES.items():
        model = build_model("A", overrides | {"ideal.budget": 20_000})
        yield Measurement(f"default method, {name}: peak memory", _measure_peak_megabytes(model), "MB")


def measure_memory_by_chain_length() -> Iterator[Measurement]:
    for length in (200_000, 2_000_000):
        default = build_model("A", {"ideal.budget": length, "ideal.target_error": 0.001})
        yield Measurement(
            f"default method, {length:,} steps: peak memory", _measure_peak_megabytes(default), "MB"
        )
        chain = build_model("A", {"ideal.method": "metropolis", "ideal.iterations": 5 * length // 2})
        yield Measurement(
            f"published chain, {5 * length // 2:,} iterations: peak memory",
            _measure_peak_megabytes(chain),
            "MB",
        )


def _compile_kernels() -> None:
    for overrides in ({}, {"ideal.method": "metropolis", "ideal.iterations": 100}):
        _time_engine_score(build_model("A", overrides), 0)
    _time_baseline_score(build_model("A", {"ideal.method": "metropolis", "ideal.iterations": 100}), 0)


def _time_engine_score(model: LumpyModel, case_index: int) -> tuple[Score, float]:
    cases = range(case_index, case_index + 1)
    simulated = model.simulate_cases(cases)
    start = time.process_time()
    scores = run_to_completion(model.create_ideal_observers()[0].score_cases(cases, simulated))
    seconds = time.process_time() - start
    return Score(scores.values[0, 0], scores.errors[0, 0], Flag(int(scores.flags[0, 0]))), seconds


def _time_baseline_score(model: LumpyModel, case_index: int) -> tuple[float, float]:
    simulated = model.simulate_cases(range(case_index, case_index + 1))
    start = time.process_time()
    value = estimate_baseline_log_ratio(model, simulated.images[0], simulated.truths[0], case_index)
    return value, time.process_time() - start


def _measure_peak_megabytes(model: LumpyModel) -> float:
    tracemalloc.start()
    _time_engine_score(model, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6
