"""The population observer: its error on reference images, its cost, and the Fisher forecast.

`population_errors` checks its standard errors and flags on new images.
"""

import resource
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.anatomy_speed import measure_chain_seconds
from benchmarks.harness import Measurement, measure_cpu_seconds
from idealobs.engine.array_types import Float64Array
from idealobs.engine.parametric.forecast import Forecast, compute_fisher_terms, get_difference_points
from idealobs.engine.parametric.observer import score_image
from idealobs.engine.parametric.start_set import StartSet
from idealobs.engine.phantom.patient import DefectShape, PatientSettings
from idealobs.engine.phantom.torso_model import TorsoScan, build_torso_start_sets
from idealobs.engine.scores import run_to_completion
from idealobs.engine.spect.detector import Detector
from idealobs.studies.models.anatomy.spec.population import Population
from tests.support.population_systems import (
    FWHMS_MM,
    SIX_WALLS,
    VOLUME_CAMERA,
    System,
    build_scan_system,
    build_start_set_for,
    build_system,
)

_REFERENCE_DIRECTORY = Path(__file__).parents[1] / "tests" / "data" / "reference"


def score_reference_images(name: str, seed: int) -> Float64Array:
    """Return each image's error, the reference's and its own standard error, its flag and CPU seconds."""
    system = build_system(name)
    start_set, rows = build_start_set_for(name, system.scan), []
    images = np.load(_REFERENCE_DIRECTORY / f"population_{name}.npy")
    references = np.loadtxt(_REFERENCE_DIRECTORY / f"population_{name}.csv", delimiter=",", skiprows=1)
    for image, (index, expected, reference_error) in zip(images, references, strict=True):
        rng, start = np.random.default_rng([seed, int(index)]), time.process_time()
        log_ratio, error, flag = run_to_completion(
            score_image(system.model, start_set, image, rng, system.scan.default_effort)
        ).score
        rows.append((log_ratio - expected, reference_error, error, bool(flag), time.process_time() - start))
    return np.array(rows)


def summarize_reference_scores(label: str, rows: Float64Array) -> Iterator[Measurement]:
    differences, reference_errors, errors, flags, seconds = rows.T
    net_variance = max(np.mean(differences**2 - reference_errors**2), 0)
    yield Measurement(
        f"{label}: RMS error less the reference's, in {len(rows)} scores", np.sqrt(net_variance), "in log L"
    )
    yield Measurement(f"{label}: RMS standard error", np.sqrt(np.mean(errors**2)), "in log L")
    is_within = np.abs(differences) <= 2 * np.hypot(errors, reference_errors)
    yield Measurement(f"{label}: within two combined standard errors", 100 * is_within.mean(), "%")
    yield Measurement(f"{label}: flagged", 100 * flags.mean(), "%")
    yield Measurement(f"{label}: CPU time", seconds.mean(), "s an image")


def measure_image_seconds(system: System, start_set: StartSet, cases: range) -> float:
    """Return the mean CPU seconds to score the images of `cases`."""
    model, effort = system.model, system.scan.default_effort
    images = [model.simulate_case(1, case).image for case in cases]
    seconds = measure_cpu_seconds(
        lambda: [
            run_to_completion(score_image(model, start_set, image, np.random.default_rng(case), effort))
            for case, image in zip(cases, images, strict=True)
        ]
    )
    return seconds / len(cases)


def measure_ratios(image_count: int) -> Iterator[Measurement]:
    """Alternate the observers with the C chain, so that a change in the machine's load affects all."""
    one_wall, in_slice = build_system("fwhm_13"), build_system("lehr")
    settings = PatientSettings(tuple(DefectShape(wall, 0.1) for wall in SIX_WALLS), centre_on_ventricle=True)
    six_walls = build_scan_system(TorsoScan.from_settings(settings, VOLUME_CAMERA, Detector()), 13, 0.25)
    volumes = [(system, build_start_set_for("fwhm_13", system.scan)) for system in (one_wall, six_walls)]
    for volume in volumes:
        measure_image_seconds(*volume, range(1))  # Loads the kernels.
    rounds = [
        [
            measure_chain_seconds(),
            *(measure_image_seconds(*volume, range(start, start + 12)) for volume in volumes),
        ]
        for start in range(0, image_count, 12)
    ]
    chain_seconds, seconds, six_wall_seconds = np.mean(rounds, axis=0)
    slice_seconds = measure_image_seconds(
        in_slice, build_start_set_for("lehr", in_slice.scan), range(image_count // 4)
    )
    label = "The population observer"
    yield Measurement(
        f"{label}, a volume at 13 mm, against the C chain", chain_seconds / seconds, "times as fast"
    )
    yield Measurement(f"{label}, six walls against one", six_wall_seconds / seconds, "times the cost")
    yield Measurement(f"{label}, a slice", slice_seconds / chain_seconds, "chain runs")


def compute_forecasts(patient_count: int, approximate: bool = True) -> list[Forecast]:
    """Return a forecast for each of `FWHMS_MM`, from one set of projections."""
    systems = [build_system(f"fwhm_{fwhm_mm}") for fwhm_mm in FWHMS_MM]
    (scan, _, model), collimators, terms = systems[0], [system.collimator for system in systems], []
    for parameters in (model.draw_parameters(1, case) for case in range(patient_count)):
        projections = scan.project(get_difference_points(model, parameters), collimators, approximate)
        terms.append(
            [
                compute_fisher_terms(system.model, parameters, components, max_signal_factor=4)
                for system, components in zip(systems, projections, strict=True)
            ]
        )
    return [Forecast(system_terms, max_signal_factor=4) for system_terms in zip(*terms, strict=True)]


def measure_forecast(patient_count: int) -> Iterator[Measurement]:
    start = time.process_time()
    forecasts = compute_forecasts(patient_count)
    yield Measurement(
        f"Forecast of six collimators from {patient_count} patients", time.process_time() - start, "CPU s"
    )
    for fwhm_mm, forecast in zip(FWHMS_MM, forecasts, strict=True):
        auc = forecast.estimate_auc()
        yield Measurement(f"Forecast AUC at {fwhm_mm} mm", auc.value, f"+- {auc.standard_error:.3f}")


def measure_start_sets() -> Iterator[Measurement]:
    systems = [build_system(f"fwhm_{fwhm_mm}") for fwhm_mm in FWHMS_MM]
    scan, collimators = systems[0].scan, [system.collimator for system in systems]
    seconds = measure_cpu_seconds(
        lambda: build_torso_start_sets(
            scan, collimators, Population().distribution, range(scan.start_set_size)
        )
    )
    yield Measurement("Start sets of six collimators", seconds, "CPU s")


def run_benchmark(quick: bool) -> Iterator[Measurement]:
    yield from measure_ratios(12 if quick else 48)
    yield Measurement("Peak memory", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, "MB")
    yield from measure_start_sets()
    for patient_count in (40,) if quick else (40, 200):
        yield from measure_forecast(patient_count)
    for label, names in ("Volumes", ["fwhm_6", "fwhm_13", "fwhm_20"]), ("Slices", ["lehr", "lehs"]):
        rows = [score_reference_images(name, seed) for name in names for seed in range(1 if quick else 3)]
        yield from summarize_reference_scores(label, np.concatenate(rows))
