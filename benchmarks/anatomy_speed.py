"""The anatomical observer's CPU time per image, against the published chain in optimised C."""

import ctypes
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.database_presets import load_database_preset
from benchmarks.harness import Measurement, compile_baseline, measure_cpu_seconds
from idealobs.engine.scores import run_to_completion
from idealobs.studies.models.anatomy.model import AnatomyModel
from idealobs.studies.store.array_store import ArrayStore

_CHAIN_ITERATIONS = 4_400_000


def build_preset_model(preset: str, overrides: dict[str, object], cache_directory: str) -> AnatomyModel:
    """Build the first system of `preset` with `overrides`, caching its arrays in `cache_directory`."""
    return AnatomyModel(
        load_database_preset(preset).replace(overrides).points[0].study, ArrayStore(Path(cache_directory))
    )


def measure_image_seconds(model: AnatomyModel, image_count: int) -> float:
    """Return the CPU seconds per image for all arms, excluding the database build and compilation."""
    run_to_completion(model.create_ideal_observers()[0].score_cases(range(1), model.simulate_cases(range(1))))
    cases = model.simulate_cases(range(image_count))
    return (
        measure_cpu_seconds(
            lambda: run_to_completion(
                model.create_ideal_observers()[0].score_cases(range(image_count), cases)
            )
        )
        / image_count
    )


def measure_baseline_seconds(model: AnatomyModel) -> float:
    """Return the CPU seconds of the C baseline's chain for one image."""
    (image,), ((anatomy_index, _),) = (cases := model.simulate_cases(range(1))).images, cases.truths
    prior = model.database.prior
    organs = np.array([organ[anatomy_index] for organ in model.database.projections[:-1]], dtype=np.float64)
    arrays = (
        image,
        organs,
        prior.compute_mean(),
        np.sqrt(prior.compute_second_moments().diagonal() - prior.compute_mean() ** 2),
    )
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
    run_chain = compile_baseline("database_metropolis").run_chain
    return measure_cpu_seconds(lambda: run_chain(*pointers, ctypes.c_long(_CHAIN_ITERATIONS)))


def measure_chain_seconds(run_count: int = 1) -> float:
    """Return the median CPU seconds of `run_count` runs of the C baseline's chain."""
    with tempfile.TemporaryDirectory() as cache_directory:
        overrides = {"background.anatomies": 10, "background.database_sizes": [10]}
        model = build_preset_model("cardiac", overrides, cache_directory)
        return float(np.median([measure_baseline_seconds(model) for _ in range(run_count)]))


def measure_ratios(image_count: int) -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as cache_directory:
        model = build_preset_model("cardiac", {}, cache_directory)
        ratio = measure_baseline_seconds(model) / measure_image_seconds(model, image_count)
        arm_count = len(model.create_ideal_observers()[0].list_arms())
        label = f"The sum over 10,000 anatomies for {arm_count} arms, against the C chain for one"
        yield Measurement(label, ratio, "times as fast")


def run_benchmark(quick: bool) -> Iterator[Measurement]:
    image_count = 200 if quick else 600
    yield from measure_ratios(image_count)
    with tempfile.TemporaryDirectory() as cache_directory:
        one_arm = {"background.protocols": ["pooled"], "background.database_sizes": [10_000]}
        variants = [
            ("All arms", "cardiac", {}, image_count),
            ("The whole pool alone", "cardiac", one_arm, image_count),
            ("At 500 counts", "cardiac", {"acquisition.counts": 500}, image_count // 2),
            ("At 5 million counts", "cardiac", {"acquisition.counts": 5e6}, image_count),
            ("Our own chain", "cardiac_chain", {}, 2),
        ]
        if not quick:
            large_pool = {
                "background.anatomies": 100_000,
                "background.database_sizes": [10, 54, 300, 2000, 100_000],
            }
            variants += [
                ("100,000 anatomies", "cardiac", large_pool, image_count // 3),
                ("1,000 anatomies of 3,072 bins", "fwhm_sweep", {}, image_count),
            ]
        for label, preset, overrides, sample_count in variants:
            yield Measurement(
                label,
                1e3
                * measure_image_seconds(build_preset_model(preset, overrides, cache_directory), sample_count),
                "ms an image",
            )
