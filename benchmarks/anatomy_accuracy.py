"""The anatomical observer's error against brute-force integration, and the error from pruning."""

import tempfile
from collections.abc import Iterator

import numpy as np

from benchmarks.anatomy_speed import build_preset_model
from benchmarks.harness import Measurement
from idealobs.engine.database.exact_sum import compute_evidence_exhaustively
from idealobs.engine.database.protocols import SampledDatabases
from idealobs.engine.database.sum_error import estimate_sum_error
from idealobs.engine.scores import run_to_completion
from idealobs.studies.models.anatomy.model import AnatomyModel
from tests.support.database_reference import (
    ABSOLUTE,
    compute_sum_scores,
    integrate_log_ratio,
    load_reference_images,
    make_database,
)


def _compute_rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def _measure_integration_error(model: AnatomyModel, case_count: int) -> float:
    images = model.simulate_cases(range(case_count)).images
    scores = run_to_completion(
        model.create_ideal_observers()[0].score_images(range(case_count), images)
    ).values[0]
    return _compute_rms(scores - [integrate_log_ratio(model.database, image.ravel()) for image in images])


def _measure_pruning_error(model: AnatomyModel, case_count: int) -> float:
    cases, changes = range(case_count), []
    for chunk in (cases[start : start + 20] for start in cases[::20]):
        simulated = model.simulate_cases(chunk)
        patient_indices = np.array([patient.anatomy for patient in simulated.truths])
        databases = SampledDatabases(
            model.create_ideal_observers()[0].choices,
            model.study.seed,
            chunk,
            patient_indices,
            model.database.weights,
        )
        exhaustive = databases.compute_log_ratios(
            compute_evidence_exhaustively(model.database, simulated.images.reshape(len(chunk), -1))
        )
        changes.append(
            np.abs(
                run_to_completion(model.create_ideal_observers()[0].score_cases(chunk, simulated)).values
                - exhaustive
            ).max()
        )
    return float(max(changes))


def run_benchmark(quick: bool) -> Iterator[Measurement]:
    images, expected = load_reference_images()
    yield Measurement(
        "Against the reference images",
        _compute_rms(compute_sum_scores(make_database(ABSOLUTE), images) - expected),
        "RMS",
    )
    case_count = 8 if quick else 24
    with tempfile.TemporaryDirectory() as cache_directory:
        small_pool = {"background.anatomies": 100, "background.database_sizes": [100]}
        for counts in (500, 5000, 5_000_000):
            model = build_preset_model(
                "cardiac", small_pool | {"acquisition.counts": counts}, cache_directory
            )
            yield Measurement(
                f"Against brute force, {counts:,} counts",
                _measure_integration_error(model, case_count),
                "RMS",
            )
        severe_defect = small_pool | {"acquisition.counts": 500, "signal.severity": 0.8, "signal.extent": 0.3}
        error = _measure_integration_error(
            build_preset_model("cardiac", severe_defect, cache_directory), case_count
        )
        yield Measurement("Against brute force, 500 counts, severity 0.8 and extent 0.3", error, "RMS")
        reported = estimate_sum_error(build_preset_model("cardiac", severe_defect, cache_directory).database)
        yield Measurement("Reported standard error at those settings", reported, "")
        for counts in (500, 5000, 5_000_000):
            error = _measure_pruning_error(
                build_preset_model("cardiac", {"acquisition.counts": counts}, cache_directory), 5 * case_count
            )
            yield Measurement(f"Screening's greatest change to any arm, {counts:,} counts", error, "")
