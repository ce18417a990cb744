"""The population observer and the forecast at the clinical size: 60 views of 32 x 64 bins, everything on."""

import resource
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks.anatomy_speed import measure_chain_seconds
from benchmarks.harness import Measurement
from idealobs.engine.parametric.bin_merging import BinMerger
from idealobs.engine.parametric.forecast import (
    Forecast,
    compute_fisher_terms_from_sums,
    get_difference_points,
    get_sum_weights,
)
from idealobs.engine.parametric.observer import score_image
from idealobs.engine.parametric.start_set import StartSet
from idealobs.engine.phantom.torso_model import TorsoScan, build_torso_start_sets, compute_torso_fisher_terms
from idealobs.engine.scores import Score, run_to_completion
from tests.support.population_systems import (
    SIX_WALLS,
    build_clinical_scan,
    build_population,
    build_scan_system,
)

_FWHMS_MM = (6, 8, 10, 13)
_LONG_RUN_TARGET_ERROR = 0.07


@cache
def build_clinical_start_set(scan: TorsoScan) -> StartSet:
    collimators = [build_scan_system(scan).collimator]
    return build_torso_start_sets(scan, collimators, build_population(scan), range(scan.start_set_size))[0]


def score_case(scan: TorsoScan, case_index: int, is_long_run: bool = False) -> tuple[Score, float]:
    """Return the score of an image that has scatter, and its CPU seconds. A long run starts at the truth."""
    case = build_scan_system(scan._replace(model_scatter=True)).model.simulate_case(1, case_index)
    model, start_set, effort = (
        build_scan_system(scan).model,
        build_clinical_start_set(scan),
        scan.default_effort,
    )
    if is_long_run:
        effort = effort._replace(target_error=_LONG_RUN_TARGET_ERROR, max_exact_count=12)
    rng, start = np.random.default_rng([case_index, is_long_run]), time.process_time()
    work = score_image(model, start_set, case.image, rng, effort, case.parameters if is_long_run else None)
    return run_to_completion(work).score, time.process_time() - start


def measure_ratios(image_count: int) -> Iterator[Measurement]:
    seconds = [score_case(build_clinical_scan(), index)[1] for index in range(1 + image_count)][1:]
    yield Measurement(
        "The population observer, a clinical image", np.mean(seconds) / measure_chain_seconds(), "chain runs"
    )


def measure_observer(label: str, scan: TorsoScan, image_count: int) -> Iterator[Measurement]:
    scores, seconds = zip(*(score_case(scan, index) for index in range(image_count)), strict=True)
    yield Measurement(f"{label}: an image", np.mean(seconds) / measure_chain_seconds(), "runs of the C chain")
    yield Measurement(f"{label}: flagged", 100 * np.mean([bool(score.flag) for score in scores]), "%")
    differences = [
        score.log_ratio - score_case(scan, index, is_long_run=True)[0].log_ratio
        for index, score in enumerate(scores)
    ]
    yield Measurement(
        f"{label}: RMS difference from a long run", np.sqrt(np.mean(np.square(differences))), "in log L"
    )


def measure_forecast(patient_count: int) -> Iterator[Measurement]:
    scan = build_clinical_scan()
    _, collimators, models = zip(*(build_scan_system(scan, fwhm_mm) for fwhm_mm in _FWHMS_MM), strict=True)
    start = time.process_time()
    for index in range(patient_count):
        compute_torso_fisher_terms(scan, collimators, models, models[0].draw_parameters(1, index))
    yield Measurement(
        "Forecast of four collimators", (time.process_time() - start) / patient_count, "CPU s a patient"
    )


def measure_merging_loss(fwhm_mm: float, patient_count: int) -> Iterator[Measurement]:
    """Compare the forecast's d from merged bins with that from all bins."""
    scan, collimator, model = build_scan_system(build_clinical_scan(), fwhm_mm)
    losses = []
    for index in range(patient_count):
        parameters = model.draw_parameters(1, index)
        points = get_difference_points(model, parameters)
        (components,) = model.compute_components(points[:1])
        (sums,) = scan.project(points[1:], [collimator], weights=get_sum_weights(model, parameters))
        merge = BinMerger(components[0].reshape(model.image_shape)).merge_bins
        merged_model = replace(model, image_shape=merge(components[0]).shape)
        terms = [
            compute_fisher_terms_from_sums(model, parameters, components, sums, 1.0),
            compute_fisher_terms_from_sums(merged_model, parameters, merge(components), merge(sums), 1.0),
        ]
        full, merged = Forecast(terms).compute_detectabilities()[:, 0]
        losses.append(100 * (1 - merged / full))
    yield Measurement(
        f"Loss of d from merging bins at {fwhm_mm} mm, largest of {patient_count}", max(losses), "%"
    )


def run_benchmark(quick: bool) -> Iterator[Measurement]:
    scan, count = build_clinical_scan(), 2 if quick else 20
    score_case(scan, 0)  # Compiles the kernels.
    yield from measure_observer("One wall", scan, count)
    yield from measure_observer("Scatter not modelled", scan._replace(model_scatter=False), count)
    yield from measure_observer("Six walls", build_clinical_scan(walls=SIX_WALLS), count)
    yield from measure_forecast(count)
    for fwhm_mm in (6, 13):
        yield from measure_merging_loss(fwhm_mm, count)
    yield Measurement("Peak memory", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, "MB")
