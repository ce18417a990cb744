"""Accuracy and cost of the default sampler for signal variants, against one known-signal run per variant."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from benchmarks.harness import Measurement, measure_cpu_seconds
from benchmarks.lumpy_cases import build_model
from idealobs.engine.lumpy.hamiltonian import HamiltonianSampler
from idealobs.engine.lumpy.imaging import Imaging
from idealobs.engine.lumpy.variant_sampler import VariantSampler, VariantScores
from idealobs.engine.scores import Score, run_to_completion

_TARGET_ERROR, _REFERENCE_ERROR, _STEP_BUDGET = 0.1, 0.06, 1_000_000
_NINE_CENTRES = list(itertools.product((16, 32, 48), repeat=2))
_GAUSSIAN_NOISE = {"noise": {"kind": "gaussian", "sd": 20}, "background.mean_lumps": 8}


class Scenario(NamedTuple):
    """A published system with `overrides`, and the signal's choices. Lengths are in pixels."""

    system: str
    overrides: dict
    centres: list
    widths: tuple = (3,)
    amplitudes: tuple = (0.1,)


SCENARIOS = {
    "Gaussian noise, 9 locations": Scenario("A", _GAUSSIAN_NOISE, _NINE_CENTRES, (2,), (0.5,)),
    "system A, 9 locations": Scenario("A", {}, _NINE_CENTRES),
    "system C, 9 locations": Scenario("C", {}, _NINE_CENTRES),
    "system B, 3 locations, 2 widths, 2 amplitudes": Scenario(
        "B", {}, _NINE_CENTRES[::4], (2, 4), (0.05, 0.2)
    ),
    "signal as large as a lump, 9 locations": Scenario("A", _GAUSSIAN_NOISE, _NINE_CENTRES, (6.5,), (1,)),
    "faint lumps, 9 locations": Scenario(
        "A", {"systems": [{"name": "A", "width": 1.5, "height": 0.1}]}, _NINE_CENTRES, (3,), (3,)
    ),
    "volume, 8 locations": Scenario(
        "A",
        {"background.field_of_view": [20, 20, 20], "background.width": 4, "background.mean_lumps": 10},
        list(itertools.product((6, 14), repeat=3)),
        (2,),
    ),
}


def run_benchmark(quick: bool) -> Iterator[Measurement]:
    for name in SCENARIOS:
        yield from measure_cost(name, 4 if quick else 30)
        yield from measure_accuracy(name, 2 if quick else 10)


def measure_cost(name: str, case_count: int) -> Iterator[Measurement]:
    """Compare the CPU time for all variants with that for each case's own variant as a known signal."""
    variants = build_variants(SCENARIOS[name])

    def time_case(case_index: int) -> tuple[float, float]:
        imaging, image, rng = _simulate_case(variants, case_index)
        return (
            measure_cpu_seconds(lambda: _score_variants(variants, image, rng)),
            measure_cpu_seconds(lambda: _score_known_signal(imaging, image, rng, _TARGET_ERROR)),
        )

    time_case(0)  # Compiles the kernels.
    seconds, known_seconds = np.mean([time_case(case_index) for case_index in range(case_count)], axis=0)
    yield Measurement(f"{name}: time", 1000 * seconds, "CPU ms an image")
    yield Measurement(f"{name}, against one signal", seconds / known_seconds, "times the cost")


def measure_accuracy(name: str, case_count: int) -> Iterator[Measurement]:
    """Compare with one known-signal run per variant. The differences include the errors of those runs."""
    variants = build_variants(SCENARIOS[name])
    *errors, deficits, flags = np.transpose([_compare_scores(variants, index) for index in range(case_count)])
    labels = "difference", "standard error", "difference of the rating"
    for label, values in zip(labels, errors, strict=True):
        yield Measurement(f"{name}: RMS {label}", np.sqrt(np.mean(values**2)), "in log L")
    yield Measurement(f"{name}: largest deficit of the selected location", deficits.max(), "in log L")
    yield Measurement(f"{name}: flagged", 100 * np.mean(flags > 0), "% of images")


def build_variants(scenario: Scenario) -> list[Imaging]:
    return [
        build_model(
            scenario.system,
            scenario.overrides
            | {"signal.centre": list(centre), "signal.width": width, "signal.amplitude": amplitude},
        ).imaging
        for centre, width, amplitude in itertools.product(
            scenario.centres, scenario.widths, scenario.amplitudes
        )
    ]


def _simulate_case(
    variants: list[Imaging], case_index: int
) -> tuple[Imaging, np.ndarray, np.random.Generator]:
    rng = np.random.default_rng(case_index)
    imaging = variants[rng.integers(len(variants))]
    mean = imaging.render_background(imaging.sample_centres(rng)) + case_index % 2 * imaging.render_signal()
    return imaging, imaging.noise.sample_image(mean, rng), rng


def _score_variants(
    variants: list[Imaging], image: np.ndarray, rng: np.random.Generator
) -> tuple[Score, VariantScores]:
    sampler = VariantSampler(variants, image, rng, target_error=_TARGET_ERROR, step_budget=_STEP_BUDGET)
    return run_to_completion(sampler.score_image()), sampler.get_variant_scores()


def _score_known_signal(
    imaging: Imaging, image: np.ndarray, rng: np.random.Generator, target_error: float
) -> float:
    sampler = HamiltonianSampler(imaging, image, rng, target_error=target_error, step_budget=_STEP_BUDGET)
    return run_to_completion(sampler.score_image()).log_ratio


def _compare_scores(variants: list[Imaging], case_index: int) -> tuple[float, ...]:
    _, image, rng = _simulate_case(variants, case_index)
    score, variant_scores = _score_variants(variants, image, rng)
    expected = np.array([_score_known_signal(imaging, image, rng, _REFERENCE_ERROR) for imaging in variants])
    location_count = len({imaging.signal_centre for imaging in variants})
    ratings = logsumexp(expected.reshape(location_count, -1), axis=1)
    return (
        score.log_ratio - logsumexp(expected, b=1 / len(variants)),
        score.standard_error,
        variant_scores.log_rating - ratings[variant_scores.location_index],
        ratings.max() - ratings[variant_scores.location_index],
        score.flag,
    )
